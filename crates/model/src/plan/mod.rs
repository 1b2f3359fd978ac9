//! What was asked for, and the cases that it expands to.

mod case;
mod datapaths;
mod guests;
pub mod lab_vm;
mod lacks;
mod names;
mod pinning;
mod search;
mod setting;
mod settings;
mod setup;
pub mod studies;
mod sweep;
mod test_kinds;
mod topology;
mod tuning;
mod validity;
mod wires;

pub use case::Case;
pub use datapaths::{Abilities, DatapathId};
pub use guests::{Guests, Vm};
pub use names::*;
pub use search::Search;
pub use setting::{FileReaders, Form, Given, Heading, Label, PathKind, Plan, Setting, Settings};
pub use settings::{SETTINGS, value_of};
pub use setup::Setup;
pub use sweep::{Expansion, MOST_CASES, distinct};
pub use test_kinds::{Headline, SHORT_SLICE, Test, TestSettings};
pub use topology::{Graph, Hop, PortId, Topology};
pub use tuning::{Affinity, RulesFile, ScriptFile, Tunable, Tuning, XdpObject};
pub use validity::check_schedule;
pub use wires::{Wire, WireAbilities};
