//! The flags of `run` for virtio, guests and the datapaths that poll.

use std::path::Path;

use clap::{Args, value_parser};
use hopbench_model::plan::{Affinity, ConfigSweep, Forwarding, Guest, Plan, Ring, VirtioPath};

#[derive(Args)]
#[command(next_help_heading = "Virtio, guests and pollers")]
pub struct VirtioFlags {
    /// builtin (the tester plays it), testpmd, qemu (a virtual machine) [default: builtin]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    guest: Vec<Guest>,

    /// The guests that share the load in pv [default: 1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=16))]
    guests: Vec<u32>,

    /// The guest's ports in pvp: 1, 2 [default: 1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=2))]
    guest_ports: Vec<u32>,

    /// The receive path of testpmd in a guest: mergeable, non-mergeable, vectorised, in-order, packed
    /// [default: mergeable]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    virtio_path: Vec<VirtioPath>,

    /// The tester's rings: auto (the fastest on offer); or split or packed, then perhaps +in-order
    /// and +mergeable [default: auto]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    ring: Vec<Ring>,

    /// The queues of each port on the virtio or the nic wire, or to a virtual machine [default: 1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=16))]
    queues: Vec<u32>,

    /// The cores on which Open vSwitch or testpmd polls [default: 1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=64))]
    pmd_cores: Vec<u32>,

    /// Pin OVS's queues to its PMDs, both from 0, as in 0:0+1:1 [default: as OVS chooses]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    queue_affinity: Vec<Affinity>,

    /// A key of OVS's other_config, as in smc-enable=true,false. Give it once for each key
    #[arg(long, value_name = "KEY=LIST")]
    other_config: Vec<ConfigSweep>,

    /// What testpmd does to a frame: io, mac, macswap [default: io]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    forwarding: Vec<Forwarding>,

    /// Another ovs-vswitchd or dpdk-testpmd to run, so that releases can be compared. dut:PATH is one on the
    /// --dut host
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = program)]
    #[arg(value_hint = clap::ValueHint::ExecutablePath)]
    binary: Vec<String>,
}

/// Its absolute path.
fn program(text: &str) -> Result<String, String> {
    if let Some(path) = text.strip_prefix(super::ON_DUT) {
        return Ok(path.into());
    }
    let path = which::which(text).ok().and_then(|path| std::path::absolute(path).ok());
    path.as_deref()
        .and_then(Path::to_str)
        .map(String::from)
        .ok_or_else(|| "there is no such program".into())
}

impl VirtioFlags {
    /// A plan with these, and the defaults for all else.
    pub fn plan(&self) -> Plan {
        Plan {
            guests: self.guest.clone(),
            guest_counts: self.guests.clone(),
            guest_ports: self.guest_ports.clone(),
            virtio_paths: self.virtio_path.clone(),
            rings: self.ring.clone(),
            queues: self.queues.clone(),
            pmd_cores: self.pmd_cores.clone(),
            queue_affinities: self.queue_affinity.clone(),
            other_config: self.other_config.clone(),
            forwardings: self.forwarding.clone(),
            binaries: self.binary.clone(),
            ..Plan::default()
        }
    }
}
