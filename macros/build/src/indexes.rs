//! From the queries that were found to the indexes that they need.

use std::collections::{BTreeMap, BTreeSet};

use kinstore_core::__private::searched_property;
use kinstore_core::Error;
use kinstore_core::manifest::{Column, Direction, IndexDefinition, check_indexed};
use kinstore_core::plan::{Spec, Test, Walk};
use kinstore_syntax::Index;

use crate::Place;
use crate::program::Program;
use crate::scan::QueryRun;

/// The indexes that are needed beyond those already listed, and what needs each.
#[derive(Default)]
pub(crate) struct NeededIndexes {
    pub(crate) indexes: BTreeMap<IndexDefinition, Users>,
    pub(crate) errors: BTreeSet<String>,
    /// What to say of each query that only some paths make invalid.
    pub(crate) partly_invalid: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Users {
    /// The functions that run the queries, and the models that declare the index.
    pub(crate) names: BTreeSet<String>,
    pub(crate) places: BTreeSet<Place>,
}

/// One valid shape that a query can have when it runs. Optional filters give a query several.
struct Form<'a> {
    run: &'a QueryRun,
    spec: &'a Spec,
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
        // The runs that start and end at the same places, in one function, are one query's forms.
        let mut queries = BTreeMap::<_, Vec<&QueryRun>>::new();
        for run in runs.iter().filter(|run| run.is_test == for_tests) {
            queries.entry((&run.origin, &run.end, &run.function)).or_default().push(run);
        }
        let declared = needed.together_with(given);
        let mut backward = Vec::new();
        for runs in queries.into_values() {
            let mut forms = needed.valid_forms(program, runs);
            // A generic helper's query has forms of each kind that it is called for.
            forms.sort_by_key(|form| &form.spec.kind);
            for of_one_kind in forms.chunk_by(|first, second| first.spec.kind == second.spec.kind) {
                needed.serve(of_one_kind, &declared);
            }
            backward.extend(forms.into_iter().filter(|form| form.run.walk == Walk::Backward));
        }
        // The index for paging backward depends on which index the forward query picks, and a new
        // index can change that pick. So repeat until none is added.
        loop {
            let count_before = needed.indexes.len();
            let all = needed.together_with(given);
            for form in &backward {
                needed.serve_backward(form, all.clone());
            }
            if needed.indexes.len() == count_before {
                return needed;
            }
        }
    }

    fn together_with(&self, given: &[IndexDefinition]) -> Vec<IndexDefinition> {
        given.iter().chain(self.indexes.keys()).cloned().collect()
    }

    /// Adds the indexes that models declare with `index(..)`.
    fn add_declared(&mut self, program: &Program, given: &[IndexDefinition], for_tests: bool) {
        for (model, scope) in &program.models {
            let scope = &program.scopes[*scope];
            if scope.is_test != for_tests {
                continue;
            }
            for declared in &model.indexes {
                let index = definition(&model.kind, declared);
                if given.contains(&index) {
                    continue;
                }
                let line = model.ident.span().start().line;
                let users = self.indexes.entry(index).or_default();
                users.names.insert(format!("{}::{}", scope.path, model.ident));
                users.places.insert(Place { file: scope.file.clone(), line });
            }
        }
    }

    /// The valid forms of one query, those with the fewest equalities first. If only some are
    /// invalid that fails only a locked build, since the branches that would make them may exclude
    /// each other.
    fn valid_forms<'a>(&mut self, program: &Program, runs: Vec<&'a QueryRun>) -> Vec<Form<'a>> {
        let mut valid = Vec::new();
        let mut invalid = Vec::new();
        for run in runs {
            match &run.spec {
                Ok(spec) => match problem_of(program, spec, run.walk) {
                    None => valid.push(Form { run, spec }),
                    Some(error) => invalid.push((&run.origin, error.to_string())),
                },
                Err(problem) => invalid.push((&run.origin, problem.clone())),
            }
        }
        for (origin, problem) in invalid {
            if valid.is_empty() {
                self.errors.insert(format!("{origin}: this query is invalid: {problem}"));
            } else {
                self.partly_invalid.insert(format!(
                    "{origin}: some path makes this query invalid: \
                     {problem}. If no run takes that path, choose among its parts in one `if` or `match`. Or \
                     declare its indexes, and mark it with `.dynamic()`"
                ));
            }
        }
        valid.sort_by_key(|form| equalities(form.spec));
        valid
    }

    /// Adds the indexes that one query needs, in all its forms of one kind.
    ///
    /// A form may merge the indexes of the query's simpler forms, so that n optional filters take n
    /// indexes and not 2^n. Another query's index is reused only if it serves the form by itself.
    fn serve(&mut self, forms: &[Form<'_>], declared: &[IndexDefinition]) {
        let Some(kind) = forms.first().and_then(|form| form.spec.kind.as_deref()) else { return };
        let mut own: Vec<_> = declared.iter().filter(|index| index.kind == kind).cloned().collect();
        for Form { run, spec } in forms {
            while let Some(missing) = missing_index(spec, &own, Walk::Forward) {
                let reusable = self.indexes.keys().find(|other| {
                    other.kind == kind
                        && !own.contains(other)
                        && spec.check(std::slice::from_ref(*other), Walk::Forward).is_ok()
                });
                let index = reusable.cloned().unwrap_or(missing);
                own.push(index.clone());
                self.add(index, run);
            }
        }
    }

    fn serve_backward(&mut self, form: &Form<'_>, mut all: Vec<IndexDefinition>) {
        while let Some(missing) = missing_index(form.spec, &all, Walk::Backward) {
            all.push(missing.clone());
            self.add(missing, form.run);
        }
    }

    fn add(&mut self, index: IndexDefinition, run: &QueryRun) {
        let users = self.indexes.entry(index).or_default();
        users.names.insert(run.function.clone());
        users.places.insert(run.origin.clone());
    }
}

