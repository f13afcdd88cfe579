//! What a put needs of the catalogue: its kind and, if it is dynamic, an index for each property.

use std::collections::BTreeSet;

use super::store::Store;
use crate::catalogue::{Catalogue, IndexClass, IndexState, Kind, Reading};
use crate::index::Leaves;
use crate::values::{AnyKey, CATALOGUE_ENTRIES, Column, Direction, Result, Stored};

/// The kinds and the indexed properties that a write is the first to use, or must save from a
/// prune.
#[derive(Default)]
pub(crate) struct Additions {
    kinds: BTreeSet<String>,
    /// Each with its kind.
    properties: BTreeSet<(String, String)>,
    /// The kinds that it is the first to give an entity which release 0.1 would misread.
    with_datastore_forms: BTreeSet<String>,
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
        if has_first_datastore_forms(key, stored, is_dynamic, kind) {
            self.with_datastore_forms.insert(name.to_string());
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
        self.kinds.is_empty() && self.properties.is_empty() && self.with_datastore_forms.is_empty()
    }

    /// No entity has had these properties indexed, so their indexes are complete from the start.
    fn add_to(&self, catalogue: &mut Catalogue) -> Result<()> {
        // One too many is enough to be refused.
        for kind in self.kinds.iter().take(CATALOGUE_ENTRIES + 1) {
            catalogue.add_kind(kind).pruning = None;
        }
        for (kind, property) in self.properties.iter().take(CATALOGUE_ENTRIES + 1) {
            if needs_index(catalogue.add_kind(kind), property) {
                add_dynamic_index(catalogue, kind, property);
            }
        }
        for kind in self.with_datastore_forms.iter().take(CATALOGUE_ENTRIES + 1) {
            catalogue.allow_datastore_forms(kind);
        }
        Catalogue::check_size(catalogue.size())
    }

    /// A catalogue of just the indexes that this would add, if there is room for them.
    pub(crate) fn preview(&self, catalogue: &Catalogue) -> Result<Catalogue> {
        let new_kinds = self.kinds.iter().filter(|kind| !catalogue.kinds.contains_key(*kind));
        let is_new = |(kind, property): &&(String, String)| {
            catalogue.kinds.get(kind).is_none_or(|kind| kind.dynamic_index(property).is_none())
        };
        let new_properties = self.properties.iter().filter(is_new);
        Catalogue::check_size(
            catalogue.size() + new_kinds.count() + new_properties.clone().count(),
        )?;

        let mut added = Catalogue { generation: catalogue.generation, ..Catalogue::default() };
        for (kind, property) in new_properties {
            add_dynamic_index(&mut added, kind, property);
        }
        Ok(added)
    }

    pub(crate) async fn register(&self, store: &Store) -> Result<()> {
        if !self.is_empty() {
            Box::pin(store.change_catalogue(|catalogue| self.add_to(catalogue))).await?;
        }
        Ok(())
    }
}

/// Whether release 0.1 would misread or mis-index the entity, and its kind does not say so yet.
fn has_first_datastore_forms(
    key: &AnyKey,
    stored: &Stored,
    is_dynamic: bool,
    kind: Option<&Kind>,
) -> bool {
    if kind.is_some_and(|kind| kind.has_datastore_forms) {
        return false;
    }
    key.has_negative_id()
        || stored.record().exceeds_format_1()
        || is_dynamic && kind.is_some_and(|kind| kind.finds_ndb_forms(stored))
}

