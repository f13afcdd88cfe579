//! The arguments of a macro, which are only tokens: whatever in them parses as code is run.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Block, Expr};

use super::Scanner;
use super::value::{Values, unknown};

/// Macros that only print or compare what they are given.
const READ_ONLY: [&str; 8] =
    ["print", "println", "eprint", "eprintln", "format", "write", "writeln", "matches"];
const DIVERGING: [&str; 5] = ["panic", "unreachable", "todo", "unimplemented", "bail"];

impl Scanner<'_> {
    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Values {
        let Some(name) = call.path.segments.last().map(|last| last.ident.to_string()) else {
            return unknown();
        };
        let values = self.tokens(call.tokens.clone());
        if name == "dbg" {
            return values;
        }
        if !READ_ONLY.contains(&name.as_str()) {
            let line = call.bang_token.span.start().line;
            self.escape(values, &format!("it is passed to `{name}!` on line {line}"));
        }
        if DIVERGING.contains(&name.as_str()) { Values::new() } else { unknown() }
    }

    /// Returns the values of the expressions that stand in the tokens.
    fn tokens(&mut self, tokens: TokenStream) -> Values {
        // A macro may run its parts, or not.
        self.either([Some(tokens), None], |scanner, tokens| {
            let Some(tokens) = tokens else { return Values::new() };
            match Block::parse_within.parse2(tokens.clone()) {
                Ok(statements) => scanner.block(&statements),
                Err(_) => (|input: ParseStream<'_>| scanner.pieces(input))
                    .parse2(tokens)
                    .unwrap_or_default(),
            }
        })
    }

    fn pieces(&mut self, input: ParseStream<'_>) -> syn::Result<Values> {
        let mut values = Values::new();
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
            } else if let TokenTree::Group(group) = input.parse()? {
                values.extend(self.tokens(group.stream()));
            }
        }
        Ok(values)
    }
}
