//! Chooses the CPUs of the tester and the datapath.

use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Error, Result};
use hopbench_model::placement::{Placement, Reserve};
use serde::{Deserialize, Serialize};

use crate::sysfs::read_value;
use crate::{cpus, other_runs};

/// The most CPUs that a user may give a tester on NICs. By default it takes at most
/// `USUAL_WORKERS`.
pub const MOST_WORKERS: usize = 16;
const USUAL_WORKERS: u32 = 8;

/// The CPUs that the user named, and what the NICs need.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asked {
    pub tester: Option<Cpus>,
    pub datapath: Option<Cpus>,
    pub guests: Option<Cpus>,
    pub tester_node: Option<usize>,
    pub datapath_node: Option<usize>,
    /// The tester's number of queues. It is set only on the nic wire.
    pub tester_queues: Option<u32>,
}

/// A CPU's place in the machine.
#[derive(Clone, Copy, Debug)]
struct Cpu {
    id: CpuId,
    /// The lowest-numbered CPU of its core, which is the same for SMT siblings.
    core: usize,
    /// The lowest-numbered CPU that shares its last-level cache.
    cache: usize,
    /// Within a tenth of the fastest CPU's top frequency: not an efficiency core.
    fast: bool,
    node: Option<usize>,
}

/// The first number in one of a CPU's files in sysfs.
fn first_number(cpu: CpuId, file: &str) -> Option<usize> {
    let text = read_value(format!("/sys/devices/system/cpu/cpu{cpu}/{file}"))?;
    text.split([',', '-']).next()?.parse().ok()
}

fn core_of(cpu: CpuId) -> usize {
    first_number(cpu, "topology/thread_siblings_list").unwrap_or(cpu.0)
}

fn describe(ids: &[CpuId]) -> Vec<Cpu> {
    let speed = |id| first_number(id, "cpufreq/cpuinfo_max_freq").unwrap_or(0);
    let top_speed = ids.iter().map(|&id| speed(id)).max().unwrap_or(0);
    let cpu = |&id: &CpuId| Cpu {
        id,
        core: core_of(id),
        cache: first_number(id, "cache/index3/shared_cpu_list")
            .or_else(|| first_number(id, "topology/core_siblings_list"))
            .unwrap_or(0),
        fast: speed(id) * 10 >= top_speed * 9,
        node: cpus::numa_node(id),
    };
    ids.iter().map(cpu).collect()
}

/// Takes the CPUs that were asked for, and chooses the rest among those that this process may
/// use, keeping off those of other runs where it can.
pub fn choose(asked: &Asked) -> Result<Placement> {
    let guests = asked.guests.as_ref().map(|cpus| cpus.all().to_vec()).unwrap_or_default();
    Ok(Placement { guests, ..Chooser::new(asked)?.fill_in(asked) })
}

/// For a datapath on another host: keeps its placement `far`, and chooses the tester's CPUs on this
/// host, where no datapath competes for them.
pub fn with_tester_apart(far: Placement, asked: &Asked) -> Result<Placement> {
    let asked = Asked { datapath: None, guests: None, ..asked.clone() };
    Ok(Placement { tester: Chooser::new(&asked)?.tester(&asked), is_apart: true, ..far })
}

struct Chooser {
    allowed: Vec<Cpu>,
    /// The cores of other runs.
    taken: Vec<usize>,
    chosen: Vec<Cpu>,
    /// The NUMA node of the NIC that the next CPU is chosen for.
    node: Option<usize>,
}

impl Chooser {
    fn new(asked: &Asked) -> Result<Chooser> {
        let testers = asked.tester.as_ref().map_or(0, |cpus| cpus.all().len());
        match asked.tester_queues {
            None if testers > 2 => {
                return Err(Error::usage("the tester has one CPU or two, and more only on NICs"));
            }
            _ if testers > MOST_WORKERS => {
                return Err(Error::usage(format!("the tester has up to {MOST_WORKERS} CPUs")));
            }
            _ => {}
        }
        let named = || [&asked.tester, &asked.datapath, &asked.guests].into_iter().flatten();
        named().try_for_each(cpus::check_usable)?;
        Ok(Chooser {
            allowed: describe(&cpus::allowed()?),
            taken: other_runs::all().into_iter().flat_map(|run| run.cpus).map(core_of).collect(),
            chosen: describe(&named().flat_map(|cpus| cpus.all().to_vec()).collect::<Vec<_>>()),
            node: None,
        })
    }

