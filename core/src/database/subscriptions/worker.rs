//! The task that claims changes for a [feed](super::feed), while a consumer is waiting.
//!
//! It claims about as many as its consumers get through in [`STOCK_TIME`], and gives back what they
//! leave. A change that has failed before is claimed only for a consumer that waits. So one that
//! crashes its process costs the others at most one attempt.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::feed::{Claim, Feed};
use super::later;
use super::queues::{QueueEntry, QueueScan};
use crate::backend::{Listener, Topic};
use crate::database::store::Store;
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::{QueueState, QueueStep, Section};

const MOST_CLAIMED: usize = 256;
const STOCK_TIME: Duration = Duration::from_millis(100);
/// After so long, or a quarter of their lease, changes that nobody has taken are given back.
const SHELF_LIFE: Duration = Duration::from_millis(500);
/// It stops listening once no consumer has waited for so long, and ends if there is none left.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// A full scan is followed by a rest of this many times its length.
const FULL_SCAN_REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    store: Arc<Store>,
    feed: Arc<Feed>,
    listener: Option<Listener>,
    /// How many changes the last claim got.
    last_claimed: usize,
    last_claimed_at: Instant,
    /// The index entry after the last ready queue that it has tried.
    ///
    /// The start of the index fills with dead rows until the backend reclaims them, so most scans
    /// go on from here. Only a *full scan* finds the delayed queues, and those whose writers were
    /// slow to commit.
    cursor: Vec<u8>,
    next_full_scan: Instant,
    /// The first time, by the store's clock, at which a delayed queue is known to be due.
    next_due: Option<i64>,
}

impl Worker {
    pub(super) fn new(store: Arc<Store>, feed: Arc<Feed>) -> Self {
        let now = Instant::now();
        Self {
            store,
            feed,
            listener: None,
            last_claimed: 0,
            last_claimed_at: now,
            cursor: Vec::new(),
            next_full_scan: now,
            next_due: None,
        }
    }

