//! Summing up a query's results: their count, and the sum, least and greatest of a property.

use std::sync::Arc;

use super::AnyQuery;
use crate::catalogue::Form;
use crate::database::handle::Database;
use crate::exec::{Context, Found, Origin, Run};
use crate::index::Leaves;
use crate::planning::{Condition, Plan, Spec, Test, Walk};
use crate::values::{
    Buffer, Column, Direction, Encoded, Error, KEY, Literal, Result, Type, Value, Window, ordered,
};
use crate::write::Total;

/// What to find out about a query's results.
#[derive(Default)]
pub(super) struct Wanted<'a> {
    pub(super) count: bool,
    /// The properties to add up.
    pub(super) sums: Vec<&'a str>,
    /// The properties whose first value in some direction is wanted.
    pub(super) extremes: Vec<(&'a str, Direction)>,
}

impl Wanted<'_> {
    pub(super) fn check(&self, query: &AnyQuery) -> Result<()> {
        if query.spec.count_by.is_some() && !(self.sums.is_empty() && self.extremes.is_empty()) {
            return Err(Error::invalid(
                "the results of `count_by` are groups, which have no properties",
            ));
        }
        Ok(())
    }
}

/// The answers to a [`Wanted`], in its order.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) count: u64,
    pub(super) sums: Vec<Sum>,
    pub(super) extremes: Vec<Option<Literal>>,
}

impl Database {
    /// How many results a query has. If an aggregate fits the query, this reads its total.
    /// Otherwise it reads an index entry for each result, and a limit bounds that.
    pub async fn count(&self, query: &AnyQuery) -> Result<u64> {
        let wanted = Wanted { count: true, ..Wanted::default() };
        Ok(self.summarize(query, "count", &wanted).await?.count)
    }

    /// Adds up one property over the results.
    pub(crate) async fn sum(&self, query: &AnyQuery, name: &str) -> Result<Sum> {
        let wanted = Wanted { sums: vec![name], ..Wanted::default() };
        Ok(self.summarize(query, "sum", &wanted).await?.sums.pop().unwrap_or_default())
    }

    /// The results' first value of a property in this direction, other than null.
    pub(crate) async fn extreme(
        &self,
        query: &AnyQuery,
        name: &str,
        direction: Direction,
    ) -> Result<Option<Literal>> {
        let wanted = Wanted { extremes: vec![(name, direction)], ..Wanted::default() };
        let operation = if direction == Direction::Ascending { "min" } else { "max" };
        Ok(self.summarize(query, operation, &wanted).await?.extremes.pop().flatten())
    }

    async fn summarize(
        &self,
        query: &AnyQuery,
        operation: &'static str,
        wanted: &Wanted<'_>,
    ) -> Result<Summary> {
        wanted.check(query)?;
        let read = async |context: &mut Context<'_>| {
            self.summarize_in(context, &query.window, wanted).await
        };
        self.run_query(query, operation, Walk::Forward, read).await
    }

    pub(super) async fn summarize_in(
        &self,
        context: &Context<'_>,
        window: &Window,
        wanted: &Wanted<'_>,
    ) -> Result<Summary> {
        let plan = context.plan(Walk::Forward)?;
        let mut summary = Summary::default();
        if wanted.count || !wanted.sums.is_empty() {
            let has_aggregates =
                context.declarations().kind.is_some_and(|kind| !kind.aggregates.is_empty());
            let mut totals = None;
            if has_aggregates {
                totals = Box::pin(self.read_totals(context, &plan, window, &wanted.sums)).await?;
            }
            let origin = if totals.is_some() { Origin::Totals } else { Origin::Results };
            context.tally.add_origin(origin);
            summary = match totals {
                Some(totals) => totals,
                None => add_up(context, &plan, window, &wanted.sums).await?,
            };
        }
        for &(name, direction) in &wanted.extremes {
            let value = Box::pin(extreme(context, &plan, window, name, direction)).await?;
            summary.extremes.push(value);
        }
        context.tally.add_results(summary.count.max(summary.extremes.len() as u64));
        Ok(summary)
    }
}

/// Counts the results and adds up these properties, in one pass.
async fn add_up(
    context: &Context<'_>,
    plan: &Plan<'_>,
    window: &Window,
    names: &[&str],
) -> Result<Summary> {
    let mut sums = vec![Sum::default(); names.len()];
    let count = if names.is_empty() {
        Run::over(context, plan, window).await?.skip_all().await?
    } else {
        let add = |number: usize, value: Encoded<'_>| sums[number].add(value);
        Box::pin(visit_values(context, plan, window, names, add)).await?
    };
    Ok(Summary { count, sums, extremes: Vec::new() })
}

