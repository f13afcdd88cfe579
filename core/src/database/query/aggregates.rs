//! Answering from an aggregate's totals: a count or a sum that one fits, and the largest groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::summary::{Sum, Summary};
use crate::catalogue::{
    Aggregate, Catalogue, Declarations, Form, IndexState, Kind, Reading, Schema, TOTALS,
    index_of_totals,
};
use crate::database::handle::Database;
use crate::exec::{Context, Found};
use crate::planning::{Plan, Spec, Walk, values_of};
use crate::values::{
    AnyKey, Buffer, Decoded, Direction, Error, ErrorKind, KEY, Literal, Result, Stored, Type,
    Window, ordered,
};
use crate::write::{Total, last_value_of};

impl Database {
    /// The count and the sums of a query's results, if an aggregate has just those.
    pub(super) async fn read_totals(
        &self,
        context: &Context<'_>,
        plan: &Plan<'_>,
        window: &Window,
        sums: &[&str],
    ) -> Result<Option<Summary>> {
        let declarations =
            declarations_of(&context.spec, context.schema, self.catalogue_of_rules(context));
        let is_plain = context.predicate.is_none() && !window.has_cursor();
        // A limit or an offset can be applied to a count, but not to a sum.
        let suits_window = sums.is_empty() || window.is_whole();
        if !is_plain || !suits_window {
            return Ok(None);
        }
        let fitting = aggregates_of(declarations).find_map(|aggregate| {
            if !aggregate.serves() || !has_sums(aggregate, sums, declarations) {
                return None;
            }
            let keys = totals_for(aggregate, plan, &context.namespace, declarations)?;
            Some((aggregate, keys))
        });
        let Some((aggregate, keys)) = fitting else { return Ok(None) };

        let mut total = Total::default();
        for stored in self.get_totals(context, &keys).await? {
            total.add(Total::decode(stored.as_ref().map(Stored::borrowed))?);
        }
        if self.may_have_dropped(aggregate, context).await? {
            return Ok(None);
        }
        let count = count_of(total)?.saturating_sub(window.offset as u64);
        let count = window.limit.map_or(count, |limit| count.min(limit as u64));
        Ok(Some(Summary { count, sums: vec![Sum::from(total); sums.len()], extremes: Vec::new() }))
    }

    /// Turns a query that counts groups into one for their totals, which are entities with an
    /// index.
    pub(super) async fn turn_to_totals(&self, context: &mut Context<'_>, walk: Walk) -> Result<()> {
        context.spec.check(&[], walk)?;
        if context.predicate.is_some() {
            return Err(Error::invalid(
                "groups are counted ahead of time, so `retain` cannot filter them",
            ));
        }
        let catalogue = self.catalogue_of_rules(context);
        let (aggregate, values) = aggregate_for_groups(&context.spec, context.schema, catalogue)?;
        let parent = aggregate.parent_of(&context.namespace, &values);
        let index = index_of_totals();
        context.spec = Arc::new(Spec {
            kind: Some(TOTALS.into()),
            ancestor: Some(parent.clone()),
            sorts: index.properties.clone(),
            count_by: context.spec.count_by.clone(),
            ..Spec::default()
        });
        context.indexes = Arc::new([index]);
        context.schema = None;
        if let Some(pending) = &self.pending {
            pending.note_query(&context.spec, &context.deadline).await?;
            let keys = pending.totals_under(&parent);
            let totals = self.get_totals(context, &keys).await?;
            context.pending = keys.into_iter().zip(totals).collect();
        }
        Ok(())
    }

    /// Reads totals, with what a transaction has added to them.
    async fn get_totals(
        &self,
        context: &Context<'_>,
        keys: &[AnyKey],
    ) -> Result<Vec<Option<Stored>>> {
        let totals = self.get_through(&*context.view, keys, usize::MAX, &context.deadline).await?;
        context.tally.add_gets(keys.len());
        // A transaction on a shared store reads no snapshot. If it and another have both deleted an
        // entity, the entity is taken off twice.
        if self.is_in_transaction() && self.store.capabilities.is_shared {
            for stored in &totals {
                if Total::decode(stored.as_ref().map(Stored::borrowed))?.count < 0 {
                    let message = "what an aggregate counts was written during the transaction";
                    return Err(Error::new(ErrorKind::Conflict, message));
                }
            }
        }
        Ok(totals)
    }

    /// A transaction's own writes are counted only in the aggregates that it began with.
    fn catalogue_of_rules<'a>(&'a self, context: &'a Context<'a>) -> &'a Catalogue {
        self.pending.as_ref().map_or(&context.catalogue, |pending| &pending.catalogue)
    }

    /// Whether writers may have stopped keeping an aggregate up, during a read that outlasted the
    /// catalogue's lease.
    async fn may_have_dropped(&self, aggregate: &Aggregate, context: &Context<'_>) -> Result<bool> {
        if self.store.capabilities.lease.is_zero() {
            return Ok(false);
        }
        let view = self.view(&context.deadline).await?;
        Ok(view.catalogue().aggregate(aggregate.id).is_none())
    }
}