    /// Waits out outages. Any other failure ends it, and goes to the consumers.
    pub(super) async fn run(mut self) {
        let mut pauses = None;
        loop {
            match self.work_once().await {
                Ok(()) if self.is_idle() && self.store.feeds.end_if_unused(&self.feed) => return,
                Ok(()) => pauses = None,
                Err(error) if error.is_worth_retrying() => {
                    if pauses.is_none() {
                        let subscription = &*self.feed.terms.name;
                        tracing::warn!(%error, subscription, "claiming changes has failed, and is tried until it succeeds");
                    }
                    let pauses = pauses.get_or_insert_with(|| self.store.pauses(LONGEST_PAUSE));
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                Err(error) => return self.feed.fail(error),
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.listener.is_none()
    }

    async fn work_once(&mut self) -> Result<()> {
        let gives_back_at = self.last_claimed_at + SHELF_LIFE.min(self.feed.terms.lease / 4);
        if Instant::now() >= gives_back_at && self.feed.return_stock() > 0 {
            self.note_claim(0);
        }
        if self.feed.write_returns(&self.store).await? {
            self.next_full_scan = Instant::now();
        }
        let feed = self.feed.clone();
        let waiting = feed.state.lock().waiting;
        let has_stock = !feed.state.lock().stock.is_empty();
        if has_stock {
            timeout_at(gives_back_at, feed.has_work.notified()).await.ok();
        } else if waiting > 0 {
            self.serve(waiting).await?;
        } else if timeout(IDLE_TIME, feed.has_work.notified()).await.is_err() {
            self.listener = None;
        }
        Ok(())
    }

    /// Claims some changes, or else waits until there may be any.
    async fn serve(&mut self, waiting: usize) -> Result<()> {
        let topic = || Topic::new(Some(&self.feed.terms.kind), None);
        let wakes = self.listener.get_or_insert_with(|| self.store.backend.listen(topic())).wakes();
        let is_full_scan = Instant::now() >= self.next_full_scan;
        let feed = self.feed.clone();
        let claiming = feed.claiming.lock().await;
        let claims = self.claim(waiting, is_full_scan).await?;
        if !claims.is_empty() {
            self.note_claim(claims.len());
            self.feed.add_to_stock(claims);
            return Ok(());
        }
        drop(claiming);
        self.wait_for_changes(wakes, is_full_scan).await;
        Ok(())
    }

    /// Waits, after a scan that found nothing, until another may find a change. The listener had
    /// been woken `wakes` times before the scan.
    async fn wait_for_changes(&self, wakes: u64, is_full_scan: bool) {
        let mut patience = self.store.settings.poll_interval;
        if !is_full_scan {
            patience = patience.min(self.next_full_scan - Instant::now());
        }
        let written = async {
            match &self.listener {
                Some(listener) => listener.woken_after(wakes).await,
                None => pending().await,
            }
        };
        let due = async {
            match self.next_due {
                Some(time) if is_full_scan => self.store.settings.clock.sleep_until(time).await,
                _ => pending().await,
            }
        };
        let asked = self.feed.has_work.notified();
        timeout(patience, select(pin!(asked), select(pin!(written), pin!(due)))).await.ok();
    }

    async fn claim(&mut self, waiting: usize, is_full_scan: bool) -> Result<Vec<Claim>> {
        let wanted = self.batch_size().max(waiting).min(MOST_CLAIMED);
        let mut claims = Vec::new();
        let mut scanning = Duration::ZERO;
        if is_full_scan {
            self.check_subscribed()?;
            claims = self.claim_delayed(waiting.min(MOST_CLAIMED), &mut scanning).await?;
        }
        // New changes get their turn between the batches of those that come again.
        let has_retries = !claims.is_empty();
        let wanted = if has_retries { 1 } else { wanted };
        match self.claim_ready(wanted, is_full_scan, &mut scanning).await {
            Ok(ready) => claims.extend(ready),
            Err(error) if !has_retries => return Err(error),
            Err(_) => {}
        }
        if is_full_scan && !has_retries {
            self.next_full_scan =
                Instant::now() + (scanning * FULL_SCAN_REST).min(self.store.settings.poll_interval);
        }
        Ok(claims)
    }

    /// How many changes the consumers take in [`STOCK_TIME`], going by the last claim. It at most
    /// doubles.
    fn batch_size(&self) -> usize {
        let speed = STOCK_TIME.div_duration_f64(self.last_claimed_at.elapsed()).min(2.0);
        (self.last_claimed as f64 * speed) as usize
    }

    fn note_claim(&mut self, count: usize) {
        self.last_claimed = count;
        self.last_claimed_at = Instant::now();
    }

    fn check_subscribed(&self) -> Result<()> {
        let terms = &self.feed.terms;
        let catalogue = self.store.backend.catalogue()?;
        if catalogue.subscription_id(&terms.kind, &terms.name).ok() == Some(terms.id) {
            return Ok(());
        }
        let message =
            format!("the subscription {:?} to `{}` has been dropped", terms.name, terms.kind);
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Claims changes whose leases or back-offs have ended. If there are none, it notes when the
    /// next one does.
    async fn claim_delayed(
        &mut self,
        wanted: usize,
        scanning: &mut Duration,
    ) -> Result<Vec<Claim>> {
        let now = self.store.now();
        self.next_due = None;
        let mut scan = self.scan(Section::Delayed, wanted)?;
        while let Some(page) = self.next_page(&mut scan, scanning).await? {
            let (due, later): (Vec<_>, Vec<_>) =
                page.into_iter().partition(|entry| entry.time <= now);
            self.next_due = later.first().map(|entry| entry.time);
            let claims = self.try_claims(due.into_iter().map(|entry| entry.key).collect()).await?;
            if !claims.is_empty() || self.next_due.is_some() {
                return Ok(claims);
            }
        }
        Ok(Vec::new())
    }

    async fn claim_ready(
        &mut self,
        wanted: usize,
        is_full_scan: bool,
        scanning: &mut Duration,
    ) -> Result<Vec<Claim>> {
        let mut scan = self.scan(Section::Ready, wanted)?;
        if !is_full_scan {
            scan.skip_to(&self.cursor);
        }
        while let Some(page) = self.next_page(&mut scan, scanning).await? {
            if *self.cursor < *scan.position() {
                self.cursor = scan.position().to_vec();
            }
            let claims = self.try_claims(page.into_iter().map(|entry| entry.key).collect()).await?;
            if !claims.is_empty() {
                return Ok(claims);
            }
        }
        Ok(Vec::new())
    }

    fn scan(&self, section: Section, limit: usize) -> Result<QueueScan> {
        QueueScan::new(&*self.store.backend.catalogue()?, self.feed.terms.id, section, limit)
    }

    /// It adds the time that this takes to `scanning`.
    async fn next_page(
        &self,
        scan: &mut QueueScan,
        scanning: &mut Duration,
    ) -> Result<Option<Vec<QueueEntry>>> {
        let started = Instant::now();
        let page = scan.next(&self.store).await?;
        *scanning += started.elapsed();
        Ok(page)
    }

    /// Claims each of these queues, unless another process is first.
    async fn try_claims(&self, keys: Vec<AnyKey>) -> Result<Vec<Claim>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let terms = &self.feed.terms;
        let lease = self.store.random.lock().i64(..);
        let now = self.store.now();
        let until = later(now, terms.lease);
        let step = QueueStep::Claim { lease, now, until, most_attempts: terms.most_attempts };
        let outcomes =
            self.store.take_steps(keys.iter().map(|key| (key.clone(), step.clone()))).await;
        let mut claims = Vec::with_capacity(keys.len());
        let mut failure = None;
        for (key, outcome) in keys.into_iter().zip(outcomes) {
            match outcome {
                Ok(Some(queue)) if queue.lease() == Some(lease) => {
                    claims.push(Claim { key, queue, lease, until })
                }
                Ok(Some(queue)) if queue.state == QueueState::SetAside => terms.warn_of_set_aside(),
                Ok(_) => {}
                Err(error) => {
                    // The claim may have been made all the same.
                    if error.kind() == ErrorKind::OutcomeUnknown {
                        self.feed.return_with(key, QueueStep::GiveBack { lease });
                    }
                    failure = Some(error);
                }
            }
        }
        match failure {
            Some(error) if claims.is_empty() => Err(error),
            _ => Ok(claims),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.feed.end();
    }
}
