//! Between positions, which order a query's results, and suffixes, which order an index.
//!
//! Walking forward through a branch without fixed slots they are the same bytes. Otherwise a
//! position has the fixed slots too, and it is always in the query's own direction, while the
//! index of a backward walk has every column flipped and, unless the query sorts by key, one more
//! column of descending keys.

use std::hash::Hash;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Context, Found};
use crate::codec::record::Literal;
use crate::codec::{Buffer, ordered};
use crate::cursor::Cursor;
use crate::error::Result;
use crate::manifest::Direction;
use crate::plan::{Plan, Slot, Sort, Walk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Before = 0,
    After = 1,
}

/// A place between results: just before or after a position or, for DISTINCT, all the positions
/// that start with some values.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    bytes: Bytes,
    pub(crate) side: Side,
    is_prefix: bool,
}

impl Cut {
    /// Whether a walk that has reached `position` has passed this cut.
    pub(super) fn is_behind(&self, position: &[u8], walk: Walk) -> bool {
        let at = *position == *self.bytes || (self.is_prefix && position.starts_with(&self.bytes));
        let follows = if at { self.side == Side::Before } else { *position > *self.bytes };
        follows == (walk == Walk::Forward)
    }
}

impl<'q> Plan<'q> {
    /// The position of an index suffix, and where its key starts.
    #[inline]
    pub(super) fn position_of(&self, branch: usize, suffix: Bytes) -> Result<(Bytes, usize)> {
        let branch = &self.branches[branch];
        let key = branch.suffix.iter().try_fold(&*suffix, |rest, column| {
            ordered::split(rest, column.direction).map(|(_, rest)| rest)
        })?;
        if self.walk == Walk::Forward && branch.slots.len() == branch.suffix.len() {
            let key_at = suffix.len() - key.len();
            return Ok((suffix, key_at));
        }
        let (mut position, mut rest) = (Vec::with_capacity(suffix.len() + 32), &*suffix);
        let mut stored = branch.suffix.iter();
        for slot in &branch.slots {
            let start = position.len();
            match slot {
                Slot::Fixed(bytes) => position.extend_from_slice(bytes),
                Slot::Column(sort) => match stored.next() {
                    Some(column) => {
                        let value;
                        (value, rest) = ordered::split(rest, column.direction)?;
                        position.extend_from_slice(value);
                        flip_if(self.walk, &mut position[start..]);
                    }
                    // The query ends in descending keys, which backward are the entry's own.
                    None => position.extend_from_slice(&ordered::encode_key(key, sort.direction)),
                },
            }
        }
        let key_at = position.len();
        position.extend_from_slice(key);
        Ok((position.into(), key_at))
    }

    /// The least suffix of a branch that the walk meets past `cut`.
    pub(super) fn suffix_at(&self, branch: usize, cut: &Cut) -> Result<Buffer> {
        let branch = &self.branches[branch];
        let past = |side| (side == Side::After) == (self.walk == Walk::Forward);
        let around =
            |values: Buffer, side| if past(side) { ordered::after(&values) } else { values };
        let (mut suffix, mut rest) = (Buffer::new(), &*cut.bytes);
        let mut stored = branch.suffix.iter();
        for slot in &branch.slots {
            if rest.is_empty() {
                break;
            }
            match slot {
                Slot::Fixed(bytes) => match rest.strip_prefix(&**bytes) {
                    Some(following) => rest = following,
                    None if *rest < **bytes => return Ok(around(suffix, Side::Before)),
                    None => return Ok(around(suffix, Side::After)),
                },
                Slot::Column(sort) => {
                    let value;
                    (value, rest) =
                        ordered::split(rest, sort.direction).map_err(|_| Cursor::refused())?;
                    if stored.next().is_some() {
                        let start = suffix.len();
                        suffix.extend_from_slice(value);
                        flip_if(self.walk, &mut suffix[start..]);
                    }
                }
            }
        }
        if rest.is_empty() {
            return Ok(around(suffix, cut.side));
        }
        if let Some(keys) = stored.next() {
            suffix.extend_from_slice(&ordered::encode_key(rest, keys.direction));
        }
        suffix.extend_from_slice(rest);
        if past(cut.side) {
            suffix.push(0);
        }
        Ok(suffix)
    }

