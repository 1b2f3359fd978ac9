//! Damaged messages between the two sides. The tests try a few seeded cases, and bench/soak many more.

use std::sync::LazyLock;

use hopbench_host::placement::Asked;
use hopbench_model::error::Result;
use hopbench_model::plan::Plan;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Request, Started};
use crate::blueprint::Blueprint;
use crate::meter::{CpuTimes, DatapathCounters};

/// The messages that start each datapath's lab, and some replies.
static MESSAGES: LazyLock<Vec<String>> = LazyLock::new(|| {
    fn line(message: impl Serialize) -> String {
        serde_json::to_string(&message).unwrap()
    }
    let placement = hopbench_host::placement::choose(&Asked::default()).unwrap();
    let of_case = |case: &hopbench_model::plan::Case| {
        let blueprint = Blueprint::new(&case.setup, &placement);
        let plan = Ok((blueprint.machine.clone(), blueprint.steps(|_| String::new())));
        [
            line(Result::<_>::Ok(Started { init_pid: 1, plan })),
            line(Request::Start(blueprint.into(), Default::default())),
            line(Result::<_>::Ok(DatapathCounters::default())),
        ]
    };
    let times = line(CpuTimes::read(&[], Some(&[])));
    Plan::default().expand().unwrap().cases.iter().flat_map(of_case).chain([times]).collect()
});

/// Whether `line` parses as a `T`. If it does, this also checks that it survives a round trip
/// through JSON.
fn is_understood<T: Serialize + DeserializeOwned>(line: &[u8]) -> bool {
    let Ok(message) = serde_json::from_slice::<T>(line) else { return false };
    let sent = serde_json::to_string(&message).unwrap();
    let again: T = serde_json::from_str(&sent).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), sent);
    true
}

fn is_any(line: &[u8]) -> bool {
    is_understood::<Request>(line)
        | is_understood::<Result<Started>>(line)
        | is_understood::<Result<CpuTimes>>(line)
        | is_understood::<Result<DatapathCounters>>(line)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2544), failure_persistence: None, ..Config::default() })]

    /// Each edit replaces one word or number, so that the line usually stays valid JSON.
    #[test]
    fn messages(
        which: Index,
        cut: Index,
        edits in prop::collection::vec((any::<Index>(), "-?[0-9]{1,21}|1e999|null|[-+.:a-z0-9]{0,9}|\\PC|\\[{200}"), 1..3),
    ) {
        let whole = which.get(&MESSAGES);
        prop_assert!(is_any(whole.as_bytes()) && !is_any(&whole.as_bytes()[..cut.index(whole.len())]));
        let mut line = whole.clone();
        for (place, new) in edits {
            let words: Vec<&str> = line.split(|c| "\"{}[],:".contains(c)).filter(|word| !word.is_empty()).collect();
            let old = *place.get(&words);
            let start = old.as_ptr() as usize - line.as_ptr() as usize;
            line.replace_range(start..start + old.len(), &new);
        }
        is_any(line.as_bytes());
    }
}