/// The aggregate that serves a query that counts groups, and the values that all of the groups
/// start with.
pub(super) fn aggregate_for_groups<'a>(
    spec: &Spec,
    schema: Option<&'a Schema>,
    catalogue: &'a Catalogue,
) -> Result<(&'a Aggregate, Vec<Buffer>)> {
    let grouping = spec.grouping()?.ok_or_else(|| Error::invalid("the query counts no groups"))?;
    let declarations = declarations_of(spec, schema, catalogue);
    if declarations.kind.is_some_and(|kind| kind.expires.is_some()) {
        return Err(Error::invalid("the kind expires, so an aggregate cannot count its groups"));
    }
    let mut error = grouping.missing_aggregate();
    for aggregate in aggregates_of(declarations) {
        let Some(values) = grouping.values_for(&aggregate.by_names()) else { continue };
        if aggregate.serves() {
            return Ok((aggregate, encode(values)?));
        }
        if aggregate.state != IndexState::Dropping {
            error = Error::new(ErrorKind::Unavailable, format!("{aggregate} is still being built"));
        }
    }
    Err(error)
}

/// A result of a query that counts groups: the group's value, and how many entities it has.
pub(crate) fn group_of(found: Found<'_>) -> Result<(Decoded, u64)> {
    let value = last_value_of(&found.key())?;
    let total = Total::decode(Some(found.stored()?))?;
    Ok((value, count_of(total)?))
}

fn count_of(total: Total) -> Result<u64> {
    let damaged =
        |_| Error::new(ErrorKind::Corrupt, "an aggregate has a negative count; run `repair`");
    total.count.try_into().map_err(damaged)
}

fn declarations_of<'a>(
    spec: &Spec,
    schema: Option<&'a Schema>,
    catalogue: &'a Catalogue,
) -> Declarations<'a> {
    Declarations { schema, kind: spec.kind.as_deref().and_then(|kind| catalogue.kinds.get(kind)) }
}

/// A kind's aggregates that read it as it is declared, newest first. They count what has expired
/// until it is swept, so a kind that expires has none to read.
fn aggregates_of(declarations: Declarations<'_>) -> impl Iterator<Item = &Aggregate> {
    let kind = declarations.kind.filter(|kind| kind.expires.is_none());
    let all = kind.into_iter().flat_map(|kind| kind.aggregates.iter().rev());
    all.filter(move |aggregate| aggregate.follows(declarations))
}

fn has_sums(aggregate: &Aggregate, names: &[&str], declarations: Declarations<'_>) -> bool {
    let is_integer =
        |name| declarations.get(name).is_some_and(|declared| declared.ty == Type::Integer);
    names.iter().all(|name| aggregate.sum_name() == Some(name) && is_integer(name))
}

/// The keys of the totals, if a query's results are exactly some of an aggregate's groups, and none
/// is in two.
fn totals_for(
    aggregate: &Aggregate,
    plan: &Plan<'_>,
    namespace: &[u8],
    declarations: Declarations<'_>,
) -> Option<Vec<AnyKey>> {
    let Spec { ancestor, projection, sorts, .. } = plan.spec;
    let keeps_all = sorts.iter().all(|sort| is_always_present(&sort.name, declarations));
    if !(ancestor.is_none() && projection.is_empty() && keeps_all) {
        return None;
    }
    let names = aggregate.by_names();
    let is_single = |name| declarations.get(name).is_some_and(|declared| declared.is_single());
    let mut first_values = None;
    let mut keys = BTreeSet::new();
    for branch in plan.branches.iter().filter(|branch| !branch.terms.impossible) {
        if !branch.terms.is_only_equalities() {
            return None;
        }
        let values = values_of(&branch.terms.equal, &names)?;
        let first_values = first_values.get_or_insert_with(|| values.clone());
        let may_overlap =
            (0..names.len()).any(|at| values[at] != first_values[at] && !is_single(names[at]));
        if may_overlap {
            return None;
        }
        let encoded = encode(values).ok()?;
        keys.insert(aggregate.key_of(namespace, &encoded).ok()?);
    }
    Some(Vec::from_iter(keys))
}

/// A sort leaves out the entities that have no value of its property.
fn is_always_present(name: &str, declarations: Declarations<'_>) -> bool {
    let is_needed = |kind: &Kind| {
        !kind.unchecked.contains(name)
            && kind.properties.get(name).is_some_and(|declared| declared.is_needed())
    };
    let is_list = declarations.get(name).is_none_or(|declared| declared.form == Form::List);
    match declarations.reading(name) {
        Reading::Declared(default) => {
            !is_list && (default.is_some() || declarations.kind.is_some_and(is_needed))
        }
        _ => name == KEY,
    }
}

fn encode(values: Vec<&Literal>) -> Result<Vec<Buffer>> {
    values.into_iter().map(|value| ordered::encode(value.get(), Direction::Ascending)).collect()
}
