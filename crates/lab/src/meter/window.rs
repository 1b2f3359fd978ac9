//! How one side's CPUs were used in a trial. It adds up the readings round each slice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hopbench_model::cpus::CpuId;
use hopbench_model::results::{CoreUse, CpuLoad, ThreadUse};
use serde::Serialize;

use super::census::Census;
use super::cores::Cores;
use super::cpu::{CpuTime, CpuTimes, Owner, ThreadTime};

/// Stands for the threads and processes that ended in the trial.
pub(super) const ENDED: &str = "(ended)";
/// Idle time, stolen time and the time of a child that has ended are read in such steps.
const RESOLUTION_NS: u64 = CpuLoad::RESOLUTION_NS;
/// The most threads of others that are named for a CPU.
const NAMED: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Window {
    pub(super) ns: u64,
    /// The lab's threads, each with the time for which it ran.
    pub(super) threads: BTreeMap<i32, ThreadTime>,
    pub(super) cpus: BTreeMap<usize, CpuTime>,
    pub(super) real_time_share: Option<f64>,
    /// On the nic wire: all the CPUs, and once it is closed, those that did the side's work.
    #[serde(skip)]
    all_cores: Option<Cores>,
    pub(super) cores: Vec<CoreUse>,
    /// The others' threads that ran, each with the CPU on which it had run before.
    #[serde(skip)]
    others: BTreeMap<i32, (ThreadTime, CpuId)>,
    others_ended_ns: u64,
    /// The time that others had of a CPU in the slices, where that was measured.
    #[serde(skip)]
    pub others_ns: BTreeMap<usize, u64>,
    /// One of the side's processes began or ended.
    pub processes_changed: bool,
}

impl Window {
    /// Adds a slice.
    pub fn add(&mut self, before: &CpuTimes, after: &CpuTimes) {
        self.ns += after.at_ns - before.at_ns;
        self.real_time_share = after.real_time_share;
        for (id, now) in &after.threads {
            let Some(then) = before.threads.get(id) else { continue };
            let sum = |part: fn(&ThreadTime) -> u64| {
                self.threads.get(id).map_or(0, part) + part(now).saturating_sub(part(then))
            };
            let (run_ns, wait_ns) = (sum(|thread| thread.run_ns), sum(|thread| thread.wait_ns));
            self.threads.insert(*id, ThreadTime { run_ns, wait_ns, ..now.clone() });
        }
        for (cpu, now) in &after.cpus {
            let Some(then) = before.cpus.get(cpu) else { continue };
            let sum = self.cpus.entry(*cpu).or_default();
            sum.idle_ns += now.idle_ns.saturating_sub(then.idle_ns);
            sum.stolen_ns += now.stolen_ns.saturating_sub(then.stolen_ns);
        }
        if let (Some(before), Some(after)) = (&before.cores, &after.cores) {
            self.all_cores.get_or_insert_default().add(before, after);
        }
    }

    pub fn between(before: &CpuTimes, after: &CpuTimes) -> Window {
        let mut window = Window::default();
        window.add(before, after);
        window
    }

    /// The longest time for which a hypervisor took one of the side's CPUs, or one of its threads waited for a CPU
    /// that no thread of the lab had. `other_side` is on the same host.
    pub fn taken_ns(&self, other_side: &Window) -> u64 {
        let taken = |(id, thread): (&i32, &ThreadTime)| {
            let all = self.threads.iter().chain(&other_side.threads);
            let beside = all.filter(|(other_id, other)| *other_id != id && other.cpu == thread.cpu);
            let stolen_ns = self.cpus.get(&thread.cpu.0).map_or(0, |cpu| cpu.stolen_ns);
            thread
                .wait_ns
                .saturating_sub(beside.map(|(_, other)| other.run_ns).sum())
                .max(stolen_ns)
        };
        // A thread that does next to nothing may wait without harm.
        self.threads
            .iter()
            .filter(|(_, thread)| thread.run_ns > self.ns / 50)
            .map(taken)
            .max()
            .unwrap_or(0)
    }

    /// What no thread of the lab ran, of the time for which `cpu` was busy. `other_side` is on the same host.
    pub fn others_share_ns(&self, other_side: &Window, cpu: usize, busy_ns: u64) -> u64 {
        let all: BTreeMap<_, _> = self.threads.iter().chain(&other_side.threads).collect();
        let here = all.values().filter(|thread| thread.cpu.0 == cpu);
        // A thread's run may be booked all at once, when it ends.
        busy_ns.min(self.ns).saturating_sub(here.map(|thread| thread.run_ns).sum())
    }

