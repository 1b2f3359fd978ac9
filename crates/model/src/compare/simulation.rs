//! Seeded simulations of runs in which nothing differs. They count how often an interval misses the true ratio.

use super::{FEWEST_REPEATS, Look, MOST_REPEATS, Samples};
use crate::results::Figure;

type Noise = fn(&mut fastrand::Rng) -> f64;

fn normal(random: &mut fastrand::Rng) -> f64 {
    0.02 * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// One lab in ten is laid out badly, and costs half as much again.
fn with_outliers(random: &mut fastrand::Rng) -> f64 {
    normal(random) + if random.u8(..10) == 0 { 0.4 } else { 0.0 }
}

/// The share of `runs` in which any pair of the `contenders` is called different, at any look. `risk` is that of
/// the look after each number of repeats, if there is one.
fn error_rate(
    runs: u32,
    contenders: usize,
    noise: Noise,
    repeats: usize,
    risk: impl Fn(usize) -> Option<f64>,
) -> f64 {
    let mut random = fastrand::Rng::with_seed(19);
    let mut errs = || {
        // The machine's speed drifts from one repeat to the next, for all contenders alike.
        let mut repeat = |_| {
            let drift = 10.0 * normal(&mut random);
            (0..contenders)
                .map(|_| Figure::exact((drift + noise(&mut random)).exp()))
                .collect::<Vec<_>>()
        };
        let figures: Vec<Vec<Figure>> = (0..repeats).map(&mut repeat).collect();
        let mut pairs =
            (0..contenders).flat_map(|case| (0..case).map(move |against| (case, against)));
        pairs.any(|(case, against)| {
            let samples: Vec<_> =
                figures.iter().map(|repeat| [repeat[case], repeat[against]]).collect();
            (FEWEST_REPEATS..=repeats).filter_map(|count| Some((count, risk(count)?))).any(
                |(count, risk)| {
                    let ratio = Samples::of(&samples[..count]).unwrap().ratio(risk);
                    ratio.low > 1.0 || ratio.high < 1.0
                },
            )
        })
    };
    (0..runs).filter(|_| errs()).count() as f64 / f64::from(runs)
}

fn stopping_early(repeats: usize, family: usize) -> impl Fn(usize) -> Option<f64> {
    move |count| Some(if count < repeats { Look::Early } else { Look::Last }.risk(family))
}

#[test]
fn a_fixed_number_of_repeats_errs_one_time_in_twenty() {
    for repeats in [3, 10] {
        let rate = error_rate(20_000, 2, normal, repeats, |count| {
            (count == repeats).then_some(Look::Only.risk(1))
        });
        assert!((0.045..0.055).contains(&rate), "{rate} with {repeats}");
    }
}

#[test]
fn stopping_early_does_not_raise_the_error_rate() {
    let most = MOST_REPEATS as usize;
    for (runs, repeats, noise) in
        [(10_000, 8, normal as Noise), (4000, most, normal), (4000, 40, with_outliers)]
    {
        let rate = error_rate(runs, 2, noise, repeats, stopping_early(repeats, 1));
        assert!(rate <= 0.05, "{rate} with {repeats}");
    }
    let uncorrected = error_rate(500, 2, normal, 40, |_| Some(Look::Only.risk(1)));
    assert!(uncorrected > 0.2, "{uncorrected}");
}

#[test]
fn many_comparisons_do_not_raise_the_error_rate() {
    let rate = error_rate(2000, 7, normal, 8, stopping_early(8, 21));
    assert!(rate <= 0.05, "{rate}");
    let uncorrected = error_rate(500, 7, normal, 8, stopping_early(8, 1));
    assert!(uncorrected > 0.2, "{uncorrected}");
}
