//! All that a run is asked for, as the words of its flags, whether they were typed or are in a plan.
//! So a plan says just what flags can, and one parser reads both.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use hopbench_model::error::{Error, Result};
use hopbench_model::plan;
use hopbench_model::plan::{Case, DatapathId, Expansion, Plan};
use hopbench_model::source::Source;
use hopbench_model::testbed::Testbed;
use hopbench_model::units::BYTES;

use super::{Run, paths};

/// What these say is about one start of the command, and is not kept with the results.
const NOT_KEPT: [&str; 5] = ["out", "resume", "dry-run", "hold", "testbed"];

/// Each case has its own copy of its settings, in memory and in the results.
const MOST_BYTES_IN_CASES: usize = 50_000_000;

/// The keys of a plan that are for its readers, each with what it says.
pub const PROSE: [(&str, &str); 2] = [
    ("description", "What the plan is for"),
    ("caveat", "What its results cannot show, and what would"),
];

static RUN: LazyLock<Command> =
    LazyLock::new(|| Run::augment_args(Command::new("run").no_binary_name(true)));
/// The same for values that have been split already.
static PARSER: LazyLock<Command> =
    LazyLock::new(|| RUN.clone().mut_args(|flag| flag.value_delimiter(None)));

/// Each flag of `run`, with its name.
pub fn flags() -> impl Iterator<Item = (&'static str, &'static Arg)> {
    RUN.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)))
}

/// Whether the flag makes cases. The others are about the whole run.
pub fn makes_cases(name: &str) -> bool {
    plan::Setting::of_flag(name).is_some()
}

/// Whether a case has only one of the flag's values.
fn is_swept(name: &str) -> bool {
    plan::Setting::of_flag(name).is_some_and(plan::Setting::is_swept)
}

/// What a case must have for the flag to apply to it, if none of `cases` has that.
fn unmet_need(name: &str, cases: &[Case]) -> Option<&'static str> {
    let none_has = |has: fn(&Case) -> bool| !cases.iter().any(has);
    match name {
        "gateway" if none_has(|case| case.setup.datapath == DatapathId::External) => {
            Some("the datapath external")
        }
        "guest-cpus" if none_has(|case| case.setup.has_real_guest()) => {
            Some("--guest testpmd or qemu")
        }
        _ => plan::Setting::of_flag(name)?.unmet_need(cases),
    }
}

pub fn most_values(name: &str) -> usize {
    if is_swept(name) { plan::MOST_CASES } else { 100 }
}

pub fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue)
}

pub fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

#[derive(Clone)]
pub struct Setting {
    pub flag: &'static Arg,
    /// A switch has `true` or `false`.
    pub words: Vec<String>,
    /// Where its key is in the plan. `None` if it was typed.
    pub key: Option<Range<usize>>,
}

pub type Settings = BTreeMap<&'static str, Setting>;

/// Reads settings as though they had been typed.
pub fn parse<'a>(
    settings: impl IntoIterator<Item = (&'a &'static str, &'a Setting)>,
) -> Result<Run, clap::Error> {
    let mut arguments = Vec::new();
    for (name, Setting { flag, words, .. }) in settings {
        arguments.extend(words.iter().filter_map(|word| match is_switch(flag) {
            true => (word == "true").then(|| format!("--{name}")),
            false => Some(format!("--{name}={word}")),
        }));
    }
    Run::from_arg_matches(&PARSER.clone().try_get_matches_from(arguments)?)
}

#[derive(Default)]
pub struct Request {
    pub plan: Option<Source>,
    /// By the keys in [`PROSE`].
    pub prose: BTreeMap<&'static str, String>,
    pub common: Settings,
    /// Each makes cases of its own, with `common` for what it does not say. With none, `common` does.
    pub sweeps: Vec<Settings>,
}

fn text_of(word: &OsStr) -> Result<String> {
    word.to_str().map(String::from).ok_or_else(|| Error::usage(format!("{word:?} is not UTF-8")))
}

