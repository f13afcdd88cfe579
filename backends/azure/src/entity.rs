//! An entity's row, and resolving a commit's mark on it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kinstore_core::backend::{Catalogue, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::names::{self, RECORD, RowName};
use crate::rules::Rule;
use crate::service::{Cells, Reply, Row, Verb, Write, pack_each};
use crate::store::{Store, corrupt, from_json, nothing_changed, outcome_unknown, to_json};

/// How many write ids a row remembers.
const REMEMBERED_WRITES: usize = 8;
/// How long a commit's record may go without a heartbeat before others abort the commit.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// What a record's `mark` cell holds once it has committed. An aborted record is deleted instead.
pub(crate) const COMMITTED: &[u8] = b"committed";

/// A merge cannot remove a cell, so this stands for no mark.
const UNMARKED: &[u8] = b"null";
/// Where an entity's tail starts. The simulation's entities are small.
const TAIL_AT: usize = if cfg!(test) { 160 } else { 640_000 };

/// What the backend keeps beside an entity, and in its tombstone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// The sequence number. Every write raises it, and so may a vacuum or the removal of a mark.
    pub(crate) sequence: u64,
    /// The kind's generation when the entity's index entries were worked out.
    pub(crate) generation: u32,
    /// By the id of each index that lists the entity, the stamp of its rows there. An ancestor
    /// index's rows have no stamp, so only its presence here matters.
    pub(crate) stamps: BTreeMap<u32, u64>,
    /// The `(sequence number, write id)` of the last few writes, oldest first.
    pub(crate) writes: Vec<(u64, u64)>,
    /// The sequence number of the latest write that has dropped out of `writes`.
    forgotten: u64,
}

impl Meta {
    /// Only a damaged row has a sequence number so high that none follows it.
    pub(crate) fn next_sequence(&self) -> Result<u64> {
        self.sequence.checked_add(1).ok_or_else(corrupt)
    }

    /// Records the id of the write that gives the row its current sequence number.
    pub(crate) fn remember(&mut self, id: u64) {
        self.writes.push((self.sequence, id));
        if self.writes.len() > REMEMBERED_WRITES {
            let (oldest_sequence, _) = self.writes.remove(0);
            self.forgotten = oldest_sequence;
        }
    }
}

/// A write intent: if `commit` commits, its staged entity number `stage` replaces the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) commit: u64,
    pub(crate) stage: u32,
}

/// What a commit's record says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitStatus {
    Undecided,
    Committed,
    /// There is no record. The commit was aborted, or has committed and has no marks left.
    Gone,
}

/// An entity's row as it was read, whether that was an entity, a tombstone or nothing.
#[derive(Clone, Debug)]
pub(crate) struct EntityRow {
    pub(crate) key: AnyKey,
    pub(crate) etag: Option<String>,
    pub(crate) meta: Meta,
    pub(crate) stored: Option<Stored>,
    pub(crate) mark: Option<Mark>,
}

/// What a reader does about the mark of a commit that is still undecided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Undecided {
    /// Takes the old entity, which is still the current one.
    Ignore,
    /// Waits for the decision, as anything that may go on to write must.
    Await,
}

impl EntityRow {
    pub(crate) fn absent(key: AnyKey) -> Self {
        Self { key, etag: None, meta: Meta::default(), stored: None, mark: None }
    }

    pub(crate) fn parse(key: AnyKey, row: Row) -> Result<Self> {
        let with_key = |error: Error| error.with_key(&key);
        let mark = parse_mark(&row.cells).map_err(with_key)?;
        let meta = from_json(row.cells.meta.as_ref()).map_err(with_key)?;
        let stored = parse_entity(&row.cells).map_err(with_key)?;
        Ok(Self { key, etag: Some(row.etag), meta, stored, mark })
    }

    /// Whether it was written under a later catalogue.
    pub(crate) fn is_ahead_of(&self, catalogue: &Catalogue) -> bool {
        self.meta.generation > catalogue.generation(&self.key.kind())
    }

    pub(crate) fn partition(&self) -> String {
        names::group(&self.key)
    }

    fn name(&self) -> RowName {
        names::row(&names::entities(&self.key.kind()), self.key.as_bytes(), None)
    }

    /// A write that replaces the row, if it is still as it was read.
    pub(crate) fn replace(&self, meta: &Meta, stored: Option<&Stored>) -> Result<Write> {
        let RowName { key, name } = self.name();
        let mut cells = Cells { meta: Some(to_json(meta)?), name, ..Cells::default() };
        if let Some(stored) = stored {
            let mut data = Bytes::copy_from_slice(stored.as_bytes());
            if data.len() > TAIL_AT {
                cells.tail = Some(data.split_off(TAIL_AT));
            }
            cells.data = Some(data);
        }
        Ok(Write { key, verb: Verb::if_unchanged(self.etag.as_ref()), cells })
    }

