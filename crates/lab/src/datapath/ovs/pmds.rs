//! What each PMD thread has counted, from `dpif-netdev/pmd-stats-show`.

use std::collections::BTreeMap;

use hopbench_model::error::{Error, Result};
use hopbench_model::results::Counters;

use super::control;
use crate::meter::{PollerCycles, Pollers, number_after};
use crate::node::Node;

pub const SHOW: &str = "dpif-netdev/pmd-stats-show";

pub const PACKETS: &str = "packets";
pub const UPCALLS: &str = "upcalls";
pub const BUSY: &str = "busy";
const IDLE: &str = "idle";

/// The caches, from the first that is tried, each with its label in lower case.
pub const TIERS: [(&str, &str); 5] = [
    ("hardware", "phwol hits:"),
    ("simple_match", "simple match hits:"),
    ("emc", "emc hits:"),
    ("smc", "smc hits:"),
    ("megaflow", "megaflow hits:"),
];

/// Each thread's counts, by its CPU. One that Open vSwitch did not give is absent.
pub type Pmds = BTreeMap<usize, Counters>;

/// What is said of each PMD thread, with its CPU.
pub fn by_pmd(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let threads = text.split("main thread").next().unwrap_or_default().split("pmd thread ");
    threads.filter_map(|part| Some((number_after(part, "core_id").ok()? as usize, part)))
}

/// A thread's counts, and whether its cycles were worked out from a rounded mean, as they are from OVS 4.0 on.
fn counts(said: &str) -> Result<(Counters, bool)> {
    let text = said.to_lowercase();
    let count = |label: &str| number_after(&text, label).ok();
    let sum = |labels: [&str; 2]| labels.map(count).into_iter().sum();
    let (packets, upcalls, busy, idle, is_rounded) =
        if let Some(packets) = count("packets received:") {
            let upcalls = sum(["miss with success upcall:", "miss with failed upcall:"]);
            (packets, upcalls, count("processing cycles:"), count("idle cycles:"), false)
        } else if let Some(packets) = count("rx packets:") {
            // A clearing spoils the count of the iteration in progress, which may wrap. That one is idle, as a rule.
            let busy = count("kpps,")
                .and_then(|each| each.checked_mul(packets))
                .filter(|busy| *busy < 1 << 60);
            (packets, sum(["- upcalls:", "- lost upcalls:"]), busy, Some(0), packets > 0)
        } else if text
            .lines()
            .skip(1)
            .find(|line| !line.is_empty())
            .is_none_or(|line| line.starts_with("time:"))
        {
            // It says nothing in the millisecond after a clearing.
            (0, None, None, None, false)
        } else {
            return Err(Error::failed(format!(
                "Open vSwitch's statistics of a PMD have an unknown form:\n{said}"
            )));
        };
    let own = [(PACKETS, Some(packets)), (UPCALLS, upcalls), (BUSY, busy), (IDLE, idle)];
    // It leaves lines out until a thread has had a packet.
    let known = |(name, count): (&str, Option<u64>)| {
        Some((name.into(), count.or((packets == 0).then_some(0))?))
    };
    let all = own.into_iter().chain(TIERS.map(|(tier, label)| (tier, count(label))));
    Ok((all.filter_map(known).collect(), is_rounded))
}

/// The counts since the switch began, given what it has just answered to [`SHOW`].
pub fn read(node: &mut Node, text: &str) -> Result<Pmds> {
    let (mut pmds, mut is_rounded) = (Pmds::new(), false);
    for (cpu, said) in by_pmd(text) {
        let earlier = node.cleared_counts.get(&cpu).cloned().unwrap_or_default();
        let ((own, own_is_rounded), sum) = (counts(said)?, pmds.entry(cpu).or_insert(earlier));
        is_rounded |= own_is_rounded;
        // A count that is not given must not read as one that has not risen.
        sum.retain(|name, _| own.contains_key(name));
        own.into_iter().for_each(|(name, count)| *sum.entry(name).or_default() += count);
    }
    // The error of a rounded mean grows with the packets, and would soon be more than a slice has cycles.
    if is_rounded {
        control::ask(node, "dpif-netdev/pmd-stats-clear")?;
        node.cleared_counts = pmds.clone();
    }
    Ok(pmds)
}

/// The threads that tell their cycles.
pub fn pollers(pmds: &Pmds) -> Pollers {
    let poller = |(&cpu, counts): (&usize, &Counters)| {
        Some((cpu, PollerCycles::now(*counts.get(BUSY)?, *counts.get(IDLE)?)))
    };
    pmds.iter().filter_map(poller).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_s_own_output_is_read() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/releases");
        for (release, expected) in [
            ("3.1", ([12_000, 11_992, 7, 1, 30_823_605], false)),
            ("3.5", ([9632, 9624, 7, 1, 19_966_930], false)),
            ("4.0", ([12_064, 12_056, 7, 1, 12_064 * 3250], true)),
        ] {
            let text =
                std::fs::read_to_string(format!("{folder}/ovs-{release}-pmd-stats.txt")).unwrap();
            let [(1, said)] = by_pmd(&text).collect::<Vec<_>>()[..] else { panic!("{text}") };
            let (counts, is_rounded) = counts(said).unwrap();
            let read =
                [PACKETS, "simple_match", "megaflow", UPCALLS, BUSY].map(|name| counts[name]);
            assert_eq!((read, is_rounded), expected);
        }
    }

    #[test]
    fn cycles_are_each_pmd_s_own_and_not_its_averages() {
        let text = "\
pmd thread numa_id 0 core_id 1:
  packets received: 2
  idle cycles: 900 (90.00%)
  processing cycles: 100 (10.00%)
  avg processing cycles per packet: 50.00 (100/2)
pmd thread numa_id 0 core_id 12:
  packets received: 0
pmd thread numa_id 0 core_id 13:
  packets received: 5
  busy ticks: 7
main thread:
  processing cycles: 7 (100.00%)";
        let pmds = by_pmd(text).map(|(cpu, said)| (cpu, counts(said).unwrap().0)).collect();
        let cycles = pollers(&pmds).into_iter().map(|(cpu, cycles)| (cpu, cycles.busy));
        assert_eq!(cycles.collect::<Vec<_>>(), [(1, 100), (12, 0)]);
    }

    #[test]
    fn what_is_left_out_is_nothing_only_before_the_first_packet() {
        let busy = |said| counts(said).unwrap().0.get(BUSY).copied();
        assert_eq!(
            [busy("packets received: 0"), busy("packets received: 5\nbusy ticks: 7")],
            [Some(0), None]
        );
        assert_eq!(busy("core_id 1:\n\n\nTime: 10:23:42.210"), Some(0));
        assert_eq!(busy("rx packets: 2 (0 Kpps, 9223372036854775000 cycles/pkt)"), None);
        assert!(counts("core_id 1:\nframes: 5").unwrap_err().message.ends_with("frames: 5"));
    }
}
