//! Deleting many entities in bounded memory: a query's results, a subtree, and the expired.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use tracing::{Instrument, debug_span};

use super::scan::IndexScan;
use super::{Datastore, Handle};
use crate::backend::{Action, Declarations, EntryParts, Expect, Expiry, Mutation, Scan, after};
use crate::codec::ordered;
use crate::error::Result;
use crate::key::{AnyKey, Key};
use crate::limits::TRANSACTION_ENTITIES as BATCH;
use crate::manifest::Direction;
use crate::model::Version;
use crate::value::{Dynamic, Value, micros};

impl Handle {
    /// Deletes an entity and all of its descendants, of every kind, and returns how many that was.
    /// Outside a transaction it is not atomic.
    pub async fn delete_tree<M>(&self, root: &Key<M>) -> Result<u64> {
        let (tree, mut total) = (Dynamic::kindless().ancestor(root), 0);
        // A pass spares what is written while it runs.
        while tree.clone().limit(1).count(self).await? > 0 {
            total += tree.delete(self).await?;
        }
        Ok(total)
    }

    /// Deletes those of the entities that still have these versions, and counts them.
    pub(crate) async fn delete_unchanged(
        &self,
        found: impl Stream<Item = Result<(AnyKey, Version)>> + Unpin,
    ) -> Result<u64> {
        let (mut batches, mut deleted) = (found.try_chunks(BATCH), 0);
        while let Some(batch) = batches.try_next().await.map_err(|failure| failure.1)? {
            let delete =
                |(key, version)| Mutation::new(key, Expect::Unchanged(version), Action::Delete);
            for outcome in self.submit(batch.into_iter().map(delete).collect()).await? {
                deleted += u64::from(outcome?.is_none());
            }
        }
        Ok(deleted)
    }
}

impl Datastore {
    /// Deletes the entities that have expired, in every namespace, and returns how many. They were
    /// absent already; this frees their space, and spares queries stepping over them. It reads only
    /// the expired part of each kind's index.
    pub async fn sweep(&self) -> Result<u64> {
        self.whole_store()?;
        let (mut kinds, mut deleted) = (Vec::from_iter(&*self.store.expiring), 0);
        kinds.sort_unstable();
        for (kind, property) in kinds {
            deleted +=
                self.sweep_kind(kind, property).instrument(debug_span!("sweep", kind)).await?;
        }
        Ok(deleted)
    }

    /// Deletes the entities of a kind whose `property` is a time that has passed.
    pub(super) async fn sweep_kind(&self, kind: &str, property: &str) -> Result<u64> {
        let catalogue = self.store.backend.catalogue()?;
        let declarations = Declarations { schema: None, kind: catalogue.kinds.get(kind) };
        let Some(index) = declarations.built_in(property).map(|index| index.at) else {
            return Ok(0);
        };
        let kinds = Arc::new([(kind.to_owned(), property.to_owned())].into_iter().collect());
        let expiry = Expiry { kinds, now: micros(self.store.settings.clock.now()) };
        let direction = Direction::Ascending;
        let now = ordered::encode(Value::Timestamp(expiry.now).to_literal()?.get(), direction)?;
        let view = || self.store.backend.view();
        let (mut from, mut deleted) = (Vec::new(), 0);
        loop {
            // The first entry from here on says which namespace is next.
            let first = view().await?.scan(Scan::first(index, &from)).await?;
            let Some(first) = first.iter().next() else { return Ok(deleted) };
            let namespace = EntryParts::new(first.entry, direction).scope;
            let passed = [namespace, &now[..1]].concat()..after(&[namespace, &now].concat());
            let mut scan = IndexScan::new(index, direction, false).within(passed);
            while let Some(rows) = scan.next(&*view().await?).await? {
                let keys = rows.iter().map(|row| {
                    AnyKey::from_bytes(
                        EntryParts::new(row.entry, direction).key.unwrap_or_default(),
                    )
                });
                deleted += self.delete_expired(keys.collect::<Result<_>>()?, &expiry).await?;
            }
            from = after(namespace);
        }
    }

    async fn delete_expired(&self, keys: BTreeSet<AnyKey>, expiry: &Expiry) -> Result<u64> {
        let mut expired = Vec::new();
        for keys in Vec::from_iter(keys).chunks(128) {
            let entities = keys
                .iter()
                .zip(self.get_stored(keys).await?)
                .filter_map(|(key, it)| Some((key, it?)));
            expired.extend(
                entities
                    .filter(|(key, it)| expiry.has_passed(key, it))
                    .map(|(key, it)| Ok((key.clone(), it.version()))),
            );
        }
        self.delete_unchanged(futures_util::stream::iter(expired)).await
    }
}
