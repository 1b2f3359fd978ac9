//! Parses a name that a user typed, and suggests the closest match for a typo.

use std::fmt;

/// Finds the choice that `text` names, in any letter case, or says which is nearest.
pub fn choose<T: Copy + fmt::Display>(what: &str, text: &str, choices: &[T]) -> Result<T, String> {
    // DPDK spells it with a z.
    let text = text.trim().to_lowercase().replace("vectorized", "vectorised");
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    if let Some(index) = names.iter().position(|name| *name == text) {
        return Ok(choices[index]);
    }
    let hint = nearest(&text, names.iter().map(String::as_str));
    Err(format!("there is no such {what}.{hint} The choices are: {}", names.join(", ")))
}

/// Returns " Did you mean `name`?" if one of `names` is similar to `text`, or else an empty string.
pub fn nearest<'a>(text: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let text: String = text.chars().take(100).collect();
    names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(name, &text) + close(name, &text), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(String::new(), |(_, name)| format!(" Did you mean `{name}`?"))
}

/// A bonus for names within one edit of `text`. Jaro-Winkler alone scores a typo in a short name too low.
fn close(name: &str, text: &str) -> f64 {
    f64::from(strsim::damerau_levenshtein(name, text) <= 1)
}

/// Implements `FromStr` with [`choose`] for each enum. The literal is its name in error messages.
macro_rules! chosen_by_name {
    ($($type:ty: $what:literal),+ $(,)?) => {$(
        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $crate::choice::choose($what, text, <Self as strum::VariantArray>::VARIANTS)
            }
        }
    )+};
}
pub(crate) use chosen_by_name;
