//! Reads a plan: a TOML file whose keys are the flags of `run`.

use std::path::Path;

use clap::Arg;
use hopbench_model::error::Result;
use hopbench_model::plan::studies;
use hopbench_model::source::{Source, items, key_name};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::paths::{from_folder, split};
use super::request::{
    PROSE, Request, Setting, Settings, flags, is_list, is_switch, makes_cases, most_values, parse,
};

const MOST_BYTES: u64 = 1_000_000;
const MOST_SWEEPS: usize = 1000;

/// Whether its values have the form KEY=VALUE, and so may be written as a table.
pub fn takes_pairs(flag: &Arg) -> bool {
    flag.get_value_names().is_some_and(|names| names[0].contains('='))
}

struct Reader<'a> {
    source: &'a Source,
    folder: &'a Path,
}

/// `path` may also be the name of a study.
pub fn read(path: &Path) -> Result<Request> {
    let name = path.display().to_string();
    let source = match studies::find(&name) {
        Ok(text) if !path.is_file() => Source { name, text: text.into() },
        Err(unknown) if !path.exists() && !name.contains(['.', '/']) => return Err(unknown),
        _ => Source::read(path, MOST_BYTES)?,
    };
    read_source(source, path.parent().unwrap_or(path))
}

/// The quick comparison, whatever files the current folder has.
pub fn quick() -> Result<Request> {
    of_text("quick", studies::find("quick")?)
}

pub fn of_text(name: &str, text: &str) -> Result<Request> {
    read_source(Source { name: name.into(), text: text.into() }, Path::new(""))
}

/// Its paths are from `folder`.
fn read_source(source: Source, folder: &Path) -> Result<Request> {
    let reader = Reader { source: &source, folder };
    let mut request = Request::default();
    for (key, value) in &source.parse()? {
        let name = key_name(key.get_ref());
        if let Some((key, _)) = PROSE.iter().find(|prose| prose.0 == name) {
            request
                .prose
                .insert(key, source.word(value)?.split_whitespace().collect::<Vec<_>>().join(" "));
            continue;
        }
        match name.as_str() {
            "sweep" if items(value).len() > MOST_SWEEPS => {
                return Err(
                    source.error(key.span(), format!("a plan has up to {MOST_SWEEPS} sweeps"))
                );
            }
            "sweep" => {
                for sweep in items(value) {
                    let table = sweep.get_ref().as_table();
                    let table = table.ok_or_else(|| {
                        source.error(sweep.span(), "write [[sweep]], and its keys below")
                    })?;
                    request.sweeps.push(reader.sweep(table)?);
                }
            }
            _ => reader.add(&mut request.common, key, value)?,
        }
    }
    Ok(Request { plan: Some(source), ..request })
}

/// Reads a file that may set only the flags in `keys`. They are treated as if given on the command line.
pub fn read_keys(path: &Path, keys: &[&str]) -> Result<Request> {
    let source = Source::read(path, MOST_BYTES)?;
    let reader = Reader { source: &source, folder: path.parent().unwrap_or(path) };
    let mut request = Request::default();
    for (key, value) in &source.parse()? {
        if !keys.contains(&key_name(key.get_ref()).as_str()) {
            let help = format!("the keys of this file are {}", keys.join(", "));
            return Err(source.unknown_key(key, keys.iter().copied()).help(help));
        }
        reader.add(&mut request.common, key, value)?;
    }
    request.common.values_mut().for_each(|setting| setting.key = None);
    Ok(request)
}

impl Reader<'_> {
    fn sweep(&self, table: &DeTable) -> Result<Settings> {
        let mut settings = Settings::new();
        for (key, value) in table {
            let name = key_name(key.get_ref());
            if PROSE.iter().any(|prose| prose.0 == name)
                || flags().any(|flag| flag.0 == name) && !makes_cases(&name)
            {
                let error =
                    self.source.error(key.span(), format!("`{name}` is about the whole run"));
                return Err(error.help("move it above the first [[sweep]]"));
            }
            self.add(&mut settings, key, value)?;
        }
        Ok(settings)
    }

    fn add(
        &self,
        settings: &mut Settings,
        key: &Spanned<DeString>,
        value: &Spanned<DeValue>,
    ) -> Result<()> {
        let (source, written) = (self.source, key_name(key.get_ref()));
        let Some((name, flag)) = flags().find(|flag| flag.0 == written) else {
            return Err(source.unknown_key(
                key,
                flags().map(|flag| flag.0).chain(PROSE.map(|prose| prose.0)).chain(["sweep"]),
            ));
        };
        let words = self.words(flag, value)?;
        if words.is_empty() || (words.len() > 1 && !is_list(flag)) {
            let wanted =
                if is_list(flag) { "a value; leave it out for its default" } else { "one value" };
            return Err(source.error(value.span(), format!("`{name}` takes {wanted}")));
        }
        if words.len() > most_values(name) {
            return Err(source
                .error(key.span(), format!("`{name}` takes up to {} values", most_values(name))));
        }

        let setting = |words: &[Spanned<String>]| Setting {
            flag,
            words: words.iter().map(|word| word.get_ref().clone()).collect(),
            key: Some(key.span()),
        };
        let fault = |words: &[Spanned<String>]| match words {
            [word] if is_switch(flag) && !["true", "false"].contains(&word.get_ref().as_str()) => {
                Some("write true or false".into())
            }
            _ => parse([(&name, &setting(words))]).err().map(|error| {
                std::error::Error::source(&error)
                    .map_or(error.kind().to_string(), ToString::to_string)
            }),
        };
        if fault(&words).is_some() {
            // Find the bad value by binary search: it is the last one of the shortest prefix that fails.
            let ends: Vec<usize> = (1..=words.len()).collect();
            let bad = ends.partition_point(|&end| fault(&words[..end]).is_none());
            let reason = fault(&words[bad..=bad]).unwrap_or_default();
            return Err(
                source.error(words[bad].span(), format!("bad value for `{name}`: {reason}"))
            );
        }
        match settings.insert(name, setting(&words)) {
            Some(_) => Err(source.error(key.span(), format!("`{name}` is given twice"))),
            None => Ok(()),
        }
    }

    /// The values, as they would be typed after the flag.
    fn words(&self, flag: &Arg, value: &Spanned<DeValue>) -> Result<Vec<Spanned<String>>> {
        let mut words = Vec::new();
        if let Some(pairs) = value.get_ref().as_table()
            && takes_pairs(flag)
        {
            for (key, values) in pairs {
                let each: Vec<String> = items(values)
                    .iter()
                    .map(|item| self.source.word(item))
                    .collect::<Result<_>>()?;
                words.push(Spanned::new(
                    key.span(),
                    format!("{}={}", key.get_ref(), each.join(",")),
                ));
            }
            return Ok(words);
        }
        for item in items(value) {
            let text = self.source.word(item)?;
            let text = if is_switch(flag) { text.to_lowercase() } else { text };
            let parts = split(self.folder, flag, &text);
            words.extend(
                parts
                    .into_iter()
                    .map(|part| Spanned::new(item.span(), from_folder(self.folder, flag, &part))),
            );
        }
        Ok(words)
    }
}
