//! Changing the stored catalogue, and the store's other writes of its own.

use std::sync::Arc;

use super::handle::Database;
use super::store::Store;
use crate::backend::Backend;
use crate::catalogue::Catalogue;
use crate::values::{AnyKey, ErrorKind, Result};
use crate::write::{Action, Expect, Mutation};

impl Store {
    /// Applies `change` to the latest catalogue seen, and stores the outcome if it differs. If
    /// another process is first, it starts again. It returns the catalogue afterwards, and what
    /// `change` gave.
    pub(crate) async fn change_catalogue<T>(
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
            if next.size() > current.size() {
                Catalogue::check_size(next.size())?;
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
    pub(crate) async fn write_directly(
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

impl Database {
    /// The Cloud Datastore project that the store is served as. It becomes `name` if there is none
    /// yet, or if `replaces` is set. A read-only handle records nothing.
    #[doc(hidden)]
    pub async fn __claim_project(&self, name: &str, replaces: bool) -> Result<String> {
        self.check_reads_whole_store()?;
        let claim = |catalogue: &mut Catalogue| {
            if replaces {
                catalogue.project = None;
            }
            Ok(catalogue.project.get_or_insert_with(|| name.to_owned()).clone())
        };
        let latest = self.store.latest_catalogue().await?;
        if self.is_read_only {
            return claim(&mut (*latest).clone());
        }
        let (_, project) = self.store.change_catalogue(claim).await?;
        Ok(project)
    }
}
