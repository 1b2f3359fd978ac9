//! `hopbench diff`: compares two runs, and reports regressions.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use hopbench_model::error::{ErrorKind, Result};
use hopbench_model::results::Results;
use hopbench_report::Difference;
use hopbench_traffic::Share;

use super::show;

/// Compare two runs case by case, and exit with 1 on a regression, or 4 on what cannot be judged
///
/// A figure is worse or better only if the whole interval of its ratio lies beyond the threshold. The
/// intervals are Welch's, on the logarithms of the repeats, and hold together with 95% confidence
/// (Bonferroni). More loss, any new damage, and a case that failed or vanished are regressions too.
#[derive(Args)]
pub struct Diff {
    /// A folder of results
    old: PathBuf,
    /// Another
    new: PathBuf,

    /// The change that does not matter
    #[arg(long, value_name = "SHARE", default_value = "10%")]
    threshold: Share,

    /// Print the comparison as one JSON object
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub fn execute(self) -> Result<ExitCode> {
        let difference = Difference::between(
            &Results::open(&self.old)?,
            &Results::open(&self.new)?,
            self.threshold.ratio(),
        );
        if self.json {
            show(format!("{:#}", serde_json::json!(difference)))
        } else {
            show(difference.text())
        }
        Ok(match (difference.regressions, difference.unjudged) {
            (1.., _) => ErrorKind::Failed.exit_status().into(),
            (0, 1..) => ErrorKind::Unjudged.exit_status().into(),
            (0, 0) => ExitCode::SUCCESS,
        })
    }
}
