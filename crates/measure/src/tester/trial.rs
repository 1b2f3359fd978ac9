//! A trial of frames: it begins, sends one slice or several, and closes its ledger as it finishes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hopbench_host::cpus::{Pinned, set_policy};
use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::{DatapathCounters, Spin, Spinning};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::Fate;
use hopbench_model::results::{
    DelayVariation, Delays, HANDSHAKE_RING, Ledger, OVS_METER, OVS_RULE, Reordering, SpinnerUse,
    Trial,
};
use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Schedule, Spread, Stream, Traffic};

use super::RawCounters;
use super::aside::Aside;
use super::inbox::RxQueues;
use super::meters::Meters;
use super::ports::Ports;
use super::slicer::{Slicer, TRIES_IN_A_TURN};
use super::streams::{QUIET, STALE, has_hardware, streams};
use super::turns::{Open, Outcome};
use super::worker::{Sending, WorkerPool};
use crate::method::{Manner, TrialSpec};

/// After a slice, this much quiet is enough once all has arrived, or where the tester does not listen.
const BRIEF_QUIET: Duration = Duration::from_micros(300);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);
/// The same in a search that is not held to the standard, many of whose trials lose frames.
const SETTLE_BRIEFLY: Duration = Duration::from_millis(200);
/// A datapath whose frames come this long after the end of a slice has stalled.
const STALL: Duration = Duration::from_millis(15);
/// The spinners run with no traffic for half as long as the trial, and for this long at most.
const IDLE_SPIN: Duration = Duration::from_millis(250);

fn counters<'a, 'p: 'a>(
    lab: &mut Lab,
    mut rx_queues: impl Iterator<Item = &'a mut RxQueues<'p>>,
) -> Result<DatapathCounters> {
    let mut counters = lab.counters()?;
    rx_queues.try_for_each(|own| own.count(&mut counters)).map(|()| counters)
}

/// What a spinner lost is all the busy time of its CPU, so it closes that CPU's books.
fn take_in_spinners(trial: &mut Trial, how: &Spinning, spins: &[(Spin, Spin)]) {
    for (cpu, &(spin, idle)) in how.cpus.iter().zip(spins) {
        let load = trial.loads.iter_mut().find(|load| load.of_datapath && load.cpu == cpu.0);
        if let Some(load) = load
            && !how.competes
            && !trial.cpu.has_poller(cpu.0)
        {
            load.close(spin.taken_ns(idle));
        }
    }
    let each: Vec<SpinnerUse> =
        spins.iter().map(|&(spin, idle)| spin.beside(idle, trial.duration_ns)).collect();
    let mean =
        |part: fn(&SpinnerUse) -> f64| each.iter().map(part).sum::<f64>() / each.len() as f64;
    trial.spinner = Some(SpinnerUse {
        idle_left_percent: mean(|seen| seen.idle_left_percent),
        left_percent: mean(|seen| seen.left_percent),
    });
}

impl Ports {
    /// `slice` is the length of its slices, or `None` for one that runs unbroken.
    pub(super) fn begin<'t>(
        &'t mut self,
        lab: &'t mut Lab,
        spec: &'t TrialSpec,
        id: u16,
        slice: Option<Duration>,
    ) -> Result<OpenTrial<'t>> {
        let (ways, expects_drops) = (self.traffic(spec), self.expect.has(Fate::Drop));
        let streams = streams(&ways, id, self.workers(spec));
        let idle_for =
            spec.schedule.duration.map_or(IDLE_SPIN, |duration| IDLE_SPIN.min(duration / 2));
        let idle = spec
            .spinner
            .as_ref()
            .map(|how| lab.side.spinning(how, || interrupt::sleep(idle_for)))
            .transpose()?;
        let before = counters(
            lab,
            self.inboxes().flat_map(|inbox| inbox.rx_queues(1)).collect::<Vec<_>>().iter_mut(),
        )?;
        let (mut pool, meters) = (self.pool(spec, id), Meters::begin(lab, before)?);
        slice.iter().for_each(|_| pool.set_linger(BRIEF_QUIET));
        let spins = idle
            .into_iter()
            .flat_map(|((), spun)| spun.each)
            .map(|idle| (Spin::default(), idle))
            .collect();
        Ok(OpenTrial {
            lab,
            spec,
            ways,
            streams,
            pool,
            meters,
            slicer: Slicer::new(spec.schedule, slice),
            all: Sending::default(),
            aside: Aside::default(),
            kept: Kept::default(),
            alone: Alone::default(),
            spins,
            expects_drops,
            has_cold_caches: false,
        })
    }
}

