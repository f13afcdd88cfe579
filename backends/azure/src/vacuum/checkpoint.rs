//! How far a vacuum has got, kept in the table so that any process can go on from there.
//!
//! Nothing is removed on a checkpoint's word: it only says what can be passed over. So vacuums that
//! overlap may overwrite or delete each other's, and at worst repeat some work or leave it to the
//! next.

use bytes::Bytes;
use kinstore_core::Result;
use serde::{Deserialize, Serialize};

use super::TOMBSTONE_LIFE;
use super::listed::Listed;
use crate::names::{self, CHECKPOINT_PARTITION, PROGRESS};
use crate::service::{Cells, Span, Verb, Write, pack_each};
use crate::store::{Store, from_json, nothing_changed, to_json};

/// The most bytes of fingerprints in one row, and how many such rows are read at a time.
const PART_BYTES: usize = 640_000;
const PARTS_PER_PAGE: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Where the next page of the table starts.
    pub(super) resume: Option<String>,
    /// The last group in which an entity or a tombstone was left.
    pub(super) occupied_group: Option<String>,
}

impl Store {
    /// The progress of a vacuum that was at work within the last day, with what it had noted.
    pub(super) async fn load_checkpoint(&self, listed: &mut Listed) -> Result<Option<Progress>> {
        let row = self.get(CHECKPOINT_PARTITION, PROGRESS).await?;
        let Some(row) = row.filter(|row| row.age < TOMBSTONE_LIFE) else { return Ok(None) };
        // Starting again is always right, so one that cannot be read is no error.
        let Ok(progress) = from_json(row.cells.meta.as_ref()) else { return Ok(None) };
        let mut resume = None;
        loop {
            let page = self.page(Some(&whole_checkpoint()), PARTS_PER_PAGE, resume).await?;
            for row in page.rows {
                listed.add_saved(&row.cells.data.unwrap_or_default());
            }
            resume = page.resume;
            if resume.is_none() {
                return Ok(Some(progress));
            }
        }
    }

    pub(super) async fn save_checkpoint(
        &self,
        progress: &Progress,
        listed: &mut Listed,
    ) -> Result<()> {
        let mut writes = Vec::new();
        for part in listed.take_unsaved().chunks(PART_BYTES) {
            let cells = Cells { data: Some(Bytes::copy_from_slice(part)), ..Cells::default() };
            writes.push(Write { key: names::listed(self.new_id()), verb: Verb::Upsert, cells });
        }
        let cells = Cells { meta: Some(to_json(progress)?), ..Cells::default() };
        writes.push(Write { key: PROGRESS.to_owned(), verb: Verb::Upsert, cells });
        for batch in pack_each(writes) {
            self.send(CHECKPOINT_PARTITION, &batch).await.map_err(nothing_changed)?;
        }
        Ok(())
    }

    pub(super) async fn delete_checkpoint(&self) -> Result<()> {
        let mut resume = None;
        loop {
            let page = self.page(Some(&whole_checkpoint()), PARTS_PER_PAGE, resume).await?;
            let keys = page.rows.into_iter().map(|row| row.key).collect();
            self.delete_all(CHECKPOINT_PARTITION, keys).await.map_err(nothing_changed)?;
            resume = page.resume;
            if resume.is_none() {
                return Ok(());
            }
        }
    }
}

fn whole_checkpoint() -> Span {
    Span { partition: CHECKPOINT_PARTITION.to_owned(), keys: "a".to_owned().."z".to_owned() }
}
