//! Queries a host's ports and CPUs, without changing anything.

use hopbench_host::nics::{dependents, journal};
use hopbench_host::placement::Asked;
use hopbench_host::sysfs::read_value;
use hopbench_model::error::{Error, Result};
use hopbench_model::placement::Placement;
use hopbench_model::results::Host;
use hopbench_model::testbed::{Nic, PortName};
use serde::{Deserialize, Serialize};

/// The query that is sent to the datapath's host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enquiry {
    pub(crate) ports: Vec<PortName>,
    pub(crate) cpus: Asked,
    pub(crate) force: bool,
}

/// The reply to an [`Enquiry`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub(crate) ports: Vec<Nic>,
    /// The first error forbids moving the ports into the lab. The second forbids tuning them in place.
    pub(crate) refusals: [Option<Error>; 2],
    pub(crate) placement: Placement,
    pub(crate) host: Host,
    pub(crate) boot_id: Option<String>,
}

/// The kernel's boot ID. Two hosts with the same ID are namespaces of one kernel, and share its CPUs.
pub(crate) fn boot_id() -> Option<String> {
    read_value("/proc/sys/kernel/random/boot_id")
}

pub(crate) fn find(names: &[PortName]) -> Result<Vec<Nic>> {
    let find = |name: &PortName| {
        // Check the journal first: an interface that another run has borrowed is in that run's
        // namespace, and would seem not to exist.
        if let PortName::Interface(name) = name {
            journal::check_free(name)?;
        }
        hopbench_host::nics::probe::find(name)
    };
    names.iter().map(find).collect()
}

pub(crate) fn check(ports: &[Nic], moves: bool, force: bool) -> Result<()> {
    ports
        .iter()
        .flat_map(|port| &port.interface)
        .try_for_each(|name| dependents::check_lendable(name, moves, force))
}

pub(crate) fn check_distinct(ports: &[Nic]) -> Result<()> {
    let is_same = |one: &Nic, other: &Nic| match &one.interface {
        Some(_) => one.interface == other.interface,
        None => one.pci_address == other.pci_address,
    };
    match (1..ports.len()).find(|&nth| ports[..nth].iter().any(|other| is_same(other, &ports[nth])))
    {
        Some(twice) => Err(Error::usage(format!("{} is given twice", ports[twice]))
            .help("a port that is used both ways is given once")),
        None => Ok(()),
    }
}

impl Enquiry {
    pub fn answer(self) -> Result<Survey> {
        let ports = find(&self.ports)?;
        check_distinct(&ports)?;
        let datapath_node = ports.first().and_then(|port| port.numa_node);
        let placement = hopbench_host::placement::choose(&Asked { datapath_node, ..self.cpus })?;
        Ok(Survey {
            refusals: [true, false].map(|moves| check(&ports, moves, self.force).err()),
            ports,
            host: hopbench_host::describe::this_host(&placement),
            placement,
            boot_id: boot_id(),
        })
    }
}
