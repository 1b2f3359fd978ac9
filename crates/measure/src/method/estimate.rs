//! How long a method should take.

use std::time::Duration;

use hopbench_model::plan::{Case, Test};

use super::{back_to_back, ndr, search};

/// About how long one repeat takes, for the progress bar.
pub fn expected_time(case: &Case) -> Duration {
    const TYPICAL_PPS: f64 = 400_000.0;
    const AROUND_A_TRIAL: Duration = Duration::from_millis(100);
    let schedule = case.schedule();
    let counted = schedule.count.map(|count| Duration::from_secs_f64(count as f64 / TYPICAL_PPS));
    let times = schedule.paced_time().into_iter().chain(schedule.duration);
    let duration = times.min().or(counted).unwrap_or_default();
    let all_flows = Duration::from_nanos(schedule.due_to_take(case.frames_for_all_flows()));
    let duration = if case.search.is_some() { duration } else { duration.max(all_flows) };
    let around = AROUND_A_TRIAL + Duration::from_secs(if case.is_full_standard { 9 } else { 0 });
    let (trial, short_trial) = (around + duration, around + duration.min(search::SHORT_TRIAL));
    let repetitions = |standard| if case.is_full_standard { standard } else { 1 };
    let Some(search) = &case.search else {
        let is_on_cores =
            case.setup.wire.has_interrupts && matches!(case.test, Test::Max | Test::Cost);
        return trial
            * if case.test == Test::Loss { 8 } else { 1 + u32::from(case.spinner || is_on_cores) };
    };
    // About a dozen loads are tried for a goal, and three of them until they are judged.
    let to_judge =
        (search.duration_sum.div_duration_f64(duration) * (1.0 - search.exceed.ratio())).ceil();
    let goal = short_trial * 12 + trial.mul_f64(3.0 * to_judge);
    let latency = (around + ndr::latency_duration(case)) * repetitions(ndr::STANDARD_REPETITIONS);
    let bursts = around * 16 * repetitions(back_to_back::STANDARD_REPETITIONS);
    goal * search.losses.len() as u32
        + latency * search.latency_at.len() as u32
        + bursts * u32::from(case.test == Test::BackToBack)
}
