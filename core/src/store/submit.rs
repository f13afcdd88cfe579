//! The path of every write: encode it, check it, and hand it to the backend or the transaction.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use tracing::{Instrument, debug_span};

use super::additions::Additions;
use super::{Handle, Store};
use crate::backend::{Action, Catalogue, Expect, Keep, Mutation, Stored, Writer};
use crate::codec::Buffer;
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, Id, Key};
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
        let mutation = store.put(key.clone(), expect, stored, keep)?;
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
            let mutation = self.store.mutation(key.clone(), Expect::Unused, action.clone());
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
        let catalogue = store.backend.catalogue()?;
        if mutations.len() > 1 && may_be_refused(&mutations, &catalogue) {
            Box::pin(self.rehearse(&mutations, &catalogue)).await?;
        }
        let additions = Additions::for_writing(&mutations, &catalogue)?;
        // A refused write, and a transaction that may never commit, must leave the catalogue alone.
        let preview = additions.preview(catalogue.clone())?;
        for mutation in &mut mutations {
            mutation.plan(&preview)?;
            mutation.as_of = catalogue.last_id;
        }
        if let Some(pending) = &self.pending {
            return pending.write(store, &mutations).await;
        }
        if mutations.iter().any(|mutation| !catalogue.uniques(&mutation.key).is_empty()) {
            return Box::pin(self.submit_in_transactions(&mutations)).await;
        }
        additions.register(store).await?;

        let sizes: Vec<_> = chunks(&mutations, CHUNK_ENTITIES).map(<[_]>::len).collect();
        let (mut outcomes, mut rest) = (Vec::with_capacity(mutations.len()), mutations.into_iter());
        for size in sizes {
            let chunk: Arc<[_]> = rest.by_ref().take(size).collect();
            for (mutation, outcome) in chunk.iter().zip(store.backend.write(chunk.clone()).await?) {
                // The kind may have been given a unique constraint meanwhile.
                let is_outrun =
                    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
                        && !store.backend.catalogue()?.uniques(&mutation.key).is_empty();
                outcomes.push(match is_outrun {
                    true => Box::pin(self.submit_in_transactions(std::slice::from_ref(mutation)))
                        .await
                        .and_then(|mut it| it.remove(0)),
                    false => outcome,
                });
            }
        }
        Ok(outcomes)
    }

    /// Tries a batch against what is stored now, so that a taken key refuses it before it is begun.
    async fn rehearse(&self, mutations: &[Mutation], catalogue: &Catalogue) -> Result<()> {
        let keys: Vec<_> = mutations.iter().map(|mutation| mutation.key.clone()).collect();
        let stored = self.get_stored(&keys).await?;
        let mut entities: HashMap<_, _> = keys.iter().zip(stored).collect();
        for mutation in mutations {
            let entity = entities.entry(&mutation.key).or_default();
            *entity = mutation.outcome(entity.as_ref(), catalogue)?;
        }
        Ok(())
    }
}

/// Whether what is stored can refuse some of these, bar the taking of an automatic id.
fn may_be_refused(mutations: &[Mutation], catalogue: &Catalogue) -> bool {
    let same_model = |a: &Mutation, b: &Mutation| {
        let schema =
            |it: &Mutation| it.writer.and_then(|writer| writer.schema).map(std::ptr::from_ref);
        schema(a).is_some() && schema(a) == schema(b)
    };
    let is_behind = |Mutation { key, writer, .. }: &Mutation| {
        writer.is_some_and(|writer| {
            catalogue.kinds.get(&*key.kind()).is_some_and(|kind| writer.is_behind(kind))
        })
    };
    mutations.iter().any(Mutation::is_conditional)
        || mutations.chunk_by(same_model).any(|run| is_behind(&run[0]))
}

impl Store {
    /// A put by this program. A dynamic one must suit its model of the kind, computed values and all.
    pub(super) fn put(
        &self,
        key: AnyKey,
        expect: Expect,
        stored: Stored,
        keep: Keep,
    ) -> Result<Mutation> {
        let mutation = self.mutation(key, expect, Action::Put(stored, keep));
        if let (Action::Put(stored, Keep::Nothing), Some(Writer { schema: Some(schema), .. })) =
            (&mutation.action, mutation.writer)
        {
            let declared =
                schema.properties.iter().try_for_each(|(name, it)| it.check(name, stored.record()));
            let whole = declared.and_then(|()| schema.check_whole(&mutation.key, stored));
            whole.map_err(|error| error.with_kind(ErrorKind::Invalid).with_key(&mutation.key))?;
        }
        Ok(mutation)
    }

    fn mutation(&self, key: AnyKey, expect: Expect, action: Action) -> Mutation {
        let schema = match &action {
            Action::Put(_, Keep::UnknownAnd(schema, _)) => Some(*schema),
            _ => self.schemas.get(&*key.kind()).copied(),
        };
        let writer = Some(Writer { schema, declared_at: self.declared_at.load(Ordering::Relaxed) });
        Mutation { writer, ..Mutation::new(key, expect, action) }
    }

    fn automatic_key(&self, parent: &[u8], kind: &str) -> AnyKey {
        AnyKey::under(parent, kind, &Id::Number(self.random.lock().i64(AUTOMATIC_IDS)))
    }

    pub(super) fn new_version(&self) -> Version {
        Version(self.random.lock().u64(..))
    }
}