    /// Each slot of a result's position, with its bytes.
    fn slots<'a>(
        &'a self,
        found: &'a Found,
    ) -> impl Iterator<Item = Result<(&'a Slot<'q>, &'a [u8])>> {
        let mut rest = &*found.position;
        self.branches[found.branch].slots.iter().map(move |slot| {
            let bytes;
            (bytes, rest) = match slot {
                Slot::Fixed(bytes) => rest.split_at(bytes.len().min(rest.len())),
                Slot::Column(sort) => ordered::split(rest, sort.direction)?,
            };
            Ok((slot, bytes))
        })
    }

    /// The ascending bytes of a column of a result's position.
    pub(super) fn column(&self, found: &Found, name: &str) -> Result<Buffer> {
        for slot in self.slots(found) {
            if let (Slot::Column(sort), bytes) = slot?
                && sort.name == name
            {
                let mut value = Buffer::from_slice(bytes);
                ordered::orient(&mut value, sort.direction);
                return Ok(value);
            }
        }
        Ok(Buffer::new())
    }

    /// The value of a projected property.
    pub(crate) fn projected(&self, found: &Found, name: &str) -> Result<Literal> {
        let value = self.column(found, name)?;
        Literal::new(|out| ordered::decode(&value, out))
    }

    /// The cut on one side of a result.
    pub(crate) fn cut(&self, found: &Found, side: Side) -> Result<Cut> {
        if self.spec.distinct.is_empty() {
            return Ok(Cut { bytes: found.position.clone(), side, is_prefix: false });
        }
        let is_distinct = |sort: &Sort<'_>| self.spec.distinct.iter().any(|name| name == sort.name);
        let mut length = 0;
        for slot in self.slots(found) {
            match slot? {
                (Slot::Column(sort), bytes) if is_distinct(sort) => length += bytes.len(),
                _ => break,
            }
        }
        Ok(Cut { bytes: found.position.slice(..length), side, is_prefix: true })
    }

    /// A cursor is a checksum, a side and a position. The checksum covers the query too. It has no
    /// secret, and needs none: a scanner stays within its ranges whatever the position.
    pub(crate) fn cursor(&self, context: &Context, cut: &Cut) -> Cursor {
        let body = [&[cut.side as u8], &*cut.bytes].concat();
        Cursor([&self.checksum(context, &body), &*body].concat())
    }

    pub(crate) fn cut_of(&self, context: &Context, cursor: &Cursor) -> Result<Cut> {
        match cursor.0.split_first_chunk() {
            Some((checksum, body @ [side, bytes @ ..]))
                if *checksum == self.checksum(context, body) =>
            {
                let side = if *side == Side::Before as u8 { Side::Before } else { Side::After };
                let is_prefix = !self.spec.distinct.is_empty();
                Ok(Cut { bytes: Bytes::copy_from_slice(bytes), side, is_prefix })
            }
            _ => Err(Cursor::refused()),
        }
    }

    fn checksum(&self, context: &Context, body: &[u8]) -> [u8; 8] {
        // `Hash` may change with the compiler. That only retires the cursors in users' hands.
        let mut hasher = Xxh3Default::new();
        (self.spec, &context.namespace, body).hash(&mut hasher);
        self.branches.iter().for_each(|branch| branch.slots.hash(&mut hasher));
        hasher.digest().to_le_bytes()
    }
}

fn flip_if(walk: Walk, value: &mut [u8]) {
    if walk == Walk::Backward {
        ordered::orient(value, Direction::Descending);
    }
}

#[cfg(test)]
mod tests;
