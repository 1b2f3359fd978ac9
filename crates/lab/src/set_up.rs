//! Turns a blueprint into the steps that build its lab.

use hopbench_host::process::{IP, Program, is_root};
use hopbench_host::releases::SHARED_FOLDERS;
use hopbench_model::cpus::Cpus;
use hopbench_model::plan::DatapathId;

use crate::blueprint::{Blueprint, DatapathPort, SOCKETS};
use crate::devices::FarEnd;
use crate::step::{Place, Step, Steps};
use crate::{datapath, guest, tap};

const MOUNT: Program = Program { name: "mount", package: "mount" };

impl Blueprint {
    /// `path_of` says how `ip` can name a namespace.
    pub fn steps(&self, path_of: impl Fn(Place) -> String) -> Steps {
        let mut steps = Steps::default();
        // Without IPv6 the lab is silent, so every frame that a counter sees is the tester's.
        let is_own =
            |place: &Place| *place != Place::Datapath || self.datapath != DatapathId::External;
        for place in [Place::Near, Place::Datapath, Place::Far].into_iter().filter(is_own) {
            steps.push(
                place,
                Step::Sysctl { name: "ipv6/conf/default/disable_ipv6".into(), value: 1 },
            );
            steps.push(place, Step::ResetIpv4);
        }
        if let Some(devices) = &self.devices {
            devices.lay(&mut steps, self.mtu, path_of);
        }
        tap::lay(self, &mut steps);
        let devices =
            self.ports.iter().filter(|port| port.socket.is_none() && port.address.is_none());
        for DatapathPort { id, name, .. } in devices {
            if !self.routes.is_empty() || self.underlay == Some(*id) {
                steps.push(
                    Place::Datapath,
                    IP.with(format!("link set {name} address {}", self.graph.router_mac(*id))),
                );
            }
        }
        if self.ports.iter().any(|port| port.socket.is_some()) {
            steps.push(Place::Datapath, Step::MakeFolder(SOCKETS.into()));
        }
        for root in self.tuning.release.iter().filter(|release| is_root(release)) {
            for folder in SHARED_FOLDERS {
                let paths = [format!("/{folder}"), format!("{root}/{folder}")];
                steps.push(Place::Datapath, MOUNT.with("--rbind").words(paths));
            }
        }
        for step in guest::steps_round(self, datapath::driver(self.datapath).steps(self)) {
            steps.push(Place::Datapath, step);
        }
        steps.0.extend(datapath::setup(self).map(|step| (Place::Datapath, step)));
        self.nics().iter().for_each(|nics| nics.finish(&mut steps));
        // Last, since attaching an XDP program may give the device a new thread.
        steps.0.extend(self.ingress_steps().0);
        steps
    }

    /// The commands and rules that start the datapath, with names for its ports that are the same in every lab.
    pub fn datapath_steps(&self) -> Vec<String> {
        let text = |step: &Step| {
            self.ports
                .iter()
                .fold(step.to_string(), |text, port| text.replace(&port.name, &port.id.to_string()))
        };
        datapath::driver(self.datapath).steps(self).iter().map(text).collect()
    }

    pub fn ingress_steps(&self) -> Steps {
        // The kernel receives on the CPUs that no poller has, as far as there are any.
        let all = self.placement.datapath.all();
        let pollers = self.datapath.poller_name.map_or(0, |_| self.poller_cpus().len());
        let cpus =
            Cpus::of(&all[..if self.nics().is_some() { (all.len() - pollers).max(1) } else { 1 }]);
        self.devices.as_ref().map(|devices| devices.place_ingress(&cpus)).unwrap_or_default()
    }

    pub fn far_end_steps(&self, far_end: FarEnd) -> Steps {
        self.devices
            .as_ref()
            .map(|devices| devices.place_far_end(far_end, &self.placement))
            .unwrap_or_default()
    }
}
