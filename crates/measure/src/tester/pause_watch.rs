//! Sees a pause of the machine while the tester does not spin, as in a TCP test. The traffic could not tell such a
//! pause from a stall of the datapath.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use hopbench_model::results::TesterUse;

/// It wakes so seldom that no percentile notices.
const PERIOD: Duration = Duration::from_millis(100);
/// A busy CPU may delay it by less than this.
const LATE: Duration = Duration::from_millis(50);

/// Does `work` beside a thread that notes how late it wakes.
pub(super) fn watched<T>(work: impl FnOnce() -> T) -> (T, TesterUse) {
    let (working, ended) = channel::<()>();
    let watch = move || {
        let (mut used, mut last) = (TesterUse::default(), Instant::now());
        loop {
            let goes_on = ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout);
            let late =
                std::mem::replace(&mut last, Instant::now()).elapsed().saturating_sub(PERIOD);
            if late > LATE {
                used.paused_ns += late.as_nanos() as u64;
                used.longest_pause_ns = used.longest_pause_ns.max(late.as_nanos() as u64);
            }
            if !goes_on {
                return TesterUse { off_cpu_ns: used.paused_ns, ..used };
            }
        }
    };
    std::thread::scope(|scope| {
        let (watcher, outcome) = (scope.spawn(watch), work());
        drop(working);
        (outcome, watcher.join().expect("it does not panic"))
    })
}

/// The pauses of two slices.
pub(super) fn in_all(one: TesterUse, other: TesterUse) -> TesterUse {
    let (paused_ns, longest_pause_ns) =
        (one.paused_ns + other.paused_ns, one.longest_pause_ns.max(other.longest_pause_ns));
    TesterUse { paused_ns, longest_pause_ns, off_cpu_ns: paused_ns, ..one }
}
