//! Changing the catalogue, and building the indexes that it gains.
//!
//! A new index first takes every write. Each entity is then sent through the ordinary commit path
//! to be given its entries, and only after that does the index serve. A build that is cut short
//! starts again at the next `open`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::Instrument;

use super::{Datastore, Store};
use crate::backend::{
    Action, Catalogue, Declarations, Expect, IndexRef, IndexState, Mutation, Row, Scan, Stored,
    View,
};
use crate::error::{ErrorKind, Result};
use crate::key::AnyKey;
use crate::manifest::{Direction, IndexDefinition, check_indexed};
use crate::model::Schema;

impl Datastore {
    /// Adds composite indexes to the store, and returns once they are built. Queries still use
    /// only those of the manifest, unless that is [the store's](super::Manifest::of_store).
    pub async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        self.whole_store()?;
        self.store.add_indexes(&[], indexes).await
    }
}

impl Store {
    /// Applies `change` to the latest catalogue, and stores the outcome if it differs.
    pub(super) async fn change_catalogue(
        &self,
        change: impl Fn(&mut Catalogue) -> Result<()>,
    ) -> Result<Arc<Catalogue>> {
        loop {
            let current = self.backend.catalogue()?;
            let mut next = (*current).clone();
            change(&mut next)?;
            if next == *current {
                return Ok(current);
            }
            next.check_size()?;
            next.epoch += 1;
            match self.backend.replace_catalogue(next).await {
                Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                _ => {}
            }
        }
    }

    /// Declares models and adds indexes, and builds whatever their kinds have yet to build.
    pub(super) async fn add_indexes(
        &self,
        schemas: &[&Schema],
        indexes: &[IndexDefinition],
    ) -> Result<()> {
        let _alone = self.building.lock().await;
        let before = self.backend.catalogue()?;
        let widen = |catalogue: &mut Catalogue| {
            let known: BTreeSet<_> = catalogue.kinds.keys().cloned().collect();
            // A kind that the store does not know has no entities to index.
            let state = |kind: &str| {
                if known.contains(kind) { IndexState::Building } else { IndexState::Ready }
            };
            schemas.iter().for_each(|schema| catalogue.declare(schema, state(schema.kind)));
            for index in indexes.iter().filter(|index| !index.is_redundant()) {
                check_declared(catalogue, index)?;
                catalogue.add_index(
                    &index.kind,
                    index.ancestor,
                    index.columns(),
                    state(&index.kind),
                );
            }
            Ok(())
        };
        self.change_catalogue(widen).await?;
        let kinds =
            schemas.iter().map(|schema| schema.kind).chain(indexes.iter().map(|it| &*it.kind));
        for kind in kinds.collect::<BTreeSet<_>>() {
            self.build(kind, &before)
                .instrument(tracing::debug_span!("build_indexes", kind))
                .await?;
        }
        Ok(())
    }

    /// Builds a kind's unfinished indexes. If an entity cannot be indexed, the kind goes back to
    /// how it was `before`, so that the program that wrote the entity goes on working.
    async fn build(&self, name: &str, before: &Catalogue) -> Result<()> {
        let catalogue = self.backend.catalogue()?;
        let Some(kind) = catalogue.kinds.get(name) else { return Ok(()) };
        let building = kind.indexes.iter().filter(|index| index.state == IndexState::Building);
        let building: Vec<_> = building.map(|index| index.at).collect();
        if building.is_empty() {
            return Ok(());
        }
        self.backend.begin_build(name).await?;
        let outcome = self.reindex(kind.keys()).await;
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid) {
            return outcome;
        }
        let finish = |catalogue: &mut Catalogue| {
            let kind = catalogue.add_kind(name);
            if outcome.is_ok() {
                let built = kind.indexes.iter_mut().filter(|index| building.contains(&index.at));
                built.for_each(|index| index.state = IndexState::Ready);
            } else {
                kind.indexes
                    .retain(|it| it.state == IndexState::Ready || !building.contains(&it.at));
                if let Some(earlier) = before.kinds.get(name) {
                    kind.properties.clone_from(&earlier.properties);
                }
            }
            Ok(())
        };
        self.change_catalogue(finish).await?;
        outcome.map_err(|error| {
            error.within("this entity cannot be indexed, so the new indexes were not added")
        })
    }

    pub(super) async fn reindex(&self, keys: IndexRef) -> Result<()> {
        let mut scan = IndexScan::new(keys, Direction::Ascending, false);
        // A view for each batch, so that no snapshot is held for the whole build. What is written
        // meanwhile gets its entries from its own write.
        while let Some(rows) = scan.next(&*self.backend.view().await?).await? {
            let reindex = |row: &Row| {
                Mutation::new(AnyKey::from_stored(&row.entry), Expect::Anything, Action::Reindex)
            };
            for outcome in self.backend.write(rows.iter().map(reindex).collect()).await? {
                outcome?;
            }
        }
        Ok(())
    }
}

/// Refuses an index on a property that is declared as unindexed.
fn check_declared(catalogue: &Catalogue, index: &IndexDefinition) -> Result<()> {
    let declarations = Declarations { schema: None, kind: catalogue.kinds.get(&index.kind) };
    let unindexed =
        index.properties.iter().find(|it| !declarations.allow(std::slice::from_ref(it)));
    unindexed
        .map_or(Ok(()), |column| check_indexed(&index.kind, &column.name, &[(&column.name, false)]))
}

/// Reads a whole index, across namespaces, a batch at a time.
pub(super) struct IndexScan {
    index: IndexRef,
    direction: Direction,
    entities: bool,
    from: Option<Vec<u8>>,
}

impl IndexScan {
    pub(super) fn new(index: IndexRef, direction: Direction, entities: bool) -> Self {
        Self { index, direction, entities, from: Some(Vec::new()) }
    }

    pub(super) async fn next(&mut self, view: &dyn View) -> Result<Option<Vec<Row>>> {
        let Some(start) = self.from.take() else { return Ok(None) };
        let Self { index, direction, entities, .. } = *self;
        let scan = Scan {
            index,
            direction,
            start: &start,
            end: &[0xff],
            limit: if entities { 128 } else { 1_000 },
            ancestor: None,
            entities,
        };
        let found = view.scan(scan).await?;
        self.from =
            found.rows.last().filter(|_| found.more).map(|last| [&*last.entry, &[0]].concat());
        Ok(Some(found.rows.clone()))
    }
}

/// Reads every entity of a kind, across namespaces, a batch at a time.
pub(super) struct EntityScan {
    view: Arc<dyn View>,
    keys: IndexScan,
}

impl EntityScan {
    pub(super) fn new(view: Arc<dyn View>, keys: IndexRef) -> Self {
        Self { view, keys: IndexScan::new(keys, Direction::Ascending, true) }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Vec<(AnyKey, Stored)>>> {
        let Some(mut rows) = self.keys.next(&*self.view).await? else { return Ok(None) };
        rows.dedup_by(|a, b| a.entry == b.entry);
        let keys =
            rows.iter().map(|row| AnyKey::from_bytes(&row.entry)).collect::<Result<Vec<_>>>()?;
        let stored = match rows.into_iter().map(|row| row.stored.map(Some)).collect() {
            Some(carried) => carried,
            None => self.view.get_many(&keys).await?,
        };
        Ok(Some(
            keys.into_iter().zip(stored).filter_map(|(key, stored)| Some((key, stored?))).collect(),
        ))
    }
}
