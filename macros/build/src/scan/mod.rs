//! Follows each query from where it starts to where it runs.
//!
//! This is a small abstract interpreter. Every expression evaluates to the set of things that it
//! may be ([`value`]), and branches and loops join their sets ([`flow`]). The builder's methods
//! act on them as they would at run time ([`builder`]), and helpers are entered at each call
//! ([`calls`]). A query that goes anywhere else is reported, so none is lost silently.

mod builder;
mod calls;
mod flow;
mod tokens;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use kinstore_core::plan::{Spec, Walk};
use proc_macro2::Span;

use self::flow::Locals;
use self::value::{Draft, Value, Values};
use crate::Place;
use crate::program::Program;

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
    pub(crate) unfollowed: BTreeMap<Place, String>,
}

pub(crate) fn scan(program: &Program) -> Findings {
    let (helpers, others): (Vec<_>, Vec<_>) =
        (0..program.bodies.len()).partition(|body| program.bodies[*body].is_helper);
    let mut scanner = Scanner {
        program,
        helpers: &helpers,
        stack: Vec::new(),
        frame: Frame::default(),
        entered: BTreeSet::new(),
        findings: Findings::default(),
    };
    for body in others {
        scanner.run_alone(body);
    }
    // A helper with no known caller outside tests may still be called from code that was not read.
    for &helper in &helpers {
        if !scanner.entered.contains(&helper) {
            scanner.run_alone(helper);
        }
    }
    scanner.findings
}

struct Scanner<'p> {
    program: &'p Program,
    helpers: &'p [usize],
    /// The bodies being run, outermost first.
    stack: Vec<usize>,
    frame: Frame,
    /// The bodies that have been run. A call from a test counts only for a body in a test.
    entered: BTreeSet<usize>,
    findings: Findings,
}

/// The state of the innermost body being run.
#[derive(Default)]
struct Frame {
    body: usize,
    locals: Locals,
    jumps: Vec<Jump>,
    returned: Values,
    /// Whether this is a macro's arguments, whose items are not among the program's bodies.
    is_in_macro: bool,
}

/// A `break` or a `continue`.
struct Jump {
    /// The locals at that point.
    locals: Locals,
    has_label: bool,
}

impl Scanner<'_> {
    /// Runs a body with unknown arguments, for a caller that cannot be seen.
    fn run_alone(&mut self, body: usize) {
        let result = self.enter(body, Vec::new());
        let name = &self.program.bodies[body].name;
        self.escape(result, &format!("`{name}` returns it to code that was not found"));
    }

    fn is_test(&self, body: usize) -> bool {
        self.program.scopes[self.program.bodies[body].scope].is_test
    }

    /// Whether only a test leads here.
    fn is_in_test(&self) -> bool {
        self.stack.iter().any(|body| self.is_test(*body))
    }

    fn place(&self, span: Span) -> Place {
        let scope = self.program.bodies[self.frame.body].scope;
        Place { file: self.program.scopes[scope].file.clone(), line: span.start().line }
    }

    /// Reports the queries among these values, which go where the scan cannot follow.
    fn escape(&mut self, values: Values, reason: &str) {
        for value in values {
            match value {
                Value::Query(draft) => self.report(&draft, reason),
                Value::Tuple(parts) => {
                    for part in parts {
                        self.escape(part, reason);
                    }
                }
                _ => {}
            }
        }
    }

    /// Records a query as unfollowed. The first reason found for it is the one that is kept.
    fn report(&mut self, draft: &Draft, reason: &str) {
        let reason = draft.unfollowed.as_deref().unwrap_or(reason);
        self.findings.unfollowed.entry(draft.origin.clone()).or_insert_with(|| reason.to_owned());
    }

    /// Notes that a query runs here.
    fn run(&mut self, draft: &Draft, span: Span, walk: Walk) {
        let spec = draft.spec().map(|spec| self.program.with_unindexed_noted(spec));
        if let Some(reason) = &draft.unfollowed {
            self.report(draft, reason);
            return;
        }
        if draft.has_unknown_kind() {
            // Whatever the kind, some queries need no index.
            if !spec.is_ok_and(|spec| spec.check(&[], walk).is_ok()) {
                self.report(draft, "its kind is generic, or is not in the source that was read");
            }
            return;
        }
        let function = match self.stack.first() {
            Some(&outermost) => {
                self.program.scopes[self.program.bodies[outermost].scope].path.clone()
            }
            None => String::new(),
        };
        self.findings.runs.push(QueryRun {
            origin: draft.origin.clone(),
            end: self.place(span),
            function,
            is_test: self.is_in_test(),
            spec,
            walk,
        });
    }
}
