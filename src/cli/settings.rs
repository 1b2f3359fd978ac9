//! The flags that are settings of a case. They are made from the model's declarations.

use std::collections::BTreeMap;
use std::sync::Mutex;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use hopbench_model::plan::{Form, Given, Heading, PathKind, Plan, SETTINGS, Setting};

use super::named_files::READERS;

/// All of them, for `run`.
pub type CaseFlags = SettingFlags<false>;
/// Those of the frames' headers, for `send`.
pub type FrameFlags = SettingFlags<true>;

pub struct SettingFlags<const ONLY_FRAMES: bool>(pub Plan);

/// Reads each file once, however many sweeps name it. So all its cases have one version of it.
fn read(setting: &'static Setting, word: &str) -> Result<Given, String> {
    type Known = BTreeMap<(&'static str, String), Result<Given, String>>;
    static KNOWN: Mutex<Known> = Mutex::new(Known::new());
    if setting.path.is_none() {
        return setting.read(word, &READERS);
    }
    let mut known = KNOWN.lock().expect("no reader has panicked");
    known.entry((setting.flag, word.into())).or_insert_with(|| setting.read(word, &READERS)).clone()
}

fn flag(setting: &'static Setting) -> Arg {
    let heading: &str = setting.heading.into();
    let flag = Arg::new(setting.flag).long(setting.flag).help(&setting.help).help_heading(heading);
    let flag = match setting.form {
        Form::Switch => return flag.action(ArgAction::SetTrue),
        Form::One(name) => flag.value_name(name),
        Form::Swept | Form::Together => {
            flag.value_name("LIST").value_delimiter(',').action(ArgAction::Append)
        }
        Form::SweptByFlag(name) | Form::TogetherByFlag(name) => {
            flag.value_name(name).action(ArgAction::Append)
        }
    };
    flag.value_parser(move |word: &str| read(setting, word)).value_hint(match setting.path {
        Some(PathKind::File) => ValueHint::FilePath,
        Some(PathKind::Program) => ValueHint::ExecutablePath,
        Some(PathKind::Kernel) => ValueHint::AnyPath,
        None => ValueHint::Unknown,
    })
}

impl<const ONLY_FRAMES: bool> SettingFlags<ONLY_FRAMES> {
    fn settings() -> impl Iterator<Item = &'static Setting> {
        SETTINGS.iter().filter(|setting| !ONLY_FRAMES || setting.heading == Heading::Frames)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::settings().map(|setting| setting.flag)
    }
}

impl<const ONLY_FRAMES: bool> Args for SettingFlags<ONLY_FRAMES> {
    fn augment_args(command: Command) -> Command {
        let mut settings: Vec<_> = Self::settings().collect();
        settings.sort_by_key(|setting| (setting.heading, !setting.is_basic));
        command.args(settings.into_iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ONLY_FRAMES: bool> FromArgMatches for SettingFlags<ONLY_FRAMES> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting| {
            let values = match setting.form {
                Form::Switch if matches.get_flag(setting.flag) => {
                    vec![read(setting, "true").expect("a switch can be on")]
                }
                Form::Switch => return None,
                _ => matches.get_many::<Given>(setting.flag)?.cloned().collect(),
            };
            Some((setting.flag, values))
        };
        Ok(SettingFlags(Plan {
            testbed: None,
            given: Self::settings().filter_map(given).collect(),
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
