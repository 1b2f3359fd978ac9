//! The nic wire: the user's ports, in the places of the veth wire's.
//!
//! A veth may stand in for a NIC. It has no interrupts, so it is set, placed and counted as on that wire.

use std::net::IpAddr;
use std::sync::Arc;

use hopbench_host::nics::probe::interrupts_in;
use hopbench_model::error::{Error, Result, first_fault};
use hopbench_model::placement::Placement;
use hopbench_model::plan::{DatapathId, Setup};
use hopbench_model::results::Observed;
use hopbench_model::testbed::{Nic, Quirk, Testbed, Tune};
use hopbench_traffic::{Field, Proto, Traffic};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::node::Node;
use crate::step::{Place, Step, Steps};
use crate::tuned::Tuned;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nics {
    pub testbed: Arc<Testbed>,
    pub tester: Vec<Tuned>,
    pub datapath: Vec<Tuned>,
    /// The threads that send and receive, each on queues of its own.
    pub workers: usize,
    /// The datapath's ports stay where they are, as what is measured is already running on them.
    pub(crate) is_external: bool,
    /// The first and the last of the test's addresses at each of the tester's ends.
    pub(crate) addresses: [[IpAddr; 2]; 2],
}

fn addresses(traffic: &Traffic, field: Field) -> [IpAddr; 2] {
    let values =
        traffic.fields().find(|values| values.field == field).expect("a frame has addresses");
    values.ends().map(|text| text.parse().expect("it is an address"))
}

impl Nics {
    /// `name` gives a device its name in the lab.
    pub fn new(
        setup: &Setup,
        testbed: &Arc<Testbed>,
        placement: &Placement,
        name: impl Fn(&str) -> String,
    ) -> Nics {
        let (traffic, is_external) = (setup.traffic(), setup.datapath == DatapathId::External);
        let addresses = [Field::SrcIp, Field::DstIp].map(|field| addresses(&traffic, field));
        let is_users = setup.tuning.command.is_some() || setup.tuning.object().is_some();
        let needs_tags = setup.datapath.needs_tags_in_frames && !is_users;
        let lacks_own_queue = setup.datapath.uses_xdp
            && !setup.datapath.uses_sockets
            && placement.datapath.all().iter().any(|cpu| cpu.0 >= setup.queues as usize);
        let tuned = |nic: &Nic, is_tester: bool, nth: usize| {
            let stays = is_external && !is_tester;
            let most = nic.most_queues_with_xdp().unwrap_or(nic.queues);
            let for_tester = most.min(placement.workers_on_nic() as u32);
            let is_needed = |tune| match tune {
                _ if stays => false,
                // A veth's XDP needs as many queues as its peer has.
                Tune::Channels if nic.is_veth() => setup.queues > 1,
                // Each queue would need a socket, and its interrupts a CPU.
                Tune::Channels if is_tester => nic.queues > for_tester,
                Tune::Channels => {
                    setup.queues > 1
                        || setup.datapath.uses_sockets
                        || (setup.datapath.uses_xdp && nic.queues > most)
                }
                // XDP would not see a tag.
                Tune::VlanOffloadOff => setup.shape.is_tagged() || (needs_tags && !is_tester),
                // Pause frames hide an overload, and a loose interrupt may come on the other side's CPU.
                Tune::PauseOff | Tune::Affinity => !testbed.tune.contains(&Tune::None),
                Tune::Promiscuous => is_users && !is_tester,
                _ => false,
            };
            let is_wanted = |&tune: &Tune| match tune {
                Tune::Ntuple
                    if is_tester || nth > usize::from(setup.is_two_way()) || setup.queues > 1 =>
                {
                    false
                }
                Tune::Channels
                    if !is_tester && nic.has(Quirk::RedirectsByCpu) && lacks_own_queue =>
                {
                    false
                }
                _ => nic.takes(tune) && (testbed.asks(tune) || is_needed(tune)),
            };
            let tunes: Vec<Tune> = Tune::VARIANTS.iter().copied().filter(is_wanted).collect();
            let queues = match tunes.contains(&Tune::Channels) {
                true if is_tester && !nic.is_veth() => for_tester,
                false if !(nic.is_by_address && setup.datapath.takes_pci_address) => nic.queues,
                _ => setup.queues,
            };
            // Intel's drivers take no prefix, so it names the one address that all flows have.
            let rule = Some(addresses[1]).filter(|[first, last]| first == last).map(|[far, _]| {
                let proto =
                    if setup.tcp || setup.shape.proto == Proto::Tcp { "tcp" } else { "udp" };
                format!(
                    "flow-type {proto}{} {}-ip {far}",
                    if far.is_ipv6() { 6 } else { 4 },
                    ["dst", "src"][nth]
                )
            });
            let tunes =
                tunes.into_iter().filter(|&tune| tune != Tune::Ntuple || rule.is_some()).collect();
            let lab_name = name(&format!("{}{nth}", if is_tester { 't' } else { 'd' }));
            let name = nic.interface.clone().filter(|_| stays).unwrap_or(lab_name);
            Tuned { nic: nic.clone(), name, tunes, queues, rule }
        };
        let side = |ports: &[Nic], is_tester| -> Vec<Tuned> {
            let used = ports.iter().take(setup.uplinks() as usize);
            used.enumerate().map(|(nth, nic)| tuned(nic, is_tester, nth)).collect()
        };
        let (tester, datapath) =
            (side(&testbed.tester_ports, true), side(&testbed.datapath_ports, false));
        // The built-in guest has one thread.
        let cpus = if setup.guests.is_some() && !setup.has_real_guest() {
            1
        } else {
            placement.tester.all().len()
        };
        let workers = tester.iter().map(|port| port.queues as usize).fold(cpus, usize::min);
        Nics { testbed: testbed.clone(), tester, datapath, workers, is_external, addresses }
    }

