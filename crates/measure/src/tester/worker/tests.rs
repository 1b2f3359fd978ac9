//! The worker against a wire in memory. Each test is bounded by a count, and asserts only counts.

use std::cell::RefCell;
use std::collections::VecDeque;

use hopbench_model::plan::Setup;
use hopbench_traffic::{Pace, Stream};

use super::*;

/// A ring of `capacity` frames, of which one leaves at each poll.
struct Wire {
    capacity: usize,
    /// Whether a full ring drops frames, as a veth does, or holds the sender back.
    drops: bool,
    ring: VecDeque<Vec<u8>>,
    refused: u64,
}

struct End<'w>(&'w RefCell<Wire>);

impl Transmit for End<'_> {
    fn clear(&mut self) {}

    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        let wire = &mut *self.0.borrow_mut();
        let room = (wire.capacity - wire.ring.len()) as u32;
        let taken = if wire.drops { frames } else { frames.min(room) };
        for index in 0..taken {
            let mut frame = vec![0; 2048];
            let len = write(&mut frame);
            frame.truncate(len);
            if index < room { wire.ring.push_back(frame) } else { wire.refused += 1 }
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<u32> {
        Ok(0)
    }

    fn take_refused(&mut self) -> u64 {
        std::mem::take(&mut self.0.borrow_mut().refused)
    }
}

impl Receive for End<'_> {
    fn poll(&mut self) -> io::Result<u32> {
        Ok(self.0.borrow().ring.len().min(1) as u32)
    }

    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        observe(&self.0.borrow_mut().ring.pop_front().unwrap());
    }
}

/// Offers 5000 frames, and gives what the worker says of them and how many arrived.
fn offer(drops: bool, pace: Option<Pace>, gentle: bool) -> (Sending, u64) {
    let wire = Wire { capacity: 256, drops, ring: VecDeque::new(), refused: 0 };
    let wire = RefCell::new(wire);
    let (mut near, mut far) = (End(&wire), End(&wire));
    let traffic = Setup::default().traffic();
    let mut stream = Stream::new(&traffic, 1);

    let listener = Listener { port: &mut far, analyser: Analyser::of_stream(&traffic, 1, false) };
    let mut worker = Worker::new(&mut near, Some(listener));
    let schedule = Schedule { pace, duration: None, count: Some(5000) };
    let sending = worker
        .send(
            std::slice::from_mut(&mut stream),
            schedule,
            if gentle { Manner::Gentle } else { Manner::Plain },
        )
        .unwrap();
    worker.drain(sending.sent(), Duration::from_secs(1)).unwrap();
    assert_eq!(sending.offered, 5000);
    (sending, worker.arrivals().received)
}

#[test]
fn frames_that_the_device_drops_are_refused() {
    let (sending, received) = offer(true, None, false);
    assert!(sending.refused > 4000);
    assert_eq!(received, sending.sent());
}

#[test]
fn unpaced_frames_wait_for_a_full_ring() {
    let (sending, received) = offer(false, None, false);
    assert_eq!((sending.refused, received), (0, 5000));
    assert!(sending.tester.ring_wait_ns > 0);
}

#[test]
fn back_pressure_cannot_hide_overload_from_a_paced_trial() {
    let (sending, received) = offer(false, Some(Pace::smooth(1_000_000_000)), false);
    assert!(sending.refused > 4000);
    assert_eq!(received, sending.sent());
}

#[test]
fn a_gentle_sender_fills_no_ring() {
    let (sending, received) = offer(true, None, true);
    assert_eq!((sending.refused, received), (0, 5000));
}

/// Takes every frame, unless it panics.
struct Sink {
    panics: bool,
    first_frame: Option<std::time::Instant>,
}

impl Transmit for Sink {
    fn clear(&mut self) {}

    fn send(&mut self, frames: u32, _: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        assert!(!self.panics, "as the test wants");
        self.first_frame = self.first_frame.or((frames > 0).then(std::time::Instant::now));
        Ok(frames)
    }

    fn flush(&mut self) -> io::Result<u32> {
        Ok(0)
    }

    fn take_refused(&mut self) -> u64 {
        0
    }
}

fn send_from_two(panics: [bool; 2], schedule: Schedule) -> [Sink; 2] {
    let mut ports = panics.map(|panics| Sink { panics, first_frame: None });
    let lanes = ports.iter_mut().map(|port| vec![Lane { back: None, port, listener: None }]);
    let mut pool = WorkerPool::<_, hopbench_port::Receiver>::new(lanes.collect());
    let mut streams = [1, 2].map(|id| vec![Stream::new(&Setup::default().traffic(), id)]);
    let cpus = [hopbench_host::cpus::allowed().unwrap()[0]; 2];
    pool.send(&mut streams, schedule, Manner::Plain, &cpus, Duration::ZERO).unwrap();
    drop(pool);
    ports
}

#[test]
fn the_workers_bursts_take_turns() {
    let schedule = Schedule { pace: Some(Pace::even(100.0, 10)), duration: None, count: Some(20) };
    let began = std::time::Instant::now();
    let [_, second] = send_from_two([false; 2], schedule);
    assert!(second.first_frame.unwrap() - began >= Duration::from_millis(100));
}

#[test]
fn a_worker_that_panics_does_not_hang_the_others() {
    let (alive, ended) = std::sync::mpsc::channel::<()>();
    let trial = std::thread::spawn(move || {
        let _alive = alive;
        send_from_two([false, true], Schedule { pace: None, duration: None, count: Some(1000) })
    });
    assert_eq!(
        ended.recv_timeout(Duration::from_secs(30)),
        Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
    );
    assert!(trial.join().is_err());
}
