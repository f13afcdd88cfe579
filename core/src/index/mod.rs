//! Which index entries an entity has.

mod entries;
mod leaves;

pub use self::entries::{Entries, Entry, EntryParts};
pub(crate) use self::leaves::Leaves;
