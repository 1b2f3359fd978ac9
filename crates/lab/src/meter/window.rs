//! What a side, and everything else, used of the CPUs between two readings.

use std::collections::BTreeMap;

use hopbench_model::cpus::CpuId;
use hopbench_model::results::{CoreUse, CpuLoad, CpuUse, SOFTIRQ, ThreadUse};
use serde::Serialize;

use super::cpu::{CpuTime, CpuTimes, ThreadTime};

/// By default the kernel stops a real-time thread for the last 5% of each such period.
const THROTTLING_PERIOD_NS: u64 = 1_000_000_000;

/// Stands for the threads and processes that ended between the readings.
const ENDED: &str = "(ended)";
/// The time of a child that has ended is read in such steps.
const ENDED_RESOLUTION_NS: u64 = 10_000_000;

/// Two readings of one side, which enclose a trial's traffic.
#[derive(Debug, Serialize)]
pub struct Window {
    before: CpuTimes,
    after: CpuTimes,
    /// What all the host's processes used.
    all_processes_ns: u64,
    /// On the nic wire: the CPUs that did the side's work.
    #[serde(skip)]
    cores: Vec<CoreUse>,
}

impl Window {
    pub fn between(mut before: CpuTimes, mut after: CpuTimes) -> Window {
        // Process by process, since a kernel thread that exits takes its time out of any total.
        let earlier: BTreeMap<i32, u64> =
            std::mem::take(&mut before.processes_ns).into_iter().collect();
        let rise =
            |(pid, ns): (i32, u64)| ns.saturating_sub(earlier.get(&pid).copied().unwrap_or(0));
        let all_processes_ns = std::mem::take(&mut after.processes_ns).into_iter().map(rise).sum();
        if let Some((earlier, later)) = before.ended_ns.zip(after.ended_ns) {
            // What they had used before the window has moved into that count too.
            let gone = before.threads.iter().filter(|(id, _)| !after.threads.contains_key(id));
            let run_ns =
                later.saturating_sub(earlier + gone.map(|(_, thread)| thread.run_ns).sum::<u64>());
            let beside =
                after.threads.values().next().cloned().filter(|_| run_ns >= ENDED_RESOLUTION_NS);
            after.threads.extend(
                beside.map(|other| (0, ThreadTime { name: ENDED.into(), run_ns, ..other })),
            );
        }
        let mut window = Window { before, after, all_processes_ns, cores: Vec::new() };
        if let Some((earlier, later)) = window.before.cores.take().zip(window.after.cores.take()) {
            let has_run = |cpu| {
                window.runs().any(|(thread, ns)| thread.cpu.0 == cpu && ns > 0 && !thread.is_guest)
            };
            let cores = later.since(&earlier, has_run);
            let threads = &window.after.threads;
            let is_used = |cpu: &usize| {
                cores.iter().any(|core| core.cpu == *cpu)
                    || threads.values().any(|thread| thread.cpu.0 == *cpu)
            };
            window.after.cpus.retain(|cpu, _| is_used(cpu));
            window.before.cpus.retain(|cpu, _| is_used(cpu));
            window.cores = cores;
        }
        window
    }

    /// The share of the time for which the busiest thread ran.
    pub fn busiest_share(&self) -> f64 {
        self.runs().map(|run| run.1).max().unwrap_or(0) as f64 / self.ns() as f64
    }

    /// How long the busiest of the side's CPUs was not idle, whoever kept it busy.
    pub fn busiest_cpu_ns(&self) -> u64 {
        let idle = |(cpu, after): (_, &CpuTime)| {
            Some(after.idle_ns.saturating_sub(self.before.cpus.get(cpu)?.idle_ns))
        };
        self.ns().saturating_sub(self.after.cpus.iter().filter_map(idle).min().unwrap_or(u64::MAX))
    }

    /// Whether the side's NICs interrupted that CPU.
    pub fn was_interrupted_on(&self, cpu: usize) -> bool {
        self.cores.iter().any(|core| core.cpu == cpu && core.interrupts > 0)
    }

    fn ns(&self) -> u64 {
        self.after.at_ns - self.before.at_ns
    }

    /// Each thread, with the time for which it ran.
    fn runs(&self) -> impl Iterator<Item = (&ThreadTime, u64)> {
        self.after.threads.iter().map(|(id, after)| {
            let before = self.before.threads.get(id).map_or(0, |before| before.run_ns);
            (after, after.run_ns.saturating_sub(before))
        })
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
        self.runs().filter(|&(thread, run_ns)| thread.is_guest && run_ns > 0).map(used).collect()
    }

