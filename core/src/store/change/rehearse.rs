//! Trying out an open that has entities to rewrite. Once it has rewritten one, failing would leave a
//! store that neither version suits, so whatever could make it fail is looked for first.

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use crate::backend::{Catalogue, Doubts, Entries, IndexState, Kind, Stored, live};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::store::scan::EntityScan;
use crate::store::{Datastore, Store};

/// The keys that entities would move to, and the markers of their unique values. A hash of each
/// keeps a million in a few tens of megabytes.
#[derive(Default)]
struct Claims(HashSet<u128>);

impl Claims {
    fn is_first(&mut self, key: &AnyKey) -> bool {
        self.0.insert(xxh3_128(key.as_bytes()))
    }
}

impl Datastore {
    /// Sees that each entity of a kind, as it would be rewritten, has a place in `preview`.
    pub(super) async fn rehearse_kind(
        &self,
        name: &str,
        preview: &Catalogue,
        doubts: Option<&Doubts>,
    ) -> Result<()> {
        let (store, Some(kind)) = (&*self.store, preview.kinds.get(name)) else { return Ok(()) };
        let is_unchanged = kind.building().next().is_none()
            && kind.uniques.iter().all(|it| it.state == IndexState::Ready);
        if is_unchanged && doubts.is_none() {
            return Ok(());
        }
        let (mut scan, mut claims) =
            (EntityScan::new(store.backend.view().await?, kind.keys()), Claims::default());
        while let Some(entities) = scan.next().await? {
            let mut moves = Vec::new();
            for (key, stored) in entities {
                let draft = doubts.map_or(Ok(None), |doubts| store.draft(doubts, &key, &stored))?;
                let (new_key, stored) =
                    draft.as_ref().map_or((&key, &stored), |it| (&it.new_key, &it.stored));
                store
                    .rehearse_entity(kind, new_key, stored, &mut claims)
                    .map_err(|error| error.with_key(&key))?;
                if *new_key != key && !claims.is_first(new_key) {
                    return Err(taken(&key, new_key));
                }
                moves.extend(draft.filter(|draft| draft.new_key != key));
            }
            self.check_destinations(&moves).await?;
        }
        Ok(())
    }
}

impl Store {
    fn rehearse_entity(
        &self,
        kind: &Kind,
        key: &AnyKey,
        stored: &Stored,
        claims: &mut Claims,
    ) -> Result<()> {
        Entries::new(key, stored, &kind.indexes)
            .map_err(|error| error.within("this entity cannot be indexed"))?;
        let is_live = live(self.expiry(None).as_ref(), key, Some(stored)).is_some();
        for unique in kind.uniques.iter().filter(|_| is_live) {
            if unique.marker_of(key, stored)?.is_some_and(|marker| !claims.is_first(&marker)) {
                return Err(unique.violation(key));
            }
        }
        Ok(())
    }
}

pub(super) fn taken(from: &AnyKey, to: &AnyKey) -> Error {
    let message =
        format!("the rewrite would move this to {to:?}, which another entity has or moves to");
    Error::new(ErrorKind::AlreadyExists, message).with_key(from)
}
