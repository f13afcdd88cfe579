//! The path of every write: encode it, check it, and hand it to the backend or the transaction.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use tracing::{Instrument, debug_span};

use super::{Handle, Store};
use crate::backend::{
    Action, Catalogue, Declarations, Expect, IndexState, Keep, Leaves, Mutation, Stored,
};
use crate::codec::Buffer;
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, Id, Key};
use crate::limits::CATALOGUE_ENTRIES;
use crate::manifest::{Column, Direction};
use crate::model::{Contents, Entity, Stamps, Version};

/// Automatic ids are drawn from here: exact in JavaScript, and far above those that people pick.
const AUTOMATIC_IDS: Range<i64> = 1 << 52..1 << 53;
/// A backend is given about this much at a time, so that a bulk load cannot stall other writers.
const CHUNK_ENTITIES: usize = 4_000;
const CHUNK_BYTES: usize = 8 << 20;

/// What a mutation left stored, or why it was refused.
pub(super) type Outcome = Result<Option<Stored>>;

/// Splits mutations into runs of at most `most`, and of about [`CHUNK_BYTES`].
pub(super) fn chunks(mut mutations: &[Mutation], most: usize) -> impl Iterator<Item = &[Mutation]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = mutations.iter().take(most).take_while(|mutation| {
            let fits = bytes < CHUNK_BYTES;
            bytes += mutation.size();
            fits
        });
        mutations.split_off(..fitting.count()).filter(|chunk| !chunk.is_empty())
    })
}

/// Where an entity goes.
pub(super) enum Place {
    Key(AnyKey, Expect),
    /// At an automatic id, under these bytes: a key's, or a namespace's prefix.
    Under(Buffer),
}

impl Handle {
    pub(super) async fn write_one<M: Contents>(
        &self,
        operation: &'static str,
        place: Place,
        model: M,
    ) -> Result<Entity<M>> {
        let mut written = self.write(operation, vec![(place, model)]).await?;
        written.pop().ok_or_else(|| Error::corrupt("the backend's reply to a write"))
    }

    pub(super) async fn write<M: Contents>(
        &self,
        operation: &'static str,
        models: Vec<(Place, M)>,
    ) -> Result<Vec<Entity<M>>> {
        let kind = M::schema().map(|schema| schema.kind);
        let span = debug_span!("write", operation, kind, entities = models.len());
        let write = async {
            M::schema().map_or(Ok(()), |schema| self.store.check_model(schema))?;
            let (mut entities, mut mutations) =
                (Vec::with_capacity(models.len()), Vec::with_capacity(models.len()));
            for (place, model) in models {
                let (entity, mutation) = self.encode(place, model)?;
                entities.push((entity, mutation.expect, mutation.action.clone()));
                mutations.push(mutation);
            }
            let outcomes = self.submit(mutations).await?;
            let mut written = Vec::with_capacity(entities.len());
            for ((entity, expect, action), outcome) in entities.into_iter().zip(outcomes) {
                written.push(match (outcome, action) {
                    (Err(error), action)
                        if expect == Expect::Unused && error.kind() == ErrorKind::AlreadyExists =>
                    {
                        Box::pin(self.write_elsewhere(entity, action)).await?
                    }
                    // The stored entity had a say in the outcome.
                    (Ok(Some(stored)), Action::Put(sent, _)) if stored != sent => {
                        Entity::decode(entity.into_parts().0.into(), &stored)?
                    }
                    (outcome, _) => outcome.map(|_| entity)?,
                });
            }
            Ok(written)
        };
        write.instrument(span).await
    }

    fn encode<M: Contents>(&self, place: Place, mut model: M) -> Result<(Entity<M>, Mutation)> {
        let store = &*self.store;
        let (key, expect) = match place {
            Place::Key(key, expect) => (key, expect),
            Place::Under(parent) => {
                let kind = M::schema().map_or("", |schema| schema.kind);
                (store.automatic_key(&parent, kind), Expect::Unused)
            }
        };
        self.admit(&key)?;
        let (version, mut stamps) = (store.new_version(), Stamps::new(&store.settings.clock));
        let stored = Stored::encode(&key, version, |out| model.write(&mut stamps, out));
        let stored = stored.map_err(|error| error.with_key(&key))?;
        let keep = M::schema().map_or(Keep::Nothing, |it| Keep::UnknownAnd(it, stamps.provisional));
        let mutation = Mutation::new(key.clone(), expect, Action::Put(stored, keep));
        Ok((Entity::new(Key::trusted(key), version, model), mutation))
    }

