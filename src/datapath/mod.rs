//! The things that are measured. A new one is a file here and a line in [`DatapathId::ALL`].

mod bridge;
mod none;
mod ovs;
mod xdp;

use std::fmt;
use std::str::FromStr;

use hopbench_traffic::FrameSize;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::error::Result;
use crate::lab::Blueprint;
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::meter::DatapathCounters;
use crate::results::{Observed, Warning};

pub trait Datapath: Sync {
    fn name(&self) -> &'static str;

    /// Whether it has an XDP program, and so takes `--xdp-mode`.
    fn uses_xdp(&self) -> bool {
        false
    }

    fn largest_frame(&self) -> FrameSize {
        FrameSize::MAX
    }

    /// How the names of its threads that spin begin.
    fn poller_prefix(&self) -> Option<&'static str> {
        None
    }

    /// What starts it in its namespace, where its ports are already up.
    fn steps(&self, lab: &Blueprint) -> Vec<Step>;

    /// What only it can count: drops that the wire does not see, and its poller's cycles.
    fn counters(&self, _lab: &Blueprint, _room: &mut Room) -> Result<DatapathCounters> {
        Ok(DatapathCounters::default())
    }

    /// What about it may mislead, given what was `observed`.
    fn warning(&self, _lab: &Blueprint, _observed: &Observed) -> Option<Warning> {
        None
    }

    /// What it says of itself. An error here means that it is not running as was asked.
    fn observe(&self, _lab: &Blueprint, _room: &mut Room) -> Result<Observed> {
        Ok(Observed::new())
    }
}

#[derive(Clone, Copy, SerializeDisplay, DeserializeFromStr)]
pub struct DatapathId(&'static dyn Datapath);

impl DatapathId {
    pub const NONE: DatapathId = DatapathId(&none::BareWire);
    pub const BRIDGE: DatapathId = DatapathId(&bridge::Bridge);

    pub const ALL: &[DatapathId] =
        &[DatapathId::NONE, DatapathId::BRIDGE, DatapathId(&xdp::Xdp), DatapathId(&ovs::OvsAfXdp)];
}

impl std::ops::Deref for DatapathId {
    type Target = dyn Datapath;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for DatapathId {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for DatapathId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DatapathId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DatapathId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        crate::plan::choose("datapath", text, DatapathId::ALL)
    }
}
