//! Counts what arrives.

use crate::checksum::{VALID, fold, sum};
use crate::latency::{Latency, PollWindow};
use crate::sequence::{Order, SequenceTracker};
use crate::signature::Signature;
use crate::{Flows, Traffic, filler, flows, layout};

/// What became of the frames that arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrivals {
    /// Distinct and intact.
    pub received: u64,
    /// Those of `received` that came after a higher number.
    pub reordered: u64,
    /// Distinct, with an intact signature, but damaged elsewhere.
    pub corrupted: u64,
    pub duplicated: u64,
    /// Too far behind to be judged. They stay counted as lost.
    pub late: u64,
    /// Without an intact signature.
    pub foreign: u64,
}

impl Arrivals {
    /// The frames that are not lost.
    pub fn distinct(&self) -> u64 {
        self.received + self.corrupted
    }
}

/// Judges the frames of one stream. Those of other streams, such as a warm-up's, count nowhere.
pub struct Analyser {
    traffic: Traffic,
    stream: u16,
    sequence: SequenceTracker,
    arrivals: Arrivals,
    latency: Option<Latency>,
}

impl Analyser {
    pub fn new(traffic: Traffic, stream: u16, measure_latency: bool) -> Analyser {
        Analyser {
            traffic,
            stream,
            sequence: SequenceTracker::new(),
            arrivals: Arrivals::default(),
            latency: measure_latency.then(Latency::new),
        }
    }

    #[inline]
    pub fn observe(&mut self, frame: &[u8], window: PollWindow) {
        let Some(signature) = frame.get(layout::SIGNATURE).and_then(Signature::read) else {
            self.arrivals.foreign += 1;
            return;
        };
        if signature.stream != self.stream {
            return;
        }
        match self.sequence.observe(signature.sequence) {
            Order::Duplicate => self.arrivals.duplicated += 1,
            Order::Late => self.arrivals.late += 1,
            _ if !self.intact(frame, signature) => self.arrivals.corrupted += 1,
            order => {
                self.arrivals.received += 1;
                self.arrivals.reordered += u64::from(order == Order::Reordered);
                if let Some(latency) = &mut self.latency {
                    latency.record(signature.sent_at, window);
                }
            }
        }
    }

    #[inline]
    fn intact(&self, frame: &[u8], signature: Signature) -> bool {
        frame.len() == self.traffic.size.buffer_len()
            && (!self.traffic.verify || self.content_is_right(frame, signature.sequence))
    }

    /// Checks the addresses, ports and filler byte for byte, and the other headers by their
    /// checksums. A datapath may rewrite the MACs and the TTL.
    fn content_is_right(&self, frame: &[u8], sequence: u32) -> bool {
        const IPV4: [u8; 2] = [0x08, 0x00];
        const UDP: u64 = 17;
        let tuple = match self.traffic.flows {
            Flows::L2(_) => 0,
            Flows::L3(count) => (self.sequence.full_number(sequence) % count) as u32,
        };
        let datagram = &frame[layout::UDP_HEADER.start..];
        let pseudo_header = sum(&frame[layout::IP_ADDRESSES]) + UDP + datagram.len() as u64;

        frame[layout::ETHER_TYPE] == IPV4
            && frame[layout::TUPLE] == flows::tuple(tuple)
            && fold(sum(&frame[layout::IP_HEADER])) == VALID
            && fold(pseudo_header + sum(datagram)) == VALID
            && filler::matches(&frame[layout::FILLER..], sequence)
    }

    pub fn arrivals(&self) -> Arrivals {
        self.arrivals
    }

    /// One more than the highest number that has arrived.
    pub fn next_expected(&self) -> u64 {
        self.sequence.next_expected()
    }

    pub fn latency(&self) -> Option<&Latency> {
        self.latency.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Stream;

    fn verified(size: &str) -> Traffic {
        Traffic { size: size.parse().unwrap(), flows: Flows::L3(5000), verify: true }
    }

    fn frames(traffic: Traffic, id: u16, count: usize) -> Vec<Vec<u8>> {
        let mut stream = Stream::new(traffic, id);
        let mut frames = vec![stream.template().to_vec(); count];
        frames.iter_mut().for_each(|frame| stream.write_next(frame, 0));
        frames
    }

    fn analyse(traffic: Traffic, frames: &[Vec<u8>]) -> Arrivals {
        let mut analyser = Analyser::new(traffic, 1, false);
        frames.iter().for_each(|frame| analyser.observe(frame, PollWindow::default()));
        analyser.arrivals()
    }

    #[test]
    fn any_flipped_bit_after_the_macs_shows() {
        let traffic = verified("131");
        let frame = frames(traffic, 1, 1).remove(0);
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let expected = match bit / 8 {
                0..12 => Arrivals { received: 1, ..Default::default() },
                42..56 => Arrivals { foreign: 1, ..Default::default() },
                _ => Arrivals { corrupted: 1, ..Default::default() },
            };
            assert_eq!(analyse(traffic, &[damaged]), expected, "bit {bit}");
        }
    }

    #[test]
    fn damage_that_checksums_miss_shows() {
        let traffic = verified("128");
        let mut frame = frames(traffic, 1, 1).remove(0);
        let mut readdressed = frame.clone();
        frame[60..64].rotate_left(2);
        readdressed[26..34].rotate_left(4);
        assert_eq!(analyse(traffic, &[frame]).corrupted, 1);
        assert_eq!(analyse(traffic, &[readdressed]).corrupted, 1);
    }

    #[test]
    fn a_cut_frame_is_corrupted_and_a_runt_is_foreign() {
        let traffic = Traffic { verify: false, ..verified("128") };
        let mut cut = frames(traffic, 1, 2);
        cut[0].truncate(100);
        cut[1].truncate(20);
        assert_eq!(
            analyse(traffic, &cut),
            Arrivals { corrupted: 1, foreign: 1, ..Default::default() }
        );
    }

    #[test]
    fn frames_of_another_stream_count_nowhere() {
        let traffic = verified("64");
        assert_eq!(analyse(traffic, &frames(traffic, 2, 10)), Arrivals::default());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn injected_faults_are_counted_exactly(faults in prop::collection::vec(0..5u8, 1..100)) {
            let traffic = verified("70");
            let (mut wire, mut expected) = (Vec::new(), Arrivals::default());
            for (fault, pair) in faults.iter().zip(frames(traffic, 1, faults.len() * 2).chunks(2)) {
                let (mut first, second) = (pair[0].clone(), pair[1].clone());
                expected.received += 2;
                match fault {
                    0 => wire.extend([first, second]),
                    1 => {
                        expected.received -= 1;
                        wire.push(second);
                    }
                    2 => {
                        expected.duplicated += 1;
                        wire.extend([first.clone(), second, first]);
                    }
                    3 => {
                        expected.reordered += 1;
                        wire.extend([second, first]);
                    }
                    _ => {
                        expected.received -= 1;
                        expected.corrupted += 1;
                        first[65] ^= 0x10;
                        wire.extend([first, second]);
                    }
                }
            }
            prop_assert_eq!(analyse(traffic, &wire), expected);
        }
    }
}
