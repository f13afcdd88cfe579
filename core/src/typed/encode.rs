//! From models to mutations, and from what those stored back to entities.

use tracing::Instrument;

use super::handle::Handle;
use super::key::Key;
use crate::database::{Applied, Operation, Timer, write_span};
use crate::typed::{Contents, Entity, WriteContext};
use crate::values::{AnyKey, Error, Result, Stored};
use crate::write::{Expect, Keep};

/// A model to store, with where it goes and what must be there.
pub(super) struct Put<M> {
    pub(super) key: AnyKey,
    pub(super) expect: Expect,
    pub(super) model: M,
}

impl Handle {
    pub(super) async fn write_one<M: Contents>(
        &self,
        operation: &'static str,
        put: Put<M>,
    ) -> Result<Entity<M>> {
        let mut written = self.write(operation, vec![put]).await?;
        written.pop().ok_or_else(|| Error::corrupt("the backend's reply to a write"))
    }

    pub(super) async fn write<M: Contents>(
        &self,
        operation: &'static str,
        puts: Vec<Put<M>>,
    ) -> Result<Vec<Entity<M>>> {
        let timer = self.0.store.timer(Operation::Write);
        let span = write_span(operation, puts.iter().map(|put| &put.key));
        let write = async {
            if let Some(schema) = M::schema() {
                self.0.store.check_model(schema)?;
            }
            let mut sent = Vec::with_capacity(puts.len());
            let mut mutations = Vec::with_capacity(puts.len());
            for Put { key, expect, mut model } in puts {
                let located = |error: Error| error.at(sent.len(), expect == Expect::Unused);
                let (stored, keep) = self.encode(&key, &mut model).map_err(located)?;
                mutations.push(self.0.put_mutation(key, expect, stored.clone(), keep));
                sent.push((model, stored));
            }
            let applied = self.0.submit_all(mutations).await?;
            Timer::succeeded(timer);
            let entities = sent.into_iter().zip(applied);
            entities.map(|((model, sent), applied)| entity_of(model, &sent, applied)).collect()
        };
        write.instrument(span).await
    }

    /// The model's bytes, and what to keep of the entity that they replace. It runs the model's
    /// hooks, and leaves it as a read would give it.
    fn encode<M: Contents>(&self, key: &AnyKey, model: &mut M) -> Result<(Stored, Keep)> {
        let mut context = WriteContext::new(&self.0.store.settings.clock);
        let stored = self.0.encode(key, |out| model.write(&mut context, out))?;
        let keep = match M::schema() {
            Some(schema) => Keep::UnknownAnd(schema, context.provisional),
            None => Keep::Nothing,
        };
        Ok((stored, keep))
    }

    pub(super) async fn remove(&self, targets: Vec<(AnyKey, Expect)>) -> Result<()> {
        let timer = self.0.store.timer(Operation::Write);
        let span = write_span("delete", targets.iter().map(|(key, _)| key));
        let deletes = targets.into_iter().map(|(key, expect)| self.0.delete_mutation(key, expect));
        let deletes = deletes.collect::<Result<_>>()?;
        self.0.submit_all(deletes).instrument(span).await?;
        Timer::succeeded(timer);
        Ok(())
    }
}

/// The model that was sent, unless something was kept of the entity that it replaced.
fn entity_of<M: Contents>(model: M, sent: &Stored, applied: Applied) -> Result<Entity<M>> {
    match applied.stored {
        Some(stored) if stored != *sent => Entity::decode(applied.key, &stored),
        _ => Ok(Entity::new(Key::trusted(applied.key), sent.version(), model)),
    }
}
