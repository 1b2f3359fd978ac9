//! The frames of slices that do not count. They are accounted for like the others, and then left out of the ledger.

use hopbench_model::results::Ledger;

/// Adds `times` the rise from `before` to `after` to the frames' fates in `ledger`. Damage stays where it is.
fn add_rise(ledger: &mut Ledger, before: &Ledger, after: &Ledger, times: i64) {
    let add = |sum: &mut u64, before: u64, after: u64| {
        *sum = sum.wrapping_add_signed(times * (after as i64 - before as i64))
    };
    add(&mut ledger.refused, before.refused, after.refused);
    add(&mut ledger.received, before.received, after.received);
    add(&mut ledger.returned, before.returned, after.returned);
    add(&mut ledger.lost, before.lost, after.lost);
    for (place, &frames) in &after.drops {
        add(
            ledger.drops.entry(place.clone()).or_default(),
            before.drops.get(place).copied().unwrap_or(0),
            frames,
        );
    }
    ledger.unattributed += times * (after.unattributed - before.unattributed);
}

#[derive(Default)]
pub struct Aside {
    /// Of all the slices so far.
    pub so_far: Ledger,
    set_aside: Ledger,
}

impl Aside {
    /// Takes in the ledger of all the slices, the last of which `counts` or does not.
    pub fn take_in(&mut self, so_far: Ledger, counts: bool) {
        if !counts {
            add_rise(&mut self.set_aside, &self.so_far, &so_far, 1);
        }
        self.so_far = so_far;
    }

    /// The ledger of the slices that count, given that of all.
    pub fn leave_out(&self, mut all: Ledger) -> Ledger {
        // A frame that was taken for lost may have come after all.
        let lost = self.set_aside.lost.min(all.lost);
        let late = self.set_aside.lost - lost;
        let set_aside = Ledger {
            lost,
            received: self.set_aside.received + late,
            unattributed: self.set_aside.unattributed - late as i64,
            ..self.set_aside.clone()
        };
        add_rise(&mut all, &Ledger::default(), &set_aside, -1);
        all.drops.retain(|_, frames| *frames > 0);
        all.sent = all.received + all.corrupted + all.lost;
        all.offered = all.sent + all.refused;
        all
    }
}

#[cfg(test)]
mod tests {
    use hopbench_traffic::Arrivals;

    use super::*;

    #[test]
    fn the_ledger_of_the_slices_that_count_still_closes() {
        let ledger = |offered, refused, received, drops| {
            let arrivals = Arrivals { received, ..Arrivals::default() };
            Ledger::close(offered, refused, arrivals, [("ring".into(), drops)].into()).unwrap()
        };
        let mut aside = Aside::default();
        aside.take_in(ledger(100, 0, 90, 10), true);
        aside.take_in(ledger(200, 20, 140, 40), false);
        let Ledger { offered, refused, sent, received, lost, drops, unattributed, .. } =
            aside.leave_out(ledger(300, 21, 235, 43));
        assert_eq!(
            [offered, refused, sent, received, lost, drops["ring"]],
            [200, 1, 199, 185, 14, 13]
        );
        assert_eq!(unattributed, 1);
    }
}
