//! What a write does to one entity, and what the catalogue adds to that.
//!
//! A [`Mutation`] is a function of the stored entity. A [`Rule`] turns its outcome into reads and
//! writes of other entities. Nothing here reads or writes a store.

mod aggregate;
mod merge;
mod mutation;
mod properties;
mod queue;
mod reference;
mod rule;
mod subscription;
mod suitability;
mod total;
mod unique;
mod writer;

pub(crate) use self::mutation::{Action, Expect, Keep};
pub use self::mutation::{Change, Mutation};
pub(crate) use self::queue::{ChangeId, Queue, QueueState, QueueStep, Section};
pub(crate) use self::rule::{Edit, Effect, Overlay, Rule};
pub(crate) use self::subscription::{Image, MOST_PARTS, RecordedChange};
pub(crate) use self::total::{Total, aggregate_of, last_value_of};
pub(crate) use self::unique::MARKERS;
pub(crate) use self::writer::Writer;
