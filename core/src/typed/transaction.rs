//! Transactions: optimistic, serializable, and retried until they commit or time runs out.

use std::ops::{Deref, Range};

use super::key::Key;
use crate::database::{Datastore, Handle};
use crate::typed::{AsIs, Contents, Entity, Model};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored, Type};
use crate::write::{Action, Expect, Keep, Mutation};

/// One attempt at a transaction. It derefs to [`Handle`], and so has the store's reads and writes.
#[derive(Debug)]
pub struct Transaction(Handle);

impl Transaction {
    pub(crate) fn new(handle: Handle) -> Self {
        Self(handle)
    }

    /// Runs `callback` once, after this attempt has committed, and never if it does not. Nor does it
    /// run if the outcome is unknown, or if the transaction's future is dropped first.
    pub fn after_commit(&self, callback: impl FnOnce() + Send + 'static) {
        self.0.pending.as_ref().inspect(|pending| pending.after_commit(Box::new(callback)));
    }
}

impl Deref for Transaction {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Datastore {
    /// Runs `body` as if nothing else used the store meanwhile, and stores all of its writes or none.
    ///
    /// Its gets and queries see its own writes; its queries need an ancestor. If something that it
    /// read changes before it commits, a fresh clone of `body` runs again, so it should have no
    /// effect outside the transaction. When the [deadline](super::Settings::transaction_deadline)
    /// passes first, `body` is dropped. The error is then a [`Conflict`](ErrorKind::Conflict) if it
    /// had lost to a rival, and otherwise [`Unavailable`](ErrorKind::Unavailable). An error from `body`, a
    /// panic, or dropping the future before the commit stores nothing.
    pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        self.retry(self.store.settings.transaction_deadline, body).await
    }

    /// Reserves `count` consecutive ids of a kind, under any parent. They are never automatic ids,
    /// and are never allocated again.
    pub async fn allocate_ids<M: Model>(&self, count: u32) -> Result<Range<i64>> {
        // Starting at random keeps clear of the ids of entities imported from another store.
        const FIRST: Range<i64> = 1 << 50..1 << 51;
        const END: i64 = 1 << 52;
        let key = &AnyKey::new("__ids__", M::KIND);
        let allocate = async |tx: &Transaction| {
            let start = match tx.get_one(key).await? {
                Some(stored) => {
                    stored.record().find(b"next")?.map_or(Ok(END), |it| it.number(Type::Integer))?
                }
                None => tx.store.random.lock().i64(FIRST),
            };
            let end = start.saturating_add(count.into());
            if end > END {
                return Err(Error::invalid(format!("`{}` has no ids left to allocate", M::KIND)));
            }
            let counter = Stored::encode(key, tx.store.new_version(), |out| {
                out.field::<AsIs<i64>>("next", false, &end)
            })?;
            tx.submit(vec![Mutation::new(
                key.clone(),
                Expect::Anything,
                Action::Put(counter, Keep::Nothing),
            )])
            .await?;
            Ok(start..end)
        };
        self.transaction(allocate).await
    }
}

impl Handle {
    /// The entity at this key, after storing `model` there if there was none. Of several callers
    /// that race, one stores its model and all get that entity.
    pub async fn get_or_insert<M: Contents + Clone>(
        &self,
        key: &Key<M>,
        model: M,
    ) -> Result<Entity<M>> {
        loop {
            if let Some(entity) = self.get(key).await? {
                return Ok(entity);
            }
            match self.insert_at(key, model.clone()).await {
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists
                        && error.key() == Some(key.as_any()) => {}
                inserted => return inserted,
            }
        }
    }

    /// Reads an entity, changes it and stores it, with no write in between. `change` may run more
    /// than once. It fails with [`NotFound`](ErrorKind::NotFound) if there is no such entity.
    pub async fn modify<M: Contents>(
        &self,
        key: &Key<M>,
        change: impl Fn(&mut M) + Send + Sync,
    ) -> Result<Entity<M>> {
        let change = &change;
        let modify = async |db: &Handle| {
            let absent = || {
                Error::new(ErrorKind::NotFound, "there is no such entity").with_key(key.as_any())
            };
            let mut entity = db.get(key).await?.ok_or_else(absent)?;
            change(&mut entity);
            db.update(entity).await
        };
        match self.pending {
            Some(_) => modify(self).await,
            None => {
                self.retry(self.store.settings.transaction_deadline, async |tx| modify(tx).await)
                    .await
            }
        }
    }
}
