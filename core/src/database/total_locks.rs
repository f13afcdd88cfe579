//! Lets one of this process's commits at a time add to a total.
//!
//! A shared backend adds to a total by reading it and then writing it if it is unchanged. Left to
//! race, all but one commit would do that in vain. Nothing rests on these locks but speed.
//!
//! A commit may hold a lock while it waits for another process's reservation. So an attempt that
//! has reserved entities takes none: otherwise two processes could each wait for the other until a
//! reservation ran out.

use std::collections::BTreeSet;

use tokio::sync::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64;

use crate::write::Mutation;

const LOCKS: usize = 256;

/// Totals share the locks by hash.
pub(super) struct TotalLocks(Vec<Mutex<()>>);

impl Default for TotalLocks {
    fn default() -> Self {
        Self((0..LOCKS).map(|_| Mutex::default()).collect())
    }
}

impl TotalLocks {
    /// Takes them in order, so that two commits never each wait for the other.
    pub(super) async fn lock(&self, mutations: &[Mutation]) -> Vec<MutexGuard<'_, ()>> {
        let mut numbers = BTreeSet::new();
        for mutation in mutations.iter().filter(|mutation| mutation.commutes()) {
            numbers.insert(xxh3_64(mutation.key.as_bytes()) as usize % LOCKS);
        }
        let mut guards = Vec::with_capacity(numbers.len());
        for number in numbers {
            guards.push(self.0[number].lock().await);
        }
        guards
    }
}
