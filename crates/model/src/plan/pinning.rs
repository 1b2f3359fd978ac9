//! Fits a run's CPUs to one lab.

use super::{Setup, Topology};
use crate::cpus::{CpuId, Cpus};
use crate::placement::Placement;

impl Placement {
    /// With a CPU for each of the datapath's pollers, as far as there are any, and for each guest
    /// that has a thread. If a further core is free, the kernel receives for the pollers on that.
    pub fn for_lab(&self, setup: &Setup) -> Placement {
        let (mut tester, mut spare) = (self.tester.clone(), self.reserve.spare.clone());
        // Only on an interface does the kernel receive for the tester.
        if let ([first, second], false) = (self.tester.all(), setup.wire.has_interfaces) {
            tester = Cpus::of(&[*first]);
            spare.retain(|cpu| cpu != second);
            spare.splice(..0, Some(*second).filter(|cpu| !self.datapath.all().contains(cpu)));
        }
        let wanted = setup.guests.map_or(0, |guests| guests.count as usize * guests.cpus_each());
        let mut short = (setup.tuning.pmd_cores as usize).saturating_sub(self.datapath.all().len());
        let core_of = |cpu: &CpuId| self.reserve.cores.get(&cpu.0);
        let is_free = |cpu: &&CpuId| {
            self.datapath
                .all()
                .iter()
                .chain(tester.all())
                .all(|other| core_of(other) != core_of(cpu))
        };
        let polls_interfaces = setup.datapath.poller_name.is_some() && setup.xdp_mode.is_some();
        short += usize::from(
            polls_interfaces && spare.iter().take_while(is_free).count() > short + wanted,
        );
        let more =
            spare.drain(..if self.reserve.datapath_may_grow { short.min(spare.len()) } else { 0 });
        let datapath =
            Cpus::of(&self.datapath.all().iter().copied().chain(more).collect::<Vec<_>>());
        let for_guests = match (&self.guests[..], &spare[..]) {
            ([], _) if setup.topology == Topology::Loop => tester.all(),
            ([], []) if self.is_apart => datapath.all(),
            ([], []) => tester.all(),
            ([], cpus) | (cpus, _) => cpus,
        };
        // The tester spins, so a virtual machine is better off beside a datapath that does not.
        let has_room = setup.vm().is_some()
            && !self.is_apart
            && self.guests.is_empty()
            && setup.datapath.poller_name.is_none();
        let place =
            |&cpu: &CpuId| if has_room && cpu == tester.first() { datapath.first() } else { cpu };
        let guests = for_guests.iter().cycle().take(wanted).map(place).collect();
        Placement { tester, datapath, guests, ..self.clone() }
    }

    /// Two parties on one core, in words. The tester's two CPUs may share one, and so may those of
    /// a datapath that has no more than one poller. A loop has no tester.
    pub fn shared_core(&self, topology: Topology, pollers: u32) -> Option<String> {
        let core_of = |cpu: CpuId| self.reserve.cores.get(&cpu.0).copied().unwrap_or(cpu.0);
        let mut all = Vec::new();
        for (who, cpus, is_one_party) in [
            (
                "the tester",
                if topology == Topology::Loop || self.is_apart { &[] } else { self.tester.all() },
                true,
            ),
            (
                if pollers > 1 { "a poller" } else { "the datapath" },
                self.datapath.all(),
                pollers <= 1,
            ),
            ("a guest", &self.guests[..], false),
        ] {
            for &cpu in cpus {
                let clashes = |&&(other, at): &&(&str, CpuId)| {
                    core_of(at) == core_of(cpu) && !(is_one_party && other == who)
                };
                if let Some((other, at)) = all.iter().find(clashes) {
                    return Some(format!("{other} (CPU {at}) and {who} (CPU {cpu}) share a core"));
                }
                all.push((who, cpu));
            }
        }
        None
    }
}
