//! Connections to the server, and pools of them.
//!
//! A connection goes back into use only if its last statement succeeded. After an error or a
//! cancelled call nobody knows what state it is in, so it is closed.
//!
//! A caller may stop polling a call without dropping it, as `buffered` does while its consumer is
//! busy. Such a call keeps its connection, so at most half of a pool is used on callers' own tasks.

use std::sync::Arc;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use foldhash::HashMap;
use kinstore_core::backend::Counter;
use kinstore_core::{Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{AbortHandle, JoinSet};
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Config, Row, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tracing::{Instrument, debug_span};

use crate::failure::{closed, damaged, from_driver};
use crate::pooler::is_behind_pooler;
use crate::statements::Statement;

/// For a session that is ours alone. Each statement is planned once, and always uses the index.
const SESSION_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; \
    SET enable_bitmapscan = off; SET jit = off; SET default_transaction_isolation = 'read committed'";

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
pub(crate) type Pooled = managed::Object<Connector>;

/// Makes connections to one store.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
    /// The store's schema, quoted for SQL.
    pub(crate) schema: Arc<str>,
    pub(crate) requests: Counter,
}

impl Connector {
    async fn connect(&self) -> Result<Connection, tokio_postgres::Error> {
        let (client, socket) = self.config.connect(self.tls.clone()).await?;
        let mut connection = Connection {
            client,
            socket: tokio::spawn(socket).abort_handle(),
            schema: self.schema.clone(),
            is_behind_pooler: true,
            prepared: HashMap::default(),
            requests: self.requests.clone(),
            is_idle: true,
        };
        connection.is_behind_pooler = is_behind_pooler(&connection.client).await?;
        if !connection.is_behind_pooler {
            connection.client.batch_execute(SESSION_SETTINGS).await?;
        }
        Ok(connection)
    }
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = tokio_postgres::Error;

    async fn create(&self) -> Result<Connection, Self::Error> {
        // This future is large, and would otherwise be part of every call's.
        Box::pin(self.connect()).await
    }

    async fn recycle(
        &self,
        connection: &mut Connection,
        _: &Metrics,
    ) -> RecycleResult<Self::Error> {
        if connection.is_idle() && !connection.client.is_closed() {
            Ok(())
        } else {
            Err(RecycleError::message("the connection has failed"))
        }
    }
}

pub(crate) struct Pool {
    connections: managed::Pool<Connector>,
    /// A permit for each connection that may be used on a caller's task.
    for_callers: Semaphore,
}

impl Pool {
    pub(crate) fn new(connector: Connector, size: usize) -> Result<Self> {
        // The connection that was used last has the warmest caches.
        let builder = managed::Pool::builder(connector).max_size(size).queue_mode(QueueMode::Lifo);
        let connections =
            builder.build().map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))?;
        Ok(Self { connections, for_callers: Semaphore::new(size / 2) })
    }

    pub(crate) async fn get(&self) -> Result<Pooled> {
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => from_driver(error),
            _ => closed(),
        })
    }

    /// Lets a call use one connection on its caller's task, unless too many calls do.
    pub(crate) fn try_on_callers_task(&self) -> Option<SemaphorePermit<'_>> {
        self.for_callers.try_acquire().ok()
    }

    /// Does work that uses one connection at a time: on the caller's task if it may, and otherwise
    /// on a task of its own. Either way, dropping this cancels the work.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        match self.try_on_callers_task() {
            Some(_permit) => work.await,
            None => on_own_task(Box::pin(work)).await,
        }
    }

    /// Whether a call is waiting for another to give a connection back.
    pub(crate) fn has_waiters(&self) -> bool {
        let status = self.connections.status();
        // `waiting` also counts the calls whose new connections are still being made.
        status.size + status.waiting > status.max_size
    }

    pub(crate) fn close(&self) {
        self.connections.close();
    }
}

/// Does work that goes on even while this is not polled. Dropping this cancels it.
pub(crate) async fn on_own_task<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut task = JoinSet::new();
    task.spawn(work.in_current_span());
    match task.join_next().await {
        Some(Ok(outcome)) => outcome,
        Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        _ => Err(closed()),
    }
}

pub(crate) struct Connection {
    client: Client,
    /// The task that reads and writes the socket.
    socket: AbortHandle,
    schema: Arc<str>,
    is_behind_pooler: bool,
    prepared: HashMap<Statement, tokio_postgres::Statement>,
    requests: Counter,
    /// False from the start of a statement until it has succeeded.
    is_idle: bool,
}

impl Connection {
    /// Runs a statement in one round trip, after another the first time to prepare it.
    pub(crate) async fn query(
        &mut self,
        statement: Statement,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.is_idle = false;
        self.requests.add(1);
        let span = debug_span!("request", what = statement.name());
        let rows = if self.is_behind_pooler {
            let text = statement.text(&self.schema, self.is_behind_pooler);
            Box::pin(self.client.query_typed(&text, parameters)).instrument(span).await?
        } else {
            let prepared = self.prepare(statement, parameters).await?;
            let values = Vec::from_iter(parameters.iter().map(|(value, _)| *value));
            self.client.query(&prepared, &values).instrument(span).await?
        };
        self.is_idle = true;
        Ok(rows)
    }

    async fn prepare(
        &mut self,
        statement: Statement,
        parameters: &[Parameter<'_>],
    ) -> Result<tokio_postgres::Statement, tokio_postgres::Error> {
        if let Some(prepared) = self.prepared.get(&statement) {
            return Ok(prepared.clone());
        }
        let types = Vec::from_iter(parameters.iter().map(|(_, ty)| ty.clone()));
        let text = statement.text(&self.schema, self.is_behind_pooler);
        let prepared = Box::pin(self.client.prepare_typed(&text, &types)).await?;
        self.prepared.insert(statement, prepared.clone());
        Ok(prepared)
    }

    /// Runs statements that have no parameters in one round trip, and gives the first value they
    /// return.
    pub(crate) async fn script(
        &mut self,
        sql: &str,
    ) -> Result<Option<String>, tokio_postgres::Error> {
        self.is_idle = false;
        self.requests.add(1);
        let messages = self
            .client
            .simple_query(sql)
            .instrument(debug_span!("request", what = "script"))
            .await?;
        self.is_idle = true;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
            _ => None,
        }))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Closes the socket now, which ends any transaction. The pool will replace the connection.
    pub(crate) fn abort(&mut self) {
        self.is_idle = false;
        self.socket.abort();
    }
}

impl Drop for Connection {
    /// An idle connection says goodbye to the server. Any other might wait for ever for its reply.
    fn drop(&mut self) {
        if !self.is_idle() {
            self.socket.abort();
        }
    }
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, position: usize) -> Result<T> {
    row.try_get(position).map_err(|error| damaged("a column of a row").with_source(error))
}

pub(crate) fn only_row(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or_else(|| damaged("the server's reply"))
}
