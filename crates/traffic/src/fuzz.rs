//! Hostile input for the parsers of this crate. The tests try a few seeded cases, and bench/soak many more.

use std::fmt::Display;
use std::str::FromStr;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::*;

const WINDOW: PollWindow = PollWindow { after: 5, by: 9 };
/// Numbers at and around the limits of each type.
const NUMBER: &str = "[0-9]{1,3}|[0-9]{1,22}|0x[0-9a-f]{1,17}|-1|63|64|255|256|409[456]|901[89]|6553[56]|\
                      429496729[56]|1844674407370955161[56]|[0-9]{0,3}\\.[0-9]{0,12}|[0-9]e-?[0-9]{1,3}|nan|inf";
const ADDRESS: &str = "(0|1|198|255|256)(\\.(0|1|18|254|255)){3}(/[0-9]{1,2})?|(0|2|ff)(:(0|1|ff)){5}|\
                       (0200|ffff)(:(0000|ffff)){2}|(2001:2|ffff)?::(0|1|ffff)?|ffff(:ffff){7}";

fn text(pattern: String) -> impl Strategy<Value = String> {
    proptest::string::string_regex(&pattern).unwrap()
}

fn quantity() -> impl Strategy<Value = String> {
    let unit = "[kKmMgGtµu]?(pps|bps|bit/s|s|min|h|%)?";
    text(format!("(l[23]:|imix:?[a-h]{{0,4}})?(({NUMBER}){unit}([-+x_,. ]|\\PC)?){{0,3}}"))
}

fn range() -> impl Strategy<Value = String> {
    let value = format!("({NUMBER}|{ADDRESS})");
    text(format!("(vlan|(src|dst)-(mac|ip|port))={value}(\\.\\.{value})?"))
}

fn script() -> impl Strategy<Value = String> {
    let (number, address, part) =
        (format!("({NUMBER})"), format!("({ADDRESS})"), "(start|min|max|inc)");
    let (counted, addressed) = ("(size|vlan|ttl|tos|cos|(src|dst) port)", "(src|dst) (ip|mac)");
    let lines = [
        format!("set 0 ({counted}|rate|count|burst|sport|dport) {number}"),
        format!("set 0 {addressed} {address}"),
        format!("range 0 {counted} ({part}|{number} {number} {number}) {number}"),
        format!("range all {addressed} ({part}|{address} {address} {address}) {address}"),
        "enable 0 (range|vlan)|(set|range) 0 (proto (udp|tcp)|type ipv[46])".into(),
        "(start|stop|reset|delay|seq) (0|all|1-0|0,300)|\\PC{0,9}".into(),
    ];
    text(format!("(enable 0 range\n)?(({})\r?\n){{1,3}}", lines.join("|")))
}

/// Checks that if `text` parses, its printed form parses too and prints the same.
fn reads_back<T: FromStr<Err: Display> + Display>(text: &str) {
    let Ok(shown) = text.parse::<T>().map(|value| value.to_string()) else { return };
    let again =
        shown.parse::<T>().unwrap_or_else(|error| panic!("{text} is shown as {shown}: {error}"));
    assert_eq!(again.to_string(), shown, "{text}");
}

/// Checks that a shape is either refused or gives frames that pass verification.
fn is_refused_or_sound(shape: &Shape, position: u32) {
    let Ok(traffic) = shape.traffic().map(|traffic| traffic.verified(position.is_multiple_of(2)))
    else {
        return;
    };
    let mut analyser = Analyser::of_any(true, None);
    let frames = Stream::new(&traffic, 1).starting_at(position.into()).frames(20, 0);
    frames.iter().for_each(|frame| analyser.observe(frame, WINDOW));
    assert_eq!(analyser.arrivals(), Arrivals { received: 20, ..Arrivals::default() }, "{traffic}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn quantities(text in quantity(), range in range(), position: u32) {
        reads_back::<Count>(&text);
        reads_back::<Span>(&text);
        reads_back::<BitRate>(&text);
        reads_back::<Share>(&text);
        reads_back::<Rate>(&text);
        reads_back::<Sizes>(&text);
        reads_back::<Flows>(&text);
        let (sizes, flows) = (text.parse().ok(), text.parse().unwrap_or_default());
        let fields = range.parse().into_iter().collect();
        is_refused_or_sound(&Shape { sizes, flows, fields, ..Shape::default() }, position);
    }

    #[test]
    fn scripts(text in script(), position: u32) {
        match pktgen::read(&text, 0) {
            Ok(script) => is_refused_or_sound(&script.shape, position),
            Err(error) => prop_assert!((1..=text.lines().count().max(1)).contains(&error.line)),
        }
    }

    /// Each frame is counted once, and the analyser's fast path agrees with its slow path.
    #[test]
    fn signatures(
        words in select(vec!["", "l3:3", "tcp", "ipv6 200", "vlan=1..2 l3:5 imix", "tcp ipv6 vlan=7..7"]),
        edits in prop::collection::vec((any::<Index>(), 0..6u8, any::<Index>(), any::<u8>()), 0..30),
        verify: bool,
        count in select(vec![6, 6, 300]),
    ) {
        let traffic = Shape::of(words).traffic().unwrap().verified(verify);
        let mut stream = Stream::new(&traffic, 1);
        let mut frames = [stream.frames(count, 0), stream.frames(count, 77)].concat();
        for (which, edit, place, byte) in edits {
            let (nth, other) = (which.index(frames.len()), place.index(frames.len()));
            let (at, next) = (place.index(frames[nth].len().clamp(1, 100)), usize::from(byte));
            match edit {
                0 => frames.swap(nth, other),
                1 => frames.push(frames[nth].clone()),
                2 => frames[nth].resize(next, byte),
                // Swapping two 16-bit words leaves the sum of the words unchanged.
                3 if at.max(next) + 2 < frames[nth].len() => {
                    (0..2).for_each(|half| frames[nth].swap((at & !1) + half, (next & !1) + half))
                }
                _ => frames[nth].iter_mut().skip(at).take(1).for_each(|old| *old = byte),
            }
        }
        let [mut short, mut long] = [(); 2].map(|()| Analyser::of_any(verify, Some(Clock::Other)));
        let mut knowing = Analyser::of_stream(&traffic, 1, true);
        for analyser in [&mut short, &mut knowing] {
            let mut batch = analyser.batch(WINDOW);
            frames.iter().for_each(|frame| batch.observe(frame));
        }
        frames.iter().for_each(|frame| long.count(ParsedFrame::of(frame, verify), WINDOW));
        let Arrivals { duplicated, late, foreign, fragmented, .. } = long.arrivals();
        prop_assert_eq!(long.arrivals().distinct() + duplicated + late + foreign + fragmented, frames.len() as u64);
        let all_of = |analyser: &Analyser| {
            let ipdv = analyser.delays().map(|delays| delays.ipdv.histogram());
            (analyser.arrivals(), analyser.extents(), analyser.wire_bits_each().to_bits(), ipdv)
        };
        prop_assert_eq!(all_of(&short), all_of(&long));
        prop_assert!(knowing.arrivals().distinct() <= knowing.next_expected());
    }
}
