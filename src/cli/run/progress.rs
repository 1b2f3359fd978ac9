//! A progress bar on a terminal, and a line for each case elsewhere.

use std::time::Duration;

use hopbench_measure::runner::{Budget, Progress};
use hopbench_model::plan::{Case, DatapathId};
use hopbench_model::results::Results;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use crate::cli::tell;

/// The redraw interval. Drawing takes CPU time from the lab, so the bar is not redrawn during
/// trials shorter than this.
const TICK: Duration = Duration::from_secs(2);

/// The bar's position is in expected milliseconds.
pub struct Bar {
    bar: ProgressBar,
    repeats: u32,
    /// With one, the bar shows how much of it has gone.
    budget: Option<Duration>,
    last_message: String,
}

/// Estimates the time left: the expected remainder, scaled by actual over expected time so far.
fn time_left(total: Duration, done: Duration, elapsed: Duration) -> HumanDuration {
    // Keeps the first few cases from swinging the estimate.
    const PRIOR: Duration = Duration::from_secs(5);
    let pace = (elapsed + PRIOR).div_duration_f64(done + PRIOR);
    HumanDuration(total.saturating_sub(done).mul_f64(pace))
}

impl Bar {
    pub fn new(expected: Duration, repeats: u32, budget: Option<Budget>) -> Bar {
        let budget = budget.map(|budget| budget.time);
        let bar = ProgressBar::new(budget.unwrap_or(expected).as_millis() as u64)
            .with_finish(ProgressFinish::AndClear);
        Bar { bar, repeats, budget, last_message: String::new() }
    }
}

/// "bridge, xdp cost". The bare wire is named only where it is alone.
fn name(cases: &[&Case]) -> String {
    let mut datapaths: Vec<DatapathId> = cases.iter().map(|case| case.setup.datapath).collect();
    datapaths.dedup();
    let others =
        datapaths.iter().filter(|&&datapath| datapaths.len() == 1 || datapath != DatapathId::None);
    format!("{} {}", others.map(ToString::to_string).collect::<Vec<_>>().join(", "), cases[0].test)
}

impl Progress for Bar {
    fn have_first(&mut self, results: &Results) {
        const LONG_WAIT: Duration = Duration::from_secs(120);
        let left = Duration::from_millis(self.bar.length().unwrap_or(0))
            .saturating_sub(self.bar.elapsed());
        if let Some(table) = hopbench_report::first_table(results)
            && left > LONG_WAIT
            && results.aim.gate.is_none()
        {
            self.bar.suspend(|| {
                tell(format!("\nFrom one repeat, which ranks nothing yet:\n{table}\n"))
            });
        }
    }

    fn begin(&mut self, cases: &[&Case], repeat: u32, done: Duration, expected: Duration) {
        let total = Duration::from_millis(self.bar.length().unwrap_or(0));
        let began = self.bar.elapsed();
        let (of, done, HumanDuration(left)) = match self.budget {
            Some(budget) => (String::new(), began, HumanDuration(budget.saturating_sub(began))),
            None => {
                (format!(" of {}", self.repeats.max(repeat)), done, time_left(total, done, began))
            }
        };
        let message = format!("{}, repeat {repeat}{of}", name(cases));
        if self.bar.is_hidden() {
            if message != self.last_message {
                tell(format!("{message} ({} left)", HumanDuration(left)));
            }
            self.last_message = message;
            return;
        }

        let count_down = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(
                out,
                "{}",
                HumanDuration(left.saturating_sub(state.elapsed().saturating_sub(began)))
            );
        };
        let style = ProgressStyle::with_template("[{bar:24}] {left} left: {wide_msg}");
        self.bar.disable_steady_tick();
        self.bar.set_style(
            style
                .expect("the template is valid")
                .progress_chars("=> ")
                .with_key("left", count_down),
        );
        self.bar.set_position(done.as_millis() as u64);
        self.bar.set_message(message);
        self.bar.force_draw();
        if expected > TICK {
            self.bar.enable_steady_tick(TICK);
        }
    }
}
