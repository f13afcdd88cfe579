//! How a job reaches the [committer](crate::commit), and on which thread that runs.
//!
//! Jobs wait in a queue, and a thread commits all that are waiting together. A job is whole once it
//! is queued, so a caller that goes away cannot leave half of it.
//!
//! On a disk that syncs in a fraction of a millisecond, waking that thread and then the caller adds
//! half as much again. So while small writes come one at a time, and each has been that quick, the
//! caller commits its own. The first that is slow, or that has company, ends this.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use kinstore_core::backend::Deadline;
use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::commit::{Committer, Job, Outcomes, unknown};
use crate::state::{Shared, closed};

/// How many jobs may wait. Further callers wait for room, holding their own data.
const QUEUE: usize = 256;
/// A commit that takes longer than this is no work for an async task.
const QUICK: Duration = Duration::from_micros(750);
/// After this many quick commits of one job each, callers commit their own.
const STREAK: u32 = 8;
/// The most mutations that a caller commits itself.
const SMALL: usize = 8;

/// A job, where its outcome goes, and its [ticket](Inner::tickets).
type Waiting = (Job, oneshot::Sender<Result<Outcomes>>, Arc<()>);

/// The callers' end.
#[derive(Clone)]
pub(crate) struct Queue(Arc<Inner>);

struct Inner {
    jobs: mpsc::Sender<Waiting>,
    /// There is none once the store is closed.
    committer: Mutex<Option<Committer>>,
    /// A job that its caller means to commit. Any later one queues it first, and so never overtakes it.
    parked: Mutex<Option<(Waiting, mpsc::OwnedPermit<Waiting>)>>,
    /// Each job holds a clone until it is committed, which counts them.
    tickets: Arc<()>,
    streak: AtomicU32,
    shared: Arc<Shared>,
}

impl Queue {
    /// Also gives the work of the thread, which ends once the queue is [stopped](Self::stop).
    pub(crate) fn new(committer: Committer, shared: Arc<Shared>) -> (Self, impl FnOnce() + Send) {
        let (jobs, waiting) = mpsc::channel(QUEUE);
        let (committer, tickets, streak) = (Some(committer).into(), Arc::default(), 0.into());
        let queue = Self(Arc::new(Inner {
            jobs,
            committer,
            parked: Mutex::default(),
            tickets,
            streak,
            shared,
        }));
        (queue.clone(), move || queue.serve(waiting))
    }

    /// Refuses new jobs, and has the thread finish those that are waiting and close the engine.
    pub(crate) fn stop(&self) {
        self.0.shared.stopping.store(true, Ordering::SeqCst);
        drop(Unpark(self));
        // This only wakes it. If the queue is full, it is awake.
        self.0.jobs.try_send((Job::Stop, oneshot::channel().0, Arc::default())).ok();
    }

    pub(crate) async fn submit(&self, job: Job, deadline: &Deadline) -> Result<Outcomes> {
        let is_small = matches!(&job, Job::Write(mutations, _) if mutations.len() <= SMALL);
        let (reply, replied) = oneshot::channel();
        let waiting = (job, reply, self.0.tickets.clone());
        if is_small
            && self.is_alone()
            && let Ok(room) = self.0.jobs.clone().try_reserve_owned()
        {
            *self.0.parked.lock() = Some((waiting, room));
            let _unpark = Unpark(self);
            // Other tasks of this thread may have writes that could share the sync.
            tokio::task::yield_now().await;
            if let Some(mut committer) = self.0.committer.try_lock() {
                let parked = self.0.parked.lock().take();
                self.commit(&mut committer, parked.into_iter().map(|(waiting, _)| waiting));
            }
        } else {
            drop(Unpark(self));
            let queued = deadline.wait_for(pin!(self.0.jobs.send(waiting))).await;
            queued.ok_or_else(|| deadline.missed())?.map_err(|_| closed())?;
        }
        match deadline.wait_for(replied).await {
            Some(Ok(outcomes)) => outcomes,
            Some(Err(_)) => Err(unknown(Error::new(ErrorKind::Closed, "the committer ended"))),
            None => Err(Error::new(
                ErrorKind::OutcomeUnknown,
                "the disk did not take the write before its deadline, and may yet do so",
            )),
        }
    }

    /// Whether the caller's is the only job, and the last ones were alone and quick too.
    fn is_alone(&self) -> bool {
        self.0.streak.load(Ordering::Relaxed) == STREAK
            && Arc::strong_count(&self.0.tickets) == 2
            && !self.0.shared.stopping.load(Ordering::SeqCst)
    }

    fn serve(&self, mut waiting: mpsc::Receiver<Waiting>) {
        while let Some(first) = waiting.blocking_recv() {
            let group =
                std::iter::once(first).chain(std::iter::from_fn(|| waiting.try_recv().ok()));
            self.commit(&mut self.0.committer.lock(), group.take(4 * QUEUE));
            if self.0.shared.stopping.load(Ordering::SeqCst) {
                waiting.close();
            }
        }
        self.0.committer.lock().take();
    }

    /// Commits a group and replies. A panic drops the committer, and so closes the store.
    fn commit(&self, place: &mut Option<Committer>, group: impl Iterator<Item = Waiting>) {
        let (started, Some(mut committer)) = (Instant::now(), place.take()) else {
            return group.for_each(|(_, reply, _)| drop(reply.send(Err(closed()))));
        };
        let (mut replies, mut tickets) = (Vec::new(), Vec::new());
        let outcomes = committer.commit(group.map(|(job, reply, ticket)| {
            replies.push(reply);
            tickets.push(ticket);
            job
        }));
        *place = Some(committer);
        let was_alone = tickets.len() == 1 && Arc::strong_count(&self.0.tickets) == 2;
        let next = |streak| {
            if was_alone && started.elapsed() < QUICK { STREAK.min(streak + 1) } else { 0 }
        };
        self.0.streak.update(Ordering::Relaxed, Ordering::Relaxed, next);
        drop(tickets);
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| drop(reply.send(outcome)));
    }
}

/// Dropping it queues the job that is parked, if there is one.
struct Unpark<'a>(&'a Queue);

impl Drop for Unpark<'_> {
    fn drop(&mut self) {
        if let Some((waiting, room)) = self.0.0.parked.lock().take() {
            room.send(waiting);
        }
    }
}
