//! Work on the whole store. [The admin layer](crate::admin) does it.

use std::path::Path;

use super::datastore::Datastore;
use crate::admin::{self, IndexPlan, IndexStatus, KindStats, MigrationStatus, Verification};
use crate::backend::Backend;
use crate::values::{IndexDefinition, Result};

impl Datastore {
    /// Every index of the store, by kind and then oldest first.
    pub async fn indexes(&self) -> Result<Vec<IndexStatus>> {
        admin::list_indexes(self.database()).await
    }

    /// How many entities and bytes each kind and each index has, and which indexes this program's
    /// queries have read. It reads every entity, beside other work.
    pub async fn stats(&self) -> Result<Vec<KindStats>> {
        admin::stats(self.database()).await
    }

    /// The [migrations](crate::Manifest::migrate) that the store has had, by kind and then oldest
    /// first.
    pub async fn migrations(&self) -> Result<Vec<MigrationStatus>> {
        admin::list_migrations(self.database()).await
    }

    /// Records that a kind's imported entities have had these migrations, in this order, and runs
    /// none. It is refused once a model has had the kind.
    pub async fn record_migrations(&self, kind: &str, names: &[&str]) -> Result<()> {
        admin::record_migrations(self.database(), kind, names).await
    }

    /// Compares the store's indexes with these and the manifest's own, and changes nothing.
    pub async fn plan_indexes(&self, wanted: &[IndexDefinition]) -> Result<IndexPlan> {
        admin::plan_indexes(self.database(), wanted).await
    }

    /// Adds composite indexes to the store, and returns once they are built. Queries still use
    /// only those of the manifest, unless that is [the store's](crate::Manifest::of_store).
    pub async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        admin::add_indexes(self.database(), indexes).await
    }

    /// Finishes every index and aggregate that is being built, whoever began it. Reads and writes
    /// go on beside it, and if it is cut short it resumes. An index that cannot hold some entity is
    /// dropped. Once the others are built, the call then fails as
    /// [`Invalid`](crate::ErrorKind::Invalid), with the entity's key.
    pub async fn build_indexes(&self) -> Result<()> {
        admin::build_indexes(self.database()).await
    }

    /// Drops indexes that [`plan_indexes`](Self::plan_indexes) found unused. A program that does
    /// use one has its queries refused until it opens the store again, which builds it anew. On
    /// Azure this waits until no process can be reading them, and leaves their rows to
    /// [`vacuum`](Self::vacuum).
    pub async fn drop_indexes(&self, indexes: &[IndexStatus]) -> Result<()> {
        admin::drop_indexes(self.database(), indexes).await
    }

    /// Removes a property, by its stored and perhaps dotted name, from every entity of a kind, with
    /// its indexes, unique constraints and aggregates. This cannot be undone. An open program whose
    /// model has the property can no longer write the kind. If this is cut short, call it again.
    pub async fn remove_property(&self, kind: &str, property: &str) -> Result<()> {
        admin::remove_property(self.database(), kind, property).await
    }

    /// Removes a kind's unique constraints on exactly these stored properties. Taking `unique` off
    /// a model does not, since another program may rely on it.
    pub async fn remove_unique(&self, kind: &str, properties: &[&str]) -> Result<()> {
        admin::remove_unique(self.database(), kind, properties).await
    }

    /// Removes a kind's aggregate by exactly these stored properties, in this order, and of this
    /// sum. Taking `aggregate` off a model does not, since another program may rely on it.
    pub async fn remove_aggregate(&self, kind: &str, by: &[&str], sum: Option<&str>) -> Result<()> {
        admin::remove_aggregate(self.database(), kind, by, sum).await
    }

    /// Frees places in the catalogue, and returns how many. It removes the kinds that have no
    /// entities, and the indexes of dynamic properties that no entity has.
    ///
    /// A kind that a model has declared, or that has a composite index, goes only if it is named in
    /// `retired`. A program that is open with its model can then no longer write it. On Azure, run
    /// [`vacuum`](Self::vacuum) first: a stray row counts as use.
    pub async fn prune_kinds(&self, retired: &[&str]) -> Result<u64> {
        admin::prune_kinds(self.database(), retired).await
    }

    /// Lets the next program that opens the store declare its models, even if they are earlier
    /// ones.
    ///
    /// Where several programs can share a store, an earlier version that starts again is held to
    /// the later one's declarations, as if it had kept running. Call this once the later one has
    /// stopped for good.
    pub async fn allow_rollback(&self) -> Result<()> {
        admin::allow_rollback(self.database()).await
    }

    /// Deletes the entities that have expired, in every namespace, and returns how many. They were
    /// absent already; this frees their space, and spares queries stepping over them. It reads only
    /// the expired part of each kind's index. By default this is also done
    /// [in the background](crate::Settings::background_cleanup).
    pub async fn sweep(&self) -> Result<u64> {
        admin::sweep(self.database()).await
    }

    /// Removes the rows that crashes, conflicts and deletes leave in an Azure store, and returns
    /// how many. It reads the whole table beside other work, or the rest of it after a vacuum that
    /// was cut short. A local store has no such rows, and gives its free space back to the file
    /// system. A PostgreSQL store removes what a process that died has left, and runs `VACUUM`.
    pub async fn vacuum(&self) -> Result<u64> {
        admin::vacuum(self.database()).await
    }

    /// Reads the whole store, and checks that each entity suits its model and has exactly the index
    /// entries and unique values that it should, and that the aggregates' totals are right. An
    /// entity that fails its checksum ends the check with an error.
    pub async fn verify(&self) -> Result<Verification> {
        admin::verify(self.database()).await
    }

    /// Does what [`verify`](Self::verify) does, builds each faulty index and aggregate again from
    /// the entities, and mends the records of unique values. It changes no entity, and returns what
    /// it found.
    pub async fn repair(&self) -> Result<Verification> {
        admin::repair(self.database()).await
    }

    /// Copies a local store as of one instant, while it goes on serving. The path must not exist
    /// yet; afterwards it opens as a store of the same backend.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        admin::backup(self.database(), to).await
    }

    /// Copies the catalogue and every entity, with its version, to a backend whose store is new,
    /// and returns how many entities that is. `kinstore::Options::copy` takes a URL.
    ///
    /// If it is cut short, call it again: what is there already is compared, and not written. The
    /// new store cannot be opened until the copy has ended. A local store is copied as of one
    /// instant. If an Azure store is written meanwhile, the copy fails with
    /// [`Conflict`](crate::ErrorKind::Conflict): stop the writers, and call it again.
    pub async fn copy_to(&self, target: &dyn Backend) -> Result<u64> {
        admin::copy_to(self.database(), target).await
    }
}
