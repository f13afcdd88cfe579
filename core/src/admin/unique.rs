//! Removing unique constraints.

use std::collections::BTreeSet;

use super::pass::delete_where;
use crate::catalogue::{Catalogue, Unique};
use crate::database::{Database, Store};
use crate::values::{Error, ErrorKind, Result};
use crate::write::MARKERS;

/// See [`Datastore::remove_unique`](crate::Datastore::remove_unique).
pub(crate) async fn remove_unique(db: &Database, kind: &str, properties: &[&str]) -> Result<()> {
    db.check_writes_whole_store()?;
    let wanted: BTreeSet<_> = properties.iter().copied().collect();
    let is_meant = |unique: &Unique| unique.names().collect::<BTreeSet<_>>() == wanted;
    let catalogue = db.store.latest_catalogue().await?;
    if !catalogue.kinds.get(kind).is_some_and(|kind| kind.uniques.iter().any(is_meant)) {
        let message =
            format!("`{kind}` has no unique constraint on just `{}`", properties.join("` and `"));
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    remove_uniques(&db.store, kind, is_meant).await
}

pub(super) async fn remove_uniques(
    store: &Store,
    kind: &str,
    is_removed: impl Fn(&Unique) -> bool,
) -> Result<()> {
    let remove = |catalogue: &mut Catalogue| {
        let Some(kind) = catalogue.kinds.get_mut(kind) else { return Ok(Vec::new()) };
        Ok(kind.uniques.extract_if(.., |unique| is_removed(unique)).collect())
    };
    let (_, removed) = store.change_catalogue(remove).await?;
    remove_markers(store, &removed).await
}

/// A marker that outlasts this is never read again, since its constraint's id is not reused.
pub(super) async fn remove_markers(store: &Store, removed: &[Unique]) -> Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    delete_where(store, MARKERS, |key| removed.iter().any(|unique| unique.has_marker(key))).await
}
