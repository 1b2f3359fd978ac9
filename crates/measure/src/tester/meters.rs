//! The meters of a trial that has begun. Counters and censuses are costly, and are read once at each end. CPU times are
//! read round each slice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::{
    Busy, Census, CpuTimes, DatapathCounters, Owner, Pollers, Window, busy_ns_between, serves,
};
use hopbench_lab::step::Place;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::results::TesterUse;

use super::RawCounters;

/// A CPU that was taken away for less than this has not spoilt a slice.
const TAKEN_NS: u64 = 1_000_000;

pub(super) struct Meters {
    pub before: DatapathCounters,
    /// The datapath's, and the tester's.
    censuses: [Census; 2],
    windows: [Window; 2],
    began: Instant,
    tester_threads: Vec<(i32, Owner)>,
    /// As they were last read.
    pollers: Pollers,
    pollers_read: Instant,
    poller_ns: BTreeMap<usize, u64>,
}

/// The readings round one slice.
pub(super) struct Slice {
    /// Before and after, of the datapath and of the tester.
    times: [[CpuTimes; 2]; 2],
    /// What lies between each two.
    windows: [Window; 2],
    /// Others' work on each of the lab's CPUs, where that can be measured.
    others_ns: BTreeMap<usize, u64>,
    /// Since the pollers were last read.
    poller_ns: BTreeMap<usize, u64>,
    pollers_read_ago: Duration,
}

impl Slice {
    /// Whether the machine took a CPU away, or shared it. That is judged by the scheduler's accounts and the tester's clock, and never
    /// by what the slice measured.
    pub fn was_disturbed(&self, tester: &TesterUse) -> bool {
        let [datapath, own] = &self.windows;
        // A poller that counts more time than has passed was kept from ending the poll in which it was frozen.
        // The kernel's work for the tester also keeps the tester from its clock.
        self.poller_ns.values().any(|&ns| Duration::from_nanos(ns) > self.pollers_read_ago)
            || datapath.taken_ns(own).max(own.taken_ns(datapath)) >= TAKEN_NS
            || self.others_ns.values().any(|&ns| ns >= TAKEN_NS)
            || tester.paused_ns > own.kernel_ns()
            || (tester.paused_ns > 0 && tester.off_cpu_ns >= own.kernel_ns() + TAKEN_NS)
    }
}

fn tester_census(lab: &Lab) -> Result<Census> {
    let own = std::process::id() as i32;
    let receiving: Vec<i32> =
        [&lab.near, &lab.far].into_iter().flat_map(|node| node.napi_threads()).collect();
    Census::take(|process| match process.pid {
        pid if pid == own => Owner::Side,
        pid if receiving.contains(&pid)
            || serves(process, lab.blueprint.placement.tester.all()) =>
        {
            Owner::Kernel
        }
        _ if process.ppid == own => Owner::Hopbench,
        _ => Owner::Other,
    })
}

impl Meters {
    /// The counters are read first, as that makes work for a daemon.
    pub fn begin(lab: &mut Lab, before: DatapathCounters) -> Result<Meters> {
        let censuses = [lab.side.census()?, tester_census(lab)?];
        Ok(Meters {
            pollers: before.pollers.clone(),
            before,
            tester_threads: censuses[1].of_lab(),
            censuses,
            windows: Default::default(),
            began: Instant::now(),
            pollers_read: Instant::now(),
            poller_ns: BTreeMap::new(),
        })
    }

    /// Those of the lab and of hopbench.
    pub fn threads(&self) -> Vec<i32> {
        self.censuses.iter().flat_map(Census::own_threads).collect()
    }

    fn tester_times(&self, lab: &Lab) -> Result<CpuTimes> {
        let interrupts = lab.blueprint.nics().map(|nics| {
            [Place::Near, Place::Far].map(|place| nics.interrupts(place, lab.node(place))).concat()
        });
        CpuTimes::read(&self.tester_threads, interrupts.as_deref())
    }

