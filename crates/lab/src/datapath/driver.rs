//! What a lab needs of a datapath.

use hopbench_model::error::Result;
use hopbench_model::results::Observed;

use crate::blueprint::Blueprint;
use crate::meter::{DatapathCounters, Pollers, Table};
use crate::node::Node;
use crate::step::Step;

pub trait Datapath {
    /// What starts it in its namespace, where its ports are already up.
    fn steps(&self, lab: &Blueprint) -> Vec<Step>;

    /// What only it can count: drops that the wire does not see, and its poller's cycles.
    fn counters(&self, _lab: &Blueprint, _node: &mut Node) -> Result<DatapathCounters> {
        Ok(DatapathCounters::default())
    }

    /// Adds its own reasons for drops, in a trial that is traced.
    fn count_reasons(&self, _node: &mut Node, _counters: &mut DatapathCounters) -> Result<()> {
        Ok(())
    }

    /// Its table of connections, if it has one.
    fn table(&self, _node: &mut Node) -> Result<Option<Table>> {
        Ok(Table::of_kernel())
    }

    fn flush_table(&self, _node: &mut Node) -> Result<()> {
        Table::flush_kernel_s()
    }

    /// Only its pollers' cycles. They are read after each slice.
    fn pollers(&self, lab: &Blueprint, node: &mut Node) -> Result<Pollers> {
        Ok(self.counters(lab, node)?.pollers)
    }

    /// What it says of itself. An error here means that it is not running as was asked.
    fn observe(&self, _lab: &Blueprint, _node: &mut Node) -> Result<Observed> {
        Ok(Observed::new())
    }
}
