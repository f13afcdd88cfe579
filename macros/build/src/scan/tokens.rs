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
        // A macro may or may not run its arguments, so there is a branch for each case.
        self.join_branches([Some(tokens), None], |scanner, tokens| {
            let Some(tokens) = tokens else { return Values::new() };
            match Block::parse_within.parse2(tokens.clone()) {
                Ok(statements) => scanner.block(&statements),
                Err(_) => {
                    let parser = |input: ParseStream<'_>| scanner.fragments(input);
                    parser.parse2(tokens).unwrap_or_default()
                }
            }
        })
    }

    /// Runs the expressions among tokens that do not parse as statements.
    fn fragments(&mut self, input: ParseStream<'_>) -> syn::Result<Values> {
        let mut values = Values::new();
        let mut follows_colon = false;
        while !input.is_empty() {
            if let Some(expression) = take_expression(input) {
                values.extend(self.evaluate(&expression));
                continue;
            }
            // A query may not parse because of the tokens around it. Look for it token by token, so
            // that it is at least reported.
            let token = input.parse()?;
            match &token {
                TokenTree::Group(group) => values.extend(self.tokens(group.stream())),
                TokenTree::Ident(word) if follows_colon && word == "query" => {
                    let draft = Draft::new(self.place(word.span()), Start::UnknownKind, None);
                    values.insert(Value::Query(draft.into()));
                }
                TokenTree::Ident(word) => {
                    if let Some(local) = self.frame.locals.get(&word.to_string()) {
                        values.extend(local.iter().cloned());
                    }
                }
                _ => {}
            }
            follows_colon = matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
        }
        Ok(values)
    }
}

/// Parses an expression if the input starts with one, and otherwise consumes nothing.
fn take_expression(input: ParseStream<'_>) -> Option<Expr> {
    let ahead = input.fork();
    ahead.parse::<Expr>().ok()?;

    // syn reports unparsed tokens inside a group only when the group's parser is dropped, which a
    // fork hides. So the same tokens are parsed again by themselves.
    let mut taken = Vec::new();
    let mut cursor = input.cursor();
    while cursor != ahead.cursor()
        && let Some((token, next)) = cursor.token_tree()
    {
        taken.push(token);
        cursor = next;
    }
    let expression = syn::parse2(taken.into_iter().collect()).ok()?;
    input.advance_to(&ahead);
    Some(expression)
}

/// Runs the code of the items inside a macro's tokens, whose callers are unknown.
struct HiddenItems<'s, 'p>(&'s mut Scanner<'p>);

impl<'p> HiddenItems<'_, 'p> {
    fn run(&mut self, code: impl FnOnce(&mut Scanner<'p>) -> Values) {
        let frame = Frame { body: self.0.frame.body, is_in_macro: true, ..Frame::default() };
        let outer = std::mem::replace(&mut self.0.frame, frame);
        let mut result = code(self.0);
        let finished = std::mem::replace(&mut self.0.frame, outer);
        result.extend(finished.returned);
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
