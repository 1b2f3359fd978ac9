//! Sockets on several interfaces that share one UMEM, so that a frame is sent from the very buffer
//! that it came in.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use hopbench_model::modes::{Mode, ONE_BUFFER};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::abi::Descriptor;
use crate::forward::{Count, Counts, ROOM, Switch};
use crate::statistics::most_in_flight;
use crate::xsk::ring::{Consumer, Producer};
use crate::xsk::socket::Socket;
use crate::xsk::umem::{CHUNK, chunk_for};
use crate::{Interface, OpenError};

const BATCH: u32 = 64;
/// The receive buffers of all of a relay's sockets together. Each socket's share is clamped to
/// `FILLED_EACH`.
const FILLED: u32 = 8192;
const FILLED_EACH: (u32, u32) = (256, 2048);

struct End {
    fill: Producer<u64>,
    receive: Consumer<Descriptor>,
    transmit: Producer<Descriptor>,
    completion: Consumer<u64>,
    socket: Socket,
    slot: usize,
    queue: u32,
    /// How many buffers its fill ring is short of, and how many it holds for transmitting.
    unfilled: u32,
    in_flight: u32,
    outgoing: Vec<Descriptor>,
    has_changed: bool,
    /// While its interface is down: the number of frames in its transmit ring, which count as
    /// refused.
    stuck: Option<u64>,
}

pub(crate) struct Relay {
    ends: Vec<End>,
    /// For each slot, the index in `ends` of the socket that transmits.
    exits: Vec<usize>,
    free: Vec<u64>,
    batch: Vec<Descriptor>,
    /// The most buffers that one socket may hold for transmitting, so that a stalled device cannot
    /// starve the others.
    most_in_flight: u32,
    pub zero_copy: bool,
}

impl Relay {
    /// Opens a socket for each of `queues`, which are pairs of an index into `names` and a queue
    /// number.
    pub fn open(names: &[&str], queues: &[(usize, u32)], mode: Mode) -> Result<Relay, OpenError> {
        let filled = (FILLED / queues.len() as u32).clamp(FILLED_EACH.0, FILLED_EACH.1);
        let chunks =
            names.iter().map(|name| chunk_for(Interface { name, mode, longest: ONE_BUFFER }));
        let chunk = chunks.max().unwrap_or(CHUNK);
        let (mut ends, mut zero_copy) = (Vec::<End>::new(), false);
        for &(slot, queue) in queues {
            let socket = match ends.first() {
                None => {
                    Socket::with_rings(queues.len() as u32 * (filled + filled / 2), chunk, filled)
                }
                Some(first) => first.socket.sharer(),
            }?;
            let rings = socket.receive_rings().and_then(|one| Ok((one, socket.transmit_rings()?)));
            let ((fill, receive), (transmit, completion)) =
                rings.map_err(OpenError::system("map the rings"))?;
            let interface = Interface { name: names[slot], mode, longest: 0 };
            zero_copy =
                socket.bind_beside(interface, queue, ends.first().map(|first| &first.socket))?;
            socket.prepare_to_send()?;
            let outgoing = Vec::with_capacity(BATCH as usize);
            let (unfilled, in_flight, has_changed) = (filled, 0, false);
            ends.push(End {
                fill,
                receive,
                transmit,
                completion,
                socket,
                slot,
                queue,
                unfilled,
                in_flight,
                outgoing,
                has_changed,
                stuck: None,
            });
        }
        let exit = |slot| {
            ends.iter().position(|end| end.slot == slot).expect("each interface has a queue")
        };
        let mut relay = Relay {
            exits: (0..names.len()).map(exit).collect(),
            free: ends[0].socket.umem.addresses().collect(),
            batch: Vec::with_capacity(BATCH as usize),
            most_in_flight: names
                .iter()
                .filter(|_| zero_copy)
                .filter_map(|name| most_in_flight(name))
                .fold(filled / 2, u32::min),
            ends,
            zero_copy,
        };
        relay.recycle();
        Ok(relay)
    }

    /// Each socket, with its slot and queue.
    pub fn sockets(&self) -> impl Iterator<Item = (usize, u32, BorrowedFd<'_>)> {
        self.ends.iter().map(|end| (end.slot, end.queue, end.socket.fd.as_fd()))
    }

    /// Polls each socket for up to one batch, and returns the total number of frames found.
    #[inline]
    pub fn poll(&mut self) -> io::Result<u32> {
        let look = |end: &mut End| match end.receive.poll_up_to(BATCH) {
            0 if end.fill.needs_wakeup() => end.socket.wake_receiver().map(|()| 0),
            found => Ok(found),
        };
        self.ends.iter_mut().map(look).sum()
    }

