//! The index entries of one entity.
//!
//! An entry is a scope, a value for each column and the entity's key. The scope is the namespace,
//! or for an ancestor index an ancestor's key and `00`. An index has an entry for each scope and
//! each combination of its columns' distinct values.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::leaves::Leaves;
use crate::catalogue::{Catalogue, Index, IndexClass, IndexRef, Indexes, Reading};
use crate::values::{
    AnyKey, Buffer, Column, Direction, Error, ErrorKind, KEY, Result, Stored, Type, limits, ordered,
};

/// All the index entries of an entity, in the order of their indexes and then their bytes.
#[derive(Clone, Debug, Default)]
pub struct Entries {
    bytes: Vec<u8>,
    spans: SmallVec<[Span; 4]>,
}

/// Where one entry lies in [`Entries::bytes`].
#[derive(Clone, Debug)]
struct Span {
    index: IndexRef,
    range: Range<u32>,
}

/// One entry of one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry<'a> {
    /// The index.
    pub index: IndexRef,
    /// What a [`Scan`](crate::backend::Scan) compares and returns.
    pub bytes: &'a [u8],
}

/// What an entity's entries have used so far of the limits on their number and size.
#[derive(Default)]
struct Budget {
    entries: usize,
    composite_bytes: usize,
}

type Values = SmallVec<[Buffer; 1]>;

impl Entries {
    /// Every entry.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        self.spans.iter().map(|span| self.entry(span))
    }

    /// The entries of one index.
    pub fn of_index(&self, index: IndexRef) -> impl ExactSizeIterator<Item = Entry<'_>> {
        let start = self.spans.partition_point(|span| span.index < index);
        let end = self.spans.partition_point(|span| span.index <= index);
        self.spans[start..end].iter().map(|span| self.entry(span))
    }

    /// Whether the entity has this entry.
    pub fn contains(&self, entry: Entry<'_>) -> bool {
        self.spans.binary_search_by(|span| self.entry(span).cmp(&entry)).is_ok()
    }

    fn entry(&self, span: &Span) -> Entry<'_> {
        let range = span.range.start as usize..span.range.end as usize;
        Entry { index: span.index, bytes: &self.bytes[range] }
    }

    /// The entries of an entity that is about to be stored. It is refused if it breaks a limit.
    pub(crate) fn new(key: &AnyKey, stored: &Stored, indexes: &Indexes) -> Result<Self> {
        let leaves = Leaves::of(stored.record())?;
        Self::of_leaves(key, &leaves, leaves.among(indexes))
    }

    /// Like [`new`](Self::new), for any indexes, which must come in the order of their ids.
    pub(crate) fn of_leaves<'a>(
        key: &AnyKey,
        leaves: &Leaves<'_>,
        indexes: impl IntoIterator<Item = &'a Index>,
    ) -> Result<Self> {
        let mut entries = Self::default();
        let mut budget = Budget::default();
        entries.bytes.reserve(256);
        for index in indexes {
            entries.add(key, leaves, index, &mut budget)?;
        }
        Ok(entries)
    }

    /// The entries of an entity that is already stored. An index whose limits it breaks is skipped:
    /// the index may be newer than the entity, which must still be possible to fix or delete.
    pub(crate) fn existing(
        key: &AnyKey,
        stored: &Stored,
        indexes: &Indexes,
        is_wanted: impl Fn(&Index) -> bool,
    ) -> Result<Self> {
        let leaves = Leaves::of(stored.record())?;
        let mut entries = Self::default();
        let mut budget = Budget::default();
        for index in leaves.among(indexes).filter(|index| is_wanted(index)) {
            if let Err(error) = entries.add(key, &leaves, index, &mut budget)
                && error.kind() != ErrorKind::Invalid
            {
                return Err(error);
            }
        }
        Ok(entries)
    }

    /// Adds all of an index's entries, or none.
    fn add(
        &mut self,
        key: &AnyKey,
        leaves: &Leaves<'_>,
        index: &Index,
        budget: &mut Budget,
    ) -> Result<()> {
        let mut columns: SmallVec<[Values; 3]> = SmallVec::new();
        for (column, reading) in &index.columns {
            let values = column_values(key, leaves, column, reading)?;
            if values.is_empty() {
                return Ok(());
            }
            columns.push(values);
        }
        let by_ancestor = index.reference.class == IndexClass::Ancestor;
        let scopes: SmallVec<[&[u8]; 2]> = if by_ancestor {
            key.ancestors().collect()
        } else if index.spans_namespaces() {
            smallvec![&[0][..]]
        } else {
            smallvec![key.namespace_prefix()]
        };
        let combinations = budget.spend(key, index, &scopes, &columns)?;
        for scope in scopes {
            for combination in 0..combinations {
                let start = self.bytes.len() as u32;
                self.bytes.extend_from_slice(scope);
                if by_ancestor {
                    self.bytes.push(0);
                }
                // The last column varies fastest, which keeps the entries sorted.
                let mut period = combinations;
                for values in &columns {
                    period /= values.len();
                    self.bytes.extend_from_slice(&values[combination / period % values.len()]);
                }
                self.bytes.extend_from_slice(key.as_bytes());
                let end = self.bytes.len() as u32;
                self.spans.push(Span { index: index.reference, range: start..end });
            }
        }
        Ok(())
    }
}

