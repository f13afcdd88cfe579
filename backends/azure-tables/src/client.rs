//! A storage account and its tables.

use reqwest::Method;
use serde::Deserialize;

use crate::{
    ClientBuilder, Credential, Error, ErrorKind, Result, Retry, Table, decode,
    endpoint::push_parameter,
    limits::check_table_name,
    reply::Reply,
    transport::{Body, JSON, Request, Transport},
};

/// The Table service of one storage account.
///
/// A clone is cheap, and shares the connections and the credential. [`ClientBuilder`] has the
/// settings, and the ways to connect with a SAS or Entra ID.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) transport: Transport,
}

/// One page of the list of tables.
#[derive(Deserialize)]
struct Listing {
    value: Vec<ListedTable>,
}

#[derive(Deserialize)]
struct ListedTable {
    #[serde(rename = "TableName")]
    name: String,
}

impl Client {
    /// Connects by a connection string with a key or a SAS, or `UseDevelopmentStorage=true`.
    pub fn from_connection_string(text: &str) -> Result<Self> {
        ClientBuilder::from_connection_string(text)?.build()
    }

    /// Connects by the connection string in `AZURE_STORAGE_CONNECTION_STRING`.
    pub fn from_env() -> Result<Self> {
        ClientBuilder::from_env()?.build()
    }

    /// Connects to an account in Azure's public cloud by its name and key.
    pub fn from_key(account: &str, key: &str) -> Result<Self> {
        ClientBuilder::for_account(account, Credential::key(account, key)?)?.build()
    }

    /// The URL that requests go to.
    pub fn endpoint(&self) -> &str {
        self.transport.endpoint().as_str()
    }

    /// Whether the endpoint's host name is one of Cosmos DB for Table.
    ///
    /// That service differs from Table Storage, most of all in not sorting its results. This
    /// client makes no allowance for it.
    pub fn is_cosmos_db(&self) -> bool {
        self.transport.endpoint().is_cosmos_db()
    }

    /// Replaces the credential from the next attempt on, for every clone and every table.
    pub fn set_credential(&self, credential: Credential) {
        self.transport.set_credential(credential);
    }

    /// A clone that retries differently.
    #[must_use]
    pub fn with_retry(&self, retry: Retry) -> Self {
        Self { transport: self.transport.with_retry(retry) }
    }

    /// A clone that reads from the account's secondary region, and refuses to write.
    ///
    /// The account needs read-access geo-replication. The secondary lags, so a row may be stale
    /// or not there yet.
    pub fn secondary(&self) -> Result<Self> {
        let transport = self.transport.secondary().ok_or_else(|| {
            Error::invalid(format!("no secondary endpoint is known for {}", self.endpoint()))
        })?;
        Ok(Self { transport })
    }

    /// The table of this name. Nothing is sent, so it need not exist.
    pub fn table(&self, name: &str) -> Result<Table> {
        check_table_name(name)?;
        Ok(Table { transport: self.transport.clone(), name: name.into() })
    }

    /// The names of all tables.
    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let read = |reply: Reply| {
            let listing: Listing = decode::json(&reply.body)?;
            let next = reply.header("x-ms-continuation-nexttablename");
            let next = next.filter(|next| !next.is_empty()).map(str::to_owned);
            Ok((listing.value, next))
        };
        let mut names = Vec::new();
        let mut request = Request::new(Method::GET, "Tables".into());
        loop {
            let page = self.transport.send(&request, read).await;
            let (tables, next) = page.map_err(|error| error.context("listing tables"))?;
            names.extend(tables.into_iter().map(|table| table.name));
            let Some(next) = next else { return Ok(names) };
            request.path = "Tables".into();
            push_parameter(&mut request.path, "NextTableName", &next);
        }
    }

    /// Creates a table, or fails with [`ErrorKind::AlreadyExists`].
    pub async fn create_table(&self, name: &str) -> Result<Table> {
        let table = self.table(name)?;
        let body = serde_json::json!({ "TableName": name }).to_string();
        let mut request = Request::new(Method::POST, "Tables".into());
        request.body = Some(Body { content_type: JSON, content: body.into() });
        let sent = self.transport.send(&request, |_| Ok(table.clone())).await;
        sent.map_err(|error| error.context(format_args!("creating table {name}")))
    }

    /// Creates a table unless it exists. One that is still being deleted is an error.
    pub async fn create_table_if_missing(&self, name: &str) -> Result<Table> {
        match self.create_table(name).await {
            // After a lost reply the kind is `OutcomeUnknown`, but the code still says that the
            // table exists, and it does not matter who created it.
            Err(error) if error.code() == Some("TableAlreadyExists") => self.table(name),
            created => created,
        }
    }

    /// Deletes a table and its rows. Azure keeps the name taken for 40 seconds or more.
    pub async fn delete_table(&self, name: &str) -> Result<()> {
        check_table_name(name)?;
        let request = Request::new(Method::DELETE, format!("Tables('{name}')"));
        self.transport.send(&request, |_| Ok(())).await.map_err(|error| {
            // To the service, a table is a row of the table `Tables`.
            let error = match error.kind() {
                ErrorKind::RowNotFound => error.with_kind(ErrorKind::TableNotFound),
                _ => error,
            };
            error.context(format_args!("deleting table {name}"))
        })
    }
}