    pub fn all(&self) -> impl Iterator<Item = (Place, &Tuned)> {
        let datapath = self.datapath.iter().map(|port| (Place::Datapath, port));
        [Place::Near, Place::Far].into_iter().zip(&self.tester).chain(datapath)
    }

    pub fn named(&self, device: &str) -> Option<&Tuned> {
        self.all().map(|(_, port)| port).find(|port| port.name == device)
    }

    pub fn has_hardware(&self) -> bool {
        self.all().any(|(_, port)| !port.nic.is_veth())
    }

    /// A datapath's veth would otherwise do its work on the sender's CPU.
    pub(super) fn is_threaded(&self, port: &Tuned) -> bool {
        port.nic.is_veth() && (!self.is_external || port.has(Tune::Affinity))
    }

    /// What comes after the datapath has started, which may reset its ports, or bring them up at last.
    pub(super) fn finish(&self, steps: &mut Steps) {
        for (place, port) in self.all() {
            let Tuned { nic, name, .. } = port;
            let link = Step::AwaitLink {
                device: name.clone(),
                nic: nic.to_string(),
                speed_mbps: nic.speed_mbps,
            };
            steps.0.extend(
                if place == Place::Datapath { port.steering() } else { Some(link) }
                    .map(|step| (place, step)),
            );
        }
    }

    /// Those of the ports in `node`, which is that place.
    pub fn interrupts(&self, place: Place, node: &Node) -> Vec<u32> {
        let ports = self.all().filter(|(own, _)| *own == place);
        let of_port =
            |(_, port): (_, &Tuned)| interrupts_in(&node.namespace.interfaces().join(&port.name));
        ports.flat_map(of_port).map(|(number, _)| number).collect()
    }

    /// Fails unless the ports get the queues and the tuning that were asked for by name.
    pub(super) fn check_as_asked(&self, queues: u32) -> Result<()> {
        if let Some(port) = self.datapath.iter().find(|port| queues > 1 && port.queues != queues) {
            let Tuned { nic, queues: own, .. } = port;
            return Err(Error::unsupported(format!(
                "{nic} keeps its {own} queues, and cannot have {queues}"
            ))
            .help(format!("`hopbench doctor {nic}` says what its driver can do")));
        }
        let is_applied = |tune: Tune| self.all().any(|(_, port)| port.has(tune));
        match self.testbed.named_tunes().find(|&tune| !is_applied(tune)) {
            Some(tune) => Err(Error::unsupported(format!("this case cannot be tuned with {tune}"))
                .help("ntuple needs one queue and one destination address; --tune all applies what fits")),
            None => Ok(()),
        }
    }

    /// What may be wrong with these drivers, if no frames get through.
    pub fn likely_cause(&self) -> Option<&'static str> {
        let has = |ports: &[Tuned], quirk| ports.iter().any(|port| port.nic.has(quirk));
        first_fault([
            (
                has(&self.datapath, Quirk::MayRedirectByCpu),
                "before Linux 5.16, ice redirects only from a CPU whose number is below --queues",
            ),
            (
                has(&self.tester, Quirk::MayNumberSocketsApart),
                "before Linux 6.1, mlx5 needs --mode copy",
            ),
            (
                self.all().any(|(_, port)| port.nic.has(Quirk::FixedMac)),
                "a cloud passes only its ports' own MACs and addresses: give them with --src-mac, --src-ip and so on",
            ),
        ])
    }

    /// Under `--tune none` pause frames stay on: the sender then waits, and nothing is lost.
    pub fn pausing_port(&self) -> Option<String> {
        let port =
            self.tester.iter().find(|port| port.nic.pauses() && !port.has(Tune::PauseOff))?;
        Some(port.nic.to_string())
    }

    /// What was done to each port, and how many queues and workers that left.
    pub fn observe(&self) -> Observed {
        let of_port = |(place, port): (Place, &Tuned)| {
            let side = if place == Place::Datapath { "datapath" } else { "tester" };
            (format!("{side} {}", port.nic), port.tunes.iter().map(Tune::to_string).collect())
        };
        let tuning = serde_json::Value::Object(self.all().map(of_port).collect());
        let queues = self
            .datapath
            .first()
            .map(|port| ("datapath_queues".into(), port.queues_in_use().into()));
        let always =
            [("tuning".into(), tuning), ("tester_queues".into(), self.tester[0].queues.into())];
        always.into_iter().chain(queues).chain([("workers".into(), self.workers.into())]).collect()
    }
}
