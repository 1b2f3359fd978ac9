//! The flags of `run` that say how well it must know its comparisons, and how long it may take for that.

use std::time::Duration;

use clap::{Args, value_parser};
use hopbench_measure::runner::Budget;
use hopbench_model::compare::{Aim, Baseline, FEWEST_REPEATS};
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Case, Settings};
use hopbench_traffic::{Rate, Share, Span};

use super::request::Request;

const USUAL_BUDGET: Duration = Duration::from_secs(180);

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
pub struct AimFlags {
    /// What the other cases are compared with, as in datapath=bridge [default: with --gate, the
    /// first value of what is swept]
    #[arg(long, value_name = "SETTING")]
    pub baseline: Option<String>,

    /// Exit with 0 if every case is shown to be no worse than its baseline by this much, with 1 if
    /// one is shown to be worse by more, and with 4 if the budget ends first
    #[arg(long, value_name = "PERCENT", value_parser = margin)]
    gate: Option<Share>,

    /// Add repeats until each comparison is decided, or known within this much either way [default:
    /// 2%, or a smaller gate]
    #[arg(long, value_name = "PERCENT", value_parser = margin)]
    precision: Option<Share>,

    /// Add repeats for no longer than this [default: 3min, with --gate or --precision]
    #[arg(long, value_name = "TIME")]
    budget: Option<Span>,

    /// Measure each case just this often, each time in a fresh lab [default: 3; 1 under --standard
    /// rfc2544]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,

    /// The load for which to work out each datapath's cores, as in 2Mpps
    #[arg(long, value_name = "RATE", value_parser = frames_a_second)]
    need: Option<u64>,
}

fn margin(text: &str) -> Result<Share, String> {
    match text.parse::<Share>().map_err(|error| error.to_string())? {
        share if (Share(2000)..Share::ALL).contains(&share) => Ok(share),
        _ => Err("it must be 0.2% or more, and under 100%".into()),
    }
}

fn frames_a_second(text: &str) -> Result<u64, String> {
    match text.parse::<Rate>().map_err(|error| error.to_string())? {
        Rate::Frames(pps) => Ok(pps.ceil() as u64),
        Rate::Bits(_) | Rate::Share(_) => Err("give it in frames a second, as in 2Mpps".into()),
    }
}

/// What those flags come to.
pub struct Aims {
    pub aim: Aim,
    pub baseline: Option<Baseline>,
    /// Those that every case gets.
    pub repeats: u32,
    /// `None` if there are just that many.
    pub budget: Option<Budget>,
}

impl AimFlags {
    pub fn for_cases(&self, cases: &[Case], request: &mut Request) -> Result<Aims> {
        // A flag takes the place of a plan's other way to say when to stop.
        let repeat = match (
            self.repeat,
            ["repeat", "budget", "precision", "gate"].map(|name| request.was_typed(name)),
        ) {
            (Some(_), [true, true, ..]) => {
                return Err(Error::usage(
                    "--repeat fixes the number of repeats, and --budget leaves it open",
                )
                .help("give one of them"));
            }
            (Some(_), [false, budget, precision, _]) if budget || precision => {
                request.common.remove("repeat").and(None)
            }
            (repeat, _) => repeat,
        };
        if let Some(repeat) =
            repeat.filter(|&repeat| self.gate.is_some() && (repeat as usize) < FEWEST_REPEATS)
        {
            return Err(Error::usage(format!(
                "a gate needs {FEWEST_REPEATS} repeats or more, and not {repeat}"
            ))
            .help("leave --repeat out, and it measures until it knows"));
        }
        let may_stop_early =
            repeat.is_none() && (self.gate.or(self.precision).is_some() || self.budget.is_some());
        let budget = may_stop_early.then_some(match self.budget {
            Some(Span(time)) => Budget { time, fewest_repeats: 1 },
            None => Budget { time: USUAL_BUDGET, fewest_repeats: FEWEST_REPEATS as u32 },
        });

        let settings: Vec<Settings> = cases.iter().map(Case::settings).collect();
        let settings: Vec<&Settings> = settings.iter().collect();
        let baseline = match self.baseline.as_ref().map(|text| Baseline::among(text, &settings)) {
            // Flags may have narrowed a plan to cases without its baseline.
            Some(Err(_)) if !request.was_typed("baseline") && self.gate.is_none() => None,
            Some(found) => Some(found?),
            None => self.gate.and_then(|_| Baseline::first_swept(&settings)),
        };
        let gate = self.gate.map(Share::ratio);
        let precision =
            self.precision.map_or(Aim::default().precision.min(gate.unwrap_or(1.0)), Share::ratio);
        let is_one = !may_stop_early && cases.iter().all(|case| case.is_full_standard);
        Ok(Aims {
            aim: Aim { precision, gate, may_stop_early, need_pps: self.need, ..Aim::default() },
            baseline,
            repeats: repeat.unwrap_or(if is_one { 1 } else { FEWEST_REPEATS as u32 }),
            budget,
        })
    }
}
