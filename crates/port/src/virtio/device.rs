//! Sets a device up over vhost-user, as its front end.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use hopbench_model::ring::RingLayout;
use vhost::vhost_user::message::{FrontendReq, VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_net::VIRTIO_NET_F_MQ;
use vmm_sys_util::eventfd::EventFd;
use zerocopy::IntoBytes;

use super::queue::{Plot, Queue};
use super::{VirtioReceiver, VirtioSender};
use crate::OpenError;
use crate::mapping::Mapping;

/// The size of all of a device's transmit rings together. A receive ring must hold every frame that
/// can be in flight, so that it does not overflow when the tester stalls. So the transmit rings
/// divide this size among them, but each holds at least the longest burst.
const TRANSMIT_SIZE: u32 = 1024;
const LEAST_TRANSMIT_SIZE: u32 = 128;
/// No ring may be larger (2.7).
const LARGEST_SIZE: u32 = 1 << 15;
const MOST_BACKLOG_BYTES: usize = 32 << 20;
const RECEIVE_SIZE: u16 = 2048;
/// The largest receive buffer when buffers are mergeable.
const MERGED: usize = 2048;
const TIME_OUT: Duration = Duration::from_secs(5);
/// How long to wait for a poll-mode device to start polling.
const START: Duration = Duration::from_millis(500);

const VERSION_1: u64 = 1 << VIRTIO_F_VERSION_1;
const MANY_QUEUES: u64 = 1 << VIRTIO_NET_F_MQ;
const PROTOCOL: u64 = VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits();

#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    /// `None` takes the fastest layout that the back end offers.
    pub layout: Option<RingLayout>,
    /// Pairs of a receive and a transmit queue.
    pub queues: u32,
    /// The frames that the transmit rings should hold together, if that is more than usual. The receive rings may then
    /// overflow.
    pub backlog: u32,
    /// The lengths of the longest frames, without their FCS. Buffers are sized to fit them, as
    /// closely packed buffers use the CPU's caches better.
    /// `longest_sent` is 0 if nothing is sent.
    pub longest_sent: usize,
    pub longest_received: usize,
}

/// The connection lasts until the last of its queues is dropped.
pub struct Device {
    pub layout: RingLayout,
    pub senders: Vec<VirtioSender>,
    pub receivers: Vec<VirtioReceiver>,
}

impl Device {
    pub fn open(socket: UnixStream, wishes: Wishes) -> Result<Device, OpenError> {
        let socket = Arc::new(socket);
        // The vhost crate has no time-out, so a watchdog shuts the socket down if the back end does
        // not reply.
        let (done, is_done) = mpsc::channel::<()>();
        let watched = socket.clone();
        let watchdog = thread::spawn(move || {
            let is_late = is_done.recv_timeout(TIME_OUT) == Err(mpsc::RecvTimeoutError::Timeout);
            is_late && watched.shutdown(Shutdown::Both).is_ok()
        });
        let device = set_up(&socket, wishes);
        drop(done);
        if watchdog.join().is_ok_and(|cut_off| cut_off) { Err(OpenError::NoAnswer) } else { device }
    }
}

/// Negotiates the features, and returns them.
///
/// The vhost crate treats the reply to `GET_QUEUE_NUM`, which counts queue pairs, as its limit on
/// rings. So that request goes through `second`, another front end on the same socket.
fn negotiate(front: &mut Frontend, mut second: Frontend, wishes: Wishes) -> Result<u64, OpenError> {
    front.set_owner()?;
    let offered = front.get_features()?;
    let best = RingLayout::of(offered);
    // Use mergeable buffers only if needed: they cost both sides an extra cache line for each
    // frame.
    let needs_merging = best.mergeable && wishes.longest_received > MERGED;
    let layout = wishes.layout.unwrap_or(RingLayout { mergeable: needs_merging, ..best });
    let mut most_queues = 1;
    if offered & PROTOCOL != 0 {
        let protocol = front.get_protocol_features()? & VhostUserProtocolFeatures::MQ;
        front.set_protocol_features(protocol)?;
        if wishes.queues > 1 && !protocol.is_empty() && offered & MANY_QUEUES != 0 {
            second.get_features()?;
            second.set_protocol_features(protocol)?;
            most_queues = second.get_queue_num()?;
        }
    }
    for (is_lacking, what) in [
        (offered & VERSION_1 == 0, "virtio 1".to_owned()),
        (layout.features() & !offered != 0, format!("{layout} rings, only {best}")),
        (u64::from(wishes.queues) > most_queues, format!("{} queues", wishes.queues)),
    ] {
        if is_lacking {
            return Err(OpenError::NotOffered(what));
        }
    }
    let queues = if wishes.queues > 1 { MANY_QUEUES } else { 0 };
    let features = VERSION_1 | layout.features() | queues | (offered & PROTOCOL);
    front.set_features(features)?;
    Ok(features)
}

