//! Escapes and shortens text from users and other programs for display.

/// An excerpt keeps this many lines from each end of the text, and `LINE_LEN` characters of each line.
const LINES_AT_EACH_END: usize = 12;
const LINE_LEN: usize = 500;

/// Escapes control characters other than line feeds and tabs, as in `\u001b`. This is JSON's
/// escape, so the value of a JSON string does not change.
pub fn without_controls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Shortens a message that may quote a program's long output.
pub fn excerpt(text: &str) -> String {
    let shortened = |line: &str| match line.char_indices().nth(LINE_LEN) {
        Some((end, _)) => format!("{}… ({} more bytes)", &line[..end], line.len() - end),
        None => line.into(),
    };
    let mut lines: Vec<&str> = text.lines().collect();
    if lines.len() > 2 * LINES_AT_EACH_END + 1 {
        lines.splice(LINES_AT_EACH_END..lines.len() - LINES_AT_EACH_END, ["…"]);
    }
    lines.into_iter().map(shortened).collect::<Vec<_>>().join("\n")
}

/// "1 case", "2 cases".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
