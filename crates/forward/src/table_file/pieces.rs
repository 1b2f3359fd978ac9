//! Cuts a TOML file into small documents, as parsing it whole takes over a kilobyte for each entry.

use std::ops::Range;

use hopbench_model::source::Source;
use toml_parser::lexer::TokenKind;

const ENTRIES_IN_A_PIECE: usize = 128;

/// Whole entries, with whatever stands between them.
#[derive(Default)]
pub(super) struct Piece {
    range: Range<usize>,
    /// The key of the list of inline tables in which it begins.
    opens: Option<Range<usize>>,
    /// It ends in such a list.
    closes: bool,
    /// It may have the table `ports`.
    pub names_ports: bool,
}

impl Piece {
    /// The piece as a document, behind that many empty lines.
    pub fn source(&self, file: &Source, lines: usize) -> Source {
        let opening =
            self.opens.clone().map(|key| format!("{} = [", &file.text[key])).unwrap_or_default();
        let parts: [&str; 4] = [
            &"\n".repeat(lines),
            &opening,
            &file.text[self.range.clone()],
            if self.closes { "]" } else { "" },
        ];
        Source { name: file.name.clone(), text: parts.concat() }
    }

    pub fn lines_before(&self, file: &Source) -> usize {
        file.text[..self.range.start].matches('\n').count()
    }
}

/// `None` if the file has more tables or tokens than that. It takes one pass, and parses nothing.
pub(super) fn cut(text: &str, most_tables: usize, most_tokens: usize) -> Option<Vec<Piece>> {
    let (mut pieces, mut piece) = (Vec::new(), Piece::default());
    let (mut tables, mut depth, mut has_header) = (0, 0usize, false);
    // The key with which the line began, if that is outside all brackets; and the last token that is not blank.
    let (mut key, mut last) = (None, TokenKind::Newline);
    for (nth, token) in toml_parser::Source::new(text).lex().enumerate() {
        let (kind, span) = (token.kind(), token.span().start()..token.span().end());
        let begins_line = depth == 0 && last == TokenKind::Newline;
        let may_cut = match kind {
            TokenKind::Whitespace | TokenKind::Comment => continue,
            TokenKind::Newline if depth > 0 => continue,
            TokenKind::LeftSquareBracket if begins_line => {
                (has_header, key) = (true, None);
                true
            }
            TokenKind::LeftCurlyBracket => {
                depth == 1 && last == TokenKind::Comma && !has_header && key.is_some()
            }
            TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString => {
                piece.names_ports |= span.len() < 16
                    && text[span.clone()]
                        .trim_matches(['"', '\'', '-', ' '])
                        .eq_ignore_ascii_case("ports");
                key = if begins_line { Some(span.clone()) } else { key };
                false
            }
            _ => false,
        };
        tables += usize::from(
            kind == TokenKind::LeftCurlyBracket
                || (kind == TokenKind::LeftSquareBracket && begins_line),
        );
        if tables > most_tables || nth > most_tokens {
            return None;
        }
        if may_cut && tables > (pieces.len() + 1) * ENTRIES_IN_A_PIECE {
            let next =
                Piece { range: span.start..span.start, opens: key.clone(), ..Piece::default() };
            let whole = std::mem::replace(&mut piece, next);
            pieces.push(Piece {
                range: whole.range.start..span.start,
                closes: key.is_some(),
                ..whole
            });
        }
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1)
            }
            _ => {}
        }
        last = kind;
    }
    pieces.push(Piece { range: piece.range.start..text.len(), ..piece });
    Some(pieces)
}
