//! An aggregate, as the catalogue lists it. [The rule](crate::write) keeps its totals.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::contents::Catalogue;
use super::declarations::Declarations;
use super::format::Unknown;
use super::generation::Generation;
use super::index::{IndexClass, IndexState, Reading};
use super::kind::Kind;
use crate::values::{Column, Direction, IndexDefinition};

/// The kind of the entities that hold the groups' totals.
pub(crate) const TOTALS: &str = "__total__";
/// The property of a total that says how many entities its group has.
pub(crate) const COUNT: &str = "count";
/// The kind of the flags that say what a build has counted.
pub(crate) const COUNTED: &str = "__counted__";

/// A count, and perhaps a sum, for each *group*: the entities that have one combination of values.
/// Like an index it never changes, and writes keep it up in every state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Aggregate {
    pub(crate) id: u32,
    pub(crate) by: Vec<(String, Reading)>,
    pub(crate) sum: Option<(String, Reading)>,
    pub(crate) state: IndexState,
    /// See [`Index::is_provisional`](super::Index::is_provisional).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_provisional: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Aggregate {
    pub(crate) fn added_at(&self) -> Generation {
        Generation(self.id)
    }

    /// Whether queries may read it. One that is provisional may be taken back with no warning.
    pub(crate) fn serves(&self) -> bool {
        self.state == IndexState::Ready && !self.is_provisional
    }

    pub(crate) fn by_names(&self) -> Vec<&str> {
        self.by.iter().map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn sum_name(&self) -> Option<&str> {
        self.sum.as_ref().map(|(name, _)| name.as_str())
    }

    /// Whether it reads each of its properties as the property is declared.
    pub(crate) fn follows(&self, declarations: Declarations<'_>) -> bool {
        self.by
            .iter()
            .chain(&self.sum)
            .all(|(name, reading)| *reading == declarations.reading(name))
    }
}

/// As its attribute is written.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`aggregate(by({})", self.by_names().join(", "))?;
        if let Some(name) = self.sum_name() {
            write!(f, ", sum({name})")?;
        }
        f.write_str(")`")
    }
}

/// The one index of all totals, which lists the groups under each parent from the largest down.
pub(crate) fn index_of_totals() -> IndexDefinition {
    let properties = vec![Column::new(COUNT, Direction::Descending)];
    IndexDefinition { kind: TOTALS.to_owned(), ancestor: true, properties }
}

impl Catalogue {
    /// Adds a provisional aggregate in `state`, unless the kind has one like it that is not
    /// `excluded`. It returns the id.
    pub(crate) fn add_aggregate(
        &mut self,
        name: &str,
        by: Vec<(String, Reading)>,
        sum: Option<(String, Reading)>,
        state: IndexState,
        excluded: Option<u32>,
    ) -> u32 {
        let is_same = |other: &&Aggregate| {
            let is_usable = other.state != IndexState::Dropping && Some(other.id) != excluded;
            is_usable && other.by == by && other.sum == sum
        };
        if let Some(same) = self.add_kind(name).aggregates.iter().find(is_same) {
            return same.id;
        }
        self.add_kind(COUNTED);
        let columns = index_of_totals().properties;
        self.add_index(TOTALS, None, IndexClass::Ancestor, &columns, IndexState::Ready);

        let kind = self.advance(name);
        let id = kind.generation.0;
        let unknown = Unknown::new();
        kind.aggregates.push(Aggregate { id, by, sum, state, is_provisional: true, unknown });
        id
    }

    pub(crate) fn aggregate(&self, id: u32) -> Option<&Aggregate> {
        self.kinds.values().flat_map(|kind| &kind.aggregates).find(|aggregate| aggregate.id == id)
    }

    pub(crate) fn aggregates_mut(&mut self) -> impl Iterator<Item = &mut Aggregate> {
        self.kinds.values_mut().flat_map(|kind| &mut kind.aggregates)
    }
}

impl Kind {
    pub(crate) fn building_aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        self.aggregates.iter().filter(|aggregate| aggregate.state == IndexState::Building)
    }

    /// Stops some aggregates serving. One that has never served goes at once.
    pub(crate) fn begin_dropping_aggregates(&mut self, is_dropped: impl Fn(&Aggregate) -> bool) {
        for aggregate in &mut self.aggregates {
            if aggregate.serves() && is_dropped(aggregate) {
                aggregate.state = IndexState::Dropping;
            }
        }
        self.aggregates
            .retain(|aggregate| aggregate.state == IndexState::Dropping || !is_dropped(aggregate));
    }
}
