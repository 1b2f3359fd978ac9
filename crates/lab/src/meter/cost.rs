//! What a side's threads cost in a window.

use std::collections::BTreeMap;

use hopbench_model::cpus::CpuId;
use hopbench_model::results::{CpuUse, SOFTIRQ, ThreadUse};

use super::cpu::{Owner, ThreadTime};
use super::window::{ENDED, Window};

/// By default the kernel stops a real-time thread for the last 5% of each such period.
const THROTTLING_PERIOD_NS: u64 = 1_000_000_000;

impl Window {
    /// What the side used for traffic that lasted `traffic_ns`.
    ///
    /// On each CPU, the poller is the busiest thread that has `poller_name` in its own. It is
    /// charged what `busy_ns` has for that CPU, or without that all of its time. `alone_ns` has what the same frames
    /// took it when it had its CPU to itself.
    pub fn cpu_use(
        &self,
        traffic_ns: u64,
        poller_name: Option<&str>,
        busy_ns: &BTreeMap<usize, u64>,
        alone_ns: &BTreeMap<usize, u64>,
    ) -> CpuUse {
        let may_poll = |thread: &ThreadTime| {
            let is_own = thread.owner == Owner::Side && thread.name != ENDED;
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

        for (thread, run_ns) in self.runs().filter(|&(thread, run_ns)| {
            polls(thread) || (run_ns > 0 && thread.owner != Owner::Guest)
        }) {
            let poller_busy_ns = busy_ns.get(&thread.cpu.0).copied();
            let (mut during_ns, mut busy_ns) = (run_ns, run_ns);
            if polls(thread) {
                // Before and after the traffic, it spins with the CPU to itself.
                during_ns = run_ns.saturating_sub(self.ns.saturating_sub(traffic_ns));
                // It counts by the clock, so when another thread pre-empts it in a busy turn, that
                // time is charged to both. Only its time alone tells how much that is.
                let beside =
                    self.runs().filter(|(other, _)| !polls(other) && other.cpu == thread.cpu);
                let beside_ns: u64 = beside.map(|run| run.1).sum();
                let most_ns = self.ns.saturating_sub(beside_ns);
                busy_ns = poller_busy_ns.map_or(during_ns, |busy_ns| busy_ns.min(most_ns));
                let doubtful_ns = poller_busy_ns.map_or(busy_ns, |_| busy_ns.min(beside_ns));
                match alone_ns.get(&thread.cpu.0) {
                    Some(&ns) => busy_ns = ns.clamp(busy_ns - doubtful_ns, busy_ns),
                    None => used.doubtful_ns += doubtful_ns,
                }
            } else {
                let share = run_ns as f64 / traffic_ns as f64;
                used.throttled |= self.real_time_share.is_some_and(|allowed| {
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
        let most = 100.0 * self.cpus.len() as f64;
        CpuUse { percent: (100.0 * occupied_ns as f64 / traffic_ns as f64).min(most), ..used }
    }
}

#[cfg(test)]
mod tests {
    use hopbench_model::results::CoreUse;

    use super::*;
    use crate::meter::window::tests::window;

    #[test]
    fn a_poller_costs_its_busy_time_but_occupies_its_core() {
        let used = window(0, 900).cpu_use(1000, Some("pmd"), &[(1, 300)].into(), &[].into());
        assert_eq!((used.busy_ns, used.percent, used.poller_counted), (500, 100.0, Some(true)));
    }

    #[test]
    fn time_may_be_counted_twice_only_on_a_shared_cpu() {
        let mut window = window(0, 900);
        assert_eq!(
            window.cpu_use(1000, Some("pmd"), &[(1, 300)].into(), &[].into()).doubtful_ns,
            200
        );
        window.threads.get_mut(&1).unwrap().cpu = CpuId(2);
        assert_eq!(
            window.cpu_use(1000, Some("pmd"), &[(1, 300)].into(), &[].into()).doubtful_ns,
            0
        );
    }

    #[test]
    fn a_poller_s_time_alone_takes_the_doubt_away_and_stays_within_it() {
        let used = |alone| {
            let used =
                window(0, 900).cpu_use(1000, Some("pmd"), &[(1, 300)].into(), &[(1, alone)].into());
            (used.busy_ns, used.doubtful_ns)
        };
        assert_eq!([used(220), used(50), used(400)], [(420, 0), (300, 0), (500, 0)]);
    }

    #[test]
    fn a_poller_is_found_without_a_name_and_one_that_is_not_found_is_not_counted() {
        let used = |name| window(0, 900).cpu_use(1000, Some(name), &[(1, 300)].into(), &[].into());
        assert_eq!((used("").busy_ns, used("").poller_counted), (500, Some(true)));
        assert_eq!(used("worker").poller_counted, Some(false));
    }

    #[test]
    fn softirq_time_is_added_once_and_is_in_doubt_beside_a_poller() {
        let mut window = window(0, 300);
        window.threads.remove(&1);
        let core = CoreUse { cpu: 1, interrupts: 9, user_ns: 200, system_ns: 0, softirq_ns: 250 };
        window.cores = vec![core];
        assert_eq!(window.cpu_use(1000, None, &[].into(), &[].into()).busy_ns, 450);
        window.threads.get_mut(&2).unwrap().run_ns = 1100;
        let polled = window.cpu_use(1000, Some("pmd"), &[(1, 400)].into(), &[].into());
        assert_eq!((polled.busy_ns, polled.doubtful_ns), (650, 250));
    }

    #[test]
    fn a_guest_is_not_charged_to_the_datapath() {
        let mut window = window(0, 900);
        window.threads.get_mut(&2).unwrap().owner = Owner::Guest;
        assert_eq!(window.cpu_use(1000, Some("pmd"), &[].into(), &[].into()).busy_ns, 200);
    }

    #[test]
    fn a_thread_that_ran_for_just_its_allowance_was_throttled() {
        let throttled = |run_ns| {
            let mut window = window(0, 0);
            window.threads.get_mut(&1).unwrap().run_ns = run_ns;
            window.cpu_use(2_000_000_000, None, &[].into(), &[].into()).throttled
        };
        assert_eq!(
            [1_000_000_000, 1_900_000_000, 1_990_000_000].map(throttled),
            [false, true, false]
        );
    }

    #[test]
    fn a_poller_without_counters_is_charged_all_its_time() {
        let used = window(0, 900).cpu_use(1000, Some("pmd"), &[].into(), &[].into());
        assert_eq!((used.busy_ns, used.poller_counted), (1000, Some(false)));
    }
}
