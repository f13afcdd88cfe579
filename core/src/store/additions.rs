//! What dynamic writes add to the catalogue: new kinds, and an index for each new property name.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Store;
use crate::backend::{Action, Catalogue, Declarations, IndexState, Keep, Leaves, Mutation};
use crate::error::{Error, Result};
use crate::limits::CATALOGUE_ENTRIES;
use crate::manifest::{Column, Direction};

/// The kinds, and the indexed properties of each, that a write is the first to use.
#[derive(Default)]
pub(super) struct Additions(BTreeSet<(String, Option<String>)>);

impl Additions {
    /// Also checks dynamic entities against what models have declared of their kind.
    pub(super) fn for_writing(mutations: &[Mutation], catalogue: &Catalogue) -> Result<Self> {
        let mut additions = Self::default();
        for mutation in mutations {
            // A model's kind and properties were declared when the store was opened.
            let stored = match &mutation.action {
                Action::Put(_, Keep::UnknownAnd(..)) | Action::Reindex => continue,
                Action::Put(stored, Keep::Nothing) => Some(stored),
                Action::Delete => None,
            };
            let name = mutation.key.kind();
            let kind = catalogue.kinds.get(&*name);
            if kind.is_none() {
                additions.0.insert((name.clone().into_owned(), None));
            }
            let Some(stored) = stored else { continue };
            let (declarations, named) =
                (Declarations { schema: None, kind }, |it: Error| it.with_key(&mutation.key));
            kind.filter(|_| mutation.writer.is_some())
                .map_or(Ok(()), |it| it.check(stored))
                .map_err(named)?;
            for property in Leaves::of(stored.record()).map_err(named)?.marked() {
                // Models write inside their nested structs without coming here, so an index of
                // what is not declared there could never be complete.
                let outer = property.match_indices('.').map(|(at, _)| &property[..at]);
                let is_known = |name| {
                    declarations.get(name).is_some()
                        || kind.is_some_and(|it| it.removing.contains(name))
                };
                if !outer.chain([&*property]).any(is_known)
                    && declarations.built_in(&property).is_none()
                {
                    additions.0.insert((name.clone().into_owned(), Some(property.into_owned())));
                }
            }
        }
        Ok(additions)
    }

    /// No entity has had these properties indexed, so their indexes are complete from the start.
    fn add_to(&self, catalogue: &mut Catalogue) -> Result<()> {
        // One too many is enough to be refused.
        for (kind, property) in self.0.iter().take(CATALOGUE_ENTRIES + 1) {
            let declared = &catalogue.add_kind(kind).properties;
            if let Some(property) = property.as_ref().filter(|name| !declared.contains_key(*name)) {
                let column = Column::new(property.clone(), Direction::Ascending);
                catalogue.add_index(kind, false, &[column], IndexState::Ready);
            }
        }
        catalogue.check_size()
    }

    /// The catalogue as it would be. No stored catalogue has its epoch.
    pub(super) fn preview(&self, mut catalogue: Arc<Catalogue>) -> Result<Arc<Catalogue>> {
        if !self.0.is_empty() {
            let preview = Arc::make_mut(&mut catalogue);
            preview.epoch = u64::MAX;
            self.add_to(preview)?;
        }
        Ok(catalogue)
    }

    pub(super) async fn register(&self, store: &Store) -> Result<()> {
        if !self.0.is_empty() {
            Box::pin(store.change_catalogue(|catalogue| self.add_to(catalogue))).await?;
        }
        Ok(())
    }
}
