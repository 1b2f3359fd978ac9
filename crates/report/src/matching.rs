//! Which cases of several runs are the same case. A file is known by what tells it from its run's others, and
//! not by where it was: `old/fw.o` in one run is `new/fw.o` in the next.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use hopbench_model::plan::{DatapathId, Rules, SETTINGS, Settings};
use hopbench_model::results::{CaseResult, Results};

/// The settings whose value may be the path of a file.
pub fn files() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().filter(|setting| setting.path.is_some()).map(|setting| &*setting.name)
}

/// For each path, the fewest of its last parts that none of the others ends in.
pub fn short_names<'a>(paths: &BTreeSet<&'a str>) -> BTreeMap<&'a str, &'a str> {
    let endings =
        |path: &'a str| path.rmatch_indices('/').map(move |(slash, _)| &path[slash + 1..]);
    let mut users = BTreeMap::<&str, usize>::new();
    for ending in paths.iter().flat_map(|path| endings(path)) {
        *users.entry(ending).or_default() += 1;
    }
    // A file called `learning` must not pass for those rules.
    let is_telling = |ending: &&str| users[ending] == 1 && ending.parse::<Rules>().is_err();
    paths.iter().map(|&path| (path, endings(path).find(is_telling).unwrap_or(path))).collect()
}

/// The files, or the commands, that a run's cases have for a setting.
pub fn values<'a>(run: &'a Results, setting: &str) -> BTreeSet<&'a str> {
    let all = run.results.iter().filter_map(|result| result.case.get(setting)).map(String::as_str);
    all.filter(|value| setting != "rules" || value.parse::<Rules>().is_err()).collect()
}

/// Those whose value is a shell command.
pub const SCRIPTS: [&str; 2] = ["command", "setup"];
/// The settings that name another release of a program.
const PROGRAMS: [&str; 2] = ["binary", "release"];

pub struct Matcher {
    /// The settings of which no run has more than one file or command, so that any matches any other.
    pub single: Vec<&'static str>,
}

impl Matcher {
    pub fn among(runs: &[&Results]) -> Matcher {
        // A run that has the usual program beside another must tell the two apart.
        let has_usual_too = |run: &Results, setting: &str| {
            let cases: HashSet<&Settings> = run.results.iter().map(|result| &result.case).collect();
            cases.iter().any(|&case| {
                let mut usual = case.clone();
                usual.remove(setting).is_some() && cases.contains(&usual)
            })
        };
        let is_single = |&setting: &&str| {
            runs.iter().all(|run| {
                values(run, setting).len() <= 1
                    && !(PROGRAMS.contains(&setting) && has_usual_too(run, setting))
            })
        };
        Matcher { single: files().chain(SCRIPTS).filter(is_single).collect() }
    }

    /// Each of the run's cases, with what its match has too.
    pub fn keys<'a>(&self, run: &'a Results) -> Vec<(Settings, &'a CaseResult)> {
        let mut keys: Vec<_> =
            run.results.iter().map(|result| (result.case.clone(), result)).collect();
        for setting in files().chain(SCRIPTS) {
            let names = short_names(&values(run, setting));
            for (key, result) in &mut keys {
                let Some(short) = names.get(result.setting(setting)) else { continue };
                match (self.single.contains(&setting), setting) {
                    // Another release of a program matches the usual one.
                    (true, _) if PROGRAMS.contains(&setting) => key.remove(setting),
                    (true, _) => key.insert(setting.into(), String::new()),
                    (false, "command" | "setup") => None,
                    (false, _) => key.insert(setting.into(), short.to_string()),
                };
            }
        }
        for (key, result) in
            keys.iter_mut().filter(|(_, result)| result.datapath() == Some(DatapathId::Bridge))
        {
            // Where it was not asked for, stored results may have it either way.
            let ran = result.observed.get("bridge_netfilter").and_then(|ran| ran.as_str());
            key.entry("bridge_netfilter".into()).or_insert(ran.unwrap_or("off").into());
        }
        keys
    }
}
