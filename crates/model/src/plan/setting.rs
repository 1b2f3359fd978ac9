//! What a setting's declaration holds. The declarations are in `settings`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use hopbench_traffic::Replay;
use strum::VariantArray;

use super::case::Case;
use super::tuning::{BpfObject, RulesFile, ScriptFile};
use crate::error::Result;
use crate::testbed::Testbed;

/// A case's settings, each in its canonical spelling.
pub type Settings = BTreeMap<String, String>;

/// One value of a setting, as the change that it makes to a case.
#[derive(Clone)]
pub struct Value(Arc<Change>);

type Change = dyn Fn(&mut Case) -> Result<()> + Send + Sync;

impl Value {
    pub(super) fn new(set: impl Fn(&mut Case) + Send + Sync + 'static) -> Value {
        Value::fallible(move |case| {
            set(case);
            Ok(())
        })
    }

    /// For a value that may contradict another setting.
    pub(super) fn fallible(set: impl Fn(&mut Case) -> Result<()> + Send + Sync + 'static) -> Value {
        Value(Arc::new(set))
    }

    pub(super) fn set(&self, case: &mut Case) -> Result<()> {
        self.0(case)
    }
}

/// One word that a user gave a setting.
#[derive(Clone)]
pub struct Given {
    pub(super) word: String,
    /// Only a word of `--other-config` has several.
    pub(super) values: Vec<Value>,
}

/// What was asked for. A setting that is not given has its default.
#[derive(Clone, Default)]
pub struct Plan {
    /// With one, every case is on the nic wire.
    pub testbed: Option<Arc<Testbed>>,
    /// By the flags of the settings.
    pub given: BTreeMap<&'static str, Vec<Given>>,
}

impl Plan {
    pub(super) fn has(&self, flag: &str) -> bool {
        self.given.contains_key(flag)
    }

    pub(super) fn has_value<T: FromStr + PartialEq>(&self, flag: &str, value: T) -> bool {
        let mut all = self.given.get(flag).into_iter().flatten();
        all.any(|given| given.word.parse().is_ok_and(|own: T| own == value))
    }
}

/// Reads the files that settings name. That takes other programs, so the binary supplies it.
pub struct FileReaders {
    pub flows: fn(&str) -> Result<RulesFile, String>,
    pub xdp_object: fn(&str) -> Result<BpfObject, String>,
    pub tc_object: fn(&str) -> Result<BpfObject, String>,
    pub capture: fn(&str) -> Result<Replay, String>,
    pub script: fn(&str) -> Result<ScriptFile, String>,
    /// These give an absolute path, if there is such a file.
    pub kernel: fn(&str) -> Result<String, String>,
    pub lab_kernel: fn(&str) -> Result<String, String>,
    pub program: fn(&str) -> Result<String, String>,
    pub release: fn(&str) -> Result<String, String>,
}

impl FileReaders {
    /// For settings that may name no file.
    pub const NONE: FileReaders = {
        fn refuse<T>(path: &str) -> Result<T, String> {
            Err(format!("{path} is not read"))
        }
        FileReaders {
            flows: refuse,
            xdp_object: refuse,
            tc_object: refuse,
            capture: refuse,
            script: refuse,
            kernel: refuse,
            lab_kernel: refuse,
            program: refuse,
            release: refuse,
        }
    };
}

/// The sections of the help, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Heading {
    Cases,
    Trials,
    #[strum(serialize = "Your own datapath")]
    OwnDatapath,
    #[strum(serialize = "Your own traffic")]
    OwnTraffic,
    #[strum(serialize = "Searches (RFC 2544 and RFC 9971)")]
    Searches,
    Frames,
    #[strum(serialize = "TCP")]
    Tcp,
    #[strum(serialize = "Virtio, guests and pollers")]
    Virtio,
    #[strum(serialize = "Virtual machines (--guest qemu)")]
    Machines,
    #[strum(serialize = "Another kernel")]
    Kernels,
}

