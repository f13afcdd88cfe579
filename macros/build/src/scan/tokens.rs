//! The arguments of a macro, which are only tokens: whatever in them parses as code is run.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::visit::Visit;
use syn::{Block, Expr, Item};

use super::value::{Draft, Start, Value, Values, unknown};
use super::{Frame, Scanner};
use crate::program::words;

/// Macros that only print or compare what they are given.
const READ_ONLY: [&str; 14] = [
    "print",
    "println",
    "eprint",
    "eprintln",
    "format",
    "matches",
    "assert",
    "assert_eq",
    "assert_ne",
    "trace",
    "debug",
    "info",
    "warn",
    "error",
];
/// Macros that print what they are given into their first argument.
const WRITING: [&str; 2] = ["write", "writeln"];
const DIVERGING: [&str; 5] = ["panic", "unreachable", "todo", "unimplemented", "bail"];

impl Scanner<'_> {
    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Values {
        let Some(name) = call.path.segments.last().map(|last| last.ident.to_string()) else {
            return unknown();
        };
        let was_in_macro = std::mem::replace(&mut self.frame.is_in_macro, true);
        let values = self.tokens(without_dollars(call.tokens.clone()));
        self.frame.is_in_macro = was_in_macro;
        if name == "dbg" {
            return values;
        }
        if READ_ONLY.contains(&name.as_str()) {
            return unknown();
        }
        for token in call.tokens.clone() {
            if let TokenTree::Ident(word) = token {
                self.frame.locals.mark_changed(&word);
            }
        }
        if !WRITING.contains(&name.as_str()) {
            let line = call.bang_token.span.start().line;
            self.escape(values, &format!("it is passed to `{name}!` on line {line}"));
        }
        if DIVERGING.contains(&name.as_str()) { Values::new() } else { unknown() }
    }

    /// An item among a body's statements.
    pub(super) fn item(&mut self, item: &Item) {
        if let Item::Macro(definition) = item {
            self.local_macro(&definition.mac);
        }
        if self.frame.is_in_macro {
            HiddenItems(self).visit_item(item);
        }
    }

    /// A macro that is defined inside a function can use its locals, wherever it is called.
    fn local_macro(&mut self, definition: &syn::Macro) {
        for word in words(definition.tokens.clone()) {
            let values = self.frame.locals.get(&word.to_string()).cloned().unwrap_or_default();
            self.escape(values, &format!("a macro uses it on line {}", word.span().start().line));
            self.frame.locals.mark_changed(&word);
        }
    }

    /// Returns the values of the expressions that stand in the tokens.
    fn tokens(&mut self, tokens: TokenStream) -> Values {
        // A macro may run its parts, or not.
        self.join_branches([Some(tokens), None], |scanner, tokens| {
            let Some(tokens) = tokens else { return Values::new() };
            match Block::parse_within.parse2(tokens.clone()) {
                Ok(statements) => scanner.block(&statements),
                Err(_) => (|input: ParseStream<'_>| scanner.fragments(input))
                    .parse2(tokens)
                    .unwrap_or_default(),
            }
        })
    }

    fn fragments(&mut self, input: ParseStream<'_>) -> syn::Result<Values> {
        let (mut values, mut follows_colon) = (Values::new(), false);
        while !input.is_empty() {
            let ahead = input.fork();
            // A group that does not parse whole is only found out when its parser is dropped, so
            // the expression is parsed once more, by itself.
            let expression = ahead.parse::<Expr>().ok().and_then(|_| {
                let (mut cursor, mut taken) = (input.cursor(), TokenStream::new());
                while let Some((token, next)) =
                    cursor.token_tree().filter(|_| cursor != ahead.cursor())
                {
                    taken.extend([token]);
                    cursor = next;
                }
                syn::parse2::<Expr>(taken).ok()
            });
            if let Some(expression) = expression {
                input.advance_to(&ahead);
                values.extend(self.evaluate(&expression));
                continue;
            }
            // What is around a query may keep it from parsing, and must not hide it.
            let token = input.parse()?;
            match &token {
                TokenTree::Group(group) => values.extend(self.tokens(group.stream())),
                TokenTree::Ident(word) if follows_colon && word == "query" => {
                    values.insert(Value::Query(
                        Draft::new(self.place(word.span()), Start::UnknownKind, None).into(),
                    ));
                }
                TokenTree::Ident(word) => values.extend(
                    self.frame.locals.get(&word.to_string()).into_iter().flatten().cloned(),
                ),
                _ => {}
            }
            follows_colon = matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
        }
        Ok(values)
    }
}

/// Runs the code of items that stand in a macro's tokens. Who calls it cannot be told.
struct HiddenItems<'s, 'p>(&'s mut Scanner<'p>);

impl<'p> HiddenItems<'_, 'p> {
    fn run(&mut self, code: impl FnOnce(&mut Scanner<'p>) -> Values) {
        let frame = Frame { body: self.0.frame.body, is_in_macro: true, ..Frame::default() };
        let outer = std::mem::replace(&mut self.0.frame, frame);
        let mut result = code(self.0);
        result.extend(std::mem::replace(&mut self.0.frame, outer).returned);
        self.0.escape(result, "an item inside a macro returns it");
    }
}

impl Visit<'_> for HiddenItems<'_, '_> {
    fn visit_block(&mut self, block: &Block) {
        self.run(|scanner| scanner.block(&block.stmts));
    }

    fn visit_expr(&mut self, expression: &Expr) {
        self.run(|scanner| scanner.evaluate(expression));
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.run(|scanner| scanner.macro_call(call));
    }
}

/// Makes a metavariable an ordinary name, so that the body of a `macro_rules!` parses.
fn without_dollars(tokens: TokenStream) -> TokenStream {
    let strip = |token| match token {
        TokenTree::Punct(punct) if punct.as_char() == '$' => None,
        TokenTree::Group(group) => {
            let mut stripped =
                proc_macro2::Group::new(group.delimiter(), without_dollars(group.stream()));
            stripped.set_span(group.span());
            Some(stripped.into())
        }
        other => Some(other),
    };
    tokens.into_iter().filter_map(strip).collect()
}
