//! What one call of the commit function in `schema.sql` is given.
//!
//! A row lock protects an entity that is written. What is only read may be absent, and so has no
//! row to lock. Advisory locks stand in for those, and last only as long as the call:
//!
//! | Lock | Shared by | Exclusive for |
//! |---|---|---|
//! | the store's | every write | a change of the catalogue |
//! | a kind's | its writes | a transaction that has read a range of it with no ancestor |
//! | an entity group's | its writes | a transaction that has read something there and does not write it |
//!
//! Kinds and groups share a few locks by hash. Every release must number them alike.

use std::collections::BTreeMap;

use kinstore_core::backend::{Catalogue, Change, Entry, Notice, Stored};
use kinstore_core::{AnyKey, Result};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::connection::{Connection, Parameter};
use crate::get::Stamped;
use crate::listen;
use crate::rows::{CARRIED_BYTES, CATALOGUE, EPOCH, RangeRead, RowKey, whole_key};
use crate::statements::Statement;

pub(crate) const STORE_LOCK: i32 = 0;
/// Together these are fewer than the 64 locks that a server allows each transaction by default.
const KIND_LOCKS: u32 = 8;
const GROUP_LOCKS: u64 = 48;

/// What the function does with a row.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Action {
    Hold = b'h',
    Claim = b'c',
    Delete = b'd',
    Put = b'p',
    Insert = b'i',
}

struct RowWrite {
    action: Action,
    /// The number of the write that it is part of.
    write: i32,
    key: RowKey,
    /// For a row to hold, the stamp that it must have.
    stamp: Option<i64>,
    key_length: Option<i16>,
    entity: Option<Stored>,
}

/// The lock that keeps writers out of what was read.
#[derive(Clone, Copy)]
pub(crate) struct Lock(i32);

impl Lock {
    pub(crate) fn of_kind(id: u32) -> Self {
        Self(1 + (id % KIND_LOCKS) as i32)
    }

    pub(crate) fn of_group(key: &AnyKey) -> Self {
        let hash = xxh3_64(key.root().as_bytes());
        Self(1 + KIND_LOCKS as i32 + (hash % GROUP_LOCKS) as i32)
    }
}

pub(crate) struct Commit {
    catalogue_stamp: i64,
    /// Whether one write that is refused stops them all.
    is_atomic: bool,
    /// The id of the reservation that its transaction has, if any.
    pub(crate) reservation: Option<i64>,
    /// The advisory locks to take, each with whether it is exclusive.
    locks: BTreeMap<i32, bool>,
    reads: Vec<RangeRead>,
    rows: Vec<RowWrite>,
    pub(crate) notice: Notice,
    /// What to store in the catalogue's row.
    catalogue: Option<Vec<u8>>,
    bytes: usize,
}

impl Commit {
    pub(crate) fn new(catalogue_stamp: i64, is_atomic: bool) -> Self {
        let locks = BTreeMap::from([(STORE_LOCK, false)]);
        Self {
            catalogue_stamp,
            is_atomic,
            reservation: None,
            locks,
            reads: Vec::new(),
            rows: Vec::new(),
            notice: Notice::default(),
            catalogue: None,
            bytes: 0,
        }
    }

    /// A commit that waits for the writes under way, and makes every later write use this
    /// catalogue.
    pub(crate) fn of_catalogue(replaced_stamp: i64, next: &Catalogue) -> Result<Self> {
        let mut commit = Self::new(replaced_stamp, true);
        commit.locks.insert(STORE_LOCK, true);
        commit.catalogue = Some(next.to_bytes()?);
        for key in [CATALOGUE, EPOCH] {
            commit.push(RowWrite::new(Action::Put, 0, key.to_vec()));
        }
        Ok(commit)
    }

    pub(crate) fn has_writes(&self) -> bool {
        !self.rows.is_empty()
    }

    /// About how many bytes it sends.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes it depend on a read. Add the writes first: without any, a read needs no lock.
    pub(crate) fn add_read(&mut self, read: RangeRead, lock: Lock) {
        if self.has_writes() {
            self.locks.insert(lock.0, true);
        }
        self.reads.push(read);
    }