/// A column's distinct values, in order.
fn column_values(
    key: &AnyKey,
    leaves: &Leaves<'_>,
    column: &Column,
    reading: &Reading,
) -> Result<Values> {
    if column.name == KEY {
        return Ok(smallvec![ordered::encode_key(key.as_bytes(), column.direction)]);
    }
    let mut values = match reading {
        Reading::Words(_, texts) => leaves.terms(&column.name, texts, column.direction)?.into(),
        _ => Values::new(),
    };
    for value in leaves.values(&column.name, reading) {
        let value = value?;
        let size = value.payload().len();
        let limit = limits::INDEXED_VALUE_BYTES;
        if size > limit && value.ty() != Type::Key {
            let message = format!(
                "an indexed value has at most {limit} bytes, not {size}; shorten it, or make the \
                 property unindexed with `#[model(indexed = false)]`, `set_unindexed` or `excludeFromIndexes`"
            );
            return Err(Error::bad_input(message).in_property(&column.name));
        }
        values.push(ordered::encode(value, column.direction)?);
    }
    values.sort_unstable();
    values.dedup();
    Ok(values)
}

impl Budget {
    /// Counts an index's entries before any is made, and returns how many each scope gets.
    fn spend(
        &mut self,
        key: &AnyKey,
        index: &Index,
        scopes: &[&[u8]],
        columns: &[Values],
    ) -> Result<usize> {
        let combinations =
            columns.iter().fold(1, |count: usize, values| count.saturating_mul(values.len()));
        let count = combinations.saturating_mul(scopes.len());
        let entries = self.entries.saturating_add(count);
        let refuse = |allowance: String| over_budget(key, index, columns, &allowance);
        if entries > limits::INDEX_ENTRIES {
            return Err(refuse(format!("{} index entries", limits::INDEX_ENTRIES)));
        }
        if index.reference.class != IndexClass::BuiltIn {
            // Each of a column's values appears in an equal share of the entries.
            let column_bytes = |values: &Values| {
                values.iter().map(Buffer::len).sum::<usize>() * (count / values.len())
            };
            let value_bytes: usize = columns.iter().map(column_bytes).sum();
            let scope_bytes: usize = scopes.iter().map(|scope| scope.len() * combinations).sum();
            let key_bytes = key.as_bytes().len() * count;
            let bytes = self.composite_bytes + scope_bytes + value_bytes + key_bytes;
            if bytes > limits::COMPOSITE_BYTES {
                return Err(refuse(format!(
                    "{} bytes of composite entries",
                    limits::COMPOSITE_BYTES
                )));
            }
            self.composite_bytes = bytes;
        }
        self.entries = entries;
        Ok(combinations)
    }
}

/// The error of an index whose entries take an entity past its `allowance`.
fn over_budget(key: &AnyKey, index: &Index, columns: &[Values], allowance: &str) -> Error {
    if let Some(property) = index.searched_property() {
        return too_many_words(allowance).in_property(property);
    }
    let mut sizes = Vec::new();
    for ((column, _), values) in index.columns.iter().zip(columns) {
        sizes.push(format!("{} of `{}`", values.len(), column.name));
    }
    Error::bad_input(format!(
        "index {} has an entry for each combination of values ({}), which takes the entity \
         past its {allowance}; store fewer values, leave the property unindexed, or split \
         the index so that each has one list",
        index.definition(&key.kind()).summary(),
        sizes.join(" times "),
    ))
}

