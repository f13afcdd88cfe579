//! Converts between positions, which order a query's results, and suffixes, which order an index.
//!
//! In a forward walk through a branch without fixed slots, the two are the same bytes. Otherwise:
//!
//! - A position includes the fixed slots, and a suffix does not.
//! - A position is always in the query's own direction. The index of a backward walk has every
//!   column flipped and, unless the query sorts by key, one more column of descending keys.

use super::{Found, Position};
use crate::planning::{Plan, Slot, Sort, Walk};
use crate::values::{Buffer, Cursor, Decoded, Direction, Result, ordered};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Before = 0,
    After = 1,
}

/// A place between results: just before or after a position or, for DISTINCT, all the positions
/// that start with some values.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub(super) bytes: Position,
    pub(super) side: Side,
    pub(super) is_prefix: bool,
}

impl Cut {
    /// Whether a walk that has reached `position` has passed this cut.
    pub(super) fn is_passed_at(&self, position: &[u8], walk: Walk) -> bool {
        let is_at_cut =
            *position == *self.bytes || (self.is_prefix && position.starts_with(&self.bytes));
        let sorts_after_cut =
            if is_at_cut { self.side == Side::Before } else { *position > *self.bytes };
        match walk {
            Walk::Forward => sorts_after_cut,
            Walk::Backward => !sorts_after_cut,
        }
    }
}

impl<'q> Plan<'q> {
    /// Whether the positions of a branch are just the suffixes of its indexes.
    pub(super) fn position_is_suffix(&self, branch: usize) -> bool {
        let branch = &self.branches[branch];
        self.walk == Walk::Forward && branch.slots.len() == branch.suffix.len()
    }

    /// Where the key of an index suffix starts.
    #[inline]
    pub(super) fn key_at(&self, branch: usize, suffix: &[u8]) -> Result<usize> {
        let mut rest = suffix;
        for column in &self.branches[branch].suffix {
            (_, rest) = ordered::split(rest, column.direction)?;
        }
        Ok(suffix.len() - rest.len())
    }

    /// The position of an index suffix, and where its key starts.
    #[inline]
    pub(super) fn position_of(&self, branch: usize, suffix: &[u8]) -> Result<(Position, usize)> {
        let key_at = self.key_at(branch, suffix)?;
        if self.position_is_suffix(branch) {
            return Ok((Position::from_slice(suffix), key_at));
        }
        let branch = &self.branches[branch];
        let key = &suffix[key_at..];
        let mut position = Position::new();
        let mut rest = suffix;
        let mut index_columns = branch.suffix.iter();
        for slot in &branch.slots {
            match slot {
                Slot::Fixed(bytes) => position.extend_from_slice(bytes),
                Slot::Column(sort) => match index_columns.next() {
                    Some(column) => {
                        let (value, following) = ordered::split(rest, column.direction)?;
                        rest = following;
                        let start = position.len();
                        position.extend_from_slice(value);
                        flip_if(self.walk, &mut position[start..]);
                    }
                    // The query's last sort is by descending key. Walked backward that is by
                    // ascending key, which needs no column: every entry ends in its key.
                    None => position.extend_from_slice(&ordered::encode_key(key, sort.direction)),
                },
            }
        }
        let key_at = position.len();
        position.extend_from_slice(key);
        Ok((position, key_at))
    }

    /// The least suffix of a branch that the walk meets past `cut`.
    pub(super) fn suffix_at(&self, branch: usize, cut: &Cut) -> Result<Buffer> {
        let branch = &self.branches[branch];
        // Whether a cut on this side of some values leaves them out of the walk.
        let excludes = |side| match self.walk {
            Walk::Forward => side == Side::After,
            Walk::Backward => side == Side::Before,
        };
        let start_beside =
            |values: Buffer, side| if excludes(side) { ordered::after(&values) } else { values };
        let mut suffix = Buffer::new();
        let mut rest = &*cut.bytes;
        let mut index_columns = branch.suffix.iter();
        for slot in &branch.slots {
            if rest.is_empty() {
                break;
            }
            match slot {
                Slot::Fixed(bytes) => match rest.strip_prefix(&**bytes) {
                    Some(following) => rest = following,
                    // The cut has another value here, so all of this branch's results that start
                    // with the values so far are on one side of it.
                    None if *rest < **bytes => return Ok(start_beside(suffix, Side::Before)),
                    None => return Ok(start_beside(suffix, Side::After)),
                },
                Slot::Column(sort) => {
                    let (value, following) =
                        ordered::split(rest, sort.direction).map_err(|_| Cursor::refused())?;
                    rest = following;
                    if index_columns.next().is_some() {
                        let start = suffix.len();
                        suffix.extend_from_slice(value);
                        flip_if(self.walk, &mut suffix[start..]);
                    }
                }
            }
        }
        let key = rest;
        if key.is_empty() {
            return Ok(start_beside(suffix, cut.side));
        }
        if let Some(key_column) = index_columns.next() {
            suffix.extend_from_slice(&ordered::encode_key(key, key_column.direction));
        }
        suffix.extend_from_slice(key);
        if excludes(cut.side) {
            // The least bytes above this key. `ordered::after` would skip its descendants too.
            suffix.push(0);
        }
        Ok(suffix)
    }

    /// Each slot of a result's position, with its bytes.
    #[inline]
    fn slots<'a>(
        &'a self,
        found: Found<'a>,
    ) -> impl Iterator<Item = Result<(&'a Slot<'q>, &'a [u8])>> {
        let mut rest = found.position;
        self.branches[found.branch].slots.iter().map(move |slot| {
            let (bytes, following) = match slot {
                Slot::Fixed(bytes) => rest.split_at(bytes.len().min(rest.len())),
                Slot::Column(sort) => ordered::split(rest, sort.direction)?,
            };
            rest = following;
            Ok((slot, bytes))
        })
    }

    /// The bytes of a column of a result's position, and their direction.
    #[inline]
    pub(super) fn column<'a>(
        &'a self,
        found: Found<'a>,
        name: &str,
    ) -> Result<(&'a [u8], Direction)> {
        for slot in self.slots(found) {
            if let (Slot::Column(sort), bytes) = slot?
                && sort.name == name
            {
                return Ok((bytes, sort.direction));
            }
        }
        Ok((&[], Direction::Ascending))
    }

    /// The value of a projected property.
    #[inline]
    pub(crate) fn projected(&self, found: Found<'_>, name: &str) -> Result<Decoded> {
        let (bytes, direction) = self.column(found, name)?;
        ordered::decode(bytes, direction)
    }

    /// The cut on one side of a result.
    pub(crate) fn cut(&self, found: Found<'_>, side: Side) -> Result<Cut> {
        if self.spec.distinct.is_empty() {
            return Ok(Cut { bytes: Position::from_slice(found.position), side, is_prefix: false });
        }
        let is_distinct = |sort: &Sort<'_>| self.spec.distinct.iter().any(|name| name == sort.name);
        let mut length = 0;
        for slot in self.slots(found) {
            match slot? {
                (Slot::Column(sort), bytes) if is_distinct(sort) => length += bytes.len(),
                _ => break,
            }
        }
        Ok(Cut { bytes: Position::from_slice(&found.position[..length]), side, is_prefix: true })
    }
}

/// Turns a value from the query's direction into the index's, or back.
fn flip_if(walk: Walk, value: &mut [u8]) {
    if walk == Walk::Backward {
        ordered::orient(value, Direction::Descending);
    }
}

#[cfg(test)]
mod tests;
