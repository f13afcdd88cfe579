//! Deleting many entities in bounded memory: a query's results, a subtree, and the expired.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use tracing::{Instrument, debug_span};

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
        let (mut from, mut deleted) = (Vec::new(), 0);
        let scan = async |start: &[u8], end: &[u8], limit| {
            let view = self.store.backend.view().await?;
            view.scan(Scan { index, direction, start, end, limit, ancestor: None, entities: false })
                .await
        };
        // The first entry from here on says which namespace is next.
        while let Some(first) = scan(&from, &after(&[]), 1).await?.rows.first() {
            let namespace = EntryParts::new(&first.entry, direction).scope;
            let (mut start, end) =
                ([namespace, &now[..1]].concat(), after(&[namespace, &now].concat()));
            while let rows @ [.., last] = &scan(&start, &end, BATCH).await?.rows[..] {
                let key = |row: &crate::backend::Row| {
                    AnyKey::from_bytes(
                        EntryParts::new(&row.entry, direction).key.unwrap_or_default(),
                    )
                };
                let keys: BTreeSet<_> = rows.iter().map(key).collect::<Result<_>>()?;
                let keys = Vec::from_iter(keys);
                let stored = self.get_stored(&keys).await?;
                let entities =
                    keys.into_iter().zip(stored).filter_map(|(key, stored)| Some((key, stored?)));
                let expired = entities
                    .filter(|(key, it)| expiry.has_passed(key, it))
                    .map(|(key, it)| Ok((key, it.version())));
                deleted += self
                    .delete_unchanged(futures_util::stream::iter(Vec::from_iter(expired)))
                    .await?;
                start = [&last.entry, &[0][..]].concat();
            }
            from = after(namespace);
        }
        Ok(deleted)
    }
}
