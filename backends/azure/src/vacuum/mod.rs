//! Removing what crashes, conflicts and deletes leave behind, in one scan of the table.
//!
//! That is [stray index rows](strays), the rows of commits that have ended, and unused parts of the
//! catalogue. Tombstones go after a day, far longer than any request stays in flight, and so does
//! the head of a group that has nothing else left.

mod checkpoint;
mod listed;
mod strays;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt};
use kinstore_core::Result;

use self::checkpoint::Progress;
use self::listed::Listed;
use crate::entity::{CommitStatus, EntityRow, Undecided};
use crate::names::{self, CHECKPOINT_PARTITION, HEAD, RECORD};
use crate::scan::key_of;
use crate::service::{Row, Span, Verb, Write};
use crate::sizes::TableScan;
use crate::store::{MAX_REQUESTS, Store, corrupt};

pub(crate) const TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// How many pages there are between two checkpoints. The simulation's tables are small.
const CHECKPOINT_PAGES: usize = if cfg!(test) { 4 } else { 16 };
/// How many entities or groups are dealt with at once. The other requests are left to the program.
const CONCURRENCY: usize = MAX_REQUESTS / 2;

/// One vacuum under way.
struct Vacuum<'a> {
    store: &'a Store,
    listed: Listed,
    progress: Progress,
    /// Whether the table is known to have a checkpoint, to be deleted at the end.
    has_checkpoint: bool,
    removed: u64,
}

impl Store {
    /// Returns how many rows it removed. It goes on from the checkpoint of an unfinished vacuum.
    pub(crate) async fn vacuum(&self) -> Result<u64> {
        self.reload_catalogue().await?;
        let mut listed = Listed::default();
        let saved = self.load_checkpoint(&mut listed).await?;
        let has_checkpoint = saved.is_some();
        let progress = saved.unwrap_or_default();
        Vacuum { store: self, listed, progress, has_checkpoint, removed: 0 }.run().await
    }

    /// Waits for a commit to be decided, and removes its rows. If it committed, its marks are
    /// resolved first, since that needs the record and the staged entities.
    async fn vacuum_commit(&self, partition: &str) -> Result<u64> {
        let id = names::commit_id_of(partition).ok_or_else(corrupt)?;
        let status = self.commit_status(id, Undecided::Await).await?;
        let staged = self.staged_rows(partition).await?;
        let mut row_keys = Vec::new();
        if status == CommitStatus::Committed {
            for row in &staged {
                self.load(&key_of(row)?, Undecided::Await).await?;
            }
            row_keys.push(RECORD.to_owned());
        }
        row_keys.extend(staged.into_iter().map(|row| row.key));
        let removed = row_keys.len() as u64;
        self.delete_all(partition, row_keys).await?;
        Ok(removed)
    }

    async fn staged_rows(&self, partition: &str) -> Result<Vec<Row>> {
        let span = Span { partition: partition.to_owned(), keys: "s".to_owned().."t".to_owned() };
        let mut rows = Vec::new();
        let mut resume = None;
        loop {
            let page = self.page(Some(&span), usize::MAX, resume).await?;
            rows.extend(page.rows);
            resume = page.resume;
            if resume.is_none() {
                return Ok(rows);
            }
        }
    }
}

impl Vacuum<'_> {
    async fn run(mut self) -> Result<u64> {
        let mut scan = TableScan::new(self.progress.resume.take());
        let mut pages = 0;
        while let Some(rows) = scan.next(self.store).await? {
            self.vacuum_page(rows).await?;
            pages += 1;
            if pages % CHECKPOINT_PAGES == 0 && scan.resume.is_some() {
                self.progress.resume.clone_from(&scan.resume);
                self.has_checkpoint = true;
                self.store.save_checkpoint(&self.progress, &mut self.listed).await?;
            }
        }
        if self.has_checkpoint {
            self.store.delete_checkpoint().await?;
        }
        Ok(self.removed)
    }

    /// Sorts a page's rows by what they hold, and removes those that are no longer needed.
    async fn vacuum_page(&mut self, rows: Vec<Row>) -> Result<()> {
        let store = self.store;
        let mut entities = Vec::new();
        let mut old_heads = Vec::new();
        let mut index_rows = Vec::new();
        let mut commits = BTreeSet::new();
        let mut garbage = Vec::new();
        for row in rows {
            let is_in_group = names::is_group(&row.partition);
            if names::is_entry(&row.key) {
                index_rows.push(row);
            } else if row.partition == CHECKPOINT_PARTITION {
                self.has_checkpoint = true;
            } else if names::is_commit(&row.partition) {
                commits.insert(row.partition);
            } else if is_in_group && names::is_entity(&row.key) {
                entities.push(row);
            } else if is_old(&row) && is_in_group && row.key == HEAD {
                old_heads.push(row);
            } else if is_old(&row)
                && names::is_part(&row.key)
                && !store.is_part_in_use(&row.key).await?
            {
                garbage.push(row);
            }
        }
        garbage.extend(self.visit_groups(entities, old_heads).await?);
        self.removed += store.vacuum_index_rows(index_rows, &mut self.listed).await?;
        self.removed += self.delete_unchanged(garbage).await?;
        let ending = commits.iter().map(|partition| store.vacuum_commit(partition));
        self.removed += sum_concurrently(ending.collect()).await?;
        Ok(())
    }

    /// Resolves the entities' marks and notes their index rows. Returns the old tombstones, and the
    /// heads of groups that have no other rows.
    async fn visit_groups(&mut self, rows: Vec<Row>, old_heads: Vec<Row>) -> Result<Vec<Row>> {
        let mut resolving = Vec::new();
        for row in &rows {
            let entity = EntityRow::parse(key_of(row)?, row.clone())?;
            resolving.push(self.store.resolve(entity, Undecided::Await));
        }
        let entities = try_join_all(resolving).await?;
        let catalogue = self.store.catalogue_for(&entities).await?;

        let mut garbage = Vec::new();
        let mut occupied = BTreeSet::from_iter(self.progress.occupied_group.take());
        for (row, entity) in rows.into_iter().zip(entities) {
            self.listed.add_entity(&entity, &catalogue)?;
            if is_old(&row) && entity.stored.is_none() {
                garbage.push(row);
            } else {
                occupied.insert(row.partition);
            }
        }
        // A group's entities sort before its head, so all of them have been seen. One that has been
        // created since has changed the head, whose delete will then be refused.
        garbage.extend(old_heads.into_iter().filter(|head| !occupied.contains(&head.partition)));
        self.progress.occupied_group = occupied.pop_last();
        Ok(garbage)
    }

    /// Deletes the rows that are still as they were read, with a batch for each partition.
    async fn delete_unchanged(&self, rows: Vec<Row>) -> Result<u64> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let delete = Write::bare(row.key, Verb::Delete(Some(row.etag)));
            by_partition.entry(row.partition).or_default().push(delete);
        }
        let mut deleting = Vec::new();
        for (partition, deletes) in &mut by_partition {
            deleting.push(self.store.send_each(partition, std::mem::take(deletes)));
        }
        sum_concurrently(deleting).await
    }
}

fn is_old(row: &Row) -> bool {
    row.age >= TOMBSTONE_LIFE
}

/// Runs a few removals at a time, and adds up how many rows they removed.
async fn sum_concurrently(removals: Vec<impl Future<Output = Result<u64>>>) -> Result<u64> {
    let mut running = stream::iter(removals).buffer_unordered(CONCURRENCY);
    let mut sum = 0;
    while let Some(removed) = running.next().await {
        sum += removed?;
    }
    Ok(sum)
}
