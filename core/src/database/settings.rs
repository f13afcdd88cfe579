//! How a store behaves, whatever its backend.

use std::time::Duration;

use super::progress::Watcher;
use crate::values::Clock;

/// How a store behaves, whatever its backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Gives `auto_now`, `auto_now_add` and `expires` their time.
    pub clock: Clock,
    /// Makes automatic ids and versions repeat from run to run, for tests. Two programs on one
    /// store must never share a seed.
    pub seed: Option<u64>,
    /// Tells a restart of this program from a new version that has the same models as an earlier
    /// one. By default it is a hash of the program's file.
    pub build_id: Option<u64>,
    /// Whether an index that a query lacks is built and recorded in `index.yaml`. If not, the query
    /// is refused. By default this is on only with `KINSTORE_DEV=1`.
    pub development: bool,
    /// How long a read, a query or a write may wait, retries included: 30 seconds by default. One
    /// on over a thousand entities has that long for each batch of them.
    pub deadline: Duration,
    /// How long a transaction may take, retries included: 30 seconds by default.
    pub transaction_deadline: Duration,
    /// A query that takes this long logs a warning: half a second by default.
    pub slow_query: Duration,
    /// How often a watch or a subscription looks for writes that it may not have heard of: every
    /// second by default.
    pub poll_interval: Duration,
    /// Whether `open` returns without building new indexes, and leaves that to
    /// [`Datastore::build_indexes`](crate::Datastore::build_indexes).
    pub defer_builds: bool,
    /// Whether expired entities, and the stray rows of an Azure store, are removed in the
    /// background, as they are by default. If not, call [`sweep`](crate::Datastore::sweep) and
    /// [`vacuum`](crate::Datastore::vacuum) now and then.
    pub background_cleanup: bool,
    /// Is told the progress of long work, such as building an index.
    pub watcher: Watcher,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            seed: None,
            build_id: None,
            development: std::env::var_os("KINSTORE_DEV").is_some_and(|value| value == "1"),
            deadline: Duration::from_secs(30),
            transaction_deadline: Duration::from_secs(30),
            slow_query: Duration::from_millis(500),
            poll_interval: Duration::from_secs(1),
            defer_builds: false,
            background_cleanup: true,
            watcher: Watcher::default(),
        }
    }
}
