//! Makes and reads the cursors of one query.
//!
//! A cursor is a checksum, a side and a position. The checksum also covers the query, so another
//! query refuses it. It has no secret and needs none: a scanner stays within its ranges whatever
//! the position.
//!
//! Cursors live in users' links, so the query's bytes are spelled out here. `std::hash::Hash` would
//! change them with the compiler and the platform.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::position::{Cut, Side};
use super::{Context, Position};
use crate::planning::{Comparison, Condition, Plan, Slot, Spec, Test};
use crate::values::{Cursor, Direction, Literal, Result};

const CHECKSUM_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Cursors {
    /// A hash of the query, its namespace and the layout of its positions.
    query: u64,
    is_distinct: bool,
}

impl Cursors {
    pub(crate) fn new(context: &Context<'_>, plan: &Plan<'_>) -> Self {
        let mut query = QueryBytes(Vec::with_capacity(256));
        query.spec(plan.spec);
        query.bytes(&context.namespace);
        for branch in &plan.branches {
            query.list(&branch.slots, QueryBytes::slot);
        }
        Self { query: xxh3_64(&query.0), is_distinct: !plan.spec.distinct.is_empty() }
    }

    /// The cursor that stands for a cut.
    pub(crate) fn at(self, cut: &Cut) -> Cursor {
        let mut bytes = [&[0; CHECKSUM_BYTES][..], &[cut.side as u8], &cut.bytes].concat();
        let checksum = self.checksum(&bytes[CHECKSUM_BYTES..]);
        bytes[..CHECKSUM_BYTES].copy_from_slice(&checksum);
        Cursor(bytes)
    }

    /// The cut that a cursor stands for, if it is one of this query's.
    pub(crate) fn cut_of(self, cursor: &Cursor) -> Result<Cut> {
        let (checksum, body) = cursor.0.split_first_chunk().ok_or_else(Cursor::refused)?;
        let (side, position) = body.split_first().ok_or_else(Cursor::refused)?;
        if *checksum != self.checksum(body) {
            return Err(Cursor::refused());
        }
        let side = if *side == Side::Before as u8 { Side::Before } else { Side::After };
        Ok(Cut { bytes: Position::from_slice(position), side, is_prefix: self.is_distinct })
    }

    fn checksum(self, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
        xxh3_64_with_seed(body, self.query).to_le_bytes()
    }
}

/// An unambiguous encoding of a query. Each list starts with its length, and each enum with the
/// number of its variant.
struct QueryBytes(Vec<u8>);

impl QueryBytes {
    fn spec(&mut self, spec: &Spec) {
        self.list(spec.kind.as_slice(), |out, kind| out.text(kind));
        self.list(spec.ancestor.as_slice(), |out, key| out.bytes(key.as_bytes()));
        self.list(&spec.conditions, Self::condition);
        self.list(&spec.sorts, |out, sort| out.column(&sort.name, sort.direction));
        self.list(&spec.projection, |out, name| out.text(name));
        self.list(&spec.distinct, |out, name| out.text(name));
    }

    fn condition(&mut self, condition: &Condition) {
        match condition {
            Condition::Test(name, test) => {
                self.number(0);
                self.text(name);
                self.test(test);
            }
            Condition::All(parts) => {
                self.number(1);
                self.list(parts, Self::condition);
            }
            Condition::Any(parts) => {
                self.number(2);
                self.list(parts, Self::condition);
            }
        }
    }

    fn test(&mut self, test: &Test) {
        match test {
            Test::In(values) => {
                self.number(0);
                self.list(values, Self::literal);
            }
            Test::NotIn(values) => {
                self.number(1);
                self.list(values, Self::literal);
            }
            Test::Compare(comparison, value) => {
                self.number(2);
                self.number(match comparison {
                    Comparison::Less => 0,
                    Comparison::AtMost => 1,
                    Comparison::Greater => 2,
                    Comparison::AtLeast => 3,
                });
                self.literal(value);
            }
            Test::StartsWith(prefix) => {
                self.number(3);
                self.literal(prefix);
            }
        }
    }

    fn slot(&mut self, slot: &Slot<'_>) {
        match slot {
            Slot::Column(sort) => {
                self.number(0);
                self.column(sort.name, sort.direction);
            }
            Slot::Fixed(bytes) => {
                self.number(1);
                self.bytes(bytes);
            }
        }
    }

    fn column(&mut self, name: &str, direction: Direction) {
        self.text(name);
        self.number(u64::from(direction == Direction::Descending));
    }

    fn literal(&mut self, literal: &Literal) {
        self.number(literal.get().ty() as u64);
        self.bytes(literal.get().payload());
    }

    fn list<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.number(items.len() as u64);
        for item in items {
            write(self, item);
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// Text ends in `ff`, which UTF-8 never has.
    fn text(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(0xff);
    }

    fn number(&mut self, number: u64) {
        self.0.extend_from_slice(&number.to_le_bytes());
    }
}