fn too_many_words(allowance: &str) -> Error {
    Error::bad_input(format!(
        "its text has too many different words to search: each of their prefixes is an entry in \
         each index, which takes the entity past its {allowance}; split the text among several \
         entities, or search a `computed` field that holds its start"
    ))
}

/// An entry of a [built-in index](IndexClass::BuiltIn), or a bound of a scan of one, taken apart.
///
/// A descending scan goes from the greatest value down, but through equal values in key order.
/// A backend can store each entry [mirrored](Self::mirrored) too, or read its rows backwards.
#[derive(Clone, Copy, Debug)]
pub struct EntryParts<'a> {
    /// The namespace.
    pub scope: &'a [u8],
    /// The value. A bound may have only the start of one, or nothing.
    pub value: &'a [u8],
    /// The key, if the value is whole.
    pub key: Option<&'a [u8]>,
}

impl<'a> EntryParts<'a> {
    /// Takes apart bytes whose value is in `direction`.
    pub fn new(bytes: &'a [u8], direction: Direction) -> Self {
        let (scope, rest) = bytes.split_at(namespace_length(bytes).unwrap_or(0));
        match ordered::split(rest, direction) {
            Ok((value, key)) => Self { scope, value, key: Some(key) },
            Err(_) => Self { scope, value: rest, key: None },
        }
    }

    /// The same entry with its value in the other direction.
    pub fn mirrored(&self) -> impl Iterator<Item = u8> + 'a {
        let key = self.key.unwrap_or_default().iter().copied();
        self.scope.iter().copied().chain(self.value.iter().map(|byte| !byte)).chain(key)
    }
}

impl Catalogue {
    /// The entries that a stored entity has, in all the indexes that can hold it.
    pub fn entries(&self, key: &AnyKey, stored: &Stored) -> Result<Entries> {
        let Some(kind) = self.kind_of(key) else { return Ok(Entries::default()) };
        Entries::existing(key, stored, &kind.indexes, |_| true).map_err(|error| error.with_key(key))
    }

    /// The key of the entity that an entry belongs to.
    pub fn owner(&self, entry: Entry<'_>) -> Result<AnyKey> {
        match self.listing_of(entry.index) {
            Some(index) => index.key_of(entry.bytes, Direction::Ascending),
            None => AnyKey::from_bytes(entry.bytes),
        }
    }
}

impl IndexRef {
    /// The prefix that an entry shares with the others of its entity group, its ancestor or its
    /// first value, depending on the class of the index. `None` if `bytes` is too short to hold it.
    /// A backend may place or track such entries together.
    pub fn partition_prefix(self, bytes: &[u8]) -> Option<&[u8]> {
        let length = match self.class {
            IndexClass::Keys => crate::values::root_length(bytes)?,
            IndexClass::Ancestor => crate::values::terminated_length(bytes, 0)?,
            IndexClass::BuiltIn | IndexClass::Composite => {
                let scope = namespace_length(bytes)?;
                // No type's byte has its high bit set until it is inverted.
                let inverted = *bytes.get(scope)? >= 0x80;
                let direction = if inverted { Direction::Descending } else { Direction::Ascending };
                let (value, _) = ordered::split(&bytes[scope..], direction).ok()?;
                scope + value.len()
            }
        };
        bytes.get(..length)
    }
}

impl Index {
    /// The key that an entry of this index ends in. Its columns are read in `direction` if it is
    /// a built-in one.
    pub(crate) fn key_of(&self, entry: &[u8], direction: Direction) -> Result<AnyKey> {
        let scope = match self.reference.class {
            IndexClass::Ancestor => crate::values::terminated_length(entry, 0),
            _ => namespace_length(entry),
        };
        let mut rest = scope.and_then(|scope| entry.get(scope..)).unwrap_or_default();
        for (column, _) in &self.columns {
            let built_in = self.reference.class == IndexClass::BuiltIn;
            let direction = if built_in { direction } else { column.direction };
            (_, rest) = ordered::split(rest, direction)?;
        }
        AnyKey::from_bytes(rest)
    }
}

/// The length of the namespace that `bytes` starts with, including the `00` that ends it.
fn namespace_length(bytes: &[u8]) -> Option<usize> {
    memchr::memchr(0, bytes).map(|end| end + 1)
}