    /// The time of the kernel's threads that work for the side.
    pub fn kernel_ns(&self) -> u64 {
        self.runs().filter(|run| run.0.owner == Owner::Kernel).map(|run| run.1).sum()
    }

    /// A census does not tell when others worked. If the slices were only a part of the time `between_censuses`, they
    /// are taken to have had that part of the work, or else `others_ns` if that is less.
    pub fn thin_others(&mut self, between_censuses: Duration) {
        let share = (self.ns as f64 / between_censuses.as_nanos() as f64).min(1.0);
        let all = self
            .others
            .values_mut()
            .map(|other| &mut other.0.run_ns)
            .chain([&mut self.others_ended_ns]);
        all.for_each(|ns| *ns = (*ns as f64 * share) as u64);
    }

    /// Takes in what only a census shows: the threads that began or ended in the trial, and others' work. It then keeps
    /// only `own_cpus`, and those on which the side's work ran.
    pub fn close(&mut self, before: &Census, after: &Census, own_cpus: &[CpuId]) {
        for (&id, now) in &after.threads {
            match (now.owner, before.threads.get(&id)) {
                (Owner::Other, then) => {
                    let run_ns = now.run_ns.saturating_sub(then.map_or(0, |then| then.run_ns));
                    // On NICs, ksoftirqd's time is the lab's own.
                    if run_ns > 0
                        && !(self.all_cores.is_some() && now.name.starts_with("ksoftirqd/"))
                    {
                        self.others.insert(
                            id,
                            (ThreadTime { run_ns, ..now.clone() }, then.unwrap_or(now).cpu),
                        );
                    }
                }
                (Owner::Side | Owner::Kernel | Owner::Guest, None) => {
                    drop(self.threads.insert(id, now.clone()))
                }
                (Owner::Hopbench, _) | (_, Some(_)) => {}
            }
        }
        let reaped = |(pid, ns): (_, &u64)| {
            ns.saturating_sub(*before.others_reaped_ns.get(pid).unwrap_or(&0))
        };
        self.others_ended_ns = after.others_reaped_ns.iter().map(reaped).sum();
        self.add_ended(before, after);
        self.processes_changed = !after.has_same_processes(before);

        // The kernel's threads for a CPU are there whether or not the side uses that CPU.
        self.threads.retain(|_, thread| thread.run_ns > 0 || thread.owner != Owner::Kernel);
        // A side that names its CPUs also has helpers that do next to nothing, wherever the scheduler puts them.
        let least_ns = if own_cpus.is_empty() { 0 } else { self.ns / 50 };
        let has_run = |cpu| {
            self.runs().any(|(thread, ns)| {
                thread.cpu.0 == cpu && ns > least_ns && thread.owner != Owner::Guest
            })
        };
        self.cores = self.all_cores.as_ref().map(|cores| cores.in_use(has_run)).unwrap_or_default();
        let busy = self
            .threads
            .values()
            .filter(|thread| thread.run_ns > least_ns)
            .map(|thread| thread.cpu.0);
        let used: BTreeSet<usize> = busy
            .chain(self.cores.iter().map(|core| core.cpu))
            .chain(own_cpus.iter().map(|cpu| cpu.0))
            .collect();
        self.cpus.retain(|cpu, _| used.contains(cpu));
    }

    fn add_ended(&mut self, before: &Census, after: &Census) {
        self.threads.retain(|id, _| after.threads.contains_key(id));
        // What they had used before the trial has moved into the count of the ended too.
        let gone = before
            .threads
            .iter()
            .filter(|(id, thread)| thread.owner == Owner::Side && !after.threads.contains_key(id));
        let earlier_ns = before.ended_ns + gone.map(|(_, thread)| thread.run_ns).sum::<u64>();
        let run_ns = after.ended_ns.saturating_sub(earlier_ns);
        let beside = self
            .threads
            .values()
            .find(|thread| thread.owner == Owner::Side)
            .or(self.threads.values().next());
        if let Some(&ThreadTime { cpu, .. }) = beside
            && run_ns >= RESOLUTION_NS
        {
            self.threads.insert(
                0,
                ThreadTime { name: ENDED.into(), cpu, run_ns, wait_ns: 0, owner: Owner::Side },
            );
        }
    }