/// The sum of the slices that count.
#[derive(Default)]
struct Kept {
    sending: Sending,
    /// The frames that arrived before their slice ended.
    delivered: u64,
    delays: Option<hopbench_traffic::Delays>,
    tap_writing_ns: u64,
    /// Only an unbroken trial counts them.
    instructions: Option<u64>,
}

/// The sum of the slices in which a poller had its CPU to itself.
#[derive(Default)]
struct Alone {
    delivered: u64,
    poller_ns: BTreeMap<usize, u64>,
}

/// A trial that has begun. Other labs may send their own slices between its slices.
pub struct OpenTrial<'t> {
    lab: &'t mut Lab,
    spec: &'t TrialSpec,
    /// The traffic of each direction.
    ways: Vec<Traffic>,
    streams: Vec<Vec<Stream>>,
    pool: WorkerPool<'t, Sender, RxQueues<'t>>,
    meters: Meters,
    slicer: Slicer,
    /// The sum of all that it has sent, whether that counts or not.
    all: Sending,
    aside: Aside,
    kept: Kept,
    alone: Alone,
    /// What each spinner saw in its slices, and with no traffic.
    spins: Vec<(Spin, Spin)>,
    expects_drops: bool,
    pub(super) has_cold_caches: bool,
}

impl OpenTrial<'_> {
    fn is_heard(&self) -> bool {
        self.pool.analysers().next().is_some()
    }

    fn patience(&self) -> Duration {
        match self.slicer.is_sliced() {
            true if !self.is_heard() => BRIEF_QUIET,
            true if self.expects_drops => QUIET / 10,
            _ => QUIET,
        }
    }

    /// The frames that the datapath has dealt with, of those just sent. `earlier` had arrived before them.
    fn delivered(&self, sending: &Sending, earlier: u64) -> u64 {
        if self.expects_drops { sending.sent() } else { self.pool.arrivals().received - earlier }
    }

    fn tap_writing_ns(&mut self) -> u64 {
        self.pool.listeners().map(|own| own.tap_writing_ns()).sum()
    }

    /// Accounts for the frames that have just been sent. The counters are read only if some have not arrived.
    /// Returns whether the datapath held some of them for long after the sending had ended.
    fn account(&mut self, sending: Sending, counts: bool) -> Result<bool> {
        let in_time = self.pool.arrivals().received;
        self.all = self.all.then(sending);
        if self.slicer.is_sliced() {
            let so_far = &self.aside.so_far;
            let received = so_far.received + sending.sent();
            let so_far = if !self.is_heard() || self.pool.arrivals().received == received {
                Ledger {
                    refused: self.all.refused,
                    received,
                    returned: self.pool.back_counts().0,
                    ..so_far.clone()
                }
            } else {
                self.close_ledger()?.0
            };
            // To wait for such frames, or for the counts of Open vSwitch's rules, after every slice would take too long.
            let is_by_rule =
                [OVS_RULE, OVS_METER].iter().any(|kind| so_far.worst_among(kind).is_some());
            if so_far.unattributed > 0 || is_by_rule || sending.tester.gave_up {
                self.slicer.stop_slicing();
            }
            self.aside.take_in(so_far, counts);
        }
        if let Some(delays) = self.pool.take_delays().filter(|_| counts) {
            self.kept.delays = self
                .kept
                .delays
                .take()
                .into_iter()
                .chain([delays])
                .reduce(hopbench_traffic::Delays::beside);
        }
        let is_late = sending.delivery_ns > sending.duration_ns + STALL.as_nanos() as u64;
        interrupt::check().map(|()| is_late || self.pool.arrivals().received > in_time)
    }

    /// Sends frames that do not count, and gives the number that arrived.
    fn send_aside(&mut self, schedule: Schedule, manner: Manner) -> Result<u64> {
        let (earlier, patience) = (self.pool.arrivals().received, self.patience());
        let cpus = self.lab.blueprint.placement.tester.all();
        let sending =
            self.pool.send(&mut self.streams, schedule, manner, cpus, patience).cannot("send")?;
        // A daemon that has just been thawed may be slow to begin.
        if self.account(sending, false)? && self.lab.poller_name.is_none() {
            self.slicer.note_stall();
        }
        Ok(self.delivered(&sending, earlier))
    }

    /// Sends the streams' next frames, and waits until they have arrived. Returns whether the slice is kept.
    /// `led_in` frames have been delivered since the pollers were last read.
    fn slice(&mut self, schedule: Schedule, led_in: u64) -> Result<bool> {
        let (earlier, patience, tap_writing_ns) =
            (self.pool.arrivals().received, self.patience(), self.tap_writing_ns());
        let OpenTrial { lab, spec, streams, pool, meters, spins, kept, .. } = self;
        let cpus = lab.blueprint.placement.tester.clone();
        let mut send =
            || pool.send(streams, schedule, spec.manner, cpus.all(), patience).cannot("send");
        let (sending, slice) = meters.read(lab, |lab| {
            let Some(how) = &spec.spinner else { return send() };
            let (sending, spun) = lab.side.spinning(how, send)?;
            kept.instructions = spun.instructions;
            spins.iter_mut().zip(spun.each).for_each(|((sum, _), spin)| *sum = sum.then(spin));
            Ok(sending)
        })?;
        let (time, delivered) =
            (Duration::from_nanos(sending.duration_ns), self.delivered(&sending, earlier));
        let is_kept =
            self.slicer.take_in(slice.was_disturbed(&sending.tester), time, sending.offered);
        if is_kept {
            self.meters.keep(
                &slice,
                if led_in > 0 { delivered as f64 / (led_in + delivered) as f64 } else { 1.0 },
            );
            self.kept.sending = self.kept.sending.then(sending);
            self.kept.delivered += delivered;
            self.kept.tap_writing_ns += self.tap_writing_ns() - tap_writing_ns;
        }
        if self.account(sending, is_kept)? && is_kept {
            self.slicer.note_stall();
        }
        Ok(is_kept)
    }

    /// Times the poller on `cpu` while the thread that receives for it runs on the tester's CPU.
    ///
    /// The tester then has that thread's priority, and yields to it between bursts. Else each frame would wake the
    /// thread, and the poller would get no batches.
    fn time_poller_alone(&mut self, cpu: CpuId, schedule: Schedule) -> Result<()> {
        let share_cpu = |trial: &mut Self, shares: bool| {
            let (policy, priority, ingress) = match shares {
                true => (libc::SCHED_FIFO, 1, trial.lab.blueprint.placement.tester.first()),
                false => (libc::SCHED_OTHER, 0, cpu),
            };
            trial.pool.listeners().for_each(|own| own.yields = shares);
            set_policy(0, policy | libc::SCHED_RESET_ON_FORK, priority)
                .and(trial.lab.side.move_ingress(ingress))
        };
        let (earlier, cpus) =
            (self.pool.arrivals().received, self.lab.blueprint.placement.tester.clone());
        let sending = share_cpu(self, true).and_then(|()| {
            self.pool
                .send(&mut self.streams, schedule, self.spec.manner, cpus.all(), QUIET)
                .cannot("send")
        });
        share_cpu(self, false)?;
        let (sending, poller_ns) = (sending?, self.meters.read_pollers(self.lab)?);
        if sending.tester.paused_ns == 0 {
            self.alone.delivered += self.delivered(&sending, earlier);
            poller_ns
                .into_iter()
                .for_each(|(cpu, ns)| *self.alone.poller_ns.entry(cpu).or_default() += ns);
        }
        self.account(sending, false).map(drop)
    }

    /// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
    fn close_ledger(&mut self) -> Result<(Ledger, DatapathCounters)> {
        let OpenTrial {
            lab, spec, ways, pool, meters: Meters { before, .. }, all: sending, ..
        } = self;
        let patience = match spec.manner {
            _ if has_hardware(lab) => STALE,
            Manner::Steady if !spec.pauses => SETTLE_BRIEFLY,
            _ => SETTLE,
        };
        let deadline = Instant::now() + patience;
        loop {
            let after = counters(lab, pool.listeners())?;
            pool.drain(0, QUIET).cannot("receive")?;
            let mut arrivals = pool.arrivals();
            arrivals.received += after.discarded - before.discarded;
            arrivals.misdelivered += after.strays - before.strays;
            if lab.blueprint.access_vlan().is_some() {
                arrivals.mistagged += after.mistagged - before.mistagged;
            }
            let ((returned, refused), mut drops) = (pool.back_counts(), after.drops_since(before));
            drops.extend((refused > 0).then(|| (HANDSHAKE_RING.into(), refused)));
            let ledger = Ledger {
                returned,
                ..Ledger::close(sending.offered, sending.refused, arrivals, drops)?
            };
            if ledger.unattributed <= 0 || Instant::now() > deadline {
                return Ok((ledger, after));
            }
            if pool.analysers().next().is_some() {
                // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
                let signed: Vec<Traffic> =
                    ways.iter().map(|way| way.steady().all_signed()).collect();
                pool.nudge(&mut streams(&signed, 0, 1)[0], QUIET).cannot("send")?;
            }
        }
    }
}

