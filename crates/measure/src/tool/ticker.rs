//! Prints a progress line each second from the main thread, so that the workers never block on the
//! terminal.

use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use hopbench_host::terminal::tell;

/// Calls `look` every 10 ms until `workers` have ended, and returns their results.
///
/// `look` gets the elapsed time. When a progress line is due, it also gets the time since the last
/// line, and returns the line to print.
pub(super) fn watch<T>(
    workers: Vec<ScopedJoinHandle<T>>,
    mut look: impl FnMut(Duration, Option<Duration>) -> Option<String>,
) -> Vec<T> {
    let (start, mut last_line) = (Instant::now(), Duration::ZERO);
    while !workers.iter().all(ScopedJoinHandle::is_finished) {
        std::thread::sleep(Duration::from_millis(10));
        let now = start.elapsed();
        let since_last = (now.as_secs() > last_line.as_secs()).then(|| now - last_line);
        if let Some(line) = look(now, since_last) {
            tell(format!("{:>5} s  {line}", now.as_secs()));
            last_line = now;
        }
    }
    let join = |worker: ScopedJoinHandle<T>| {
        worker.join().unwrap_or_else(|p| std::panic::resume_unwind(p))
    };
    workers.into_iter().map(join).collect()
}

/// The rate at which a count has risen since it was last shown.
#[derive(Default)]
pub(super) struct Rise(u64);

impl Rise {
    pub fn show(&mut self, count: u64, time: Duration) -> String {
        let before = std::mem::replace(&mut self.0, count);
        let rate =
            hopbench_model::units::pps(count.saturating_sub(before) as f64 / time.as_secs_f64());
        format!("{rate:>9} ({count})")
    }
}
