//! Tests the driver against a model device in plain memory, written from the specification. The
//! model does everything that its ring layout allows, and in the last tests it also breaks the
//! rules.

use hopbench_model::ring::RingLayout;
use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::*;

use super::queue::{Plot, Queue};
use super::*;
use crate::mapping::Mapping;
use crate::{Receive, Transmit};

const SIZE: u16 = 8;
const ROOM: usize = 128;

#[derive(Clone, Copy)]
struct Buffer {
    id: u16,
    address: usize,
    len: usize,
}

struct Model {
    memory: Arc<Mapping>,
    plot: Plot,
    layout: RingLayout,
    taken: u16,
    used: u16,
    held: VecDeque<Buffer>,
    socket: Option<UnixStream>,
}

fn pair(layout: RingLayout, device_writes: bool) -> (Queue, Model) {
    let plot = Plot::new(0, SIZE, ROOM);
    let memory = Arc::new(Mapping::zeroed(plot.end).unwrap());
    let (ours, theirs) = UnixStream::pair().unwrap();
    let queue = Queue::new(&memory, &Arc::new(ours), plot, layout, device_writes).unwrap();
    let held = VecDeque::new();
    (queue, Model { memory, plot, layout, taken: 0, used: 0, held, socket: Some(theirs) })
}

impl Model {
    fn bytes(&mut self, at: usize, len: usize) -> &mut [u8] {
        // SAFETY: the range was checked, and driver and device take turns on one thread.
        unsafe { std::slice::from_raw_parts_mut(self.memory.place(at, len).as_ptr(), len) }
    }

    fn read(&mut self, at: usize, len: usize) -> usize {
        self.bytes(at, len).iter().rfold(0, |number, &byte| (number << 8) | usize::from(byte))
    }

    fn write(&mut self, at: usize, len: usize, number: usize) {
        self.bytes(at, len).copy_from_slice(&number.to_le_bytes()[..len]);
    }

    /// Takes every buffer that is available.
    fn take(&mut self) {
        let areas = self.plot.areas;
        loop {
            let slot = usize::from(self.taken % SIZE);
            let (descriptor, id) = if self.layout.packed {
                let at = areas.descriptors + 16 * slot;
                let wanted = if (self.taken / SIZE).is_multiple_of(2) { 0x0080 } else { 0x8000 };
                if self.read(at + 14, 2) & 0x8080 != wanted {
                    return;
                }
                (at, self.read(at + 12, 2))
            } else {
                if self.read(areas.driver + 2, 2) == usize::from(self.taken) {
                    return;
                }
                let id = self.read(areas.driver + 4 + 2 * slot, 2);
                (areas.descriptors + 16 * id, id)
            };
            assert!(self.held.iter().all(|held| usize::from(held.id) != id), "it was lent twice");
            assert!(!self.layout.in_order || id == slot);
            let (address, len) = (self.read(descriptor, 8), self.read(descriptor + 8, 4));
            self.held.push_back(Buffer { id: id as u16, address, len });
            self.taken = self.taken.wrapping_add(1);
        }
    }

    /// Picks a held buffer: the oldest with `in_order`, and otherwise a random one.
    fn choose(&mut self, random: &mut Rng) -> Buffer {
        let any = if self.layout.in_order { 0 } else { random.usize(..self.held.len()) };
        self.held.remove(any).unwrap()
    }

    /// Writes one used entry that covers `buffers` buffers.
    fn give_back(&mut self, id: u16, len: usize, buffers: u16) {
        let (areas, slot) = (self.plot.areas, usize::from(self.used % SIZE));
        let flags = if (self.used / SIZE).is_multiple_of(2) { 0x8080 } else { 0 };
        self.used = self.used.wrapping_add(buffers);
        if self.layout.packed {
            let word = len | (usize::from(id) << 32) | (flags << 48);
            self.write(areas.descriptors + 16 * slot + 8, 8, word);
        } else {
            self.write(areas.device + 4 + 8 * slot, 8, usize::from(id) | (len << 32));
            self.write(areas.device + 2, 2, self.used.into());
        }
    }

