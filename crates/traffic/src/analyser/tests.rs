//! Injects faults into real frames, and checks that the analyser counts them exactly.

use proptest::prelude::*;

use super::*;
use crate::head::put;
use crate::{Shape, Stream};

fn traffic(words: &str, verify: bool) -> Traffic {
    Traffic { verify, ..Shape::of(words).traffic().unwrap() }
}

fn frames(traffic: &Traffic, id: u16, count: usize) -> Vec<Vec<u8>> {
    Stream::new(traffic, id).frames(count, 0)
}

fn feed(mut analyser: Analyser, frames: &[Vec<u8>]) -> Analyser {
    frames.iter().for_each(|frame| analyser.observe(frame, PollWindow::default()));
    analyser
}

/// The counts of an analyser that knows the traffic, as in a lab.
fn analyse(traffic: &Traffic, frames: &[Vec<u8>]) -> Arrivals {
    feed(Analyser::of_stream(traffic, 1, false), frames).arrivals()
}

/// The counts of an analyser that knows nothing of the traffic.
fn analyse_blind(frames: &[Vec<u8>]) -> Arrivals {
    feed(Analyser::of_any(true, None), frames).arrivals()
}

#[test]
fn any_flipped_bit_from_the_ports_on_shows() {
    for (words, verify) in
        [("131", true), ("tcp 77", true), ("ipv6 vlan=1..1 91", true), ("70", false)]
    {
        let traffic = traffic(words, verify);
        let (frame, layout) = (frames(&traffic, 1, 1).remove(0), traffic.head.layout);
        let in_signature = |at| {
            (layout.payload()..layout.filler()).contains(&at)
                || (layout.tcp
                    && matches!(at.wrapping_sub(layout.transport), 4..12 | 14..16 | 18..20))
        };
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let Arrivals { received, corrupted, foreign, fragmented, .. } =
                analyse_blind(&[damaged]);
            match bit / 8 {
                0..12 => assert_eq!(received, 1),
                at if in_signature(at) => assert_eq!(foreign, 1, "{words}: bit {bit}"),
                at if at >= layout.transport => assert_eq!(corrupted, 1, "{words}: bit {bit}"),
                // No checksum covers a tag, or IPv6's class, label and hop limit.
                _ if layout.ipv6 => {}
                _ => assert_eq!(corrupted + foreign + fragmented, 1, "{words}: bit {bit}"),
            }
        }
    }
}

#[test]
fn a_datapath_may_rewrite_the_macs_the_ttl_and_the_vlan() {
    let traffic = traffic("vlan=5..5 l3:9", true);
    let mut wire = frames(&traffic, 1, 4);
    wire[0][..12].fill(7);
    wire[1].drain(12..16);
    wire[1].resize(60, 0);
    wire[2].splice(12..12, [0x88, 0xa8, 0, 9]);
    wire[3][26] -= 1;
    put(&mut wire[3], 28, 0);
    let checksum = crate::checksum::checksum(traffic.head.layout.ip_sum(&wire[3]));
    put(&mut wire[3], 28, checksum);
    let expected = Arrivals { received: 4, ..Default::default() };
    assert_eq!((analyse(&traffic, &wire), analyse_blind(&wire)), (expected, expected));
}

#[test]
fn damage_that_checksums_miss_shows() {
    let traffic = traffic("128 l3:9", true);
    // Damage each of the two frames: the first takes the slow path, and the second the fast path.
    for nth in 0..2 {
        let damaged = |change: &dyn Fn(&mut Vec<u8>)| {
            let mut wire = frames(&traffic, 1, 2);
            change(&mut wire[nth]);
            [analyse(&traffic, &wire), analyse_blind(&wire)].map(|arrivals| arrivals.corrupted)
        };
        let unfilled = frames(&traffic.clone().verified(false), 1, 2).remove(nth);
        assert_eq!(damaged(&|frame| frame[60..64].rotate_left(2)), [1, 1]);
        assert_eq!(damaged(&|frame| frame[26..34].rotate_left(4)), [1, 0]);
        assert_eq!(damaged(&|frame| frame.clone_from(&unfilled)), [1, 0]);
    }
}

#[test]
fn a_cut_or_lengthened_frame_is_corrupted_and_a_runt_is_foreign() {
    let traffic = traffic("128", false);
    let mut wire = frames(&traffic, 1, 4);
    wire[1].truncate(100);
    wire[2].resize(200, 0);
    wire[3].truncate(20);
    let expected = Arrivals { received: 1, corrupted: 2, foreign: 1, ..Default::default() };
    assert_eq!(analyse(&traffic, &wire), expected);
}

