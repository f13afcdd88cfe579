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
            provider.provide(store, &query.spec, walk).await?;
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
        if query.schema.is_none() || query.statement.is_some() {
            let kind = spec.kind.as_deref().and_then(|kind| catalogue.kinds.get(kind));
            let declarations = Declarations { schema, kind };
            check_names(&spec, declarations)?;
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

/// Each property that the query filters, sorts or projects by.
fn property_names(spec: &Spec) -> Vec<&str> {
    let mut names = Vec::new();
    for condition in &spec.conditions {
        condition.each_test(&mut |name, _| names.push(name));
    }
    names.extend(spec.sorts.iter().map(|sort| &*sort.name));
    names.extend(spec.projection.iter().map(|name| &**name));
    names.retain(|name| *name != KEY);
    names
}

/// For a kind that has a model, refuses the names that would otherwise just match nothing.
pub(crate) fn check_names(spec: &Spec, declarations: Declarations<'_>) -> Result<()> {
    let Some(kind) = declarations.kind.filter(|kind| !kind.properties.is_empty()) else {
        return Ok(());
    };
    let is_usable = |name: &str| match declarations.get(name) {
        Some(declared) => declared.indexed,
        // Dynamic writes may have indexed it.
        None => declarations.built_in(name).is_some(),
    };
    let Some(name) = property_names(spec).into_iter().find(|name| !is_usable(name)) else {
        return Ok(());
    };
    let known: Vec<_> =
        kind.properties.keys().map(|name| (name.as_str(), is_usable(name))).collect();
    check_indexed(spec.kind.as_deref().unwrap_or_default(), name, &known)
}
