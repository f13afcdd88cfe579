//! A unique constraint, as the catalogue lists it. [The rule](crate::write) enforces it.

use serde::{Deserialize, Serialize};

use super::format::Unknown;
use super::generation::Generation;
use super::index::{IndexState, Reading};

/// Like an index, it never changes. While it is building, writes keep its markers up, but stored
/// entities may still have duplicates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unique {
    pub(crate) id: u32,
    pub(crate) within_parent: bool,
    pub(crate) properties: Vec<(String, Reading)>,
    pub(crate) state: IndexState,
    /// See [`Index::is_provisional`](super::Index::is_provisional).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_provisional: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Unique {
    pub(crate) fn added_at(&self) -> Generation {
        Generation(self.id)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().map(|(name, _)| name.as_str())
    }
}

impl std::fmt::Display for Unique {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`", self.names().collect::<Vec<_>>().join("` and `"))
    }
}
