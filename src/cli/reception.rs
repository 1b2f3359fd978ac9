//! The summary of what a port received, for `recv` and `send --recv`.

use hopbench_measure::tool::Heard;
use hopbench_model::error::Result;
use hopbench_model::results::{DelayVariation, Delays, Figure, Ledger, Percentile, Reordering};
use hopbench_model::units;
use hopbench_model::units::{GBPS, TIME};
use serde::Serialize;

use super::tell;

/// The terminal shows no more of them.
const OUTAGES_SHOWN: usize = 20;

#[derive(Serialize)]
struct Outage {
    start_ns: u64,
    length_ns: u64,
    missing: u64,
    ended: bool,
}

#[derive(Serialize)]
pub struct Reception {
    pub ledger: Ledger,
    streams: usize,
    #[serde(skip)]
    has_overflowed: bool,
    duration_ns: u64,
    pps: Option<f64>,
    gbps: Option<f64>,
    outages: Vec<Outage>,
    reordering: Reordering,
    latency: Option<Delays>,
    delay_variation: Option<DelayVariation>,
}

/// "p50 1.00 µs, p99 ≤ 2.00 µs, ...".
fn percentiles(delays: &Delays) -> String {
    let show = |(name, label)| {
        let &Percentile { ns, at_least_ns, .. } = delays.percentile(name)?;
        let is_bound = Figure::within(at_least_ns as f64, ns as f64).bound.is_some();
        Some(format!("{label} {}{}", if is_bound { "≤ " } else { "" }, TIME.show(ns as f64)))
    };
    let names = [("p50", "p50"), ("p99", "p99"), ("p999", "p99.9"), ("max", "max")];
    names.into_iter().filter_map(show).collect::<Vec<_>>().join(", ")
}

impl Reception {
    /// Of `offered` frames, `refused` never left.
    pub fn new(heard: &Heard, offered: u64, refused: u64) -> Result<Reception> {
        let analyser = &heard.tally.analyser;
        let mut arrivals = analyser.arrivals();
        arrivals.foreign += heard.passed;
        let ledger = Ledger::close(offered, refused, arrivals, heard.drops.clone())?;
        let delays = analyser.delays().filter(|_| heard.is_timed);
        let pps = heard.tally.pps().filter(|_| heard.is_timed);
        let outage = |&hopbench_traffic::Outage { start_ns, length_ns, missing, has_ended }: &_| {
            Outage { start_ns, length_ns, missing, ended: has_ended }
        };
        Ok(Reception {
            ledger,
            outages: heard.outages.iter().filter(|_| heard.is_timed).map(outage).collect(),
            has_overflowed: heard.has_overflowed,
            streams: analyser.first_numbers().len(),
            duration_ns: heard.tally.duration_ns(),
            pps,
            gbps: pps.map(|pps| pps * analyser.wire_bits_each() / 1e9),
            reordering: Reordering::of([analyser]),
            latency: delays.as_ref().and_then(|delays| delays.latency.as_ref()).map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
        })
    }

    /// Says what limits the counts.
    pub fn warn(&self) {
        if self.has_overflowed && self.ledger.lost > 0 {
            tell("warning: hopbench's own ring was full at times, so the loss may be its own");
        }
        let (own, late, unjudged) =
            (self.ledger.dropped_by_tester(), self.ledger.late, self.reordering.unjudged);
        for (frames, what) in [
            (own, "were dropped in hopbench's own ring: it fell behind"),
            (late, "came too late to be told from duplicates, and do not count as received"),
            (unjudged, "were overtaken from too far back to be judged, and count as in order"),
        ] {
            if frames > 0 {
                tell(format!("warning: {frames} frames {what}"));
            }
        }
    }

    pub fn text(&self) -> String {
        let Ledger { received, lost, corrupted, duplicated, reordered, foreign, .. } = self.ledger;
        let mut text = format!("received {received} frames");
        if let Some((pps, gbps)) = self.pps.zip(self.gbps) {
            let time = TIME.show(self.duration_ns as f64);
            text += &format!(" in {time}: {}, {}", units::pps(pps), GBPS.show(gbps));
        }
        text += &format!(
            "\n{lost} lost, {corrupted} corrupted, {duplicated} duplicated, {reordered} reordered"
        );
        if reordered > 0 {
            text += &format!(" (extent up to {})", self.reordering.max_extent);
        }
        text += &format!(", {foreign} foreign");
        if let fragmented @ 1.. = self.ledger.fragmented() {
            text += &format!(
                "\n{fragmented} of the lost came as IP fragments, which are not put together"
            );
        }
        for Outage { start_ns, length_ns, missing, ended } in
            self.outages.iter().take(OUTAGES_SHOWN)
        {
            let [start, length] = [start_ns, length_ns].map(|&ns| ns as f64 / 1e9);
            let end = if *ended { "" } else { ", to the end" };
            text += &format!(
                "\noutage at {start:.3} s for {length:.3} s{end}: {missing} frames missing"
            );
        }
        if let more @ 1.. = self.outages.len().saturating_sub(OUTAGES_SHOWN) {
            text += &format!("\n--json has {more} more outages");
        }
        let variation = self.delay_variation.as_ref();
        for (name, delays) in [
            ("latency", self.latency.as_ref()),
            ("delay above the least (PDV)", variation.and_then(|variation| variation.pdv.as_ref())),
            ("delay from frame to frame (IPDV)", variation.map(|variation| &variation.ipdv)),
        ] {
            text.extend(delays.map(|delays| format!("\n{name}: {}", percentiles(delays))));
        }
        text
    }
}