    /// The share of the time for which the busiest of the side's processes' threads ran.
    pub fn busiest_share(&self) -> f64 {
        let own = self.runs().filter(|run| run.0.owner == Owner::Side);
        own.map(|run| run.1).max().unwrap_or(0) as f64 / self.ns as f64
    }

    /// How long the busiest of the side's CPUs was not idle, whoever kept it busy.
    pub fn busiest_cpu_ns(&self) -> u64 {
        self.ns.saturating_sub(self.cpus.values().map(|cpu| cpu.idle_ns).min().unwrap_or(u64::MAX))
    }

    /// Whether the side's NICs interrupted that CPU.
    pub fn was_interrupted_on(&self, cpu: usize) -> bool {
        self.cores.iter().any(|core| core.cpu == cpu && core.interrupts > 0)
    }

    /// Each thread, with the time for which it ran.
    pub(super) fn runs(&self) -> impl Iterator<Item = (&ThreadTime, u64)> {
        self.threads.values().map(|thread| (thread, thread.run_ns))
    }

    /// The guests' threads that ran.
    pub fn guest_threads(&self) -> Vec<ThreadUse> {
        let used = |(thread, run_ns): (&ThreadTime, u64)| ThreadUse {
            name: thread.name.clone(),
            cpu: thread.cpu.0,
            polls: false,
            run_ns,
            busy_ns: run_ns,
        };
        self.runs()
            .filter(|&(thread, run_ns)| thread.owner == Owner::Guest && run_ns > 0)
            .map(used)
            .collect()
    }