/// Reads one result if an index has the results in this order, and otherwise all of them.
async fn extreme(
    context: &Context<'_>,
    plan: &Plan<'_>,
    window: &Window,
    name: &str,
    direction: Direction,
) -> Result<Option<Literal>> {
    let mut first: Option<(Buffer, Literal)> = None;
    let keep_first = |_, value: Encoded<'_>| {
        let bytes = ordered::encode(value, direction)?;
        if value.ty() != Type::Null && first.as_ref().is_none_or(|(least, _)| bytes < *least) {
            first = Some((bytes, Literal::raw(value.ty(), value.payload())));
        }
        Ok(())
    };
    let sorted_spec =
        if window.is_whole() { sorted_by(context, name, direction).map(Arc::new) } else { None };
    if let Some(spec) = &sorted_spec
        && let Ok(sorted) = Plan::new(spec, &context.indexes, Walk::Forward)
        && sorted.is_served_by(context.declarations())
        && !sorted.has_filters()
    {
        context.tally.add_origin(Origin::FirstOf(spec.clone()));
        let one = Window { limit: Some(1), ..Window::default() };
        visit_values(context, &sorted, &one, &[name], keep_first).await?;
    } else {
        context.tally.add_origin(Origin::Results);
        visit_values(context, plan, window, &[name], keep_first).await?;
    }
    Ok(first.map(|(_, value)| value))
}

/// The query in the order of a property and without its nulls, if its first result then has the
/// extreme.
fn sorted_by(context: &Context<'_>, name: &str, direction: Direction) -> Option<Spec> {
    let declared = context.declarations().get(name)?;
    let spec = &*context.spec;
    // Another sort or a projection leaves out the entities that lack its properties.
    let is_plain = spec.sorts.iter().all(|sort| sort.name == name) && spec.projection.is_empty();
    if !(is_plain && declared.indexed && declared.is_single()) {
        return None;
    }
    let mut sorted = Spec { sorts: vec![Column::new(name.to_owned(), direction)], ..spec.clone() };
    if declared.form == Form::Optional {
        let is_not_null = Test::NotIn(vec![Literal::raw(Type::Null, &[])]);
        sorted.conditions.push(Condition::Test(name.to_owned().into(), is_not_null));
    }
    Some(sorted)
}

/// Calls `visit` with each result's values of some properties, each with the number of its
/// property. It returns how many results there were.
async fn visit_values(
    context: &Context<'_>,
    plan: &Plan<'_>,
    window: &Window,
    names: &[&str],
    mut visit: impl FnMut(usize, Encoded<'_>) -> Result<()>,
) -> Result<u64> {
    let readings: Vec<_> =
        names.iter().map(|name| context.declarations().reading_of_all(name)).collect();
    // A projected list has a result for each element, and each would read the whole list.
    let needs_entity = names.iter().any(|name| *name != KEY && !plan.spec.projects(name));
    let mut count = 0;
    let visit_result = |found: Found<'_>| {
        count += 1;
        let mut leaves = None;
        if needs_entity {
            leaves = Some(Leaves::of(found.stored()?.into_record())?);
        }
        for (number, (name, reading)) in names.iter().zip(&readings).enumerate() {
            if *name == KEY {
                visit(number, Encoded::new(Type::Key, found.key().as_bytes()))?;
            } else if plan.spec.projects(name) {
                visit(number, plan.projected(found, name)?.get())?;
            } else if let Some(leaves) = &leaves {
                for value in leaves.values(name, reading) {
                    visit(number, value?)?;
                }
            }
        }
        Ok(())
    };
    Run::over(context, plan, window).await?.visit_all(needs_entity, visit_result).await?;
    Ok(count)
}

/// The numbers among a property's values, added up. Integers are added exactly.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    count: u64,
    integers: i128,
    floats: Option<f64>,
}

impl From<Total> for Sum {
    fn from(total: Total) -> Self {
        Self { count: total.numbers.cast_unsigned(), integers: total.sum, floats: None }
    }
}

impl Sum {
    fn add(&mut self, value: Encoded<'_>) -> Result<()> {
        match value.ty() {
            Type::Integer => self.integers += i128::from(value.number(Type::Integer)?),
            Type::Float => *self.floats.get_or_insert(0.0) += value.float()?,
            _ => return Ok(()),
        }
        self.count += 1;
        Ok(())
    }

    pub(crate) fn integer(&self) -> Result<i64> {
        self.integers.try_into().map_err(|_| Error::invalid("the sum does not fit `i64`"))
    }

    pub(crate) fn float(&self) -> f64 {
        self.integers as f64 + self.floats.unwrap_or(0.0)
    }

    /// An integer if it can be, as in Cloud Datastore.
    pub(crate) fn value(&self) -> Value {
        match self.integer() {
            Ok(sum) if self.floats.is_none() => Value::Integer(sum),
            _ => Value::Float(self.float()),
        }
    }

    pub(crate) fn average(&self) -> Option<f64> {
        (self.count > 0).then(|| self.float() / self.count as f64)
    }
}
