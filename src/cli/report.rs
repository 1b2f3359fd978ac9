//! `hopbench report`: writes stored results as HTML, Markdown or CSV.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use hopbench_model::compare::Baseline;
use hopbench_model::error::{Error, Result};
use hopbench_model::replace::check_replaceable;
use hopbench_model::results::{Folder, REPORT, Results};
use hopbench_report as report;

use super::show;

/// Write a report of stored results, as HTML, Markdown or CSV
///
/// Of several runs it gives each case's trend, in the order of their dates, and the latest in full.
#[derive(Args)]
pub struct Report {
    /// Folders of results
    #[arg(value_name = "DIR", required = true)]
    runs: Vec<PathBuf>,

    /// A file that ends in .html, .md or .csv [default: report.html, in the folder if there is one]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// What to give figures relative to, as in datapath=bridge [default: the run's own]
    #[arg(long, value_name = "SETTING")]
    baseline: Option<String>,
}

impl Report {
    pub fn execute(self) -> Result<ExitCode> {
        let out = match (self.out, &self.runs[..]) {
            (Some(named), _) => named,
            (None, runs) => {
                let out = match runs {
                    [folder] if folder.is_dir() => folder.join(REPORT),
                    _ => REPORT.into(),
                };
                check_replaceable(&out, report::is_own_page)
                    .map_err(|error| error.help("name that file, or another, with --out"))?;
                out
            }
        };
        let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let write = match extension.as_str() {
            "html" | "htm" => report::html,
            "md" => report::markdown,
            "csv" => report::csv,
            _ => return Err(Error::usage("the name after --out must end in .html, .md or .csv")),
        };
        let mut runs: Vec<Results> =
            self.runs.iter().map(|path| Results::open(path)).collect::<Result<_>>()?;
        runs.sort_by(|a, b| a.started.cmp(&b.started));
        if let Some((baseline, latest)) = self.baseline.as_ref().zip(runs.last()) {
            Baseline::among(
                baseline,
                &latest.results.iter().map(|result| &result.case).collect::<Vec<_>>(),
            )?;
        }
        Folder::at(Path::new(""))
            .put(&out, write(&runs, self.baseline.as_deref()))
            .map_err(Error::into_usage)?;
        show(out.display());
        Ok(ExitCode::SUCCESS)
    }
}
