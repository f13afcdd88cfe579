//! How a job reaches the [committer](crate::commit), which has a thread of its own.
//!
//! Jobs wait in a queue, and the thread commits all that are waiting together. A job is whole once
//! it is queued, so a caller that goes away cannot leave half of it. No caller ever syncs, because
//! any sync may be slow, and would stall every other task of the caller's thread.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kinstore_core::backend::Deadline;
use kinstore_core::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use crate::commit::{Committer, Job, Outcomes, outcome_unknown};
use crate::state::{Shared, closed};

/// How many jobs may wait. Further callers wait for room, holding their own data.
const QUEUED_JOBS: usize = 256;
/// The most jobs that share one sync.
const GROUP_JOBS: usize = 4 * QUEUED_JOBS;

/// A job, and where its outcome goes.
struct Request {
    job: Job,
    reply: oneshot::Sender<Result<Outcomes>>,
}

/// The callers' end.
#[derive(Clone)]
pub(crate) struct Queue {
    requests: mpsc::Sender<Request>,
    shared: Arc<Shared>,
}

impl Queue {
    /// Returns the queue, and the function for the committer's thread to run until the queue is
    /// [stopped](Self::stop).
    pub(crate) fn new(committer: Committer, shared: Arc<Shared>) -> (Self, impl FnOnce() + Send) {
        let (sender, receiver) = mpsc::channel(QUEUED_JOBS);
        let queue = Self { requests: sender, shared: shared.clone() };
        (queue, move || serve(committer, receiver, &shared))
    }

    /// Refuses new jobs, and has the thread finish those that are waiting and close the engine.
    pub(crate) fn stop(&self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        // This job only wakes the thread. If the queue is full, the thread is awake already.
        let (reply, _) = oneshot::channel();
        self.requests.try_send(Request { job: Job::Stop, reply }).ok();
    }

    pub(crate) async fn submit(&self, job: Job, deadline: &Deadline) -> Result<Outcomes> {
        let (reply, replied) = oneshot::channel();
        match deadline.wait_for(pin!(self.requests.send(Request { job, reply }))).await {
            Some(Ok(())) => {}
            Some(Err(_)) => return Err(closed()),
            None => return Err(deadline.missed()),
        }
        match deadline.wait_for(replied).await {
            Some(Ok(outcomes)) => outcomes,
            Some(Err(_)) => {
                Err(outcome_unknown(Error::new(ErrorKind::Closed, "the committer ended")))
            }
            None => Err(Error::new(
                ErrorKind::OutcomeUnknown,
                "the disk did not take the write before its deadline, and may yet do so",
            )),
        }
    }
}

/// The work of the thread. However it ends, even by a panic, it drops the committer and so closes
/// the store.
fn serve(mut committer: Committer, mut requests: mpsc::Receiver<Request>, shared: &Shared) {
    while let Some(first) = requests.blocking_recv() {
        let others = std::iter::from_fn(|| requests.try_recv().ok());
        commit_group(&mut committer, std::iter::once(first).chain(others).take(GROUP_JOBS));
        if shared.stopping.load(Ordering::SeqCst) {
            requests.close();
        }
    }
}

/// Commits jobs together, and replies to each. The committer stops taking them when its group is
/// full, and the rest stay in the queue.
fn commit_group(committer: &mut Committer, requests: impl Iterator<Item = Request>) {
    let mut replies = Vec::new();
    // This is lazy, so `replies` gets a sender only for each job that the committer takes.
    let jobs = requests.map(|request| {
        replies.push(request.reply);
        request.job
    });
    let outcomes = committer.commit(jobs);
    for (reply, outcome) in replies.into_iter().zip(outcomes) {
        // The caller may have gone away.
        reply.send(outcome).ok();
    }
}
