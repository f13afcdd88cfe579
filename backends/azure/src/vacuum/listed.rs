//! The index rows that a vacuum has seen their entities list.
//!
//! Every entity comes before its index rows in the table. So a vacuum notes each entity's rows as
//! it passes, and need not get the entity again when it reaches them. These notes only ever spare a
//! row: one that is out of date leaves a stray to the next vacuum, and one that is missing costs a
//! get.

use std::collections::HashSet;

use kinstore_core::Result;
use kinstore_core::backend::{Catalogue, Entry, IndexClass};
use sha2::{Digest, Sha256};

use crate::entity::EntityRow;

/// The most entries that are noted. They take about 40 MB.
const MOST_ENTRIES: usize = 3_500_000;

/// A fingerprint of each entry, with its stamp.
#[derive(Default)]
pub(super) struct Listed {
    fingerprints: HashSet<u64>,
    /// The fingerprints that the checkpoint does not have yet.
    unsaved: Vec<u64>,
}

impl Listed {
    pub(super) fn add_entity(&mut self, entity: &EntityRow, catalogue: &Catalogue) -> Result<()> {
        let Some(stored) = &entity.stored else { return Ok(()) };
        let entries = catalogue.entries(&entity.key, stored)?;
        let key_index = catalogue.keys_of(&entity.key.kind());
        let key_entry = key_index.map(|index| Entry { index, bytes: entity.key.as_bytes() });
        for entry in entries.iter().chain(key_entry) {
            let Some(&stamp) = entity.meta.stamps.get(&entry.index.id) else { continue };
            if entry.index.class == IndexClass::Ancestor {
                // Its row is only a little further on, so it is not worth saving.
                self.insert(fingerprint(entry, None));
            } else {
                let fingerprint = fingerprint(entry, Some(stamp));
                if self.insert(fingerprint) {
                    self.unsaved.push(fingerprint);
                }
            }
        }
        Ok(())
    }

    /// Says whether an entity listed this entry. An entry of an ancestor index has no stamp, and is
    /// forgotten by this call.
    pub(super) fn check_off(&mut self, entry: Entry<'_>, stamp: Option<u64>) -> bool {
        let fingerprint = fingerprint(entry, stamp);
        match entry.index.class {
            // It has only one row, so it is never asked for again.
            IndexClass::Ancestor => self.fingerprints.remove(&fingerprint),
            _ => self.fingerprints.contains(&fingerprint),
        }
    }

    /// What has been added since the last call, as bytes.
    pub(super) fn take_unsaved(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsaved).into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// Takes back what [`take_unsaved`](Self::take_unsaved) gave, or any multiple of 8 bytes of it.
    pub(super) fn add_saved(&mut self, bytes: &[u8]) {
        for fingerprint in bytes.as_chunks().0 {
            self.insert(u64::from_le_bytes(*fingerprint));
        }
    }

    fn insert(&mut self, fingerprint: u64) -> bool {
        self.fingerprints.len() < MOST_ENTRIES && self.fingerprints.insert(fingerprint)
    }
}

fn fingerprint(entry: Entry<'_>, stamp: Option<u64>) -> u64 {
    let mut hash = Sha256::new();
    hash.update(entry.index.id.to_le_bytes());
    hash.update(stamp.unwrap_or(0).to_le_bytes());
    hash.update(entry.bytes);
    hash.finalize().first_chunk().copied().map_or(0, u64::from_le_bytes)
}
