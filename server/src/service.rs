//! What all of a server's requests share.

use std::sync::Arc;

use kinstore::Datastore;
use tokio::sync::OnceCell;

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::transactions::Transactions;

/// Google allows 100 characters in the id of a project or of a database.
const ID_BYTES: usize = 100;

pub(crate) struct Service {
    pub(crate) db: Datastore,
    pub(crate) transactions: Transactions,
    /// The store's own project, if the program has named it.
    named_project: Option<String>,
    own_project: OnceCell<Arc<str>>,
}

impl Service {
    pub(crate) fn new(db: Datastore, named_project: Option<String>) -> Self {
        Self {
            db,
            transactions: Transactions::default(),
            named_project,
            own_project: OnceCell::new(),
        }
    }

    /// The partition of a request.
    pub(crate) async fn partition(&self, project: String, database: String) -> Result<Partition> {
        if project.is_empty() || project.len().max(database.len()) > ID_BYTES {
            return Err(Failure::invalid(format_args!(
                "a request needs a project, and an id has at most {ID_BYTES} bytes"
            )));
        }
        if database == "(default)" {
            return Err(Failure::invalid(
                "the id of the default database is empty, and not `(default)`",
            ));
        }
        let claim = async || {
            let name = self.named_project.as_deref().unwrap_or(&project);
            self.db
                .database()
                .__claim_project(name, self.named_project.is_some())
                .await
                .map(Arc::from)
        };
        let own_project = self.own_project.get_or_try_init(claim).await?.clone();
        Ok(Partition::new(own_project, project, database))
    }
}
