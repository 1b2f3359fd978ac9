//! Which cases stand on common ground.

use std::collections::{BTreeSet, HashMap};

use crate::error::{Error, Result};
use crate::plan::lab_vm::is_release_of;
use crate::plan::{DatapathId, Label, Rules, SETTINGS, Setting, Settings, value_of};
use crate::source::key_name;

/// What the other cases are compared with, as in `datapath=bridge`.
#[derive(Clone, Debug)]
pub struct Baseline {
    /// Its name in stored results.
    pub setting: String,
    pub value: String,
}

fn value<'a>(case: &'a Settings, name: &str) -> &'a str {
    value_of(case, name).unwrap_or_default()
}

/// The settings that say what is measured, as against the conditions under which it is.
fn contender_names() -> impl Iterator<Item = &'static str> {
    let variants = SETTINGS.iter().filter(|setting| matches!(setting.label, Label::Contender(_)));
    ["datapath"].into_iter().chain(variants.map(|setting| &*setting.name))
}

impl Baseline {
    /// Reads `SETTING=VALUE`, or a bare value, which one of `cases` must have. A file may be given by the end of its path.
    pub fn among(text: &str, cases: &[&Settings]) -> Result<Baseline> {
        let named =
            text.split_once('=').map(|(name, value)| (key_name(name).replace('-', "_"), value));
        let (name, wanted) = match named {
            Some((name, value)) if Setting::of_name(&name).is_some() => (Some(name), value.trim()),
            _ => (None, text.trim()),
        };
        let find = |is_it: &dyn Fn(&str, &str) -> bool| {
            let mut found = BTreeSet::new();
            for case in cases {
                let names = name.as_ref().map_or(case.keys().collect(), |name| vec![name]);
                let own =
                    names.into_iter().map(|name| (name.clone(), value(case, name).to_owned()));
                found.extend(own.filter(|(name, own)| !own.is_empty() && is_it(name, own)).take(1));
            }
            found
        };
        let ending = format!("/{}", wanted.trim_start_matches("./"));
        let is_file = |name: &str, own: &str| {
            Setting::of_name(name).is_some_and(|setting| setting.path.is_some())
                && (own.ends_with(&ending)
                    || own.rsplit_once(':').is_some_and(|(file, _)| file.ends_with(&ending)))
        };
        let is_kernel = |name: &str, own: &str| {
            let release = own.rsplit_once("/vmlinuz-").filter(|_| name == "kernel");
            release.is_some_and(|(_, release)| is_release_of(release, wanted))
                || (name == "kernel"
                    && own.contains(&format!("{}/arch/", ending.trim_end_matches('/'))))
        };
        let is_file = |name: &str, own: &str| is_file(name, own) || is_kernel(name, own);
        let found = find(&|_, own| own.eq_ignore_ascii_case(wanted)).pop_first();
        let found =
            found.or_else(|| Some(find(&is_file)).filter(|files| files.len() == 1)?.pop_first());
        found.map(|(setting, value)| Baseline { setting, value }).ok_or_else(|| {
            Error::usage(format!("no case has the baseline `{text}`"))
                .help("write a setting and its value, as in datapath=bridge")
        })
    }

    /// The first value of what is swept: of the datapaths and their variants if there are several, and else of the
    /// conditions. `None` if nothing is.
    pub fn first_swept(cases: &[&Settings]) -> Option<Baseline> {
        let conditions = SETTINGS.iter().filter(|setting| setting.label <= Label::Trial);
        let mut names = contender_names().chain(conditions.map(|setting| &*setting.name));
        names.find_map(|name| {
            let first = cases.first()?;
            let mut others = cases.iter().filter(|case| case.get("test") == first.get("test"));
            let baseline = Baseline { setting: name.into(), value: value(first, name).into() };
            others.any(|case| !baseline.is(case)).then_some(baseline)
        })
    }

    pub fn is(&self, case: &Settings) -> bool {
        value(case, &self.setting) == self.value
    }

    /// Whether `case` differs from `base` in nothing else that makes a contender. Another datapath has other variants,
    /// but the same kernel.
    pub fn is_base_of(&self, base: &Settings, case: &Settings) -> bool {
        let is_alike = |name| name == self.setting || value(base, name) == value(case, name);
        self.is(base)
            && !self.is(case)
            && is_alike("kernel")
            && (self.setting == "datapath" || contender_names().all(is_alike))
    }
}

/// The conditions in which the cases of each test differ.
fn swept<'a>(cases: &[&'a Settings]) -> BTreeSet<(&'a str, &'static str)> {
    let (mut first_values, mut swept) = (HashMap::new(), BTreeSet::new());
    for setting in SETTINGS.iter().filter(|setting| setting.label <= Label::Trial) {
        for case in cases {
            let (key, own) = ((value(case, "test"), &*setting.name), value(case, &setting.name));
            // A setting that only some datapaths have does not part them from the others.
            if (setting.is_optional || !own.is_empty())
                && *first_values.entry(key).or_insert(own) != own
            {
                swept.insert(key);
            }
        }
    }
    swept
}

/// The indices of `cases`, a list for each set that has the same test and conditions. The baseline's setting is no
/// condition.
///
/// A datapath that has no `port` rules, as a router, does the same job by its own. So it joins those that have them,
/// unless another datapath has been given its rules.
pub fn groups(cases: &[&Settings], baseline: Option<&Baseline>) -> Vec<Vec<usize>> {
    let swept = swept(cases);
    let key = |index: usize, rules: Option<&'static str>| -> Vec<&str> {
        let (case, test) = (cases[index], value(cases[index], "test"));
        let names = swept
            .iter()
            .filter(|(of, name)| *of == test && baseline.is_none_or(|own| own.setting != *name));
        let values =
            names.map(|&(_, name)| rules.filter(|_| name == "rules").unwrap_or(value(case, name)));
        [test].into_iter().chain(values).collect()
    };
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for index in 0..cases.len() {
        let place = *places.entry(key(index, None)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(index);
    }
    let has_no_port_rules = |&index: &usize| {
        value(cases[index], "datapath")
            .parse()
            .is_ok_and(|id: DatapathId| id.default_rules != Rules::Port)
    };
    for place in 0..groups.len() {
        if groups[place].iter().all(has_no_port_rules)
            && let Some(&joined) = places.get(&key(groups[place][0], Some("port")))
        {
            let moved = std::mem::take(&mut groups[place]);
            groups[joined].extend(moved);
            groups[joined].sort_unstable();
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
}
