//! Changing the schema of a store that is in use.
//!
//! Every change has the same three steps. The catalogue takes it first, so that each write from
//! then on follows it. A [pass](pass) then sends each stored entity through the ordinary commit
//! path. Only after that does anything rely on it. A change that is cut short is left in its second
//! step, which is safe for good, and whoever wants it next goes on from the pass's checkpoint.

mod adopt;
mod build;
mod misfits;
mod moves;
mod pass;
mod prune;
mod rehearse;
mod remove;
mod renames;
mod rewrite;
mod status;
mod unique;

use std::sync::Arc;

pub(super) use self::pass::{CHECKPOINTS, Pass};
pub(super) use self::rewrite::Rewrite;
pub use self::rewrite::Rewritten;
pub use self::status::{IndexPlan, IndexStatus};
use super::Store;
use crate::backend::{Action, Backend, Catalogue, Expect, Mutation};
use crate::error::{ErrorKind, Result};
use crate::key::AnyKey;

impl Store {
    /// Applies `change` to the latest catalogue seen, and stores the outcome if it differs. If another
    /// process is first, it starts again. It returns the catalogue afterwards, and what `change` gave.
    pub(super) async fn change_catalogue<T>(
        &self,
        change: impl Fn(&mut Catalogue) -> Result<T>,
    ) -> Result<(Arc<Catalogue>, T)> {
        loop {
            let current = self.backend.catalogue()?;
            let mut next = (*current).clone();
            let output = change(&mut next)?;
            if next == *current {
                return Ok((current, output));
            }
            if next.indexes().count() > current.indexes().count() {
                next.check_size()?;
            }
            next.epoch += 1;
            match self.backend.replace_catalogue(next.clone()).await {
                Ok(()) => return Ok((next.into(), output)),
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Hands the store's own writes straight to a backend, past preconditions and rules.
    pub(super) async fn write_directly(
        &self,
        backend: &dyn Backend,
        actions: impl IntoIterator<Item = (AnyKey, Action)>,
    ) -> Result<()> {
        let mutations =
            actions.into_iter().map(|(key, action)| Mutation::new(key, Expect::Anything, action));
        for outcome in backend.write(mutations.collect(), &self.deadline()).await {
            outcome?;
        }
        Ok(())
    }
}