    /// A write that marks the row, if it is still as it was read.
    pub(crate) fn with_mark(&self, mark: Mark) -> Result<Write> {
        let mut write = match &self.etag {
            Some(etag) => Write::bare(self.name().key, Verb::Merge(Some(etag.clone()))),
            None => self.replace(&self.meta, None)?,
        };
        write.cells.mark = Some(to_json(&mark)?);
        Ok(write)
    }

    /// A write that keeps the entity, removes any mark, and raises the sequence number by one, or
    /// to `at_least` if that is higher. No mutation prepared on the old row can commit after it.
    pub(crate) fn raise_sequence(&self, at_least: u64) -> Result<Write> {
        let sequence = at_least.max(self.meta.next_sequence()?);
        let meta = Meta { sequence, ..self.meta.clone() };
        let mut write = self.replace(&meta, None)?;
        if self.etag.is_some() {
            write.verb = Verb::Merge(self.etag.clone());
            write.cells.mark = Some(UNMARKED.into());
        }
        Ok(write)
    }
}

fn parse_mark(cells: &Cells) -> Result<Option<Mark>> {
    match &cells.mark {
        // `UNMARKED` is JSON for `None`.
        Some(mark) => from_json(Some(mark)),
        None => Ok(None),
    }
}

fn parse_entity(cells: &Cells) -> Result<Option<Stored>> {
    let Some(data) = &cells.data else { return Ok(None) };
    let bytes = match &cells.tail {
        Some(tail) => Bytes::from([&data[..], &tail[..]].concat()),
        None => data.clone(),
    };
    Ok(Some(Stored::from_bytes(&bytes)?.to_shared()))
}

