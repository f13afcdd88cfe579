//! The work that a process's equal watches share: one listener, and one run of the query at a time.
//!
//! A run is a shared future, which any of its watchers can drive. So one that stops polling holds
//! up no other.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, select};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::answer::{Answer, Question};
use crate::backend::{Listener, Topic};
use crate::database::handle::Database;
use crate::database::query::AnyQuery;
use crate::database::query::metadata::metadata_of;
use crate::exec::Predicate;
use crate::planning::Spec;
use crate::values::{Buffer, Error, Result, Window};

/// The longest pause before a query that has failed is tried again.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A run may have been slow only because nobody polled it, so the rest after it is no longer than
/// this.
const LONGEST_REST: Duration = Duration::from_millis(50);

/// The watches of one store that have a watcher.
#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<Identity, Weak<Watch>>>);

/// What two watches must agree on to give the same answers.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    namespace: Buffer,
    spec: Arc<Spec>,
    window: Window,
    question: Question,
    /// The addresses of its model's schema and of its closure.
    schema: Option<usize>,
    predicate: Option<usize>,
    is_read_only: bool,
    uses_any_index: bool,
}

pub(super) struct Watch {
    db: Database,
    query: AnyQuery,
    identity: Identity,
    listener: Arc<Listener>,
    /// The number of the last run to be started, and that run.
    last_run: Mutex<Option<(u64, Run)>>,
}

type Run = Shared<BoxFuture<'static, Result<Round>>>;

/// What one run has found.
#[derive(Clone)]
pub(super) struct Round {
    number: u64,
    pub(super) answer: Arc<Answer>,
    /// How many times the listener had been woken before the store was read.
    wakes: u64,
    started: Instant,
    /// Writes may never pause, so the next run waits for as long as this one took.
    rests_until: Instant,
}

impl Database {
    pub(super) fn shared_watch(&self, query: AnyQuery, question: Question) -> Result<Arc<Watch>> {
        if self.is_in_transaction() {
            return Err(Error::invalid("a transaction cannot watch; pass the store itself"));
        }
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::invalid("a watch needs a Tokio runtime, for its timers"));
        }
        if let Some(mistake) = &query.mistake {
            return Err(mistake.clone());
        }
        if metadata_of(&query.spec)?.is_some() {
            return Err(Error::invalid(
                "a metadata kind cannot be watched, since nothing writes it",
            ));
        }
        let spec = self.spec_in_namespace(&query)?;
        let identity = Identity {
            namespace: self.namespace_of(&spec)?,
            spec,
            window: query.window.clone(),
            question,
            schema: query.schema.map(|schema| std::ptr::from_ref(schema).addr()),
            predicate: query.predicate.as_ref().map(Predicate::address),
            is_read_only: self.is_read_only,
            uses_any_index: self.uses_any_index,
        };
        let mut watches = self.store.watches.0.lock();
        if let Some(watch) = watches.get(&identity).and_then(Weak::upgrade) {
            return Ok(watch);
        }
        let listener = Arc::new(self.store.backend.listen(identity.topic()));
        let watch = Arc::new(Watch {
            db: self.clone(),
            query,
            identity,
            listener,
            last_run: Mutex::default(),
        });
        watches.insert(watch.identity.clone(), Arc::downgrade(&watch));
        Ok(watch)
    }
}

impl Identity {
    fn topic(&self) -> Topic {
        let scope = self.spec.ancestor.as_ref().map_or(&*self.namespace, |key| key.as_bytes());
        Topic::new(self.spec.kind.as_deref(), Some(scope))
    }
}

impl Watch {
    /// A round that shows every write which has been acknowledged so far.
    pub(super) async fn current(&self) -> Result<Round> {
        let earlier = self.last_run.lock().clone();
        let Some((number, run)) = earlier else { return self.run_after(0).await };
        // A local store wakes its listeners before it acknowledges a write. Of another process's,
        // word comes later.
        let store = &self.db.store;
        if let Ok(round) = run.await
            && !store.capabilities.is_shared
            && self.listener.hears_every_write()
            && self.listener.wakes() == round.wakes
            && round.answer.expires_at.is_none_or(|time| time > store.now())
        {
            return Ok(round);
        }
        self.run_after(number).await
    }

    /// Waits until a round may be outdated, and gives a later one.
    pub(super) async fn after(&self, round: Round) -> Result<Round> {
        self.outdated(&round).await;
        if Instant::now() < round.rests_until {
            sleep_until(round.rests_until).await;
        }
        let number = round.number;
        drop(round);
        // A watcher that has been away must not be given what was found meanwhile, if that is
        // outdated too.
        let later = self.last_run.lock().clone().filter(|(later, _)| *later > number);
        match later.as_ref().and_then(|(_, run)| run.peek()) {
            Some(Ok(later)) if self.outdated(later).now_or_never().is_some() => {
                self.run_after(later.number).await
            }
            _ => self.run_after(number).await,
        }
    }

    /// Returns once the query might give another answer.
    async fn outdated(&self, round: &Round) {
        let settings = &self.db.store.settings;
        let written = self.listener.woken_after(round.wakes);
        let expired = async {
            match round.answer.expires_at {
                Some(time) => settings.clock.sleep_until(time).await,
                None => pending().await,
            }
        };
        let polled = async {
            match round.started.checked_add(settings.poll_interval) {
                Some(time) if !self.listener.hears_every_write() => sleep_until(time).await,
                _ => pending().await,
            }
        };
        select(pin!(written), select(pin!(expired), pin!(polled))).await;
    }

    /// A run that was started after the one with this number, which must have ended.
    fn run_after(&self, number: u64) -> Run {
        let mut last_run = self.last_run.lock();
        if let Some((later, run)) = &*last_run
            && *later > number
        {
            return run.clone();
        }
        let run = self.run(number + 1).boxed().shared();
        *last_run = Some((number + 1, run.clone()));
        run
    }

    /// Runs the query, for as long as an outage lasts.
    fn run(&self, number: u64) -> impl Future<Output = Result<Round>> + use<> {
        let db = self.db.clone();
        let query = self.query.clone();
        let question = self.identity.question;
        let listener = self.listener.clone();
        async move {
            let mut pauses = None;
            loop {
                let wakes = listener.wakes();
                let started = Instant::now();
                match db.answer(&query, question).await {
                    Ok(answer) => {
                        let rests_until = Instant::now() + started.elapsed().min(LONGEST_REST);
                        return Ok(Round {
                            number,
                            answer: answer.into(),
                            wakes,
                            started,
                            rests_until,
                        });
                    }
                    Err(error) if error.is_worth_retrying() => {
                        if pauses.is_none() {
                            tracing::warn!(%error, "a watch has failed, and is tried until it succeeds");
                        }
                        let pauses = pauses.get_or_insert_with(|| db.store.pauses(LONGEST_PAUSE));
                        sleep(pauses.next().unwrap_or_default()).await;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watches = self.db.store.watches.0.lock();
        // An equal one may have taken its place already.
        if watches.get(&self.identity).is_some_and(|watch| watch.strong_count() == 0) {
            watches.remove(&self.identity);
        }
    }
}
