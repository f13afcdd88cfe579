//! What a put needs of the catalogue: its kind and, if it is dynamic, an index for each property.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::store::Store;
use crate::catalogue::{Catalogue, IndexClass, IndexState, Kind, Reading};
use crate::index::Leaves;
use crate::values::{AnyKey, CATALOGUE_ENTRIES, Column, Direction, Result, Stored};

/// The kinds and the indexed properties that a write is the first to use, or must save from a prune.
#[derive(Default)]
pub(crate) struct Additions {
    kinds: BTreeSet<String>,
    /// Each with its kind.
    properties: BTreeSet<(String, String)>,
}

impl Additions {
    /// Notes a put. A model's properties were declared when the store was opened, and need nothing.
    pub(crate) fn note(
        &mut self,
        key: &AnyKey,
        stored: &Stored,
        is_dynamic: bool,
        catalogue: &Catalogue,
    ) -> Result<()> {
        let name = key.kind();
        let kind = catalogue.kinds.get(&*name);
        if kind.is_none_or(|kind| kind.pruning.is_some()) {
            self.kinds.insert(name.to_string());
        }
        if !is_dynamic {
            return Ok(());
        }
        let leaves = Leaves::of(stored.record()).map_err(|error| error.with_key(key))?;
        for property in leaves.marked() {
            if kind.is_none_or(|kind| needs_index(kind, &property)) {
                self.properties.insert((name.to_string(), property.into_owned()));
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.properties.is_empty()
    }

    /// No entity has had these properties indexed, so their indexes are complete from the start.
    fn add_to(&self, catalogue: &mut Catalogue) -> Result<()> {
        // One too many is enough to be refused.
        for kind in self.kinds.iter().take(CATALOGUE_ENTRIES + 1) {
            catalogue.add_kind(kind).pruning = None;
        }
        for (kind, property) in self.properties.iter().take(CATALOGUE_ENTRIES + 1) {
            if needs_index(catalogue.add_kind(kind), property) {
                let column =
                    (Column::new(property.clone(), Direction::Ascending), Reading::AsMarked);
                catalogue.add_index_reading(
                    kind,
                    IndexClass::BuiltIn,
                    vec![column],
                    IndexState::Ready,
                );
            }
        }
        catalogue.check_size()
    }

    /// The catalogue as it would be. No stored catalogue has its epoch.
    pub(crate) fn preview(&self, mut catalogue: Arc<Catalogue>) -> Result<Arc<Catalogue>> {
        if !self.is_empty() {
            let preview = Arc::make_mut(&mut catalogue);
            preview.epoch = u64::MAX;
            self.add_to(preview)?;
        }
        Ok(catalogue)
    }

    pub(crate) async fn register(&self, store: &Store) -> Result<()> {
        if !self.is_empty() {
            Box::pin(store.change_catalogue(|catalogue| self.add_to(catalogue))).await?;
        }
        Ok(())
    }
}

/// A declaration that is not confirmed does not count, since it may be taken back with its index.
fn needs_index(kind: &Kind, property: &str) -> bool {
    // Models write inside their nested structs without coming here, so an index of what is not
    // declared there could never be complete.
    let outer = property.match_indices('.').map(|(at, _)| &property[..at]);
    let is_declared =
        |name| kind.confirmed_properties().contains_key(name) || kind.removing.contains(name);
    !outer.chain([property]).any(is_declared)
        && kind.dynamic_index(property).is_none_or(|index| index.pruning.is_some())
}
