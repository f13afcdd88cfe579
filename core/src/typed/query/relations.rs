//! Loading results together with the entities that they refer to.

use std::collections::{BTreeSet, HashMap};

use super::{Property, PropertyOf, Query};
use crate::database::{Output, Page};
use crate::typed::handle::Handle;
use crate::typed::key::Key;
use crate::typed::{Entity, KeyField, Model};
use crate::values::{AnyKey, Cursor, Encoded, Result, Stored, Type};

impl<M: Model> Query<M> {
    /// Every result, and the entities that they refer to, as [`page_with`](Self::page_with) gives
    /// those.
    #[track_caller]
    pub fn fetch_with<'a, R: Relations<M>>(
        &self,
        db: &'a Handle,
        relations: R,
    ) -> impl Future<Output = Result<(Vec<Entity<M>>, R::Loaded)>> + Send + use<'a, M, R> {
        let results = db.database().fetch_as(self.untyped.called(), with_stored::<M>());
        async move {
            let (entities, stored): (Vec<_>, Vec<_>) = results.await?.into_iter().unzip();
            let loaded = relations.load(db, &stored).await?;
            Ok((entities, loaded))
        }
    }

    /// A [`page`](Self::page), and the entities that its results refer to by one property or by
    /// each of a tuple. Each relation is one batch of gets, and gives a map by key that lacks any
    /// absent entity.
    #[track_caller]
    pub fn page_with<'a, R: Relations<M>>(
        &self,
        db: &'a Handle,
        size: usize,
        after: Option<&Cursor>,
        relations: R,
    ) -> impl Future<Output = Result<(Page<Entity<M>>, R::Loaded)>> + Send + use<'a, M, R> {
        let query = self.untyped.called();
        let after = after.cloned();
        let output = with_stored::<M>();
        async move {
            let Page { items, next, previous } =
                db.database().page_as(&query, output, size, after.as_ref()).await?;
            let (items, stored): (Vec<_>, Vec<_>) = items.into_iter().unzip();
            let page = Page { items, next, previous };
            let loaded = relations.load(db, &stored).await?;
            Ok((page, loaded))
        }
    }
}

/// Each entity with its stored bytes, from which a relation reads its keys.
fn with_stored<M: Model>() -> Output<(Entity<M>, Stored)> {
    Output::of_entity(|_, found| {
        let stored = found.stored()?;
        Ok((Entity::decode(found.key(), &stored)?, stored.to_shared()))
    })
}

/// A property of `M` that holds keys of a model, or a tuple of up to six.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no relation of `{M}`",
    note = "pass a property of `{M}` that holds `Key`s, or a tuple of them"
)]
pub trait Relations<M>: Send {
    /// The entities by key, or a tuple of such maps.
    type Loaded: Send;

    #[doc(hidden)]
    fn load(
        self,
        db: &Handle,
        page: &[Stored],
    ) -> impl Future<Output = Result<Self::Loaded>> + Send;
}

impl<M: Model, P: PropertyOf<M>, T: KeyField, I> Relations<M> for Property<P, T, I> {
    type Loaded = HashMap<Key<T::Target>, Entity<T::Target>>;

    fn load(
        self,
        db: &Handle,
        page: &[Stored],
    ) -> impl Future<Output = Result<Self::Loaded>> + Send {
        let keys = keys_in::<M>(self.name, page);
        async { db.get_map(keys?.into_iter().map(Key::trusted)).await }
    }
}

fn keys_in<M: Model>(name: &str, page: &[Stored]) -> Result<BTreeSet<AnyKey>> {
    let mut keys = BTreeSet::new();
    let Some(declared) = M::__schema().declaration(name) else { return Ok(keys) };
    let default = declared.default.as_ref().map(|default| default.get());
    for stored in page {
        let found = declared.find(name, stored.record())?;
        let values = found.into_iter().filter_map(|value| value.or(default));
        for element in values.flat_map(Encoded::elements) {
            let element = element?;
            if element.ty() == Type::Key {
                keys.insert(element.key()?);
            }
        }
    }
    Ok(keys)
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<M, $first: Relations<M>, $($rest: Relations<M>),*> Relations<M> for ($first, $($rest),*) {
            type Loaded = ($first::Loaded, $($rest::Loaded),*);

            #[expect(non_snake_case, reason = "each binding is named after its type")]
            fn load(self, db: &Handle, page: &[Stored]) -> impl Future<Output = Result<Self::Loaded>> + Send {
                let ($first, $($rest),*) = self;
                let ($first, $($rest),*) = ($first.load(db, page), $($rest.load(db, page)),*);
                async { Ok(($first.await?, $($rest.await?),*)) }
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F);
