//! The streams of a trial or a rehearsal, and the workers that send and hear them.

use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_model::error::{Context, Result};
use hopbench_model::plan::Fate;
use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Greets, Stream, Traffic};

use super::inbox::RxQueues;
use super::ports::{Ports, Way};
use super::probe::probe_schedule;
use super::worker::{Back, Handshakes, Lane, Listener, WorkerPool};
use crate::method::{Manner, TrialSpec};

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
    fn greets(&self, traffic: &Traffic) -> bool {
        traffic.greets != Greets::None || (self.greets_new_flows && traffic.has_churn())
    }

    /// The traffic of each direction. Connections are opened in the first alone.
    pub(super) fn traffic(&self, spec: &TrialSpec) -> Vec<Traffic> {
        let first = spec.traffic.clone().with(&self.ways[0].macs);
        match self.ways.get(1) {
            _ if self.greets(&first) && first.greets == Greets::None => {
                vec![first.greeting(Greets::New)]
            }
            Some(way) if !self.greets(&first) => vec![first, way.carrying(&spec.traffic)],
            _ => vec![first],
        }
    }

    /// Only a worker that hears every frame knows what is in flight, or times one frame at a time. Several would each
    /// begin the same new flows.
    pub(super) fn workers(&self, spec: &TrialSpec) -> usize {
        let is_sparse = spec.schedule.pace.is_some_and(|pace| pace.pps <= ONE_WORKER_PPS);
        let needs_one = spec.manner.window().is_some()
            || spec.traffic.has_churn()
            || self.expect.has(Fate::Return);
        if needs_one || is_sparse { 1 } else { self.ways[0].senders.len() }
    }

    /// Workers for streams that no earlier frame belongs to.
    pub(super) fn pool(
        &mut self,
        spec: &TrialSpec,
        first_id: u16,
    ) -> WorkerPool<'_, Sender, RxQueues<'_>> {
        let (workers, traffic, greets) =
            (self.workers(spec), self.traffic(spec), self.greets(&spec.traffic));
        let (ways, others) = self.ways.split_at_mut(traffic.len());
        let back = others
            .first_mut()
            .or(self.back.as_mut())
            .filter(|_| greets || self.expect.has(Fate::Return));
        let mut back = back.and_then(|Way { senders, inbox, .. }| {
            let far = senders.first_mut().filter(|_| greets);
            let handshakes =
                far.map(|far| Handshakes::new(far, &traffic[0], first_id, spec.latency));
            Some(Back { port: inbox.as_mut()?.rx_queues(1).pop()?, handshakes, returned: 0 })
        });
        let mut lanes: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        for ((way, traffic), id) in ways.iter_mut().zip(traffic).zip((first_id..).step_by(workers))
        {
            let inbox = if spec.discard { None } else { way.inbox.as_mut() };
            let mut rx_queues = inbox.into_iter().flat_map(|inbox| inbox.rx_queues(workers));
            for (own, port) in lanes.iter_mut().zip(&mut way.senders) {
                let analyser = || {
                    Analyser::of_streams(&traffic, id..=id + workers as u16 - 1, spec.latency)
                        .sampling(way.destination)
                };
                let listener = rx_queues.next().map(|port| Listener { port, analyser: analyser() });
                own.push(Lane { port, listener, back: back.take() });
            }
        }
        let mut pool = WorkerPool::new(lanes);
        if self.expect.has(Fate::Drop) {
            pool.expect_drops();
        }
        if self.is_table_full {
            pool.expect_silence();
        }
        pool
    }

    /// Whether any of a few frames cross the datapath, in the first direction or back.
    pub(super) fn crosses(&mut self, traffic: &Traffic, is_back: bool, id: u16) -> Result<bool> {
        let way = if is_back { self.way_back() } else { self.ways.first_mut() }
            .expect("the lab has that way");
        let traffic = if is_back { way.carrying(traffic) } else { traffic.clone() };
        let port = way.inbox.as_mut().and_then(|inbox| inbox.rx_queues(1).pop());
        let listener =
            port.map(|port| Listener { port, analyser: Analyser::of_stream(&traffic, id, false) });
        let mut pool =
            WorkerPool::new(vec![vec![Lane { port: &mut way.senders[0], listener, back: None }]]);
        let streams = &mut streams(&[traffic], id, 1);
        pool.send(streams, probe_schedule(1), Manner::Plain, &[], 2 * QUIET).cannot("send")?;
        Ok(pool.arrivals().distinct() > 0)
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
