//! Gathers what a query runs against, and refuses one that reaches beyond its handle.

use std::pin::pin;
use std::sync::Arc;

use tracing::Instrument;

use super::AnyQuery;
use super::aggregates::aggregate_for_groups;
use super::metadata::metadata_of;
use super::observe::Observation;
use crate::backend::View;
use crate::catalogue::{Catalogue, Declarations, Schema};
use crate::database::handle::Database;
use crate::database::restarts::Restarts;
use crate::exec::{Context, Tally};
use crate::planning::{Plan, Spec, Walk, check_indexed};
use crate::values::{
    Buffer, Error, KEY, Literal, Result, Type, namespace_prefix, searched_property,
};

/// How a catalogue serves a query.
#[derive(PartialEq, Eq)]
enum Coverage {
    /// It lacks something that the query needs. A later one may not: another process can have added
    /// a kind or a property, or finished an index.
    Lacking,
    /// One read may be enough.
    OneRange,
    /// It takes several reads.
    SeveralReads,
}

impl Database {
    /// Prepares a query and has `read` run it, again if its view is lost. It records the span and
    /// the metrics.
    #[inline]
    pub(super) async fn run_query<T>(
        &self,
        query: &AnyQuery,
        operation: &'static str,
        walk: Walk,
        read: impl AsyncFnOnce(&mut Context<'_>) -> Result<T> + Copy,
    ) -> Result<T> {
        let observation = Observation::new(self, query, operation, walk);
        let outcome = {
            // The future is large. Pinned here, it is not copied into its span's wrapper.
            let run = pin!(async {
                let mut restarts = Restarts::default();
                loop {
                    let mut context =
                        self.prepare(query, walk, Some(&mut restarts), &observation.tally).await?;
                    let outcome = read(&mut context).await;
                    if !restarts.is_due(&outcome, context.deadline) {
                        return outcome;
                    }
                }
            });
            run.instrument(observation.span.clone()).await
        };
        observation.set_succeeded(outcome.is_ok());
        outcome
    }

    /// A query that can start again passes its `restarts`, and may then be given a quick view.
    pub(super) async fn prepare<'s>(
        &'s self,
        query: &AnyQuery,
        walk: Walk,
        restarts: Option<&mut Restarts>,
        tally: &'s Tally,
    ) -> Result<Context<'s>> {
        let store = &*self.store;
        if let Some(mistake) = &query.mistake {
            return Err(mistake.clone());
        }
        let kind = query.spec.kind.as_deref().unwrap_or_default();
        let metadata = metadata_of(&query.spec)?;
        if let Some(schema) = query.schema {
            store.check_model(schema)?;
        }
        let schema = self.schema_of(query);
        if let Some(provider) = &store.index_provider
            && provider.covers(kind)
            && !self.is_read_only
            && metadata.is_none()
        {
            // A mistake in the query is reported below, by the latest catalogue.
            if let Ok(spec) = self.spec_of(query, schema, &*store.backend.catalogue()?) {
                provider.provide(store, &spec, walk).await?;
            }
            if let Some(pending) = &self.pending
                && pending.catalogue.epoch < store.backend.epoch()
                && self.has_gained_index(&pending.catalogue, query, schema, walk)?
            {
                return Err(pending.mark_stale());
            }
        }

