//! The settings of a datapath's own program.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Forwarding, Redirect};

/// The settings that only some datapaths have.
#[derive(Clone, Copy, PartialEq)]
pub enum Tunable {
    /// `binary`, `release` and `pmd_cores`, which any program that polls has.
    Program,
    Forwarding,
    /// `queue_affinity` and `other_config`.
    Ovs,
    Command,
    XdpObject,
    /// `tc_object` and `redirect`.
    Tc,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The path of a program to run in place of the usual one.
    pub binary: Option<String>,
    /// The root or the prefix whose programs are run.
    pub release: Option<String>,
    pub pmd_cores: u32,
    pub forwarding: Option<Forwarding>,
    pub queue_affinity: Option<Affinity>,
    pub other_config: BTreeMap<String, String>,
    pub command: Option<String>,
    /// The path of the kernel that its virtual machines boot, if the user has named one.
    pub guest_kernel: Option<String>,
    pub xdp_object: Option<BpfObject>,
    pub tc_object: Option<BpfObject>,
    pub redirect: Redirect,
    /// A command that is run once the datapath has started.
    pub setup: Option<String>,
}

impl Tuning {
    pub fn object(&self) -> Option<&BpfObject> {
        self.xdp_object.as_ref().or(self.tc_object.as_ref())
    }

    /// The user's shell commands.
    pub fn scripts(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.setup)
    }
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            binary: None,
            release: None,
            pmd_cores: 1,
            forwarding: None,
            queue_affinity: None,
            other_config: BTreeMap::new(),
            command: None,
            guest_kernel: None,
            xdp_object: None,
            tc_object: None,
            redirect: Redirect::Device,
            setup: None,
        }
    }
}

/// A user's flows for Open vSwitch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RulesFile {
    pub path: String,
    pub text: std::sync::Arc<str>,
    /// Some of its flows are valid, or mean what `ovs-ofctl` makes of them, only in OpenFlow 1.0, which has no bundles.
    pub needs_openflow_10: bool,
}

/// A user's Pktgen-DPDK script.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptFile {
    pub path: String,
    pub script: std::sync::Arc<hopbench_traffic::pktgen::Script>,
}

/// A compiled XDP or tc program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BpfObject {
    pub path: String,
    pub program: String,
    /// The file's, as the datapath may be on another host.
    pub bytes: std::sync::Arc<[u8]>,
}

/// Each path is read once, so its content need not be compared.
impl PartialEq for RulesFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl PartialEq for BpfObject {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.program) == (&other.path, &other.program)
    }
}

impl fmt::Display for BpfObject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.program)
    }
}

/// For some queues of every port, the PMD that polls it. Both count from 0: `0:0+1:1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affinity(pub Vec<(u32, u32)>);

impl FromStr for Affinity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Affinity, Self::Err> {
        let pair = |text: &str| {
            let (queue, pmd) = text.split_once(':')?;
            Some((queue.trim().parse().ok()?, pmd.trim().parse().ok()?))
        };
        let pairs: Option<Vec<(u32, u32)>> = text.split('+').map(pair).collect();
        let mut pairs =
            pairs.ok_or("write QUEUE:PMD, both counting from 0, and join them with +")?;
        pairs.sort_unstable();
        if pairs.windows(2).any(|two| two[0].0 == two[1].0) {
            return Err("a queue can have only one PMD");
        }
        Ok(Affinity(pairs))
    }
}

impl fmt::Display for Affinity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs = self.0.iter().map(|(queue, pmd)| format!("{queue}:{pmd}"));
        f.write_str(&pairs.collect::<Vec<_>>().join("+"))
    }
}

/// One key of OVS's `other_config`, with the values to sweep: `smc-enable=true,false`.
#[derive(Clone, Debug)]
pub struct ConfigSweep {
    pub key: String,
    pub values: Vec<String>,
}

/// OVS ignores a key that it does not know, so a slip in one of these would go unseen.
const WELL_KNOWN: &str = "smc-enable emc-enable emc-insert-inv-prob hw-offload mac-table-size \
    mac-aging-time flow-limit max-idle max-revalidator n-revalidator-threads n-handler-threads \
    tx-flush-interval tx-steering per-port-memory pmd-rxq-assign pmd-auto-lb pmd-perf-metrics";

impl FromStr for ConfigSweep {
    type Err = String;

    fn from_str(text: &str) -> Result<ConfigSweep, String> {
        let Some((key, values)) = text.split_once('=') else {
            return Err("write KEY=VALUE, or KEY=VALUE,VALUE to sweep it".into());
        };
        let key = key.trim().to_lowercase().trim_start_matches("other_config:").to_owned();
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(format!("`{key}` is not a key"));
        }
        let is_slip = |known: &&str| (1..=2).contains(&strsim::damerau_levenshtein(known, &key));
        let mut known = WELL_KNOWN.split_whitespace();
        if let Some(meant) = known.clone().find(is_slip)
            && known.all(|known| known != key)
        {
            return Err(format!("OVS would ignore `{key}`. Did you mean `{meant}`?"));
        }
        if let Some(flag) = [("pmd-cpu-mask", "pmd-cores"), ("pmd-rxq-affinity", "queue-affinity")]
            .iter()
            .find_map(|&(own, flag)| (own == key).then_some(flag))
        {
            return Err(format!("hopbench sets that key itself: give --{flag}"));
        }
        let value = |text: &str| match text.trim().trim_start_matches(&format!("{key}=")) {
            "" => Err("a value is missing".to_owned()),
            text if text.contains('=') => Err("give the flag once for each key".to_owned()),
            text => Ok(text.to_owned()),
        };
        Ok(ConfigSweep { values: values.split(',').map(value).collect::<Result<_, _>>()?, key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_swept_in_either_spelling() {
        for text in ["SMC-enable=true,false", "other_config:smc-enable=true, smc-enable=false"] {
            let ConfigSweep { key, values } = text.parse().unwrap();
            assert_eq!((key.as_str(), values.join(" ").as_str()), ("smc-enable", "true false"));
        }
        assert_eq!("1:0 + 0:1".parse::<Affinity>().unwrap().to_string(), "0:1+1:0");
    }

    #[test]
    fn what_ovs_would_ignore_or_misread_is_refused() {
        for (text, reason) in [
            ("mac_table_size=9", "Did you mean `mac-table-size`"),
            ("a=1,b=2", "once for each key"),
            ("a b=1", "is not a key"),
            ("pmd-cpu-mask=6", "--pmd-cores"),
        ] {
            assert!(text.parse::<ConfigSweep>().unwrap_err().contains(reason), "{text}");
        }
    }
}
