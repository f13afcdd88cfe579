//! Compares every entity with every index entry.

use std::collections::HashMap;
use std::sync::Arc;

use tracing::Instrument;

use super::Datastore;
use super::indexes::{EntityScan, IndexScan};
use crate::backend::{
    Entries, Entry, EntryParts, Index, IndexClass, IndexState, Kind, Row, Scan, View,
};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::manifest::Direction;
use crate::value::Dynamic;

/// What [`Datastore::verify`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// How many entities were read.
    pub entities: u64,
    /// How many index entries agree with their entity.
    pub entries: u64,
    /// How many faults were found.
    pub faults: u64,
    /// The first hundred faults, each naming its key.
    pub examples: Vec<Error>,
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
    }
}

impl Datastore {
    /// Reads the whole store, and checks that each entity decodes and has exactly the index
    /// entries that it should. Bytes that fail their checksum end it with an error.
    pub async fn verify(&self) -> Result<Verification> {
        self.whole_store()?;
        let verify = async {
            let view = self.store.backend.view().await?;
            let catalogue = view.newer_catalogue().await?.unwrap_or_else(|| view.catalogue());
            let mut verifier = Verifier { view, report: Verification::default() };
            for kind in catalogue.kinds.values() {
                verifier.kind(kind).await?;
            }
            Ok(verifier.report)
        };
        verify.instrument(tracing::debug_span!("verify")).await
    }
}

struct Verifier {
    view: Arc<dyn View>,
    report: Verification,
}

impl Verifier {
    /// Counts the entries that the entities should have, and then those that the indexes rightly
    /// have. Only if these differ is each entry looked up.
    async fn kind(&mut self, kind: &Kind) -> Result<()> {
        let mut expected = HashMap::<_, u64>::new();
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                self.report.entities += 1;
                match Dynamic::decode(stored.record())
                    .and_then(|_| Entries::existing(&key, &stored, &kind.indexes))
                {
                    Ok(entries) => {
                        entries.iter().for_each(|it| *expected.entry(it.index).or_default() += 1)
                    }
                    Err(error) => self.report.fault(error.with_key(&key)),
                }
            }
        }
        for index in &kind.indexes {
            // A backend that is not exact may keep each direction of a built-in index apart.
            let mirrored = index.at.class == IndexClass::BuiltIn && !self.view.is_exact();
            for direction in
                [Direction::Ascending].into_iter().chain(mirrored.then_some(Direction::Descending))
            {
                let right = self.count_right_entries(index, direction).await?;
                self.report.entries += if direction == Direction::Ascending { right } else { 0 };
                if index.state == IndexState::Ready
                    && right != expected.get(&index.at).copied().unwrap_or(0)
                {
                    self.find_missing_entries(kind, index, direction).await?;
                }
            }
        }
        Ok(())
    }

    async fn count_right_entries(&mut self, index: &Index, direction: Direction) -> Result<u64> {
        let (mut scan, mut right) = (IndexScan::new(index.at, direction, true), 0);
        while let Some(mut rows) = scan.next(&*self.view).await? {
            rows.dedup_by(|a, b| a.entry == b.entry);
            for rows in rows.chunks(64) {
                let keys: Vec<_> = rows
                    .iter()
                    .map(|row| index.key_of(&row.entry, direction))
                    .collect::<Result<_>>()?;
                let entities = self.view.get_many(&keys).await?;
                for ((Row { entry, stored: carried }, key), stored) in
                    rows.iter().zip(&keys).zip(entities)
                {
                    let bytes = &oriented(entry, direction, direction);
                    let entries =
                        stored.as_ref().and_then(|it| Entries::existing(key, it, [index]).ok());
                    let is_listed =
                        entries.is_some_and(|it| it.contains(Entry { index: index.at, bytes }));
                    right += u64::from(is_listed);
                    // Where a view is not exact, strays are part of the design.
                    if self.view.is_exact() && !is_listed {
                        self.report.disagreement(
                            key,
                            index,
                            "has an entry that the entity does not",
                        );
                    } else if self.view.is_exact() && carried.is_some() && *carried != stored {
                        self.report.disagreement(
                            key,
                            index,
                            "carries an outdated copy of the entity",
                        );
                    }
                }
            }
        }
        Ok(right)
    }

    async fn find_missing_entries(
        &mut self,
        kind: &Kind,
        index: &Index,
        direction: Direction,
    ) -> Result<()> {
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                let entries = Entries::existing(&key, &stored, [index]).unwrap_or_default();
                for entry in entries.iter() {
                    let start = &oriented(entry.bytes, Direction::Ascending, direction);
                    let (end, root) = (&[start.as_slice(), &[0]].concat(), key.root());
                    let ancestor = Some(&root);
                    let scan = Scan {
                        index: index.at,
                        direction,
                        start,
                        end,
                        limit: 1,
                        ancestor,
                        entities: false,
                    };
                    // The entity may have been written since it was read.
                    if self.view.scan(scan).await?.rows.is_empty()
                        && self.view.get_many(std::slice::from_ref(&key)).await?
                            == [Some(stored.clone())]
                    {
                        self.report.disagreement(&key, index, "lacks an entry of this entity");
                    }
                }
            }
        }
        Ok(())
    }
}

/// An entry whose value is in the direction `from`, mirrored if the scan is a descending one.
fn oriented(entry: &[u8], from: Direction, scan: Direction) -> Vec<u8> {
    match scan {
        Direction::Ascending => entry.to_vec(),
        Direction::Descending => EntryParts::new(entry, from).mirrored().collect(),
    }
}
