//! What every DPDK program in a lab has in common, and how testpmd is started and asked.

use std::path::PathBuf;

use hopbench_host::process::Program;
use hopbench_host::sysfs::{entries, read_value};
use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Error, Result};

use crate::blueprint::{Blueprint, DatapathPort};
use crate::meter::number_after;
use crate::node::Node;
use crate::step::Step;

/// Debian 12 has it in dpdk-dev.
pub const TESTPMD: Program = Program { name: "dpdk-testpmd", package: "dpdk dpdk-dev" };

pub const PROMPT: &str = "testpmd> ";
/// What every testpmd is told. Only its console tells its drops and its busy time.
pub const OPTIONS: &str =
    "--interactive --record-core-cycles --no-mlockall --no-flush-rx --disable-link-check";
/// Has the virtio driver say which path it takes.
pub const LOG_PATHS: &str = "--log-level pmd.net.virtio.init:info";

/// The room in a buffer of the default size.
const BUFFER: usize = 2048;
/// The size of the rings of a testpmd guest.
pub const RING: u32 = 1024;

/// The memory of a program with that many buffers, each with that much `room`. A buffer has headers
/// too, and a small one does not cross a page.
fn megabytes(buffers: u64, room: u64) -> u64 {
    64 + buffers * (room + 1024).max(4096) / 1_000_000
}

impl Blueprint {
    pub fn has_jumbo_buffers(&self) -> bool {
        self.longest_frame + 12 > BUFFER
    }

    /// The memory that OVS-DPDK needs. No testpmd needs more.
    ///
    /// Each port has a pool of its own, unless the user says otherwise. A shared one has 262,144
    /// buffers, which take seconds to set up, and with less memory than that it may fail.
    pub fn ovs_megabytes(&self) -> u64 {
        let most = self.ports.iter().map(|port| port.queues).fold(self.queues, u32::max);
        let queues = u64::from(most + most.max(self.tuning.pmd_cores + 1));
        // When a port learns that it has more queues, it makes a new pool before it frees the old.
        let pools = self.ports.len() as u64 * if most > 1 { 2 } else { 1 };
        let buffers = match self.tuning.other_config.get("per-port-memory") {
            Some(value) if value != "true" => 262_144,
            _ => pools * (16_384 + 2100 * queues),
        };
        megabytes(buffers, self.longest_frame.next_multiple_of(1024) as u64)
    }

    /// Whether the programs of that many such labs would each find enough, on the NUMA node of its first poller.
    pub(super) fn finds_hugepages(&self, labs: usize) -> bool {
        let cpu = format!("/sys/devices/system/cpu/cpu{}", self.placement.datapath.last());
        let node = entries(cpu).into_iter().find(|(name, _)| name.starts_with("node"));
        let sizes = node.map(|(_, node)| entries(node.join("hugepages"))).unwrap_or_default();
        let programs_served = |(name, folder): (String, PathBuf)| {
            let kibibytes = number_after(&name, "hugepages-").ok()?;
            let free: u64 = read_value(folder.join("free_hugepages"))?.parse().ok()?;
            Some(free / (self.ovs_megabytes() << 10).div_ceil(kibibytes))
        };
        sizes.into_iter().filter_map(programs_served).sum::<u64>()
            >= (labs * (1 + self.placement.guests.len())) as u64
    }

    /// The number by which DPDK knows a port. It takes PCI devices first, in the order of their addresses.
    pub fn dpdk_port(&self, port: &DatapathPort) -> usize {
        let lower = |own| {
            self.ports.iter().flat_map(|port| &port.address).filter(|other| *other < own).count()
        };
        port.address.as_ref().map_or(self.index_of(port.id), lower)
    }

