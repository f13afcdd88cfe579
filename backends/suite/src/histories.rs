//! Seeded concurrent transactions, and a check that some serial order explains them.
//!
//! Every write stores its transaction's number in a slot that the transaction has read, so the
//! order of each slot's versions is known. The history is serializable if the graph of who read or
//! replaced whose version has no cycle. Slots start out absent, and a query reads all the slots of
//! one group, so write skew and phantoms are cycles too.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use kinstore::prelude::*;
use kinstore::{Handle, Manifest, Result};

use crate::models::{Book, id};
use crate::site::{Outcome, Site, assert_clean, open_with, settings};

const GROUPS: i64 = 3;
const SLOTS: i64 = 3;
/// The version of a slot that nothing has written.
const ABSENT: i64 = 0;
/// The number given to the last look, which comes after every transaction.
const LAST_LOOK: i64 = i64::MAX;

/// A group, and an id in it.
type Slot = (i64, i64);

/// What a slot holds.
#[derive(Model)]
#[model(parent = Book)]
struct Cell {
    /// The name of its group, so that a query without an ancestor can find it.
    group: String,
    #[model(indexed = false)]
    value: i64,
}

/// How transactions read what they do not write.
#[derive(Clone, Copy, Debug)]
pub enum Reads {
    /// They read only the slot that they write, so the only anomaly is a lost update.
    OwnSlot,
    /// They get other slots, which allows write skew.
    Gets,
    /// They query other groups, which allows phantoms.
    Queries,
    /// The same, by queries without an ancestor.
    Ranges,
    /// All of these, and they write up to two slots.
    Mixed,
}

/// How a query finds the slots of a group.
#[derive(Clone, Copy)]
enum Lookup {
    Ancestor,
    Equality,
    Prefix,
    KeyRange,
}

/// The first is the only one with an ancestor.
const LOOKUPS: [Lookup; 4] = [Lookup::Ancestor, Lookup::Equality, Lookup::Prefix, Lookup::KeyRange];

/// What one transaction read and wrote.
#[derive(Debug, Default)]
pub struct Record {
    reads: BTreeMap<Slot, i64>,
    writes: BTreeSet<Slot>,
}

/// The slots of one seed, which no other seed touches.
#[derive(Clone, Copy)]
pub struct Board(pub u64);

impl Board {
    fn name(self, group: i64) -> String {
        format!("{}-{group}", self.0)
    }

    fn group(self, group: i64) -> Key<Book> {
        Book::key(self.name(group))
    }

    /// Reads all the slots of a group.
    async fn query(
        self,
        db: &Handle,
        group: i64,
        lookup: Lookup,
        record: &mut Record,
    ) -> Result<()> {
        let name = self.name(group);
        let key = |slot| self.group(group).child::<Cell>(slot);
        let query = match lookup {
            Lookup::Ancestor => Cell::query().ancestor(&self.group(group)),
            Lookup::Equality => Cell::query().filter(Cell::GROUP.eq(&name)),
            Lookup::Prefix => {
                Cell::query().filter(Cell::GROUP.starts_with(&name)).order(Cell::GROUP.desc())
            }
            Lookup::KeyRange => {
                Cell::query().filter(Cell::KEY.ge(key(1)).and(Cell::KEY.le(key(SLOTS))))
            }
        };
        let found = query.fetch(db).await?;
        for slot in 1..=SLOTS {
            let cell = found.iter().find(|cell| id(cell.key()) == slot);
            let version = cell.map_or(ABSENT, |cell| cell.value);
            record.reads.entry((group, slot)).or_insert(version);
        }
        Ok(())
    }

    async fn get(self, db: &Handle, slot: Slot, record: &mut Record) -> Result<()> {
        let found = db.get(&self.group(slot.0).child::<Cell>(slot.1)).await?;
        record.reads.entry(slot).or_insert(found.map_or(ABSENT, |cell| cell.value));
        Ok(())
    }