fn add_dynamic_index(catalogue: &mut Catalogue, kind: &str, property: &str) {
    let column = (Column::new(property.to_owned(), Direction::Ascending), Reading::AsMarked);
    catalogue.add_index_reading(kind, IndexClass::BuiltIn, vec![column], IndexState::Ready);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::{Declarations, VISITED};
    use crate::index::Entries;
    use crate::values::{Dynamic, Version};
    use crate::write::{Action, Expect, Keep, Mutation};

    fn key() -> AnyKey {
        AnyKey::new("Event", 1)
    }

    /// An entity with the property `p7` for the number 7, and so on.
    fn entity(numbers: impl IntoIterator<Item = i64>) -> Stored {
        let mut properties = Dynamic::new();
        for number in numbers {
            properties.set(format!("p{number}"), number);
        }
        Stored::encode(&key(), Version(1), |out| properties.encode(out)).unwrap()
    }

    fn mutation(action: Action) -> Mutation {
        Mutation::new(key(), Expect::Anything, action)
    }

    fn additions(stored: &Stored, catalogue: &Catalogue) -> Additions {
        let mut additions = Additions::default();
        additions.note(&key(), stored, true, catalogue).unwrap();
        additions
    }

    fn with_names(count: i64) -> Catalogue {
        let mut catalogue = Catalogue::default();
        additions(&entity(0..count), &catalogue).add_to(&mut catalogue).unwrap();
        catalogue
    }

    fn visits(work: impl FnOnce()) -> usize {
        VISITED.set(0);
        work();
        VISITED.get()
    }

    /// What a put, a delete, a query, a verify and a vacuum ask of the catalogue for one entity.
    fn use_one_name(catalogue: &Catalogue) {
        let stored = entity([3]);
        assert!(additions(&stored, catalogue).is_empty());
        let mut put = mutation(Action::Put(stored.clone(), Keep::Nothing));
        put.plan(catalogue).unwrap();
        assert_eq!(put.apply(Some(&stored), catalogue).unwrap().after.iter().len(), 1);
        let delete = mutation(Action::Delete);
        assert_eq!(delete.apply(Some(&stored), catalogue).unwrap().removed().count(), 1);

        let declarations = Declarations { schema: None, kind: catalogue.kind_of(&key()) };
        let index = declarations.built_in("p3").unwrap().reference;
        assert_eq!(catalogue.state(index), Some(IndexState::Ready));
        assert_eq!(catalogue.index(index.id), Some(("Event", index)));
        let entries = catalogue.entries(&key(), &stored).unwrap();
        assert_eq!(catalogue.owner(entries.iter().next().unwrap()).unwrap(), key());

        // A transaction checks a put of a new name long before it adds that to the catalogue.
        let novel = entity([-1]);
        let added = additions(&novel, catalogue).preview(catalogue).unwrap();
        assert_eq!(added.size(), 2);
        mutation(Action::Put(novel, Keep::Nothing)).plan_with(catalogue, &added).unwrap();
    }

    #[test]
    fn the_names_of_other_entities_cost_nothing() {
        let few = with_names(4);
        let many = with_names(4_000);
        assert_eq!(visits(|| use_one_name(&many)), visits(|| use_one_name(&few)));
    }

    #[test]
    fn adding_names_visits_no_more_indexes_than_it_adds() {
        assert!(visits(|| assert_eq!(with_names(4_000).size(), 4_001)) <= 4_000);
    }

    #[test]
    fn an_entity_has_the_same_entries_as_if_every_index_were_tried() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut catalogue = with_names(6);
        for _ in 0..30 {
            let mut columns = Vec::new();
            for _ in 0..2 {
                let name = ["p0", "p1", "p2", "p7", "__key__"][random.usize(..5)];
                let default = crate::values::Value::Integer(0).to_literal().unwrap();
                let reading = if random.bool() {
                    Reading::AsMarked
                } else {
                    Reading::Declared(Some(default))
                };
                columns.push((Column::new(name, Direction::Ascending), reading));
            }
            catalogue.add_index_reading("Event", IndexClass::Composite, columns, IndexState::Ready);
        }
        catalogue.add_kind("Event").indexes.retain(|_| random.u8(..5) > 0);
        let indexes = &catalogue.kinds["Event"].indexes;
        for _ in 0..200 {
            let stored = entity((0..8).filter(|_| random.bool()));
            let leaves = Leaves::of(stored.record()).unwrap();
            let expected = Entries::of_leaves(&key(), &leaves, indexes.iter()).unwrap();
            assert!(Entries::new(&key(), &stored, indexes).unwrap().iter().eq(expected.iter()));
        }
    }
}
