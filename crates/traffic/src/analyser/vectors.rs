//! The examples of RFC 4737, section 7, and RFC 5481, sections 4.4 and 5.2. Their milliseconds
//! are nanoseconds here, where a histogram is exact.

use super::*;
use crate::{Shape, Stream};

/// Analyses frames that are sent 20 ns apart. Each arrival is a frame's number, from 1, and its
/// delay.
fn analyse(arrivals: &[(u64, u64)], clock: Clock, offset: u64) -> Analyser {
    let mut stream = Stream::new(&Shape::default().traffic().unwrap(), 1);
    let mut analyser = Analyser::of_any(false, Some(clock));
    for &(number, delay) in arrivals {
        let sent_at = 20 * (number - 1);
        stream.skip_to(number - 1);
        let at = sent_at + delay + offset;
        analyser.observe(&stream.frames(1, sent_at)[0], PollWindow { after: at, by: at });
    }
    analyser
}

/// Checks the extent of each reordered frame as it arrives.
fn check_extents(arrivals: &[(u64, u64)], expected: &[(u64, u64)]) {
    let mut extents = Vec::new();
    let total = |seen: usize| {
        let extents = analyse(&arrivals[..seen], Clock::Same, 0).extents();
        extents.iter().map(|(extent, frames)| extent * frames).sum::<u64>()
    };
    for (index, (number, _)) in arrivals.iter().enumerate() {
        extents.extend(Some((*number, total(index + 1) - total(index))).filter(|(_, e)| *e > 0));
    }
    assert_eq!(extents, expected);
    let counts = analyse(arrivals, Clock::Same, 0).arrivals();
    assert_eq!((counts.received, counts.reordered), (arrivals.len() as u64, expected.len() as u64));
}

/// Checks the IPDV of all frames, with a shared clock and with two clocks that have an offset.
fn check_ipdv(arrivals: &[(u64, u64)], expected: &[i32]) {
    let mut sizes: Vec<u64> = expected.iter().map(|ipdv| ipdv.unsigned_abs().into()).collect();
    sizes.sort_unstable();
    for (clock, offset) in [(Clock::Same, 0), (Clock::Other, (1 << 31) - 100)] {
        let delays = analyse(arrivals, clock, offset).delays().unwrap();
        let found = delays.ipdv.histogram().into_iter().flat_map(|(ns, n)| vec![ns; n as usize]);
        assert_eq!(found.collect::<Vec<_>>(), sizes);
        assert_eq!(
            delays.ipdv_range,
            expected.iter().copied().min().zip(expected.iter().copied().max())
        );
        assert_eq!(delays.latency.is_some(), clock == Clock::Same);
    }
}

/// Arrivals in this `order`. Each has a delay of 68, unless `delays` gives it another.
fn table(order: &[u64], delays: &[(u64, u64)]) -> Vec<(u64, u64)> {
    let delay = |number| delays.iter().find(|late| late.0 == number).map_or(68, |late| late.1);
    order.iter().map(|&number| (number, delay(number))).collect()
}

#[test]
fn rfc_4737_table_1() {
    let arrivals = table(&[1, 2, 3, 5, 6, 7, 8, 4, 9, 10], &[(4, 150)]);
    check_extents(&arrivals, &[(4, 4)]);
    check_ipdv(&arrivals, &[0, 0, -82, 0, 0, 0, 82, 0, 0]);
}

#[test]
fn rfc_4737_table_2() {
    let arrivals = table(&[1, 2, 3, 4, 7, 5, 6, 8, 9, 10], &[(5, 109), (6, 90)]);
    check_extents(&arrivals, &[(5, 1), (6, 2)]);
    check_ipdv(&arrivals, &[0, 0, 0, -22, 41, -19, 0, 0, 0]);
}

#[test]
fn rfc_4737_table_3() {
    let arrivals = table(&[1, 2, 3, 7, 8, 9, 10, 4, 5, 6, 11], &[(4, 190), (5, 172), (6, 156)]);
    check_extents(&arrivals, &[(4, 4), (5, 5), (6, 6)]);
    check_ipdv(&arrivals, &[0, 0, -88, 0, 0, 0, 122, -18, -16, 0]);
}

#[test]
fn rfc_4737_table_4() {
    let arrivals = table(&[1, 2, 3, 6, 7, 4, 5, 8, 9, 10, 12, 13, 11, 14, 15, 16], &[]);
    check_extents(&arrivals, &[(4, 2), (5, 3), (11, 2)]);
}

/// Each frame's delay minus the minimum delay, in ascending order.
fn pdv(arrivals: &[(u64, u64)]) -> Vec<u64> {
    let latency = analyse(arrivals, Clock::Same, 0).delays().unwrap().latency.unwrap();
    let nth = |nth: usize| latency.above_least((nth as f64 + 0.5) / arrivals.len() as f64).0;
    (0..arrivals.len()).map(nth).collect()
}

#[test]
fn rfc_5481_section_4_4() {
    let arrivals = [(1, 20), (2, 10), (3, 20), (4, 25), (5, 20)];
    check_ipdv(&arrivals, &[-10, 10, 5, -5]);
    assert_eq!(pdv(&arrivals), [0, 10, 10, 10, 15]);
}

#[test]
fn rfc_5481_section_5_2() {
    let arrivals = [(1, 15), (2, 100), (3, 80), (4, 60), (5, 40), (6, 20), (7, 15)];
    check_ipdv(&arrivals, &[85, -20, -20, -20, -20, -5]);
    assert_eq!(pdv(&arrivals), [0, 0, 5, 25, 45, 65, 85]);
}
