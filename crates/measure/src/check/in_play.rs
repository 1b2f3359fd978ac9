//! `in-play`: by Open vSwitch's own counters, each setting that it was given had a part in the trial.

use hopbench_model::plan::Case;
use hopbench_model::results::FaultKind::{IdlePoller, NotInPlay};
use hopbench_model::results::{Fault, OvsCounts, Trial};

/// A cache that fewer than this share of the packets reach cannot move a figure.
const NEGLIGIBLE: f64 = 0.01;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    let Some(counts) = trial.ovs.as_ref().map(|ovs| &ovs.counts) else { return Vec::new() };
    let unused = |key: &String| {
        let (reason, remedy) = why_unused(case, key, counts)?;
        let fault = NotInPlay.with(format!("{key} had no part, as {reason}"));
        Some(Fault { setting: Some(key.clone()), remedy: remedy.into(), ..fault })
    };
    let idle =
        counts.pmds.iter().find(|pmd| pmd.packets == Some(0) && case.setup.tuning.pmd_cores > 1);
    let idle =
        idle.map(|pmd| IdlePoller.with(format!("the PMD on CPU {} had no packets", pmd.cpu)));
    case.setup.tuning.other_config.keys().filter_map(unused).chain(idle).collect()
}

/// The reason, and where the key would have a part. `None` if it had one, or if no counter tells.
fn why_unused(case: &Case, key: &str, counts: &OvsCounts) -> Option<(&'static str, &'static str)> {
    let packets: u64 = counts.hits.values().sum();
    let few_reach = |tiers: &[&str]| {
        let hits: Option<u64> = tiers.iter().map(|&tier| counts.hits.get(tier)).sum();
        hits.is_some_and(|hits| (hits as f64) < NEGLIGIBLE * packets as f64)
    };
    let is_of_caches = ["smc-enable", "emc-enable", "emc-insert-inv-prob"].contains(&key);
    Some(match key {
        _ if is_of_caches && case.setup.datapath.poller_name.is_none() => {
            ("the kernel's datapath has no such cache", "it would in ovs-afxdp or ovs-dpdk")
        }
        _ if is_of_caches && few_reach(&["emc", "smc", "megaflow"]) => (
            "rules that match only the port are looked up in neither the EMC nor the SMC",
            "it would under --rules learning or l3",
        ),
        "smc-enable" if few_reach(&["smc", "megaflow"]) => (
            "the EMC held all the flows",
            "it would under the same rules with thousands of --flows",
        ),
        "mac-table-size" | "mac-aging-time" if counts.mac_entries == Some(0) => {
            ("these rules learn no MACs", "it would under --rules learning")
        }
        "hw-offload" if few_reach(&["hardware"]) => {
            ("no packet was matched in hardware", "it would on a NIC that offloads flows")
        }
        _ => return None,
    })
}
