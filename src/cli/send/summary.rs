//! What `send` says at its end.

use hopbench_measure::tester::worker::Sending;
use hopbench_measure::tool::{Load, Period, PortAddress, is_standard_stream};
use hopbench_model::error::Error;
use hopbench_model::results::{Observed, rate_as_json};
use hopbench_model::units;
use serde_json::json;

use crate::cli::reception::Reception;
use crate::cli::{show, tell};

pub(super) struct Summary {
    pub load: Load,
    pub asked_pps: Option<f64>,
    pub sending: Sending,
    pub observed: Observed,
    pub reception: Option<Reception>,
    /// What spoilt the receiving.
    pub failure: Option<Error>,
}

/// The mean rate of the periods, if all have one.
pub(super) fn asked_pps(periods: &[Period]) -> Option<f64> {
    if let [only] = periods {
        return only.schedule.pace.map(|pace| pace.pps);
    }
    let frames: u64 = periods.iter().map(|period| period.schedule.frames()).sum::<Option<_>>()?;
    let time: std::time::Duration =
        periods.iter().map(|period| period.schedule.paced_time()).sum::<Option<_>>()?;
    Some(frames as f64 / time.as_secs_f64())
}

impl Summary {
    pub fn show(&self, port: &PortAddress, as_json: bool) {
        let Sending { offered, refused, duration_ns, .. } = self.sending;
        let sent = self.sending.sent();
        let per_second = |frames: u64| frames as f64 * 1e9 / duration_ns as f64;
        let (pps, offered_pps) = (per_second(sent), per_second(offered));
        let gbps = pps * self.sending.wire_bits_each() / 1e9;
        let asked_pps = self.asked_pps;
        // Nothing but the frames may go into a capture on standard output.
        let is_taken = matches!(port, PortAddress::Capture(path) if is_standard_stream(path));
        let show = |text: String| if is_taken { tell(text) } else { show(text) };
        if !hopbench_measure::method::met_rate(asked_pps, offered_pps) {
            let offered = units::pps(offered_pps);
            tell(format!("warning: the tester offered only {offered}, less than was asked"));
        }
        self.reception.iter().for_each(Reception::warn);

        if !as_json {
            show(format!(
                "sent {sent} frames in {}: {}, {}; {offered} offered, {refused} refused",
                units::TIME.show(duration_ns as f64),
                units::pps(pps),
                units::GBPS.show(gbps),
            ));
            return self.reception.iter().for_each(|reception| show(reception.text()));
        }
        let (traffic, capture) = match &self.load {
            Load::Generated(traffic) => (Some(traffic), None),
            Load::Recorded(_, packets) => (None, Some(packets)),
        };
        let mut summary = json!({
            "port": port.to_string(),
            "size": traffic.map(|traffic| traffic.sizes.to_string()),
            "flows": traffic.map(|traffic| traffic.shape.flows.to_string()),
            "flow_count": traffic.map(|traffic| traffic.flow_count()),
            "capture": capture,
            "observed": self.observed,
            "duration_ns": duration_ns,
            "asked_pps": rate_as_json(asked_pps),
            "offered_pps": offered_pps,
            "pps": pps,
            "gbps": gbps,
            "ledger": { "offered": offered, "refused": refused, "sent": sent },
        });
        if let Some(reception) = &self.reception {
            summary["recv"] = json!(reception);
            summary["ledger"] = summary["recv"]["ledger"].clone();
        }
        show(summary.to_string());
    }
}
