//! Expresses figures as ratios to a baseline, which is chosen by a setting such as `datapath=bridge`.

use hopbench_model::error::{Error, Result};
use hopbench_model::results::{Bound, CaseResult, Comparison, Metric};
use hopbench_model::source::key_name;

use crate::{Names, Table, grouped, headline};

pub struct Baseline {
    setting: String,
    value: String,
}

pub struct Relative<'a> {
    pub title: String,
    pub ratios: Vec<Ratio<'a>>,
}

/// A case's main figure, divided by that of its baseline.
pub struct Ratio<'a> {
    pub result: &'a CaseResult,
    pub name: String,
    pub what: &'static str,
    /// The lowest, median and highest ratio, given the spread of both cases' repeats.
    pub values: [f64; 3],
    /// Why the ratio may mislead, such as "within the noise".
    pub doubt: Option<&'static str>,
}

impl Baseline {
    /// Reads `SETTING=VALUE`, or a bare value, which one of `cases` must have.
    pub fn among(text: &str, cases: &[CaseResult]) -> Result<Baseline> {
        let (name, value) =
            text.split_once('=').map_or((None, text), |(name, value)| (Some(name), value));
        let name = name.map(|name| key_name(name).replace('-', "_"));
        let of_case = |case: &CaseResult| {
            let names = name.as_ref().map_or(case.case.keys().collect(), |name| vec![name]);
            let setting = names
                .into_iter()
                .find(|name| case.setting(name).eq_ignore_ascii_case(value.trim()))?;
            Some(Baseline { setting: setting.clone(), value: case.setting(setting).into() })
        };
        cases.iter().find_map(of_case).filter(|found| !found.value.is_empty()).ok_or_else(|| {
            Error::usage(format!("no case has the baseline `{text}`"))
                .help("write a setting and its value, as in datapath=bridge")
        })
    }

    /// Compares each case with the baseline case that differs from it only in this setting. `None`
    /// if there is no such pair.
    pub fn relative<'a>(&self, results: &[&'a CaseResult], names: &Names) -> Option<Relative<'a>> {
        let setting = self.setting.as_str();
        let alike = |result: &'a CaseResult| {
            let subject = (setting != "datapath").then(|| names.subject_but(result, setting));
            (result.setting("test"), subject, names.conditions_but(result, setting))
        };
        let mut ratios = Vec::new();
        for (_, group) in grouped(results, alike) {
            let (bases, others): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|r| r.setting(setting) == self.value);
            let Some((&of, (_, base))) =
                bases.first().and_then(|of| Some((of, headline::main(of)?)))
            else {
                continue;
            };
            ratios.extend(others.into_iter().filter(|_| base.low > 0.0).filter_map(|result| {
                let (headline, own) = headline::main(result)?;
                let values = [own.low / base.high, own.median / base.median, own.high / base.low];
                let doubt =
                    doubt(own, base).or((result.is_spoilt() || of.is_spoilt()).then_some("spoilt"));
                Some(Ratio { result, name: names.case(result), what: headline.what, values, doubt })
            }));
        }
        let title = format!("Relative to {} {}", setting.replace('_', " "), self.value);
        (!ratios.is_empty()).then_some(Relative { title, ratios })
    }
}

fn doubt(own: &Metric, base: &Metric) -> Option<&'static str> {
    match (own.bound.or(base.bound), own.compare(base)) {
        (Some(Bound::AtLeast), _) => Some("of a lower bound"),
        (Some(Bound::AtMost), _) => Some("of an upper bound"),
        (_, Comparison::Differs(..)) => None,
        (_, Comparison::Unknown) => Some("too few repeats"),
        _ => Some("within the noise"),
    }
}

impl Relative<'_> {
    pub fn table(&self) -> Table {
        let row = |Ratio { name, what, values: [low, median, high], doubt, .. }: &Ratio| {
            vec![
                name.clone(),
                what.to_string(),
                format!("{median:.2}x"),
                format!("{low:.2}–{high:.2}"),
                doubt.unwrap_or("-").into(),
            ]
        };
        Table {
            title: self.title.clone(),
            header: ["case", "figure", "ratio", "range", "doubt"].map(String::from).into(),
            rows: self.ratios.iter().map(row).collect(),
        }
    }
}
