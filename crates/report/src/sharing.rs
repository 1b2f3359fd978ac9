//! A run as a report shows it to others: without the names of hosts, users and folders.

use std::collections::BTreeSet;

use hopbench_model::compare::Aim;
use hopbench_model::results::Results;
use hopbench_model::text::excerpt;

use crate::matching::{files, short_names, values};

/// The keys of a plan that only say where the other host is.
const PRIVATE_KEYS: [&str; 2] = ["dut", "dut-binary"];

/// Each private text with what stands for it, the longest first.
struct Replacements(Vec<(String, String)>);

impl Replacements {
    fn of(run: &Results) -> Replacements {
        let named = files().flat_map(|setting| {
            // A BPF object has its program's name after its path.
            let file = move |value| match setting {
                "xdp_object" | "tc_object" => {
                    str::rsplit_once(value, ':').map_or(value, |(file, _)| file)
                }
                _ => value,
            };
            values(run, setting).into_iter().map(file)
        });
        let inputs = run.inputs.iter().map(|input| input.path.as_str());
        let paths: BTreeSet<&str> =
            named.chain(inputs).filter(|path| path.starts_with('/')).collect();
        let mut all: Vec<(String, String)> = short_names(&paths)
            .into_iter()
            .map(|(path, short)| (path.into(), short.into()))
            .collect();
        let folder = run.working_directory.iter().filter(|folder| *folder != "/");
        all.extend(folder.map(|folder| (format!("{folder}/"), "./".into())));
        if let Some(dut) = run.testbed.as_ref().and_then(|testbed| testbed.dut.as_ref()) {
            let host = dut.destination.rsplit('@').next().unwrap_or_default();
            all.extend([dut.destination.as_str(), host].map(|name| (name.into(), "DUT".into())));
        }
        all.sort_by_key(|(private, _)| std::cmp::Reverse(private.len()));
        Replacements(all)
    }

    /// Only whole words are replaced, as a host may be called `x`.
    fn apply(&self, text: &str) -> String {
        let is_in_word = |c: char| c.is_alphanumeric() || "-_/".contains(c);
        self.0.iter().fold(text.into(), |text: String, (private, public)| {
            let (mut shown, mut rest) = (String::new(), text.as_str());
            while let Some((before, after)) = rest.split_once(private.as_str()) {
                shown += before;
                let goes_on = !private.ends_with('/') && after.starts_with(is_in_word);
                shown += if shown.ends_with(is_in_word) || goes_on { private } else { public };
                rest = after;
            }
            shown + rest
        })
    }
}

fn for_sharing(run: &Results, baseline: Option<&str>) -> Results {
    let (replacements, mut run) = (Replacements::of(run), run.clone());
    if let Some(baseline) = baseline {
        // A gate judged only against the baseline that had a twin.
        run =
            Results { baseline: Some(baseline.into()), aim: Aim { gate: None, ..run.aim }, ..run }
                .compared();
    }
    let hide = |text: &mut String| *text = replacements.apply(text);
    for result in run.all_cases_mut() {
        result.reason = result.reason.as_deref().map(excerpt);
        result.case.values_mut().filter(|value| value.contains('/')).for_each(hide);
        let warnings = result.warnings.iter_mut().map(|warning| &mut warning.message);
        let faults = result.faults.iter_mut().map(|fault| &mut fault.message);
        result
            .reason
            .iter_mut()
            .chain(&mut result.remedy)
            .chain(warnings)
            .chain(faults)
            .chain(&mut result.steps)
            .for_each(hide);
    }
    run.baseline = run.baseline.as_deref().map(|text| replacements.apply(text));
    let mut plan: toml::Table = run.plan.parse().unwrap_or_default();
    plan.retain(|key, _| !PRIVATE_KEYS.contains(&key));
    run.plan = replacements.apply(&plan.to_string());
    run
}

/// `baseline` takes the place of each run's own.
pub fn all(runs: &[Results], baseline: Option<&str>) -> Vec<Results> {
    runs.iter().map(|run| for_sharing(run, baseline)).collect()
}