    /// Draws another id for an entity whose automatic one was taken.
    async fn write_elsewhere<M>(&self, entity: Entity<M>, action: Action) -> Result<Entity<M>> {
        let version = entity.version();
        let (taken, model) = entity.into_parts();
        let taken = taken.as_any();
        let parent = taken.ancestors().last().unwrap_or(taken.namespace_prefix());
        loop {
            let key = self.store.automatic_key(parent, &taken.kind());
            let mutation = Mutation::new(key.clone(), Expect::Unused, action.clone());
            match self.submit(vec![mutation]).await?.pop() {
                Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => {}
                Some(Err(error)) => return Err(error),
                _ => return Ok(Entity::new(Key::trusted(key), version, model)),
            }
        }
    }

    pub(super) async fn remove(&self, targets: Vec<(AnyKey, Expect)>) -> Result<()> {
        let span = debug_span!("write", operation = "delete", entities = targets.len());
        targets.iter().try_for_each(|(key, _)| self.admit(key))?;
        let deletes =
            targets.into_iter().map(|(key, expect)| Mutation::new(key, expect, Action::Delete));
        self.submit(deletes.collect())
            .instrument(span)
            .await?
            .into_iter()
            .try_for_each(|it| it.map(drop))
    }

    /// An error means that the write was refused whole, or that the store failed.
    pub(super) async fn submit(&self, mut mutations: Vec<Mutation>) -> Result<Vec<Outcome>> {
        let store = &*self.store;
        if let Some(expiry) = store.expiry(None) {
            mutations.iter_mut().for_each(|mutation| mutation.expiry = Some(expiry.clone()));
        }
        if mutations.len() > 1 && mutations.iter().any(Mutation::is_conditional) {
            Box::pin(self.check_preconditions(&mutations)).await?;
        }
        let catalogue = store.backend.catalogue()?;
        let additions = Additions::for_writing(&mutations, &catalogue)?;
        // A refused write, and a transaction that may never commit, must leave the catalogue alone.
        let preview = additions.preview(catalogue.clone())?;
        for mutation in &mut mutations {
            mutation.plan(&preview)?;
            mutation.uniques_as_of = catalogue.epoch;
        }
        if let Some(pending) = &self.pending {
            return pending.write(store, &mutations).await;
        }
        if mutations.iter().any(|mutation| !catalogue.uniques(&mutation.key).is_empty()) {
            return Box::pin(self.submit_in_transactions(mutations)).await;
        }
        additions.register(store).await?;

        let sent: Vec<_> =
            mutations.iter().map(|it| (it.key.clone(), it.expect, it.action.clone())).collect();
        let sizes: Vec<_> = chunks(&mutations, CHUNK_ENTITIES).map(<[_]>::len).collect();
        let (mut outcomes, mut rest) = (Vec::with_capacity(sent.len()), mutations.into_iter());
        for size in sizes {
            outcomes.extend(store.backend.write(rest.by_ref().take(size).collect()).await?);
        }
        for ((key, expect, action), outcome) in sent.into_iter().zip(&mut outcomes) {
            // The kind may have been given a unique constraint meanwhile.
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
                && !store.backend.catalogue()?.uniques(&key).is_empty()
            {
                let again = self.submit_in_transactions(vec![Mutation {
                    expiry: store.expiry(None),
                    ..Mutation::new(key, expect, action)
                }]);
                *outcome = Box::pin(again).await.and_then(|mut outcomes| outcomes.remove(0));
            }
        }
        Ok(outcomes)
    }

    /// Tries a batch against what is stored now, so that a taken key refuses it before it is begun.
    async fn check_preconditions(&self, mutations: &[Mutation]) -> Result<()> {
        let keys: Vec<_> = mutations.iter().map(|mutation| mutation.key.clone()).collect();
        let stored = self.get_stored(&keys).await?;
        let mut entities: HashMap<_, _> = keys.iter().zip(stored).collect();
        for mutation in mutations {
            let entity = entities.entry(&mutation.key).or_default();
            *entity = mutation.outcome(entity.as_ref())?;
        }
        Ok(())
    }
}

impl Store {
    fn automatic_key(&self, parent: &[u8], kind: &str) -> AnyKey {
        AnyKey::under(parent, kind, &Id::Number(self.random.lock().i64(AUTOMATIC_IDS)))
    }

    pub(super) fn new_version(&self) -> Version {
        Version(self.random.lock().u64(..))
    }
}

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
            for (property, declared) in kind.iter().flat_map(|kind| &kind.properties) {
                declared.check(property, stored.record()).map_err(named)?;
            }
            for property in Leaves::of(stored.record()).map_err(named)?.marked() {
                // Models write inside their nested structs without coming here, so an index of
                // what is not declared there could never be complete.
                let outer = property.match_indices('.').map(|(at, _)| &property[..at]);
                if outer.chain([&*property]).all(|name| declarations.get(name).is_none())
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
    fn preview(&self, mut catalogue: Arc<Catalogue>) -> Result<Arc<Catalogue>> {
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