impl Store {
    /// Gets entities until they come to `enough_bytes`. It also reloads the catalogue if any was
    /// written under a later one.
    pub(crate) async fn entities(
        &self,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<Option<Stored>>> {
        let loads = keys.iter().map(|key| (key, self.load(key, Undecided::Ignore))).collect();
        let rows = self.load_until(loads, enough_bytes).await?;
        self.catalogue_for(&rows).await?;
        Ok(rows.into_iter().map(|row| row.stored).collect())
    }

    /// Reads an entity's row, and resolves any mark on it.
    pub(crate) async fn load(&self, key: &AnyKey, undecided: Undecided) -> Result<EntityRow> {
        let row = self.fetch(key).await?;
        self.resolve(row, undecided).await
    }

    /// The ETag of an entity's row, if it has one.
    pub(crate) async fn etag_of(&self, key: &AnyKey) -> Result<Option<String>> {
        Ok(self.fetch(key).await?.etag)
    }

    /// Reads an entity's row, mark and all.
    async fn fetch(&self, key: &AnyKey) -> Result<EntityRow> {
        let absent = EntityRow::absent(key.clone());
        match self.get(&absent.partition(), &absent.name().key).await? {
            Some(row) => EntityRow::parse(absent.key, row),
            None => Ok(absent),
        }
    }

    /// Rolls a marked row forward if its commit has committed, and back if that was aborted. Every
    /// write is conditional and is followed by a fresh read, so many processes may do this at once.
    pub(crate) async fn resolve(
        &self,
        mut row: EntityRow,
        undecided: Undecided,
    ) -> Result<EntityRow> {
        while let Some(mark) = row.mark {
            if self.reservation == Some(mark.commit) {
                return Ok(row);
            }
            let write = match self.commit_status(mark.commit, undecided).await? {
                CommitStatus::Undecided => return Ok(row),
                CommitStatus::Gone => Some(row.raise_sequence(0)?),
                CommitStatus::Committed => self.staged_write(&row, mark).await?,
            };
            if let Some(write) = &write {
                self.replace_marked(&row.partition(), mark, vec![write.clone()]).await?;
            }
            let reread = self.fetch(&row.key).await?;
            // Staged entities are deleted only after all marks are gone. So if this one was
            // missing, someone else must have resolved the row.
            if write.is_none() && reread.etag == row.etag {
                return Err(corrupt().with_key(&row.key));
            }
            row = reread;
        }
        Ok(row)
    }

    /// The write that replaces a marked row with its staged entity, or `None` if that is missing.
    async fn staged_write(&self, row: &EntityRow, mark: Mark) -> Result<Option<Write>> {
        let staged = self.get(&names::commit(mark.commit), &names::stage(mark.stage)).await?;
        let Some(staged) = staged else { return Ok(None) };
        let staged = EntityRow::parse(row.key.clone(), staged)?;
        row.replace(&staged.meta, staged.stored.as_ref()).map(Some)
    }

    /// Sends writes of which the first replaces a marked row. Returns whether all were applied.
    pub(crate) async fn replace_marked(
        &self,
        partition: &str,
        mark: Mark,
        mut writes: Vec<Write>,
    ) -> Result<bool> {
        if let Some(first) = writes.first_mut()
            && first.is_too_large()
        {
            // Write the row without its tail and still marked. Then merge the tail and unmark it.
            let tail = first.cells.tail.take();
            let mut without_tail = first.clone();
            without_tail.cells.mark = Some(to_json(&mark)?);
            let Some(etag) = self.send_for_etag(partition, &[without_tail]).await? else {
                return Ok(false);
            };
            first.verb = Verb::Merge(Some(etag));
            first.cells = Cells { tail, mark: Some(UNMARKED.into()), ..Cells::default() };
        }
        self.send_chained(partition, writes).await
    }

    /// Sends writes of which the first is to an entity's row, and returns whether all were applied.
    /// If they take several batches, each is conditional on the ETag that the last gave that row.
    pub(crate) async fn send_chained(&self, partition: &str, writes: Vec<Write>) -> Result<bool> {
        let Some(first) = writes.first() else { return Ok(true) };
        let entity_row = first.key.clone();
        let mut etag = None;
        for mut batch in pack_each(writes) {
            if etag.is_some() {
                batch.insert(0, Write::bare(&entity_row, Verb::Merge(etag)));
            }
            etag = self.send_for_etag(partition, &batch).await?;
            if etag.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sends a batch, and returns the new ETag of its first row, or `None` if it was refused.
    async fn send_for_etag(&self, partition: &str, batch: &[Write]) -> Result<Option<String>> {
        let sent = self.send_with_deletes(partition, batch).await.map_err(nothing_changed)?;
        match sent.reply {
            Reply::Applied(etags) => {
                let etag = etags.into_iter().next().flatten().ok_or_else(corrupt)?;
                Ok(Some(etag))
            }
            Reply::Refused | Reply::RowMissing => Ok(None),
        }
    }

    /// Reads a commit's record. With [`Undecided::Await`] it polls until the commit is decided,
    /// and aborts the commit if its heartbeats stop.
    pub(crate) async fn commit_status(
        &self,
        commit: u64,
        undecided: Undecided,
    ) -> Result<CommitStatus> {
        let partition = names::commit(commit);
        let mut backoff = self.backoff(Duration::from_millis(100));
        // Each heartbeat gives the record a new ETag.
        let mut last_etag = None;
        let mut last_heartbeat = Instant::now();
        loop {
            let Some(record) = self.get(&partition, RECORD).await? else {
                return Ok(CommitStatus::Gone);
            };
            if record.cells.mark.as_deref() == Some(COMMITTED) {
                return Ok(CommitStatus::Committed);
            }
            if undecided == Undecided::Ignore {
                return Ok(CommitStatus::Undecided);
            }
            if last_etag.as_ref() != Some(&record.etag) {
                last_etag = Some(record.etag.clone());
                last_heartbeat = Instant::now();
            }
            // A very old record is aborted without waiting. Its age compares this clock with the
            // service's and may be wrong, but aborting a live commit is still safe.
            let is_very_old = record.age > HEARTBEAT_TIMEOUT * 120;
            if last_heartbeat.elapsed() > HEARTBEAT_TIMEOUT || is_very_old {
                let abort = Write::bare(RECORD, Verb::Delete(Some(record.etag)));
                self.send(&partition, &[abort]).await.map_err(nothing_changed)?;
            } else {
                sleep(backoff.next().unwrap_or_default()).await;
            }
        }
    }

    /// Whether the write that would have given the row `meta` was applied, judging by its write id.
    /// This is asked when a reply was lost and the retry was refused. If the row no longer
    /// remembers that far back, the outcome is unknown and the write must not be made again.
    pub(crate) async fn was_applied(&self, key: &AnyKey, meta: &Meta) -> Result<bool> {
        let Some(&(sequence, id)) = meta.writes.last() else { return Ok(false) };
        // A reindex has no write id, and is safe to make again.
        let has_own_id = sequence == meta.sequence;
        if !has_own_id || !Rule::WriteIds.holds() {
            return Ok(false);
        }
        let current = self.load(key, Undecided::Await).await.map_err(outcome_unknown)?;
        if current.meta.forgotten >= sequence {
            let cause =
                Error::new(ErrorKind::Conflict, "the entity has been written many times since");
            return Err(outcome_unknown(cause).with_key(key));
        }
        Ok(current.meta.writes.contains(&(sequence, id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_with_the_highest_sequence_number_is_damaged() {
        let mut row = EntityRow::absent(AnyKey::new("Note", 1));
        row.meta.sequence = u64::MAX - 1;
        assert!(row.raise_sequence(0).is_ok());
        row.meta.sequence = u64::MAX;
        assert_eq!(row.raise_sequence(0).err().map(|error| error.kind()), Some(corrupt().kind()));
    }
}