    /// DPDK's own arguments, for a program that needs that much memory and touches no device but `ports`.
    pub fn eal(&self, megabytes: u64, ports: &[DatapathPort]) -> String {
        let allowed: Vec<String> = ports
            .iter()
            .flat_map(|port| &port.address)
            .map(|address| format!("-a {address}"))
            .collect();
        let devices = if allowed.is_empty() { "--no-pci".into() } else { allowed.join(" ") };
        let memory = if self.hugepages {
            "--in-memory --single-file-segments".into()
        } else {
            format!("--no-huge --legacy-mem --no-shconf -m {megabytes}")
        };
        format!("{devices} --no-telemetry {memory}")
    }
}

/// The arguments of a net_af_xdp device. Busy polling would do the kernel's work in its thread.
pub fn af_xdp(nth: usize, DatapathPort { name, queues, .. }: &DatapathPort) -> String {
    let several = if *queues > 1 { format!(",queue_count={queues}") } else { String::new() };
    format!("net_af_xdp{nth},iface={name},busy_budget=0{several}")
}

/// Those of a memif server with one interface.
pub fn memif(nth: usize, socket: &str) -> String {
    format!("net_memif{nth},role=server,socket={socket},socket-abstract=no")
}

pub struct Testpmd<'a> {
    /// Its name in the lab.
    pub name: String,
    /// It is the program that the lab's `--binary` or `--release` names.
    pub is_chosen: bool,
    pub devices: Vec<String>,
    /// The datapath's, if it is that.
    pub ports: &'a [DatapathPort],
    /// One for each thread that forwards.
    pub cpus: &'a [CpuId],
    pub options: String,
    /// A file that shows that it is far enough for the next program to start.
    pub ready: Option<String>,
}

impl Testpmd<'_> {
    pub fn daemon(self, lab: &Blueprint) -> Step {
        let Testpmd { name, is_chosen, devices, ports, cpus, options, ready } = self;
        let queues = ports.first().map_or(lab.queues, |port| port.queues);
        // The first thread only reads the console.
        let threads =
            cpus[..1].iter().chain(cpus).enumerate().map(|(nth, cpu)| format!("{nth}@{cpu}"));
        let threads = threads.collect::<Vec<_>>().join(",");
        let buffers = 4096 + 2 * RING * queues * devices.len().max(ports.len()) as u32;
        let buffer = 128 + if lab.has_jumbo_buffers() { 9216 } else { BUFFER as u64 };
        let eal = lab.eal(megabytes(buffers.into(), buffer), ports);
        let devices: String = devices.iter().map(|device| format!(" --vdev {device}")).collect();
        let cores = cpus.len();
        let invocation = TESTPMD.with(format!(
            "-v --lcores {threads} {eal} {LOG_PATHS}{devices} -- {OPTIONS} \
             --total-num-mbufs={buffers} --mbuf-size={buffer} --nb-cores={cores} \
             --rxq={queues} --txq={queues} {options}"
        ));
        let invocation = match is_chosen {
            true => {
                invocation.at(lab.tuning.binary.clone()).of_release(lab.tuning.release.as_ref())
            }
            false => invocation,
        };
        Step::Daemon {
            name,
            invocation: invocation.with_console(PROMPT),
            cpus: Cpus::of(cpus),
            ready,
        }
    }
}

/// What a testpmd has forwarded since it began.
pub struct Forwarded(String);

impl Forwarded {
    pub fn by(name: &str, node: &mut Node) -> Result<Forwarded> {
        let mut shown = Forwarded(node.tell(name, "show fwd stats all")?);
        if shown.may_count_errors() {
            shown.0 += &node.tell(name, "show port stats all")?;
        }
        Ok(shown)
    }

    /// A driver may count the frames that it had no room for as errors too. testpmd adds those to the drops of all ports
    /// together, and some releases add them to each port's.
    fn may_count_errors(&self) -> bool {
        let Some((ports, total)) = self.0.split_once("Accumulated") else { return false };
        let each = ports
            .split("Forward statistics for port")
            .skip(1)
            .flat_map(|port| number_after(port, "TX-dropped:"));
        number_after(total, "TX-dropped:")
            .is_ok_and(|total| total > 0 && total == each.sum::<u64>())
    }

