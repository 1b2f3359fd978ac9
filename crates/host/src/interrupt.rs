//! SIGINT, SIGTERM and SIGHUP set a flag. Every wait checks it and returns an error, so that the
//! guards are dropped and tear the lab down.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use hopbench_model::error::{Context, Error, ErrorKind, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// SIGHUP is left alone in a process that was started with it ignored, as `nohup` does.
static SIGNALS: LazyLock<Vec<i32>> = LazyLock::new(|| {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let is_nohup = status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 == 1);
    [SIGINT, SIGTERM].into_iter().chain((!is_nohup).then_some(SIGHUP)).collect()
});

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_signals() -> Result<()> {
    for &signal in &*SIGNALS {
        signal_hook::flag::register(signal, Arc::clone(&RAISED)).cannot("catch signals")?;
    }
    Ok(())
}

/// Ignores the signals, for a process that must finish cleaning up. It installs a handler rather
/// than `SIG_IGN`, so its children still get them.
pub fn ignore_signals() -> Result<()> {
    let ignore = |signal| signal_hook::flag::register(signal, Arc::default()).map(drop);
    SIGNALS.iter().copied().try_for_each(ignore).cannot("catch signals")
}

/// Like `catch_signals`, but the process also exits five seconds after the signal, whatever it is
/// doing. This is for commands that leave nothing to undo, and that may be blocked on a pipe.
pub fn catch_signals_briefly() -> Result<()> {
    let mut signals = Signals::new(&*SIGNALS).cannot("catch signals")?;
    std::thread::spawn(move || {
        signals.forever().next();
        std::thread::sleep(Duration::from_secs(5));
        std::process::exit(i32::from(ErrorKind::Interrupted.exit_status()));
    });
    catch_signals()
}

/// Runs `work`, during which Ctrl-C or SIGTERM ends the process at once. This is for work that
/// leaves nothing to undo, and that may go a long time without checking the flag.
pub fn exiting_at_once<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_working = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM] {
        let status = i32::from(ErrorKind::Interrupted.exit_status());
        signal_hook::flag::register_conditional_shutdown(signal, status, is_working.clone())
            .cannot("catch signals")?;
    }
    let outcome = check().and_then(|()| work());
    is_working.store(false, Ordering::SeqCst);
    outcome
}

/// Makes a panic in any thread set the flag, as Ctrl-C does. The other threads might otherwise run
/// on for a day.
pub fn raise_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        RAISED.store(true, Ordering::Relaxed);
        report(panic);
    }));
}

#[inline]
pub fn raised() -> bool {
    RAISED.load(Ordering::Relaxed)
}

pub fn check() -> Result<()> {
    if raised() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
}

/// Sleeps, checking the flag only every 100 ms so as not to disturb a polling thread.
pub fn sleep(time: Duration) -> Result<()> {
    let deadline = Instant::now() + time;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        std::thread::sleep(left.min(Duration::from_millis(100)));
        check()?;
    }
    Ok(())
}

/// Calls `attempt` until it returns `Some`. Returns `None` if `limit` passes first.
pub fn retry<T>(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = Instant::now() + limit;
    loop {
        check()?;
        let outcome = attempt()?;
        if outcome.is_some() || Instant::now() >= deadline {
            return Ok(outcome);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
