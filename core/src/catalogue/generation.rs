//! The one sequence in which a catalogue numbers what it adds.

use serde::{Deserialize, Serialize};

/// A point in a catalogue's history.
///
/// Each kind, index, rule and narrowing takes the next generation when it is added. Kinds, indexes
/// and rules keep that number as their id. So comparing two generations says which came first, and
/// whether a write that was checked at one has seen what was added at the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Generation(pub(crate) u32);

impl Generation {
    /// Before everything.
    pub(crate) const FIRST: Self = Self(0);
    /// After everything, even what is yet to be added.
    pub(crate) const LAST: Self = Self(u32::MAX);

    pub(super) fn is_first(&self) -> bool {
        *self == Self::FIRST
    }

    /// Moves on by one, and gives the new generation.
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}