    /// Chooses the tester's CPUs. It gets a second core if one is free, as it can only measure a
    /// datapath that is slower than itself. On NICs it gets two for each queue, up to
    /// `USUAL_WORKERS` of those: one for the worker, and one for its interrupts.
    fn tester(&mut self, asked: &Asked) -> Cpus {
        self.node = asked.tester_node;
        asked.tester.clone().unwrap_or_else(|| {
            let mut cpus = vec![self.take_best()];
            for _ in 1..2 * asked.tester_queues.unwrap_or(1).clamp(1, USUAL_WORKERS) {
                let [grave @ .., _, _] = self.flaws(&self.best());
                cpus.extend((!grave.contains(&true)).then(|| self.take_best()));
            }
            Cpus::of(&cpus)
        })
    }

    /// Chooses the CPUs that the user did not name. Every datapath gets one core, so that their top
    /// rates are comparable.
    fn fill_in(&mut self, asked: &Asked) -> Placement {
        self.node = asked.datapath_node;
        let datapath = asked.datapath.clone().unwrap_or_else(|| Cpus::of(&[self.take_best()]));
        let tester = self.tester(asked);
        self.node = asked.datapath_node;
        let mut spare = Vec::new();
        while !self.flaws(&self.best())[0] {
            spare.push(self.take_best());
        }
        spare.extend(tester.all().iter().rev().filter(|cpu| !datapath.all().contains(cpu)));
        let cores = self.chosen.iter().map(|cpu| (cpu.id.0, cpu.core)).collect();
        let reserve = Reserve { spare, datapath_may_grow: asked.datapath.is_none(), cores };
        Placement { tester, datapath, guests: Vec::new(), is_apart: false, reserve }
    }

    /// The reasons to avoid a CPU, the worst first.
    fn flaws(&self, cpu: &Cpu) -> [bool; 7] {
        [
            self.chosen.iter().any(|chosen| chosen.id == cpu.id),
            self.chosen.iter().any(|chosen| chosen.core == cpu.core),
            self.taken.contains(&cpu.core),
            self.node.is_some() && cpu.node != self.node,
            !cpu.fast,
            self.chosen.iter().any(|chosen| chosen.cache != cpu.cache),
            // Most of a machine's housekeeping falls on its first core.
            cpu.core == 0,
        ]
    }

    fn best(&self) -> Cpu {
        *self.allowed.iter().min_by_key(|cpu| self.flaws(cpu)).expect("a process has a CPU")
    }

