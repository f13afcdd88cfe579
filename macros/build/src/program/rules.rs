//! Expands a `macro_rules!`: finds the first rule that matches a call, and fills in its template.

use std::collections::HashMap;

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};

use super::syntax::{hygienic, name_of, words};

/// The most tokens that an expansion may have at one level. A macro that recurs without end soon
/// exceeds this.
const MAX_TOKENS: usize = 20_000;

pub(super) struct Rules(Vec<Rule>);

struct Rule {
    matcher: Vec<Part>,
    template: Vec<Part>,
    /// The fields of a type that it declares must keep their names.
    declares_type: bool,
}

/// A piece of a matcher or of a template.
enum Part {
    Token(TokenTree),
    Group(Delimiter, Vec<Part>),
    /// `$name`, and in a matcher the kind of fragment that it takes.
    Variable(String, String),
    /// `$(..)*`, with any separator.
    Repetition {
        parts: Vec<Part>,
        separator: Vec<TokenTree>,
        operator: char,
    },
}

/// What a variable matched.
#[derive(Clone)]
enum Binding {
    Tokens(Vec<TokenTree>),
    Repeated(Vec<Binding>),
}

type Bindings = HashMap<String, Binding>;

/// One call of one macro.
pub(super) struct Expansion<'a> {
    /// The macro's number, which marks the names of its own locals.
    pub(super) definition: usize,
    /// What `$crate` stands for.
    pub(super) crate_name: &'a str,
    /// Where the call is. The template's tokens are given this span, so that a report names the
    /// call.
    pub(super) span: Span,
}

impl Rules {
    pub(super) fn parse(tokens: TokenStream) -> Self {
        let mut groups = tokens.into_iter().filter_map(|token| match token {
            TokenTree::Group(group) => Some(group.stream()),
            _ => None,
        });
        let mut rules = Vec::new();
        while let Some(matcher) = groups.next()
            && let Some(template) = groups.next()
        {
            let declares_type =
                words(template.clone()).iter().any(|word| word == "struct" || word == "enum");
            let matcher = parts_of(matcher, true);
            rules.push(Rule { matcher, template: parts_of(template, false), declares_type });
        }
        Self(rules)
    }

    pub(super) fn expand(
        &self,
        call: TokenStream,
        expansion: &Expansion<'_>,
    ) -> Option<TokenStream> {
        let input: Vec<_> = call.into_iter().collect();
        for rule in &self.0 {
            let mut bindings = Bindings::new();
            if matched(&rule.matcher, &input, &mut bindings).is_some_and(<[_]>::is_empty) {
                let mut output = Vec::new();
                expansion.fill(&rule.template, &bindings, !rule.declares_type, &mut output)?;
                return Some(output.into_iter().collect());
            }
        }
        None
    }
}

fn parts_of(tokens: TokenStream, is_matcher: bool) -> Vec<Part> {
    let mut tokens = tokens.into_iter().peekable();
    let mut parts = Vec::new();
    while let Some(token) = tokens.next() {
        let after_dollar = tokens.next_if(|_| is_punctuation(&token, '$'));
        parts.push(match (after_dollar, token) {
            (Some(TokenTree::Group(group)), _) => {
                let is_operator =
                    |token: &TokenTree| "*+?".chars().any(|it| is_punctuation(token, it));
                let mut separator = Vec::new();
                while let Some(token) = tokens.next_if(|token| !is_operator(token)) {
                    separator.push(token);
                }
                let operator = match tokens.next() {
                    Some(TokenTree::Punct(operator)) => operator.as_char(),
                    _ => '*',
                };
                Part::Repetition {
                    parts: parts_of(group.stream(), is_matcher),
                    separator,
                    operator,
                }
            }
            (Some(name), _) => {
                // In a matcher, a colon and the kind of fragment follow the name.
                let kind = if is_matcher { tokens.nth(1) } else { None };
                let fragment = match kind {
                    Some(TokenTree::Ident(fragment)) => name_of(&fragment),
                    _ => String::new(),
                };
                Part::Variable(name.to_string(), fragment)
            }
            (None, TokenTree::Group(group)) => {
                Part::Group(group.delimiter(), parts_of(group.stream(), is_matcher))
            }
            (None, token) => Part::Token(token),
        });
    }
    parts
}

