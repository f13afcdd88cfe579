//! Compares every entity with every index entry, unique value and total, and mends what it can.

mod long_lists;
mod markers;
mod queues;
mod references;
mod totals;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;
use tracing::Instrument;

use self::long_lists::LongLists;
use crate::admin::aggregates::rebuild_aggregate;
use crate::admin::build::rebuild;
use crate::backend::{Capabilities, Row, Scan, View};
use crate::catalogue::{
    Aggregate, Catalogue, Index, IndexClass, IndexRef, IndexState, Kind, Schema,
};
use crate::database::{Database, EntityScan, Gets, IndexScan, Work};
use crate::index::{Entries, Entry, EntryParts};
use crate::values::{AnyKey, Direction, Dynamic, Error, ErrorKind, Result, Stored};

/// How many faults a report lists.
const EXAMPLES: usize = 100;

// What can be wrong with an entity's entry in an index.
const STRAY: &str = "has an entry that the entity does not";
const MISSING: &str = "lacks an entry of this entity";
const OUTDATED: &str = "carries an outdated copy of the entity";

/// What [`Datastore::verify`](crate::Datastore::verify) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// How many entities were read.
    pub entities: u64,
    /// How many index entries they should have.
    pub entries: u64,
    /// How many unique values are reserved.
    pub unique_values: u64,
    /// How many totals of aggregates were read.
    pub totals: u64,
    /// How many faults were found.
    pub faults: u64,
    /// The first hundred faults, each naming its key.
    pub examples: Vec<Error>,
    faulty_indexes: BTreeSet<IndexRef>,
    /// By id, each with its kind.
    faulty_aggregates: BTreeMap<u32, (String, Aggregate)>,
    /// The kinds with entities in NDB's forms, which the catalogue does not say they have.
    kinds_with_ndb_forms: BTreeSet<String>,
}

impl Verification {
    /// Whether entities and indexes agree.
    pub fn is_clean(&self) -> bool {
        self.faults == 0
    }

    fn fault(&mut self, fault: Error) {
        self.faults += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(fault);
        }
    }

    fn disagreement(&mut self, key: &AnyKey, index: &Index, problem: &str) {
        let message = format!("index {} {problem}", index.definition(&key.kind()).summary());
        self.fault(Error::new(ErrorKind::Corrupt, message).with_key(key));
        self.faulty_indexes.insert(index.reference);
    }

    /// Notes that an index cannot be read, or gives back an error that is not about damage. Every
    /// entity has been read by then, so the damage is the index's.
    fn damage(&mut self, kind: &str, index: &Index, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Corrupt {
            return Err(error);
        }
        self.fault(error.within(format_args!("index {}", index.definition(kind).summary())));
        self.faulty_indexes.insert(index.reference);
        Ok(())
    }
}

/// See [`Datastore::verify`](crate::Datastore::verify).
pub(crate) async fn verify(db: &Database) -> Result<Verification> {
    examine(db, false).instrument(tracing::debug_span!("verify")).await
}

/// See [`Datastore::repair`](crate::Datastore::repair).
pub(crate) async fn repair(db: &Database) -> Result<Verification> {
    db.check_writes_whole_store()?;
    let repair = async {
        let report = examine(db, true).await?;
        // Release 0.1 has declared a model over entities in NDB's forms. It must not write to the
        // mended indexes.
        for kind in &report.kinds_with_ndb_forms {
            let allow = |catalogue: &mut Catalogue| {
                catalogue.allow_datastore_forms(kind);
                Ok(())
            };
            db.store.change_catalogue(allow).await?;
        }
        rebuild(&db.store, &report.faulty_indexes).await?;
        for (kind, aggregate) in report.faulty_aggregates.values() {
            rebuild_aggregate(db, kind, aggregate).await?;
        }
        Ok(report)
    };
    repair.instrument(tracing::debug_span!("repair")).await
}

async fn examine(db: &Database, is_repair: bool) -> Result<Verification> {
    db.check_reads_whole_store()?;
    let view = db.store.latest_view().await?;
    let catalogue = view.catalogue();
    let mut verifier = Verifier { db, view, is_repair, report: Verification::default() };
    for (name, kind) in catalogue.user_kinds() {
        verifier.verify_kind(name, kind).await?;
        verifier.verify_references(kind).await?;
    }
    verifier.verify_queues(&catalogue).await?;
    verifier.verify_markers(&catalogue).await?;
    verifier.verify_totals(&catalogue).await?;
    Ok(verifier.report)
}

