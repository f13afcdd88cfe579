//! Seeded concurrent transactions, and a check that some serial order explains them.
//!
//! Every write stores its transaction's number in a slot that the transaction has read, so the
//! order of each slot's versions is known. The history is serializable if the graph of who read or
//! replaced whose version has no cycle. Slots start out absent, and a query reads all the slots of one
//! group, so write skew and phantoms are cycles too.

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

    /// Reads a group in one of four ways. Way 0 is by its ancestor.
    async fn query(self, db: &Handle, group: i64, way: u8, record: &mut Record) -> Result<()> {
        let name = self.name(group);
        let key = |slot| self.group(group).child::<Cell>(slot);
        let query = match way {
            0 => Cell::query().ancestor(&self.group(group)),
            1 => Cell::query().filter(Cell::GROUP.eq(&name)),
            2 => Cell::query().filter(Cell::GROUP.starts_with(&name)).order(Cell::GROUP.desc()),
            _ => Cell::query().filter(Cell::KEY.ge(key(1)).and(Cell::KEY.le(key(SLOTS)))),
        };
        let found = query.fetch(db).await?;
        for slot in 1..=SLOTS {
            let version =
                found.iter().find(|it| id(it.key()) == slot).map_or(ABSENT, |it| it.value);
            record.reads.entry((group, slot)).or_insert(version);
        }
        Ok(())
    }

    async fn get(self, db: &Handle, slot: Slot, record: &mut Record) -> Result<()> {
        let found = db.get(&self.group(slot.0).child::<Cell>(slot.1)).await?;
        record.reads.entry(slot).or_insert(found.map_or(ABSENT, |it| it.value));
        Ok(())
    }

    /// The body of transaction `number`, which is 1 or more.
    pub async fn play(self, tx: &Handle, number: i64, reads: Reads) -> Result<Record> {
        let mut random = fastrand::Rng::with_seed(self.0 << 32 | number as u64);
        let (mut record, coins) = (Record::default(), random.u8(..));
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
            let way = match reads {
                Reads::Queries => 0,
                Reads::Ranges => 1 + (coins >> 4) % 3,
                _ => coins >> 6,
            };
            self.query(tx, slot().0, way, &mut record).await?;
        }
        for _ in 0..writes {
            let slot = slot();
            self.get(tx, slot, &mut record).await?;
            tokio::task::yield_now().await;
            tx.put(
                &self.group(slot.0).child(slot.1),
                Cell { group: self.name(slot.0), value: number },
            )
            .await?;
            record.writes.insert(slot);
        }
        Ok(record)
    }

    /// Reads what is left, as one more transaction that comes after all the others.
    pub async fn last_look(self, db: &Handle) -> Result<Record> {
        let mut record = Record::default();
        for group in 0..GROUPS {
            self.query(db, group, 0, &mut record).await?;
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
                records.push((
                    number,
                    db.transaction(async |tx| Board(seed).play(tx, number, reads).await).await?,
                ));
            }
            Ok(records)
        })
    };
    let records =
        try_join_all((0..6).map(task)).await.unwrap().into_iter().collect::<Result<Vec<_>>>()?;
    Ok(check(&records.into_iter().flatten().collect(), &Board(seed).last_look(db).await?).err())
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
    let mut edges = BTreeSet::new();
    for (number, record) in committed.iter().chain([(&i64::MAX, last)]) {
        for (slot, version) in &record.reads {
            if *version != ABSENT
                && committed.get(version).is_none_or(|it| !it.writes.contains(slot))
            {
                return Err(format!("{number} read a write of {version}, which did not commit"));
            }
            edges.insert((*version, *number));
            edges.extend(
                replaced_by
                    .get(&(*slot, *version))
                    .filter(|it| *it != number)
                    .map(|it| (*number, *it)),
            );
        }
        edges.extend(Some((*number, i64::MAX)).filter(|(from, to)| from != to));
    }
    // Whatever nothing has to precede can go first. What is then left is in a cycle.
    loop {
        let (count, later): (_, BTreeSet<_>) =
            (edges.len(), edges.iter().map(|(_, to)| *to).collect());
        edges.retain(|(from, _)| later.contains(from));
        match edges.len() {
            0 => return Ok(()),
            left if left == count => return Err(format!("cycle among {edges:?}")),
            _ => {}
        }
    }
}

/// The model of the slots.
pub fn manifest() -> Manifest {
    Manifest::from_yaml("").model::<Cell>()
}

pub async fn concurrent_histories_are_serializable(site: &dyn Site) -> Outcome {
    let db = open_with(site, manifest(), settings()).await?;
    let styles = [Reads::Mixed, Reads::Ranges, Reads::Queries, Reads::Gets, Reads::OwnSlot]
        .into_iter()
        .cycle();
    for (seed, reads) in (0..(100 / site.slowness() as u64).max(5)).zip(styles) {
        assert_eq!(anomaly(&db, seed, reads).await?, None, "seed {seed}, {reads:?}");
    }
    assert_clean(&db).await
}
