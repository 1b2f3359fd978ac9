//! Finds out what a testbed has, on each of its hosts, before anything is touched.

use std::net::IpAddr;

use hopbench_host::placement::Asked;
use hopbench_model::error::{Error, ErrorKind, Result};
use hopbench_model::placement::Placement;
use hopbench_model::results::Host;
use hopbench_model::testbed::{Dut, Nic, PortName, Testbed, Tune};

use crate::enquiry::{Enquiry, boot_id, check, check_distinct, find};
use crate::side::Connection;
use crate::tune;

/// What the user said of the testbed.
pub struct Wishes {
    pub tester_ports: Vec<PortName>,
    pub datapath_ports: Vec<PortName>,
    pub dut: Option<Dut>,
    pub gateways: Vec<IpAddr>,
    pub tune: Vec<Tune>,
    pub force: bool,
}

pub struct Surveyed {
    pub testbed: Testbed,
    pub placement: Placement,
    pub dut: Option<Host>,
    refusals: [Option<Error>; 2],
}

impl Wishes {
    pub fn survey(self, cpus: Asked) -> Result<Surveyed> {
        let Wishes { tester_ports, datapath_ports, dut, gateways, tune, force } = self;
        let enquiry =
            Enquiry { ports: datapath_ports, cpus: Asked { tester: None, ..cpus.clone() }, force };
        // Keep the SSH connection open, so that `check` below can refuse the interface that carries it.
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
            true => hopbench_host::placement::with_tester_apart(far.placement, &cpus)?,
            false => hopbench_host::placement::choose(&cpus)?,
        };
        let host = dut.as_ref().map(|_| far.host.pinned(&placement));
        let testbed =
            Testbed { tester_ports, datapath_ports: far.ports, dut, gateways, tune, force };
        tune::check_offered(&testbed)?;
        Ok(Surveyed { testbed, placement, dut: host, refusals: far.refusals })
    }
}

/// Fails if a lab that has ended could not put one of the ports back.
pub fn check_given_back(testbed: &Testbed) -> Result<()> {
    let names = |ports: &[Nic]| -> Vec<PortName> {
        ports.iter().flat_map(|port| port.interface.clone()).map(PortName::Interface).collect()
    };
    let (ports, cpus) = (names(&testbed.datapath_ports), Asked::default());
    let found = find(&names(&testbed.tester_ports)).and_then(|_| match &testbed.dut {
        Some(dut) => {
            Connection::open(Some(dut))?.survey(Enquiry { ports, cpus, force: true }).map(drop)
        }
        None => find(&ports).map(drop),
    });
    found.map_err(|error| Error { kind: ErrorKind::Failed, ..error })
}

impl Surveyed {
    /// Fails if the datapath's ports may not be moved into the lab or, if `borrowed` is false, may
    /// not be tuned in place as `--tune` asks.
    pub fn check_datapath_ports(&self, borrowed: bool) -> Result<()> {
        let refusal = match borrowed {
            true => self.refusals[0].clone(),
            false => self.refusals[1].clone().filter(|_| !self.testbed.tune.is_empty()),
        };
        refusal.map_or(Ok(()), |error| Err(error.on_host(self.testbed.dut.as_ref())))
    }
}
