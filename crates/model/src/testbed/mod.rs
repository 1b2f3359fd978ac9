//! The user's own NICs, perhaps on two hosts, as plain data.

mod drivers;
mod nic;
mod tune;

use std::net::IpAddr;

pub use drivers::Quirk;
use hopbench_traffic::BitRate;
pub use nic::{Nic, PortName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use tune::{Tune, VLAN_OFFLOADS};

use crate::error::Error;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Testbed {
    pub tester_ports: Vec<Nic>,
    /// There are none where the datapath is out of reach, as a switch is.
    pub datapath_ports: Vec<Nic>,
    pub dut: Option<Dut>,
    /// The router's address on each of the tester's links.
    pub gateways: Vec<IpAddr>,
    #[schemars(with = "Vec<String>")]
    pub tune: Vec<Tune>,
    pub force: bool,
}

/// The host of the datapath, where that is reached by SSH.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dut {
    /// As `ssh` takes it.
    pub destination: String,
    /// hopbench, as a shell there finds it.
    pub binary: String,
}

impl Testbed {
    /// The speed of the tester's slowest link. `None` if any link's speed is unknown.
    pub fn speed(&self) -> Option<BitRate> {
        let slowest = self.tester_ports.iter().map(|port| port.speed_mbps).min();
        slowest.flatten().map(|megabits| BitRate(megabits * 1_000_000))
    }

    pub fn has_datapath_ports(&self) -> bool {
        !self.datapath_ports.is_empty()
    }

    /// Whether the datapath's ports are named by their PCI addresses, for DPDK's own drivers.
    pub fn is_by_address(&self) -> bool {
        self.datapath_ports.iter().any(|port| port.is_by_address)
    }

    /// Lists the tester's ports and the datapath's ports, each as in "ens1f0 (ice), ens1f1 (ice)".
    pub fn ports_in_words(&self) -> [String; 2] {
        [&self.tester_ports, &self.datapath_ports]
            .map(|ports| ports.iter().map(Nic::in_words).collect::<Vec<_>>().join(", "))
    }

    /// The tunings that `--tune` named explicitly. Unlike those implied by `all`, they must be applied.
    pub fn named_tunes(&self) -> impl Iterator<Item = Tune> {
        self.tune.iter().copied().filter(|tune| ![Tune::All, Tune::None].contains(tune))
    }

    pub fn asks(&self, tune: Tune) -> bool {
        self.tune.contains(&tune) || self.tune.contains(&Tune::All)
    }
}

impl Error {
    /// Prefixes the message with the remote host's name, if there is a remote host.
    pub fn on_host(self, dut: Option<&Dut>) -> Error {
        match dut {
            Some(dut) => {
                Error { message: format!("on {}: {}", dut.destination, self.message), ..self }
            }
            None => self,
        }
    }
}
