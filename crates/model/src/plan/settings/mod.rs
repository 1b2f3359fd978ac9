//! Every setting of a case, each declared once.

mod datapath;
mod frames;
mod guests;
mod kernels;
mod programs;
mod search;
mod tcp;
mod traffic_files;
mod trials;
mod wiring;

use std::collections::HashMap;
use std::sync::LazyLock;

use super::case::Case;
use super::setting::{FileReaders, Plan, Setting, Settings};

/// In the order in which they are multiplied: the last changes fastest. A case's place is in the name of its
/// folder, so this order must stay for stored runs to be resumed. A setting's default may depend on those before it,
/// and on the basic ones.
pub static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let parts = [
        wiring::all(),
        kernels::all(),
        traffic_files::all(),
        frames::all(),
        datapath::all(),
        guests::all(),
        programs::all(),
        trials::all(),
        search::all(),
        tcp::all(),
    ];
    parts.into_iter().flatten().collect()
});

impl Setting {
    pub fn of_flag(flag: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.flag == flag)
    }

    /// By its name in stored results.
    pub fn of_name(name: &str) -> Option<&'static Setting> {
        static BY_NAME: LazyLock<HashMap<&str, &Setting>> =
            LazyLock::new(|| SETTINGS.iter().map(|setting| (&*setting.name, setting)).collect());
        BY_NAME.get(name).copied()
    }
}

/// A stored case's value of a setting, spelt or not. `None` where the setting does not apply.
pub fn value_of<'a>(case: &'a Settings, name: &str) -> Option<&'a str> {
    case.get(name).map(String::as_str).or_else(|| (Setting::of_name(name)?.unspelt)(case))
}

impl Case {
    /// Every setting that applies, in its canonical spelling.
    pub fn settings(&self) -> Settings {
        let spelt = |setting: &Setting| Some((setting.name.clone(), (setting.spell)(self)?));
        SETTINGS.iter().filter_map(spelt).collect()
    }
}

impl Plan {
    /// The plan of words such as `datapath=xdp,bridge test=cost`. It panics at a bad value, or one that names a file.
    pub fn of(words: &str) -> Plan {
        let given = words.split_whitespace().map(|word| {
            let (flag, values) = word.split_once('=').expect("it is FLAG=VALUES");
            let setting = Setting::of_flag(flag).expect("there is such a setting");
            let read = |value| setting.read(value, &FileReaders::NONE).expect("the value is good");
            (setting.flag, values.split(',').map(read).collect())
        });
        Plan { testbed: None, given: given.collect() }
    }
}
