//! Gathers what a query runs against, and refuses one that reaches beyond its handle.

use std::sync::Arc;

use super::AnyQuery;
use crate::catalogue::{Catalogue, Declarations, Schema};
use crate::database::handle::Database;
use crate::exec::Context;
use crate::planning::{Plan, Spec, Walk, check_indexed};
use crate::values::{Buffer, Error, KEY, Literal, Result, Type, is_reserved, namespace_prefix};

impl Database {
    pub(super) async fn prepare(&self, query: &AnyQuery, walk: Walk) -> Result<Context> {
        let store = &*self.store;
        if let Some(mistake) = &query.mistake {
            return Err(mistake.clone());
        }
        let kind = query.spec.kind.as_deref().unwrap_or_default();
        if is_reserved(kind) {
            return Err(Error::invalid(
                "a kind of the form `__x__` is reserved, and cannot be queried",
            ));
        }
        let schema = match query.schema {
            Some(schema) => store.check_model(schema).map(|()| Some(schema))?,
            None => store.schemas.get(kind).copied(),
        };
        if let Some(provider) = &store.index_provider
            && provider.covers(kind)
            && !self.is_read_only
        {
            // A mistake in the query is reported below, by the latest catalogue.
            if let Ok(spec) = self.spec_of(query, schema, &*store.backend.catalogue()?) {
                provider.provide(store, &spec, walk).await?;
            }
            if let Some(pending) = &self.pending
                && pending.catalogue.epoch < store.backend.epoch()
            {
                return Err(pending.mark_stale());
            }
        }

        let deadline = store.deadline();
        let view = self.view(&deadline).await?;
        let mut catalogue = view.catalogue();
        if store.capabilities.is_shared && !self.is_served_by(&catalogue, query, schema, walk) {
            catalogue = deadline.read(store.backend.latest_catalogue()).await?;
        }
        let spec = self.spec_of(query, schema, &catalogue)?;
        let namespace = self.namespace_of(&spec)?;
        let pending = match &self.pending {
            Some(pending) => pending.note_query(spec.ancestor.as_ref(), &deadline).await?,
            None => Vec::new(),
        };
        let indexes = store.usable_indexes(kind, &catalogue);
        let mut expiry = store.expiry(&catalogue, spec.kind.as_deref());
        if let Some(expiry) = &mut expiry {
            expiry.listener = self.expiry_listener();
        }
        Ok(Context {
            capabilities: store.capabilities,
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
        })
    }

    /// The query with its names checked, and its operands as the declared types.
    #[inline]
    fn spec_of(
        &self,
        query: &AnyQuery,
        schema: Option<&Schema>,
        catalogue: &Catalogue,
    ) -> Result<Arc<Spec>> {
        let mut spec = query.spec.clone();
        if let Some(statement) = &query.statement
            && let Some(namespace) = &self.namespace
        {
            Arc::make_mut(&mut spec).place_bare_keys(statement, namespace)?;
        }
        if query.schema.is_none() || query.statement.is_some() || query.has_unindexed_filter {
            let kind = spec.kind.as_deref().and_then(|kind| catalogue.kinds.get(kind));
            let declarations = Declarations { schema, kind };
            check_names(Arc::make_mut(&mut spec), declarations)?;
            Arc::make_mut(&mut spec).convert(declarations)?;
        }
        Ok(spec)
    }

    /// Whether a catalogue serves the query with all that it needs. If not, a later one may: another
    /// process can have added a kind or a property, or finished an index.
    fn is_served_by(
        &self,
        catalogue: &Catalogue,
        query: &AnyQuery,
        schema: Option<&Schema>,
        walk: Walk,
    ) -> bool {
        let Some(name) = query.spec.kind.as_deref() else { return false };
        let Some(kind) = catalogue.kinds.get(name).filter(|kind| kind.pruning.is_none()) else {
            return false;
        };
        let Ok(spec) = self.spec_of(query, schema, catalogue) else { return false };
        let indexes = self.store.usable_indexes(name, catalogue);
        let Ok(plan) = Plan::new(&spec, &indexes, walk) else { return false };
        plan.is_served_by(Declarations { schema, kind: Some(kind) })
    }

    /// A query runs in its ancestor's namespace, or else in the handle's.
    fn namespace_of(&self, spec: &Spec) -> Result<Buffer> {
        let namespace = match &spec.ancestor {
            Some(ancestor) => {
                self.admit(ancestor)?;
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
