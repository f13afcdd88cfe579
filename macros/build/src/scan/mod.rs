//! Follows each query from where it starts to where it runs.
//!
//! This is a small abstract interpreter. Every expression evaluates to the set of things that it
//! may be ([`value`], [`expressions`]), locals hold such sets ([`memory`]), and branches and loops
//! join them ([`control`]). The builder's methods act on them as they would at run time
//! ([`builder`]), and so do those of lists and options ([`lists`]). Helpers ([`calls`]),
//! [`closures`] and the program's own macros ([`tokens`]) are entered at each use.
//!
//! One rule makes it sound. Whatever is not interpreted gives `Unknown`, and everything that goes
//! into it must [`escape`]: a query is reported, a closure is run, and what a `&mut` refers to
//! becomes unknown. A query that is given an unknown filter or sort is reported too.

mod builder;
mod calls;
mod closures;
mod control;
mod conversions;
mod draft;
mod escape;
mod expressions;
mod guess;
mod lists;
mod memory;
mod methods;
mod paths;
mod patterns;
mod reason;
mod structs;
mod tokens;
mod types;
mod value;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use kinstore_core::plan::{Spec, Walk};
use proc_macro2::Span;
use syn::visit::Visit;

use self::calls::Call;
use self::closures::Closures;
use self::control::Jump;
use self::draft::Draft;
use self::escape::Losses;
use self::memory::Memory;
use self::reason::{Cause, Reason};
use self::tokens::MacroCode;
use self::types::Context;
use self::value::Values;
#[cfg(test)]
pub(crate) use self::vocabulary::{CONSTRUCTORS, METHODS};
use crate::Place;
use crate::program::{Definition, Program, mentioned_in};

/// A query as it may be when it runs.
pub(crate) struct QueryRun {
    /// Where it starts.
    pub(crate) origin: Place,
    /// Where it runs.
    pub(crate) end: Place,
    /// The function that runs it, or that calls the helper that does.
    pub(crate) function: String,
    pub(crate) is_test: bool,
    pub(crate) spec: Result<Spec, String>,
    pub(crate) walk: Walk,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) runs: Vec<QueryRun>,
    /// Where each query that could not be followed starts, and why.
    pub(crate) unfollowed: BTreeMap<Place, Reason>,
    /// The files that expressions `include!`.
    pub(crate) included: Vec<PathBuf>,
}

pub(crate) fn scan(program: &Program) -> Findings {
    let mut scanner = Scanner::new(program);
    for (body, code) in program.bodies.iter().enumerate() {
        if !code.is_helper || scanner.has_implicit_callers(body) {
            scanner.run_alone(body);
        }
    }
    scanner.run_remaining_helpers();
    scanner.account_for_unknown_queries();
    scanner.findings
}

struct Scanner<'p> {
    program: &'p Program,
    /// The bodies of the program's `impl From<..> for Query<..>` and their like.
    conversions: Vec<usize>,
    memory: Memory,
    /// How many slots of memory have ever been made.
    slots_made: usize,
    frame: Frame,
    /// The bodies being run, outermost first.
    stack: Vec<usize>,
    /// The innermost body on the stack whose queries do not depend on its caller. `index.yaml` says
    /// that this body needs their indexes.
    credited_body: usize,
    /// How many calls and expansions are under way.
    depth: usize,
    /// How many calls and expansions the outermost body has led to.
    calls_made: usize,
    /// The bodies that have been run, each with whether only a test led there.
    entered: BTreeSet<(usize, bool)>,
    /// The bodies that a call could not enter, and which so have a caller that was not followed.
    cut_short: BTreeSet<usize>,
    /// What the calls that ran no query have returned.
    results: BTreeMap<Call, Values>,
    closures: Closures,
    /// The code of each macro call, by the call's address. It is kept, so no address is used twice.
    macro_code: HashMap<*const syn::Macro, Rc<MacroCode>>,
    /// The runs that the outermost body has led to. A loop finds the same ones again.
    recorded: BTreeSet<(Rc<Draft>, Place, Walk)>,
    /// How many times a query has been run, repeats included.
    runs_seen: usize,
    losses: Losses,
    findings: Findings,
}

/// The state of the innermost function or closure being run.
#[derive(Default)]
struct Frame {
    context: Context,
    /// Each local's slot, in the order of their declaration, so that a later one shadows an
    /// earlier.
    locals: Vec<(String, usize)>,
    /// The jumps that have not yet reached their targets.
    jumps: Vec<Jump>,
    /// Whether this is a macro's code, whose items are not among the program's bodies.
    is_in_macro: bool,
}

