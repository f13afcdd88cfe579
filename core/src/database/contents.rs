//! What a store holds: its namespaces, its kinds, and every entity.

use std::collections::BTreeSet;

use async_stream::try_stream;
use futures_util::stream::{BoxStream, StreamExt};

use super::handle::Database;
use super::scan::EntityScan;
use crate::backend::{Scan, after};
use crate::catalogue::live;
use crate::database::{AnyQuery, Output};
use crate::values::{AnyKey, Result, Stored};

impl Database {
    /// The kinds that have entities in this handle's namespace, in order.
    pub async fn kinds(&self) -> Result<Vec<String>> {
        if self.is_in_transaction() {
            // Only a query without a kind conflicts with the first entity of a new one.
            self.count(&AnyQuery::kindless().limit(1)).await?;
        }
        let catalogue = self.store.latest_catalogue().await?;
        let mut kinds = Vec::new();
        for (name, _) in catalogue.user_kinds() {
            if self.count(&AnyQuery::new(name).limit(1)).await? > 0 {
                kinds.push(name.to_owned());
            }
        }
        Ok(kinds)
    }

    /// The first `limit` namespaces that this handle reaches and that have entities, in order. The
    /// default one is the empty name. One that has just lost its last entity may still be listed.
    /// It reads outside any transaction.
    pub async fn namespaces(&self, limit: usize) -> Result<Vec<String>> {
        if let Some(own) = &self.namespace {
            return Ok(std::iter::once(own.to_string()).take(limit).collect());
        }
        let view = self.store.latest_view().await?;
        let mut namespaces = BTreeSet::new();
        for (_, kind) in view.catalogue().user_kinds() {
            // Each scan reads one key, and the next starts past that key's namespace.
            let mut from = Vec::new();
            for _ in 0..limit {
                let rows = view.scan(Scan::first(kind.keys(), &from)).await?;
                let Some(row) = rows.iter().next() else { break };
                let key = AnyKey::from_stored(row.entry);
                from = after(key.namespace_prefix());
                namespaces.insert(key.namespace().into_owned());
            }
        }
        Ok(namespaces.into_iter().take(limit).collect())
    }

    /// Every entity that this handle reaches, kind by kind.
    pub(crate) fn export(&self) -> BoxStream<'static, Result<(AnyKey, Stored)>> {
        if self.namespace.is_some() {
            let output =
                Output::of_entity(|_, found| Ok((found.key(), found.stored()?.to_shared())));
            return self.stream_as(AnyQuery::kindless(), output);
        }
        let store = self.store.clone();
        let entities = try_stream! {
            let view = store.latest_view().await?;
            let catalogue = view.catalogue();
            let expiry = store.expiry(&catalogue, None);
            let kinds: Vec<_> = catalogue.user_kinds().map(|(_, kind)| kind.keys()).collect();
            for keys in kinds {
                let mut scan = EntityScan::new(view.clone(), keys);
                while let Some(entities) = scan.next().await? {
                    for (key, stored) in entities {
                        if let Some(stored) = live(expiry.as_ref(), &key, Some(stored)) {
                            yield (key, stored);
                        }
                    }
                }
            }
        };
        entities.boxed()
    }
}
