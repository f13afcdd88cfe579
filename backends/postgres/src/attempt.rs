//! One attempt at a transaction. It holds no connection and no lock while its body runs.
//!
//! Each read is a statement of its own, and is noted: an entity by its stamp, and a scan by the
//! range that it covered. The commit checks them all and writes, in one statement.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kinstore_core::backend::{Attempt, Catalogue, Deadline, Mutation, Rows, Scan};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::sleep;

use crate::commit::{Commit, Lock};
use crate::failure::{by_deadline, damaged, pauses};
use crate::get::Stamped;
use crate::reservation::Reservation;
use crate::rows::{Range, RangeRead};
use crate::scan::{Page, PageRequest};
use crate::send::Outcome;
use crate::store::{Edition, Store};
use crate::view::{Reader, ReaderView};

/// How many times a commit is sent again without a pause.
const QUICK_TRIES: usize = 8;

pub(crate) struct Optimistic {
    store: Arc<Store>,
    /// The catalogue when it began.
    edition: Arc<Edition>,
    /// `None` once the attempt has been committed or released.
    reads: Mutex<Option<Reads>>,
}

type Entities = BTreeMap<AnyKey, Option<Stamped>>;

#[derive(Default)]
struct Reads {
    /// Each is read only once, and then served from here.
    entities: Entities,
    /// The stamps of entities that came with the entries of a scan.
    joined: Vec<(AnyKey, i64)>,
    scans: Vec<ScanRead>,
    /// How many statements have read entities by key.
    statements: usize,
    /// Whether any of the entities was taken to be absent, and not read.
    has_assumed: bool,
    /// The kind of each query. `None` is a query of every kind.
    queried_kinds: BTreeSet<Option<String>>,
    reservation: Option<Reservation>,
}

impl Reads {
    /// One statement reads one snapshot. But a query also relies on the catalogue being unchanged.
    fn is_one_snapshot(&self) -> bool {
        let has_queried = !self.queried_kinds.is_empty() || !self.scans.is_empty();
        self.statements <= 1 && !has_queried && !self.has_assumed
    }
}

struct ScanRead {
    index_id: u32,
    ancestor: Option<AnyKey>,
    read: RangeRead,
}

/// An attempt's commit, ready to be sent.
struct Prepared {
    commit: Commit,
    /// For each of the commit's reads, the key that a conflict names.
    read_keys: Vec<Option<AnyKey>>,
}

impl Prepared {
    /// Requires an entity's row still to have this stamp, or without one to be absent.
    fn add_entity_read(&mut self, key: &AnyKey, stamp: Option<i64>, edition: &Edition) {
        let read = RangeRead::new(Range::of_row(edition.entity_key(key)), stamp);
        self.commit.add_read(read, Lock::of_group(key));
        self.read_keys.push(Some(key.clone()));
    }

    /// Requires a range to be as a scan found it.
    fn add_scan(&mut self, scan: &ScanRead, edition: &Edition) -> Result<()> {
        let kind_id = edition.kind_id(scan.index_id).ok_or_else(index_dropped)?;
        let lock = scan.ancestor.as_ref().map_or(Lock::of_kind(kind_id), Lock::of_group);
        self.commit.add_read(scan.read.clone(), lock);
        self.read_keys.push(scan.ancestor.clone());
        Ok(())
    }

    /// A query scans nothing for a kind or a property that its catalogue lacks. So each index that
    /// its kind has gained since the `earlier` catalogue must still be empty.
    fn add_indexes_since(
        &mut self,
        earlier: &Catalogue,
        kind: Option<&str>,
        edition: &Edition,
    ) -> Result<()> {
        if edition.catalogue.has_dropped_since(earlier) {
            return Err(index_dropped());
        }
        for index in edition.catalogue.indexes_since(earlier, kind) {
            let lock = Lock::of_kind(edition.kind_id(index.id).unwrap_or_default());
            self.commit.add_read(RangeRead::new(Range::of_index(index.id), None), lock);
            self.read_keys.push(None);
        }
        Ok(())
    }
}