    fn of_port(&self, port: usize, label: &str) -> Result<u64> {
        let (_, rest) =
            self.0.split_once(&format!("statistics for port {port} ")).ok_or_else(|| {
                Error::failed(format!("testpmd does not forward on its port {port}:\n{}", self.0))
            })?;
        number_after(rest, label)
    }

    pub fn received(&self, port: usize) -> Result<u64> {
        self.of_port(port, "RX-packets:")
    }

    pub fn sent(&self, port: usize) -> Result<u64> {
        self.of_port(port, "TX-packets:")
    }

    /// What its NIC had no room for.
    pub fn missed(&self, port: usize) -> Result<u64> {
        self.of_port(port, "RX-dropped:")
    }

    /// What its transmit ring had no room for.
    pub fn dropped(&self, port: usize) -> Result<u64> {
        let own = self.0.split_once(&format!("NIC statistics for port {port} "));
        let errors = own.map_or(Ok(0), |(_, rest)| number_after(rest, "TX-errors:"))?;
        Ok(self.of_port(port, "TX-dropped:")?.saturating_sub(errors))
    }

    /// The time that all its threads have spent in polls that found frames. It prints that only
    /// once there has been a frame.
    pub fn busy_ns(&self) -> Option<u64> {
        let (_, line) = self.0.split_once("CPU cycles/packet")?;
        let (cycles, megahertz) =
            (number_after(line, " cycles=").ok()?, number_after(line, ") at ").ok()?);
        (u128::from(cycles) * 1000).checked_div(megahertz.into()).map(|ns| ns as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_s_own_output_is_read() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/releases");
        for (release, frames, busy_ns) in [
            ("22.11", 22_488, 4_446_424),
            ("24.11", 23_704, 2_622_962),
            ("25.11", 51_544, 5_923_797),
        ] {
            let shown = Forwarded(
                std::fs::read_to_string(format!("{folder}/dpdk-{release}-fwd-stats.txt")).unwrap(),
            );
            let counts = [shown.received(0), shown.sent(1), shown.dropped(1), shown.missed(0)]
                .map(Result::unwrap);
            assert_eq!((counts, shown.busy_ns()), ([frames, frames, 0, 0], Some(busy_ns)));
        }
    }

    #[test]
    fn a_drop_that_is_an_error_too_counts_once() {
        let mut shown = Forwarded(
            "Forward statistics for port 0 TX-dropped: 12 Accumulated TX-dropped: 12\n".into(),
        );
        assert!(shown.may_count_errors());
        shown.0 += "NIC statistics for port 0 TX-errors: 6";
        assert_eq!(shown.dropped(0).unwrap(), 6);
    }

    #[test]
    fn a_port_s_counts_are_not_a_stream_s_or_the_total() {
        let shown = Forwarded(
            "--- Forward Stats for RX Port= 0/Queue= 0 -> TX Port= 1/Queue= 0 ---
             RX-packets: 1   TX-packets: 2   TX-dropped: 3
             --- Forward statistics for port 1  ---
             RX-packets: 4   RX-dropped: 0   RX-total: 4
             TX-packets: 5   TX-dropped: 6   TX-total: 11
             +++ Accumulated forward statistics for all ports+++
             TX-packets: 7   TX-dropped: 12  TX-total: 19
             CPU cycles/packet=2.50 (total cycles=5000 / total io packets=2000) at 2500 MHz Clock"
                .into(),
        );
        let counts = [shown.received(1), shown.sent(1), shown.dropped(1)].map(Result::unwrap);
        assert_eq!((counts, shown.busy_ns()), ([4, 5, 6], Some(2000)));
        assert!(shown.dropped(0).is_err() && !shown.may_count_errors());
    }
}
