//! What a user's program is meant to do with the frames.

use std::fmt;
use std::str::FromStr;

use hopbench_traffic::Share;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use crate::choice::chosen_by_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Fate {
    Forward,
    /// It leaves by the port that it came in on.
    Return,
    Drop,
}

chosen_by_name!(Fate: "fate");

/// The share of the frames that is to meet each fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Expect([Share; 3]);

impl Expect {
    pub const FORWARD: Expect = Expect([Share::ALL, Share(0), Share(0)]);

    pub fn share(self, fate: Fate) -> Share {
        self.0[fate as usize]
    }

    pub fn has(self, fate: Fate) -> bool {
        self.share(fate).0 > 0
    }
}

impl FromStr for Expect {
    type Err = String;

    fn from_str(text: &str) -> Result<Expect, String> {
        let mut shares = [Share(0); 3];
        for term in text.split('+') {
            let (fate, share) = term.split_once([':', '=']).unwrap_or((term, "100%"));
            let own = &mut shares[fate.parse::<Fate>()? as usize];
            if own.0 > 0 {
                return Err(format!("{} is given twice", fate.trim()));
            }
            *own = share.parse().map_err(|error| format!("{error}"))?;
        }
        if shares.iter().map(|share| share.0).sum::<u32>() != Share::ALL.0 {
            return Err("the shares must add up to 100%, as in forward:75%+drop:25%".into());
        }
        Ok(Expect(shares))
    }
}

impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let term = |&fate: &Fate| match self.share(fate) {
            Share(0) => None,
            Share::ALL => Some(fate.to_string()),
            share => Some(format!("{fate}:{share}")),
        };
        f.write_str(&Fate::VARIANTS.iter().filter_map(term).collect::<Vec<_>>().join("+"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_have_one_spelling_and_add_up() {
        let spelt = |text: &str| text.parse::<Expect>().map(|expect| expect.to_string());
        assert_eq!(spelt("Drop = 25 % + forward:75%").unwrap(), "forward:75%+drop:25%");
        assert_eq!(spelt("return:100%").unwrap(), "return");
        for (text, reason) in [
            ("drop:25%", "add up"),
            ("drop+forward", "add up"),
            ("drop:50%+drop:50%", "twice"),
            ("dorp", "`drop`"),
        ] {
            assert!(spelt(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