    /// Delivers a frame, if it has the buffers.
    fn deliver(&mut self, frame: &[u8], random: &mut Rng) -> bool {
        let mut bytes = [&[0xee; HEADER], frame].concat();
        let parts = bytes.len().div_ceil(HEADER + ROOM);
        if self.layout.mergeable {
            bytes[10..12].copy_from_slice(&(parts as u16).to_le_bytes());
        }
        self.take();
        let has_room = self.held.len() >= parts;
        if has_room {
            for part in bytes.chunks(HEADER + ROOM) {
                let buffer = self.choose(random);
                assert_eq!(buffer.len, HEADER + ROOM);
                self.bytes(buffer.address, part.len()).copy_from_slice(part);
                self.give_back(buffer.id, part.len(), 1);
            }
        }
        has_room
    }
}

fn frame(random: &mut Rng, longest: usize) -> Vec<u8> {
    (0..random.usize(1..=longest)).map(|_| random.u8(..)).collect()
}

fn check_sending(layout: RingLayout, seed: u64, frames: usize) {
    let (queue, mut device) = pair(layout, false);
    let (mut sender, mut random) = (VirtioSender::new(queue), Rng::with_seed(seed));
    let (mut on_their_way, mut sent) = (VecDeque::new(), 0);
    while sent < frames {
        let (wanted, room) = (random.u32(..12), u32::from(SIZE) - device.held.len() as u32);
        let taken = sender.send(wanted, |buffer| {
            let frame = frame(&mut random, ROOM);
            buffer[..frame.len()].copy_from_slice(&frame);
            on_their_way.push_back(frame);
            on_their_way[on_their_way.len() - 1].len()
        });
        assert_eq!(taken.unwrap(), wanted.min(room));

        let before = device.held.len();
        device.take();
        for Buffer { address, len, .. } in device.held.clone().into_iter().skip(before) {
            let expected = [&[0; HEADER], &on_their_way.pop_front().unwrap()[..]].concat();
            assert_eq!(device.bytes(address, len), expected);
            sent += 1;
        }
        while !device.held.is_empty() && random.bool() {
            let run = if layout.in_order { random.usize(1..=device.held.len()) } else { 1 };
            let last = (0..run).fold(0, |_, _| device.choose(&mut random).id);
            device.give_back(last, random.usize(..9999), run as u16);
        }
    }
    assert_eq!((sender.flush().unwrap() as usize, on_their_way.len()), (device.held.len(), 0));
}

fn check_receiving(layout: RingLayout, seed: u64, frames: usize) {
    let (queue, mut device) = pair(layout, true);
    let (mut receiver, mut random) =
        (VirtioReceiver::new(queue, layout.mergeable), Rng::with_seed(seed));
    let (mut on_their_way, mut received) = (VecDeque::new(), 0);
    while received < frames {
        for _ in 0..random.u32(..12) {
            let frame = frame(&mut random, if layout.mergeable { 3 * ROOM } else { ROOM });
            on_their_way.extend(device.deliver(&frame, &mut random).then_some(frame));
        }
        receiver.poll().unwrap();
        receiver.receive(|frame| {
            assert_eq!(frame, on_their_way.pop_front().unwrap());
            received += 1;
        });
        assert!(on_their_way.is_empty());
    }
}

fn layouts() -> impl Iterator<Item = RingLayout> {
    (0..8).map(|bits| RingLayout {
        packed: bits & 1 != 0,
        in_order: bits & 2 != 0,
        mergeable: bits & 4 != 0,
    })
}

#[test]
fn every_layout_works_past_the_wrap_of_its_16_bit_counts() {
    for layout in layouts() {
        check_sending(layout, 1, 70_000);
        check_receiving(layout, 1, 70_000);
        assert_eq!(layout.to_string().to_uppercase().parse(), Ok(layout));
    }
}