impl Optimistic {
    pub(crate) async fn begin(store: &Arc<Store>, contended: &[AnyKey]) -> Result<Self> {
        store.refresh_catalogue().await?;
        let mut reads = Reads::default();
        if !contended.is_empty() {
            reads.reservation = Some(Box::pin(Reservation::make(store, contended)).await?);
        }
        Ok(Self { store: store.clone(), edition: store.edition(), reads: Mutex::new(Some(reads)) })
    }

    fn reads(&self) -> Result<MappedMutexGuard<'_, Reads>> {
        MutexGuard::try_map(self.reads.lock(), Option::as_mut).map_err(|_| ended())
    }

    fn note_scan(&self, scan: &Scan<'_>, page: &Page) -> Result<()> {
        let mut reads = self.reads()?;
        let read = page.covered.clone();
        reads.scans.push(ScanRead {
            index_id: scan.index.id,
            ancestor: scan.ancestor.cloned(),
            read,
        });
        for row in &page.rows {
            let Some(joined) = row.joined else { continue };
            let key_at = row.whole_key.len().saturating_sub(joined.key_length);
            reads.joined.push((AnyKey::from_bytes(&row.whole_key[key_at..])?, joined.stamp));
        }
        Ok(())
    }

    fn prepare(
        &self,
        reads: &Reads,
        mutations: &[Mutation],
        unread: &Entities,
        edition: &Edition,
    ) -> Result<Prepared> {
        let mut commit = Commit::new(edition.stamp, true);
        commit.reservation = reads.reservation.as_ref().map(|reservation| reservation.id);
        // The commit checks the stamp of each entity that it writes, so those need no other check.
        let mut unwritten = BTreeMap::from_iter(&reads.entities);
        for (number, mutation) in mutations.iter().enumerate() {
            let key = mutation.key();
            let current = reads.entities.get(key).or(unread.get(key));
            let current = current.ok_or_else(|| damaged("a transaction's read"))?.as_ref();
            let change =
                mutation.apply(current.map(|current| &current.stored), &edition.catalogue)?;
            if commit.add_write(number, key, current, &[change]) {
                unwritten.remove(key);
            }
        }

        let mut prepared = Prepared { commit, read_keys: Vec::new() };
        for (key, found) in unwritten {
            prepared.add_entity_read(key, found.as_ref().map(|found| found.stamp), edition);
        }
        for (key, stamp) in &reads.joined {
            prepared.add_entity_read(key, Some(*stamp), edition);
        }
        for scan in &reads.scans {
            prepared.add_scan(scan, edition)?;
        }
        if edition.stamp != self.edition.stamp {
            for kind in &reads.queried_kinds {
                prepared.add_indexes_since(&self.edition.catalogue, kind.as_deref(), edition)?;
            }
        }
        Ok(prepared)
    }

    /// The latest entities of the mutations that commute and that the transaction has not read.
    async fn read_unread(&self, reads: &Reads, mutations: &[Mutation]) -> Result<Entities> {
        let commuting = mutations.iter().filter(|mutation| mutation.commutes()).map(Mutation::key);
        let keys =
            Vec::from_iter(commuting.filter(|key| !reads.entities.contains_key(*key)).cloned());
        let mut unread = Entities::new();
        while unread.len() < keys.len() {
            let left = &keys[unread.len()..];
            let found = self.store.read_latest(left, usize::MAX).await?;
            unread.extend(left.iter().cloned().zip(found));
        }
        Ok(unread)
    }

    /// Says whether it has committed. If not, the catalogue or an unread entity had changed, which
    /// is no conflict.
    async fn try_commit(
        &self,
        reads: &Reads,
        mutations: &[Mutation],
        deadline: &Deadline,
    ) -> Result<bool> {
        let store = &self.store;
        let unread = by_deadline(deadline, pin!(self.read_unread(reads, mutations))).await?;
        let edition = store.edition();
        let Prepared { commit, read_keys } = self.prepare(reads, mutations, &unread, &edition)?;
        match store.commit(commit, deadline).await? {
            Outcome::Done(refusals) => {
                for refusal in &refusals {
                    let key = mutations.get(refusal.write).map(Mutation::key);
                    let is_unread = key.is_some_and(|key| unread.contains_key(key));
                    if !is_unread {
                        return Err(conflict(key));
                    }
                }
                Ok(refusals.is_empty())
            }
            Outcome::ReadChanged(read) => {
                Err(conflict(read_keys.get(read).and_then(Option::as_ref)))
            }
            Outcome::CatalogueChanged => {
                by_deadline(deadline, pin!(store.reload(&edition))).await?;
                Ok(false)
            }
        }
    }
}

