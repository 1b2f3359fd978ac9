//! Works out where the probe frames were lost, when none of them arrived.

use hopbench_model::error::Error;
use hopbench_model::results::Ledger;
use hopbench_traffic::{FrameSize, Source, Stream, Traffic, name_headers};

/// For frames that `arrived`, in a form in which they cannot be counted.
pub fn changed(traffic: &Traffic, arrived: &[u8]) -> Error {
    let mut sent = vec![0; FrameSize::MAX.buffer_len()];
    let len = Stream::new(traffic, 0).write_next(&mut sent, 0);
    let [sent, arrived] = [&sent[..len], arrived].map(name_headers);
    Error::failed(format!("the probe frames arrived with no test signature to be found. They left as {sent}; and came as {arrived}"))
        .help("the datapath must take off any header that it pushes, and leave the payload as it is")
}

/// `passed` is how many frames the datapath's ports saw come in and go out.
pub fn diagnose(ledger: &Ledger, passed: Option<[u64; 2]>, is_cabled: bool) -> Error {
    let worst_place = ledger.drops.iter().max_by_key(|(_, frames)| **frames);
    let stop = match (worst_place, passed) {
        _ if ledger.sent == 0 => {
            "the wire refused them, so its far side is down or full".to_owned()
        }
        (Some((place, frames)), _) => format!("{frames} were dropped at {place}"),
        (None, Some([0, _])) => "they left the tester, and did not reach port0".to_owned(),
        (None, Some([_, 0])) => {
            "they came in on port0, and the datapath sent none out to the far end".to_owned()
        }
        (None, _) if is_cabled => "they left the tester, and did not come back".to_owned(),
        (None, _) => "they reached the far end, but not the tester's socket".to_owned(),
    };
    let help = is_cabled.then(|| {
        "name both sides' ports in the order of their cables; a router needs --gateway".into()
    });
    Error {
        help,
        ..Error::failed(format!("none of {} probe frames arrived: {stop}", ledger.offered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_place_without_frames_is_named() {
        let sent = Ledger { offered: 8, sent: 8, ..Ledger::default() };
        let dropped = Ledger { drops: [("port0.xdp_drop".into(), 8)].into(), ..sent.clone() };
        let refused = Ledger { sent: 0, ..sent.clone() };
        for (ledger, passed, place) in [
            (&refused, [0, 0], "the wire refused them"),
            (&sent, [0, 0], "did not reach port0"),
            (&dropped, [8, 0], "8 were dropped at port0.xdp_drop"),
            (&sent, [8, 0], "none out to the far end"),
            (&sent, [8, 8], "not the tester's socket"),
        ] {
            assert!(diagnose(ledger, Some(passed), false).message.contains(place), "{place}");
        }
    }
}
