//! Changing the schema of a store that is in use.
//!
//! Every change has the same three steps. The catalogue takes it first, so that each write from
//! then on follows it. A [pass](pass) then sends each stored entity through the ordinary commit
//! path. Only after that does anything rely on it. A change that is cut short is left in its second
//! step, which is safe for good, and whoever wants it next goes on from the pass's checkpoint.

mod adopt;
mod build;
mod pass;
mod rehearse;
mod remove;
mod rewrite;
mod status;
mod unique;

use std::sync::Arc;

pub(super) use self::pass::{CHECKPOINTS, Pass};
pub(super) use self::rewrite::Rewrite;
pub use self::rewrite::Rewritten;
pub use self::status::{IndexPlan, IndexStatus};
use super::Store;
use crate::backend::Catalogue;
use crate::error::{ErrorKind, Result};

impl Store {
    /// Applies `change` to the latest catalogue, and stores the outcome if it differs.
    pub(super) async fn change_catalogue(
        &self,
        change: impl Fn(&mut Catalogue) -> Result<()>,
    ) -> Result<Arc<Catalogue>> {
        loop {
            let current = self.backend.catalogue()?;
            let mut next = (*current).clone();
            change(&mut next)?;
            if next == *current {
                return Ok(current);
            }
            next.check_size()?;
            next.epoch += 1;
            match self.backend.replace_catalogue(next).await {
                Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                _ => {}
            }
        }
    }
}
