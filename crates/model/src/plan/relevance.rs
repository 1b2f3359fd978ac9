//! Which cases each setting applies to. One that changes no case must not pass as though it had
//! been obeyed.

use super::{Case, GuestApp, Setup, Test, Topology, Tunable, Wire};
use crate::plan::DatapathId;

/// What a case must have for the setting to apply to it, if none of `cases` has that.
pub fn what_it_needs(setting: &str, cases: &[Case]) -> Option<&'static str> {
    type Applies = fn(&Case, &Setup) -> bool;
    let (applies, needs): (Applies, _) = match setting {
        "rate" | "burst" | "pacing" => (
            |case, _| case.rate.is_some(),
            "a test that sends at a set rate, such as cost; the others find their own",
        ),
        "count" => (|case, _| case.count.is_some(), "a test whose trials can end at a count"),
        "spinner" => (|case, _| case.test == Test::Cost, "the test cost"),
        "standard" => (|case, _| case.test.is_of_rfc2544, "the test ndr, loss or back-to-back"),
        "loss-goal" | "latency-at" => (|case, _| case.test == Test::Ndr, "the test ndr"),
        "exceed-ratio" | "duration-sum" | "width" => {
            (|case, _| case.search.is_some(), "the test ndr or back-to-back")
        }
        "size" | "flows" | "proto" | "vary" | "order" | "seed" | "vlan" | "ipv6" | "src-mac"
        | "dst-mac" | "src-ip" | "dst-ip" | "src-port" | "dst-port" => {
            (|_, setup| !setup.tcp, "a test that sends frames; TCP makes its own")
        }
        "direction" => (
            |_, setup| !setup.tcp && setup.topology == Topology::P2p,
            "a test that sends frames, in p2p",
        ),
        "mode" => (
            |_, setup| !setup.tcp && setup.wire != Wire::Virtio,
            "frames on the veth or the nic wire",
        ),
        "xdp-mode" => {
            (|_, setup| setup.xdp_mode.is_some(), "a datapath that has an XDP program, such as xdp")
        }
        "bridge-netfilter" => (|_, setup| setup.bridge_netfilter.is_some(), "the datapath bridge"),
        "ring" => (
            |_, setup| setup.tester_has_virtio(),
            "the virtio wire, or the built-in guest on vhost-user",
        ),
        "queues" => (
            |_, setup| setup.wire != Wire::Veth || setup.vm().is_some(),
            "the virtio or the nic wire, or --guest qemu",
        ),
        "guest-app" | "vcpus" | "ring-size" | "accel" | "guest-kernel" => {
            (|_, setup| setup.vm().is_some(), "--guest qemu")
        }
        "guest-ring" => (
            |_, setup| setup.vm().is_some_and(|vm| vm.app != GuestApp::Testpmd),
            "--guest qemu without testpmd, whose rings follow from --virtio-path",
        ),
        "guest-cpus" => (|_, setup| setup.has_real_guest(), "--guest testpmd or qemu"),
        "guest" => (|_, setup| setup.guests.is_some(), "--topology pv or pvp"),
        "guests" => (|_, setup| setup.topology == Topology::Pv, "--topology pv"),
        "guest-ports" => (|_, setup| setup.topology == Topology::Pvp, "--topology pvp"),
        "virtio-path" => (
            |_, setup| setup.guests.is_some_and(|guests| guests.path.is_some()),
            "testpmd as the guest or in it, or --topology loop",
        ),
        "forwarding" => {
            (|_, setup| setup.datapath.takes(Tunable::Forwarding), "the datapath testpmd")
        }
        "queue-affinity" | "other-config" => {
            (|_, setup| setup.datapath.takes(Tunable::Ovs), "Open vSwitch")
        }
        "binary" | "pmd-cores" => {
            (|_, setup| setup.datapath.takes(Tunable::Program), "Open vSwitch or testpmd")
        }
        "command" => (|_, setup| setup.tuning.command.is_some(), "the datapath command"),
        "gateway" => (|_, setup| setup.datapath == DatapathId::External, "the datapath external"),
        "xdp-object" => (|_, setup| setup.datapath.takes(Tunable::XdpObject), "the datapath xdp"),
        _ => return None,
    };
    (!cases.iter().any(|case| applies(case, &case.setup))).then_some(needs)
}