#[async_trait]
impl Reader for Optimistic {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.edition.catalogue.clone()
    }

    async fn entities(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stamped>>> {
        let unread = {
            let reads = self.reads()?;
            Vec::from_iter(keys.iter().filter(|key| !reads.entities.contains_key(*key)).cloned())
        };
        let found = match &*unread {
            [] => Vec::new(),
            [key] => vec![self.store.get(Some(key)).await?],
            _ => self.store.read_latest(&unread, enough_bytes).await?,
        };
        let mut reads = self.reads()?;
        reads.statements += usize::from(!found.is_empty());
        for (key, found) in unread.into_iter().zip(found) {
            // If two calls race to read one key, both give what the first has noted.
            reads.entities.entry(key).or_insert(found);
        }
        Ok(keys.iter().map_while(|key| reads.entities.get(key).cloned()).collect())
    }

    async fn page(&self, scan: &Scan<'_>, from: Direction) -> Result<Rows> {
        // This fails if the attempt has ended.
        drop(self.reads()?);
        let request = PageRequest::new(self.store.edition(), scan, from).with_stamps();
        let read = self.store.read(request).await?;
        self.note_scan(scan, &read.found)?;
        Ok(read.found.to_rows(scan))
    }

    fn release(&self) {
        *self.reads.lock() = None;
    }
}

#[async_trait]
impl Attempt for ReaderView<Optimistic> {
    async fn observe(&self, kind: Option<&str>, _ancestor: Option<&AnyKey>) -> Result<()> {
        self.0.reads()?.queried_kinds.insert(kind.map(str::to_owned));
        Ok(())
    }

    fn assume_absent(&self, keys: &[AnyKey]) {
        let Ok(mut reads) = self.0.reads() else { return };
        reads.has_assumed = true;
        for key in keys {
            reads.entities.entry(key.clone()).or_insert(None);
        }
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        let attempt = &self.0;
        let reads = attempt.reads.lock().take().ok_or_else(ended)?;
        let _writing = attempt.store.writing.read().await;
        attempt.store.check_open()?;
        if mutations.is_empty() && reads.is_one_snapshot() {
            return Ok(());
        }
        let mut backoff = std::iter::repeat_n(Duration::ZERO, QUICK_TRIES).chain(pauses());
        while !attempt.try_commit(&reads, &mutations, deadline).await? {
            let pause = backoff.next().unwrap_or_default();
            if !pause.is_zero() {
                deadline.wait_for(pin!(sleep(pause))).await.ok_or_else(|| deadline.missed())?;
            }
        }
        Ok(())
    }
}

fn conflict(key: Option<&AnyKey>) -> Error {
    let error = Error::new(ErrorKind::Conflict, "it was written during the transaction");
    match key {
        Some(key) => error.with_key(key),
        None => error,
    }
}

fn index_dropped() -> Error {
    Error::new(ErrorKind::Conflict, "an index that the transaction read has been dropped")
}

fn ended() -> Error {
    Error::new(ErrorKind::Invalid, "the transaction that this belongs to has ended")
}
