//! Reading a state's entities by key, through the cache.

use kinstore_core::backend::{IndexRef, Row, Rows, Scan, Stored};
use kinstore_core::{AnyKey, Result};

use super::pace::TimeSlice;
use super::{State, blocking, closed};
use crate::engine::Way;
use crate::rows;

/// A cache hit is so cheap that reading the clock after each would slow a batch down.
const HITS_PER_CLOCK_READ: usize = 32;
/// How many entities the cache is offered at a time.
const OFFERED_ROWS: usize = 256;

impl State {
    fn read_entity(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.read(|snapshot| rows::read_entity(snapshot, &self.catalogue, key))
    }

    /// Reads an entity on this thread, without filling the cache.
    pub(crate) fn peek(&self, key: &AnyKey) -> Result<Option<Stored>> {
        match self.shared.caches.entity(key, self.sequence) {
            Some(stored) => Ok(Some(stored)),
            None => self.read_entity(key),
        }
    }

    /// Reads an entity that is not cached.
    pub(crate) async fn load(&self, key: &AnyKey) -> Result<Option<Stored>> {
        if !self.is_slow() {
            return self.load_here(key);
        }
        let key = key.clone();
        Box::pin(self.on_pool(move |state| state.load_here(&key))).await
    }

    fn load_here(&self, key: &AnyKey) -> Result<Option<Stored>> {
        let stored = self.shared.pace.time(1, || self.read_entity(key))?;
        self.shared.upkeep.note_miss();
        // Only the latest state may fill the cache: a later commit may have changed this entity.
        if let Some(stored) = &stored
            && let Some(published) = self.shared.published.try_read()
            && published.as_ref().is_some_and(|latest| latest.state.sequence == self.sequence)
        {
            self.shared.caches.fill_entity(key, stored, self.sequence);
        }
        Ok(stored)
    }

    /// Offers the cache some of a kind's entities, from this key on, and returns them.
    pub(crate) fn offer_to_cache(&self, kind: IndexRef, start: &[u8]) -> Result<Rows> {
        let scan = Scan { limit: OFFERED_ROWS, entities: true, ..Scan::first(kind, start) };
        let rows = self.read(|snapshot| rows::read(snapshot, &scan, Way::Up))?;
        let caches = &self.shared.caches;
        for Row { entry: key, stored } in rows.iter() {
            // A commit that has not marked this key yet evicts it only after the lock is released.
            let published = self.shared.published.read();
            let is_latest = published.as_ref().ok_or_else(closed)?.state.sequence == self.sequence;
            if let Some(stored) = stored
                && (is_latest || !caches.is_written_since(kind, key, self.sequence))
            {
                caches.offer_entity(key, stored.as_bytes(), self.sequence);
            }
        }
        Ok(rows)
    }

    /// The entities of the first keys, until they come to `enough_bytes`.
    pub(super) async fn load_many(
        &self,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<Option<Stored>>> {
        let mut found = Found { entities: Vec::with_capacity(keys.len()), bytes: 0, enough_bytes };
        self.get_many_briefly(keys, &mut found)?;
        if found.next_key(keys).is_some() {
            let keys = keys.to_vec();
            found = Box::pin(self.on_pool(move |state| state.get_many_here(&keys, found))).await?;
        }
        Ok(found.entities)
    }

    /// Reads the first of the keys on this thread, for one [`TimeSlice`]. While reads are slow, it
    /// stops at the first entity that is not cached.
    fn get_many_briefly(&self, keys: &[AnyKey], found: &mut Found) -> Result<()> {
        let mut slice = TimeSlice::default();
        while let Some(key) = found.next_key(keys) {
            let rest = &keys[found.entities.len()..];
            if found.entities.len().is_multiple_of(HITS_PER_CLOCK_READ) && rest.len() > 2 {
                self.shared.caches.prefetch(&rest[..rest.len().min(HITS_PER_CLOCK_READ)]);
            }
            if let Some(stored) = self.shared.caches.entity(key, self.sequence) {
                found.push(Some(stored));
                if found.entities.len().is_multiple_of(HITS_PER_CLOCK_READ) && slice.is_over() {
                    break;
                }
            } else if self.is_slow() || slice.is_over() {
                break;
            } else {
                found.push(self.load_here(key)?);
            }
        }
        Ok(())
    }

    /// Reads the rest of the keys on this thread, however long that takes.
    fn get_many_here(&self, keys: &[AnyKey], mut found: Found) -> Result<Found> {
        while let Some(key) = found.next_key(keys) {
            match self.shared.caches.entity(key, self.sequence) {
                Some(stored) => found.push(Some(stored)),
                None => found.push(self.load_here(key)?),
            }
        }
        Ok(found)
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.this.upgrade().ok_or_else(closed)?;
        blocking(move || read(&state)).await
    }
}

/// The entities of the first keys of a batch.
struct Found {
    entities: Vec<Option<Stored>>,
    bytes: usize,
    enough_bytes: usize,
}

impl Found {
    fn push(&mut self, stored: Option<Stored>) {
        self.bytes += stored.as_ref().map_or(0, |stored| stored.as_bytes().len());
        self.entities.push(stored);
    }

    /// The key to read next, unless all have been read or there are enough bytes.
    fn next_key<'k>(&self, keys: &'k [AnyKey]) -> Option<&'k AnyKey> {
        let has_enough = !self.entities.is_empty() && self.bytes >= self.enough_bytes;
        keys.get(self.entities.len()).filter(|_| !has_enough)
    }
}
