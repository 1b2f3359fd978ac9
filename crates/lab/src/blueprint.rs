//! All that a lab will be, computed before anything is touched.

use hopbench_host::machine::Machine;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::XdpMode;
use hopbench_model::placement::Placement;
use hopbench_model::plan::{
    DatapathId, Fate, Graph, Guest, Guests, PortId, Rules, RulesFile, Setup, Switch, Topology,
    Tuning, Vm, Wire,
};
use hopbench_traffic::{FAR_END, Field, NEAR_END, Proto, Tunnel, Values};
use serde::{Deserialize, Serialize};

use crate::devices::Devices;
use crate::nics::Nics;
use crate::wire;

/// Where the sockets of vhost-user and memif are, as the datapath's side sees it.
pub const SOCKETS: &str = "/run/hopbench";

/// The name of a tunnel's device or port.
pub const TUNNEL: &str = "tunnel0";

/// One of the datapath's ports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DatapathPort {
    pub id: PortId,
    /// A veth's or a tap's name, or the same with no device behind it.
    pub name: String,
    /// `None` for a device.
    pub socket: Option<String>,
    /// The PCI address of one that DPDK's own driver takes.
    pub address: Option<String>,
    /// Those that it receives on.
    pub queues: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub datapath: DatapathId,
    pub wire: Wire,
    pub topology: Topology,
    pub graph: Graph,
    pub rules: Rules,
    pub rules_file: Option<RulesFile>,
    pub acl_rules: u32,
    /// The port that carries the tunnel of its `rules`.
    pub underlay: Option<PortId>,
    /// Of the frames.
    pub is_ipv6: bool,
    pub is_tcp: bool,
    pub may_track: bool,
    /// Its rules may drop frames where no counter is, so those are told by what its ports count.
    pub filters: bool,
    /// Under `l3` rules: each address that frames are sent to, with its port.
    pub routes: Vec<(String, PortId)>,
    /// Whether frames come to the near end too.
    pub is_two_way: bool,
    pub xdp_mode: Option<XdpMode>,
    pub bridge_netfilter: Option<Switch>,
    pub queues: u32,
    pub guests: Option<Guests>,
    pub tuning: Tuning,
    /// Those that face the tester, and then those that face guests.
    pub ports: Vec<DatapathPort>,
    /// `None` on the virtio wire.
    pub devices: Option<Devices>,
    pub mtu: usize,
    /// Without its FCS.
    pub longest_frame: usize,
    /// The MAC of the far end, or of each guest, with the port that leads to it.
    pub stations: Vec<(String, PortId)>,
    /// The frames' first VLAN.
    pub vlan: Option<String>,
    strips_tags: bool,
    pub placement: Placement,
    /// Whether its DPDK programs take them.
    pub hugepages: bool,
    /// Other labs are up beside it. Whether they all take hugepages has been decided for them together.
    pub has_company: bool,
    /// The whole lab is in a virtual machine.
    pub is_in_vm: bool,
    /// For virtual machines. It is only as expected until the lab is built.
    pub machine: Machine,
}

/// The datapath's ports. The bare wire has none, and neither has a datapath that is out of reach.
fn ports(setup: &Setup, devices: Option<&Devices>, tag: &str) -> Vec<DatapathPort> {
    let port =
        |id, name| DatapathPort { id, name, socket: None, address: None, queues: setup.queues };
    let vhost = |id: PortId| DatapathPort {
        socket: Some(format!("{SOCKETS}/{id}")),
        ..port(id, id.to_string())
    };
    let interface = |id, devices: &Devices, name: &String| {
        let tuned = devices.nics.as_ref().and_then(|nics| nics.named(name));
        let own = tuned.map(|tuned| &tuned.nic).filter(|nic| {
            nic.is_by_address && (setup.datapath.takes_pci_address || nic.interface.is_none())
        });
        DatapathPort {
            address: own.and_then(|nic| nic.pci_address.clone()),
            queues: tuned.map_or(1, |tuned| tuned.queues_in_use()),
            ..port(id, name.clone())
        }
    };
    let of_id = |id| match (id, devices) {
        (PortId::Uplink(nth), Some(devices)) => {
            Some(interface(id, devices, devices.ports.get(nth as usize)?))
        }
        (PortId::Guest(nth), _) if setup.has_taps() => Some(port(id, format!("g{nth}-{tag}"))),
        (PortId::Uplink(_) | PortId::Guest(_), _) => Some(vhost(id)),
    };
    setup.graph().ports.into_iter().filter_map(of_id).collect()
}

