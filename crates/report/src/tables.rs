//! The tables of figures.

use comfy_table::{CellAlignment, presets};
use hopbench_model::metrics::MetricId;
use hopbench_model::plan::{Label, Setting, Test};
use hopbench_model::results::{Bound, CaseResult};

use crate::layouts;
use crate::layouts::Layout;
use crate::names::{CONDITIONS, Names};

pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The settings that all rows share go in the title, and the swept ones in columns. A column or a
/// row that has no figure is left out.
fn table(layout: Layout, test: Test, results: &[&CaseResult], names: &Names) -> Table {
    let is_swept = |setting: &&Setting| names.is_swept(&test.to_string(), &setting.name);
    let (swept, shared): (Vec<&Setting>, Vec<&Setting>) =
        CONDITIONS.iter().copied().partition(is_swept);
    let swept: Vec<&str> = swept.into_iter().map(|setting| &*setting.name).collect();
    let shared = shared.into_iter().filter_map(|setting| {
        let value = results[0].case.get(&setting.name)?;
        let is_said = setting.label == Label::Traffic
            || (setting.label == Label::Lab && setting.usual != Some(value));
        is_said.then(|| format!("{} {value}", setting.name.replace('_', " ")))
    });
    let title = match shared.collect::<Vec<_>>().join(", ") {
        shared if shared.is_empty() => layout.title.into(),
        shared => format!("{} ({shared})", layout.title),
    };

    let mut rows = Vec::new();
    for result in results {
        let name = names.subject(result) + if result.is_spoilt() { " (!)" } else { "" };
        let parts = layout.parts.map_or(vec![Default::default()], |(_, rows)| rows(result));
        for (label, prefix) in parts {
            let settings = swept.iter().map(|name| {
                Some(result.setting(name))
                    .filter(|value| !value.is_empty())
                    .unwrap_or("-")
                    .to_owned()
            });
            let lead: Vec<String> = [name.clone()]
                .into_iter()
                .chain(settings)
                .chain(layout.parts.map(|_| label))
                .collect();
            let cells: Vec<_> =
                layout.columns.iter().map(|column| column.1.text(result, &prefix)).collect();
            rows.extend(cells.iter().any(Option::is_some).then_some((lead, cells)));
        }
    }
    let used: Vec<usize> = (0..layout.columns.len())
        .filter(|&nth| rows.iter().any(|row| row.1[nth].is_some()))
        .collect();
    let header = ["datapath"].into_iter().chain(swept).chain(layout.parts.map(|parts| parts.0));
    let header = header.chain(used.iter().map(|&nth| layout.columns[nth].0));
    let row = |(lead, cells): (Vec<String>, Vec<Option<String>>)| {
        lead.into_iter()
            .chain(used.iter().map(|&nth| cells[nth].clone().unwrap_or("-".into())))
            .collect()
    };
    Table {
        title,
        header: header.map(|name| name.replace('_', " ")).collect(),
        rows: rows.into_iter().map(row).collect(),
    }
}

pub(super) fn of_test(test: Test, results: &[&CaseResult], names: &Names) -> Vec<Table> {
    let tables = layouts::of(test).into_iter().map(|layout| table(layout, test, results, names));
    tables.filter(|table| !table.rows.is_empty()).collect()
}

impl Table {
    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(&self.header);
        table.add_rows(
            self.rows.iter().map(|row| row.iter().map(|cell| cell.replace(char::is_control, " "))),
        );
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((2, 0));
            column.set_cell_alignment(if index == 0 {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        format!("{}\n{}", self.title, table.trim_fmt())
    }
}

/// Explains the marks that the tables have.
pub(super) fn legend(tables: &[Table], results: &[&CaseResult]) -> Vec<&'static str> {
    let has = |mark| {
        tables.iter().flat_map(|table| table.rows.iter().flatten()).any(|cell| cell.contains(mark))
    };
    let costs = || results.iter().filter(|r| r.test().is_some_and(|test| test.cost.is_some()));
    let has_copy = costs().any(|r| {
        r.wire().is_some_and(|wire| wire.copies_for_xdp) && !r.setting("xdp_mode").is_empty()
    });
    let has_least_cost =
        costs().any(|r| r.metrics.values().any(|m| m.bound == Some(Bound::AtLeast)));
    let is_partial = results
        .iter()
        .any(|r| r.metrics.values().any(|m| m.samples.len() < r.counted_repeats().len()));
    let lines = [
        (has("≥") && !has_least_cost, "≥ the datapath was not the limit, and may be faster."),
        (
            has_least_cost,
            "≥ of a rate, the datapath may be faster; of a cost, not all of its work was seen.",
        ),
        (has("≤"), "≤ includes time or loss that may not be the datapath's."),
        (is_partial, "(1 of 3) only that many of the repeats gave it."),
        (has("≈"), "≈ an estimate: the rate at which the datapath's busiest CPU would be full."),
        (
            results.iter().any(|r| r.test() == Some(Test::Program)),
            "A program by itself runs with warm caches and sends nothing, so its time is a lower bound on its cost.",
        ),
        (
            results.iter().any(|r| r.test() == Some(Test::Instructions)),
            "Instructions are not time: they leave out cache misses and waiting, and a copy counts one for each 8 bytes.",
        ),
        (
            results.iter().any(|r| r.setting("direction") == "both"),
            "With direction both, a rate is the total of the two directions.",
        ),
        (
            results.iter().any(|r| r.metric(MetricId::BatchingNs).is_some()),
            "Each delay under load includes the tester's batching, which is how much its polling of the veth adds to a median.",
        ),
        (has("~ "), "~ depends on the speed of an emulated machine."),
        (has("(!)"), "(!) it did not pass a check, or failed in a later repeat: see below."),
        (
            has_copy,
            "veth favours the kernel's own datapaths: it hands them a ready skb, and copies each frame for XDP. Each floor is \
             what the wire costs that datapath, and \"its own\" is the rest.",
        ),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}
