//! From the queries that were found to the indexes that they need.

use std::collections::{BTreeMap, BTreeSet};

use kinstore_core::Error;
use kinstore_core::manifest::{Column, Direction, IndexDefinition, check_indexed};
use kinstore_core::plan::{Spec, Test, Walk};
use kinstore_syntax::IndexColumn;

use crate::Place;
use crate::program::Program;
use crate::scan::QueryRun;

/// Indexes that were not given, and who needs each.
#[derive(Default)]
pub(crate) struct NeededIndexes {
    pub(crate) indexes: BTreeMap<IndexDefinition, Users>,
    pub(crate) errors: BTreeSet<String>,
    pub(crate) warnings: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Users {
    /// Functions and models.
    pub(crate) names: BTreeSet<String>,
    pub(crate) places: BTreeSet<Place>,
}

impl NeededIndexes {
    /// What the program, or only its tests, needs beyond the `given` indexes.
    pub(crate) fn of(
        program: &Program,
        runs: &[QueryRun],
        given: &[IndexDefinition],
        for_tests: bool,
    ) -> Self {
        let mut needed = Self::default();
        needed.add_declared(program, given, for_tests);
        let mut queries = BTreeMap::<_, Vec<&QueryRun>>::new();
        for run in runs.iter().filter(|run| run.is_test == for_tests) {
            queries.entry((&run.origin, &run.end, &run.function)).or_default().push(run);
        }
        let declared: Vec<_> = given.iter().chain(needed.indexes.keys()).cloned().collect();
        let mut backward = Vec::new();
        for forms in queries.into_values() {
            let forms = needed.valid_forms(program, forms);
            needed.serve(&forms, &declared);
            backward.extend(forms.into_iter().filter(|(run, _)| run.walk == Walk::Backward));
        }
        // Which index going back needs depends on which one going forward picks from them all.
        let mut count = usize::MAX;
        while count != needed.indexes.len() {
            count = needed.indexes.len();
            let all: Vec<_> = given.iter().chain(needed.indexes.keys()).cloned().collect();
            for (run, spec) in &backward {
                needed.serve_backward(run, spec, all.clone());
            }
        }
        needed
    }

    fn add_declared(&mut self, program: &Program, given: &[IndexDefinition], for_tests: bool) {
        for (model, scope) in &program.models {
            let scope = &program.scopes[*scope];
            for index in model.indexes.iter().filter(|_| scope.is_test == for_tests) {
                let column = |IndexColumn { name, descending }: &IndexColumn| {
                    Column::new(
                        name.clone(),
                        if *descending { Direction::Descending } else { Direction::Ascending },
                    )
                };
                let properties = index.columns.iter().map(column).collect();
                let index = IndexDefinition {
                    kind: model.kind.clone(),
                    ancestor: index.ancestor,
                    properties,
                };
                if !given.contains(&index) {
                    let users = self.indexes.entry(index).or_default();
                    users.names.insert(format!("{}::{}", scope.path, model.ident));
                    users.places.insert(Place {
                        file: scope.file.clone(),
                        line: model.ident.span().start().line,
                    });
                }
            }
        }
    }

    /// The valid forms of one query, those with the fewest equalities first. If only some are
    /// invalid that is a warning, since the branches that would make them may exclude each other.
    fn valid_forms<'a>(
        &mut self,
        program: &Program,
        forms: Vec<&'a QueryRun>,
    ) -> Vec<(&'a QueryRun, &'a Spec)> {
        let (mut valid, mut invalid) = (Vec::new(), Vec::new());
        for run in forms {
            match run.spec.as_ref().map(|spec| (spec, problem_of(program, spec, run.walk))) {
                Ok((_, Some(error))) => invalid.push((run, error.to_string())),
                Ok((spec, None)) => valid.push((run, spec)),
                Err(problem) => invalid.push((run, problem.clone())),
            }
        }
        for (run, problem) in invalid {
            if valid.is_empty() {
                self.errors.insert(format!("{}: this query is invalid: {problem}", run.origin));
            } else {
                self.warnings.insert(format!(
                    "{}: some path makes this query invalid: {problem}",
                    run.origin
                ));
            }
        }
        valid.sort_by_key(|(_, spec)| equalities(spec));
        valid
    }

