//! Starts Open vSwitch, and gives it its ports.

use std::path::Path;

use hopbench_host::packages::install_command;
use hopbench_host::process::Program;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Error;
use hopbench_model::modes::XdpMode;

use super::{DAEMON, FOLDER, Ovs};
use crate::blueprint::Blueprint;
use crate::dpdk;
use crate::step::Step;

/// Where Debian and Fedora have the DPDK build of ovs-vswitchd. Elsewhere the one on the PATH may have DPDK.
const DPDK_BUILDS: [&str; 2] =
    ["usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk", "usr/sbin/ovs-vswitchd.dpdk"];

const GENL: Program = Program { name: "genl", package: "iproute2" };

/// A hexadecimal mask, which may reach past the 64th CPU.
fn cpu_mask(cpus: &[CpuId]) -> String {
    let digit =
        |nth| cpus.iter().filter(|cpu| cpu.0 / 4 == nth).map(|cpu| 1 << (cpu.0 % 4)).sum::<u8>();
    let digits = 0..=cpus.iter().map(|cpu| cpu.0 / 4).max().unwrap_or(0);
    digits.rev().fold("0x".into(), |mask, nth| format!("{mask}{:x}", digit(nth)))
}

/// One `other_config` argument of `ovs-vsctl set`. OVSDB quotes strings as JSON does.
fn config(key: &str, value: &str) -> String {
    format!("other_config:{key}={}", serde_json::Value::from(value))
}

/// The user's `other_config` keys. They are set in every OVSDB table, after ours, as a table
/// ignores keys that it does not know. `dpdk-extra` is left out: it is appended to our EAL
/// arguments, which must stay because they keep DPDK off the host's devices.
fn user_config(lab: &Blueprint) -> impl Iterator<Item = String> {
    lab.tuning
        .other_config
        .iter()
        .filter(|(key, _)| *key != "dpdk-extra")
        .map(|(key, value)| config(key, value))
}

