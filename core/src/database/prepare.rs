//! Gathers what a query runs against, and refuses one that reaches beyond its handle.

use std::sync::Arc;

use super::handle::{Handle, Store};
use crate::catalogue::{Catalogue, Declarations, IndexClass, IndexState, Schema};
use crate::exec::Context;
use crate::planning::{Plan, Spec, Walk, check_indexed};
use crate::typed::Request;
use crate::values::{Buffer, Error, IndexDefinition, KEY, Result, Type, namespace_prefix};

impl Handle {
    pub(crate) async fn prepare(&self, request: &Request, walk: Walk) -> Result<Context> {
        let store = &*self.store;
        if let Some(mistake) = &request.mistake {
            return Err(mistake.clone());
        }
        let kind = request.spec.kind.as_deref().unwrap_or_default();
        let schema = match request.schema {
            Some(schema) => store.check_model(schema).map(|()| Some(schema))?,
            None => store.schemas.get(kind).copied(),
        };
        let builds_on_demand = !self.is_read_only
            && (store.settings.development
                || store.test_indexes.iter().any(|index| index.kind == kind));
        if builds_on_demand {
            Box::pin(self.provide_indexes(&request.spec, walk)).await?;
            if let Some(pending) = &self.pending
                && pending.catalogue.epoch < store.backend.epoch()
            {
                return Err(pending.retry_with_new_catalogue());
            }
        }

        let deadline = store.deadline();
        let view = self.view(&deadline).await?;
        let mut catalogue = view.catalogue();
        if store.capabilities.is_shared && !self.is_served_by(&catalogue, request, schema, walk) {
            catalogue = deadline.read(store.backend.latest_catalogue()).await?;
        }
        let spec = self.spec_of(request, schema, &catalogue)?;
        let namespace = self.namespace_of(&spec)?;
        let pending = match &self.pending {
            Some(pending) => pending.note_query(spec.ancestor.as_ref(), &deadline).await?,
            None => Vec::new(),
        };
        let indexes = store.usable_indexes(kind, &catalogue);
        let expiry = store.expiry(&catalogue, spec.kind.as_deref());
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
        request: &Request,
        schema: Option<&Schema>,
        catalogue: &Catalogue,
    ) -> Result<Arc<Spec>> {
        let mut spec = request.spec.clone();
        if let Some(statement) = &request.statement
            && let Some(namespace) = &self.namespace
        {
            Arc::make_mut(&mut spec).place_bare_keys(statement, namespace)?;
        }
        if request.schema.is_none() || request.statement.is_some() {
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
        request: &Request,
        schema: Option<&Schema>,
        walk: Walk,
    ) -> bool {
        let Some(name) = request.spec.kind.as_deref() else { return false };
        let Some(kind) = catalogue.kinds.get(name).filter(|kind| kind.pruning.is_none()) else {
            return false;
        };
        let Ok(spec) = self.spec_of(request, schema, catalogue) else { return false };
        let indexes = self.store.usable_indexes(name, catalogue);
        let Ok(plan) = Plan::new(&spec, &indexes, walk) else { return false };
        plan.is_served_by(Declarations { schema, kind: Some(kind) })
    }

    /// A query runs in its ancestor's namespace, or else in the handle's.
    fn namespace_of(&self, spec: &Spec) -> Result<Buffer> {
        let namespace = match &spec.ancestor {
            Some(ancestor) => {
                self.admit(ancestor).map(|()| Buffer::from_slice(ancestor.namespace_prefix()))?
            }
            None => namespace_prefix(self.namespace_name()),
        };
        let mut is_foreign = false;
        for condition in &spec.conditions {
            condition.each_test(&mut |name, test| {
                let keys =
                    test.operands().iter().map(|key| key.get()).filter(|it| it.ty() == Type::Key);
                is_foreign |= name == KEY
                    && !keys.into_iter().all(|key| key.payload().starts_with(&namespace));
            });
        }
        if is_foreign {
            return Err(Error::invalid(
                "`__key__` is compared with a key of another namespace than the query's",
            ));
        }
        Ok(namespace)
    }

    /// Builds the indexes that the query lacks, if they may be built on demand.
    async fn provide_indexes(&self, spec: &Spec, walk: Walk) -> Result<()> {
        let store = &*self.store;
        let kind = spec.kind.as_deref().unwrap_or_default();
        loop {
            let catalogue = store.backend.catalogue()?;
            let usable = store.usable_indexes(kind, &catalogue);
            let Some(missing) =
                spec.check(&usable, walk).err().and_then(|it| it.missing_index().cloned())
            else {
                return Ok(());
            };
            let for_tests =
                store.test_indexes.iter().filter(|it| it.kind == kind && !usable.contains(it));
            let mut added: Vec<_> = for_tests.cloned().collect();
            if spec.check(&[&*usable, &added].concat(), walk).is_err() {
                if !store.settings.development {
                    return Ok(());
                }
                check_names(spec, store.declarations(kind, &catalogue))?;
                let _alone = store.building.lock().await;
                store.manifest.record(&missing)?;
                added = vec![missing];
            }
            store.add_indexes(&added).await?;
            let mut indexes = store.indexes.write();
            let usable = indexes.entry(kind.to_owned()).or_default();
            *usable = [&**usable, &added].concat().into();
        }
    }
}

impl Store {
    fn usable_indexes(&self, kind: &str, catalogue: &Catalogue) -> Arc<[IndexDefinition]> {
        if !self.manifest.follows_store {
            return self.indexes.read().get(kind).cloned().unwrap_or_default();
        }
        let indexes = catalogue.kinds.get(kind).into_iter().flat_map(|kind| &kind.indexes);
        let ready = indexes
            .filter(|it| it.state == IndexState::Ready && it.at.class != IndexClass::BuiltIn);
        ready.map(|index| index.definition(kind)).collect()
    }
}

/// Calls `visit` with each property that the query filters, sorts or projects by.
fn each_name<'a>(spec: &'a Spec, mut visit: impl FnMut(&'a str)) {
    let mut visit = |name: &'a str| {
        if name != KEY {
            visit(name);
        }
    };
    spec.conditions.iter().for_each(|condition| condition.each_test(&mut |name, _| visit(name)));
    spec.sorts.iter().map(|sort| &sort.name).chain(&spec.projection).for_each(|name| visit(name));
}

/// For a kind that has a model, refuses the names that would otherwise just match nothing.
fn check_names(spec: &Spec, declarations: Declarations<'_>) -> Result<()> {
    let Some(kind) = declarations.kind.filter(|kind| !kind.properties.is_empty()) else {
        return Ok(());
    };
    let indexed = |name: &str| declarations.get(name).is_some_and(|declared| declared.indexed);
    let mut unusable = None;
    each_name(spec, |name| {
        if !indexed(name)
            && (declarations.get(name).is_some() || declarations.built_in(name).is_none())
        {
            unusable.get_or_insert(name);
        }
    });
    let Some(name) = unusable else { return Ok(()) };
    let known: Vec<_> = kind.properties.keys().map(|name| (name.as_str(), indexed(name))).collect();
    check_indexed(spec.kind.as_deref().unwrap_or_default(), name, &known)
}