    /// Forwards what the last `poll` found. `counts` is indexed by slot.
    #[inline]
    pub fn forward(&mut self, switch: &Switch, counts: &mut [Counts]) -> io::Result<()> {
        for from in 0..self.ends.len() {
            let end = &mut self.ends[from];
            let slot = end.slot;
            end.receive.consume(|frame| self.batch.push(frame));
            end.unfilled += self.batch.len() as u32;
            if self.batch.is_empty() {
                continue;
            }
            end.has_changed = true;
            for frame in self.batch.drain(..) {
                let (start, len) = (frame.addr - ROOM as u64, frame.len + ROOM as u32);
                // SAFETY: the kernel has just handed the chunk back, with XDP's headroom before the frame.
                let buffer = unsafe { self.ends[0].socket.umem.frame(start, len) };
                let is_up = |&(to, _): &(usize, usize)| self.ends[self.exits[to]].stuck.is_none();
                let fate = switch
                    .forward(slot, buffer)
                    .and_then(|way| Some(way).filter(is_up).ok_or(Count::LinkDown));
                let fate = match fate {
                    Ok((to, moved)) => {
                        let exit = &mut self.ends[self.exits[to]];
                        exit.has_changed = true;
                        counts[to][Count::Directed] += 1;
                        if exit.in_flight < self.most_in_flight {
                            exit.in_flight += 1;
                            exit.outgoing.push(Descriptor {
                                addr: start + moved as u64,
                                len: len - moved as u32,
                                options: 0,
                            });
                        } else {
                            counts[to][Count::RingFull] += 1;
                            self.free.push(start);
                        }
                        Count::Forwarded
                    }
                    Err(fate) => {
                        self.free.push(start);
                        // A frame that has reached user space can no longer be passed to the stack.
                        if fate == Count::Passed { Count::NoEntry } else { fate }
                    }
                };
                counts[slot][fate] += 1;
            }
            // Transmit now, as the next batch may go to the same socket.
            self.send(counts)?;
        }
        self.send(counts)
    }

    #[inline]
    fn send(&mut self, counts: &mut [Counts]) -> io::Result<()> {
        for end in self.ends.iter_mut().filter(|end| end.in_flight > 0) {
            end.transmit.produce(end.outgoing.drain(..));
            let refused = &mut counts[end.slot][Count::Refused];
            let before = *refused;
            *refused -= end.stuck.take().unwrap_or(0);
            *refused += match end.socket.kick(&end.transmit, self.zero_copy) {
                // The interface is down, or has gone. Keep forwarding on the others.
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::ENETDOWN | libc::ENXIO)) =>
                {
                    *end.stuck.insert(end.transmit.pending().into())
                }
                outcome => outcome?,
            };
            end.has_changed |= *refused != before;
        }
        self.recycle();
        Ok(())
    }

    #[inline]
    fn recycle(&mut self) {
        for end in self.ends.iter_mut().filter(|end| end.in_flight > 0) {
            end.in_flight -= end.completion.poll();
            end.completion.consume(|address| self.free.push(address));
        }
        for end in self.ends.iter_mut().filter(|end| end.unfilled > 0) {
            let given = end.unfilled.min(end.fill.room()).min(self.free.len() as u32);
            let kept = self.free.len() - given as usize;
            end.fill.produce(
                self.free.drain(kept..).map(|address| address & !(end.socket.umem.chunk - 1)),
            );
            end.unfilled -= given;
        }
    }

    /// The slots whose counts have changed since the last call.
    #[inline]
    pub fn take_changed(&mut self) -> impl Iterator<Item = usize> {
        self.ends
            .iter_mut()
            .filter_map(|end| std::mem::take(&mut end.has_changed).then_some(end.slot))
    }

    /// Sleeps until a frame arrives. It returns after 100 ms so that the caller can check for a
    /// stop, or after 1 ms if frames are waiting to be sent.
    pub fn sleep(&self) -> io::Result<()> {
        let is_sending =
            self.ends.iter().any(|end| end.transmit.pending() > 0 && end.stuck.is_none());
        let limit =
            Timespec { tv_sec: 0, tv_nsec: if is_sending { 1_000_000 } else { 100_000_000 } };
        // Leave out sockets with frames to send: `poll` would transmit them, and hide the errors
        // that count the driver's drops.
        let mut sockets: Vec<_> = self
            .ends
            .iter()
            .filter(|end| end.transmit.pending() == 0)
            .map(|end| PollFd::new(&end.socket.fd, PollFlags::IN))
            .collect();
        match poll(&mut sockets, Some(&limit)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(other) => Err(other.into()),
        }
    }
}
