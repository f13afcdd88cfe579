//! What all of a server's requests share.

use std::sync::Arc;

use kinstore::Datastore;
use kinstore::database::AnyQuery;
use tokio::sync::OnceCell;
use tonic::Code;

use crate::failure::{Failure, Result};
use crate::partition::{NAMESPACES, Partition};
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
        let claim = || Box::pin(self.claim(&project));
        let own_project = self.own_project.get_or_try_init(claim).await?.clone();
        Ok(Partition::new(own_project, project, database))
    }

    /// The store's own project: the one that is named, or else the one that it remembers, or else
    /// `requested`.
    async fn claim(&self, requested: &str) -> Result<Arc<str>> {
        let db = self.db.database();
        let Some(named) = &self.named_project else {
            return Ok(db.__claim_project(requested, false).await?.into());
        };
        // Entities that the named project wrote while another was the store's own have a prefix on
        // their namespaces, and would become unreachable.
        let as_foreign = Partition::new("".into(), named.clone(), String::new());
        let namespaces = AnyQuery::new(NAMESPACES).filter(as_foreign.namespaces());
        if !db.batch(&namespaces, 1).await?.results.is_empty() {
            return Err(Failure::new(
                Code::FailedPrecondition,
                format_args!(
                    "`{named}` cannot become the store's own project, since it has entities in namespaces that start with `{}`; name another project, or none",
                    as_foreign.prefix()
                ),
            ));
        }
        Ok(db.__claim_project(named, true).await?.into())
    }
}
