//! Compares every entity with every index entry and unique value, and mends what it can.

mod markers;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::try_join_all;
use tracing::Instrument;

use crate::admin::build::rebuild;
use crate::backend::{Row, Scan, View};
use crate::catalogue::{Index, IndexClass, IndexRef, IndexState, Kind, Schema};
use crate::database::{Database, EntityScan, IndexScan, Work};
use crate::index::{Entries, Entry, EntryParts};
use crate::values::{AnyKey, Direction, Dynamic, Error, ErrorKind, Result, Stored, Version};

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
    /// How many faults were found.
    pub faults: u64,
    /// The first hundred faults, each naming its key.
    pub examples: Vec<Error>,
    faulty: BTreeSet<IndexRef>,
}

impl Verification {
    /// Whether entities and indexes agree.
    pub fn is_clean(&self) -> bool {
        self.faults == 0
    }

    fn fault(&mut self, fault: Error) {
        self.faults += 1;
        if self.examples.len() < 100 {
            self.examples.push(fault);
        }
    }

    fn disagreement(&mut self, key: &AnyKey, index: &Index, problem: &str) {
        let message = format!("index {} {problem}", index.definition(&key.kind()).summary());
        self.fault(Error::new(ErrorKind::Corrupt, message).with_key(key));
        self.faulty.insert(index.reference);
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
        rebuild(&db.store, &report.faulty).await?;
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
    }
    verifier.verify_markers(&catalogue).await?;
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
        for index in kind.indexes.iter().filter(|index| index.state != IndexState::Dropping) {
            self.db.store.report(Work::Verifying, name, done, total);
            let expected = expected.get(&index.reference).copied().unwrap_or(0);
            done += expected;
            self.report.entries += expected;
            match self.verify_index(kind, index, expected).await {
                // Every entity has been read, so the damage is the index's.
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    self.report.fault(
                        error.within(format_args!("index {}", index.definition(name).summary())),
                    );
                    self.report.faulty.insert(index.reference);
                }
                outcome => outcome?,
            }
        }
        self.db.store.report(Work::Verifying, name, total, total);
        Ok(())
    }

    async fn verify_index(&mut self, kind: &Kind, index: &Index, expected: u64) -> Result<()> {
        let capabilities = self.db.store.capabilities;
        let is_mirrored =
            index.reference.class == IndexClass::BuiltIn && capabilities.stores_both_directions;
        let is_scattered =
            index.reference.class == IndexClass::Ancestor && capabilities.partitions_by_group;
        let directions: &[_] = if is_mirrored {
            &[Direction::Ascending, Direction::Descending]
        } else {
            &[Direction::Ascending]
        };
        for &direction in directions {
            let is_doubtful =
                is_scattered || self.count_right_entries(index, direction).await? != expected;
            if is_doubtful && index.state == IndexState::Ready {
                self.look_up_entries(kind, index, direction).await?;
            }
        }
        Ok(())
    }

    /// Also checks each entity itself.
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
                    .and_then(|_| Entries::existing(&key, &stored, &kind.indexes));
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
                if !kind.has_expired(&stored, now)
                    && let Err(problem) = check_suits(schema, kind, &key, &stored)
                {
                    self.report.fault(problem.with_kind(ErrorKind::Incompatible).with_key(&key));
                }
            }
        }
        Ok(expected)
    }

    async fn count_right_entries(&mut self, index: &Index, direction: Direction) -> Result<u64> {
        let mut scan = IndexScan::new(index.reference, direction, true);
        let mut right = 0;
        let mut long_lists = LongLists::default();
        while let Some(rows) = scan.next(&*self.view).await? {
            let mut rows = Vec::from_iter(rows.iter());
            rows.dedup_by(|a, b| a.entry == b.entry);
            let keys = rows.iter().map(|row| index.key_of(row.entry, direction));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let entities = self.view.get_many(&keys, usize::MAX).await?;
            for ((row, key), stored) in rows.iter().zip(&keys).zip(entities) {
                let entry = Entry {
                    index: index.reference,
                    bytes: &oriented(row.entry, direction, direction),
                };
                let is_listed =
                    stored.as_ref().is_some_and(|stored| long_lists.has(index, key, stored, entry));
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

    async fn look_up_entries(
        &mut self,
        kind: &Kind,
        index: &Index,
        direction: Direction,
    ) -> Result<()> {
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            let mut lookups = Vec::new();
            for (key, stored) in &entities {
                lookups.push(look_up(&*self.view, index, direction, key, stored));
            }
            for ((key, _), problem) in entities.iter().zip(try_join_all(lookups).await?) {
                if let Some(problem) = problem {
                    self.report.disagreement(key, index, problem);
                }
            }
        }
        Ok(())
    }
}

/// Reads an entity through the program's model or, without one, holds it to the store's declarations.
fn check_suits(schema: Option<&Schema>, kind: &Kind, key: &AnyKey, stored: &Stored) -> Result<()> {
    if let Some(schema) = schema {
        return schema.check_whole(key, stored);
    }
    for (name, declared) in &kind.properties {
        if !kind.unchecked.contains(name) {
            declared.check(name, stored.record())?;
        }
    }
    Ok(())
}

/// The entries of some entities that have many in one index, so that those are not worked out
/// again for each of them.
#[derive(Default)]
struct LongLists(HashMap<(AnyKey, Version), Entries>);

impl LongLists {
    fn has(&mut self, index: &Index, key: &AnyKey, stored: &Stored, entry: Entry<'_>) -> bool {
        let name = (key.clone(), stored.version());
        if let Some(entries) = self.0.get(&name) {
            return entries.contains(entry);
        }
        let entries = Entries::existing(key, stored, [index]).unwrap_or_default();
        let is_listed = entries.contains(entry);
        if entries.iter().len() > 32 && self.0.len() < 256 {
            self.0.insert(name, entries);
        }
        is_listed
    }
}

const STRAY: &str = "has an entry that the entity does not";
const MISSING: &str = "lacks an entry of this entity";

fn outdated(row: Row<'_>, stored: Option<&Stored>) -> Option<&'static str> {
    (row.stored.is_some() && row.stored != stored.map(Stored::borrowed))
        .then_some("carries an outdated copy of the entity")
}

/// What is wrong with one entity's entries in one index.
async fn look_up(
    view: &dyn View,
    index: &Index,
    direction: Direction,
    key: &AnyKey,
    stored: &Stored,
) -> Result<Option<&'static str>> {
    let entries = Entries::existing(key, stored, [index]).unwrap_or_default();
    let root = key.root();
    for entry in entries.iter() {
        let start = &oriented(entry.bytes, Direction::Ascending, direction);
        let end = &[start.as_slice(), &[0]].concat();
        let ancestor = Some(&root);

        let scan = Scan {
            direction,
            end,
            ancestor,
            entities: true,
            ..Scan::first(index.reference, start)
        };
        let found = view.scan(scan).await?;
        if let Some(problem) =
            found.iter().next().map_or(Some(MISSING), |row| outdated(row, Some(stored)))
        {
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
