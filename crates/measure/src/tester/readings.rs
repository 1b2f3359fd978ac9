//! The readings of the meters round a trial, and what they say of the datapath.

use hopbench_host::other_runs;
use hopbench_lab::Lab;
use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::meter::{Census, CpuTimes, DatapathCounters, Owner, Window, serves};
use hopbench_lab::step::Place;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::placement::Placement;
use hopbench_model::plan::GuestApp;
use hopbench_model::results::{
    CoreUse, CpuLoad, GuestUse, OvsUse, Surroundings, TesterUse, ThreadUse, Trial,
};
use serde::Serialize;

use super::pause_watch::watched;

/// The readings from which a trial's figures were computed.
#[derive(Serialize)]
pub struct RawCounters {
    pub(super) before: DatapathCounters,
    pub(super) after: DatapathCounters,
    pub(super) datapath_cpu: Window,
    pub(super) tester_cpu: Window,
    /// The pauses that were seen while the tester did not spin.
    #[serde(skip)]
    pub(super) pauses: TesterUse,
    /// Each delay in nanoseconds, with its number of frames.
    pub(super) latency_histogram: Option<Vec<(u64, u64)>>,
}

/// The meters of a trial that has begun. Counters and censuses are costly, and are read once at each end. Both sides'
/// CPU times are read round each slice.
pub(super) struct Meters {
    pub before: DatapathCounters,
    /// The datapath's, and the tester's.
    censuses: [Census; 2],
    windows: [Window; 2],
    tester_threads: Vec<(i32, Owner)>,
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
            before,
            tester_threads: censuses[1].of_lab(),
            censuses,
            windows: Default::default(),
        })
    }

    fn tester_times(&self, lab: &Lab) -> Result<CpuTimes> {
        let interrupts = lab.blueprint.nics().map(|nics| {
            [Place::Near, Place::Far].map(|place| nics.interrupts(place, lab.node(place))).concat()
        });
        CpuTimes::read(&self.tester_threads, interrupts.as_deref())
    }

    /// Does `work` between readings of the CPU times.
    pub fn slice<T>(
        &mut self,
        lab: &mut Lab,
        work: impl FnOnce(&mut Lab) -> Result<T>,
    ) -> Result<T> {
        let (datapath, tester) = (lab.side.cpu_times()?, self.tester_times(lab)?);
        let outcome = work(lab)?;
        let tester_after = self.tester_times(lab)?;
        self.windows[0].add(&datapath, &lab.side.cpu_times()?);
        self.windows[1].add(&tester, &tester_after);
        Ok(outcome)
    }

    /// Takes the closing censuses. The tester has used `tester_cpus`.
    pub fn end_slices(&mut self, lab: &mut Lab, tester_cpus: &[CpuId]) -> Result<()> {
        self.windows[0].close(&self.censuses[0], &lab.side.census()?, &[]);
        self.windows[1].close(&self.censuses[1], &tester_census(lab)?, tester_cpus);
        Ok(())
    }

    pub fn finish(self, after: DatapathCounters) -> RawCounters {
        let Meters { before, windows: [datapath_cpu, tester_cpu], .. } = self;
        RawCounters {
            before,
            after,
            datapath_cpu,
            tester_cpu,
            pauses: TesterUse::default(),
            latency_histogram: None,
        }
    }
}

/// What a lab's plan and its host say, whatever the trial.
fn surroundings(lab: &Blueprint) -> Surroundings {
    let shared_core =
        |placement: &Placement| placement.shared_core(lab.topology, lab.tuning.pmd_cores);
    let without_guests = Placement { guests: Vec::new(), ..lab.placement.clone() };
    Surroundings {
        datapath_cpus: lab.placement.datapath.all().iter().map(|cpu| cpu.0).collect(),
        shared_core: shared_core(&lab.placement),
        only_sleeping_guest_shares: lab.vm().is_some_and(|vm| vm.app != GuestApp::Testpmd)
            && shared_core(&without_guests).is_none(),
        other_run: other_runs::all().first().map(|run| run.pid),
        pausing_port: lab.nics().and_then(|nics| nics.pausing_port()),
        ..Surroundings::default()
    }
}

impl RawCounters {
    /// Does `work` as one slice, for traffic that the tester does not count frame by frame.
    pub(super) fn round<T>(
        lab: &mut Lab,
        work: impl FnOnce(&mut Lab) -> Result<T>,
    ) -> Result<(T, Self)> {
        let before = lab.counters()?;
        let mut meters = Meters::begin(lab, before)?;
        let (outcome, pauses) = watched(|| meters.slice(lab, work));
        let outcome = outcome?;
        let cpus = &lab.blueprint.placement.tester;
        meters.end_slices(lab, &[cpus.first(), cpus.last()])?;
        Ok((outcome, RawCounters { pauses, ..meters.finish(lab.counters()?) }))
    }

    pub(super) fn passed(&self) -> Option<[u64; 2]> {
        let (before, after) = self.before.passed.zip(self.after.passed)?;
        Some([0, 1].map(|way| after[way].wrapping_sub(before[way])))
    }

    /// A trial with what the meters tell, of traffic that lasted that long.
    pub(super) fn trial(&self, lab: &Lab, duration_ns: u64) -> Trial {
        let RawCounters { before, after, datapath_cpu, tester_cpu, .. } = self;
        let mut cpu =
            datapath_cpu.cpu_use(duration_ns, lab.poller_name, &after.busy_ns_since(before));
        if let run_ns @ 1.. = after.tap_writing_ns - before.tap_writing_ns {
            let on = lab.blueprint.placement.tester.first().0;
            cpu.threads.push(ThreadUse {
                name: "(tap writes)".into(),
                cpu: on,
                polls: false,
                run_ns,
                busy_ns: run_ns,
            });
            cpu.busy_ns += run_ns;
            cpu.percent += 100.0 * run_ns as f64 / duration_ns as f64;
        }
        let placement = &lab.blueprint.placement;
        // A spinner would get nothing of a CPU that a worker has, and be charged for the tester's interrupts.
        let is_shared = |core: &CoreUse| {
            let is_testers = placement.tester.all().contains(&CpuId(core.cpu));
            core.interrupts > 0 && (is_testers || tester_cpu.was_interrupted_on(core.cpu))
        };
        if !placement.is_apart && cpu.cores.iter().any(is_shared) {
            cpu.cores.clear();
        }
        let beside = |other| (!placement.is_apart).then_some(other);
        let far = datapath_cpu.loads(beside(tester_cpu)).into_iter().map(|load| CpuLoad {
            of_datapath: true,
            on_dut: placement.is_apart,
            ..load
        });
        let ovs = before.ovs.as_ref().zip(after.ovs.as_ref());
        Trial {
            duration_ns,
            tester: self.pauses,
            surroundings: Surroundings {
                rps_cpus: after.rps_cpus.clone(),
                processes_changed: datapath_cpu.processes_changed,
                was_stopped: after.stops > before.stops,
                ..surroundings(&lab.blueprint)
            },
            ovs: ovs.map(|(before, after)| OvsUse::between(before, after, &cpu, duration_ns)),
            cpu,
            loads: tester_cpu.loads(beside(datapath_cpu)).into_iter().chain(far).collect(),
            memory_bytes: after.memory_bytes,
            guests: (!after.guests_received.is_empty()).then(|| GuestUse {
                received: after
                    .guests_received
                    .iter()
                    .zip(&before.guests_received)
                    .map(|(now, then)| now - then)
                    .collect(),
                threads: datapath_cpu.guest_threads(),
            }),
            ..Trial::default()
        }
    }
}
