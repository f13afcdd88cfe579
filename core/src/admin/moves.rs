//! Moving rewritten entities to their new keys, with their descendants.

use super::misfits::Replacement;
use crate::backend::BATCH_BYTES;
use crate::catalogue::Kind;
use crate::database::{
    AnyFilter, AnyQuery, Database, Gets, Operator, TRANSACTION_CHUNK, chunk_length,
};
use crate::values::{AnyKey, Error, ErrorKind, KEY, Result, Stored};
use crate::write::{Action, Expect, Keep, Mutation, Writer};

pub(super) async fn move_with_descendants(
    db: &Database,
    moves: Vec<Replacement>,
    writer: Writer,
) -> Result<()> {
    let routes: Vec<_> = moves.iter().map(Replacement::route).collect();
    check_destinations(db, &routes).await?;
    // Descendants go first: while the entity itself has not moved, it is a misfit that leads to
    // them.
    for Replacement { key, new_key, .. } in &moves {
        move_descendants(db, key, new_key, writer).await?;
    }
    move_all(db, moves, writer).await
}

/// Where an entity is, and where it is to go.
pub(super) struct Route {
    from: AnyKey,
    to: AnyKey,
}

impl Replacement {
    pub(super) fn route(&self) -> Route {
        Route { from: self.key.clone(), to: self.new_key.clone() }
    }
}

pub(super) async fn check_destinations(db: &Database, routes: &[Route]) -> Result<()> {
    let keys: Vec<_> = routes.iter().map(|route| route.to.clone()).collect();
    let view = db.store.backend.view().await?;
    let mut entities = Gets::new(&*view, &keys);
    for route in routes {
        if entities.next().await?.is_some() {
            return Err(destination_taken(&route.from, &route.to));
        }
    }
    Ok(())
}

async fn move_descendants(db: &Database, from: &AnyKey, to: &AnyKey, writer: Writer) -> Result<()> {
    let is_descendant = AnyFilter::new(KEY, Operator::Greater, from.clone());
    let below = AnyQuery::kindless().ancestor(from).filter(is_descendant);
    let below = below.keys_only().limit(TRANSACTION_CHUNK);
    loop {
        let keys: Vec<_> = db.fetch(&below).await?.into_iter().map(|result| result.key).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let entities = db.get_first_stored(&keys, BATCH_BYTES).await?;
        let mut moves = Vec::new();
        for (key, stored) in keys.into_iter().zip(entities) {
            let Some(stored) = stored else { continue };
            let path_below = &key.as_bytes()[from.as_bytes().len()..];
            let new_key = AnyKey::from_stored(&[to.as_bytes(), path_below].concat());
            new_key.check()?;
            moves.push(Replacement { key, version: stored.version(), new_key, stored });
        }
        move_all(db, moves, writer).await?;
    }
}

async fn move_all(db: &Database, moves: Vec<Replacement>, writer: Writer) -> Result<()> {
    let arrival = |Replacement { new_key, stored, .. }: &Replacement| {
        let put = Action::Put(stored.clone(), Keep::Nothing);
        Mutation { writer: Some(writer), ..Mutation::new(new_key.clone(), Expect::Absent, put) }
    };
    let arrivals: Vec<_> = moves.iter().map(arrival).collect();
    let mut done = 0;
    while done < moves.len() {
        let chunk = done..done + chunk_length(&arrivals[done..], TRANSACTION_CHUNK);
        done = chunk.end;
        let moves = &moves[chunk.clone()];
        let arrivals = &arrivals[chunk];
        db.retry(db.store.settings.deadline, async |tx| relocate(tx, moves, arrivals).await)
            .await?;
    }
    Ok(())
}

/// Each entity leaves its key and takes its new one, unless it has been written since it was read.
async fn relocate(tx: &Database, moves: &[Replacement], arrivals: &[Mutation]) -> Result<()> {
    for Replacement { key, .. } in moves {
        check_movable(tx.pending()?.catalogue.kind_of(key), key)?;
    }
    let keys: Vec<_> = moves.iter().map(|replacement| replacement.key.clone()).collect();
    let current = tx.get_stored(&keys).await?;
    let mut mutations = Vec::new();
    for ((replacement, arrival), current) in moves.iter().zip(arrivals).zip(current) {
        if current.as_ref().map(Stored::version) == Some(replacement.version) {
            let old_key = replacement.key.clone();
            mutations.push(Mutation::new(old_key, Expect::Anything, Action::Delete));
            mutations.push(arrival.clone());
        }
    }
    let moved = tx.submit_all(mutations).await;
    moved.map(drop).map_err(|error| error.within("a rewrite cannot move an entity here"))
}

/// A move deletes the entity at its old key, which must not cascade.
pub(super) fn check_movable(kind: Option<&Kind>, key: &AnyKey) -> Result<()> {
    let Some(holder) = kind.and_then(|kind| kind.referrers.first()) else { return Ok(()) };
    let message = format!(
        "a rewrite cannot move it, since `{holder}` has a reference to its kind; take `on_delete` off first"
    );
    Err(Error::new(ErrorKind::Incompatible, message).with_key(key))
}

pub(super) fn destination_taken(from: &AnyKey, to: &AnyKey) -> Error {
    let message =
        format!("the rewrite would move this to {to:?}, which another entity has or moves to");
    Error::new(ErrorKind::AlreadyExists, message).with_key(from)
}
