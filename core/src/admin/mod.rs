//! Work on a whole store: changing its schema, and verifying, copying and sweeping it.
//!
//! Every change has the same three steps. The catalogue takes it first, so that each write from
//! then on follows it. A [pass] then sends each stored entity through the ordinary commit
//! path. Only after that does anything rely on it. A change that is cut short is left in its second
//! step, which is safe for good, and whoever wants it next goes on from the pass's checkpoint.

mod adopt;
mod aggregates;
mod build;
mod cleanup;
mod constraints;
mod copy;
mod files;
mod migrate;
mod migrating;
mod misfits;
mod moves;
mod on_demand;
mod open;
mod pass;
mod prune;
mod rehearse;
mod remove;
mod renames;
mod set_aside;
mod stats;
mod status;
mod subscriptions;
mod survey;
mod sweep;
mod unique;
mod vacuum_schedule;
mod verify;

pub(crate) use self::aggregates::remove_aggregate;
pub(crate) use self::build::{add_indexes, build_indexes};
pub(crate) use self::copy::copy_to;
pub(crate) use self::files::{backup, vacuum};
pub use self::migrate::MigrationStatus;
pub(crate) use self::migrate::{list_migrations, record_migrations};
pub(crate) use self::on_demand::OnDemand;
pub(crate) use self::open::{allow_rollback, open};
pub(crate) use self::prune::prune_kinds;
pub(crate) use self::remove::{drop_indexes, remove_property};
pub use self::set_aside::SetAside;
pub(crate) use self::set_aside::list_set_aside;
pub(crate) use self::stats::stats;
pub use self::stats::{IndexStats, KindStats};
pub use self::status::{IndexPlan, IndexStatus};
pub(crate) use self::status::{list_indexes, plan_indexes};
pub use self::subscriptions::SubscriptionStatus;
pub(crate) use self::subscriptions::{list_subscriptions, subscribe, unsubscribe};
pub(crate) use self::sweep::sweep;
pub(crate) use self::unique::remove_unique;
pub use self::verify::Verification;
pub(crate) use self::verify::{repair, verify};
