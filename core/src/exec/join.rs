//! The zigzag merge: the suffixes that every scanner of a branch has.
//!
//! Each scanner seeks to the greatest suffix that any of them is at. So the scanner of a rare value
//! makes the scanner of a common one skip most of its entries without reading them.

use std::cmp::Ordering;
use std::sync::Arc;

use smallvec::SmallVec;

use super::intervals::{Intervals, Layout, SharedIntervals};
use super::position::Cut;
use super::scanner::{Head, Scanner};
use super::{Context, Held};
use crate::backend::Row;
use crate::catalogue::{Declarations, IndexClass, IndexRef, IndexState};
use crate::planning::{Branch, Plan, Read, Sort, Source};
use crate::values::{
    Buffer, Direction, Error, ErrorKind, Result, Stored, ordered, searched_property,
};

pub(super) struct Join {
    pub(super) branch: usize,
    pub(super) scanners: SmallVec<[Scanner; 1]>,
}

impl Join {
    /// Opens a branch's scanners over the indexes of one kind. Returns `None` if the branch needs
    /// the index of a property that no entity has, and so has no results.
    pub(super) fn new<'q>(
        context: &Context<'_>,
        declarations: Declarations<'_>,
        plan: &Plan<'q>,
        number: usize,
        shared: &mut SharedIntervals<'q>,
    ) -> Result<Option<Self>> {
        let branch = &plan.branches[number];
        let intervals = intervals(context, declarations, branch, shared)?;
        let mut scanners = SmallVec::new();
        for read in &branch.reads {
            let Some((index, direction)) = locate(declarations, read)? else { return Ok(None) };
            let mut prefix = Buffer::new();
            match index.class {
                IndexClass::Keys => {}
                IndexClass::Ancestor => {
                    prefix.extend_from_slice(context.scope());
                    prefix.push(0);
                }
                _ => prefix.extend_from_slice(&context.namespace),
            }
            for (column, value) in &read.prefix {
                prefix.extend_from_slice(&ordered::encode(value.get(), column.direction)?);
            }
            context.used_indexes.add(index);
            let read_number = (number, scanners.len());
            scanners.push(Scanner::new(read_number, index, direction, prefix, intervals.clone()));
        }
        Ok(Some(Self { branch: number, scanners }))
    }

    /// Whether a scanner has run out, after which they can agree on nothing more.
    #[inline]
    fn is_done(&self) -> bool {
        self.scanners.iter().any(|scanner| scanner.head() == Head::Done)
    }

    /// Takes the next result, if the rows that are already buffered are enough to find it.
    #[inline]
    pub(super) fn next(&mut self, plan: &Plan<'_>) -> Result<Head<Held>> {
        Ok(match self.align() {
            Head::Ready(()) => self.take(plan)?.map_or(Head::Done, Head::Ready),
            Head::NeedsFill => Head::NeedsFill,
            Head::Done => Head::Done,
        })
    }

    /// Moves the scanners forward until all are at the same suffix.
    ///
    /// They take turns to seek to the leader's suffix. One that overshoots becomes the leader, and
    /// the round starts again.
    fn align(&mut self) -> Head<()> {
        if self.is_done() {
            return Head::Done;
        }
        let is_ready = |scanner: &Scanner| matches!(scanner.head(), Head::Ready(_));
        let Some(mut leader) = self.scanners.iter().position(is_ready) else {
            return Head::NeedsFill;
        };
        let count = self.scanners.len();
        let mut turn = leader;
        let mut caught_up = 1;
        let mut needs_fill = false;
        while caught_up < count {
            turn = if turn + 1 == count { 0 } else { turn + 1 };
            let Ok([ahead, behind]) = self.scanners.get_disjoint_mut([leader, turn]) else { break };
            let Head::Ready(target) = ahead.head() else { break };
            caught_up += 1;
            match behind.seek(target) {
                Head::Ready(Ordering::Equal) => {}
                Head::Ready(_) => {
                    leader = turn;
                    caught_up = 1;
                    needs_fill = false;
                }
                Head::NeedsFill => needs_fill = true,
                Head::Done => return Head::Done,
            }
        }
        if needs_fill { Head::NeedsFill } else { Head::Ready(()) }
    }

    /// Takes the row that the scanners agree on from each of them, and makes one result of it.
    fn take(&mut self, plan: &Plan<'_>) -> Result<Option<Held>> {
        let mut best: Option<Row<'_>> = None;
        for scanner in &mut self.scanners {
            let Some(row) = scanner.take_if(|_| true) else { continue };
            // A row that came with its entity saves a fetch.
            if best.is_none_or(|best| best.stored.is_none()) {
                best = Some(row);
            }
        }
        let Some(row) = best else { return Ok(None) };
        let (position, key_at) = plan.position_of(self.branch, row.entry)?;
        let stored = row.stored.map(Stored::to_shared);
        Ok(Some(Held { position, key_at, branch: self.branch, stored }))
    }

    /// Skips what the walk meets before `cut`.
    pub(super) fn seek(&mut self, plan: &Plan<'_>, cut: &Cut) -> Result<()> {
        let target = plan.suffix_at(self.branch, cut)?;
        for scanner in &mut self.scanners {
            scanner.seek(&target);
        }
        Ok(())
    }
}