/// How a setting's values are written. The text stands for a value in the help.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Switch,
    One(&'static str),
    /// Separated by commas. Each makes cases of its own.
    Swept,
    /// The flag is given once for each, and each makes cases of its own.
    SweptByFlag(&'static str),
    /// Separated by commas. Every case has them all.
    Together,
    /// The flag is given once for each, and every case has them all.
    TogetherByFlag(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum PathKind {
    File,
    /// A word with no slash is a name, and is looked up.
    Program,
    /// A file, a folder or a name.
    Kernel,
}

/// Where a report names a setting. It names conditions in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// A condition under which datapaths are compared. A table's title has it, unless it has its usual value.
    Lab,
    /// A condition that a table's title always has.
    Traffic,
    /// A condition that is named only where it is swept.
    Trial,
    /// It makes a datapath another contender, and stands behind that one's name, after this text.
    Contender(&'static str),
    /// It is a row's or a table's name.
    None,
}

type Read = dyn Fn(&str, &FileReaders) -> Result<Vec<Value>, String> + Send + Sync;
type Spell = dyn Fn(&Case) -> Option<String> + Send + Sync;

/// The flag, the plan's key, the schema, the sweep, the stored spelling and the report's label all come from this.
pub struct Setting {
    /// The flag, and a plan's key.
    pub flag: &'static str,
    /// Its name in stored results.
    pub name: String,
    pub help: String,
    pub heading: Heading,
    pub form: Form,
    /// Its values, if they are a few names.
    pub choices: Option<Vec<String>>,
    pub path: Option<PathKind>,
    pub label: Label,
    /// The value that a report leaves unsaid, unless a case differs from another in just that.
    pub usual: Option<&'static str>,
    /// Any case may have it, so to lack it is a value too.
    pub is_optional: bool,
    /// Other settings' defaults depend on it, so it is set before them.
    pub is_basic: bool,
    /// Which cases have it, and the same in words.
    pub(super) applies: fn(&Case) -> bool,
    pub(super) needs: &'static str,
    /// Where it is not given, these are swept. With none, `default` is applied.
    pub(super) default_values: fn(&Plan) -> Vec<Value>,
    pub(super) default: fn(&mut Case, &Plan),
    pub(super) spell: Box<Spell>,
    pub(super) unspelt: fn(&Settings) -> Option<&'static str>,
    read: Box<Read>,
}

pub(super) fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn within<T: FromStr<Err: Display> + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| match parsed(text)? {
        value if range.contains(&value) => Ok(value),
        _ => Err(format!("it must be from {} to {}", range.start(), range.end())),
    }
}

/// A stored case's value of a setting.
pub(super) fn stored<T: FromStr>(case: &Settings, name: &str) -> Option<T> {
    case.get(name)?.parse().ok()
}

impl Setting {
    /// A list of values that `parse` reads and `set` puts into a case. `spell` gives a case's value as it is stored.
    /// It gives `None` at the default, unless every stored case has that too: then stored results still match.
    pub(super) fn new<T: Clone + Send + Sync + 'static, S: ToString + 'static>(
        flag: &'static str,
        help: impl Into<String>,
        parse: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
        set: fn(&mut Case, T),
        spell: fn(&Case) -> Option<S>,
    ) -> Setting {
        let read = move |text: &str, _: &FileReaders| {
            parse(text).map(|value| vec![Value::new(move |case| set(case, value.clone()))])
        };
        Setting::read_by(flag, help, read, spell)
    }

    /// The same for an enum's names.
    pub(super) fn named<T, S: ToString + 'static>(
        flag: &'static str,
        help: impl Into<String>,
        set: fn(&mut Case, T),
        spell: fn(&Case) -> Option<S>,
    ) -> Setting
    where
        T: VariantArray + FromStr<Err = String> + Display + Clone + Send + Sync,
    {
        Setting::new(flag, help, parsed, set, spell).among(T::VARIANTS)
    }

    /// The same for one that reads a file, or whose values may contradict another's.
    pub(super) fn read_by<S: ToString + 'static>(
        flag: &'static str,
        help: impl Into<String>,
        read: impl Fn(&str, &FileReaders) -> Result<Vec<Value>, String> + Send + Sync + 'static,
        spell: fn(&Case) -> Option<S>,
    ) -> Setting {
        Setting {
            flag,
            name: flag.replace('-', "_"),
            help: help.into(),
            heading: Heading::Cases,
            form: Form::Swept,
            choices: None,
            path: None,
            label: Label::Lab,
            usual: None,
            is_optional: false,
            is_basic: false,
            applies: |_| true,
            needs: "any case",
            default_values: |_| Vec::new(),
            default: |_, _| (),
            spell: Box::new(move |case| spell(case).map(|value| value.to_string())),
            unspelt: |_| None,
            read: Box::new(read),
        }
    }

    pub(super) fn among(self, choices: &[impl ToString]) -> Setting {
        Setting { choices: Some(choices.iter().map(ToString::to_string).collect()), ..self }
    }

    /// Only the cases for which `applies` holds have it. `needs` says which those are.
    pub(super) fn only(self, applies: fn(&Case) -> bool, needs: &'static str) -> Setting {
        Setting { applies, needs, ..self }
    }

    pub(super) fn by_default(self, default: fn(&mut Case, &Plan)) -> Setting {
        Setting { default, ..self }
    }

    pub(super) fn swept_by_default(self, default_values: fn(&Plan) -> Vec<Value>) -> Setting {
        Setting { default_values, ..self }
    }

    /// The value that a stored case has when it does not spell this setting.
    pub(super) fn unspelt(self, unspelt: fn(&Settings) -> Option<&'static str>) -> Setting {
        Setting { unspelt, ..self }
    }

    pub(super) fn stored_as(self, name: &str) -> Setting {
        Setting { name: name.into(), ..self }
    }

    pub(super) fn under(self, heading: Heading) -> Setting {
        Setting { heading, ..self }
    }

    pub(super) fn written(self, form: Form) -> Setting {
        Setting { form, ..self }
    }

    pub(super) fn naming(self, kind: PathKind) -> Setting {
        Setting { path: Some(kind), ..self }
    }

    pub(super) fn labelled(self, label: Label) -> Setting {
        Setting { label, ..self }
    }

    pub(super) fn usually(self, value: &'static str) -> Setting {
        Setting { usual: Some(value), ..self }
    }

    pub(super) fn optional(self) -> Setting {
        Setting { is_optional: true, ..self }
    }

    pub(super) fn basic(self) -> Setting {
        Setting { is_basic: true, ..self }
    }

    /// A switch that is on has the word `true`.
    pub fn read(&self, word: &str, files: &FileReaders) -> Result<Given, String> {
        Ok(Given { word: word.into(), values: (self.read)(word, files)? })
    }

    /// Whether a case has only one of its words.
    pub fn is_swept(&self) -> bool {
        matches!(self.form, Form::Swept | Form::SweptByFlag(_))
    }

    /// What a case must have for the setting to apply to it, if none of `cases` has that.
    pub fn unmet_need(&self, cases: &[Case]) -> Option<&'static str> {
        (!cases.iter().any(self.applies)).then_some(self.needs)
    }
}
