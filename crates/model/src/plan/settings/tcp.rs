//! The settings of the TCP tests.

use hopbench_traffic::Count;

use crate::plan::case::Case;
use crate::plan::setting::{Heading, Label, Setting, Settings, parsed, stored, within};
use crate::plan::test_kinds::Test;

fn has_transactions(test: Test) -> bool {
    matches!(test, Test::TcpRr | Test::TcpCrr)
}

fn bytes(text: &str) -> Result<usize, String> {
    match parsed(text.trim().trim_end_matches(['B', 'b']))? {
        Count(bytes @ ..=16_000_000) => Ok(bytes as usize),
        _ => Err("the limit is 16M bytes".into()),
    }
}

pub(super) fn all() -> Vec<Setting> {
    let of_transactions = |setting: Setting| {
        setting
            .only(|case: &Case| has_transactions(case.test), "the test tcp-rr or tcp-crr")
            .unspelt(|case: &Settings| has_transactions(stored(case, "test")?).then_some("1"))
    };
    let all = [
        Setting::new(
            "streams",
            "The parallel connections of tcp-stream [default: 1]",
            within(1..=128),
            |case, streams| case.tcp.streams = streams,
            |case| Some(case.tcp.streams).filter(|&streams| streams > 1),
        )
        .only(|case| case.test == Test::TcpStream, "the test tcp-stream")
        .unspelt(|case| (stored(case, "test") == Some(Test::TcpStream)).then_some("1")),
        of_transactions(Setting::new(
            "request-size",
            "The bytes of a request in tcp-rr and tcp-crr [default: 1]",
            bytes,
            |case, bytes| case.tcp.request_bytes = bytes,
            |case| Some(case.tcp.request_bytes).filter(|&bytes| bytes > 1),
        )),
        of_transactions(Setting::new(
            "response-size",
            "Those of a response [default: 1]",
            bytes,
            |case, bytes| case.tcp.response_bytes = bytes,
            |case| Some(case.tcp.response_bytes).filter(|&bytes| bytes > 1),
        )),
    ];
    all.map(|setting| setting.under(Heading::Tcp).labelled(Label::Lab).usually("1")).into()
}
