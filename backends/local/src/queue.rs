//! How a job reaches the [committer](crate::commit), which has a thread of its own.
//!
//! Jobs wait in a queue, and the thread commits all that are waiting together. A job is whole once
//! it is queued, so a caller that goes away cannot leave half of it. No caller ever syncs, because
//! any sync may be slow, and would stall every other task of the caller's thread.
//!
//! On a disk that syncs in a fraction of a millisecond, waking the thread and then the caller is a
//! large part of a commit. So after a quick commit of a lone job, both stay awake for a moment: the
//! thread spins for the next job, and that job's caller polls for its reply between other tasks.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kinstore_core::backend::Deadline;
use kinstore_core::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use crate::commit::{Committer, Job, Outcomes, outcome_unknown};
use crate::state::{Shared, closed};

/// How many jobs may wait. Further callers wait for room, holding their own data.
const QUEUE: usize = 256;
/// The most jobs that share one sync.
const GROUP_JOBS: usize = 4 * QUEUE;
/// Beside a commit that takes longer than this, the cost of waking a thread does not matter.
const QUICK: Duration = Duration::from_micros(500);
/// How long the thread spins for a lone writer's next job before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

/// A job, and where its outcome goes.
struct Request {
    job: Job,
    reply: oneshot::Sender<Result<Outcomes>>,
}

/// The callers' end.
#[derive(Clone)]
pub(crate) struct Queue {
    requests: mpsc::Sender<Request>,
    /// For how many microseconds the next caller may poll for its reply. It is zero unless the last
    /// commit was a quick one of a lone job.
    poll_micros: Arc<AtomicU64>,
    shared: Arc<Shared>,
}

/// The thread's end.
struct CommitThread {
    committer: Committer,
    requests: mpsc::Receiver<Request>,
    poll_micros: Arc<AtomicU64>,
    shared: Arc<Shared>,
}

impl Queue {
    /// Also gives the work of the thread, which ends once the queue is [stopped](Self::stop).
    pub(crate) fn new(committer: Committer, shared: Arc<Shared>) -> (Self, impl FnOnce() + Send) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let queue = Self { requests: sender, poll_micros: Arc::default(), shared: shared.clone() };
        let poll_micros = queue.poll_micros.clone();
        let thread = CommitThread { committer, requests: receiver, poll_micros, shared };
        (queue, move || thread.run())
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
        // Taking it leaves zero, so that only one of several callers polls.
        let poll_time = Duration::from_micros(self.poll_micros.swap(0, Ordering::Relaxed));
        match deadline.wait_for(pin!(self.requests.send(Request { job, reply }))).await {
            Some(Ok(())) => {}
            Some(Err(_)) => return Err(closed()),
            None => return Err(deadline.missed()),
        }

        let started = Instant::now();
        while replied.is_empty() && started.elapsed() < poll_time {
            tokio::task::yield_now().await;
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

impl CommitThread {
    /// However this ends, even by a panic, it drops the committer and so closes the store.
    fn run(mut self) {
        while let Some(first) = self.requests.blocking_recv() {
            let was_lone_and_quick = self.commit_group(first);
            if self.shared.stopping.load(Ordering::SeqCst) {
                self.requests.close();
            } else if was_lone_and_quick {
                self.spin_for_next_job();
            }
        }
    }

    /// Commits a job together with those behind it, and replies to each. Returns whether the job
    /// was alone and its commit quick.
    fn commit_group(&mut self, first: Request) -> bool {
        let started = Instant::now();
        let mut replies = Vec::new();
        let others = std::iter::from_fn(|| self.requests.try_recv().ok());
        // The committer stops taking jobs when its group is full, and the rest stay in the queue.
        let jobs = std::iter::once(first).chain(others).take(GROUP_JOBS).map(|request| {
            replies.push(request.reply);
            request.job
        });
        let outcomes = self.committer.commit(jobs);

        let elapsed = started.elapsed();
        let was_lone_and_quick = replies.len() == 1 && self.requests.is_empty() && elapsed < QUICK;
        // The next commit will take about as long as this one. Twice that allows for most.
        let poll_time = if was_lone_and_quick { 2 * elapsed } else { Duration::ZERO };
        self.poll_micros.store(poll_time.as_micros() as u64, Ordering::Relaxed);

        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            // The caller may have gone away.
            reply.send(outcome).ok();
        }
        was_lone_and_quick
    }

    fn spin_for_next_job(&self) {
        let started = Instant::now();
        while self.requests.is_empty() && started.elapsed() < SPIN {
            std::hint::spin_loop();
        }
    }
}