impl<'p> Scanner<'p> {
    fn new(program: &'p Program) -> Self {
        Self {
            program,
            conversions: conversions::find(program),
            memory: Memory::default(),
            slots_made: 0,
            frame: Frame::default(),
            stack: Vec::new(),
            credited_body: 0,
            depth: 0,
            calls_made: 0,
            entered: BTreeSet::new(),
            cut_short: BTreeSet::new(),
            results: BTreeMap::new(),
            closures: Closures::default(),
            macro_code: HashMap::new(),
            recorded: BTreeSet::new(),
            runs_seen: 0,
            losses: Losses::default(),
            findings: Findings::default(),
        }
    }

    /// Whether it implements another crate's trait, as `default`, `deref` and `next` do. That crate
    /// may call it. Conversions into a query are the exception, because each `into` is followed.
    fn has_implicit_callers(&self, body: usize) -> bool {
        let code = &self.program.bodies[body];
        let Some(implemented) = &code.owner.implemented else { return false };
        self.program.resolve(code.scope, implemented) != Definition::Trait
            && !self.conversions.contains(&body)
    }

    /// Runs the helpers that may have a caller that was not followed.
    fn run_remaining_helpers(&mut self) {
        let program = self.program;
        let mut done = BTreeSet::new();
        loop {
            let mut remaining: Vec<_> = (0..program.bodies.len()).collect();
            remaining.retain(|body| !done.contains(body) && self.may_have_unseen_caller(*body));
            if remaining.is_empty() {
                return;
            }
            // One of them may be the caller that another lacks, so callers go first.
            let mut called = BTreeSet::new();
            for body in &remaining {
                let code = &program.bodies[*body];
                let mut mentioned = mentioned_in(|search| search.visit_block(&code.block));
                mentioned.remove(&code.name);
                called.append(&mut mentioned);
            }
            let is_uncalled = |body: &usize| !called.contains(&program.bodies[*body].name);
            if remaining.iter().any(is_uncalled) {
                remaining.retain(is_uncalled);
            }
            for body in remaining {
                // One that only tests call has been followed from them. It is run again only so
                // that the indexes of its own queries are the program's, in case it is a handler.
                self.losses.is_quiet =
                    self.entered.contains(&(body, true)) && !self.cut_short.contains(&body);
                self.run_alone(body);
                self.losses.is_quiet = false;
                done.insert(body);
            }
        }
    }

    fn may_have_unseen_caller(&self, body: usize) -> bool {
        if !self.program.bodies[body].is_helper {
            return false;
        }
        if let Some(definition) = self.program.macros.iter().find(|it| it.body == body) {
            return !definition.is_fully_expanded();
        }
        self.cut_short.contains(&body) || !self.entered.contains(&(body, self.is_test(body)))
    }

    /// Runs a body with unknown arguments, for a caller that cannot be seen.
    fn run_alone(&mut self, body: usize) {
        let code = &self.program.bodies[body];
        self.start_at(body);
        self.losses.is_guessing = code.is_helper || code.is_generic();
        let result = self.run_body(&Call::alone(body, self.is_test(body)));
        self.stack.push(body);
        self.escape(&result, &Cause::Returned(code.name.clone()), code.span);
        self.stack.pop();
    }

    /// Forgets the state of the last outermost body.
    fn start_at(&mut self, body: usize) {
        self.frame = Frame { context: Context::of(body), ..Frame::default() };
        self.memory = Memory::default();
        self.calls_made = 0;
        self.credited_body = body;
        self.recorded.clear();
    }

    fn scope(&self) -> usize {
        self.program.bodies[self.frame.context.body].scope
    }

    fn is_test(&self, body: usize) -> bool {
        self.program.scopes[self.program.bodies[body].scope].is_test
    }

    /// Whether only a test leads here.
    fn is_in_test(&self) -> bool {
        self.stack.iter().any(|body| self.is_test(*body))
    }

    fn place(&self, span: Span) -> Place {
        Place { file: self.program.scopes[self.scope()].file.clone(), line: span.start().line }
    }

    /// Notes that a query runs here.
    fn run(&mut self, draft: &Rc<Draft>, span: Span, walk: Walk) {
        self.runs_seen += 1;
        let end = self.place(span);
        if !self.recorded.insert((draft.clone(), end.clone(), walk)) {
            return;
        }
        let spec = draft.spec().map(|spec| self.program.with_unindexed_noted(spec));
        if draft.has_unknown_kind() {
            // Whatever the kind, some queries need no index.
            let needs_none = draft.unfollowed.is_none()
                && draft.count_by.is_none()
                && spec.is_ok_and(|spec| spec.check(&[], walk).is_ok());
            if !needs_none {
                self.report(draft, &Cause::Kind, span);
            }
            return;
        }

        self.findings.runs.push(QueryRun {
            origin: draft.origin.clone(),
            end,
            function: self.program.scopes[self.program.bodies[self.credited_body].scope]
                .path
                .clone(),
            is_test: self.is_in_test(),
            spec,
            walk,
        });
    }
}
