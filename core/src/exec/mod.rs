//! Runs a plan against a view.
//!
//! A [`Scanner`](scanner::Scanner) reads ranges of one index. A [`Join`](join::Join) keeps what
//! all the scanners of a branch share. A [`Merge`](merge::Merge) orders the joins' results, and the
//! entities that are [`known`] without an index, by position. A [`Run`] fetches their entities and
//! drops duplicates. Nothing remembers what was returned before: an entity belongs at its *first*
//! position, which [`evaluate`] works out from the entity alone. So memory is constant, and a
//! cursor is all that the next page needs.

mod cursors;
mod evaluate;
mod explain;
mod intervals;
mod join;
mod known;
mod matcher;
mod merge;
mod position;
mod reverse;
mod run;
mod scanner;
mod sieve;
mod tally;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::cursors::Cursors;
pub use self::explain::{Cost, Explanation};
pub(crate) use self::position::{Cut, Side};
pub(crate) use self::reverse::own_cursor;
pub(crate) use self::run::Run;
pub(crate) use self::tally::{Origin, Tally, UsedIndexes};
use crate::backend::{Capabilities, Deadline, View};
use crate::catalogue::{Catalogue, Declarations, Expiry, Schema};
use crate::planning::{Plan, Spec, Walk};
use crate::values::{AnyKey, Buffer, Error, IndexDefinition, Result, Stored};

/// A query, and everything that is needed to run it.
pub(crate) struct Context<'s> {
    pub(crate) spec: Arc<Spec>,
    /// The composite indexes that it may use.
    pub(crate) indexes: Arc<[IndexDefinition]>,
    pub(crate) view: Arc<dyn View>,
    pub(crate) capabilities: Capabilities,
    /// Whether an entity can go between a scan and its get, although the backend has exact entries.
    /// That is so in a transaction on a shared store, whose commit would then conflict.
    pub(crate) may_race: bool,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) schema: Option<&'static Schema>,
    /// The prefix of every key in the query's namespace.
    pub(crate) namespace: Buffer,
    pub(crate) expiry: Option<Expiry>,
    pub(crate) predicate: Option<Predicate>,
    /// A transaction's own writes within the query's reach, or the entities of a metadata kind, in
    /// key order. They hide what the view has.
    pub(crate) pending: Vec<(AnyKey, Option<Stored>)>,
    pub(crate) deadline: Deadline,
    pub(crate) tally: &'s Tally,
    pub(crate) used_indexes: &'s UsedIndexes,
}

impl Context<'_> {
    pub(crate) fn plan(&self, walk: Walk) -> Result<Plan<'_>> {
        Plan::new(&self.spec, &self.indexes, walk)
    }

    pub(crate) fn declarations(&self) -> Declarations<'_> {
        let kind = self.spec.kind.as_deref().and_then(|kind| self.catalogue.kinds.get(kind));
        Declarations { schema: self.schema, kind }
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        let entities = self.deadline.read(self.view.get_many(keys, enough_bytes)).await?;
        self.tally.add_gets(entities.len());
        Ok(entities)
    }

    /// Whether the transaction has written the entity of this key.
    fn is_pending(&self, key: &[u8]) -> bool {
        self.pending.binary_search_by(|(pending, _)| pending.as_bytes().cmp(key)).is_ok()
    }

    /// The prefix of every key that can match: the ancestor, or else the namespace.
    fn scope(&self) -> &[u8] {
        self.spec.ancestor.as_ref().map_or(&self.namespace, AnyKey::as_bytes)
    }
}

/// A test of the program's own that each result must pass.
#[derive(Clone)]
pub(crate) struct Predicate(Arc<dyn Fn(Found<'_>) -> Result<bool> + Send + Sync>);

impl Predicate {
    /// Identifies it. Its clones have the same address, and no other live predicate does.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// A predicate that runs `test` on the results that pass `earlier`.
    pub(crate) fn new(
        earlier: Option<Self>,
        test: impl Fn(Found<'_>) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        match earlier {
            Some(Self(earlier)) => Self(Arc::new(move |found| Ok(earlier(found)? && test(found)?))),
            None => Self(Arc::new(test)),
        }
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Predicate")
    }
}

/// A result's sort values and key. Most fit without an allocation.
type Position = SmallVec<[u8; 64]>;

/// One result, borrowed from a scanner's buffer or from a [`Held`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found<'a> {
    position: &'a [u8],
    /// Where in the position the key starts.
    key_at: usize,
    branch: usize,
    stored: Option<Stored<&'a [u8]>>,
}

/// An owned [`Found`], kept while it waits to be merged, fetched or verified.
#[derive(Debug)]
pub(crate) struct Held {
    position: Position,
    key_at: usize,
    branch: usize,
    stored: Option<Stored>,
}

impl<'a> Found<'a> {
    #[inline]
    fn key_bytes(self) -> &'a [u8] {
        &self.position[self.key_at..]
    }

    #[inline]
    pub(crate) fn key(self) -> AnyKey {
        AnyKey::from_stored(self.key_bytes())
    }

    /// The entity. It is an error to ask unless the run was told to fetch entities.
    #[inline]
    pub(crate) fn stored(self) -> Result<Stored<&'a [u8]>> {
        self.stored.ok_or_else(|| self.dangling())
    }

    #[cold]
    fn dangling(self) -> Error {
        Error::corrupt("an index that lists this absent entity").with_key(&self.key())
    }
}

impl Held {
    #[inline]
    pub(crate) fn found(&self) -> Found<'_> {
        let Self { position, key_at, branch, stored } = self;
        Found {
            position,
            key_at: *key_at,
            branch: *branch,
            stored: stored.as_ref().map(Stored::borrowed),
        }
    }
}
