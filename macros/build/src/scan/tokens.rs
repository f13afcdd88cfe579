//! Macro calls. One of the program's own `macro_rules!` is expanded. The arguments of any other are
//! only tokens: whatever in them parses as code is run, and its value escapes.

use std::rc::Rc;

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Block, Expr, Item, Stmt, Token};

use super::control::Exit;
use super::draft::{Draft, Start};
use super::memory::place_of_slot;
use super::reason::Cause;
use super::value::{Values, unknown};
use super::{Frame, Scanner};
use crate::program::{at_span, hygienic, is_hygienic, macro_name, name_of, words};

/// Macros that only print or compare what they are given.
const READ_ONLY: [&str; 17] = [
    "debug_assert",
    "debug_assert_eq",
    "debug_assert_ne",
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

/// A macro call, parsed.
pub(super) enum MacroCode {
    /// The statements that it stands for, by each definition that it may have.
    Expansions(Vec<Vec<Stmt>>),
    /// The elements of a `vec!`.
    List(Vec<Expr>),
    Pieces(Vec<Piece>),
}

/// Something that makes sense among a macro's tokens.
pub(super) enum Piece {
    Statements(Vec<Stmt>),
    Expression(Box<Expr>),
    /// A word that is in no expression. It may be a local.
    Word(Ident),
    /// A `::query` that is in no expression.
    Query(Span),
}

impl Scanner<'_> {
    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Values {
        let span = call.bang_token.span;
        let code = self.code_of(call);
        let was_in_macro = std::mem::replace(&mut self.frame.is_in_macro, true);
        let values = match &*code {
            MacroCode::Expansions(expansions) => self.expansions(call, expansions),
            MacroCode::List(elements) => self.list(elements, span),
            MacroCode::Pieces(pieces) => self.unknown_macro(call, pieces),
        };
        self.frame.is_in_macro = was_in_macro;
        values
    }

    fn code_of(&mut self, call: &syn::Macro) -> Rc<MacroCode> {
        if let Some(code) = self.macro_code.get(&std::ptr::from_ref(call)) {
            return code.clone();
        }
        let code = Rc::new(self.parse_call(call));
        self.macro_code.insert(call, code.clone());
        code
    }

    fn parse_call(&mut self, call: &syn::Macro) -> MacroCode {
        let parse = |tokens| Block::parse_within.parse2(tokens);
        if self.may_go_deeper()
            && let Some(expansions) = self.program.expand(self.scope(), call, parse)
        {
            return MacroCode::Expansions(expansions);
        }
        self.program.leave_unexpanded(self.scope(), call);
        let known = match macro_name(call).as_str() {
            "vec" => {
                let elements =
                    call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
                elements.ok().map(|elements| MacroCode::List(elements.into_iter().collect()))
            }
            "dbg" | "pin" => inline(call.tokens.clone()),
            "include" => self.included(call).and_then(inline),
            _ => None,
        };
        known.unwrap_or_else(|| MacroCode::Pieces(pieces(without_dollars(call.tokens.clone()))))
    }

    /// The tokens of the file that an `include!` names.
    fn included(&mut self, call: &syn::Macro) -> Option<TokenStream> {
        let name = call.parse_body::<syn::LitStr>().ok()?.value();
        let path = self.program.scopes[self.scope()].file.with_file_name(name);
        let text = std::fs::read_to_string(&path).ok()?;
        self.findings.included.push(path);
        let tokens = text.parse::<TokenStream>().ok()?;
        if !self.may_go_deeper() {
            return None;
        }
        Some(tokens.into_iter().map(|token| at_span(token, call.bang_token.span)).collect())
    }

    fn expansions(&mut self, call: &syn::Macro, expansions: &[Vec<Stmt>]) -> Values {
        self.depth += 1;
        let values = match expansions {
            // It has no scope of its own, because it may declare a local whose name it was given.
            [only] => self.statements(only),
            _ => {
                self.join_branches(expansions, call.bang_token.span, |it, code| it.statements(code))
            }
        };
        self.depth -= 1;
        values
    }

    fn unknown_macro(&mut self, call: &syn::Macro, pieces: &[Piece]) -> Values {
        let span = call.bang_token.span;
        let name = macro_name(call);
        let cause = Cause::PassedTo(format!("{name}!"));
        let is_own = !self.program.macros_called(self.scope(), call).is_empty();
        if is_own {
            self.escape_locals_of_macros(&cause, span);
        }
        let is_among = |names: &[&str]| !is_own && names.contains(&name.as_str());
        // The macro may run each piece any number of times.
        self.repeat(span, |scanner| {
            for (position, piece) in pieces.iter().enumerate() {
                let is_only_read = is_among(&READ_ONLY)
                    || is_among(&DIVERGING)
                    || (is_among(&WRITING) && position > 0);
                let before = scanner.memory.clone();
                let values = scanner.piece(piece);
                if !is_only_read {
                    scanner.escape(&values, &cause, span);
                }
                scanner.memory.join(&before);
            }
        });
        if is_among(&DIVERGING) {
            return self.jump_out();
        }
        unknown()
    }

    /// `bail!` returns an error, and a panic may be caught.
    fn jump_out(&mut self) -> Values {
        self.may_jump(Exit::Return, None, Values::new());
        self.memory.is_unreachable = true;
        Values::new()
    }

    /// Runs a piece, and returns all that the macro gets hold of. It may change a local that it is
    /// given.
    fn piece(&mut self, piece: &Piece) -> Values {
        match piece {
            Piece::Statements(statements) => self.scoped(|scanner| {
                let mut values = Values::new();
                for statement in statements {
                    match statement {
                        Stmt::Expr(expression, _) => values.extend(scanner.borrow(expression)),
                        other => values.extend(scanner.statements(std::slice::from_ref(other))),
                    }
                }
                values
            }),
            Piece::Expression(expression) => self.borrow(expression),
            Piece::Word(word) => {
                self.local(&word.to_string()).map(place_of_slot).unwrap_or_default()
            }
            Piece::Query(span) => {
                Draft::new(self.place(*span), Start::UnknownKind, None).into_value().into_set()
            }
        }
    }

    /// An item among a body's statements.
    pub(super) fn item(&mut self, item: &Item) {
        if let Item::Macro(definition) = item
            && let Some(name) = &definition.ident
        {
            self.local_macro(name, &definition.mac);
        }
        if self.frame.is_in_macro {
            HiddenItems(self).visit_item(item);
        }
    }

    /// A macro that is defined inside a function uses the locals that are in scope at its
    /// definition.
    fn local_macro(&mut self, name: &Ident, definition: &syn::Macro) {
        let name = name_of(name);
        for word in words(definition.tokens.clone()) {
            let Some(slot) = self.local(&word.to_string()) else { continue };
            // One that another macro defines is not among the program's, and so is never expanded.
            if self.frame.is_in_macro {
                let cause = Cause::PassedTo(format!("{name}!"));
                self.escape(&place_of_slot(slot), &cause, word.span());
            }
            for (id, _) in self.program.macros.iter().enumerate().filter(|(_, it)| it.name == name)
            {
                self.frame.locals.push((hygienic(&name_of(&word), id), slot));
            }
        }
    }

    /// Allows for a local macro that could not be expanded, and that may use any of these.
    fn escape_locals_of_macros(&mut self, cause: &Cause, span: Span) {
        for (name, slot) in self.frame.locals.clone() {
            if is_hygienic(&name) {
                self.escape(&place_of_slot(slot), cause, span);
            }
        }
    }
}