#[test]
fn each_lie_is_an_error() {
    type Lie = fn(&mut Model);
    let lies: [(Lie, &str); 5] = [
        (|device| device.give_back(SIZE, 60, 1), "does not exist"),
        (|device| (0..2).for_each(|_| device.give_back(3, 60, 1)), "did not have"),
        (|device| device.give_back(0, HEADER + ROOM + 1, 1), "more than a buffer holds"),
        (|device| device.give_back(0, HEADER - 1, 1), "less than a header"),
        (|device| device.give_back(0, 60, 1), "no buffers"),
    ];
    for (lie, complaint) in lies {
        for packed in [false, true] {
            let (queue, mut device) =
                pair(RingLayout { packed, in_order: false, mergeable: true }, true);
            let mut receiver = VirtioReceiver::new(queue, true);
            lie(&mut device);
            let read = receiver.poll().map(|_| receiver.receive(|_| panic!("that was no frame")));
            assert!(
                read.and_then(|()| receiver.poll()).unwrap_err().to_string().contains(complaint)
            );
        }
    }
    for layout in layouts().filter(|layout| layout.in_order) {
        let (queue, mut device) = pair(layout, false);
        let mut sender = VirtioSender::new(queue);
        sender.send(2, |_| 60).unwrap();
        device.give_back(2, 0, 3);
        assert!(sender.flush().unwrap_err().to_string().contains("broke virtio's rules"));
    }
}

#[test]
fn a_device_is_kicked_unless_it_polls_and_is_missed_when_it_goes() {
    for layout in layouts() {
        let (mut queue, mut device) = pair(layout, false);
        queue.publish();
        assert_eq!(queue.kick.read().unwrap(), 1);
        device.write(device.plot.areas.device + if layout.packed { 2 } else { 0 }, 2, 1);
        queue.publish();
        assert!(queue.kick.read().is_err());
        // The device stops polling, without having seen the last `publish`.
        device.write(device.plot.areas.device + if layout.packed { 2 } else { 0 }, 2, 0);
        queue.notice_change();
        assert_eq!(queue.kick.read().unwrap(), 1);

        let mut look = || (0..20_000).try_for_each(|_| queue.take_used(1, |_, _| ()));
        look().unwrap();
        device.socket.take();
        assert!(look().unwrap_err().to_string().contains("has gone"));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn frames_arrive_whole_and_in_order(layout in 0..8usize, seed: u64) {
        let layout = layouts().nth(layout).unwrap();
        check_sending(layout, seed, 200);
        check_receiving(layout, seed, 200);
    }

    /// The driver may fail, but does not panic, and shows nothing from outside its buffers.
    #[test]
    fn a_device_that_scribbles_does_no_harm(layout in 0..8usize, seed: u64) {
        let (layout, mut random) = (layouts().nth(layout).unwrap(), Rng::with_seed(seed));
        let ((sending, one), (receiving, other)) = (pair(layout, false), pair(layout, true));
        let mut sender = VirtioSender::new(sending);
        let mut receiver = VirtioReceiver::new(receiving, layout.mergeable);
        let mut devices = [one, other];
        for _ in 0..200 {
            for device in &mut devices {
                let areas = device.plot.areas;
                match random.u8(..3) {
                    0 => device.give_back(random.u16(..=SIZE), random.usize(..150), random.u16(..3)),
                    1 => device.write(areas.descriptors + random.usize(..128), 1, random.usize(..256)),
                    _ => device.write(areas.device + 4096 + 62 + 192 * random.usize(..8), 1, random.usize(..4)),
                }
            }
            let _ = receiver.forward(&mut sender, |frame| assert!(frame.len() <= ROOM));
            prop_assert!(sender.send(3, |_| 60).unwrap_or(0) <= 3);
            prop_assert!(sender.flush().unwrap_or(0) <= SIZE.into());
        }
    }
}
