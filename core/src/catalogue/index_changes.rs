//! The changes in an index's life: it is added, built, replaced by a twin, and dropped.

use std::collections::BTreeSet;

use super::aggregate::Aggregate;
use super::contents::Catalogue;
use super::declaration::is_within;
use super::declarations::Declarations;
use super::generation::Generation;
use super::index::{Index, IndexClass, IndexRef, IndexState};
use super::kind::Kind;
use super::reference::Reference;
use super::schema::Schema;
use super::unique::Unique;
use crate::planning::check_indexed;
use crate::values::{IndexDefinition, Result};

impl Catalogue {
    /// Gives each faulty index a *twin*, which is a new index of the same definition, and returns
    /// the twins.
    pub(crate) fn add_twins(&mut self, faulty: &BTreeSet<IndexRef>) -> BTreeSet<IndexRef> {
        let mut twins = BTreeSet::new();
        for (name, kind) in self.kinds.clone() {
            for index in kind.indexes.iter().filter(|index| faulty.contains(&index.reference)) {
                let is_twin = |other: &&Index| {
                    let is_sound =
                        !faulty.contains(&other.reference) && other.state != IndexState::Dropping;
                    is_sound
                        && other.reference.class == index.reference.class
                        && other.columns == index.columns
                };
                // A repair that was cut short has left one already.
                let twin = match kind.indexes.iter().find(is_twin) {
                    Some(twin) => twin.reference,
                    None => self.advance(&name).push_index(
                        index.reference.class,
                        index.columns.clone(),
                        IndexState::Building,
                    ),
                };
                twins.insert(twin);
            }
        }
        twins
    }

    /// The state in which a new index of each kind starts. A kind that the store does not know yet
    /// has no entities to index.
    pub(crate) fn state_of_new(&self) -> impl Fn(&str) -> IndexState + use<> {
        let known: BTreeSet<_> = self.kinds.keys().cloned().collect();
        move |kind| if known.contains(kind) { IndexState::Building } else { IndexState::Ready }
    }

    /// The index of a definition, as `schema` or else the store reads its properties.
    pub(crate) fn add_composite(
        &mut self,
        index: &IndexDefinition,
        schema: Option<&Schema>,
        state: IndexState,
    ) -> Result<IndexRef> {
        self.check_indexable(index, schema)?;
        let class = IndexClass::of(index.ancestor, index.columns());
        Ok(self.add_index(&index.kind, schema, class, index.columns(), state))
    }

    /// Refuses an index on a property that is declared as unindexed.
    pub(crate) fn check_indexable(
        &self,
        index: &IndexDefinition,
        schema: Option<&Schema>,
    ) -> Result<()> {
        let declarations = Declarations { schema, kind: self.kinds.get(&index.kind) };
        match index.properties.iter().find(|column| !declarations.is_indexable(&column.name)) {
            Some(column) => check_indexed(&index.kind, &column.name, &[(&column.name, false)]),
            None => Ok(()),
        }
    }
}

impl Kind {
    /// Lets the indexes serve that a pass has built, which are those added up to its generation.
    pub(crate) fn mark_built(&mut self, generation: Generation) {
        for index in self.indexes.iter_mut() {
            if index.state == IndexState::Building && index.added_at() <= generation {
                index.state = IndexState::Ready;
            }
        }
    }

    /// When the last change was made that may still need a pass.
    pub(crate) fn last_change(&self) -> Generation {
        let indexes = self.building().map(Index::added_at);
        let uniques = self.uniques.iter().filter(|unique| unique.state == IndexState::Building);
        let aggregates = self.building_aggregates().map(Aggregate::added_at);
        let references =
            self.references.iter().filter(|reference| reference.state == IndexState::Building);
        indexes
            .chain(uniques.map(Unique::added_at))
            .chain(aggregates)
            .chain(references.map(Reference::added_at))
            .chain([self.referenced_at, self.subscribed_at])
            .fold(self.narrowed, Generation::max)
    }

    /// Stops some indexes serving. One that has never served goes at once.
    pub(crate) fn begin_dropping(&mut self, epoch: u64, is_dropped: impl Fn(&Index) -> bool) {
        self.indexes.retain(|index| !(index.state == IndexState::Building && is_dropped(index)));
        for index in self.indexes.iter_mut() {
            if index.state == IndexState::Ready && is_dropped(index) {
                index.state = IndexState::Dropping;
                index.served_until = Some(epoch);
            }
        }
    }

    pub(crate) fn undeclare(&mut self, property: &str) {
        if let Some(confirmed) = &mut self.confirmed {
            confirmed.properties.retain(|name, _| !is_within(name, property));
        }
        self.properties.retain(|name, _| !is_within(name, property));
        self.unchecked.retain(|name| !is_within(name, property));
        if self.expires.as_deref() == Some(property) {
            self.expires = None;
            self.expiry_stopped_at = None;
        }
        self.indexes
            .retain(|index| !(index.state == IndexState::Building && index.reads(property)));
    }
}

impl Index {
    pub(crate) fn reads(&self, property: &str) -> bool {
        self.columns.iter().any(|(column, _)| is_within(&column.name, property))
    }
}
