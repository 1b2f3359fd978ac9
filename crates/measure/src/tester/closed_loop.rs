//! A trial of a loop. Its frames circle all the time, so a slice is only two readings of the testpmds' counts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::{DatapathCounters, busy_ns_between};
use hopbench_model::error::{Error, Result};
use hopbench_model::results::{LimitedBy, TesterUse, Trial};
use hopbench_traffic::Schedule;

use super::RawCounters;
use super::meters::Meters;
use super::pause_watch::{in_all, watched};
use super::slicer::Slicer;
use super::turns::{Open, Outcome};
use crate::method::TrialSpec;

pub struct Circling<'t> {
    lab: &'t mut Lab,
    spec: &'t TrialSpec,
    meters: Meters,
    slicer: Slicer,
    /// The sums of the slices that were kept.
    frames: u64,
    duration_ns: u64,
    guest_busy_ns: u64,
    poller_ns: BTreeMap<usize, u64>,
    pauses: TesterUse,
}

impl<'t> Circling<'t> {
    pub fn begin(lab: &'t mut Lab, spec: &'t TrialSpec, slice: Option<Duration>) -> Result<Self> {
        // A poller that is frozen in a busy turn counts that time too, so its count is taken only within slices.
        let before = DatapathCounters { pollers: BTreeMap::new(), ..lab.counters()? };
        let (meters, slicer) = (Meters::begin(lab, before)?, Slicer::new(spec.schedule, slice));
        let (frames, duration_ns, guest_busy_ns, poller_ns, pauses) = Default::default();
        Ok(Circling {
            lab,
            spec,
            meters,
            slicer,
            frames,
            duration_ns,
            guest_busy_ns,
            poller_ns,
            pauses,
        })
    }
}

fn wait(schedule: Schedule) -> Result<()> {
    interrupt::sleep(schedule.duration.expect("a loop's case has a duration"))
}

impl Open for Circling<'_> {
    fn lab(&mut self) -> &mut Lab {
        self.lab
    }

    fn threads(&self) -> Vec<i32> {
        self.meters.threads()
    }

    fn take_turn(&mut self) -> Result<bool> {
        self.slicer.lead_in().into_iter().try_for_each(wait)?;
        let Some(schedule) = self.slicer.next() else { return Ok(false) };
        let (readings, pauses) = watched(|| {
            self.meters.read(self.lab, |lab| {
                let before = lab.side.own_counters()?;
                wait(schedule).and_then(|()| Ok((before, lab.side.own_counters()?)))
            })
        });
        let ((before, after), slice) = readings?;
        // The count and its time come from one reading, so the time that reading takes drops out.
        let ns = after
            .ns_since(&before)
            .ok_or_else(|| Error::failed("testpmd gave no count of its time"))?;
        if self.slicer.take_in(slice.was_disturbed(&pauses), Duration::from_nanos(ns), 0) {
            self.meters.keep(&slice, 1.0);
            self.frames += after.passed_since(&before).map_or(0, |[_, frames]| frames);
            self.duration_ns += ns;
            self.guest_busy_ns += after.guest_busy_ns - before.guest_busy_ns;
            for (cpu, ns) in busy_ns_between(&before.pollers, &after.pollers) {
                *self.poller_ns.entry(cpu).or_default() += ns;
            }
            self.pauses = in_all(self.pauses, pauses);
        }
        Ok(self.slicer.next().is_some())
    }

    fn finish(&mut self, company: Option<&BTreeSet<i32>>) -> Outcome {
        if self.frames == 0 {
            return Err(Error::failed("no frames are circling between the two testpmds"));
        }
        self.meters.end_slices(self.lab, &[], company)?;
        let (poller_ns, pauses) = (std::mem::take(&mut self.poller_ns), self.pauses);
        let busiest_ns = poller_ns.values().copied().max().unwrap_or(0);
        let raw = RawCounters { poller_ns, pauses, ..self.meters.finish(self.lab.counters()?) };
        let pps = self.frames as f64 * 1e9 / self.duration_ns as f64;
        let trial = Trial {
            limited_by: if self.guest_busy_ns > busiest_ns {
                LimitedBy::Guest
            } else {
                LimitedBy::Datapath
            },
            offered_pps: pps,
            pps,
            gbps: pps * self.spec.traffic.sizes.wire_bits() / 1e9,
            slices: self.slicer.record(),
            ..raw.trial(self.lab, self.duration_ns)
        };
        Ok((trial, Some(raw)))
    }
}