/// Lays the queues out in the shared memory. Even queues receive, and odd ones transmit (5.1.2).
fn plots(wishes: Wishes, layout: RingLayout) -> Vec<Plot> {
    // Leave room for two VLAN tags that a datapath may have added.
    let [room, receive_room] = [wishes.longest_sent, wishes.longest_received]
        .map(|longest| (longest + 8).max(hopbench_traffic::HEAD));
    let receive_room = if layout.mergeable { receive_room.min(MERGED) } else { receive_room };
    let mut start = 0;
    let plot = |(size, room)| {
        let plot = Plot::new(start, size, room);
        start = plot.end;
        plot
    };
    let most = LARGEST_SIZE.min(1 << (MOST_BACKLOG_BYTES / room).ilog2());
    let all = wishes.backlog.min(most).next_power_of_two().max(TRANSMIT_SIZE);
    let transmit_size = (all / wishes.queues.next_power_of_two()).max(LEAST_TRANSMIT_SIZE);
    let pair = [(RECEIVE_SIZE, receive_room), (transmit_size as u16, room)];
    pair.repeat(wishes.queues as usize).into_iter().map(plot).collect()
}

/// A packed ring's base is two indices of 15 bits, the available and the used one, each under a wrap counter that starts
/// at 1. The vhost crate sends only the first. DPDK takes the second to be the same, and another back end need not.
fn set_packed_base(mut socket: &UnixStream, index: usize) -> io::Result<()> {
    const VERSION: u32 = 1;
    let message = [FrontendReq::SET_VRING_BASE.into(), VERSION, 8, index as u32, 1 << 31 | 1 << 15];
    socket.write_all(message.as_bytes())
}

fn set_up(socket: &Arc<UnixStream>, wishes: Wishes) -> Result<Device, OpenError> {
    let system = OpenError::system::<io::Error>("make the virtio device's queues");
    let mut front =
        Frontend::from_stream(socket.try_clone().map_err(&system)?, 2 * u64::from(wishes.queues));
    let second = Frontend::from_stream(socket.try_clone().map_err(&system)?, 0);
    let features = negotiate(&mut front, second, wishes)?;
    let layout = RingLayout::of(features);

    let plots = plots(wishes, layout);
    let len = plots[plots.len() - 1].end;
    let (file, memory) = Mapping::to_share(len).map_err(&system)?;
    // Rings are given by this process's virtual addresses, and buffers by guest-physical addresses,
    // which here are offsets into the shared memory.
    let address = |offset: usize| memory.place::<u8>(offset, 0).as_ptr() as u64;
    front.set_mem_table(&[VhostUserMemoryRegionInfo {
        guest_phys_addr: 0,
        memory_size: len as u64,
        userspace_addr: address(0),
        mmap_offset: 0,
        mmap_handle: file.as_raw_fd(),
    }])?;

    let mut queues = Vec::new();
    let call = EventFd::new(libc::EFD_CLOEXEC | libc::EFD_NONBLOCK).map_err(&system)?;
    // VPP learns the number of rings from these `SET_VRING_CALL` messages.
    (0..plots.len()).try_for_each(|index| front.set_vring_call(index, &call))?;
    // Set the rings up in reverse order. DPDK starts a device as soon as its first pair is ready,
    // and counts the queues only at that moment.
    for (index, &plot) in plots.iter().enumerate().rev() {
        let queue = Queue::new(&memory, socket, plot, layout, index % 2 == 0).map_err(&system)?;
        front.set_vring_num(index, plot.areas.size)?;
        match layout.packed {
            true => set_packed_base(socket, index).map_err(&system)?,
            false => front.set_vring_base(index, 0)?,
        }
        let areas = VringConfigData {
            queue_max_size: plot.areas.size,
            queue_size: plot.areas.size,
            desc_table_addr: address(plot.areas.descriptors),
            avail_ring_addr: address(plot.areas.driver),
            used_ring_addr: address(plot.areas.device),
            ..VringConfigData::default()
        };
        front.set_vring_addr(index, &areas)?;
        front.set_vring_kick(index, &queue.kick)?;
        // A ring starts at its first kick, even if its device then polls.
        queue.kick.write(1).map_err(&system)?;
        queues.insert(0, queue);
    }

    let mut device = Device { layout, senders: Vec::new(), receivers: Vec::new() };
    for (index, queue) in queues.into_iter().enumerate() {
        match index % 2 {
            0 => device.receivers.push(VirtioReceiver::new(queue, layout.mergeable)),
            _ => device.senders.push(VirtioSender::new(queue)),
        }
    }
    if features & PROTOCOL != 0 {
        for index in (0..plots.len()).rev() {
            front.set_vring_enable(index, true)?;
        }
    }
    // The reply to this request shows that the back end has processed all earlier messages.
    front.get_features()?;
    // Frames may be coming in already, and a port that only receives must not keep them waiting.
    let deadline = Instant::now() + if wishes.longest_sent > 0 { START } else { Duration::ZERO };
    while !device.senders[0].is_polled() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(device)
}
