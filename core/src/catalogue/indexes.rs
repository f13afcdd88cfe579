//! A kind's indexes, arranged so that one entity or one query finds its own without a walk over
//! all.
//!
//! Each dynamic property name has an index, so a kind can have thousands that most of its entities
//! are not in.

use std::ops::{Deref, DerefMut};

use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::index::{Index, IndexClass, Reading};
use crate::values::KEY;

/// Derefs to all of a kind's indexes, in the order of their ids. Their states may be changed in
/// place, but never their ids or their columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Indexes {
    all: Vec<Index>,
    /// Positions in `all`, by the name of the index's first column.
    by_first_column: HashMap<Box<[u8]>, SmallVec<[usize; 2]>>,
    /// The positions of the indexes that can list an entity which lacks their first column.
    general: Vec<usize>,
    /// The positions of the indexes that are not built in.
    composite: Vec<usize>,
}

impl Indexes {
    /// Adds an index whose id is above all the others'.
    pub(crate) fn push(&mut self, index: Index) {
        let position = self.all.len();
        let first_column = index.columns.first();
        if let Some((column, _)) = first_column {
            self.by_first_column.entry(column.name.as_bytes().into()).or_default().push(position);
        }
        let needs_first_column = first_column
            .is_some_and(|(column, reading)| *reading == Reading::AsMarked && column.name != KEY);
        if !needs_first_column {
            self.general.push(position);
        }
        if index.reference.class != IndexClass::BuiltIn {
            self.composite.push(position);
        }
        self.all.push(index);
    }

    pub(crate) fn retain(&mut self, mut is_kept: impl FnMut(&mut Index) -> bool) {
        let mut all = std::mem::take(&mut self.all);
        all.retain_mut(&mut is_kept);
        *self = Self::from(all);
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn with_id(&self, id: u32) -> Option<&Index> {
        Some(&self.all[self.position_of(id)?])
    }

    pub(crate) fn with_id_mut(&mut self, id: u32) -> Option<&mut Index> {
        let position = self.position_of(id)?;
        Some(&mut self.all[position])
    }

    /// The indexes whose first column is this property.
    pub(crate) fn starting_with(&self, name: &str) -> impl Iterator<Item = &Index> + use<'_> {
        self.positions_of(name.as_bytes()).iter().map(|position| self.at(*position))
    }

    /// The indexes that are not built in.
    pub(crate) fn composite(&self) -> impl Iterator<Item = &Index> {
        self.composite.iter().map(|position| self.at(*position))
    }

    /// All that could list an entity which has only these properties, in the order of their ids.
    pub(crate) fn for_properties<'n, N: Iterator<Item = &'n [u8]>>(
        &self,
        names: N,
    ) -> impl Iterator<Item = &Index> + use<'_, N> {
        let mut positions = SmallVec::<[usize; 16]>::from_slice(&self.general);
        if self.general.len() < self.all.len() {
            for name in names {
                positions.extend_from_slice(self.positions_of(name));
            }
            positions.sort_unstable();
            positions.dedup();
        }
        positions.into_iter().map(|position| self.at(position))
    }

    fn position_of(&self, id: u32) -> Option<usize> {
        self.all.binary_search_by_key(&id, |index| index.reference.id).ok()
    }

    fn positions_of(&self, name: &[u8]) -> &[usize] {
        self.by_first_column.get(name).map_or(&[], |positions| positions)
    }

    fn at(&self, position: usize) -> &Index {
        count_visits(1);
        &self.all[position]
    }
}

impl From<Vec<Index>> for Indexes {
    fn from(all: Vec<Index>) -> Self {
        count_visits(all.len());
        let mut indexes = Self::default();
        for index in all {
            indexes.push(index);
        }
        indexes
    }
}

impl Deref for Indexes {
    type Target = [Index];

    fn deref(&self) -> &[Index] {
        count_visits(self.all.len());
        &self.all
    }
}

impl DerefMut for Indexes {
    fn deref_mut(&mut self) -> &mut [Index] {
        count_visits(self.all.len());
        &mut self.all
    }
}

impl PartialEq for Indexes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Serialize for Indexes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Indexes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
thread_local! {
    /// How many indexes this thread has been handed.
    pub(crate) static VISITED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[inline]
fn count_visits(_count: usize) {
    #[cfg(test)]
    VISITED.set(VISITED.get() + _count);
}
