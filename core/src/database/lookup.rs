//! Looking an entity up by a unique value.

use tracing::{Instrument, debug_span};

use super::handle::Database;
use super::metrics::{Operation, Timer};
use crate::catalogue::{Catalogue, IndexState, Schema, Unique, live};
use crate::values::{AnyKey, Error, ErrorKind, Literal, Result, Stored};

impl Database {
    /// The entity that has these values of a unique constraint, under `parent` or else in the
    /// namespace.
    pub(crate) async fn get_unique(
        &self,
        schema: &'static Schema,
        parent: Option<&AnyKey>,
        names: &[&str],
        values: &[Literal],
    ) -> Result<Option<(AnyKey, Stored)>> {
        let timer = self.store.timer(Operation::Get);
        let span = debug_span!("get", kind = schema.kind);
        let found = self.find_unique(schema, parent, names, values).instrument(span).await?;
        Timer::succeeded(timer);
        Ok(found)
    }

    async fn find_unique(
        &self,
        schema: &'static Schema,
        parent: Option<&AnyKey>,
        names: &[&str],
        values: &[Literal],
    ) -> Result<Option<(AnyKey, Stored)>> {
        let store = &*self.store;
        store.check_model(schema)?;
        if let Some(parent) = parent {
            self.admit(parent)?;
        }
        let scope = self.scope_of(parent);
        let values: Vec<_> = values.iter().map(Literal::get).collect();
        let constraint = |catalogue: &Catalogue| {
            let unique = store.declarations(schema.kind, catalogue).unique(parent.is_some(), names);
            unique.filter(|unique| unique.state == IndexState::Ready).cloned()
        };
        let mut unique = constraint(&*store.backend.catalogue()?);
        loop {
            if let Some(unique) = &unique {
                // A value that is too long for a marker is nobody's.
                let Ok(Some(marker)) = unique.marker(&scope, &values) else { return Ok(None) };
                if let Some((owner, stored)) = self.owner_of(unique, &marker).await? {
                    let expiry = store.current_expiry(Some(schema.kind))?;
                    let stored = live(expiry.as_ref(), &owner, Some(stored));
                    return Ok(stored.map(|stored| (owner, stored)));
                }
            }
            // A missing marker proves nothing if another process has removed the constraint.
            let latest = constraint(&*store.latest_catalogue().await?).ok_or_else(|| {
                Error::new(ErrorKind::Incompatible, "this unique constraint has been removed")
            })?;
            if unique.is_some_and(|used| used.id == latest.id) {
                return Ok(None);
            }
            unique = Some(latest);
        }
    }

    /// The entity that a marker names, if it has the marker's value.
    async fn owner_of(&self, unique: &Unique, marker: &AnyKey) -> Result<Option<(AnyKey, Stored)>> {
        let mut last_version = None;
        while let Some(found) = self.get_one(marker).await? {
            let owner = found.owner()?;
            if let Some(stored) = self.get_one(&owner).await?
                && unique.marker_of(&owner, &stored)?.as_ref() == Some(marker)
            {
                return Ok(Some((owner, stored)));
            }
            // The value changed hands between the two reads, unless the marker stays as it is.
            if last_version == Some(found.version()) {
                break;
            }
            last_version = Some(found.version());
        }
        Ok(None)
    }
}