/// The suffixes that a branch's inequalities and ancestor allow.
fn intervals<'q>(
    context: &Context<'_>,
    declarations: Declarations<'_>,
    branch: &Branch<'q>,
    shared: &mut SharedIntervals<'q>,
) -> Result<Arc<Intervals>> {
    let tests = branch.terms.ranges.iter().map(|(_, test)| *test);
    let Some(first) = branch.suffix.first() else {
        return shared.get(context.scope(), tests, Layout::Key);
    };
    let declared = !branch.terms.ranges.is_empty() && declarations.get(first.name).is_some();
    shared.get(&[], tests, Layout::Column { direction: first.direction, declared })
}

impl Plan<'_> {
    /// Whether every index that it reads is ready, and none is being pruned.
    pub(crate) fn is_served_by(&self, declarations: Declarations<'_>) -> bool {
        self.branches.iter().flat_map(|branch| &branch.reads).all(|read| {
            let index = match read.source {
                Source::Keys => return true,
                Source::BuiltIn(column) => declarations.built_in(column.name),
                Source::Composite(definition) => declarations.composite(definition),
            };
            index.is_some_and(|index| index.state == IndexState::Ready && index.pruning.is_none())
        })
    }
}

/// The catalogue's index for a read, and the direction to scan it in. Returns `None` if no entity
/// has the kind or the property.
fn locate(
    declarations: Declarations<'_>,
    read: &Read<'_>,
) -> Result<Option<(IndexRef, Direction)>> {
    let Some(kind) = declarations.kind else { return Ok(None) };
    let (index, direction) = match read.source {
        Source::Keys => return Ok(Some((kind.keys(), Direction::Ascending))),
        Source::BuiltIn(Sort { name, direction }) => {
            let Some(index) = declarations.built_in(name) else {
                let property = searched_property(name).unwrap_or(name);
                // A dynamic property gets its index from the first entity that has it.
                if declarations.get(property).is_none() {
                    return Ok(None);
                }
                let message =
                    format!("the index of `{name}` has been dropped; open the store again");
                return Err(Error::new(ErrorKind::MissingIndex, message));
            };
            (index, direction)
        }
        Source::Composite(definition) => {
            let Some(index) = declarations.composite(definition) else {
                return Err(Error::needs_index(definition.clone()));
            };
            (index, Direction::Ascending)
        }
    };
    if index.state == IndexState::Building {
        let names: Vec<_> = index.columns.iter().map(|(column, _)| &*column.name).collect();
        let message = format!("the index of `{}` is still being built", names.join("`, `"));
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(Some((index.reference, direction)))
}