    /// Adds the write of one entity: changes that follow one another, starting from `current`.
    /// Returns false, and adds nothing, if no row has to be written.
    pub(crate) fn add_write(
        &mut self,
        write: usize,
        key: &AnyKey,
        current: Option<&Stamped>,
        changes: &[Change<'_>],
    ) -> bool {
        let Some(last) = changes.last() else { return false };
        let write = write as i32;
        let before = current.map(|current| &current.stored);
        let is_rewritten = last.stored.as_ref() != before;
        let entries = entry_writes(before, changes);
        if !is_rewritten && (entries.is_empty() || current.is_none()) {
            return false;
        }
        for lock in [Lock::of_kind(last.kind.id), Lock::of_group(key)] {
            self.locks.entry(lock.0).or_insert(false);
        }

        if is_rewritten {
            self.notice.add(key);
        }
        let entity_row =
            |action| RowWrite::new(action, write, whole_key(last.kind.id, key.as_bytes()));
        let entity = last.stored.clone();
        match current {
            None => self.push(RowWrite { entity, ..entity_row(Action::Claim) }),
            Some(current) => {
                self.push(RowWrite { stamp: Some(current.stamp), ..entity_row(Action::Hold) });
                if is_rewritten {
                    let action = if entity.is_some() { Action::Put } else { Action::Delete };
                    self.push(RowWrite { entity, ..entity_row(action) });
                }
            }
        }

        let key_length = i16::try_from(key.as_bytes().len()).ok();
        for (entry, EntryWrite { is_kept, carried }) in entries {
            // An entity that was absent has no entries, and a plain insert is the cheaper.
            let action = match (is_kept, current) {
                (true, None) => Action::Insert,
                (true, Some(_)) => Action::Put,
                (false, None) => continue,
                (false, Some(_)) => Action::Delete,
            };
            let row = RowWrite::new(action, write, whole_key(entry.index.id, entry.bytes));
            self.push(RowWrite { key_length, entity: carried.cloned(), ..row });
        }
        true
    }

    fn push(&mut self, row: RowWrite) {
        self.bytes += row.key.key.len() + row.key.long_key.as_ref().map_or(0, Vec::len);
        self.bytes += row.entity.as_ref().map_or(0, |entity| entity.as_bytes().len());
        self.rows.push(row);
    }

    pub(crate) async fn call(
        &self,
        connection: &mut Connection,
        stamp: i64,
        spent_receipts: &[i64],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        // The function locks rows in the order in which it is given them.
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_unstable_by_key(|row| &row.key.key);
        let rows = rows.iter().copied();
        let reads = self.reads.iter();
        let entity_of = |row| self.entity_of(row);
        let (listening_locks, payload) = self.notification();
        let arguments = [
            argument(stamp, Type::INT8),
            argument(self.catalogue_stamp, Type::INT8),
            argument(self.is_atomic, Type::BOOL),
            argument(self.reservation, Type::INT8),
            argument(spent_receipts, Type::INT8_ARRAY),
            array(self.locks.keys(), Type::INT4_ARRAY),
            array(self.locks.values(), Type::BOOL_ARRAY),
            array(reads.clone().map(|read| read.range.low()), Type::BYTEA_ARRAY),
            array(reads.clone().map(|read| read.range.high()), Type::BYTEA_ARRAY),
            array(reads.clone().map(|read| &read.range.start), Type::BYTEA_ARRAY),
            array(reads.clone().map(|read| &read.range.end), Type::BYTEA_ARRAY),
            array(reads.clone().map(|read| read.count), Type::INT8_ARRAY),
            array(reads.map(|read| read.sum), Type::INT8_ARRAY),
            array(rows.clone().map(|row| row.action as i8), Type::CHAR_ARRAY),
            array(rows.clone().map(|row| row.write), Type::INT4_ARRAY),
            array(rows.clone().map(|row| row.stamp), Type::INT8_ARRAY),
            array(rows.clone().map(|row| row.key_length), Type::INT2_ARRAY),
            array(rows.clone().map(|row| &row.key.key), Type::BYTEA_ARRAY),
            array(rows.clone().map(|row| &row.key.long_key), Type::BYTEA_ARRAY),
            array(rows.map(entity_of), Type::BYTEA_ARRAY),
            argument(listening_locks, Type::INT4_ARRAY),
            argument(payload, Type::TEXT),
        ];
        let parameters: Vec<Parameter<'_>> =
            arguments.iter().map(|(value, ty)| (&**value as _, ty.clone())).collect();
        connection.query(Statement::Commit, &parameters).await
    }

    /// The listening locks whose holders are to be notified, and with what.
    fn notification(&self) -> (Vec<i32>, String) {
        if self.catalogue.is_some() {
            return (listen::every_lock().collect(), String::new());
        }
        (self.notice.kinds().map(listen::lock_of).collect(), listen::payload_of(&self.notice))
    }

    fn entity_of<'a>(&'a self, row: &'a RowWrite) -> Option<&'a [u8]> {
        match &self.catalogue {
            Some(catalogue) if row.key.key == CATALOGUE => Some(catalogue),
            _ => row.entity.as_ref().map(Stored::as_bytes),
        }
    }
}

type Argument<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

fn argument<'a>(value: impl ToSql + Send + Sync + 'a, ty: Type) -> Argument<'a> {
    (Box::new(value), ty)
}

fn array<'a>(elements: impl Iterator<Item: ToSql + Send + Sync + 'a>, ty: Type) -> Argument<'a> {
    argument(Vec::from_iter(elements), ty)
}

impl RowWrite {
    fn new(action: Action, write: i32, whole_key: Vec<u8>) -> Self {
        Self {
            action,
            write,
            key: RowKey::new(whole_key),
            stamp: None,
            key_length: None,
            entity: None,
        }
    }
}

struct EntryWrite<'a> {
    is_kept: bool,
    carried: Option<&'a Stored>,
}

/// The last thing that some changes do to each entry that they touch.
fn entry_writes<'a>(
    mut before: Option<&'a Stored>,
    changes: &'a [Change<'_>],
) -> BTreeMap<Entry<'a>, EntryWrite<'a>> {
    let mut writes = BTreeMap::new();
    for change in changes {
        let after = change.stored.as_ref();
        for entry in change.removed() {
            writes.insert(entry, EntryWrite { is_kept: false, carried: None });
        }
        for (entry, carried) in change.added(after != before, CARRIED_BYTES) {
            writes.insert(entry, EntryWrite { is_kept: true, carried });
        }
        before = after;
    }
    writes
}
