//! Finds the times in which no frame arrived, and frames were lost.

/// A shorter silence is no outage.
const SHORTEST_NS: u64 = 10_000_000;
/// Frames that had waited in a queue come first, so the loss may show only this much later.
const LOSS_SHOWS_NS: u64 = 100_000_000;
const MOST: usize = 1000;

/// It runs from the last frame before it to the first after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outage {
    pub start_ns: u64,
    pub length_ns: u64,
    /// The frames that were lost or refused in it.
    pub missing: u64,
    pub has_ended: bool,
}

#[derive(Debug, Default)]
pub struct Outages {
    /// The first `MOST`.
    found: Vec<Outage>,
    /// The latest arrival, with the frames that were missing by then.
    last: Option<(u64, u64)>,
    /// A silence whose loss is not yet known. Its `missing` are those from before it.
    silence: Option<Outage>,
}

impl Outages {
    fn judge(&mut self, missing: u64) {
        let lossy = self
            .silence
            .take()
            .filter(|silence| missing > silence.missing && self.found.len() < MOST);
        self.found
            .extend(lossy.map(|silence| Outage { missing: missing - silence.missing, ..silence }));
    }

    /// Takes in that frames arrived at `now`, and that so many are `missing` in all.
    #[inline]
    pub fn arrival(&mut self, now: u64, missing: u64) {
        let Some((then, before)) = self.last.replace((now, missing)) else { return };
        // A frame that had been overtaken may have come after all.
        let before = before.min(missing);
        if self
            .silence
            .is_some_and(|silence| now > silence.start_ns + silence.length_ns + LOSS_SHOWS_NS)
        {
            self.judge(before);
        }
        if now >= then + SHORTEST_NS {
            self.judge(before);
            self.silence = Some(Outage {
                start_ns: then,
                length_ns: now - then,
                missing: before,
                has_ended: true,
            });
        }
    }

    /// All of them. A sender knows when it ended, and what was missing then: so it sees an outage that had no end.
    pub fn close(mut self, end: Option<(u64, u64)>) -> Vec<Outage> {
        let Some((then, before)) = self.last else { return Vec::new() };
        self.judge(before);
        if let Some((now, missing)) = end.filter(|end| end.0 >= then + SHORTEST_NS) {
            self.silence = Some(Outage {
                start_ns: then,
                length_ns: now - then,
                missing: before,
                has_ended: false,
            });
            self.judge(missing);
        }
        self.found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn only_a_silence_with_loss_is_an_outage() {
        let mut outages = Outages::default();
        // Two frames that have changed places; a pause of the sender's; a loss with no silence; and a silence whose loss
        // shows behind a queue's frames.
        let steady = |from: u64, to: u64, missing: u64| (from..to).map(move |ms| (ms, missing));
        let arrivals = [(0, 0), (20, 1), (40, 0)]
            .into_iter()
            .chain(steady(90, 200, 0))
            .chain(steady(200, 210, 3));
        for (ms, missing) in arrivals.chain(steady(309, 330, 3)).chain(steady(330, 340, 103)) {
            outages.arrival(ms * MS, missing);
        }
        let found = outages.close(Some((469 * MS, 233)));
        let found: Vec<_> = found
            .iter()
            .map(|own| (own.start_ns / MS, own.length_ns / MS, own.missing, own.has_ended))
            .collect();
        assert_eq!(found, [(209, 100, 100, true), (339, 130, 130, false)]);
    }
}
