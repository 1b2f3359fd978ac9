//! What held a trial's rate down.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LimitedBy {
    LineRate,
    None,
    Tester,
    Guest,
    Datapath,
    #[default]
    Unknown,
}

impl LimitedBy {
    /// What most repeats found. Short of a majority, doubt falls on the tester.
    pub fn of_repeats(repeats: &[LimitedBy]) -> LimitedBy {
        let count = |limit: &LimitedBy| repeats.iter().filter(|other| *other == limit).count();
        let majority = repeats.iter().find(|limit| 2 * count(limit) > repeats.len());
        let tester = repeats.iter().find(|limit| **limit == LimitedBy::Tester);
        majority.or(tester).copied().unwrap_or_default()
    }
}

impl fmt::Display for LimitedBy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
#[cfg(test)]
mod tests {
    use super::LimitedBy::{self, Datapath, None, Tester, Unknown};

    #[test]
    fn only_a_majority_blames_the_datapath() {
        assert_eq!(LimitedBy::of_repeats(&[Datapath, Tester, Datapath]), Datapath);
        assert_eq!(LimitedBy::of_repeats(&[Datapath, Tester]), Tester);
        assert_eq!(LimitedBy::of_repeats(&[Datapath, None]), Unknown);
    }
}
