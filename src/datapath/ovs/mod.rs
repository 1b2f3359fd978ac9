//! Open vSwitch's user-space datapath on AF_XDP ports, as a private instance.
//!
//! The datapath's side has a /run of its own, so the usual paths lead to this instance alone.

mod statistics;

use hopbench_traffic::FrameSize;

use super::Datapath;
use crate::error::{Error, Result};
use crate::lab::Blueprint;
use crate::lab::cpus::CpuId;
use crate::lab::process::{Invocation, Program};
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::lab::veth;
use crate::meter::{DatapathCounters, number_after};
use crate::results::Observed;

const FOLDER: &str = "/run/openvswitch";

fn ovs(name: &'static str, arguments: impl AsRef<str>) -> Invocation {
    let invocation = Program { name, package: "openvswitch-switch" }.with(arguments);
    ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"].iter().fold(invocation, |i, name| i.env(name, FOLDER))
}

/// The hexadecimal mask of one CPU, which may be past the 64th.
fn cpu_mask(CpuId(cpu): CpuId) -> String {
    format!("0x{}{}", 1 << (cpu % 4), "0".repeat(cpu / 4))
}

pub struct OvsAfXdp;

impl Datapath for OvsAfXdp {
    fn name(&self) -> &'static str {
        "ovs-afxdp"
    }

    fn uses_xdp(&self) -> bool {
        true
    }

    /// Its buffers have 2048 bytes, of which XDP's headroom takes 256 and its own 128.
    fn largest_frame(&self) -> FrameSize {
        FrameSize::holding(2048 - 256 - 128)
    }

    fn poller_prefix(&self) -> Option<&'static str> {
        Some("pmd-c")
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let cpus = &lab.placement.datapath;
        let daemon = |name, arguments: &str, ready: &str| Step::Daemon {
            invocation: ovs(name, format!("{arguments} --pidfile -vconsole:info -vsyslog:off")),
            cpus: cpus.clone(),
            ready: format!("{FOLDER}/{ready}"),
        };
        // OVS's default, `best-effort`, would fall back to another mode without a word.
        let mode = lab.xdp_mode.expect("a datapath that uses XDP is given a mode");
        let add_port = |port: &str, number: u8| {
            format!(
                "-- add-port br0 {port} \
                 -- set Interface {port} type=afxdp options:xdp-mode={mode} ofport_request={number}"
            )
        };
        let [port0, port1] = lab.ports();
        let mask = cpu_mask(cpus.last());
        let bridge = "add-br br0 -- set Bridge br0 datapath_type=netdev fail_mode=secure";
        vec![
            Step::MakeFolder(FOLDER.into()),
            ovs("ovsdb-tool", "create").into(),
            daemon("ovsdb-server", &format!("--remote=punix:{FOLDER}/db.sock"), "db.sock"),
            ovs(
                "ovs-vsctl",
                format!(
                    "--no-wait --retry init -- set Open_vSwitch . other_config:pmd-cpu-mask={mask}"
                ),
            )
            .into(),
            // Without --disable-system it would load the kernel's openvswitch module.
            daemon("ovs-vswitchd", "--disable-system", "ovs-vswitchd.pid"),
            ovs("ovs-vsctl", format!("{bridge} {} {}", add_port(port0, 1), add_port(port1, 2)))
                .into(),
            ovs("ovs-ofctl", "add-flow br0 in_port=1,actions=output:2").into(),
            ovs("ovs-ofctl", "add-flow br0 in_port=2,actions=output:1").into(),
        ]
    }

    fn counters(&self, lab: &Blueprint, room: &mut Room) -> Result<DatapathCounters> {
        let shown = room.run(&ovs("ovs-appctl", "dpctl/show --statistics"))?;
        let [_, port1] = lab.ports();
        // OVS adds the kernel's count to its own, and the wire already has that.
        let own = statistics::transmit_drops(&shown, port1)?
            .wrapping_sub(veth::transmit_drops(room, port1)?);
        let drops = [
            ("ovs.upcall_lost".into(), number_after(&shown, "lost:")?),
            ("ovs.transmit_ring".into(), own),
        ];
        // An OVS that lacks this command is still measured, with a warning.
        let pmd = room.run(&ovs("ovs-appctl", "dpif-netdev/pmd-stats-show"));
        let poller = pmd.ok().and_then(|text| statistics::pmd_cycles(&text));
        Ok(DatapathCounters { drops: drops.into(), poller, ..Default::default() })
    }

    fn observe(&self, _lab: &Blueprint, room: &mut Room) -> Result<Observed> {
        if !room.run(&ovs("ovs-vsctl", "get Open_vSwitch . iface_types"))?.contains("afxdp") {
            return Err(Error::unsupported("this Open vSwitch was built without AF_XDP")
                .help("put one that was configured with --enable-afxdp first on the PATH"));
        }
        let version = room.run(&ovs("ovs-appctl", "version"))?;
        let flows = number_after(&room.run(&ovs("ovs-appctl", "dpctl/show"))?, "flows:")?;
        Ok(Observed::from([
            ("datapath_version".into(), version.lines().next().unwrap_or_default().into()),
            ("datapath_flows".into(), flows.into()),
        ]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_reach_past_64_cpus() {
        assert_eq!(cpu_mask(CpuId(1)), "0x2");
        assert_eq!(cpu_mask(CpuId(70)), format!("{:#x}", 1u128 << 70));
    }
}
