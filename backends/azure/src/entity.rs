//! An entity's row, and resolving a commit's mark on it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::backend::{Catalogue, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::names::{self, RECORD};
use crate::rules::Rule;
use crate::service::{Cells, Reply, Row, Verb, Write, pack_each};
use crate::store::{Store, corrupt, from_json, nothing_changed, outcome_unknown, to_json};

/// How many write ids a row remembers.
const REMEMBERED_WRITES: usize = 8;
/// How long a commit's record may go without a sign of life before others abort it.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// The mark of a record that has been decided. Aborting one deletes it.
pub(crate) const COMMITTED: &[u8] = b"committed";

/// A merge cannot remove a cell, so this stands for no mark.
const UNMARKED: &[u8] = b"null";
/// Where an entity's tail starts. The simulation's entities are small.
const TAIL_AT: usize = if cfg!(test) { 160 } else { 640_000 };

/// What the backend keeps beside an entity, and in its tombstone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// It rises with every write, and when vacuum needs it to.
    pub(crate) sequence: u64,
    /// That of the kind when the entries were worked out.
    pub(crate) generation: u32,
    /// For each index that lists the entity, the sequence at which its entries last changed.
    pub(crate) stamps: BTreeMap<u32, u64>,
    /// The sequence and id of the last few writes, oldest first.
    pub(crate) writes: Vec<(u64, u64)>,
    /// The sequence of the last write that has dropped out of those.
    forgotten: u64,
}

impl Meta {
    pub(crate) fn remember(&mut self, id: u64) {
        self.writes.push((self.sequence, id));
        if self.writes.len() > REMEMBERED_WRITES {
            self.forgotten = self.writes.remove(0).0;
        }
    }
}

/// Says that a commit means to replace the row with one of its stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) commit: u64,
    pub(crate) stage: u32,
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
    /// Takes the entity as it is, which is right at this instant.
    Ignore,
    /// Waits for the decision, as anything that may go on to write must.
    Await,
}

impl EntityRow {
    pub(crate) fn absent(key: AnyKey) -> Self {
        Self { key, etag: None, meta: Meta::default(), stored: None, mark: None }
    }

    pub(crate) fn parse(key: AnyKey, Row { etag, cells, .. }: Row) -> Result<Self> {
        let read = || {
            let mark = cells.mark.as_ref().map_or(Ok(None), |mark| from_json(Some(mark)))?;
            let data = match (&cells.data, &cells.tail) {
                (Some(data), Some(tail)) => Some([&**data, tail].concat().into()),
                (data, _) => data.clone(),
            };
            Ok((
                from_json(cells.meta.as_ref())?,
                data.as_deref().map(Stored::from_bytes).transpose()?.map(Stored::to_shared),
                mark,
            ))
        };
        let (meta, stored, mark) = read().map_err(|error: Error| error.with_key(&key))?;
        Ok(Self { key, etag: Some(etag), meta, stored, mark })
    }

    /// Whether it was written under a later catalogue.
    pub(crate) fn is_ahead_of(&self, catalogue: &Catalogue) -> bool {
        self.meta.generation > catalogue.generation(&self.key.kind())
    }

    pub(crate) fn partition(&self) -> String {
        names::group(&self.key)
    }

    pub(crate) fn name(&self) -> (String, Option<Bytes>) {
        names::row(&names::entities(&self.key.kind()), self.key.as_bytes(), None)
    }

    /// Replaces the row, if it is still as it was read.
    pub(crate) fn replace(&self, meta: &Meta, stored: Option<&Stored>) -> Result<Write> {
        let ((key, name), mut data) =
            (self.name(), stored.map(|it| Bytes::copy_from_slice(it.as_bytes())));
        let tail =
            data.as_mut().filter(|data| data.len() > TAIL_AT).map(|data| data.split_off(TAIL_AT));
        let cells = Cells { meta: Some(to_json(meta)?), name, data, tail, mark: None };
        Ok(Write { key, verb: Verb::if_unchanged(self.etag.as_ref()), cells })
    }

    /// Puts a mark on the row, if it is still as it was read.
    pub(crate) fn with_mark(&self, mark: Mark) -> Result<Write> {
        let mut write = match &self.etag {
            Some(etag) => Write::bare(self.name().0, Verb::Merge(Some(etag.clone()))),
            None => self.replace(&self.meta, None)?,
        };
        write.cells.mark = Some(to_json(&mark)?);
        Ok(write)
    }

    /// Keeps the entity, drops any mark and raises the sequence to at least `least`. No write that
    /// was prepared on the row as it was can land after this.
    pub(crate) fn raise_sequence(&self, least: u64) -> Result<Write> {
        let meta = Meta { sequence: least.max(self.meta.sequence + 1), ..self.meta.clone() };
        let mut write = self.replace(&meta, None)?;
        if self.etag.is_some() {
            (write.verb, write.cells.mark) =
                (Verb::Merge(self.etag.clone()), Some(UNMARKED.into()));
        }
        Ok(write)
    }
}

impl Store {
    /// The entities as they are now, with a catalogue at hand that has their kinds' rules.
    pub(crate) async fn entities(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        let rows = try_join_all(keys.iter().map(|key| self.load(key, Undecided::Ignore))).await?;
        self.catalogue_for(&rows).await?;
        Ok(rows.into_iter().map(|row| row.stored).collect())
    }

    pub(crate) async fn load(&self, key: &AnyKey, undecided: Undecided) -> Result<EntityRow> {
        self.resolve(self.fetch(key).await?, undecided).await
    }

