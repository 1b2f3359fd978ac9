//! Makes text from users and from other programs fit to be shown.

/// An excerpt has up to this many lines from each end of its text, and this many characters of each.
const LINES_AT_EACH_END: usize = 12;
const LINE_LEN: usize = 500;

/// With control characters other than line feeds and tabs written out, as in `\u001b`. Inside a JSON string
/// that means the same.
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

/// A message that may quote a program's output, cut to what a person will read.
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