/// Matches the start of the input, and returns the rest of it.
fn matched<'t>(
    parts: &[Part],
    mut input: &'t [TokenTree],
    bindings: &mut Bindings,
) -> Option<&'t [TokenTree]> {
    for part in parts {
        input = match part {
            Part::Token(token) => without_prefix(input, std::slice::from_ref(token))?,
            Part::Group(delimiter, inner) => {
                let (TokenTree::Group(group), rest) = input.split_first()? else { return None };
                let tokens: Vec<_> = group.stream().into_iter().collect();
                if group.delimiter() != *delimiter || !matched(inner, &tokens, bindings)?.is_empty()
                {
                    return None;
                }
                rest
            }
            Part::Variable(name, fragment) => {
                let (taken, rest) = input.split_at_checked(fragment_length(fragment, input)?)?;
                let mut tokens = taken.to_vec();
                if fragment.starts_with("expr") && tokens.len() > 1 {
                    // An expression stays whole, whatever operators are put around it.
                    let mut group =
                        Group::new(Delimiter::Parenthesis, tokens.into_iter().collect());
                    group.set_span(taken[0].span());
                    tokens = vec![group.into()];
                }
                bindings.insert(name.clone(), Binding::Tokens(tokens));
                rest
            }
            Part::Repetition { parts, separator, operator } => {
                matched_repeatedly(parts, separator, *operator, input, bindings)?
            }
        };
    }
    Some(input)
}

fn matched_repeatedly<'t>(
    parts: &[Part],
    separator: &[TokenTree],
    operator: char,
    mut input: &'t [TokenTree],
    bindings: &mut Bindings,
) -> Option<&'t [TokenTree]> {
    let mut rounds: Vec<Bindings> = Vec::new();
    while operator != '?' || rounds.is_empty() {
        let start = if rounds.is_empty() { Some(input) } else { without_prefix(input, separator) };
        let mut round = Bindings::new();
        match start.and_then(|start| matched(parts, start, &mut round)) {
            Some(rest) if rest.len() < input.len() => input = rest,
            _ => break,
        }
        rounds.push(round);
    }
    if operator == '+' && rounds.is_empty() {
        return None;
    }
    for name in variables(parts) {
        let each = rounds.iter_mut().filter_map(|round| round.remove(name));
        bindings.insert(name.to_owned(), Binding::Repeated(each.collect()));
    }
    Some(input)
}

fn without_prefix<'t>(input: &'t [TokenTree], prefix: &[TokenTree]) -> Option<&'t [TokenTree]> {
    let (start, rest) = input.split_at_checked(prefix.len())?;
    let is_same = start.iter().zip(prefix).all(|pair| match pair {
        (TokenTree::Ident(left), TokenTree::Ident(right)) => name_of(left) == name_of(right),
        (left, right) => left.to_string() == right.to_string(),
    });
    is_same.then_some(rest)
}

/// How many tokens at the start of the input are a fragment of this kind.
fn fragment_length(fragment: &str, input: &[TokenTree]) -> Option<usize> {
    if fragment == "tt" {
        return Some(1);
    }
    let count_rest = |stream: ParseStream<'_>| {
        match fragment {
            "ident" => drop(Ident::parse_any(stream)?),
            "ty" | "path" => drop(stream.parse::<syn::Type>()?),
            "literal" => drop(stream.parse::<syn::Lit>()?),
            "lifetime" => drop(stream.parse::<syn::Lifetime>()?),
            "block" => drop(stream.parse::<syn::Block>()?),
            "item" => drop(stream.parse::<syn::Item>()?),
            "meta" => drop(stream.parse::<syn::Meta>()?),
            "vis" => drop(stream.parse::<syn::Visibility>()?),
            "pat" => drop(syn::Pat::parse_multi_with_leading_vert(stream)?),
            "pat_param" => drop(syn::Pat::parse_single(stream)?),
            // A `let` statement parses as an expression too.
            _ => drop(stream.parse::<syn::Expr>()?),
        }
        Ok(stream.parse::<TokenStream>()?.into_iter().count())
    };
    let rest = count_rest.parse2(input.iter().cloned().collect()).ok()?;
    input.len().checked_sub(rest)
}

