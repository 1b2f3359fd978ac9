//! What a receiving thread does when it finds no frames: it spins while they come, unless it shares its CPU.

use std::time::Duration;

use procfs::FromRead;
use procfs::process::Schedstat;

const NAP: Duration = Duration::from_micros(200);
/// It spins for this long after a frame. And once it has found its CPU shared, it naps for this long.
const SECOND: u64 = 1_000_000_000;
/// How long it spins before it judges whether others want its CPU.
const WATCH: u64 = 20_000_000;

#[derive(Default)]
pub(super) struct Idler {
    spin_until: u64,
    nap_until: u64,
    /// When the current watch began, and how long the thread had waited for its CPU by then.
    watch: Option<(u64, u64)>,
}

fn waited_ns() -> Option<u64> {
    Schedstat::from_file("/proc/thread-self/schedstat").ok().map(|times| times.run_delay)
}

impl Idler {
    /// Gives the time since the frames before.
    pub fn note_frames(&mut self, now: u64) -> u64 {
        now + SECOND - std::mem::replace(&mut self.spin_until, now + SECOND)
    }

    pub fn idle(&mut self, now: u64) {
        if self.should_nap(now, waited_ns) {
            std::thread::sleep(NAP);
        }
    }

    fn should_nap(&mut self, now: u64, waited_ns: impl FnOnce() -> Option<u64>) -> bool {
        if now > self.spin_until || now < self.nap_until {
            self.watch = None;
            return true;
        }
        if self.watch.is_none_or(|(began, _)| now > began + WATCH) {
            let waited = waited_ns().unwrap_or(0);
            if let Some((began, before)) = self.watch.replace((now, waited))
                && 4 * waited.saturating_sub(before) > now - began
            {
                self.nap_until = now + SECOND;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_naps_on_a_shared_cpu_and_spins_on_its_own() {
        let naps = |waits_one_in: u64| {
            let mut idler = Idler::default();
            let naps = (1..3000).map(|ms| ms * 1_000_000).filter(|&now| {
                idler.note_frames(now);
                idler.should_nap(now, || Some(now / waits_one_in))
            });
            naps.count()
        };
        assert_eq!((naps(2) / 100, naps(10)), (29, 0));
        assert!(Idler::default().should_nap(1, || None));
        assert!(waited_ns().is_some());
    }
}
