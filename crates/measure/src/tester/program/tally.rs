//! Adds up timed runs, and tells the long ones that an interrupt made from those of a program's own slow path.
//!
//! Nothing records an interrupt in a run. But interrupts come as often in the rest of each system call, which is ten times
//! as long and has none of the program's work. So that shows how many long runs the machine explains.

/// A time is long if it is this much more than the shortest of its batch.
const LONG_NS: u64 = 2000;

#[derive(Clone, Copy, Default)]
struct Times {
    count: u64,
    ns: u64,
    long: u64,
    long_ns: u64,
}

impl Times {
    fn add(&mut self, batch: impl Iterator<Item = u64> + Clone) {
        let most = LONG_NS + batch.clone().min().unwrap_or(0);
        for ns in batch {
            (self.count, self.ns) = (self.count + 1, self.ns + ns);
            if ns > most {
                (self.long, self.long_ns) = (self.long + 1, self.long_ns + ns);
            }
        }
    }

    fn usual_ns(self) -> u64 {
        self.ns - self.long_ns
    }
}

/// The time of one run as the kernel gave it, and that of the whole call.
#[derive(Clone, Copy)]
pub struct Timed {
    pub run_ns: u64,
    pub call_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    runs: Times,
    /// The rest of each call.
    rests: Times,
}

impl Tally {
    pub fn add(&mut self, batch: &[Timed]) {
        self.runs.add(batch.iter().map(|timed| timed.run_ns));
        self.rests.add(batch.iter().map(|timed| timed.call_ns.saturating_sub(timed.run_ns)));
    }

    pub fn runs(&self) -> u64 {
        self.runs.count
    }

    /// The mean time of the runs that were not long.
    pub fn usual_mean_ns(&self) -> f64 {
        self.runs.usual_ns() as f64 / (self.runs.count - self.runs.long) as f64
    }

    /// The mean time of a run, and the runs that are left out of it. The long runs are all left out if the machine
    /// explains that many, within four deviations of a Poisson count. Otherwise none is.
    pub fn mean_ns(&self) -> (f64, u64) {
        let expected = self.rests.long as f64 * self.runs.usual_ns() as f64
            / self.rests.usual_ns().max(1) as f64;
        if self.runs.long as f64 <= expected + 4.0 * (expected + 1.0).sqrt() {
            (self.usual_mean_ns(), self.runs.long)
        } else {
            (self.runs.ns as f64 / self.runs.count as f64, 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 20,000 runs of 100 ns in calls of 1100 ns. Every so many runs, and rests, take 50 µs longer.
    fn mean(runs_every: u64, rests_every: u64) -> (f64, u64) {
        let more = |nth: u64, every: u64| if nth % every == every - 1 { 50_000 } else { 0 };
        let timed = |nth| Timed {
            run_ns: 100 + more(nth, runs_every),
            call_ns: 1100 + more(nth, runs_every) + more(nth, rests_every),
        };
        let (all, mut tally): (Vec<Timed>, _) =
            ((0..20_000).map(timed).collect(), Tally::default());
        all.chunks(64).for_each(|batch| tally.add(batch));
        tally.mean_ns()
    }

    #[test]
    fn long_runs_count_unless_the_rest_of_the_calls_shows_as_many_interrupts() {
        assert_eq!(
            [mean(1000, 100), mean(1000, 10_000), mean(5000, 500)],
            [(100.0, 20), (150.0, 0), (100.0, 4)]
        );
    }
}
