//! What `send` says at its end.

use hopbench_measure::tester::worker::Sending;
use hopbench_measure::tool::{Load, PortAddress};
use hopbench_model::results::Observed;
use hopbench_model::units;
use hopbench_traffic::Schedule;
use serde_json::json;

use crate::cli::reception::Reception;
use crate::cli::{show, tell};

pub(super) struct Summary {
    pub load: Load,
    pub schedule: Schedule,
    pub sending: Sending,
    pub observed: Observed,
    pub reception: Option<Reception>,
}

impl Summary {
    pub fn show(&self, port: &PortAddress, as_json: bool) {
        let Sending { offered, refused, duration_ns, .. } = self.sending;
        let sent = self.sending.sent();
        let per_second = |frames: u64| frames as f64 * 1e9 / duration_ns as f64;
        let (pps, offered_pps) = (per_second(sent), per_second(offered));
        let gbps = pps * self.sending.wire_bits_each() / 1e9;
        let asked_pps = self.schedule.pace.map(|pace| pace.pps);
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
            "asked_pps": asked_pps,
            "offered_pps": offered_pps,
            "pps": pps,
            "gbps": gbps,
            "ledger": { "offered": offered, "refused": refused, "sent": sent },
        });
        if let Some(reception) = &self.reception {
            summary["recv"] = json!(reception);
            summary["ledger"] = summary["recv"]["ledger"].clone();
        }
        show(summary);
    }
}
