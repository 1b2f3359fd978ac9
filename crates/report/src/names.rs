//! What a case is called in a report.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use hopbench_model::plan::{Label, SETTINGS, Setting};
use hopbench_model::results::{CaseResult, Results};

use crate::grouped;
use crate::matching::{Matcher, SCRIPTS, short_names, values};

/// The settings under which datapaths are compared, in the order in which they are named.
pub static CONDITIONS: LazyLock<Vec<&Setting>> = LazyLock::new(|| {
    let mut all: Vec<&Setting> =
        SETTINGS.iter().filter(|setting| setting.label <= Label::Trial).collect();
    all.sort_by_key(|setting| setting.label);
    all
});

/// The settings that make a datapath another contender, each with what is written before it.
fn variants() -> impl Iterator<Item = (&'static Setting, &'static str)> {
    SETTINGS.iter().filter_map(|setting| match setting.label {
        Label::Contender(lead) => Some((setting, lead)),
        Label::Lab | Label::Traffic | Label::Trial | Label::None => None,
    })
}

/// The conditions of a case that are swept. They are shown as briefly as is clear, and compared in full.
#[derive(Clone, Default)]
pub struct Conditions {
    pub text: String,
    all: String,
}

impl PartialEq for Conditions {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl Conditions {
    /// `name`, and after `joint` the conditions, if there are any to show.
    pub fn after(&self, name: &str, joint: &str) -> String {
        if self.text.is_empty() { name.into() } else { format!("{name}{joint}{}", self.text) }
    }

