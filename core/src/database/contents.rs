//! Which namespaces and kinds a store has entities in.

use std::collections::BTreeSet;

use super::handle::Datastore;
use crate::backend::{Scan, after};
use crate::values::{AnyKey, Dynamic, Result};

impl Datastore {
    /// The kinds that have entities in this handle's namespace, in order.
    pub async fn kinds(&self) -> Result<Vec<String>> {
        let (catalogue, mut kinds) = (self.store.latest_catalogue().await?, Vec::new());
        for (name, _) in catalogue.user_kinds() {
            if Dynamic::query(name.to_owned()).keys_only().first(self).await?.is_some() {
                kinds.push(name.to_owned());
            }
        }
        Ok(kinds)
    }

    /// The first `limit` namespaces that this handle reaches and that have entities, in order. The
    /// default one is the empty name. One that has just lost its last entity may still be listed.
    pub async fn namespaces(&self, limit: usize) -> Result<Vec<String>> {
        if let Some(own) = &self.namespace {
            return Ok(std::iter::once(own.to_string()).take(limit).collect());
        }
        let (catalogue, view) =
            (self.store.latest_catalogue().await?, self.store.backend.view().await?);
        let mut namespaces = BTreeSet::new();
        for (_, kind) in catalogue.user_kinds() {
            let mut from = Vec::new();
            for _ in 0..limit {
                let next = view.scan(Scan::first(kind.keys(), &from)).await?;
                let Some(key) = next.iter().next().map(|row| AnyKey::from_stored(row.entry)) else {
                    break;
                };
                from = after(key.namespace_prefix());
                namespaces.insert(key.namespace().into_owned());
            }
        }
        Ok(namespaces.into_iter().take(limit).collect())
    }
}
