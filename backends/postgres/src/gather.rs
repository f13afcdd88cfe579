//! Gathers calls that are made at the same time into batches, each of which is one statement.
//!
//! A call that is alone runs on its caller's task. Any other needs a *lane*, and starts a free one
//! at once, so nothing waits for company. Calls that come while the lanes are busy queue up, and
//! the next lane to finish takes them together. A lane is a task of its own, so a caller that goes
//! away does not disturb the others of its batch.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::store::Store;

/// How many batches are under way at once. The server works on one while the client prepares
/// another.
const LANES: usize = 2;
/// A batch that takes longer gives up its lane, so that a lock or a dead connection holds up no
/// other.
const SLOW_BATCH: Duration = Duration::from_millis(100);

pub(crate) trait Job: Sized + Send + 'static {
    /// The most weight that a batch of several jobs has.
    const BATCH_WEIGHT: usize;

    fn weight(&self) -> usize;

    fn queue(store: &Store) -> &Queue<Self>;

    /// Does the jobs, and answers their callers.
    fn serve(store: &Arc<Store>, batch: Vec<Self>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Queue<J>(Mutex<Waiting<J>>);

struct Waiting<J> {
    jobs: VecDeque<J>,
    busy_lanes: usize,
    has_lone_call: bool,
}

impl<J> Default for Queue<J> {
    fn default() -> Self {
        Self(Mutex::new(Waiting { jobs: VecDeque::new(), busy_lanes: 0, has_lone_call: false }))
    }
}

impl<J> Queue<J> {
    /// Lets a call do its own work, if nothing else is under way. That spares it a change of
    /// thread.
    pub(crate) fn try_alone(&self) -> Option<Alone<'_, J>> {
        let mut waiting = self.0.lock();
        if waiting.has_lone_call || waiting.busy_lanes > 0 {
            return None;
        }
        waiting.has_lone_call = true;
        Some(Alone(self))
    }
}

/// While this lasts, other calls are gathered.
pub(crate) struct Alone<'a, J>(&'a Queue<J>);

impl<J> Drop for Alone<'_, J> {
    fn drop(&mut self) {
        self.0.0.lock().has_lone_call = false;
    }
}

pub(crate) fn submit<J: Job>(store: &Arc<Store>, job: J) {
    J::queue(store).0.lock().jobs.push_back(job);
    start_lane::<J>(store);
}

/// Starts a lane if jobs are waiting and one is free.
fn start_lane<J: Job>(store: &Arc<Store>) {
    let mut waiting = J::queue(store).0.lock();
    if waiting.jobs.is_empty() || waiting.busy_lanes == LANES {
        return;
    }
    waiting.busy_lanes += 1;
    drop(waiting);
    tokio::spawn(Lane::<J> { store: store.clone(), queue: Some(J::queue) }.run());
}

struct Lane<J> {
    store: Arc<Store>,
    /// Finds the queue that counts this lane as busy, for as long as one does.
    queue: Option<fn(&Store) -> &Queue<J>>,
}

impl<J: Job> Lane<J> {
    async fn run(mut self) {
        let store = self.store.clone();
        while let Some(batch) = self.next_batch() {
            let is_shared = batch.len() > 1;
            let mut work = pin!(J::serve(&store, batch));
            if timeout(SLOW_BATCH, &mut work).await.is_err() {
                drop(self);
                start_lane::<J>(&store);
                return work.await;
            }
            // The callers that were just answered may have more, which can then join the next
            // batch.
            if is_shared {
                yield_now().await;
            }
        }
    }

    /// If no job is waiting, the lane is freed under the same lock, so no job is left without a
    /// lane.
    fn next_batch(&mut self) -> Option<Vec<J>> {
        let mut waiting = J::queue(&self.store).0.lock();
        let Some(first) = waiting.jobs.pop_front() else {
            waiting.busy_lanes -= 1;
            self.queue = None;
            return None;
        };
        let mut weight = first.weight();
        let mut batch = vec![first];
        while let Some(job) =
            waiting.jobs.pop_front_if(|job| weight + job.weight() <= J::BATCH_WEIGHT)
        {
            weight += job.weight();
            batch.push(job);
        }
        Some(batch)
    }
}

impl<J> Drop for Lane<J> {
    /// Frees the lane even if its runtime has shut down, since the store may be used from another.
    fn drop(&mut self) {
        if let Some(queue) = self.queue {
            queue(&self.store).0.lock().busy_lanes -= 1;
        }
    }
}
