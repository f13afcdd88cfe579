//! The entries of entities that have many, so that they are not worked out again for each one.

use std::collections::HashMap;

use crate::backend::BATCH_BYTES;
use crate::catalogue::Kind;
use crate::index::{Entries, Entry};
use crate::values::{AnyKey, Stored, Version};

/// An entity with more properties than this, or more entries in one index, is worth keeping.
const MANY: usize = 32;
/// About how many bytes of entries are kept.
const KEPT_BYTES: usize = 8 * BATCH_BYTES;

/// A cache for the entities of one kind.
pub(super) struct LongLists<'a> {
    kind: &'a Kind,
    /// Each entity's entries in all of the kind's indexes.
    kept: HashMap<(AnyKey, Version), Entries>,
    bytes: usize,
}

impl<'a> LongLists<'a> {
    pub(super) fn new(kind: &'a Kind) -> Self {
        Self { kind, kept: HashMap::new(), bytes: 0 }
    }

    /// Whether the entity has this entry.
    pub(super) fn has(&mut self, key: &AnyKey, stored: &Stored, entry: Entry<'_>) -> bool {
        let name = (key.clone(), stored.version());
        if let Some(entries) = self.kept.get(&name) {
            return entries.contains(entry);
        }
        let indexes = &self.kind.indexes;
        let entries =
            Entries::existing(key, stored, indexes, |index| index.reference == entry.index);
        let entries = entries.unwrap_or_default();
        let has_many = entries.iter().len() > MANY || stored.record().take(MANY + 1).count() > MANY;
        if has_many && self.bytes < KEPT_BYTES {
            let all = Entries::existing(key, stored, indexes, |_| true).unwrap_or_default();
            self.bytes += all.iter().map(|entry| entry.bytes.len()).sum::<usize>();
            self.kept.insert(name, all);
        }
        entries.contains(entry)
    }
}