impl Request {
    pub fn typed(matches: &ArgMatches) -> Result<Request> {
        let mut request = Request::default();
        for (name, flag) in flags() {
            let id = flag.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let mut words = Vec::new();
                for value in matches.get_raw(id).into_iter().flatten() {
                    words.extend(paths::split(Path::new(""), flag, &text_of(value)?));
                }
                if words.len() > most_values(name) {
                    return Err(Error::usage(format!(
                        "--{name} takes up to {} values",
                        most_values(name)
                    )));
                }
                request.common.insert(name, Setting { flag, words, key: None });
            }
        }
        Ok(request)
    }

    /// Adds a flag as though it had been typed.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> Result<()> {
        let (name, flag) = flags().find(|flag| flag.0 == name).expect("there is such a flag");
        self.common
            .insert(name, Setting { flag, words: vec![text_of(value.as_ref())?], key: None });
        Ok(())
    }

    /// `plan`, with these settings in place of its own.
    pub fn over(self, mut plan: Request) -> Request {
        for sweep in &mut plan.sweeps {
            sweep.retain(|name, _| !self.common.contains_key(name));
        }
        plan.common.extend(self.common);
        plan
    }

    pub fn was_typed(&self, name: &str) -> bool {
        self.common.get(name).is_some_and(|setting| setting.key.is_none())
    }

    fn settings<'a>(
        &'a self,
        sweep: &'a Settings,
    ) -> impl Iterator<Item = (&'a &'static str, &'a Setting)> {
        self.common.iter().filter(|(name, _)| !sweep.contains_key(*name)).chain(sweep)
    }

    fn with(&self, sweep: &Settings) -> Result<Run> {
        parse(self.settings(sweep)).map_err(|error| {
            let said = error.to_string();
            Error::usage(
                said.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default(),
            )
        })
    }

    /// The most text that one case of `sweep` can have.
    fn bytes_in_a_case(&self, sweep: &Settings) -> usize {
        let of_setting = |(name, setting): (&&str, &Setting)| {
            let each = setting.words.iter().map(String::len);
            if is_swept(name) { each.max().unwrap_or(0) } else { each.sum() }
        };
        self.settings(sweep).filter(|(name, _)| makes_cases(name)).map(of_setting).sum()
    }

    /// Each sweep's lists. It stops at the first that takes the run past a limit, before any is multiplied out.
    fn plans(&self, sweeps: &[Settings], testbed: Option<Arc<Testbed>>) -> Result<Vec<Plan>> {
        let (mut cases, mut bytes) = (0_usize, 0_usize);
        let plan = |sweep| {
            let plan = Plan { testbed: testbed.clone(), ..self.with(sweep)?.settings.0 };
            cases = cases.saturating_add(plan.combinations());
            bytes = bytes
                .saturating_add(plan.combinations().saturating_mul(self.bytes_in_a_case(sweep)));
            if cases > plan::MOST_CASES {
                return Err(Error::usage(format!(
                    "the lists multiply to over {} cases",
                    plan::MOST_CASES
                ))
                .help("shorten the lists, or split the sweep into several runs"));
            }
            if bytes > MOST_BYTES_IN_CASES {
                let most = BYTES.show(MOST_BYTES_IN_CASES as f64);
                return Err(Error::usage(format!(
                    "the settings of all the cases come to over {most} of text"
                ))
                .help("put a long command in a script"));
            }
            Ok(plan)
        };
        sweeps.iter().map(plan).collect()
    }

    /// The flags that are about the whole run.
    pub fn run(&self) -> Result<Run> {
        self.with(&Settings::new())
    }

    /// The cases, and notes on what was left out. What applies to no case is refused, unless it is
    /// in a plan that flags have narrowed: then it is taken out of the request.
    pub fn cases(&mut self, testbed: Option<Arc<Testbed>>) -> Result<(Vec<Case>, Vec<String>)> {
        let is_narrowed = self.common.keys().any(|name| makes_cases(name) && self.was_typed(name));
        let mut sweeps = std::mem::take(&mut self.sweeps);
        sweeps.resize_with(sweeps.len().max(1), Settings::new);
        let plans = self.plans(&sweeps, testbed)?;

        let (mut all, mut impossible, mut first_reason) = (Vec::new(), 0, None);
        for (mut sweep, plan) in sweeps.into_iter().zip(plans) {
            let Expansion { cases, left_out } = plan.expand()?;
            if let Some((count, reason)) = left_out {
                if cases.is_empty() && !is_narrowed {
                    return Err(reason);
                }
                impossible += count;
                first_reason.get_or_insert(reason);
            }
            if !cases.is_empty() {
                self.check_use(&mut sweep, &cases, is_narrowed)?;
                self.sweeps.push(sweep);
                all.extend(cases);
            }
        }
        if let Some(reason) = first_reason.take_if(|_| all.is_empty()) {
            return Err(reason);
        }
        let mut common = self.common.clone();
        self.check_use(&mut common, &all, is_narrowed)?;
        self.common = common;
        let note = first_reason.map(|reason| {
            format!(
                "{impossible} of the cases cannot exist, and are left out. For one, {}",
                reason.message
            )
        });
        let adapted: BTreeSet<String> =
            all.iter().filter_map(|case| case.setup.traffic().note()).collect();
        Ok((plan::distinct(all)?, note.into_iter().chain(adapted).collect()))
    }

    fn check_use(&self, settings: &mut Settings, cases: &[Case], is_narrowed: bool) -> Result<()> {
        for (name, Setting { words, key, .. }) in settings.clone() {
            let asks_nothing =
                words.iter().all(|word| ["auto", "false"].contains(&&*word.to_lowercase()));
            let (Some(needs), false) = (unmet_need(name, cases), asks_nothing) else { continue };
            let fault = format!("applies to none of the cases: it needs {needs}");
            let error = match key.zip(self.plan.as_ref()) {
                Some(_) if is_narrowed => {
                    settings.remove(name);
                    continue;
                }
                Some((key, plan)) => plan.error(key, format!("`{name}` {fault}")),
                None => Error::usage(format!("--{name} {fault}")),
            };
            return Err(error.help("add such a case, or leave it out"));
        }
        Ok(())
    }

    /// A plan that asks for the same, from any folder. Its relative paths are from `here`.
    pub fn to_toml(&self, here: &Path) -> String {
        let table = |settings: &Settings| -> toml::Table {
            let kept = settings.iter().filter(|(name, _)| !NOT_KEPT.contains(name));
            let entry = |(name, Setting { flag, words, .. }): (&&str, &Setting)| {
                let words: Vec<String> =
                    words.iter().map(|word| paths::from_folder(here, flag, word)).collect();
                let value = match &words[..] {
                    [word] if is_switch(flag) => (word == "true").into(),
                    [word] => word.as_str().into(),
                    _ => words.into(),
                };
                (name.to_string(), value)
            };
            kept.map(entry).collect()
        };
        let mut plan = toml::Table::from_iter(
            self.prose.iter().map(|(key, text)| (key.to_string(), text.as_str().into())),
        );
        plan.extend(table(&self.common));
        if self.sweeps.iter().any(|sweep| !sweep.is_empty()) {
            plan.insert("sweep".into(), self.sweeps.iter().map(table).collect::<Vec<_>>().into());
        }
        plan.to_string()
    }
}

#[cfg(test)]
#[path = "request_tests.rs"]
mod tests;