    fn take_best(&mut self) -> CpuId {
        let best = self.best();
        self.chosen.push(best);
        best.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::plan::{Plan, Topology};

    /// The tester's and the datapath's CPUs, where CPU n is on core `cores[n]`.
    fn choice(cores: &[usize], taken: &[usize], change: impl Fn(&mut Cpu)) -> String {
        let cpu = |(id, &core)| Cpu { id: CpuId(id), core, cache: 0, fast: true, node: None };
        let mut allowed: Vec<Cpu> = cores.iter().enumerate().map(cpu).collect();
        allowed.iter_mut().for_each(change);
        let Placement { tester, datapath, .. } =
            Chooser { allowed, taken: taken.into(), chosen: Vec::new(), node: None }
                .fill_in(&Asked::default());
        format!("{tester} {datapath}")
    }

    #[test]
    fn sides_get_separate_cores_where_there_are_enough() {
        assert_eq!(choice(&[0, 1], &[], |_| ()), "0 1");
        assert_eq!(choice(&[0, 0, 2, 2], &[], |_| ()), "0 2");
        assert_eq!(choice(&[0, 1, 2, 3, 0, 1, 2, 3], &[], |_| ()), "2+3 1");
    }

    #[test]
    fn pollers_and_guests_get_spare_cores_and_then_share_the_tester_s() {
        let lab = |cpus: usize, pollers, guests, topology| {
            let allowed = (0..cpus)
                .map(|id| Cpu { id: CpuId(id), core: id, cache: 0, fast: true, node: None })
                .collect();
            let chosen = Chooser { allowed, taken: Vec::new(), chosen: Vec::new(), node: None }
                .fill_in(&Asked::default());
            let words = format!(
                "datapath=ovs-dpdk topology={topology} guest=testpmd guests={guests} pmd-cores={pollers}"
            );
            let setup = Plan::of(&words).first_case().unwrap().setup;
            let lab = chosen.for_lab(&setup);
            format!("{} {} {}", lab.tester, lab.datapath, Cpus::of(&lab.guests))
        };
        assert_eq!(lab(8, 2, 2, Topology::Pv), "2 1+3 4+5");
        assert_eq!(lab(2, 1, 1, Topology::Pvp), "0 1 0");
        assert_eq!(lab(2, 3, 1, Topology::Pvp), "0 1+0 0");
        assert_eq!(lab(8, 1, 1, Topology::Loop), "2 1 2");
        assert_eq!(lab(3, 1, 1, Topology::Pvp), "2 1 0");
    }

    #[test]
    fn a_poller_and_its_receive_thread_have_a_core_each_if_one_is_free() {
        let datapath_cpus = |cpus, datapath: &str| {
            let allowed = (0..cpus)
                .map(|id| Cpu { id: CpuId(id), core: id, cache: 0, fast: true, node: None })
                .collect();
            let chosen = Chooser { allowed, taken: Vec::new(), chosen: Vec::new(), node: None }
                .fill_in(&Asked::default());
            let setup = Plan::of(&format!("datapath={datapath}")).first_case().unwrap().setup;
            chosen.for_lab(&setup).datapath.all().len()
        };
        assert_eq!([2, 3, 4].map(|cpus| datapath_cpus(cpus, "ovs-afxdp")), [1, 1, 2]);
        assert_eq!(["xdp", "ovs-dpdk"].map(|datapath| datapath_cpus(8, datapath)), [1, 1]);
    }

    #[test]
    fn on_nics_each_side_keeps_to_its_node_and_the_tester_follows_its_queues() {
        let cpu =
            |id| Cpu { id: CpuId(id), core: id, cache: id % 2, fast: true, node: Some(id % 2) };
        let choice = |queues| {
            let asked = Asked {
                tester_node: Some(0),
                datapath_node: Some(1),
                tester_queues: Some(queues),
                ..Asked::default()
            };
            let allowed = (0..10).map(cpu).collect();
            let chosen = Chooser { allowed, taken: Vec::new(), chosen: Vec::new(), node: None }
                .fill_in(&asked);
            format!("{} {}", chosen.tester, chosen.datapath)
        };
        assert_eq!([2, 64].map(choice), ["2+4+6+8 1", "2+4+6+8+0 1"]);
    }

    #[test]
    fn siblings_and_then_one_cpu_are_the_last_resort() {
        assert_eq!(choice(&[0, 0], &[], |_| ()), "1 0");
        assert_eq!(choice(&[0], &[], |_| ()), "0 0");
    }

    #[test]
    fn other_runs_slow_cores_and_far_caches_are_avoided() {
        let cores = [0, 1, 2, 3, 4, 5, 6, 7];
        assert_eq!(choice(&cores, &[1, 2, 3], |_| ()), "5+6 4");
        assert_eq!(choice(&cores, &[], |cpu| cpu.fast = cpu.core < 2), "0 1");
        assert_eq!(choice(&cores, &[], |cpu| cpu.cache = cpu.core % 2), "3+5 1");
    }
}
