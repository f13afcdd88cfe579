//! Opening a store: making its catalogue cover the program's models and indexes.

use std::sync::Arc;

use foldhash::HashMap;
use tracing::Instrument;

use super::indexes::EntityScan;
use super::{Datastore, Handle, Manifest, Settings, Store};
use crate::backend::{Backend, Catalogue, Declarations, IndexClass, IndexState};
use crate::error::{Error, ErrorKind, Result};
use crate::manifest::{Column, Direction, IndexDefinition};
use crate::model::{Declaration, Schema};

impl Datastore {
    /// Opens a store on any backend. `kinstore::open` does so for those that have a URL.
    ///
    /// It declares the manifest's models, adds its indexes, and returns once they are built. It
    /// removes nothing but expired entities. It fails, with nothing changed, if a model could not read an
    /// entity that is stored.
    pub async fn open(
        backend: Arc<dyn Backend>,
        manifest: Manifest,
        settings: Settings,
    ) -> Result<Self> {
        let resolved = manifest.resolve()?;
        let seed = settings.seed.map_or_else(getrandom::u64, Ok).map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("the system gives no random numbers: {error}"),
            )
        })?;
        let mut indexes = HashMap::<String, Vec<_>>::default();
        for index in &resolved.indexes {
            indexes.entry(index.kind.clone()).or_default().push(index.clone());
        }
        let indexes: HashMap<_, _> =
            indexes.into_iter().map(|(kind, all)| (kind, all.into())).collect();
        let mut catalogue = (*backend.catalogue()?).clone();
        resolved.schemas.values().for_each(|schema| catalogue.declare_expiry(schema));
        let expiring =
            catalogue.kinds.into_iter().filter_map(|(name, kind)| Some((name, kind.expires?)));
        let store = Store {
            expiring: Arc::new(expiring.collect()),
            backend,
            manifest,
            schemas: resolved.schemas,
            indexes: indexes.into(),
            test_indexes: resolved.test_indexes,
            settings,
            random: fastrand::Rng::with_seed(seed).into(),
            turns: Default::default(),
            building: Default::default(),
        };
        let db = Self(Handle { store: Arc::new(store), namespace: None, pending: None });
        db.widen(&resolved.indexes).instrument(tracing::debug_span!("open")).await?;
        Ok(db)
    }

    async fn widen(&self, indexes: &[IndexDefinition]) -> Result<()> {
        let mut schemas: Vec<_> = self.store.schemas.values().copied().collect();
        schemas.sort_unstable_by_key(|schema| schema.kind);
        for schema in &schemas {
            self.check_stored_entities(schema).await?;
        }
        self.store.add_indexes(&schemas, indexes).await?;
        // Each is finished or removed, even if an earlier one failed.
        let mut outcome = Ok(());
        for schema in &schemas {
            outcome = outcome.and(self.build_uniques(schema).await);
        }
        outcome
    }

    /// Reads a kind's entities, if its model asks more of them than the catalogue vouches for.
    async fn check_stored_entities(&self, schema: &Schema) -> Result<()> {
        let catalogue = self.store.backend.catalogue()?;
        let Some(kind) = catalogue.kinds.get(schema.kind) else { return Ok(()) };
        let is_vouched_for = |name: &str, own: &Declaration| {
            kind.properties.get(name).is_some_and(|stored| own.accepts_all_of(stored))
        };
        let doubtful: Vec<_> =
            schema.properties.iter().filter(|(name, own)| !is_vouched_for(name, own)).collect();
        // What has expired must neither come back under a new rule, nor stand in the model's way.
        if let Some(property) = &kind.expires
            && (!doubtful.is_empty() || self.store.expiring.get(schema.kind) != Some(property))
        {
            self.sweep_kind(schema.kind, property).await?;
        }
        if doubtful.is_empty() {
            return Ok(());
        }
        let mut scan = EntityScan::new(self.store.backend.view().await?, kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                for (name, own) in &doubtful {
                    own.check(name, stored.record()).map_err(|problem| {
                        let message = format!(
                            "`{}` cannot read this entity: {problem}. Give the \
                             field a type that reads it (an `Option` or a `default` reads a missing one), store \
                             the field under a new name with `#[model(rename = ..)]`, or rewrite the \
                             entities first",
                            schema.type_name
                        );
                        Error::new(ErrorKind::Incompatible, message).with_key(&key)
                    })?;
                }
            }
        }
        Ok(())
    }
}

impl Catalogue {
    /// A model that does not have the property at all leaves the kind's expiry as it is.
    fn declare_expiry(&mut self, schema: &Schema) {
        let kind = self.add_kind(schema.kind);
        kind.expires.take_if(|name| schema.declaration(name).is_some());
        kind.expires = schema.expires.map(str::to_owned).or(kind.expires.take());
    }

    /// Declares a model's properties, and adds the indexes that follow from that in `state`.
    pub(super) fn declare(&mut self, schema: &Schema, state: IndexState) {
        self.declare_expiry(schema);
        let kind = self.add_kind(schema.kind);
        for (name, stored) in &mut kind.properties {
            // This program will create entities without it.
            stored.may_be_missing |= schema.declaration(name).is_none();
        }
        for (name, own) in &schema.properties {
            let stored = kind.properties.entry(name.clone()).or_insert_with(|| own.clone());
            *stored = Declaration { indexed: own.indexed || stored.indexed, ..own.clone() };
        }
        // A property that is now read differently needs each of its indexes anew.
        let declarations = Declarations { schema: None, kind: Some(kind) };
        let built_in = kind
            .properties
            .keys()
            .map(|name| (false, vec![Column::new(name.clone(), Direction::Ascending)]));
        let existing = kind.indexes.iter().map(|index| {
            (index.at.class == IndexClass::Ancestor, index.definition(schema.kind).properties)
        });
        let wanted: Vec<_> =
            built_in.chain(existing).filter(|(_, it)| declarations.allow(it)).collect();
        for (ancestor, columns) in wanted {
            self.add_index(schema.kind, ancestor, &columns, state);
        }
        for (within_parent, names) in &schema.uniques {
            self.add_unique(schema.kind, *within_parent, names, state);
        }
    }
}