impl Blueprint {
    pub fn new(setup: &Setup, placement: &Placement) -> Blueprint {
        let tag = format!("{:06x}", fastrand::u32(..1 << 24));
        let placement = placement.for_lab(setup);
        let devices = wire::devices(setup, &tag, &placement);
        let ports = ports(setup, devices.as_ref(), &tag);
        let (traffic, graph) = (setup.traffic(), setup.graph());
        let values = |field| {
            traffic
                .fields()
                .filter(move |values| values.field == field)
                .flat_map(|values| values.each())
        };
        let mut routes = Vec::new();
        let is_routed = setup.is_routed() && setup.datapath != DatapathId::External;
        if is_routed {
            // A router that does not end the frames' tunnel sees only that one's addresses.
            let outer = setup
                .shape
                .tunnel
                .filter(|_| !setup.rules.is_job())
                .map(|_| Tunnel::ENDS.map(|end| vec![end.to_string()]));
            let [sources, destinations] = outer.unwrap_or_else(|| {
                [
                    values(Field::SrcIp)
                        .take(if setup.is_two_way() { usize::MAX } else { 0 })
                        .collect(),
                    traffic.destinations(),
                ]
            });
            routes.extend(destinations.into_iter().zip(graph.destinations().cycle()));
            routes.extend(sources.into_iter().map(|address| (address, graph.entry())));
        }
        let stations = if is_routed || setup.rules.is_job() {
            let count = graph.destinations().count() as u64;
            let macs = Field::DstMac.fixed(FAR_END.mac).and_then(|first| first.counting(count));
            macs.into_iter().flat_map(Values::each).zip(graph.destinations()).collect()
        } else {
            values(Field::DstMac).zip(graph.destinations()).collect()
        };
        let is_one_vlan = setup.shape.unusual(Field::Vlan).is_some();
        let lab = Blueprint {
            routes,
            stations,
            graph,
            wire: setup.wire,
            rules_file: setup.rules_file.clone(),
            acl_rules: setup.acl_rules,
            underlay: setup.underlay(),
            is_ipv6: setup.shape.is_ipv6(),
            is_tcp: setup.tcp || setup.shape.proto == Proto::Tcp,
            may_track: setup.may_track(),
            filters: setup.datapath.is_in_kernel
                && (setup.expect.has(Fate::Drop) || setup.rules.tracks_connections()),
            strips_tags: is_one_vlan && setup.guests.is_some() && setup.datapath.knows_vlans,
            datapath: setup.datapath,
            topology: setup.topology,
            rules: setup.rules,
            is_two_way: setup.is_two_way(),
            xdp_mode: setup.xdp_mode,
            bridge_netfilter: setup.bridge_netfilter,
            queues: setup.queues,
            guests: setup.guests,
            tuning: setup.tuning.clone(),
            ports,
            devices,
            mtu: setup.link_mtu(),
            longest_frame: setup.longest_frame(),
            vlan: values(Field::Vlan).next(),
            placement,
            hugepages: false,
            has_company: false,
            is_in_vm: setup.lab_vm.is_some(),
            machine: setup
                .vm()
                .map(|vm| Machine::expected(setup.tuning.guest_kernel.as_ref(), vm.accel))
                .unwrap_or_default(),
        };
        Blueprint { hugepages: lab.finds_hugepages(1), ..lab }
    }

    /// Labs that will be up at once, on this host. Hugepages go to the first taker, so all get them or none does.
    pub fn together(setups: &[&Setup], placement: &Placement) -> Vec<Blueprint> {
        let labs: Vec<Blueprint> =
            setups.iter().map(|setup| Blueprint::new(setup, placement)).collect();
        let takers = || labs.iter().filter(|lab| lab.datapath.takes_vhost_user);
        let hugepages = takers().all(|lab| lab.finds_hugepages(takers().count()));
        let has_company = labs.len() > 1;
        labs.into_iter()
            .map(|lab| Blueprint { hugepages: lab.hugepages && hugepages, has_company, ..lab })
            .collect()
    }

    /// About how much memory the lab takes, at most.
    pub fn megabytes(&self) -> u64 {
        const TESTER: u64 = 64;
        TESTER
            + if self.datapath.poller_name.is_some() || !self.datapath.is_own {
                self.ovs_megabytes()
            } else {
                0
            }
    }

