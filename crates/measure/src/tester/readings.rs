//! The readings of the meters round a trial, and what they say of the datapath.

use hopbench_lab::Lab;
use hopbench_lab::meter::{CpuTimes, DatapathCounters, Window};
use hopbench_lab::step::Place;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::results::{CoreUse, CpuLoad, GuestUse, OvsUse, ThreadUse, Trial};
use serde::Serialize;

/// The readings from which a trial's figures were computed.
#[derive(Serialize)]
pub struct RawCounters {
    pub(super) before: DatapathCounters,
    pub(super) after: DatapathCounters,
    pub(super) datapath_cpu: Window,
    pub(super) tester_cpu: Window,
    /// Each delay in nanoseconds, with its number of frames.
    pub(super) latency_histogram: Option<Vec<(u64, u64)>>,
}

/// Both sides' CPU times as the traffic begins.
pub(super) struct CpuStart {
    datapath: CpuTimes,
    tester: CpuTimes,
}

fn tester_cpu_times(lab: &Lab) -> Result<CpuTimes> {
    let worker = rustix::thread::gettid().as_raw_pid();
    let receiving = [&lab.near, &lab.far].into_iter().flat_map(|node| node.napi_threads());
    let interrupts = lab.blueprint.nics().map(|nics| {
        [Place::Near, Place::Far].map(|place| nics.interrupts(place, lab.node(place))).concat()
    });
    CpuTimes::read(&receiving.chain([worker]).collect::<Vec<_>>(), interrupts.as_deref())
}

impl CpuStart {
    pub fn now(lab: &mut Lab) -> Result<CpuStart> {
        Ok(CpuStart { datapath: lab.side.cpu_times()?, tester: tester_cpu_times(lab)? })
    }

    /// The datapath's window, and the tester's.
    pub fn until_now(self, lab: &mut Lab) -> Result<(Window, Window)> {
        let tester = Window::between(self.tester, tester_cpu_times(lab)?);
        Ok((Window::between(self.datapath, lab.side.cpu_times()?), tester))
    }
}

impl RawCounters {
    /// Does `work` between readings, for traffic that the tester does not count frame by frame.
    pub(super) fn round<T>(
        lab: &mut Lab,
        work: impl FnOnce(&mut Lab) -> Result<T>,
    ) -> Result<(T, Self)> {
        let before = lab.counters()?;
        let cpu = CpuStart::now(lab)?;
        let outcome = work(lab)?;
        let (datapath_cpu, tester_cpu) = cpu.until_now(lab)?;
        let after = lab.counters()?;
        Ok((
            outcome,
            RawCounters { before, after, datapath_cpu, tester_cpu, latency_histogram: None },
        ))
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
        let beside = |other| Some(other).filter(|_| !placement.is_apart);
        let far = datapath_cpu
            .loads(beside(tester_cpu))
            .into_iter()
            .map(|load| CpuLoad { on_dut: placement.is_apart, ..load });
        let ovs = before.ovs.as_ref().zip(after.ovs.as_ref());
        Trial {
            duration_ns,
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
