//! Automatic ids, allocated ids, and versions.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;

use super::handle::Database;
use super::store::Store;
use crate::values::{
    AnyKey, Buffer, Error, Id, Result, Stored, Type, Version, micros, namespace_prefix,
};
use crate::write::{Action, Expect, Keep, Mutation};

/// Automatic ids are drawn from here: exact in JavaScript, and far above those that people pick.
const AUTOMATIC_IDS: Range<i64> = 1 << 52..1 << 53;
/// A kind's allocated ids start at random in here, clear of those of entities from another store.
const FIRST_ALLOCATED_ID: Range<i64> = 1 << 50..1 << 51;
/// An id that is this far ahead of the counter will never be reached, so reserving it moves
/// nothing.
const WITHIN_REACH: i64 = 1 << 40;
/// The kind of the counters of allocated ids, and their one property.
const COUNTERS: &str = "__ids__";
const NEXT: &str = "next";

impl Database {
    /// Reserves `count` consecutive ids of a kind, under any parent. They are never automatic ids,
    /// and are never allocated again.
    pub async fn allocate_ids(&self, kind: &str, count: u32) -> Result<Range<i64>> {
        AnyKey::new(kind, 1).check()?;
        self.move_counter(kind, |next| next.saturating_add(count.into())).await
    }

    /// Keeps these ids of a kind, which were chosen elsewhere, from being allocated. An automatic
    /// id is drawn from so many that it needs no such care.
    pub async fn reserve_ids(&self, kind: &str, ids: &[i64]) -> Result<()> {
        AnyKey::new(kind, 1).check()?;
        let ids = BTreeSet::from_iter(ids.iter().copied());
        let past_all = |mut next: i64| {
            loop {
                let reach = AUTOMATIC_IDS.start.min(next + WITHIN_REACH);
                match ids.range(next..reach).last() {
                    Some(id) => next = id + 1,
                    None => return next,
                }
            }
        };
        self.move_counter(kind, past_all).await.map(drop)
    }

    /// Moves the counter of a kind's allocated ids on, and gives the ids that it has passed.
    async fn move_counter(&self, kind: &str, step: impl Fn(i64) -> i64) -> Result<Range<i64>> {
        let key = &AnyKey::new(COUNTERS, kind);
        let step = &step;
        let allocate = async |tx: &Self| {
            let start = match tx.get_one(key).await? {
                Some(counter) => next_id(&counter)?.min(AUTOMATIC_IDS.start),
                None => tx.store.random.lock().i64(FIRST_ALLOCATED_ID),
            };
            let end = step(start);
            if end > AUTOMATIC_IDS.start {
                return Err(Error::invalid(format!("`{kind}` has no ids left to allocate")));
            }
            let counter = Stored::internal(key, tx.store.new_version(), &[(NEXT, end.into())])?;
            let put = Action::Put(counter, Keep::Nothing);
            tx.submit_all(vec![Mutation::new(key.clone(), Expect::Anything, put)]).await?;
            Ok(start..end)
        };
        // In a transaction of its own, so that a caller's which rolls back cannot give the ids
        // back.
        let outside = Self { pending: None, ..self.clone() };
        outside.retry(self.store.settings.transaction_deadline, allocate).await
    }

    /// A key with a random id, under `parent` or else at the root of this handle's namespace.
    pub(crate) fn automatic_key(&self, parent: Option<&AnyKey>, kind: &str) -> AnyKey {
        self.store.random_key(&self.scope_of(parent), kind)
    }

    /// What the keys under `parent` start with, or else those of this handle's namespace.
    pub(super) fn scope_of(&self, parent: Option<&AnyKey>) -> Buffer {
        match parent {
            Some(parent) => Buffer::from_slice(parent.as_bytes()),
            None => namespace_prefix(self.namespace_name()),
        }
    }
}

impl Store {
    /// For a mutation whose automatic id has turned out to be taken.
    pub(super) fn draw_another_id(&self, mutation: &mut Mutation) {
        mutation.key = self.random_key_like(&mutation.key);
        mutation.planned = None;
    }

    /// The same key with a random id.
    pub(super) fn random_key_like(&self, key: &AnyKey) -> AnyKey {
        let scope = key.ancestors().last().unwrap_or(key.namespace_prefix());
        self.random_key(scope, &key.kind())
    }

    fn random_key(&self, scope: &[u8], kind: &str) -> AnyKey {
        AnyKey::under(scope, kind, &Id::Number(self.random.lock().i64(AUTOMATIC_IDS)))
    }

    /// The time, with random digits after it.
    pub(crate) fn new_version(&self) -> Version {
        let mut random = self.random.lock();
        // A program with a seed must repeat from run to run, so its times are random too.
        let time = match self.settings.seed {
            Some(_) => random.i64(0..1 << 51),
            None => micros(Timestamp::now()),
        };
        let digits = random.i64(1..Version::PER_MICROSECOND);
        let version = time.wrapping_mul(Version::PER_MICROSECOND) | digits;
        Version(version.cast_unsigned())
    }
}

fn next_id(counter: &Stored) -> Result<i64> {
    let next = counter.record().find(NEXT.as_bytes())?;
    next.ok_or_else(|| Error::corrupt("the counter of allocated ids"))?.number(Type::Integer)
}
