//! From models to mutations, and from what those stored back to entities.

use tracing::{Instrument, debug_span};

use super::key::Key;
use crate::database::Handle;
use crate::typed::{Contents, Entity, Stamps};
use crate::values::{AnyKey, Buffer, Error, Result, Stored, Version};
use crate::write::{Action, Expect, Keep, Mutation};

/// Where an entity goes.
pub(crate) enum Place {
    Key(AnyKey, Expect),
    /// At an automatic id, under these bytes: a key's, or a namespace's prefix.
    Under(Buffer),
}

impl Handle {
    pub(crate) async fn write_one<M: Contents>(
        &self,
        operation: &'static str,
        place: Place,
        model: M,
    ) -> Result<Entity<M>> {
        let mut written = self.write(operation, vec![(place, model)]).await?;
        written.pop().ok_or_else(|| Error::corrupt("the backend's reply to a write"))
    }

    pub(crate) async fn write<M: Contents>(
        &self,
        operation: &'static str,
        models: Vec<(Place, M)>,
    ) -> Result<Vec<Entity<M>>> {
        let kind = M::schema().map(|schema| schema.kind);
        let span = debug_span!("write", operation, kind, entities = models.len());
        let write = async {
            if let Some(schema) = M::schema() {
                self.store.check_model(schema)?;
            }
            let mut sent = Vec::with_capacity(models.len());
            let mut mutations = Vec::with_capacity(models.len());
            for (place, mut model) in models {
                let mutation = self.encode(place, &mut model)?;
                sent.push((model, mutation.sent().cloned()));
                mutations.push(mutation);
            }
            let mut entities = Vec::with_capacity(sent.len());
            for ((model, sent), written) in sent.into_iter().zip(self.submit_all(mutations).await?)
            {
                // What was stored before may have had a say in the outcome.
                entities.push(match written.stored {
                    Some(stored) if sent.as_ref() != Some(&stored) => {
                        Entity::decode(written.key, &stored)?
                    }
                    _ => Entity::new(
                        Key::trusted(written.key),
                        sent.map_or(Version(0), |it| it.version()),
                        model,
                    ),
                });
            }
            Ok(entities)
        };
        write.instrument(span).await
    }

    /// It leaves the model as a read would give it.
    fn encode<M: Contents>(&self, place: Place, model: &mut M) -> Result<Mutation> {
        let store = &*self.store;
        let (key, expect) = match place {
            Place::Key(key, expect) => (key, expect),
            Place::Under(parent) => {
                let kind = M::schema().map_or("", |schema| schema.kind);
                (store.automatic_key(&parent, kind), Expect::Unused)
            }
        };
        self.admit(&key)?;
        let mut stamps = Stamps::new(&store.settings.clock);
        let stored = Stored::encode(&key, store.new_version(), |out| model.write(&mut stamps, out));
        let stored = stored.map_err(|error| error.with_key(&key))?;
        let keep = match M::schema() {
            Some(schema) => Keep::UnknownAnd(schema, stamps.provisional),
            None => Keep::Nothing,
        };
        Ok(store.put(key, expect, stored, keep))
    }

    pub(crate) async fn remove(&self, targets: Vec<(AnyKey, Expect)>) -> Result<()> {
        let span = debug_span!("write", operation = "delete", entities = targets.len());
        let mut deletes = Vec::with_capacity(targets.len());
        for (key, expect) in targets {
            self.admit(&key)?;
            deletes.push(Mutation::new(key, expect, Action::Delete));
        }
        self.submit_all(deletes).instrument(span).await.map(drop)
    }
}