impl Ovs {
    pub(super) fn start(self, lab: &Blueprint) -> Vec<Step> {
        let daemon = |name: &'static str, path, arguments: &str, ready: &str| Step::Daemon {
            name: name.into(),
            invocation: self
                .program(lab, name, format!("{arguments} --pidfile -vconsole:info -vsyslog:off"))
                .at(path),
            cpus: lab.placement.datapath.clone(),
            ready: Some(format!("{FOLDER}/{ready}")),
        };
        let mut settings =
            vec![format!("other_config:pmd-cpu-mask={}", cpu_mask(lab.poller_cpus()))];
        if self == Ovs::Dpdk {
            let extra = lab.tuning.other_config.get("dpdk-extra").map(|extra| format!(" {extra}"));
            let eal = lab.eal(lab.ovs_megabytes(), &lab.ports) + &extra.unwrap_or_default();
            let dpdk = [("dpdk-init", "true"), ("dpdk-extra", &eal), ("per-port-memory", "true")];
            settings.extend(dpdk.map(|(key, value)| config(key, value)));
        }
        let root = Path::new(lab.tuning.release.as_deref().unwrap_or("/"));
        let build = DPDK_BUILDS
            .map(|path| root.join(path))
            .into_iter()
            .find(|path| self == Ovs::Dpdk && path.exists());
        let init = self.program(lab, "ovs-vsctl", "--no-wait --retry init -- set Open_vSwitch .");
        let start = vec![
            Step::MakeFolder(FOLDER.into()),
            self.program(lab, "ovsdb-tool", "create").into(),
            daemon("ovsdb-server", None, &format!("--remote=punix:{FOLDER}/db.sock"), "db.sock"),
            init.words(settings).words(user_config(lab)).into(),
            daemon(
                DAEMON,
                lab.tuning.binary.clone().or(build.map(|path| path.display().to_string())),
                // Without --disable-system, ovs-vswitchd would load the kernel's openvswitch module.
                if self == Ovs::Kernel { "" } else { "--disable-system" },
                "ovs-vswitchd.pid",
            ),
        ];
        // Looking up the generic netlink family loads the module, as OVS itself would.
        let module =
            Step::from(GENL.with("ctrl get name ovs_datapath")).needs_module("openvswitch");
        if self == Ovs::Kernel {
            // In a host's first 10 s, OVS 3.1 counts no CPUs, and so starts no thread to handle upcalls.
            [vec![module, Step::AwaitUptime(10)], start].concat()
        } else {
            [start, vec![self.check_build(lab)]].concat()
        }
    }

    fn check_build(self, lab: &Blueprint) -> Step {
        let (word, lack, help) = match self {
            Ovs::Kernel | Ovs::AfXdp => (
                "afxdp",
                "AF_XDP",
                "name one that was configured with --enable-afxdp, with --binary".into(),
            ),
            Ovs::Dpdk => {
                ("dpdkvhostuserclient", "DPDK", install_command("openvswitch-switch-dpdk"))
            }
        };
        let ask = "wait-until Open_vSwitch . iface_types!=[] -- get Open_vSwitch . iface_types";
        Step::Expect {
            invocation: self.program(lab, "ovs-vsctl", ask),
            word: word.into(),
            otherwise: Error::unsupported(format!("this Open vSwitch was built without {lack}"))
                .help(help),
        }
    }

    /// Ports are numbered from 1, in the lab's order.
    pub(super) fn connect(self, lab: &Blueprint) -> Vec<Step> {
        let kind = if self == Ovs::Kernel { "system" } else { "netdev" };
        let bridge = format!("add-br br0 -- set Bridge br0 datapath_type={kind} fail_mode=secure");
        let mut command = self.program(lab, "ovs-vsctl", bridge).words(user_config(lab));
        let affinity = lab.tuning.queue_affinity.as_ref().map(|affinity| {
            let pin = |&(queue, pmd): &(u32, u32)| {
                Some(format!("{queue}:{}", lab.poller_cpus().get(pmd as usize)?))
            };
            config(
                "pmd-rxq-affinity",
                &affinity.0.iter().filter_map(pin).collect::<Vec<_>>().join(","),
            )
        });
        let mut tags = Vec::new();
        for (nth, port) in lab.ports.iter().enumerate() {
            let kind = match (&port.socket, lab.xdp_mode) {
                (Some(socket), _) if lab.is_memif(port) => {
                    format!("dpdk options:dpdk-devargs={}", dpdk::memif(nth, socket))
                }
                (Some(socket), _) => {
                    format!("dpdkvhostuserclient options:vhost-server-path={socket}")
                }
                // `best-effort` uses zero-copy if the NIC supports it. A fallback to generic XDP
                // shows in the mode in which the XDP program is attached.
                (None, Some(mode)) if self == Ovs::AfXdp => {
                    let is_nic = lab.has_hardware_ports()
                        && !port.id.faces_guest()
                        && mode == XdpMode::Native;
                    let mode = if is_nic { "best-effort".into() } else { mode.to_string() };
                    format!("afxdp options:xdp-mode={mode} options:n_rxq={}", port.queues)
                }
                (None, _) if self == Ovs::Kernel => "system".into(),
                (None, _) => {
                    let device = port.address.clone().unwrap_or_else(|| dpdk::af_xdp(nth, port));
                    format!("dpdk options:dpdk-devargs={device} options:n_rxq={}", port.queues)
                }
            };
            // OVS-DPDK counts a VLAN tag against the MTU.
            let mtu = (self == Ovs::Dpdk)
                .then(|| format!("mtu_request={}", lab.mtu.max(lab.longest_frame - 14)));
            let (name, number) = (&port.name, nth + 1);
            let add = format!(
                "-- add-port br0 {name} -- set Interface {name} type={kind} ofport_request={number}"
            );
            // A port's VLAN tag affects only the NORMAL action.
            if let Some(vlan) = lab.access_vlan()
                && port.id.faces_guest()
            {
                tags.extend(["--", "set", "Port", name, &format!("tag={vlan}")].map(String::from));
            }
            command = command
                .words(add.split(' '))
                .words(mtu)
                .words(affinity.clone())
                .words(user_config(lab));
        }
        vec![command.words(tags).into()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_reach_past_64_cpus() {
        assert_eq!(cpu_mask(&[CpuId(1)]), "0x2");
        assert_eq!(cpu_mask(&[70, 2, 3].map(CpuId)), format!("{:#x}", (1u128 << 70) + 12));
    }
}