fn variables(parts: &[Part]) -> Vec<&str> {
    let mut names = Vec::new();
    for part in parts {
        match part {
            Part::Variable(name, _) => names.push(name.as_str()),
            Part::Group(_, parts) | Part::Repetition { parts, .. } => {
                names.extend(variables(parts))
            }
            Part::Token(_) => {}
        }
    }
    names
}

impl Expansion<'_> {
    /// Writes out a template. If `renames`, the words that may be its own locals get hygienic
    /// names.
    fn fill(
        &self,
        parts: &[Part],
        bindings: &Bindings,
        renames: bool,
        output: &mut Vec<TokenTree>,
    ) -> Option<()> {
        for (position, part) in parts.iter().enumerate() {
            let follows = |mark| output.last().is_some_and(|last| is_punctuation(last, mark));
            match part {
                Part::Token(TokenTree::Ident(word))
                    if renames && !follows('\'') && may_be_local(word, parts.get(position + 1)) =>
                {
                    let name = hygienic(&name_of(word), self.definition);
                    output.push(Ident::new(&name, self.span).into());
                }
                Part::Token(token) => output.push(at_span(token.clone(), self.span)),
                Part::Group(delimiter, parts) => {
                    let is_attribute = follows('#');
                    let mut inner = Vec::new();
                    self.fill(parts, bindings, renames && !is_attribute, &mut inner)?;
                    let mut group = Group::new(*delimiter, inner.into_iter().collect());
                    group.set_span(self.span);
                    output.push(group.into());
                }
                Part::Variable(name, _) if name == "crate" => {
                    let name = Ident::parse_any.parse_str(self.crate_name).ok()?;
                    output.push(at_span(name.into(), self.span));
                }
                Part::Variable(name, _) => {
                    let Binding::Tokens(tokens) = bindings.get(name)? else { return None };
                    output.extend_from_slice(tokens);
                }
                Part::Repetition { parts, separator, .. } => {
                    for (position, round) in rounds(parts, bindings)?.iter().enumerate() {
                        if position > 0 {
                            output
                                .extend(separator.iter().map(|it| at_span(it.clone(), self.span)));
                        }
                        self.fill(parts, round, renames, output)?;
                    }
                }
            }
        }
        (output.len() <= MAX_TOKENS).then_some(())
    }
}

/// The bindings for each round of a repetition in a template.
fn rounds(parts: &[Part], bindings: &Bindings) -> Option<Vec<Bindings>> {
    let used: Vec<_> =
        variables(parts).into_iter().filter_map(|name| bindings.get_key_value(name)).collect();
    let count = used.iter().find_map(|(_, binding)| match binding {
        Binding::Repeated(each) => Some(each.len()),
        Binding::Tokens(_) => None,
    })?;
    let mut rounds = vec![Bindings::new(); count];
    for (position, round) in rounds.iter_mut().enumerate() {
        for (name, binding) in &used {
            let own = match binding {
                Binding::Repeated(each) => each.get(position)?,
                Binding::Tokens(_) => binding,
            };
            round.insert((*name).clone(), own.clone());
        }
    }
    Some(rounds)
}

/// Whether a word is in lower case, and is neither a keyword nor the name of a macro.
fn may_be_local(word: &Ident, next: Option<&Part>) -> bool {
    let is_macro = matches!(next, Some(Part::Token(token)) if is_punctuation(token, '!'));
    !is_macro
        && !name_of(word).starts_with(char::is_uppercase)
        && syn::parse2::<Ident>(TokenTree::from(word.clone()).into()).is_ok()
}

fn is_punctuation(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == mark)
}

/// The token, and all that is inside it, as if it were written at `span`.
pub(crate) fn at_span(mut token: TokenTree, span: Span) -> TokenTree {
    if let TokenTree::Group(group) = &token {
        let inner = group.stream().into_iter().map(|token| at_span(token, span));
        token = Group::new(group.delimiter(), inner.collect()).into();
    }
    token.set_span(span);
    token
}