    /// What the side used for traffic that lasted `traffic_ns`.
    ///
    /// On each CPU, the poller is the busiest thread that has `poller_name` in its own. It is
    /// charged what `busy_ns` has for that CPU, or without that all of its time.
    pub fn cpu_use(
        &self,
        traffic_ns: u64,
        poller_name: Option<&str>,
        busy_ns: &BTreeMap<usize, u64>,
    ) -> CpuUse {
        let may_poll = |thread: &ThreadTime| {
            let is_own =
                !thread.is_guest && thread.name != ENDED && !thread.name.starts_with("napi/");
            is_own && poller_name.is_some_and(|name| thread.name.contains(name))
        };
        let polls = |thread: &ThreadTime| {
            let rivals =
                self.runs().filter(|(other, _)| may_poll(other) && other.cpu == thread.cpu);
            rivals.max_by_key(|run| run.1).is_some_and(|(busiest, _)| std::ptr::eq(busiest, thread))
        };
        let is_counted =
            self.runs().any(|(thread, _)| polls(thread) && busy_ns.contains_key(&thread.cpu.0));
        let mut used =
            CpuUse { poller_counted: poller_name.map(|_| is_counted), ..CpuUse::default() };
        let mut occupied_ns = 0;

        for (thread, run_ns) in self
            .runs()
            .filter(|&(thread, run_ns)| polls(thread) || (run_ns > 0 && !thread.is_guest))
        {
            let poller_busy_ns = busy_ns.get(&thread.cpu.0).copied();
            let (mut during_ns, mut busy_ns) = (run_ns, run_ns);
            if polls(thread) {
                // Before and after the traffic, it spins with the CPU to itself.
                during_ns = run_ns.saturating_sub(self.ns().saturating_sub(traffic_ns));
                // It counts by the clock, so when another thread pre-empts it in a busy turn, that
                // time is charged to both. Nothing tells how often that happens.
                let beside =
                    self.runs().filter(|(other, _)| !polls(other) && other.cpu == thread.cpu);
                let beside_ns: u64 = beside.map(|run| run.1).sum();
                let most_ns = self.ns().saturating_sub(beside_ns);
                // Its cycles leave out the time for which it sleeps, if it is set to.
                let awake = (run_ns + beside_ns) as f64 / self.ns() as f64;
                let scaled = |ns: u64| if awake < 0.9 { (ns as f64 * awake) as u64 } else { ns };
                busy_ns = poller_busy_ns.map_or(during_ns, |busy_ns| scaled(busy_ns).min(most_ns));
                used.doubtful_ns += poller_busy_ns.map_or(busy_ns, |_| busy_ns.min(beside_ns));
            } else {
                let share = run_ns as f64 / traffic_ns as f64;
                used.throttled |= self.after.real_time_share.is_some_and(|allowed| {
                    traffic_ns >= THROTTLING_PERIOD_NS && (share - allowed).abs() < 0.01
                });
            }
            occupied_ns += during_ns;
            used.busy_ns += busy_ns;
            let (name, CpuId(cpu)) = (thread.name.clone(), thread.cpu);
            used.threads.push(ThreadUse { name, cpu, polls: polls(thread), run_ns, busy_ns });
        }
        for core in self.cores.iter().filter(|core| core.interrupts > 0) {
            let own = || used.threads.iter().filter(|thread| thread.cpu == core.cpu);
            let busy_ns = match own().find(|thread| thread.polls) {
                // As when a thread pre-empts it.
                Some(poller) => {
                    used.doubtful_ns += core.softirq_ns.min(poller.busy_ns);
                    core.softirq_ns
                }
                // What interrupted a thread is in that thread's time already.
                None => {
                    let sampled_ns = core.user_ns + core.system_ns + core.softirq_ns;
                    let beyond_ns =
                        sampled_ns.saturating_sub(own().map(|thread| thread.run_ns).sum());
                    occupied_ns += core.softirq_ns.min(beyond_ns);
                    core.softirq_ns.min(beyond_ns)
                }
            };
            used.busy_ns += busy_ns;
            used.threads.push(ThreadUse {
                name: SOFTIRQ.into(),
                cpu: core.cpu,
                polls: false,
                run_ns: busy_ns,
                busy_ns,
            });
        }
        used.cores = self.cores.clone();
        let most = 100.0 * self.after.cpus.len() as f64;
        CpuUse { percent: (100.0 * occupied_ns as f64 / traffic_ns as f64).min(most), ..used }
    }