#[test]
fn streams_are_counted_apart() {
    let traffic = traffic("", false);
    assert_eq!(analyse(&traffic, &frames(&traffic, 2, 10)), Arrivals::default());

    let streams: Vec<_> = (1..=300).map(|id| frames(&traffic, id, 3)).collect();
    let wire =
        [0, 2].map(|nth| streams.iter().map(|frames| frames[nth].clone()).collect::<Vec<_>>());
    let analyser = feed(Analyser::of_any(false, None), &wire.concat());
    assert_eq!(analyser.arrivals(), Arrivals { received: 512, foreign: 88, ..Default::default() });
    assert_eq!((analyser.next_expected(), analyser.untracked()), (768, 88));
}

#[test]
fn flows_that_are_spread_over_queues_are_not_reordered() {
    for words in ["l2:8", "l3:16M", "ipv6 tcp dst-port=1..12", "vlan=1..4"] {
        let traffic = traffic(words, false);
        let mut wire: Vec<_> = frames(&traffic, 1, 20_000).into_iter().enumerate().collect();
        wire.sort_by_key(|(number, _)| (number / 5000, number % 4));
        let mut wire: Vec<_> = wire.into_iter().map(|(_, frame)| frame).collect();
        let expected = Arrivals { received: 20_000, ..Default::default() };
        assert_eq!(analyse_blind(&wire), expected);
        wire.iter_mut().for_each(|frame| frame[..12].fill(2));
        assert_eq!(analyse(&traffic, &wire), expected);
    }
}

#[test]
fn a_burst_found_by_one_look_is_timed_frame_by_frame() {
    let mut stream = Stream::new(&traffic("", false), 1);
    let mut analyser = Analyser::of_any(false, Some(Clock::Same));
    for (sent_at, by, lost) in [(0, 100, 0), (1000, 1130, 0), (2000, 2100, 1)] {
        for frame in &stream.frames(10, sent_at)[lost..] {
            analyser.observe(frame, PollWindow { after: by, by });
        }
    }
    let delays = analyser.delays().unwrap();
    assert_eq!(delays.latency.unwrap().histogram(), [(100, 19), (130, 10)]);
    assert_eq!(delays.ipdv.histogram(), [(0, 26), (30, 1)]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Two flows alternate. Before the faults, the sequence numbers may jump to just under 2^32, or
    /// far past it.
    #[test]
    fn injected_faults_are_counted_exactly(
        faults in prop::collection::vec(0..7u8, 1..100),
        words in prop::sample::select(vec!["70", "tcp vlan=9..9 70", "ipv6 90+1518"]),
        first in prop_oneof![Just(0), Just((1u64 << 32) - 99), 1u64 << 33..1 << 35],
        verify: bool,
        known: bool,
    ) {
        let traffic = traffic(&format!("{words} l3:2"), verify);
        let (mut stream, mut wire) = (Stream::new(&traffic, 1), Vec::new());
        for number in (0..first).step_by(1 << 30) {
            stream.skip_to(number);
            wire.extend(stream.frames(1, 0));
        }
        stream.skip_to(first);
        let mut expected = Arrivals { received: wire.len() as u64, ..Default::default() };
        for fault in &faults {
            let mut three = stream.frames(3, 0);
            expected.received += 3;
            match fault {
                0 => {
                    expected.received -= 1;
                    three.remove(0);
                }
                1 => {
                    expected.duplicated += 1;
                    three.push(three[0].clone());
                }
                2 => {
                    expected.reordered += 1;
                    three.rotate_left(1);
                }
                3 if verify => {
                    (expected.received, expected.corrupted) = (expected.received - 1, expected.corrupted + 1);
                    *three[1].last_mut().unwrap() ^= 0x10;
                }
                // These two are of different flows.
                4 => three.swap(0, 1),
                _ => {}
            }
            wire.extend(three);
        }
        let analyser = if known { Analyser::of_stream(&traffic, 1, true) } else { Analyser::of_any(verify, None) };
        let analyser = feed(analyser, &wire);
        prop_assert_eq!(analyser.arrivals(), expected);
        prop_assert_eq!(analyser.next_expected(), first + 3 * faults.len() as u64);
    }
}
