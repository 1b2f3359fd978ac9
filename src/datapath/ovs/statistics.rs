//! Reads what `ovs-appctl` prints.

use crate::error::Result;
use crate::meter::{PollerCycles, number_after};

/// The PMD thread's cycles, from `dpif-netdev/pmd-stats-show`.
pub fn pmd_cycles(text: &str) -> Option<PollerCycles> {
    let busy = number_after(text, "processing cycles:").ok()?;
    Some(PollerCycles::now(busy, number_after(text, "idle cycles:").ok()?))
}

/// A port's transmit drops, from `dpctl/show --statistics`. Only the rise means anything: OVS adds
/// to a counter that starts at 2^64 - 1, and prints that value as `?`.
pub fn transmit_drops(text: &str, port: &str) -> Result<u64> {
    let mut lines = text.lines().skip_while(|line| !line.contains(&format!(": {port} ")));
    let line = lines.find(|line| line.contains("TX packets:")).unwrap_or_default();
    if line.contains("dropped:?") { Ok(u64::MAX) } else { number_after(line, "dropped:") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_s_transmit_drops_are_its_own() {
        let text = "\
  port 2: d0-a (afxdp: n_rxq=1)
    RX packets:9 errors:0 dropped:7 overruns:0 frame:0
    TX packets:0 errors:0 dropped:? aborted:0 carrier:0
  port 3: d1-a (afxdp: n_rxq=1)
    RX packets:0 errors:0 dropped:5 overruns:0 frame:0
    TX packets:9 errors:0 dropped:3 aborted:0 carrier:0";
        assert_eq!(transmit_drops(text, "d0-a").unwrap(), u64::MAX);
        assert_eq!(transmit_drops(text, "d1-a").unwrap(), 3);
        assert!(transmit_drops(text, "d2-a").is_err());
    }

    #[test]
    fn cycles_are_not_taken_from_the_averages() {
        let text = "\
pmd thread numa_id 0 core_id 1:
  idle cycles: 900 (90.00%)
  processing cycles: 100 (10.00%)
  avg processing cycles per packet: 50.00 (100/2)";
        let cycles = pmd_cycles(text).unwrap();
        assert_eq!((cycles.busy, cycles.idle), (100, 900));
        assert!(pmd_cycles("main thread:").is_none());
    }
}