        let may_be_quick = restarts.as_deref().is_some_and(Restarts::is_first_try);
        let deadline = match restarts {
            Some(restarts) => restarts.take_deadline(store),
            None => store.deadline(),
        };
        let is_one_read = |view: &Arc<dyn View>| {
            self.coverage_by(&view.catalogue(), query, schema, walk) == Coverage::OneRange
        };
        let view = match self.quick_view(may_be_quick).filter(is_one_read) {
            Some(view) => view,
            None => self.view(&deadline).await?,
        };
        let mut catalogue = view.catalogue();
        // A later catalogue could call an index ready that a snapshot has only part of.
        let is_snapshot = store.capabilities.has_exact_entries && self.pending.is_none();
        if store.capabilities.is_shared
            && !is_snapshot
            && self.coverage_by(&catalogue, query, schema, walk) == Coverage::Lacking
        {
            catalogue = deadline.read(store.backend.latest_catalogue()).await?;
        }
        let spec = self.spec_of(query, schema, &catalogue)?;
        let namespace = self.namespace_of(&spec)?;
        let pending = match (metadata, &self.pending) {
            (Some(metadata), _) => {
                deadline.read(self.describe(metadata, spec.ancestor.as_ref())).await?
            }
            (None, Some(pending)) => pending.note_query(&spec, &deadline).await?,
            (None, None) => Vec::new(),
        };
        let indexes = store.usable_indexes(kind, &catalogue, self.uses_any_index);
        let mut expiry = store.expiry(&catalogue, spec.kind.as_deref());
        if let Some(expiry) = &mut expiry {
            expiry.listener = self.expiry_listener();
        }
        let mut context = Context {
            capabilities: store.capabilities,
            may_race: store.capabilities.is_shared
                && store.capabilities.has_exact_entries
                && !is_snapshot,
            expiry,
            predicate: query.predicate.clone(),
            spec,
            indexes,
            view,
            catalogue,
            schema,
            namespace,
            pending,
            deadline,
            tally,
            used_indexes: &store.used_indexes,
        };
        if context.spec.count_by.is_some() {
            Box::pin(self.turn_to_totals(&mut context, walk)).await?;
        }
        Ok(context)
    }

    /// The model that the query is checked against, if any.
    #[inline]
    pub(super) fn schema_of(&self, query: &AnyQuery) -> Option<&'static Schema> {
        if query.schema.is_some() || query.ignores_model {
            return query.schema;
        }
        self.store.schemas.get(query.spec.kind.as_deref()?).copied()
    }

    /// The query with the bare keys of its statement in this handle's namespace.
    #[inline]
    pub(super) fn spec_in_namespace(&self, query: &AnyQuery) -> Result<Arc<Spec>> {
        let mut spec = query.spec.clone();
        if let Some(statement) = &query.statement
            && let Some(namespace) = &self.namespace
        {
            Arc::make_mut(&mut spec).place_bare_keys(statement, namespace)?;
        }
        Ok(spec)
    }

    /// The query with its names checked, and its operands as the declared types.
    #[inline]
    pub(super) fn spec_of(
        &self,
        query: &AnyQuery,
        schema: Option<&Schema>,
        catalogue: &Catalogue,
    ) -> Result<Arc<Spec>> {
        let mut spec = self.spec_in_namespace(query)?;
        let kind = spec.kind.as_deref().and_then(|kind| catalogue.kinds.get(kind));
        let declarations = Declarations { schema, kind };
        if query.schema.is_none() || query.statement.is_some() || query.has_unindexed_filter {
            check_names(Arc::make_mut(&mut spec), declarations)?;
            Arc::make_mut(&mut spec).convert(declarations)?;
        }
        if spec.may_test_compressed_bytes(declarations) {
            Arc::make_mut(&mut spec).match_compressed_bytes(declarations);
        }
        Ok(spec)
    }

    /// Whether the store has an index for a query now that it lacked in an earlier catalogue.
    fn has_gained_index(
        &self,
        earlier: &Catalogue,
        query: &AnyQuery,
        schema: Option<&Schema>,
        walk: Walk,
    ) -> Result<bool> {
        let is_served =
            |catalogue| self.coverage_by(catalogue, query, schema, walk) != Coverage::Lacking;
        let latest = self.store.backend.catalogue()?;
        Ok(!is_served(earlier) && is_served(&latest))
    }

    fn coverage_by(
        &self,
        catalogue: &Catalogue,
        query: &AnyQuery,
        schema: Option<&Schema>,
        walk: Walk,
    ) -> Coverage {
        let Some(name) = query.spec.kind.as_deref() else { return Coverage::Lacking };
        let Some(kind) = catalogue.kinds.get(name).filter(|kind| kind.pruning.is_none()) else {
            return Coverage::Lacking;
        };
        let Ok(spec) = self.spec_of(query, schema, catalogue) else { return Coverage::Lacking };
        if spec.count_by.is_some() {
            let is_served = aggregate_for_groups(&spec, schema, catalogue).is_ok();
            return if is_served { Coverage::OneRange } else { Coverage::Lacking };
        }
        let indexes = self.store.usable_indexes(name, catalogue, self.uses_any_index);
        let Ok(plan) = Plan::new(&spec, &indexes, walk) else { return Coverage::Lacking };
        if !plan.is_served_by(Declarations { schema, kind: Some(kind) }) {
            return Coverage::Lacking;
        }
        let ranges: usize = plan.branches.iter().map(|branch| branch.reads.len()).sum();
        if ranges <= 1 && query.window.offset == 0 {
            Coverage::OneRange
        } else {
            Coverage::SeveralReads
        }
    }

    /// A query runs in its ancestor's namespace, or else in the handle's.
    pub(super) fn namespace_of(&self, spec: &Spec) -> Result<Buffer> {
        let namespace = match &spec.ancestor {
            Some(ancestor) => {
                ancestor.check_as_value()?;
                self.check_reaches(ancestor)?;
                Buffer::from_slice(ancestor.namespace_prefix())
            }
            None => namespace_prefix(self.namespace_name()),
        };
        let is_foreign_key = |operand: &Literal| {
            operand.get().ty() == Type::Key && !operand.get().payload().starts_with(&namespace)
        };
        let mut has_foreign_key = false;
        for condition in &spec.conditions {
            condition.each_test(&mut |name, test| {
                has_foreign_key |= name == KEY && test.operands().iter().any(is_foreign_key);
            });
        }
        if has_foreign_key {
            let message = "`__key__` is compared with a key of another namespace than the query's";
            return Err(Error::invalid(message));
        }
        Ok(namespace)
    }
}

/// Notes which tests have no index and, for a kind that has a model, refuses the names that would
/// otherwise just match nothing.
fn check_names(spec: &mut Spec, declarations: Declarations<'_>) -> Result<()> {
    let is_indexed = |name: &str| match declarations.get(name) {
        Some(declared) => declared.indexed,
        // Dynamic writes may have indexed it.
        None => name == KEY || declarations.built_in(name).is_some(),
    };
    let Some(kind) = declarations.kind.filter(|kind| !kind.properties.is_empty()) else {
        // Only a model makes a property searchable.
        spec.check_indexed(|name| match searched_property(name) {
            Some(_) => check_indexed(spec.kind.as_deref().unwrap_or_default(), name, &[]),
            None => Ok(()),
        })?;
        if declarations.kind.is_some() {
            spec.note_unindexed(|name| !is_indexed(name));
        }
        return Ok(());
    };
    spec.note_unindexed(|name| declarations.get(name).is_some_and(|declared| !declared.indexed));
    spec.check_indexed(|name| {
        if is_indexed(name) {
            return Ok(());
        }
        let known: Vec<_> =
            kind.properties.keys().map(|name| (name.as_str(), is_indexed(name))).collect();
        check_indexed(spec.kind.as_deref().unwrap_or_default(), name, &known)
    })
}
