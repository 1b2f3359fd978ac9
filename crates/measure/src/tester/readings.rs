//! The readings of the meters round a trial, and what they say of the datapath.

use std::collections::BTreeMap;

use hopbench_host::other_runs;
use hopbench_lab::Lab;
use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::meter::{DatapathCounters, Window};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::placement::Placement;
use hopbench_model::plan::GuestApp;
use hopbench_model::results::{
    CoreUse, CpuLoad, GuestUse, OvsUse, Surroundings, TesterUse, ThreadUse, Trial,
};
use serde::Serialize;

use super::meters::Meters;
use super::pause_watch::watched;
use crate::profile::TAP_WRITES;

/// The readings from which a trial's figures were computed.
#[derive(Serialize)]
pub struct RawCounters {
    pub(super) before: DatapathCounters,
    pub(super) after: DatapathCounters,
    pub(super) datapath_cpu: Window,
    pub(super) tester_cpu: Window,
    /// The busy time of each poller in the slices that were kept, by its CPU.
    pub(super) poller_ns: BTreeMap<usize, u64>,
    /// What the same frames took it when it had its CPU to itself.
    pub(super) poller_alone_ns: BTreeMap<usize, u64>,
    /// The pauses that were seen while the tester did not spin.
    #[serde(skip)]
    pub(super) pauses: TesterUse,
    /// Each delay in nanoseconds, with its number of frames.
    pub(super) latency_histogram: Option<Vec<(u64, u64)>>,
}

/// What a lab's plan and its host say, whatever the trial.
pub(super) fn surroundings(lab: &Blueprint) -> Surroundings {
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
        let (outcome, pauses) = watched(|| meters.read(lab, work));
        let (outcome, slice) = outcome?;
        meters.keep(&slice, 1.0);
        let cpus = &lab.blueprint.placement.tester;
        meters.end_slices(lab, &[cpus.first(), cpus.last()], None)?;
        Ok((outcome, RawCounters { pauses, ..meters.finish(lab.counters()?) }))
    }

    /// A trial with what the meters tell, of traffic that lasted that long.
    pub(super) fn trial(&self, lab: &Lab, duration_ns: u64) -> Trial {
        let RawCounters { before, after, datapath_cpu, tester_cpu, .. } = self;
        let mut cpu = datapath_cpu.cpu_use(
            duration_ns,
            lab.poller_name,
            &self.poller_ns,
            &self.poller_alone_ns,
        );
        if let run_ns @ 1.. = after.tap_writing_ns - before.tap_writing_ns {
            let on = lab.blueprint.placement.tester.first().0;
            cpu.threads.push(ThreadUse {
                name: TAP_WRITES.into(),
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
            connections: after.table.zip(before.table).and_then(|(now, then)| now.since(then)),
            xdp_passed_percent: after.xdp_passes.zip(before.xdp_passes).map(
                |([got, passed], [then, passed_then])| {
                    100.0 * passed.saturating_sub(passed_then) as f64 / (got - then).max(1) as f64
                },
            ),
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
