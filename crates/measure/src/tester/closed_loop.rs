//! A trial of a loop. Its frames circle all the time, so the tester only reads the meters twice.

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::DatapathCounters;
use hopbench_model::error::{Error, Result};
use hopbench_model::results::{LimitedBy, Trial};

use super::RawCounters;
use super::pause_watch::watched;
use super::readings::Meters;
use crate::method::TrialSpec;

pub(super) fn measure(lab: &mut Lab, spec: &TrialSpec) -> Result<(Trial, RawCounters)> {
    let duration = spec.schedule.duration.expect("a loop's case has a duration");
    let mut meters = Meters::begin(lab, DatapathCounters::default())?;
    let (readings, pauses) = watched(|| {
        meters.slice(lab, |lab| {
            let before = lab.counters()?;
            interrupt::sleep(duration)?;
            Ok((before, lab.counters()?))
        })
    });
    let (before, after) = readings?;
    meters.end_slices(lab, &[])?;
    // The count and its time come from one reading, so the time that reading takes drops out.
    let duration_ns = after
        .ns_since(&before)
        .ok_or_else(|| Error::failed("testpmd gave no count of its time"))?;
    let guest_busy_ns = after.guest_busy_ns - before.guest_busy_ns;
    let busiest_ns = after.busy_ns_since(&before).into_values().max().unwrap_or(0);
    let raw = RawCounters { before, pauses, ..meters.finish(after) };
    let Some([_, frames @ (1..)]) = raw.passed() else {
        return Err(Error::failed("no frames are circling between the two testpmds"));
    };
    let pps = frames as f64 * 1e9 / duration_ns as f64;
    let trial = Trial {
        limited_by: if guest_busy_ns > busiest_ns { LimitedBy::Guest } else { LimitedBy::Datapath },
        offered_pps: pps,
        pps,
        gbps: pps * spec.traffic.sizes.wire_bits() / 1e9,
        ..raw.trial(lab, duration_ns)
    };
    Ok((trial, raw))
}