    async fn fetch(&self, key: &AnyKey) -> Result<EntityRow> {
        let absent = EntityRow::absent(key.clone());
        match self.get(&absent.partition(), &absent.name().0).await? {
            Some(row) => EntityRow::parse(absent.key, row),
            None => Ok(absent),
        }
    }

    /// Finishes or undoes the commit that has marked a row, for that row. Every step is conditional
    /// and is followed by a fresh read, so any number of processes may do this at once.
    pub(crate) async fn resolve(
        &self,
        mut row: EntityRow,
        undecided: Undecided,
    ) -> Result<EntityRow> {
        while let Some(mark) = row.mark {
            if self.reservation == Some(mark.commit) {
                return Ok(row);
            }
            let write = match self.decision(mark.commit, undecided).await? {
                None => return Ok(row),
                Some(false) => Some(row.raise_sequence(0)?),
                // The stages go only after every mark has, so without one the row has changed.
                Some(true) => {
                    match self.get(&names::commit(mark.commit), &names::stage(mark.stage)).await? {
                        Some(stage) => {
                            let staged = EntityRow::parse(row.key.clone(), stage)?;
                            Some(row.replace(&staged.meta, staged.stored.as_ref())?)
                        }
                        None => None,
                    }
                }
            };
            if let Some(write) = &write {
                self.replace_marked(&row.partition(), mark, vec![write.clone()]).await?;
            }
            let again = self.fetch(&row.key).await?;
            if write.is_none() && again.etag == row.etag {
                return Err(corrupt().with_key(&row.key));
            }
            row = again;
        }
        Ok(row)
    }

    /// Sends writes that start with the replacement of a marked row, and says whether all were applied.
    pub(crate) async fn replace_marked(
        &self,
        partition: &str,
        mark: Mark,
        mut writes: Vec<Write>,
    ) -> Result<bool> {
        if let Some(first) = writes.first_mut().filter(|first| first.is_too_large()) {
            let (tail, mut start) = (first.cells.tail.take(), first.clone());
            start.cells.mark = Some(to_json(&mark)?);
            let Some(etag) = self.send_for_etag(partition, &[start]).await? else {
                return Ok(false);
            };
            first.verb = Verb::Merge(Some(etag));
            first.cells = Cells { tail, mark: Some(UNMARKED.into()), ..Cells::default() };
        }
        self.send_chained(partition, writes).await
    }

    /// Sends writes that start with an entity's row. If they take several batches, each later one
    /// holds only while that row is as the one before left it.
    pub(crate) async fn send_chained(&self, partition: &str, writes: Vec<Write>) -> Result<bool> {
        let Some(entity) = writes.first().map(|write| write.key.clone()) else { return Ok(true) };
        let mut etag = None;
        for mut batch in pack_each(writes) {
            if etag.is_some() {
                batch.insert(0, Write::bare(&entity, Verb::Merge(etag)));
            }
            etag = self.send_for_etag(partition, &batch).await?;
            if etag.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The new ETag of the first row, if the batch is applied.
    async fn send_for_etag(&self, partition: &str, batch: &[Write]) -> Result<Option<String>> {
        match self.send_with_deletes(partition, batch).await.map_err(nothing_changed)?.reply {
            Reply::Applied(etags) => {
                etags.into_iter().next().flatten().map(Some).ok_or_else(corrupt)
            }
            Reply::Refused | Reply::RowMissing => Ok(None),
        }
    }

    /// Whether a commit has committed. One whose record is missing has not, or is all finished.
    pub(crate) async fn decision(&self, commit: u64, undecided: Undecided) -> Result<Option<bool>> {
        let (partition, mut backoff) =
            (names::commit(commit), self.backoff(Duration::from_millis(100)));
        let mut last_heartbeat: Option<(String, Instant)> = None;
        loop {
            let Some(record) = self.get(&partition, RECORD).await? else { return Ok(Some(false)) };
            if record.cells.mark.as_deref() == Some(COMMITTED) {
                return Ok(Some(true));
            }
            if undecided == Undecided::Ignore {
                return Ok(None);
            }
            last_heartbeat.take_if(|(etag, _)| *etag != record.etag);
            let (_, since) =
                last_heartbeat.get_or_insert_with(|| (record.etag.clone(), Instant::now()));
            // Its age spares the wait. It rests on two clocks, but aborting early is only unkind.
            if since.elapsed() > HEARTBEAT_TIMEOUT || record.age > HEARTBEAT_TIMEOUT * 120 {
                let abort = Write::bare(RECORD, Verb::Delete(Some(record.etag)));
                self.send(&partition, &[abort]).await.map_err(nothing_changed)?;
            } else {
                sleep(backoff.next().unwrap_or_default()).await;
            }
        }
    }

    /// After a lost reply and then a refusal: whether the row got the write that would have given
    /// it `meta`. If it has forgotten, nobody can tell, and the write must not be made again.
    pub(crate) async fn was_applied(&self, key: &AnyKey, meta: &Meta) -> Result<bool> {
        let Some(write) = meta
            .writes
            .last()
            .filter(|(sequence, _)| *sequence == meta.sequence && Rule::WriteIds.holds())
        else {
            return Ok(false);
        };
        let now = self.load(key, Undecided::Await).await.map_err(outcome_unknown)?.meta;
        if now.forgotten >= meta.sequence {
            let cause =
                Error::new(ErrorKind::Conflict, "the entity has been written many times since");
            return Err(outcome_unknown(cause).with_key(key));
        }
        Ok(now.writes.contains(write))
    }
}