struct Verifier<'a> {
    db: &'a Database,
    view: Arc<dyn View>,
    is_repair: bool,
    report: Verification,
}

impl Verifier<'_> {
    /// Counts the entries that the entities should have, and then those that the indexes rightly
    /// have. Only if these differ, or an index cannot be read whole, is each entry looked up.
    async fn verify_kind(&mut self, name: &str, kind: &Kind) -> Result<()> {
        let expected = self.count_expected_entries(name, kind).await?;
        let total = expected.values().sum();
        let mut done = 0;
        let mut long_lists = LongLists::new(kind);
        let mut doubtful = BTreeSet::new();
        for index in kind.indexes.iter().filter(|index| index.state != IndexState::Dropping) {
            self.db.store.report(Work::Verifying, name, done, total);
            let expected = expected.get(&index.reference).copied().unwrap_or(0);
            done += expected;
            self.report.entries += expected;
            match self.is_doubtful(index, expected, &mut long_lists).await {
                Ok(true) if index.state == IndexState::Ready => {
                    doubtful.insert(index.reference);
                }
                Ok(_) => {}
                Err(error) => self.report.damage(name, index, error)?,
            }
        }
        self.look_up_entries(name, kind, doubtful).await?;
        self.db.store.report(Work::Verifying, name, total, total);
        Ok(())
    }

    /// Verifies one of the store's own kinds, whose entities and entries the report does not count.
    async fn verify_own_kind(&mut self, name: &str, kind: &Kind) -> Result<()> {
        let entities = self.report.entities;
        let entries = self.report.entries;
        self.verify_kind(name, kind).await?;
        self.report.entities = entities;
        self.report.entries = entries;
        Ok(())
    }

    /// Whether an index may lack entries. On the way it reports the entries that the index should
    /// not have.
    async fn is_doubtful(
        &mut self,
        index: &Index,
        expected: u64,
        long_lists: &mut LongLists<'_>,
    ) -> Result<bool> {
        let capabilities = self.db.store.capabilities;
        if index.reference.class == IndexClass::Ancestor && capabilities.partitions_by_group {
            return Ok(true);
        }
        let mut is_doubtful = false;
        for &direction in directions(index.reference, capabilities) {
            is_doubtful |=
                self.count_right_entries(index, direction, long_lists).await? != expected;
        }
        Ok(is_doubtful)
    }

    /// How many entries each index should have. It also checks each entity itself.
    async fn count_expected_entries(
        &mut self,
        name: &str,
        kind: &Kind,
    ) -> Result<HashMap<IndexRef, u64>> {
        let schema = self.db.store.schemas.get(name).copied();
        let now = self.db.store.now();
        let mut expected = HashMap::new();
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                self.report.entities += 1;
                let entries = Dynamic::decode(stored.record())
                    .and_then(|_| Entries::existing(&key, &stored, &kind.indexes, |_| true));
                let entries = match entries {
                    Ok(entries) => entries,
                    Err(error) => {
                        self.report.fault(error.with_key(&key));
                        continue;
                    }
                };
                for entry in entries.iter() {
                    *expected.entry(entry.index).or_default() += 1;
                }
                if !kind.has_datastore_forms && kind.finds_ndb_forms(&stored) {
                    self.report.kinds_with_ndb_forms.insert(name.to_owned());
                }
                if !kind.has_expired(&stored, now)
                    && let Err(problem) = check_suits(schema, kind, &key, &stored)
                {
                    self.report.fault(problem.with_kind(ErrorKind::Incompatible).with_key(&key));
                }
            }
        }
        Ok(expected)
    }

    async fn count_right_entries(
        &mut self,
        index: &Index,
        direction: Direction,
        long_lists: &mut LongLists<'_>,
    ) -> Result<u64> {
        let mut scan = IndexScan::new(index.reference, direction, true);
        let mut right = 0;
        while let Some(rows) = scan.next(&*self.view).await? {
            let mut rows = Vec::from_iter(rows.iter());
            rows.dedup_by(|a, b| a.entry == b.entry);
            let keys = rows.iter().map(|row| index.key_of(row.entry, direction));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut entities = Gets::new(&*self.view, &keys);
            for (row, key) in rows.iter().zip(&keys) {
                let stored = entities.next().await?;
                let entry = Entry {
                    index: index.reference,
                    bytes: &oriented(row.entry, direction, direction),
                };
                let is_listed =
                    stored.as_ref().is_some_and(|stored| long_lists.has(key, stored, entry));
                right += u64::from(is_listed);
                let problem = if is_listed { outdated(*row, stored.as_ref()) } else { Some(STRAY) };
                // On other backends strays are part of the design.
                if let Some(problem) = problem
                    && self.db.store.capabilities.has_exact_entries
                {
                    self.report.disagreement(key, index, problem);
                }
            }
        }
        Ok(right)
    }

    /// Looks up each entity's entries in the `doubtful` indexes, in one pass over the kind.
    async fn look_up_entries(
        &mut self,
        name: &str,
        kind: &Kind,
        mut doubtful: BTreeSet<IndexRef>,
    ) -> Result<()> {
        let capabilities = self.db.store.capabilities;
        let view = self.view.clone();
        let mut scan = EntityScan::new(view.clone(), kind.keys());
        while !doubtful.is_empty()
            && let Some(entities) = scan.next().await?
        {
            let is_doubtful = |index: &Index| doubtful.contains(&index.reference);
            let mut listed = Vec::new();
            for (key, stored) in &entities {
                let entries = Entries::existing(key, stored, &kind.indexes, is_doubtful);
                listed.push((key, stored, entries.unwrap_or_default()));
            }
            let mut subjects = Vec::new();
            let mut lookups = Vec::new();
            for (key, stored, entries) in &listed {
                for index in BTreeSet::from_iter(entries.iter().map(|entry| entry.index)) {
                    for &direction in directions(index, capabilities) {
                        subjects.push((*key, index));
                        lookups.push(look_up(&*view, index, direction, key, stored, entries));
                    }
                }
            }
            for ((key, index), outcome) in subjects.into_iter().zip(join_all(lookups).await) {
                let Some(index) = kind.indexes.with_id(index.id) else { continue };
                match outcome {
                    Ok(Some(problem)) => self.report.disagreement(key, index, problem),
                    Ok(None) => {}
                    // A damaged index is reported once, and then read no further.
                    Err(error) if doubtful.remove(&index.reference) => {
                        self.report.damage(name, index, error)?
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }
}

/// The directions in which the backend stores an index.
fn directions(index: IndexRef, capabilities: Capabilities) -> &'static [Direction] {
    if index.class == IndexClass::BuiltIn && capabilities.stores_both_directions {
        &[Direction::Ascending, Direction::Descending]
    } else {
        &[Direction::Ascending]
    }
}

/// Reads an entity through the program's model or, without one, holds it to the store's
/// declarations.
fn check_suits(schema: Option<&Schema>, kind: &Kind, key: &AnyKey, stored: &Stored) -> Result<()> {
    if let Some(schema) = schema {
        return schema.check_whole(key, stored);
    }
    kind.check_only(stored, |name| !kind.unchecked.contains(name)).map(drop)
}

/// The problem with a row that carries a copy of its entity, if the copy differs from `stored`.
fn outdated(row: Row<'_>, stored: Option<&Stored>) -> Option<&'static str> {
    let is_outdated = row.stored.is_some() && row.stored != stored.map(Stored::borrowed);
    is_outdated.then_some(OUTDATED)
}

/// What is wrong with one entity's entries in one index.
async fn look_up(
    view: &dyn View,
    index: IndexRef,
    direction: Direction,
    key: &AnyKey,
    stored: &Stored,
    entries: &Entries,
) -> Result<Option<&'static str>> {
    let root = key.root();
    for entry in entries.of_index(index) {
        let start = &oriented(entry.bytes, Direction::Ascending, direction);
        let end = &[start.as_slice(), &[0]].concat();
        let ancestor = Some(&root);
        let scan = Scan { direction, end, ancestor, entities: true, ..Scan::first(index, start) };
        let found = view.scan(scan).await?;
        let problem = match found.iter().next() {
            Some(row) => outdated(row, Some(stored)),
            None => Some(MISSING),
        };
        if let Some(problem) = problem {
            // The entity may have been written since it was read.
            let now = view.get_many(std::slice::from_ref(key), usize::MAX).await?;
            return Ok((now == [Some(stored.clone())]).then_some(problem));
        }
    }
    Ok(None)
}

/// An entry whose value is in the direction `from`, mirrored if the scan is a descending one.
fn oriented(entry: &[u8], from: Direction, scan: Direction) -> Vec<u8> {
    match scan {
        Direction::Ascending => entry.to_vec(),
        Direction::Descending => EntryParts::new(entry, from).mirrored().collect(),
    }
}
