//! The values of flags that are paths. A comma separates the items of a list, and may be part of a path too.

use std::path::Path;

use clap::{Arg, Command, ValueHint, value_parser};
use hopbench_model::plan::Rules;
use hopbench_model::plan::lab_vm::is_kernel_name;

use crate::cli::named_files::ON_DUT;

/// A path may have this many commas.
const MOST_COMMAS: usize = 20;

fn is_list_of_paths(flag: &Arg) -> bool {
    let is_path = matches!(
        flag.get_value_hint(),
        ValueHint::FilePath | ValueHint::ExecutablePath | ValueHint::AnyPath
    );
    is_path && flag.get_value_delimiter().is_some()
}

/// `run`, with its lists of paths left as the text that was typed, for [`split`].
pub fn reading_paths_later(run: Command) -> Command {
    run.mut_args(|flag| match is_list_of_paths(&flag) {
        true => flag.value_delimiter(None).value_parser(value_parser!(String)),
        false => flag,
    })
}

/// The items in one value of `flag`. Neighbours that together name a file in `folder` are one item.
pub fn split(folder: &Path, flag: &Arg, text: &str) -> Vec<String> {
    let Some(comma) = flag.get_value_delimiter() else { return vec![text.into()] };
    // An XDP object's path may have its program's name after it.
    let exists = |item: &String| {
        let file = item.rsplit_once(':').map_or(item.as_str(), |(file, _)| file);
        [item, file].iter().any(|path| path.contains(comma) && folder.join(path).exists())
    };
    let (pieces, mut items): (Vec<&str>, _) = (text.split(comma).collect(), Vec::new());
    let mut rest = &pieces[..];
    while let [first, ..] = rest {
        let longest = if is_list_of_paths(flag) { rest.len().min(MOST_COMMAS + 1) } else { 0 };
        let joined = |count: usize| rest[..count].join(",").trim().to_owned();
        let count = (2..=longest).rev().find(|&count| exists(&joined(count)));
        items.push(count.map_or(first.trim().into(), joined));
        rest = &rest[count.unwrap_or(1)..];
    }
    items
}

/// `word` as it is, unless it is a relative path: then as seen from `folder`.
pub fn from_folder(folder: &Path, flag: &Arg, word: &str) -> String {
    let is_path = match flag.get_value_hint() {
        _ if word.starts_with(ON_DUT) => false,
        ValueHint::DirPath => true,
        ValueHint::FilePath => {
            !word.eq_ignore_ascii_case("builtin") && word.parse::<Rules>().is_err()
        }
        ValueHint::AnyPath => !is_kernel_name(word),
        // A bare name is looked for on the PATH.
        ValueHint::ExecutablePath => word.contains('/'),
        _ => false,
    };
    if is_path { folder.join(word).display().to_string() } else { word.into() }
}
