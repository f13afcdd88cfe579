//! What an open finds out before it proposes: what a model would change, and whether the stored
//! entities suit it.

use super::migrate::Chain;
use super::misfits::{Extent, Fit, has_misfits};
use super::sweep::sweep_kind;
use crate::catalogue::{Catalogue, Kind, Proposal, Schema, Unchecked};
use crate::database::{Database, Rewrite, Store};
use crate::values::Result;

/// One model on its way into the store.
pub(super) struct Adoption {
    pub(super) proposal: Proposal,
    /// How to tell its misfits. There is none for a new kind, or an earlier model.
    pub(super) fit: Option<Fit>,
}

/// Finds out where a model stands, reading as many of its kind's entities as that takes.
pub(super) async fn survey(
    db: &Database,
    rewrites: &[Rewrite],
    schema: &'static Schema,
    catalogue: &Catalogue,
    may_be_restart: bool,
) -> Result<Adoption> {
    let store = &*db.store;
    let mut proposal = Proposal {
        schema,
        is_latest: true,
        is_rollback: false,
        surveyed: None,
        has_misfits: false,
        replaces_models: false,
    };
    let Some(kind) = catalogue.kinds.get(schema.kind) else {
        return Ok(Adoption { proposal, fit: None });
    };
    proposal.surveyed = Some(kind.declared());

    // A rewrite from the store's own model asks for that model to be replaced, whatever the
    // entities.
    let mut to_model = rewrites.iter().filter(|rewrite| rewrite.new.kind == schema.kind);
    let rewrites_latest = to_model.any(|rewrite| rewrite.is_from_latest_model_of(kind));
    let is_earlier = kind.has_later_model_than(schema);
    if is_earlier && may_be_restart && !rewrites_latest {
        // It must be able to read the entities, but may change none of them.
        let fit = Fit::for_restart(store, schema, kind);
        has_misfits(db, &fit, kind, fit.extent()).await?;
        proposal.is_latest = false;
        return Ok(Adoption { proposal, fit: None });
    }
    proposal.is_rollback = is_earlier;
    let fit = Fit::new(store, schema, kind, rewrites);
    let extent = fit.extent();
    if extent == Extent::All {
        // What has expired must not stand in the way of an index.
        sweep_kind(db, kind).await?;
    }
    proposal.has_misfits = has_misfits(db, &fit, kind, extent).await?;
    let is_rewriting = proposal.has_misfits || rewrites_latest;
    proposal.replaces_models =
        fit.renames_from_store() || (is_rewriting && changes_a_shape(schema, kind));
    Ok(Adoption { proposal, fit: Some(fit) })
}

/// Where a model will stand once its kind's entities have been through these migrations. It reads
/// none of them.
pub(super) fn after_migrations(
    store: &Store,
    rewrites: &[Rewrite],
    schema: &'static Schema,
    kind: &Kind,
    migrations: Chain,
) -> Adoption {
    let proposal = Proposal {
        schema,
        is_latest: true,
        is_rollback: true,
        surveyed: None,
        has_misfits: true,
        replaces_models: false,
    };
    Adoption { proposal, fit: Some(Fit::new(store, schema, kind, rewrites).after(migrations)) }
}

impl Adoption {
    /// How to tell the misfits, if the entities have to be read again once writers are held to the
    /// model.
    pub(super) fn recheck(
        &self,
        store: &Store,
        proposed: &Kind,
        rewrites: &[Rewrite],
    ) -> Option<Fit> {
        let schema = self.proposal.schema;
        let is_needed = self.proposal.has_misfits
            || self.proposal.replaces_models
            || !Unchecked::of(schema, proposed).is_empty();
        is_needed.then(|| Fit::new(store, schema, proposed, rewrites))
    }
}

/// Whether the model reads a property through another serde type than the store's model does.
/// Release 0.1 recorded no shapes, so any may have changed since.
fn changes_a_shape(schema: &Schema, kind: &Kind) -> bool {
    schema.properties.iter().any(|(name, own)| {
        kind.confirmed_properties().get(name).is_some_and(|declared| declared.shape != own.shape)
    })
}