    /// A query may merge the indexes of its own simpler forms, so that n optional filters take n
    /// indexes and not 2^n. It shares another query's only if that serves it alone.
    fn serve(&mut self, forms: &[(&QueryRun, &Spec)], declared: &[IndexDefinition]) {
        let Some(kind) = forms.first().and_then(|(_, spec)| spec.kind.as_deref()) else { return };
        let mut own: Vec<_> = declared.iter().filter(|index| index.kind == kind).cloned().collect();
        for (run, spec) in forms {
            while let Some(missing) =
                missing_index(spec, &own, Walk::Forward).filter(|it| !own.contains(it))
            {
                let serves_alone = |other: &&IndexDefinition| {
                    other.kind == kind
                        && spec.check(std::slice::from_ref(*other), Walk::Forward).is_ok()
                };
                let shared = self.indexes.keys().filter(|it| !own.contains(it)).find(serves_alone);
                own.push(shared.cloned().unwrap_or(missing));
                self.add(own[own.len() - 1].clone(), run);
            }
        }
    }

    fn serve_backward(&mut self, run: &QueryRun, spec: &Spec, mut all: Vec<IndexDefinition>) {
        while let Some(missing) =
            missing_index(spec, &all, Walk::Backward).filter(|it| !all.contains(it))
        {
            all.push(missing.clone());
            self.add(missing, run);
        }
    }

    fn add(&mut self, index: IndexDefinition, run: &QueryRun) {
        let users = self.indexes.entry(index).or_default();
        users.names.insert(run.function.clone());
        users.places.insert(run.origin.clone());
    }
}

/// Why no index could serve the query.
fn problem_of(program: &Program, spec: &Spec, walk: Walk) -> Option<Error> {
    let needs_composite = match spec.check(&[], walk) {
        Err(error) if error.missing_index().is_none() => return Some(error),
        outcome => outcome.is_err(),
    };
    let mut used: Vec<&str> = spec.sorts.iter().map(|sort| &*sort.name).collect();
    used.extend(spec.projection.iter().map(|name| &**name));
    spec.conditions.iter().for_each(|it| it.each_test(&mut |name, _| used.push(name)));

    // GQL and dynamic queries name properties in text, which the compiler cannot check.
    let kind = spec.kind.as_deref()?;
    let models = program.models.iter().enumerate().filter(|(_, (model, _))| model.kind == kind);
    let problems = models.map(|(at, (_, scope))| {
        let problem = program.with_properties(at, &used, |names| {
            // A store may have a built-in index of a property that the model lacks.
            let matters = |name: &&&str| needs_composite || names.iter().any(|it| it.0 == **name);
            used.iter().filter(matters).find_map(|it| check_indexed(kind, it, names).err())
        });
        Some((problem?, &program.scopes[*scope]))
    });
    // It has to suit one of the kind's models, unless only tests have any.
    let problems = problems.collect::<Option<Vec<_>>>()?;
    problems.into_iter().find(|(_, scope)| !scope.is_test).map(|(problem, _)| problem)
}

fn missing_index(spec: &Spec, indexes: &[IndexDefinition], walk: Walk) -> Option<IndexDefinition> {
    spec.check(indexes, walk).err()?.missing_index().cloned()
}

fn equalities(spec: &Spec) -> usize {
    let mut count = usize::from(spec.ancestor.is_some());
    let mut visit = |_, test: &Test| count += usize::from(matches!(test, Test::In(_)));
    spec.conditions.iter().for_each(|condition| condition.each_test(&mut visit));
    count
}
