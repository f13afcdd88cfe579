//! Splits GQL into tokens, and draws errors that point at them.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::values::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword or a bare name, dots included.
    Word,
    Number,
    /// In single quotes: a string.
    Single,
    /// In double quotes: a name in classic GQL, and a string in Cloud Datastore's. Its place
    /// decides.
    Double,
    /// In backquotes: a name.
    Backquoted,
    Binding,
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) at: usize,
}

impl Token<'_> {
    pub(super) fn span(&self) -> Range<usize> {
        self.at..self.at + self.text.len()
    }

    /// Whether this is the keyword, in any letter case, or the symbol.
    pub(super) fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    /// Whether this goes on with a dotted name whose parts are quoted, as in `"a"."b"`. The dot is
    /// in a word or a number.
    pub(super) fn continues_name(&self, previous: Token<'_>) -> bool {
        let is_joined = match self.kind {
            Kind::Word | Kind::Number => self.text.starts_with('.'),
            Kind::Double | Kind::Backquoted => previous.text.ends_with('.'),
            _ => false,
        };
        is_joined && previous.span().end == self.at
    }

    /// What stands between the quotes of a name, which has no escapes but a doubled quote.
    pub(super) fn as_name(&self) -> String {
        let (quote, rest) = self.text.split_at(1);
        rest[..rest.len() - 1].replace(&quote.repeat(2), quote)
    }

    /// What stands between the quotes. A doubled quote is one quote, and only double quotes have
    /// backslash escapes, since in classic GQL `'C:\'` is a whole string.
    pub(super) fn unquoted(&self) -> Result<String, &'static str> {
        let (quote, rest) = self.text.split_at(1);
        let mut chars = rest[..rest.len() - 1].chars();
        let mut text = String::with_capacity(rest.len());
        while let Some(c) = chars.next() {
            if quote.starts_with(c) {
                // Skip the second of a doubled quote.
                chars.next();
            }
            if c == '\\' && self.kind == Kind::Double {
                text.push(escape(&mut chars).ok_or("this has an unknown escape")?);
            } else {
                text.push(c);
            }
        }
        Ok(text)
    }
}

/// Takes what follows a backslash, and returns the character that it stands for.
fn escape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    Some(match chars.next()? {
        '0' => '\0',
        'b' => '\u{8}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\u{1a}',
        'u' => {
            let digits = chars.as_str().get(..4)?;
            // `from_str_radix` would take a sign.
            if digits.starts_with('+') {
                return None;
            }
            chars.nth(3);
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
        }
        c @ ('\\' | '\'' | '"' | '`') => c,
        _ => return None,
    })
}

/// The tokens of `source`, the last of which is [`Kind::End`].
pub(super) fn tokenize(source: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::with_capacity(32);
    let mut rest = source;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let Some(first) = rest.chars().next() else {
            tokens.push(Token { kind: Kind::End, text: "", at: source.trim_end().len() });
            return Ok(tokens);
        };
        let at = source.len() - rest.len();
        let (kind, length) = measure(rest, first)
            .map_err(|message| error_at(source, at..at + first.len_utf8(), message))?;
        tokens.push(Token { kind, text: &rest[..length], at });
        rest = &rest[length..];
    }
}

/// The kind and length of the token that starts `text`.
fn measure(text: &str, first: char) -> Result<(Kind, usize), &'static str> {
    let in_word = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    let word_end =
        |from: usize| text[from..].find(|c| !in_word(c)).map_or(text.len(), |length| from + length);
    let digit_at = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    Ok(match first {
        '\'' => (Kind::Single, quoted_length(text, first)?),
        '"' => (Kind::Double, quoted_length(text, first)?),
        '`' => (Kind::Backquoted, quoted_length(text, first)?),
        ':' | '@' if word_end(1) > 1 => (Kind::Binding, word_end(1)),
        '0'..='9' | '-' | '+' | '.' if digit_at(0) || digit_at(1) || text[1..].starts_with('.') => {
            let end = word_end(1);
            let signed_exponent =
                text[..end].ends_with(['e', 'E']) && text[end..].starts_with(['-', '+']);
            (Kind::Number, if signed_exponent { word_end(end + 1) } else { end })
        }
        '<' | '>' | '!' if text[1..].starts_with('=') => (Kind::Symbol, 2),
        '<' | '>' | '=' | '(' | ')' | ',' | '*' | ';' | '+' => (Kind::Symbol, 1),
        _ if in_word(first) => (Kind::Word, word_end(0)),
        _ => return Err("this character has no meaning here"),
    })
}

/// The length of the quoted token that starts `text`, with both its quotes.
fn quoted_length(text: &str, quote: char) -> Result<usize, &'static str> {
    let mut chars = text.char_indices().skip(1).peekable();
    while let Some((at, c)) = chars.next() {
        if c == '\\' && quote == '"' {
            chars.next();
        } else if c == quote {
            let is_doubled = chars.next_if(|(_, next)| *next == quote).is_some();
            if !is_doubled {
                return Ok(at + 1);
            }
        }
    }
    Err("this quote is never closed; to put a quote inside, write it twice")
}

/// An error that shows the line and marks the span.
pub(super) fn error_at(source: &str, span: Range<usize>, message: &str) -> Error {
    let before = &source[..span.start];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    let snippet = Snippet::source(source).annotation(AnnotationKind::Primary.span(span));
    let title = format!("GQL, line {line}, column {column}: {message}");
    let report = Level::ERROR.no_name().primary_title(title).element(snippet);
    Error::invalid(Renderer::plain().render(&[report]))
}
