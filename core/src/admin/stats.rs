//! How large each kind and each index is.
//!
//! It reads the entities, and works out their entries. So the figures are the same on every
//! backend, and leave out what a backend adds or compresses.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use crate::backend::View;
use crate::catalogue::{IndexClass, IndexRef, IndexState, Kind};
use crate::database::{Database, EntityScan, Store, Work};
use crate::index::Entries;
use crate::values::{IndexDefinition, Result, is_reserved};

/// The size of one kind, over all namespaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KindStats {
    /// Its name. One of the form `__x__` is the store's own.
    pub kind: String,
    /// How many entities it has, counting expired ones that are not swept yet.
    pub entities: u64,
    /// Their size, with their keys.
    pub bytes: u64,
    /// Its indexes, oldest first.
    pub indexes: Vec<IndexStats>,
}

/// The size of one index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexStats {
    /// Its kind and properties.
    pub definition: IndexDefinition,
    /// Whether it is a built-in index, which each indexed property has.
    pub built_in: bool,
    /// Whether it is being built, serves queries or is being dropped.
    pub state: IndexState,
    /// How many entries it has, once it is built.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
    /// Whether a query has read it since this program opened the store.
    pub is_used: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    count: u64,
    bytes: u64,
}

impl Size {
    fn add(&mut self, bytes: usize) {
        self.count += 1;
        self.bytes += bytes as u64;
    }
}

/// See [`Datastore::stats`](crate::Datastore::stats).
pub(crate) async fn stats(db: &Database) -> Result<Vec<KindStats>> {
    db.check_reads_whole_store()?;
    let view = db.store.latest_view().await?;
    let mut all = Vec::new();
    for (name, kind) in &view.catalogue().kinds {
        let stats = measure(&db.store, &view, name, kind).await?;
        if stats.entities > 0 || !is_reserved(name) {
            all.push(stats);
        }
    }
    all.sort_by_key(|stats| is_reserved(&stats.kind));
    Ok(all)
}

async fn measure(
    store: &Store,
    view: &Arc<dyn View>,
    name: &str,
    kind: &Kind,
) -> Result<KindStats> {
    let total = store.total_to_report(&**view, kind).await?;
    let mut entities = Size::default();
    let mut by_index = HashMap::<IndexRef, Size>::default();
    let mut scan = EntityScan::new(view.clone(), kind.keys());
    while let Some(batch) = scan.next_for_commit().await? {
        for (key, stored) in batch {
            entities.add(key.as_bytes().len() + stored.as_bytes().len());
            let entries = Entries::existing(&key, &stored, &kind.indexes, |_| true);
            for entry in entries.map_err(|error| error.with_key(&key))?.iter() {
                by_index.entry(entry.index).or_default().add(entry.bytes.len());
            }
        }
        store.report(Work::Measuring, name, entities.count, total);
    }
    let indexes = kind.indexes.iter().map(|index| {
        let Size { count: entries, bytes } =
            by_index.get(&index.reference).copied().unwrap_or_default();
        IndexStats {
            definition: index.definition(name),
            built_in: index.reference.class == IndexClass::BuiltIn,
            state: index.state,
            entries,
            bytes,
            is_used: store.used_indexes.contains(index.reference),
        }
    });
    Ok(KindStats {
        kind: name.to_owned(),
        entities: entities.count,
        bytes: entities.bytes,
        indexes: indexes.collect(),
    })
}
