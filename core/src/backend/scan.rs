//! Reading a range of an index.

use std::ops::Range;

use crate::catalogue::IndexRef;
use crate::values::{AnyKey, Direction, Stored};

/// A range of one index.
#[derive(Clone, Copy, Debug)]
pub struct Scan<'a> {
    /// The index. Each entry of a kind's [key index](super::IndexClass::Keys) is just a key.
    pub index: IndexRef,
    /// Descending only for a [built-in index](super::IndexClass::BuiltIn). The bounds and the rows
    /// are then [mirrored](super::EntryParts::mirrored) entries. The range is then within one
    /// namespace, unless the backend
    /// [stores both directions](super::Capabilities::stores_both_directions).
    pub direction: Direction,
    /// The least entry wanted.
    pub start: &'a [u8],
    /// The least entry past the range.
    pub end: &'a [u8],
    /// The length of a prefix that both bounds have. The rows leave it out of their entries.
    pub shared: usize,
    /// The most rows to return; at least 1.
    pub limit: usize,
    /// A key that every entity of the range is under, if there is one. A backend that
    /// [partitions by group](super::Capabilities::partitions_by_group) always gets one for an
    /// ancestor index.
    pub ancestor: Option<&'a AnyKey>,
    /// Whether the entities are wanted, where they come at little extra cost.
    pub entities: bool,
    /// Whether the entries are only to be counted. The backend may then [skip](Rows::set_skipped)
    /// them. If the range has more, it must still return the last one, for the next scan to go on
    /// from.
    pub is_count: bool,
}

impl<'a> Scan<'a> {
    /// A scan for the first entry from `start` on, in any namespace.
    pub fn first(index: IndexRef, start: &'a [u8]) -> Self {
        Self {
            index,
            direction: Direction::Ascending,
            start,
            end: &[0xff],
            shared: 0,
            limit: 1,
            ancestor: None,
            entities: false,
            is_count: false,
        }
    }

    /// The part of the range that the scan has read completely, given the rows that it returned.
    pub fn covered(&self, rows: &Rows) -> Range<Vec<u8>> {
        let end = match rows.last_before_more() {
            // A zero byte makes the first byte string after the last entry.
            Some(last) => [&self.start[..self.shared], last.entry, &[0]].concat(),
            None => self.end.to_vec(),
        };
        self.start.to_vec()..end
    }
}

/// What a [`Scan`] found, in order, packed so that a row costs no allocation.
///
/// The bytes start with four numbers: how many rows there are, where the last starts, whether there
/// may be more, and how many were skipped. Each row is then the length of its entry, the length of
/// its entity, the entry and the entity.
#[derive(Clone, Debug, Default)]
pub struct Rows(Vec<u8>);

// Where each of the four numbers starts. Each is a little-endian `u32`.
const COUNT: usize = 0;
const LAST: usize = 4;
const MORE: usize = 8;
const SKIPPED: usize = 12;

/// An index entry, perhaps with its entity.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The bytes of the entry, less those that the scan [leaves out](Scan::shared).
    pub entry: &'a [u8],
    /// The entity, as a get would give it, if the backend has it at hand.
    pub stored: Option<Stored<&'a [u8]>>,
}

impl Rows {
    /// Where the first row starts.
    pub(crate) const FIRST: usize = 16;

    /// Makes room for this many more rows, of about this size each.
    pub fn reserve(&mut self, rows: usize, size: usize) {
        self.0.reserve(Self::FIRST + rows * (8 + size));
    }

    /// Adds a row. All the rows together must take less than 4 GiB.
    #[inline]
    pub fn push(&mut self, Row { entry, stored }: Row<'_>) {
        let entity = stored.as_ref().map_or(&[][..], Stored::as_bytes);
        self.set(COUNT, self.len() + 1);
        self.set(LAST, self.0.len());
        let lengths = [entry.len() as u32, entity.len() as u32].map(u32::to_le_bytes);
        self.0.extend_from_slice(lengths.as_flattened());
        self.0.extend_from_slice(entry);
        self.0.extend_from_slice(entity);
    }

    /// Says that the range may have more rows than these, of which there must then be at least one.
    pub fn set_more(&mut self, more: bool) {
        self.set(MORE, more.into());
    }

    /// Says that this many entries of a [count](Scan::is_count) come before the rows, and are left
    /// out.
    pub fn set_skipped(&mut self, skipped: usize) {
        self.set(SKIPPED, skipped);
    }

    /// How many entries the scan found, with those that it skipped.
    #[inline]
    pub fn found(&self) -> usize {
        self.number(SKIPPED).unwrap_or(0) + self.len()
    }

    /// Whether the range may have more.
    #[inline]
    pub fn has_more(&self) -> bool {
        self.number(MORE) == Some(1)
    }

    /// How many rows there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.number(COUNT).unwrap_or(0)
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every row.
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        std::iter::successors(self.at(Self::FIRST), |(_, next)| self.at(*next)).map(|(row, _)| row)
    }

    /// The packed form of the rows, for a cache in memory.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    /// The last row, if the range may go on after it.
    pub fn last_before_more(&self) -> Option<Row<'_>> {
        if !self.has_more() {
            return None;
        }
        let (row, _) = self.at(self.number(LAST)?)?;
        Some(row)
    }

    /// The row that starts here, and where the next one does.
    #[inline]
    pub(crate) fn at(&self, start: usize) -> Option<(Row<'_>, usize)> {
        let entry_length = self.number(start)?;
        let entity_length = self.number(start + 4)?;
        let next = start + 8 + entry_length + entity_length;
        let (entry, entity) = self.0.get(start + 8..next)?.split_at(entry_length);
        Some((Row { entry, stored: Stored::nonempty(entity) }, next))
    }

    #[inline]
    fn number(&self, at: usize) -> Option<usize> {
        let bytes = self.0.get(at..)?.first_chunk()?;
        Some(u32::from_le_bytes(*bytes) as usize)
    }

    #[inline]
    fn set(&mut self, at: usize, number: usize) {
        if self.0.len() < Self::FIRST {
            self.0.resize(Self::FIRST, 0);
        }
        self.0[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
    }
}
