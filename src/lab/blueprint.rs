//! All that a lab will be, computed before anything is touched.

use serde::{Deserialize, Serialize};

use super::placement::Placement;
use super::step::{Place, Steps};
use super::veth::{Devices, FarEnd};
use crate::datapath::DatapathId;
use crate::plan::{Setup, Switch, XdpMode};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub datapath: DatapathId,
    pub xdp_mode: Option<XdpMode>,
    pub bridge_netfilter: Option<Switch>,
    pub devices: Devices,
    pub placement: Placement,
}

impl Blueprint {
    pub fn new(setup: &Setup, placement: &Placement) -> Blueprint {
        Blueprint {
            datapath: setup.datapath,
            xdp_mode: setup.xdp_mode,
            bridge_netfilter: setup.bridge_netfilter,
            devices: Devices::with_random_names(setup),
            placement: placement.clone(),
        }
    }

    /// The datapath's two ports. The bare wire has none, and does not ask.
    pub fn ports(&self) -> &[String; 2] {
        self.devices.ports.as_ref().expect("only the bare wire has no ports")
    }

    /// `path_of` says how `ip` can name a namespace.
    pub fn steps(&self, path_of: impl Fn(Place) -> String) -> Steps {
        let mut steps = Steps::default();
        self.devices.lay(&mut steps, path_of);
        for step in self.datapath.steps(self) {
            steps.push(Place::Datapath, step);
        }
        // Last, since attaching an XDP program may give the device a new thread.
        self.devices.place_ingress(&mut steps, &self.placement);
        steps
    }

    pub fn far_end_steps(&self, far_end: FarEnd) -> Steps {
        self.devices.place_far_end(far_end, &self.placement)
    }
}
