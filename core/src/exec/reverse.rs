//! Lets a query take the cursors of its reverse, which is how Datastore's clients page back.
//!
//! The reverse has every sort flipped. Only if the last sort is by key are its results the same
//! ones in the opposite order, so that a place between two of them means the same to both.

use super::position::{Cut, Side};
use super::{Context, Cursors, Position};
use crate::planning::{Plan, Spec, Walk};
use crate::values::{Cursor, Direction, KEY, Result, ordered};

/// The plan's own cursor for the place that `cursor` stands for, which may be one of its reverse.
pub(crate) fn own_cursor(
    context: &Context<'_>,
    plan: &Plan<'_>,
    cursor: &Cursor,
) -> Result<Cursor> {
    let cursors = Cursors::new(context, plan);
    if cursors.cut_of(cursor).is_ok() {
        return Ok(cursor.clone());
    }
    let spec = reverse_of(plan.spec).ok_or_else(Cursor::refused)?;
    // A query that lacks its index has given no cursors.
    let reverse =
        Plan::new(&spec, &context.indexes, Walk::Forward).map_err(|_| Cursor::refused())?;
    let cut = Cursors::new(context, &reverse).cut_of(cursor)?;
    Ok(cursors.at(&turn_round(&cut, &reverse, plan)?))
}

fn reverse_of(spec: &Spec) -> Option<Spec> {
    if spec.sorts.last()?.name != KEY || !spec.distinct.is_empty() {
        return None;
    }
    let mut reverse = spec.clone();
    for sort in &mut reverse.sorts {
        sort.direction = sort.direction.reversed();
    }
    Some(reverse)
}

/// What is after a result in one order is before it in the other.
fn turn_round(cut: &Cut, from: &Plan<'_>, to: &Plan<'_>) -> Result<Cut> {
    let old_sorts = from.sorts_of_positions()?.ok_or_else(Cursor::refused)?;
    let new_sorts = to.sorts_of_positions()?.ok_or_else(Cursor::refused)?;
    let mut bytes = Position::new();
    let mut rest = &*cut.bytes;
    for sort in old_sorts {
        let (value, following) =
            ordered::split(rest, sort.direction).map_err(|_| Cursor::refused())?;
        rest = following;
        if sort.name != KEY {
            bytes.extend_from_slice(value);
        }
    }
    ordered::orient(&mut bytes, Direction::Descending);
    // Every position ends in its key, so only one of the two may have a column for it.
    let key = rest;
    if let Some(sort) = new_sorts.last().filter(|sort| sort.name == KEY) {
        bytes.extend_from_slice(&ordered::encode_key(key, sort.direction));
    }
    bytes.extend_from_slice(key);
    let side = match cut.side {
        Side::Before => Side::After,
        Side::After => Side::Before,
    };
    Ok(Cut { bytes, side, is_prefix: false })
}
