//! The flags of `run` for `ndr`, `loss` and `back-to-back`.

use clap::Args;
use hopbench_model::plan::{Plan, Standard};
use hopbench_traffic::{Share, Span};

#[derive(Args)]
#[command(next_help_heading = "Searches (RFC 2544 and RFC 9971)")]
pub struct SearchFlags {
    /// quick, or rfc2544 for its sizes, directions, lengths, pauses and repetitions, which take
    /// many hours [default: quick]
    #[arg(long, value_name = "NAME")]
    standard: Option<Standard>,

    /// The loss that ndr may allow. One search serves them all [default: 0,0.5%]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = between(0, 50))]
    loss_goal: Vec<Share>,

    /// The shares of the first goal's rate at which to measure latency, or none [default:
    /// 10%,50%,90%]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = share_or_none)]
    latency_at: Vec<Share>,

    /// How much of a load's trial time may lose more than the goal [default: 50%]
    #[arg(long, value_name = "SHARE", value_parser = between(0, 99))]
    exceed_ratio: Option<Share>,

    /// The trial time that judges a load [default: three trials; one at an exceed ratio of 0]
    #[arg(long, value_name = "TIME")]
    duration_sum: Option<Span>,

    /// How close a search's bounds must come [default: 0.5%]
    #[arg(long, value_name = "SHARE", value_parser = width)]
    width: Option<Share>,
}

fn within(text: &str, least: Share, most: Share) -> Result<Share, String> {
    let share: Share = text.parse().map_err(|error| format!("{error}"))?;
    (least..=most)
        .contains(&share)
        .then_some(share)
        .ok_or(format!("it must be from {least} to {most}"))
}

fn between(least: u32, most: u32) -> impl Fn(&str) -> Result<Share, String> + Clone {
    move |text| within(text, Share::percent(least), Share::percent(most))
}

fn width(text: &str) -> Result<Share, String> {
    within(text, Share(500), Share::percent(50))
}

fn share_or_none(text: &str) -> Result<Share, String> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(Share(0)) } else { between(0, 100)(text) }
}

impl SearchFlags {
    pub fn over(&self, plan: Plan) -> Plan {
        let Self { standard, exceed_ratio, duration_sum, width, .. } = *self;
        let (loss_goals, latency_at) = (self.loss_goal.clone(), self.latency_at.clone());
        Plan { standard, loss_goals, latency_at, exceed_ratio, duration_sum, width, ..plan }
    }
}
