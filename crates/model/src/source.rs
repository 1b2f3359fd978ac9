//! A TOML file that a user wrote, and errors that point into it.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::choice::nearest;
use crate::error::{Error, Result};
use crate::files::read_text;

pub struct Source {
    pub name: String,
    pub text: String,
}

/// Normalises a key: `--Link_Speed` becomes `link-speed`.
pub fn key_name(key: &str) -> String {
    key.trim().trim_start_matches("--").to_lowercase().replace('_', "-")
}

impl Source {
    pub fn read(path: &Path, most_bytes: u64) -> Result<Source> {
        let (name, text) = (path.display().to_string(), read_text(path, most_bytes)?);
        // An empty file is valid TOML, but is often the result of a failed or unfinished save.
        if text.trim().is_empty() {
            return Err(Error::usage(format!("{name} is empty"))
                .help("if it is meant to set nothing, give it a comment line"));
        }
        Ok(Source { name, text })
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        DeTable::parse(&self.text).map(Spanned::into_inner).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let is_bare = self.is_bare_word(span.start);
            let error = self.error(span, error.message());
            if is_bare { error.help("text needs quotes, as in name = \"text\"") } else { error }
        })
    }

    /// Whether the byte `at` is in a value that has no quotes.
    fn is_bare_word(&self, at: usize) -> bool {
        let (before, after) = self.text.split_at_checked(at).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default();
        let is_in_quotes = line.matches(['"', '\'']).count() % 2 == 1;
        let is_value = line.contains('=') && !line.trim_end().ends_with(['"', '\'', ']']);
        is_value
            && !is_in_quotes
            && after.starts_with(|c: char| c.is_alphanumeric() || "./".contains(c))
    }

    /// A usage error that shows `message`, followed by the source line with `span` underlined.
    pub fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let place = Snippet::source(&self.text)
            .path(&self.name)
            .annotation(AnnotationKind::Primary.span(span));
        let shown = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(place)]);
        let message = message.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
        Error::usage(format!("{message}\n{shown}"))
    }

    pub fn unknown_key<'a>(
        &self,
        key: &Spanned<impl AsRef<str>>,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        let name = key.get_ref().as_ref();
        let hint = nearest(&key_name(name), known);
        self.error(key.span(), format!("there is no key `{name}`.{hint}"))
    }

    /// Converts a TOML string, number or boolean to the text that would follow a command-line flag.
    pub fn word(&self, value: &Spanned<DeValue>) -> Result<String> {
        Ok(match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(truth) => truth.to_string(),
            other => {
                let message =
                    format!("expected text or a number, and not this {}", other.type_str());
                return Err(self.error(value.span(), message));
            }
        })
    }
}

/// The items of a list. A bare value is a list of one.
pub fn items<'v, 't>(value: &'v Spanned<DeValue<'t>>) -> &'v [Spanned<DeValue<'t>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items)
}