    /// "With size 64: ", or nothing.
    pub fn lead(&self) -> String {
        if self.text.is_empty() { String::new() } else { format!("With {}: ", self.text) }
    }
}

/// Names a case by only those settings that differ from case to case.
pub struct Names {
    /// The settings that are no part of any name.
    pub ignored: Vec<&'static str>,
    /// Each test with a setting that is swept in it.
    swept: Vec<(String, &'static Setting)>,
    /// Each setting, with the test and all the other conditions, where cases differ in just that.
    telling: HashSet<(&'static str, String)>,
    /// The short name of each kernel, and of each release.
    kernels: HashMap<String, String>,
    releases: HashMap<String, String>,
}

impl Names {
    pub fn among(results: &[&CaseResult]) -> Names {
        let mut swept = Vec::new();
        for (test, results) in grouped(results, |result| result.setting("test")) {
            for setting in variants().map(|variant| variant.0).chain(CONDITIONS.iter().copied()) {
                let values = results.iter().map(|result| result.setting(&setting.name));
                let mut values = values.filter(|value| !value.is_empty() || setting.is_optional);
                if values.next().is_some_and(|first| values.any(|value| value != first)) {
                    swept.push((test.to_owned(), setting));
                }
            }
        }
        let [kernels, releases] = ["kernel", "release"].map(|name| {
            let paths = short_names(&results.iter().map(|result| result.setting(name)).collect());
            paths
                .into_iter()
                .map(|(path, short)| (path.into(), short.replace("vmlinuz-", "")))
                .collect()
        });
        let mut names =
            Names { swept, ignored: Vec::new(), telling: HashSet::new(), kernels, releases };
        let (mut first_values, mut telling) = (HashMap::new(), HashSet::new());
        for result in results {
            for (name, value) in names.swept_of(result, "") {
                let rest = (name, names.all_but(result, name));
                if *first_values.entry(rest.clone()).or_insert(value) != value {
                    telling.insert(rest);
                }
            }
        }
        names.telling = telling;
        names
    }

    /// The same across `runs`, where a file that is another in each run is no part of a name.
    pub fn across(runs: &[&Results], matcher: &Matcher) -> Names {
        let differs = |setting: &&str| {
            runs.windows(2).any(|two| values(two[0], setting) != values(two[1], setting))
        };
        let ignored = matcher.single.iter().copied().filter(differs).collect();
        Names {
            ignored,
            ..Names::among(&runs.iter().flat_map(|run| &run.results).collect::<Vec<_>>())
        }
    }

    fn swept_of<'a>(
        &self,
        result: &'a CaseResult,
        left_out: &str,
    ) -> impl Iterator<Item = (&'static str, &'a str)> {
        let test = result.setting("test");
        let swept = self.swept.iter().filter(move |(of, setting)| {
            of == test && setting.name != left_out && setting.label <= Label::Trial
        });
        swept.map(|&(_, setting)| (&*setting.name, result.setting(&setting.name)))
    }

    fn all_but(&self, result: &CaseResult, left_out: &str) -> String {
        self.swept_of(result, left_out)
            .fold(result.setting("test").into(), |all: String, (_, value)| all + "\n" + value)
    }

    /// A setting's value, or for the path of a kernel or a release its short name.
    pub fn short<'a>(&'a self, value: &'a str) -> &'a str {
        self.kernels.get(value).or(self.releases.get(value)).map_or(value, String::as_str)
    }

    pub fn is_swept(&self, test: &str, name: &str) -> bool {
        self.swept.iter().any(|swept| swept.0 == test && swept.1.name == name)
    }

    /// "xdp", or "xdp (generic)" where a setting of its own is swept or is not the usual one.
    pub fn subject(&self, result: &CaseResult) -> String {
        self.subject_but(result, "")
    }

    pub fn subject_but(&self, result: &CaseResult, left_out: &str) -> String {
        let variant = |(setting, lead): (&Setting, &str)| {
            let name = setting.name.as_str();
            let value = match result.setting(name) {
                "" => return None,
                _ if name == left_out || self.ignored.contains(&name) => return None,
                value if name == "kernel" => {
                    self.kernels.get(value).filter(|_| self.kernels.len() > 1)?
                }
                value if name == "release" => self.short(value),
                value if self.is_swept(result.setting("test"), name) => value,
                // One command needs no name, and of one object's path the end is enough.
                value if setting.usual == Some(value) || SCRIPTS.contains(&name) => return None,
                value if name.ends_with("_object") => value.rsplit('/').next()?,
                value => value,
            };
            Some(format!("{lead}{value}"))
        };
        match (result.setting("datapath"), variants().filter_map(variant).collect::<Vec<_>>()) {
            (datapath, variants) if variants.is_empty() => datapath.into(),
            (datapath, variants) => format!("{datapath} ({})", variants.join(", ")),
        }
    }

    /// "size 64, rate 1kpps", for the settings that are swept.
    pub fn conditions(&self, result: &CaseResult) -> Conditions {
        self.conditions_but(result, "")
    }

    pub fn conditions_but(&self, result: &CaseResult, left_out: &str) -> Conditions {
        Conditions {
            all: self.all_but(result, left_out),
            ..self.conditions_without(result, &[left_out])
        }
    }

    /// The same, for what is only shown.
    pub fn conditions_without(&self, result: &CaseResult, unsaid: &[&str]) -> Conditions {
        let is_worth_saying = |&(name, value): &(&'static str, &str)| {
            let is_telling = || self.telling.contains(&(name, self.all_but(result, name)));
            let is_usual =
                Setting::of_name(name).is_some_and(|setting| setting.usual == Some(value));
            !value.is_empty() && (!is_usual || is_telling())
        };
        let said = self
            .swept_of(result, "")
            .filter(|(name, _)| !unsaid.contains(name))
            .filter(is_worth_saying);
        let said: Vec<String> =
            said.map(|(name, value)| format!("{} {value}", name.replace('_', " "))).collect();
        Conditions { text: said.join(", "), all: self.all_but(result, "") }
    }

    /// "xdp cost (size 64)".
    pub fn case(&self, result: &CaseResult) -> String {
        let name = format!("{} {}", self.subject(result), result.setting("test"));
        match self.conditions(result).text {
            conditions if conditions.is_empty() => name,
            conditions => format!("{name} ({conditions})"),
        }
    }
}