    /// The books of each of this side's CPUs. `other_side` is given if that is on the same host.
    pub fn loads(&self, other_side: Option<&Window>) -> Vec<CpuLoad> {
        let no_threads = BTreeMap::new();
        let other_side = other_side.map_or(&no_threads, |window| &window.threads);
        let load = |(&cpu, &CpuTime { idle_ns, stolen_ns }): (&usize, &CpuTime)| {
            let here = |thread: &&ThreadTime| thread.cpu.0 == cpu;
            let of = |owner| {
                self.threads
                    .values()
                    .filter(here)
                    .filter(|thread| thread.owner == owner)
                    .map(|thread| thread.run_ns)
                    .sum::<u64>()
            };
            let beside = other_side
                .iter()
                .filter(|(id, _)| !self.threads.contains_key(id))
                .map(|(_, thread)| thread);
            let (own_ns, kernel_ns) = (of(Owner::Side), of(Owner::Kernel));
            let lab_ns =
                of(Owner::Guest) + beside.filter(here).map(|thread| thread.run_ns).sum::<u64>();
            let busy_ns = self.ns.saturating_sub(idle_ns + stolen_ns);
            let unexplained_ns = busy_ns.saturating_sub(own_ns + kernel_ns + lab_ns);

            // A thread that has moved or ended does not tell where it ran, so it is believed only as far as the CPU
            // has busy time to explain.
            let (mut stayed_ns, mut others) = (0, Vec::new());
            for (_, (thread, earlier)) in
                self.others.iter().filter(|(id, _)| !other_side.contains_key(id))
            {
                if here(&thread) || earlier.0 == cpu {
                    others.push((thread.name.clone(), thread.run_ns));
                    stayed_ns += if thread.cpu == *earlier { thread.run_ns } else { 0 };
                }
            }
            others.extend((self.others_ended_ns > 0).then(|| (ENDED.into(), self.others_ended_ns)));
            others.sort_by_key(|other| std::cmp::Reverse(other.1));
            let mut foreign_ns =
                others.iter().map(|other| other.1).sum::<u64>().min(unexplained_ns);
            // The kernel may only sample idle time, at its tick. With paced traffic, a CPU that was 13% busy has read
            // anything from 10% to 99%. So that count is believed only of a CPU that threads kept from sleeping.
            let has_slept = own_ns + kernel_ns + lab_ns + stayed_ns + stolen_ns < self.ns / 10 * 9;
            if has_slept {
                foreign_ns = foreign_ns
                    .max(stayed_ns.min(self.ns.saturating_sub(own_ns + kernel_ns + lab_ns)));
            }
            foreign_ns = foreign_ns.min(self.others_ns.get(&cpu).copied().unwrap_or(u64::MAX));
            others.truncate(if foreign_ns > 0 { NAMED } else { 0 });
            let mut load = CpuLoad {
                cpu,
                window_ns: self.ns,
                own_ns,
                kernel_ns,
                lab_ns,
                foreign_ns,
                others,
                stolen_ns,
                ..CpuLoad::default()
            };
            if !has_slept {
                load.close(busy_ns);
            }
            load
        };
        self.cpus.iter().map(load).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use procfs::CurrentSI;

    use super::*;

    fn thread(name: &str, run_ns: u64, owner: Owner) -> ThreadTime {
        ThreadTime { name: name.into(), cpu: CpuId(1), run_ns, wait_ns: 0, owner }
    }

    /// 1100 ns, in two slices, in which a receive thread and a poller shared CPU 1.
    pub fn window(idle_ns: u64, poller_run_ns: u64) -> Window {
        let reading = |at_ns, napi, pmd, idle_ns| CpuTimes {
            at_ns,
            threads: [
                (1, thread("napi/d0", napi, Owner::Kernel)),
                (2, thread("pmd-c01", pmd, Owner::Side)),
            ]
            .into(),
            cpus: [(1, CpuTime { idle_ns, stolen_ns: 0 })].into(),
            real_time_share: Some(0.95),
            cores: None,
        };
        let mut window = Window::default();
        window.add(&reading(50, 7, 7, 9), &reading(550, 57, 7, 9 + idle_ns));
        window.add(&reading(9000, 999, 999, 999), &reading(9600, 1149, 999 + poller_run_ns, 999));
        window
    }

    fn census(window: &Window) -> Census {
        Census { threads: window.threads.clone(), ..Census::default() }
    }

    #[test]
    fn a_thread_that_ended_is_charged_only_what_it_used_in_the_trial() {
        let mut window = window(0, 0);
        let (mut before, mut after) = (census(&window), census(&window));
        before.threads.get_mut(&2).unwrap().run_ns = 70_000_000;
        after.threads.remove(&2);
        (before.ended_ns, after.ended_ns) = (10_000_000, 100_000_000);
        window.close(&before, &after, &[]);
        assert_eq!(window.runs().map(|run| run.1).collect::<Vec<_>>(), [20_000_000, 200]);
    }

    #[test]
    fn a_helper_does_not_make_its_cpu_the_tester_s() {
        let mut window = window(0, 5);
        window.threads.remove(&1);
        let cores = Cores::read(
            &procfs::KernelStats::current()
                .unwrap()
                .cpu_time
                .into_iter()
                .enumerate()
                .collect::<Vec<_>>(),
            &[],
        );
        window.all_cores.get_or_insert_default().add(&cores, &cores);
        window.close(&census(&window), &census(&window), &[CpuId(0)]);
        assert!(window.loads(None).is_empty());
    }

    #[test]
    fn a_wait_for_the_lab_s_own_threads_is_not_time_taken() {
        let mut window = window(0, 700);
        let mut taken = |wait_ns| {
            window.threads.get_mut(&2).unwrap().wait_ns = wait_ns;
            window.taken_ns(&Window::default())
        };
        assert_eq!([taken(200), taken(350)], [0, 150]);
    }

    #[test]
    fn the_idle_time_of_a_cpu_that_slept_is_not_believed() {
        assert_eq!(window(0, 100).loads(None)[0].busy_ns, None);
    }

    #[test]
    fn busy_time_is_ours_or_the_kernel_s_or_named_or_left_over() {
        let mut window = window(20, 700);
        let (before, mut after) = (census(&window), census(&window));
        after.threads.insert(9, thread("cron", 120, Owner::Other));
        after
            .threads
            .insert(10, ThreadTime { cpu: CpuId(2), ..thread("elsewhere", 999, Owner::Other) });
        window.close(&before, &after, &[]);
        let [load] = &window.loads(None)[..] else { panic!("it used one CPU") };
        assert_eq!(
            [load.busy_ns.unwrap(), load.own_ns, load.kernel_ns, load.foreign_ns],
            [1080, 700, 200, 120]
        );
        assert_eq!((load.left_over_ns, &load.others[..]), (Some(60), &[("cron".into(), 120)][..]));
    }
}
