//! Work on a whole store: changing its schema, and verifying, copying and sweeping it.
//!
//! Every change has the same three steps. The catalogue takes it first, so that each write from
//! then on follows it. A [pass](pass) then sends each stored entity through the ordinary commit
//! path. Only after that does anything rely on it. A change that is cut short is left in its second
//! step, which is safe for good, and whoever wants it next goes on from the pass's checkpoint.

mod adopt;
mod build;
mod copy;
mod misfits;
mod moves;
mod pass;
mod prune;
mod rehearse;
mod remove;
mod renames;
mod rewrite;
mod status;
mod sweep;
mod unique;
mod verify;

pub(crate) use self::rewrite::Rewrite;
pub use self::rewrite::Rewritten;
pub use self::status::{IndexPlan, IndexStatus};
pub use self::verify::Verification;