/// The code of a call that stands for just these tokens, if they are statements.
fn inline(tokens: TokenStream) -> Option<MacroCode> {
    let statements = Block::parse_within.parse2(tokens).ok()?;
    Some(MacroCode::Expansions(vec![statements]))
}

fn pieces(tokens: TokenStream) -> Vec<Piece> {
    match Block::parse_within.parse2(tokens.clone()) {
        Ok(statements) => vec![Piece::Statements(statements)],
        Err(_) => fragments.parse2(tokens).unwrap_or_default(),
    }
}

/// Finds the expressions among tokens that do not parse as statements.
fn fragments(input: ParseStream<'_>) -> syn::Result<Vec<Piece>> {
    let mut found = Vec::new();
    let mut follows_colon = false;
    while !input.is_empty() {
        if let Some(expression) = take_expression(input) {
            found.push(Piece::Expression(expression.into()));
            continue;
        }
        // A query may not parse because of the tokens around it. Look for it token by token, so
        // that it is at least reported.
        let token = input.parse()?;
        match &token {
            TokenTree::Group(group) => found.extend(pieces(group.stream())),
            TokenTree::Ident(word) if follows_colon && is_start(word) => {
                found.push(Piece::Query(word.span()))
            }
            TokenTree::Ident(word) => found.push(Piece::Word(word.clone())),
            _ => {}
        }
        follows_colon = matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
    }
    Ok(found)
}

fn is_start(word: &Ident) -> bool {
    matches!(name_of(word).as_str(), "query" | "kindless")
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
    fn run(&mut self, span: Span, code: impl FnOnce(&mut Scanner<'p>) -> Values) {
        let scanner = &mut *self.0;
        let frame =
            Frame { context: scanner.frame.context.clone(), is_in_macro: true, ..Frame::default() };
        let was_guessing = std::mem::replace(&mut scanner.losses.is_guessing, true);
        let result = scanner.in_frame(frame, |scanner| scanner.catch(Exit::Return, None, code));
        scanner.escape(&result, &Cause::ItemInMacro, span);
        scanner.losses.is_guessing = was_guessing;
    }
}

impl Visit<'_> for HiddenItems<'_, '_> {
    fn visit_block(&mut self, block: &Block) {
        self.run(block.brace_token.span.open(), |scanner| scanner.block(&block.stmts));
    }

    fn visit_expr(&mut self, expression: &Expr) {
        self.run(syn::spanned::Spanned::span(expression), |scanner| scanner.evaluate(expression));
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.run(call.bang_token.span, |scanner| scanner.macro_call(call));
    }
}

/// Makes each metavariable an ordinary name, so that the body of a `macro_rules!` parses. The name
/// is one that nothing in the program has, and that a type could have.
fn without_dollars(tokens: TokenStream) -> TokenStream {
    let mut stripped: Vec<TokenTree> = Vec::new();
    let mut follows_dollar = false;
    for token in tokens {
        let is_dollar = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '$');
        match token {
            _ if is_dollar => {}
            TokenTree::Ident(name) if follows_dollar && name != "crate" => {
                stripped.push(Ident::new("Metavariable", name.span()).into());
            }
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), without_dollars(group.stream()));
                inner.set_span(group.span());
                stripped.push(inner.into());
            }
            other => stripped.push(other),
        }
        follows_dollar = is_dollar;
    }
    stripped.into_iter().collect()
}
