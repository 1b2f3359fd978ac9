//! A run's comparisons, as a report looks them up and words them.

use std::collections::HashMap;

use hopbench_model::compare::{Baseline, Comparison, Ratio, compared_metrics};
use hopbench_model::results::{CaseResult, Results};
use hopbench_model::text::counted;

use crate::{Names, Table, headline};

/// It stands for the verdict of a ratio from a bound, or from too few sound repeats.
pub const NO_INTERVAL: &str = "not judged";

pub struct Ratios<'a> {
    results: &'a Results,
    /// By the folders of the two cases.
    all: HashMap<[&'a str; 2], Vec<Comparison>>,
}

/// "1.06x". A ratio that is near 1 needs a third decimal.
pub fn times(ratio: f64) -> String {
    format!("{}x", number(ratio))
}

fn number(ratio: f64) -> String {
    let decimals = match ratio {
        0.95..1.05 => 3,
        ..9.995 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{ratio:.decimals$}")
}

pub fn interval(ratio: Ratio) -> String {
    format!("{} to {}", number(ratio.low), number(ratio.high))
}

impl<'a> Ratios<'a> {
    /// With a baseline, the run's own comparisons are only with that. The other pairs are worked out here.
    pub fn of(results: &'a Results) -> Ratios<'a> {
        let others =
            results.chosen_baseline().map(|_| results.comparisons_with(None)).unwrap_or_default();
        let mut all = HashMap::<_, Vec<_>>::new();
        for comparison in
            results.comparisons.iter().chain(&others).flat_map(|own| [own.clone(), own.inverse()])
        {
            let key = [comparison.case, comparison.against]
                .map(|index| results.results[index].files.as_str());
            all.entry(key).or_default().push(comparison);
        }
        Ratios { results, all }
    }

    pub fn between(
        &self,
        case: &'a CaseResult,
        against: &'a CaseResult,
        metric: &str,
    ) -> Option<&Comparison> {
        self.all
            .get(&[case.files.as_str(), against.files.as_str()])?
            .iter()
            .find(|comparison| comparison.metric == metric)
    }

    pub fn is_gated(&self) -> bool {
        self.results.aim.gate.is_some()
    }

    /// "within 2%".
    pub fn within(&self) -> String {
        format!("within {}%", (self.results.aim.precision * 1e6).round() / 1e4)
    }

    /// How much longer a comparison that is not settled would need.
    pub fn to_settle(&self, comparison: &Comparison) -> String {
        let Some(repeats) = comparison.more_repeats else {
            return "more repeats like these would not tell".into();
        };
        let time =
            self.results.aim.repeat_seconds.map(|seconds| match seconds * f64::from(repeats) {
                seconds @ ..120.0 => format!(" ({:.0} s)", seconds.ceil()),
                seconds => format!(" ({:.0} min)", seconds / 60.0),
            });
        format!(
            "about {}{} would tell",
            counted(repeats as usize, "more repeat"),
            time.unwrap_or_default()
        )
    }

    /// "0.48 to 0.52", and what else bears on it.
    pub fn evidence(&self, comparison: &Comparison) -> String {
        let marks = [
            (comparison.estimated, ", estimated"),
            (!comparison.paired && comparison.may_drift(), ", not paired"),
        ];
        interval(comparison.ratio)
            + &marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect::<String>()
    }
}

/// One row of a table or a chart of ratios.
pub struct Row<'a> {
    pub result: &'a CaseResult,
    pub name: String,
    pub what: &'static str,
    pub ratio: f64,
    /// `None` if the figures give no interval. The ratio is then that of their medians.
    pub comparison: Option<Comparison>,
}

/// Each case over its baseline, or without one over the best of its ranking.
pub struct Relative<'a> {
    pub title: String,
    pub rows: Vec<Row<'a>>,
    pub has_baseline: bool,
}

fn row<'a>(results: &'a Results, comparison: &Comparison, name: String) -> Option<Row<'a>> {
    let result = &results.results[comparison.case];
    let (_, _, what) =
        compared_metrics(&result.case).into_iter().find(|metric| metric.0 == comparison.metric)?;
    Some(Row {
        result,
        name,
        what,
        ratio: comparison.ratio.median,
        comparison: Some(comparison.clone()),
    })
}

impl<'a> Relative<'a> {
    pub fn to_the_best(
        results: &'a Results,
        comparisons: impl Iterator<Item = Comparison>,
        names: &Names,
    ) -> Relative<'a> {
        let row = |own: Comparison| {
            let [case, best] = [own.case, own.against].map(|index| &results.results[index]);
            row(results, &own, format!("{} over {}", names.case(case), names.subject(best)))
        };
        Relative {
            title: "Relative to the best".into(),
            rows: comparisons.filter_map(row).collect(),
            has_baseline: false,
        }
    }

    pub fn to_baseline(ratios: &Ratios<'a>, baseline: &Baseline, names: &Names) -> Relative<'a> {
        let results = ratios.results;
        let rows = |pair| {
            let [case, base] = results.cases_of(pair);
            let all = compared_metrics(&case.case)
                .into_iter()
                .filter_map(|(metric, ..)| ratios.between(case, base, &metric));
            let rows: Vec<Row> =
                all.filter_map(|own| row(results, own, names.case(case))).collect();
            let medians = headline::main(case)
                .zip(headline::main(base))
                .filter(|(_, (_, base))| rows.is_empty() && base.median > 0.0);
            let plain = medians.map(|((headline, own), (_, base))| Row {
                result: case,
                name: names.case(case),
                what: headline.what,
                ratio: own.median / base.median,
                comparison: None,
            });
            rows.into_iter().chain(plain)
        };
        let title = match (baseline.setting.replace('_', " "), &baseline.value) {
            (setting, value) if value.is_empty() => format!("Relative to the usual {setting}"),
            (setting, value) => format!("Relative to {setting} {}", names.short(value)),
        };
        Relative {
            title,
            rows: results.pairs(Some(baseline)).into_iter().flat_map(rows).collect(),
            has_baseline: true,
        }
    }

    pub fn table(&self) -> Table {
        let row = |Row { name, what, ratio, comparison, .. }: &Row| {
            let Some(Comparison { ratio, verdict, paired, estimated, .. }) = comparison else {
                return [name, *what, &times(*ratio), "-", NO_INTERVAL, "-"]
                    .map(String::from)
                    .into();
            };
            let (mark, paired) =
                (if *estimated { "≈ " } else { "" }, if *paired { "yes" } else { "no" });
            vec![
                name.clone(),
                what.to_string(),
                format!("{mark}{}", times(ratio.median)),
                interval(*ratio),
                verdict.to_string(),
                paired.into(),
            ]
        };
        Table {
            title: self.title.clone(),
            header: ["case", "figure", "ratio", "95% interval", "verdict", "paired"]
                .map(String::from)
                .into(),
            rows: self.rows.iter().map(row).collect(),
        }
    }
}
