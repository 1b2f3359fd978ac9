//! Finds out what a testbed has, on each of its hosts, before anything is touched.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Dut, Nic, PortName, Testbed, dependents, journal, tune};
use crate::error::{Error, ErrorKind, Result};
use crate::files::read_value;
use crate::lab::placement::{Asked, Placement};
use crate::lab::side::Connection;
use crate::plan::Tune;
use crate::results::Host;

/// What the user said of the testbed.
pub struct Wishes {
    pub tester_ports: Vec<PortName>,
    pub datapath_ports: Vec<PortName>,
    pub dut: Option<Dut>,
    pub gateways: Vec<IpAddr>,
    pub tune: Vec<Tune>,
    pub force: bool,
}

/// What the datapath's host is asked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enquiry {
    ports: Vec<PortName>,
    cpus: Asked,
    force: bool,
}

/// Its answer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    ports: Vec<Nic>,
    /// Why a port may not be borrowed, and why it may not even be tuned where it is.
    refusals: [Option<Error>; 2],
    placement: Placement,
    host: Host,
    boot_id: Option<String>,
}

pub struct Surveyed {
    pub testbed: Testbed,
    pub placement: Placement,
    pub dut: Option<Host>,
    refusals: [Option<Error>; 2],
}

/// Hosts that have the same are namespaces of one kernel, and share its CPUs.
fn boot_id() -> Option<String> {
    read_value("/proc/sys/kernel/random/boot_id")
}

fn find(names: &[PortName]) -> Result<Vec<Nic>> {
    let find = |name: &PortName| {
        // One that a run has is not to be seen.
        if let PortName::Interface(name) = name {
            journal::check_free(name)?;
        }
        Nic::find(name)
    };
    names.iter().map(find).collect()
}

fn check(ports: &[Nic], moves: bool, force: bool) -> Result<()> {
    ports
        .iter()
        .flat_map(|port| &port.interface)
        .try_for_each(|name| dependents::check_lendable(name, moves, force))
}

fn check_distinct(ports: &[Nic]) -> Result<()> {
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
        let placement = Placement::choose(&Asked { datapath_node, ..self.cpus })?;
        Ok(Survey {
            refusals: [true, false].map(|moves| check(&ports, moves, self.force).err()),
            ports,
            host: Host::describe(&placement),
            placement,
            boot_id: boot_id(),
        })
    }
}

impl Wishes {
    pub fn survey(self, cpus: Asked) -> Result<Surveyed> {
        let Wishes { tester_ports, datapath_ports, dut, gateways, tune, force } = self;
        let enquiry =
            Enquiry { ports: datapath_ports, cpus: Asked { tester: None, ..cpus.clone() }, force };
        // It stays open, so that the guard sees which of this host's interfaces it uses.
        let mut connection = dut.as_ref().map(|dut| Connection::open(Some(dut))).transpose()?;
        let far = match &mut connection {
            Some(connection) => connection.survey(enquiry)?,
            None => enquiry.answer()?,
        };
        let tester_ports = find(&tester_ports)?;
        tester_ports.iter().try_for_each(|port| port.check_bound_for_kernel().map(drop))?;
        let beside = far.ports.iter().filter(|_| dut.is_none());
        check_distinct(&tester_ports.iter().chain(beside).cloned().collect::<Vec<_>>())?;
        check(&tester_ports, true, force)?;

        let is_apart = far.ports.is_empty() || far.boot_id != boot_id();
        let cpus = Asked {
            tester_node: tester_ports[0].numa_node,
            datapath_node: far.ports.first().and_then(|port| port.numa_node),
            tester_queues: Some(tester_ports[0].queues),
            ..cpus
        };
        let placement = match is_apart {
            true => far.placement.with_tester_apart(&cpus)?,
            false => Placement::choose(&cpus)?,
        };
        let host = dut.as_ref().map(|_| far.host.pinned(&placement));
        let testbed =
            Testbed { tester_ports, datapath_ports: far.ports, dut, gateways, tune, force };
        tune::check_offered(&testbed)?;
        Ok(Surveyed { testbed, placement, dut: host, refusals: far.refusals })
    }
}

impl Testbed {
    /// Fails if a lab that has ended could not put one of the ports back.
    pub fn check_given_back(&self) -> Result<()> {
        let names = |ports: &[Nic]| -> Vec<PortName> {
            ports.iter().flat_map(|port| port.interface.clone()).map(PortName::Interface).collect()
        };
        let (ports, cpus) = (names(&self.datapath_ports), Asked::default());
        let found = find(&names(&self.tester_ports)).and_then(|_| match &self.dut {
            Some(dut) => {
                Connection::open(Some(dut))?.survey(Enquiry { ports, cpus, force: true }).map(drop)
            }
            None => find(&ports).map(drop),
        });
        found.map_err(|error| Error { kind: ErrorKind::Failed, ..error })
    }
}

impl Surveyed {
    /// Fails if the datapath's ports may not be used: as `borrowed` ones, or else where they are.
    pub fn check_datapath_ports(&self, borrowed: bool) -> Result<()> {
        let refusal = match borrowed {
            true => self.refusals[0].clone(),
            false => self.refusals[1].clone().filter(|_| !self.testbed.tune.is_empty()),
        };
        refusal.map_or(Ok(()), |error| Err(error.on_host(self.testbed.dut.as_ref())))
    }
}
