//! Puts cases in the order that their paired ratios give.

use hopbench_model::results::Metric;

/// `one` over `other`, in the repeats that both have. A case that is settled early has fewer than the others, and
/// the machine may have had another speed in the rest.
fn ratio(one: &Metric, other: &Metric) -> f64 {
    let paired = one.repeats().zip(&one.samples).filter_map(|(repeat, own)| {
        let (_, others) = other.repeats().zip(&other.samples).find(|sample| sample.0 == repeat)?;
        Some((own / others).ln())
    });
    match paired.collect::<Vec<f64>>() {
        logs if logs.is_empty() => one.typical() / other.typical(),
        logs => (logs.iter().sum::<f64>() / logs.len() as f64).exp(),
    }
}

/// Such ratios need not be transitive, so this is an insertion sort: each item ends up no worse than the next.
pub fn best_first<T>(items: &mut [T], more_is_better: bool, metric: impl Fn(&T) -> &Metric) {
    for newest in 1..items.len() {
        for nth in (1..=newest).rev() {
            let ratio = ratio(metric(&items[nth]), metric(&items[nth - 1]));
            let is_better = if more_is_better { ratio > 1.0 } else { ratio < 1.0 };
            if !is_better {
                break;
            }
            items.swap(nth, nth - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use hopbench_model::results::Figure;

    use super::*;

    #[test]
    fn a_fast_repeat_that_only_one_case_had_does_not_put_it_first() {
        let metric = |samples: &[f64]| {
            let mut metric = Metric::default();
            samples.iter().for_each(|&value| metric.add(Figure::exact(value)));
            metric
        };
        let mut all = [("slow", metric(&[9.4, 9.4, 9.4, 6.0])), ("fast", metric(&[9.0; 3]))];
        best_first(&mut all, false, |case| &case.1);
        assert_eq!(all[0].0, "fast");
        best_first(&mut all, true, |case| &case.1);
        assert_eq!(all[0].0, "slow");
    }
}