    /// Takes in what the calling process's host has, or says what it lacks. That is the datapath's host.
    pub fn fit_to_host(&mut self) -> Result<()> {
        let (pollers, cpus) = (self.tuning.pmd_cores, &self.placement.datapath);
        if cpus.all().len() < pollers as usize {
            return Err(Error::unsupported(format!(
                "{pollers} PMD cores do not fit on CPU {cpus}"
            ))
            .help("give the datapath more with --datapath-cpus"));
        }
        if let Some(name) = self.tuning.release.as_ref().filter(|path| !path.starts_with('/')) {
            return Err(Error::unsupported(format!("there is no release {name} at hand"))
                .help(format!("`hopbench releases fetch {name}` gets it")));
        }
        self.nics().map_or(Ok(()), |nics| nics.check_as_asked(self.queues))?;
        if !self.has_company {
            self.hugepages = self.finds_hugepages(1);
        }
        if let Some(vm) = self.vm() {
            self.machine = Machine::find(self.tuning.guest_kernel.as_ref(), vm.accel)?;
        }
        for (port, tuned) in
            self.ports.iter().zip(self.nics().iter().flat_map(|nics| &nics.datapath))
        {
            if self.datapath.takes_pci_address && port.address.is_some() {
                tuned.nic.check_bound_for_dpdk()?;
                if tuned.nic.is_on_uio() && !self.hugepages {
                    return Err(Error::unsupported(format!(
                        "{} is bound to a uio driver, which needs hugepages",
                        tuned.nic
                    ))
                    .help("on its host: sudo dpdk-hugepages.py --setup 2G"));
                }
            } else if self.datapath.is_own {
                tuned.nic.check_bound_for_kernel()?;
            }
        }
        if self.datapath.needs_equal_queues
            && self.ports.iter().any(|port| port.queues != self.ports[0].queues)
        {
            return Err(Error::unsupported(
                "testpmd needs the same number of queues on all of its ports",
            )
            .help("give --tune channels"));
        }
        Ok(())
    }

    pub fn nics(&self) -> Option<&Nics> {
        self.devices.as_ref()?.nics.as_ref()
    }

    /// Whether the datapath's ports are NICs, and not veths that stand in for them.
    pub fn has_hardware_ports(&self) -> bool {
        self.nics().is_some_and(|nics| nics.datapath.iter().any(|port| !port.nic.is_veth()))
    }

    /// The VLAN that is tagged on the uplink, and not at the guests.
    pub fn access_vlan(&self) -> Option<&str> {
        if self.strips_tags { self.vlan.as_deref() } else { None }
    }

    pub fn port(&self, id: PortId) -> &DatapathPort {
        &self.ports[self.index_of(id)]
    }

    /// The device that a port's frames are forwarded by: its tunnel's, if it carries one.
    pub fn device(&self, id: PortId) -> &str {
        if self.underlay == Some(id) { TUNNEL } else { &self.port(id).name }
    }

    /// Whether the port is a memif interface. Other ports that have sockets are vhost-user's.
    pub fn is_memif(&self, port: &DatapathPort) -> bool {
        self.wire == Wire::Memif && !port.id.faces_guest()
    }

    /// A port's place in `ports`.
    pub fn index_of(&self, id: PortId) -> usize {
        self.graph.index_of(id).expect("the lab has the port")
    }

    /// The MAC of what is behind a port.
    pub fn next_hop(&self, port: PortId) -> &str {
        match self.stations.iter().find(|station| station.1 == port) {
            Some((mac, _)) if port != self.graph.entry() => mac,
            _ => NEAR_END.mac,
        }
    }

    pub fn vm(&self) -> Option<Vm> {
        self.guests?.vm
    }

    pub fn taps(&self) -> impl Iterator<Item = &str> {
        let taps = self.ports.iter().filter(|port| port.id.faces_guest() && port.socket.is_none());
        taps.map(|port| port.name.as_str())
    }

    /// The place where frames are lost that a guest has no room for.
    pub fn guest_ring(&self) -> &'static str {
        let is_builtin = self.guests.is_some_and(|guests| guests.kind == Guest::Builtin);
        if is_builtin { "tester.guest_ring" } else { hopbench_model::results::GUEST_RING }
    }

    /// The ports that test frames leave by, each with the name of the place where they are lost
    /// if it takes no more. `own` is that of a device's, whose ring is the datapath's own.
    pub fn exits<'a>(&'a self, own: &'a str) -> impl Iterator<Item = (&'a DatapathPort, &'a str)> {
        self.graph.hops.iter().map(|hop| self.port(hop.to)).map(move |port| match port.id {
            _ if port.socket.is_none() => (port, own),
            PortId::Uplink(_) => (port, "tester.wire_ring"),
            PortId::Guest(_) => (port, self.guest_ring()),
        })
    }

    /// The datapath's last CPUs, one for each thread that polls.
    pub fn poller_cpus(&self) -> &[CpuId] {
        let cpus = self.placement.datapath.all();
        &cpus[cpus.len().saturating_sub(self.tuning.pmd_cores as usize)..]
    }
}