    /// Begins a turn. A poller that was frozen in a poll would count all that time as busy if the poll then found
    /// frames, so it is given time to end the poll, and its count so far is put aside.
    pub fn resume(&mut self, lab: &mut Lab) -> Result<()> {
        if !self.pollers.is_empty() && lab.blueprint.has_company {
            interrupt::sleep(Duration::from_millis(1))?;
            self.read_pollers(lab)?;
        }
        Ok(())
    }

    /// The busy time of each poller since this was last called.
    pub fn read_pollers(&mut self, lab: &mut Lab) -> Result<BTreeMap<usize, u64>> {
        if self.pollers.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.pollers_read = Instant::now();
        let before = std::mem::replace(&mut self.pollers, lab.side.pollers()?);
        Ok(busy_ns_between(&before, &self.pollers))
    }

    /// Does `work` between readings of the CPU times.
    pub fn read<T>(
        &mut self,
        lab: &mut Lab,
        work: impl FnOnce(&mut Lab) -> Result<T>,
    ) -> Result<(T, Slice)> {
        let (datapath, tester) = (lab.side.cpu_times()?, self.tester_times(lab)?);
        let (before, outcome, after) = (Busy::read(), work(lab)?, Busy::read());
        let tester = [tester, self.tester_times(lab)?];
        let times = [[datapath, lab.side.cpu_times()?], tester];
        let (last_read, poller_ns) = (self.pollers_read, self.read_pollers(lab)?);
        let windows = times.each_ref().map(|[before, after]| Window::between(before, after));
        let [datapath, own] = &windows;
        let others = |CpuId(cpu)| {
            Some((cpu, datapath.others_share_ns(own, cpu, after.since(&before, cpu)?)))
        };
        let others_ns = lab.cpus_of_threads().into_iter().filter_map(others).collect();
        Ok((
            outcome,
            Slice { times, windows, others_ns, poller_ns, pollers_read_ago: last_read.elapsed() },
        ))
    }

    /// Adds a slice to the trial. It had that `share` of the traffic since the pollers had last been read.
    pub fn keep(&mut self, slice: &Slice, share: f64) {
        for (window, [before, after]) in self.windows.iter_mut().zip(&slice.times) {
            window.add(before, after);
            for (&cpu, ns) in &slice.others_ns {
                *window.others_ns.entry(cpu).or_default() += ns;
            }
        }
        for (&cpu, &ns) in &slice.poller_ns {
            *self.poller_ns.entry(cpu).or_default() += (share * ns as f64) as u64;
        }
    }

    /// Takes the closing censuses. The tester has used `tester_cpus`. A trial in slices is given the threads of all
    /// the labs that it took turns with.
    pub fn end_slices(
        &mut self,
        lab: &mut Lab,
        tester_cpus: &[CpuId],
        company: Option<&BTreeSet<i32>>,
    ) -> Result<()> {
        let between_censuses = self.began.elapsed();
        // Each side takes the other's helpers for others, such as the threads that keep its CPUs awake.
        let alone: BTreeSet<i32> =
            self.threads().into_iter().filter(|_| !lab.blueprint.placement.is_apart).collect();
        let closing = [(lab.side.census()?, &[][..]), (tester_census(lab)?, tester_cpus)];
        for ((window, before), (mut after, cpus)) in
            self.windows.iter_mut().zip(&self.censuses).zip(closing)
        {
            after.forget(company.filter(|threads| !threads.is_empty()).unwrap_or(&alone));
            window.close(before, &after, cpus);
            company.iter().for_each(|_| window.thin_others(between_censuses));
        }
        Ok(())
    }

    pub fn finish(&mut self, after: DatapathCounters) -> RawCounters {
        let [datapath_cpu, tester_cpu] = std::mem::take(&mut self.windows);
        RawCounters {
            before: std::mem::take(&mut self.before),
            after,
            datapath_cpu,
            tester_cpu,
            poller_ns: std::mem::take(&mut self.poller_ns),
            poller_alone_ns: BTreeMap::new(),
            pauses: TesterUse::default(),
            latency_histogram: None,
        }
    }
}