impl Open for OpenTrial<'_> {
    fn lab(&mut self) -> &mut Lab {
        self.lab
    }

    fn threads(&self) -> Vec<i32> {
        self.meters.threads()
    }

    fn take_turn(&mut self) -> Result<bool> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        self.meters.resume(self.lab)?;
        // Other labs have had the caches, and a daemon that has been thawed sees to its timers first.
        let lead_in =
            self.slicer.lead_in().map(|schedule| self.send_aside(schedule, Manner::Gentle));
        let mut led_in = lead_in.transpose()?.unwrap_or(0);
        for _ in 0..TRIES_IN_A_TURN {
            let Some(schedule) = self.slicer.next() else { break };
            if self.slice(schedule, std::mem::take(&mut led_in))? {
                let shared = self
                    .lab
                    .shared_by_poller()
                    .filter(|_| self.spec.times_poller && self.slicer.may_set_aside());
                shared.into_iter().try_for_each(|cpu| self.time_poller_alone(cpu, schedule))?;
                break;
            }
        }
        Ok(self.slicer.next().is_some() && !self.all.tester.gave_up)
    }

    fn finish(&mut self, company: Option<&BTreeSet<i32>>) -> Outcome {
        let cpus = self.lab.blueprint.placement.tester.clone();
        let _pinned = Pinned::to(cpus.first())?;
        self.meters.end_slices(self.lab, &cpus.all()[..self.pool.count()], company)?;
        if self.spec.pauses {
            self.pool.drain(u64::MAX, SETTLE).cannot("receive")?;
        }
        let (all, mut after) = self.close_ledger()?;
        let (mut ledger, is_heard) = (self.aside.leave_out(all), self.is_heard());
        if self.expects_drops {
            ledger.meant = ledger.dropped_by_program();
        }
        let is_all_heard = is_heard && !self.expects_drops;
        let OpenTrial {
            lab, spec, pool, meters, kept, alone, spins, slicer, has_cold_caches, ..
        } = self;
        if lab.blueprint.devices.as_ref().is_some_and(|devices| devices.is_hardware(&devices.near))
        {
            ledger.refused_by_nic = ledger.refused;
        }
        let delays = kept
            .delays
            .take()
            .into_iter()
            .chain(pool.take_delays())
            .reduce(hopbench_traffic::Delays::beside);
        let delays = delays.filter(|_| ledger.received > 0);
        let (latency, sending) =
            (delays.as_ref().and_then(|delays| delays.latency.as_ref()), kept.sending);
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let delivered = if is_all_heard { kept.delivered } else { ledger.done() };
        let pps = delivered as f64 * 1e9 / sending.delivery_ns as f64;
        after.tap_writing_ns = meters.before.tap_writing_ns + kept.tap_writing_ns;
        let for_kept = |(&cpu, &ns): (&usize, &u64)| {
            (cpu, (ns as f64 * delivered as f64 / alone.delivered as f64) as u64)
        };
        let raw = RawCounters {
            latency_histogram: latency.map(Spread::histogram),
            poller_alone_ns: alone
                .poller_ns
                .iter()
                .filter(|_| alone.delivered > 0)
                .map(for_kept)
                .collect(),
            ..meters.finish(after)
        };
        // A guest's frames have lost the tag that they had on the wire.
        let bits_each = match pool.arrivals().received {
            frames @ 1.. if lab.blueprint.access_vlan().is_none() && is_all_heard => {
                let bits = |one: &Analyser| one.wire_bits_each() * one.arrivals().received as f64;
                pool.analysers().map(bits).sum::<f64>() / frames as f64
            }
            _ => sending.wire_bits_each(),
        };
        let mut trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            self_clocked: spec.manner == Manner::SelfClocked,
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * bits_each / 1e9,
            tester: sending.tester,
            ledger,
            slices: slicer.record(),
            reordering: Reordering::of(pool.analysers()),
            latency: latency.map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
            ..raw.trial(lab, sending.duration_ns)
        };
        trial.cpu.instructions = kept.instructions;
        trial.surroundings.has_cold_caches = *has_cold_caches;
        if let Some(how) = &spec.spinner {
            take_in_spinners(&mut trial, how, spins);
        }
        // A veth falls back to its sender's CPU without a word, and the datapath would look free.
        let ingress_ran = trial.cpu.threads.iter().any(|thread| thread.name.starts_with("napi/"));
        if lab.blueprint.devices.as_ref().is_some_and(|devices| devices.has_ingress_threads())
            && trial.ledger.done() > 0
            && !ingress_ran
        {
            return Err(Error::failed("the datapath's work did not run in its own thread"));
        }
        Ok((trial, Some(raw)))
    }
}