fn definition(kind: &str, declared: &Index) -> IndexDefinition {
    let mut properties = Vec::new();
    for column in &declared.columns {
        let direction =
            if column.descending { Direction::Descending } else { Direction::Ascending };
        properties.push(Column::new(column.name.clone(), direction));
    }
    IndexDefinition { kind: kind.to_owned(), ancestor: declared.ancestor, properties }
}

/// Why no index could serve the query.
fn problem_of(program: &Program, spec: &Spec, walk: Walk) -> Option<Error> {
    let needs_composite = match spec.check(&[], walk) {
        Err(error) if error.missing_index().is_none() => return Some(error),
        outcome => outcome.is_err(),
    };
    let mut used: Vec<&str> = spec.sorts.iter().map(|sort| &*sort.name).collect();
    used.extend(spec.projection.iter().map(|name| &**name));
    for condition in &spec.conditions {
        condition.each_test(&mut |name, _| used.push(name));
    }

    // GQL and dynamic queries name properties in text, which the compiler cannot check. The query
    // has to suit one of its kind's models, unless all of those are in tests.
    let kind = spec.kind.as_deref()?;
    if let Some(problem) = missing_aggregate(program, kind, spec) {
        return Some(problem);
    }
    let mut first_problem = None;
    for model in program.models_of_kind(kind) {
        let checked = program.with_properties(model, &used, |properties| {
            spec.check_indexed(|name| {
                // A store may have a built-in index of a property that the model lacks.
                let is_in_model = properties.iter().any(|(property, _)| *property == name);
                if needs_composite || is_in_model || searched_property(name).is_some() {
                    check_indexed(kind, name, properties)
                } else {
                    Ok(())
                }
            })
        });
        let Err(problem) = checked else { return None };
        let (_, scope) = program.models[model];
        if first_problem.is_none() && !program.scopes[scope].is_test {
            first_problem = Some(problem);
        }
    }
    first_problem
}

/// A query that counts groups needs an aggregate in some model of its kind, if the program has any.
fn missing_aggregate(program: &Program, kind: &str, spec: &Spec) -> Option<Error> {
    let grouping = spec.grouping().ok()??;
    let models = program.models_of_kind(kind);
    let mut aggregates = models.iter().flat_map(|model| &program.models[*model].0.aggregates);
    let is_served = aggregates.any(|aggregate| {
        grouping.values_for(&Vec::from_iter(aggregate.by.iter().map(String::as_str))).is_some()
    });
    (!is_served && !models.is_empty()).then(|| grouping.missing_aggregate())
}

/// The index that the planner asks for, unless it is among `indexes` already.
fn missing_index(spec: &Spec, indexes: &[IndexDefinition], walk: Walk) -> Option<IndexDefinition> {
    let error = spec.check(indexes, walk).err()?;
    error.missing_index().filter(|missing| !indexes.contains(missing)).cloned()
}

/// How many equality filters a query has, with its ancestor counted as one.
fn equalities(spec: &Spec) -> usize {
    let mut count = usize::from(spec.ancestor.is_some());
    for condition in &spec.conditions {
        condition.each_test(&mut |_, test| {
            if matches!(test, Test::In(_)) {
                count += 1;
            }
        });
    }
    count
}
