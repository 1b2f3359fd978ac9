//! Formats the comparison of two runs as text for a terminal.

use hopbench_model::text::counted;
use hopbench_model::units::percent;

use super::{Difference, Row, Verdict};
use crate::Table;
use crate::notes::Section;

impl Row {
    fn doubt(&self) -> Option<String> {
        Some(serde_json::json!(self.note?).as_str()?.into())
    }

    fn subject(&self) -> String {
        self.metric.iter().fold(self.name.clone(), |name, metric| format!("{name}, {metric}"))
    }

    fn cells(&self) -> Vec<String> {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let missed =
            self.may_have_missed.map(|share| format!("may be {} worse", percent(100.0 * share)));
        let note = self.doubt().or(missed).map(|note| format!(" ({note})")).unwrap_or_default();
        vec![
            self.name.clone(),
            or_dash(self.metric.clone()),
            self.cells[0].clone(),
            self.cells[1].clone(),
            or_dash(self.ratio.map(|ratio| format!("{ratio:.2}"))),
            or_dash(self.interval.map(|[low, high]| format!("{low:.2}–{:.2}", high.min(999.0)))),
            format!("{:?}", self.verdict).to_lowercase() + &note,
        ]
    }
}

impl Difference {
    fn conclusion(&self) -> String {
        let widest = self.rows.iter().filter_map(|row| Some((row.may_have_missed?, row)));
        let widest = widest.max_by(|a, b| a.0.total_cmp(&b.0));
        match (self.regressions, self.unjudged, widest) {
            (regressions @ 1.., ..) => counted(regressions, "regression") + ".",
            _ if self.matched == 0 => {
                "Nothing was judged: no case was measured in both runs.".into()
            }
            (_, unjudged @ 1.., _) => {
                format!("No verdict: {} could not be judged.", counted(unjudged, "figure"))
            }
            (.., Some((share, row))) => format!(
                "No regression was shown. One of up to {} may have been missed ({}): more repeats narrow that.",
                percent(100.0 * share),
                row.subject()
            ),
            _ => "No regression.".into(),
        }
    }

    pub fn text(&self) -> String {
        let threshold = (1e6 * self.threshold).round() / 1e4;
        let table = Table {
            title: format!(
                "New over old, by geometric means, with 95% intervals and a threshold of {threshold}%"
            ),
            header: ["case", "metric", "old", "new", "ratio", "interval", "verdict"]
                .map(String::from)
                .into(),
            rows: self.rows.iter().map(Row::cells).collect(),
        };
        let unjudged = self.rows.iter().filter(|row| row.verdict == Verdict::Unjudged);
        let unjudged =
            unjudged.map(|row| format!("{}: {}", row.subject(), row.doubt().unwrap_or_default()));
        let sections = [
            Section::of("Warnings", self.warnings.clone()),
            Section::of("Not judged", unjudged.collect()),
        ];
        let sections = sections.into_iter().flatten().map(|section| section.text());
        [table.text()]
            .into_iter()
            .chain(sections)
            .chain([self.conclusion()])
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}