    /// The body of transaction `number`, which is 1 or more.
    pub async fn play(self, tx: &Handle, number: i64, reads: Reads) -> Result<Record> {
        let mut random = fastrand::Rng::with_seed(self.0 << 32 | number as u64);
        let mut record = Record::default();
        // Each choice below takes its own bits of this byte.
        let coins = random.u8(..);
        let mut slot = || (random.i64(0..GROUPS), random.i64(1..=SLOTS));
        let (gets, queries, writes) = match reads {
            Reads::OwnSlot => (false, false, 1),
            Reads::Gets => (true, false, 1),
            Reads::Queries | Reads::Ranges => (false, true, 1),
            Reads::Mixed => (coins & 1 > 0, coins & 2 > 0, (coins >> 2) % 3),
        };
        if gets {
            self.get(tx, slot(), &mut record).await?;
        }
        if queries {
            let choice = match reads {
                Reads::Queries => 0,
                Reads::Ranges => 1 + (coins >> 4) % 3,
                _ => coins >> 6,
            };
            let (group, _) = slot();
            self.query(tx, group, LOOKUPS[usize::from(choice)], &mut record).await?;
        }
        for _ in 0..writes {
            let slot = slot();
            self.get(tx, slot, &mut record).await?;
            tokio::task::yield_now().await;
            let cell = Cell { group: self.name(slot.0), value: number };
            tx.put(&self.group(slot.0).child(slot.1), cell).await?;
            record.writes.insert(slot);
        }
        Ok(record)
    }

    /// Reads what is left, as one more transaction that comes after all the others.
    pub async fn last_look(self, db: &Handle) -> Result<Record> {
        let mut record = Record::default();
        for group in 0..GROUPS {
            self.query(db, group, Lookup::Ancestor, &mut record).await?;
        }
        Ok(record)
    }
}

impl Record {
    /// The transactions whose writes this one read.
    pub fn sources(&self) -> impl Iterator<Item = i64> {
        self.reads.values().copied().filter(|version| *version != ABSENT)
    }
}

/// Runs one seed's transactions, and returns what is wrong with their history, if anything.
pub async fn anomaly(db: &Datastore, seed: u64, reads: Reads) -> Result<Option<String>> {
    let task = |task: i64| {
        let db = db.clone();
        tokio::spawn(async move {
            let mut records = Vec::new();
            for number in task * 3 + 1..=task * 3 + 3 {
                let record =
                    db.transaction(async |tx| Board(seed).play(tx, number, reads).await).await?;
                records.push((number, record));
            }
            Ok::<_, kinstore::Error>(records)
        })
    };
    let mut committed = BTreeMap::new();
    for records in try_join_all((0..6).map(task)).await.unwrap() {
        committed.extend(records?);
    }
    let last = Board(seed).last_look(db).await?;
    Ok(check(&committed, &last).err())
}

/// Checks the transactions that committed, by number, and what they left.
pub fn check(committed: &BTreeMap<i64, Record>, last: &Record) -> Result<(), String> {
    let mut replaced_by = BTreeMap::new();
    for (number, record) in committed {
        for slot in &record.writes {
            if let Some(other) = replaced_by.insert((*slot, record.reads[slot]), *number) {
                return Err(format!(
                    "lost update: {other} and {number} replaced one version of {slot:?}"
                ));
            }
        }
    }

    // An edge says that its first transaction must come before its second.
    let mut edges = BTreeSet::new();
    for (&number, record) in committed.iter().chain([(&LAST_LOOK, last)]) {
        for (&slot, &version) in &record.reads {
            let was_written =
                committed.get(&version).is_some_and(|writer| writer.writes.contains(&slot));
            if version != ABSENT && !was_written {
                return Err(format!("{number} read a write of {version}, which did not commit"));
            }
            edges.insert((version, number));
            if let Some(&replacer) = replaced_by.get(&(slot, version))
                && replacer != number
            {
                edges.insert((number, replacer));
            }
        }
        if number != LAST_LOOK {
            edges.insert((number, LAST_LOOK));
        }
    }
    check_no_cycle(edges)
}

/// Takes out the transactions that none has to precede, again and again. If edges are left in the
/// end, there is a cycle among them.
fn check_no_cycle(mut edges: BTreeSet<(i64, i64)>) -> Result<(), String> {
    while !edges.is_empty() {
        let count = edges.len();
        let preceded: BTreeSet<_> = edges.iter().map(|(_, to)| *to).collect();
        edges.retain(|(from, _)| preceded.contains(from));
        if edges.len() == count {
            return Err(format!("cycle among {edges:?}"));
        }
    }
    Ok(())
}

/// The model of the slots.
pub fn manifest() -> Manifest {
    Manifest::from_yaml("").model::<Cell>()
}

pub async fn concurrent_histories_are_serializable(site: &dyn Site) -> Outcome {
    let db = open_with(site, manifest(), settings()).await?;
    let styles = [Reads::Mixed, Reads::Ranges, Reads::Queries, Reads::Gets, Reads::OwnSlot];
    let seeds = (100 / site.slowness() as u64).max(5);
    for (seed, reads) in (0..seeds).zip(styles.into_iter().cycle()) {
        assert_eq!(anomaly(&db, seed, reads).await?, None, "seed {seed}, {reads:?}");
    }
    assert_clean(&db).await
}
