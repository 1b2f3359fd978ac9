//! What a reader needs to judge a run that someone else made: what was run, and what the datapaths counted.

use hopbench_model::results::{CaseResult, CpuLoad, OvsUse, Role, Trial, median};
use hopbench_model::units::{COUNT, percent};

use crate::cliffs::{counted, share};
use crate::{Names, Table, grouped, notes};

fn table(title: &str, header: &[&str], rows: Vec<Vec<String>>) -> Option<Table> {
    let header = header.iter().map(|name| name.to_string()).collect();
    (!rows.is_empty()).then(|| Table { title: title.into(), header, rows })
}

/// The books of the datapath's CPUs, from the trials in which they closed.
fn books(results: &[&CaseResult], names: &Names) -> Option<Table> {
    type Part = fn(&CpuLoad) -> f64;
    let parts: [Part; 6] = [
        |load| load.busy_ns.unwrap_or(0) as f64,
        |load| load.own_ns as f64,
        |load| load.kernel_ns as f64,
        |load| load.lab_ns as f64,
        |load| load.foreign_ns as f64,
        |load| load.left_over_ns.unwrap_or(0).max(0) as f64,
    ];
    fn closed(trial: &Trial) -> impl Iterator<Item = &CpuLoad> {
        trial.loads.iter().filter(|load| load.of_datapath && load.busy_ns.is_some())
    }
    let row = |result: &&CaseResult| {
        let counts = |trial: &&Trial| {
            [Role::Result, Role::Extra].contains(&trial.role) && closed(trial).next().is_some()
        };
        let trials: Vec<&Trial> = result.trials.iter().filter(counts).collect();
        let busiest = trials
            .iter()
            .flat_map(|trial| closed(trial))
            .flat_map(|load| &load.others)
            .max_by_key(|other| other.1);
        let cell = |part: Part| {
            percent(median(trials.iter().map(|trial| {
                100.0 * closed(trial).map(part).sum::<f64>() / trial.duration_ns as f64
            })))
        };
        let other = busiest.map_or("-".into(), |other| other.0.clone());
        (!trials.is_empty()).then(|| {
            [names.case(result)].into_iter().chain(parts.map(cell)).chain([other]).collect()
        })
    };
    let header = [
        "case",
        "busy",
        "its processes",
        "the kernel for it",
        "guests and tester",
        "others",
        "left over",
        "busiest other",
    ];
    table(
        "The datapath's CPUs, in percent of one",
        &header,
        results.iter().filter_map(row).collect(),
    )
}

/// Where Open vSwitch found each packet's flow.
fn hits(results: &[&CaseResult], names: &Names) -> Option<Table> {
    let row = |result: &&CaseResult| {
        result.result_trials().find(|trial| trial.ovs.is_some())?;
        let cell = |value: &dyn Fn(&OvsUse) -> Option<f64>, show: fn(f64) -> String| {
            counted(result, value).map_or("-".into(), show)
        };
        let tier = |tier| {
            cell(&|used| share(used, used.counts.hits.get(tier).copied()), |share| {
                percent(100.0 * share)
            })
        };
        let upcalls = cell(&|used| Some(used.counts.upcalls? as f64), |count| COUNT.show(count));
        let flows =
            cell(&|used| Some(used.counts.datapath_flows? as f64), |count| COUNT.show(count));
        let tiers = ["hardware", "simple_match", "emc", "smc", "megaflow"].map(tier);
        Some([names.case(result)].into_iter().chain(tiers).chain([upcalls, flows]).collect())
    };
    let header =
        ["case", "hardware", "simple match", "EMC", "SMC", "megaflow", "upcalls", "datapath flows"];
    table("Open vSwitch's hits", &header, results.iter().filter_map(row).collect())
}

pub fn tables(results: &[&CaseResult], names: &Names) -> Vec<Table> {
    books(results, names).into_iter().chain(hits(results, names)).collect()
}

/// The commands and rules that started each datapath, after the names of the cases that had them.
pub fn steps(results: &[&CaseResult], names: &Names) -> Vec<(String, String)> {
    let groups =
        grouped(results, |result| &result.steps).into_iter().filter(|(steps, _)| !steps.is_empty());
    groups.map(|(steps, cases)| (notes::some_of(&cases, names), steps.join("\n"))).collect()
}
