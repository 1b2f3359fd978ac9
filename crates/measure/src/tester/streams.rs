//! The streams of a trial or a rehearsal, and the workers that send and hear them.

use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_model::error::{Context, Result};
use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Stream, Traffic};

use super::inbox::RxQueues;
use super::ports::Ports;
use super::worker::{Lane, Listener, WorkerPool};
use crate::method::TrialSpec;

/// Frames that are missing after this much quiet are looked for in the drop counters.
pub const QUIET: Duration = Duration::from_millis(20);
/// Up to this rate one worker sends, so that the frames keep the spacing that was asked for.
const ONE_WORKER_PPS: f64 = 200e3;
/// A NIC's counters may be this old: Intel's drivers read theirs every two seconds.
pub const STALE: Duration = Duration::from_millis(2200);

pub fn has_hardware(lab: &Lab) -> bool {
    lab.blueprint.nics().is_some_and(|nics| nics.has_hardware())
}

/// For each worker, a stream in each direction. All have ids of their own, so that a frame that is sent
/// back counts nowhere.
pub fn streams(ways: &[Traffic], first_id: u16, workers: usize) -> Vec<Vec<Stream>> {
    let of_worker = |nth| {
        let ids = (first_id + nth..).step_by(workers);
        let start = |traffic: &Traffic| traffic.start_of(u64::from(nth), workers as u64);
        ways.iter()
            .zip(ids)
            .map(|(traffic, id)| Stream::new(traffic, id).starting_at(start(traffic)))
            .collect()
    };
    (0..workers as u16).map(of_worker).collect()
}

impl Ports {
    /// The traffic of each direction.
    pub(super) fn traffic(&self, spec: &TrialSpec) -> Vec<Traffic> {
        let both = [spec.traffic.clone()]
            .into_iter()
            .chain(std::iter::once_with(|| spec.traffic.reversed()));
        self.ways.iter().zip(both).map(|(way, traffic)| traffic.with(&way.macs)).collect()
    }

    /// Only a worker that hears every frame knows what is in flight, or times one frame at a time.
    pub(super) fn workers(&self, spec: &TrialSpec) -> usize {
        let is_sparse = spec.schedule.pace.is_some_and(|pace| pace.pps <= ONE_WORKER_PPS);
        if spec.manner.window().is_some() || is_sparse { 1 } else { self.ways[0].senders.len() }
    }

    /// Workers for streams that no earlier frame belongs to.
    pub(super) fn pool(
        &mut self,
        spec: &TrialSpec,
        first_id: u16,
    ) -> WorkerPool<'_, Sender, RxQueues<'_>> {
        let (workers, traffic) = (self.workers(spec), self.traffic(spec));
        let mut lanes: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        for ((way, traffic), id) in
            self.ways.iter_mut().zip(traffic).zip((first_id..).step_by(workers))
        {
            let inbox = if spec.discard { None } else { way.inbox.as_mut() };
            let mut rx_queues = inbox.into_iter().flat_map(|inbox| inbox.rx_queues(workers));
            for (own, port) in lanes.iter_mut().zip(&mut way.senders) {
                let analyser = || {
                    Analyser::of_streams(&traffic, id..=id + workers as u16 - 1, spec.latency)
                        .sampling(self.destination)
                };
                own.push(Lane {
                    port,
                    listener: rx_queues.next().map(|port| Listener { port, analyser: analyser() }),
                });
            }
        }
        WorkerPool::new(lanes)
    }

    /// Sends frames that are in no ledger, and returns the fewest that the tester heard in any direction.
    pub(super) fn rehearse(&mut self, lab: &mut Lab, spec: &TrialSpec, id: u16) -> Result<u64> {
        self.announcer.iter_mut().try_for_each(|announcer| announcer.announce(&spec.traffic))?;
        let mut streams = streams(&self.traffic(spec), id, 1);
        let mut pool = self.pool(spec, id);
        let cpus = lab.blueprint.placement.tester.all();
        let sending =
            pool.send(&mut streams, spec.schedule, spec.manner, cpus, 5 * QUIET).cannot("send")?;
        // What was lost must be in the counters before a trial reads them.
        if has_hardware(lab) && (1..sending.sent()).contains(&pool.arrivals().distinct()) {
            interrupt::sleep(STALE)?;
        }
        interrupt::check()?;
        let fewest =
            pool.analysers().map(|analyser| analyser.arrivals().distinct()).min().unwrap_or(0);
        let foreign = pool.analysers().find_map(Analyser::last_foreign).map(Vec::from);
        drop(pool);
        self.last_foreign = foreign;
        Ok(fewest)
    }
}
