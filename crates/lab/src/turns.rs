//! What a lab does with its CPUs in its turn, and between its turns.

use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::plan::DatapathId;

use crate::Lab;

impl Lab {
    /// Ends its turn, if other labs are up. A daemon that sleeps is left alone, since a signal would make some of the
    /// calls that it may sleep in fail.
    pub fn freeze(&mut self) -> Result<()> {
        let daemons = self.poller_name.is_some() || self.is_restless;
        let is_due = self.blueprint.has_company && (daemons || self.is_awake);
        if is_due && !std::mem::replace(&mut self.is_frozen, true) {
            self.side.freeze(daemons)
        } else {
            Ok(())
        }
    }

    pub fn thaw(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_frozen) { self.side.thaw() } else { Ok(()) }
    }

    /// Keeps those of its CPUs from sleeping on which nothing of the lab spins, or lets them sleep again.
    pub fn keep_awake(&mut self, is_awake: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_awake, is_awake) == is_awake {
            return Ok(());
        }
        let (lab, placement) = (&self.blueprint, &self.blueprint.placement);
        let pollers = match self.poller_name {
            Some(_) if lab.datapath == DatapathId::Command => placement.datapath.all(),
            Some(_) => lab.poller_cpus(),
            None => &[],
        };
        let testers = if placement.is_apart { &[] } else { placement.tester.all() };
        // TCP's ends sleep, and the tester of frames spins.
        let is_tcp = lab.devices.as_ref().is_some_and(|devices| devices.tcp);
        let mut cpus: Vec<CpuId> =
            placement.datapath.all().iter().copied().filter(|cpu| !testers.contains(cpu)).collect();
        cpus.extend(testers.iter().filter(|_| is_tcp));
        cpus.retain(|cpu| is_awake && !pollers.contains(cpu) && !placement.guests.contains(cpu));
        self.side.keep_awake(cpus)
    }

    /// Its CPUs, if all that it does on them is done by threads that its meters read.
    pub fn cpus_of_threads(&self) -> Vec<CpuId> {
        let (lab, placement) = (&self.blueprint, &self.blueprint.placement);
        if self.is_awake || placement.is_apart || lab.nics().is_some() {
            return Vec::new();
        }
        [placement.tester.all(), placement.datapath.all()].concat()
    }

    /// The CPU that a poller shares with the thread that receives for it, if that thread could run on the tester's.
    pub fn shared_by_poller(&self) -> Option<CpuId> {
        let (lab, cpu) = (&self.blueprint, self.blueprint.placement.datapath.first());
        let is_movable = lab.devices.as_ref().is_some_and(|devices| devices.nics.is_none())
            && !lab.placement.tester.all().contains(&cpu);
        (is_movable && lab.datapath.poller_name.is_some() && lab.poller_cpus().contains(&cpu))
            .then_some(cpu)
    }
}