    /// What else took time on this side's CPUs. The threads of `other_side`, if that is on the same host, are the lab's too.
    ///
    /// A CPU's idle time says where the time went, but it too can alias: a quiet CPU has read 73%
    /// busy. So no more is believed than other processes really used on the whole host.
    pub fn loads(&self, other_side: Option<&Window>) -> Vec<CpuLoad> {
        let runs = || self.runs().chain(other_side.into_iter().flat_map(Window::runs));
        let others_ns = self.all_processes_ns.saturating_sub(runs().map(|run| run.1).sum());
        let load = |(&cpu, after): (&usize, &CpuTime)| {
            let before = self.before.cpus.get(&cpu)?;
            let ours: u64 = runs().filter(|(thread, _)| thread.cpu.0 == cpu).map(|run| run.1).sum();
            let stolen_ns = after.stolen_ns.saturating_sub(before.stolen_ns);
            let explained = after.idle_ns.saturating_sub(before.idle_ns) + stolen_ns + ours;
            let foreign_ns = self.ns().saturating_sub(explained).min(others_ns);
            Some(CpuLoad { cpu, window_ns: self.ns(), foreign_ns, stolen_ns, on_dut: false })
        };
        self.after.cpus.iter().filter_map(load).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1100 ns in which a receive thread and a poller shared CPU 1.
    fn window(idle_ns: u64, poller_run_ns: u64) -> Window {
        let reading = |at_ns, napi, pmd, idle_ns| {
            let thread = |name: &str, run_ns| ThreadTime {
                name: name.into(),
                cpu: CpuId(1),
                run_ns,
                is_guest: false,
            };
            CpuTimes {
                at_ns,
                threads: [(1, thread("napi/d0", napi)), (2, thread("pmd-c01", pmd))].into(),
                cpus: [(1, CpuTime { idle_ns, stolen_ns: 0 })].into(),
                // A process with a long past exits meanwhile.
                processes_ns: if at_ns < 100 {
                    vec![(3, at_ns), (4, 9999)]
                } else {
                    vec![(3, at_ns)]
                },
                real_time_share: Some(0.95),
                ended_ns: None,
                cores: None,
            }
        };
        Window::between(reading(50, 7, 7, 9), reading(1150, 207, 7 + poller_run_ns, 9 + idle_ns))
    }

    #[test]
    fn a_poller_costs_its_busy_time_but_occupies_its_core() {
        let used = window(0, 900).cpu_use(1000, Some("pmd"), &[(1, 300)].into());
        assert_eq!((used.busy_ns, used.percent, used.poller_counted), (500, 100.0, Some(true)));
    }

    #[test]
    fn time_may_be_counted_twice_only_on_a_shared_cpu() {
        let mut window = window(0, 900);
        assert_eq!(window.cpu_use(1000, Some("pmd"), &[(1, 300)].into()).doubtful_ns, 200);
        window.after.threads.get_mut(&1).unwrap().cpu = CpuId(2);
        assert_eq!(window.cpu_use(1000, Some("pmd"), &[(1, 300)].into()).doubtful_ns, 0);
    }

    #[test]
    fn a_poller_is_found_without_a_name_and_one_that_is_not_found_is_not_counted() {
        let used = |name| window(0, 900).cpu_use(1000, Some(name), &[(1, 300)].into());
        assert_eq!((used("").busy_ns, used("").poller_counted), (500, Some(true)));
        assert_eq!(used("worker").poller_counted, Some(false));
    }

    #[test]
    fn a_poller_is_not_charged_for_its_sleep() {
        assert_eq!(
            window(0, 350).cpu_use(1000, Some("pmd"), &[(1, 300)].into()).busy_ns,
            200 + 150
        );
    }

    #[test]
    fn a_thread_that_ended_is_charged_only_what_it_used_in_the_window() {
        let Window { mut before, mut after, .. } = window(0, 0);
        before.threads.get_mut(&2).unwrap().run_ns = 70_000_000;
        after.threads.remove(&2);
        (before.ended_ns, after.ended_ns) = (Some(10_000_000), Some(100_000_000));
        assert_eq!(
            Window::between(before, after).cpu_use(1000, None, &[].into()).busy_ns,
            20_000_200
        );
    }

    #[test]
    fn softirq_time_is_added_once_and_is_in_doubt_beside_a_poller() {
        let mut window = window(0, 300);
        window.after.threads.remove(&1);
        let core = CoreUse { cpu: 1, interrupts: 9, user_ns: 200, system_ns: 0, softirq_ns: 250 };
        window.cores = vec![core];
        assert_eq!(window.cpu_use(1000, None, &[].into()).busy_ns, 450);
        window.after.threads.get_mut(&2).unwrap().run_ns = 1107;
        let polled = window.cpu_use(1000, Some("pmd"), &[(1, 400)].into());
        assert_eq!((polled.busy_ns, polled.doubtful_ns), (650, 250));
    }

    #[test]
    fn a_guest_is_not_charged_to_the_datapath() {
        let mut window = window(0, 900);
        window.after = window.after.with_guests(&[2]);
        assert_eq!(window.cpu_use(1000, Some("pmd"), &[].into()).busy_ns, 200);
    }

    #[test]
    fn a_thread_that_ran_for_just_its_allowance_was_throttled() {
        let throttled = |run_ns| {
            let mut window = window(0, 0);
            window.after.threads.get_mut(&1).unwrap().run_ns = run_ns;
            window.cpu_use(2_000_000_000, None, &[].into()).throttled
        };
        assert_eq!(
            [1_000_000_000, 1_900_000_000, 1_990_000_000].map(throttled),
            [false, true, false]
        );
    }

    #[test]
    fn a_poller_without_counters_is_charged_all_its_time() {
        let used = window(0, 900).cpu_use(1000, Some("pmd"), &[].into());
        assert_eq!((used.busy_ns, used.poller_counted), (1000, Some(false)));
    }

    #[test]
    fn time_that_is_neither_idle_nor_ours_is_foreign() {
        let mut window = window(500, 100);
        assert_eq!(window.loads(None)[0].foreign_ns, 300);

        // No process but ours ran, so the idle time is wrong.
        window.all_processes_ns = 300;
        assert_eq!(window.loads(None)[0].foreign_ns, 0);
    }
}
