//! These run on Tokio's paused clock, which moves only when every task waits. A token's expiry is
//! by the system clock, so a test that needs a token to expire swaps it for an expired one.

use std::{
    error::Error as _,
    sync::atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join_all};
use jiff::Timestamp;
use tokio::{sync::mpsc, task::yield_now, time::sleep};

use super::*;
use crate::BoxError;

const TIMEOUT: Duration = Duration::from_secs(35);
const MOMENT: Duration = Duration::from_millis(1);

type Answer = Result<Token, BoxError>;

/// Counts its calls, and holds each until the test gives it an answer.
struct Provider {
    calls: Arc<AtomicUsize>,
    answers: Mutex<mpsc::UnboundedReceiver<Answer>>,
}

#[async_trait]
impl TokenProvider for Provider {
    async fn token(&self, _scope: &str) -> Answer {
        self.calls.fetch_add(1, Ordering::SeqCst);
        self.answers.lock().await.recv().await.unwrap()
    }
}

struct Rig {
    cache: Arc<TokenCache>,
    calls: Arc<AtomicUsize>,
    answers: mpsc::UnboundedSender<Answer>,
}

impl Rig {
    fn new() -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let (answers, receiver) = mpsc::unbounded_channel();
        let provider = Provider { calls: Arc::clone(&calls), answers: Mutex::new(receiver) };
        Self { cache: TokenCache::new(provider), calls, answers }
    }

    /// A cache that keeps the token "old", which is valid and due for a refresh.
    fn with_old_token() -> Self {
        let rig = Self::new();
        rig.cache.keep(token("old", 4));
        rig
    }

    /// Makes a request that must not wait, and then lets any refresh that it started begin.
    async fn bearer_at_once(&self) -> String {
        let bearer = self.cache.bearer(TIMEOUT).now_or_never().expect("the request had to wait");
        yield_now().await;
        bearer.unwrap()
    }

    /// Answers the provider's current or next call.
    async fn answer(&self, answer: Answer) {
        self.answers.send(answer).unwrap();
        sleep(MOMENT).await;
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }
}

fn token(secret: &str, minutes_left: i64) -> Token {
    Token::new(secret, Timestamp::now() + SignedDuration::from_mins(minutes_left))
}

#[tokio::test(start_paused = true)]
async fn a_token_with_over_five_minutes_left_is_not_refreshed() {
    let rig = Rig::new();
    rig.cache.keep(token("fresh", 6));
    assert_eq!(rig.bearer_at_once().await, "Bearer fresh");
    assert_eq!(rig.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn requests_use_the_valid_token_during_one_slow_refresh() {
    let rig = Rig::with_old_token();
    for _ in 0..30 {
        assert_eq!(rig.bearer_at_once().await, "Bearer old");
        sleep(Duration::from_secs(1)).await;
    }
    rig.answer(Ok(token("new", 60))).await;
    assert_eq!(rig.bearer_at_once().await, "Bearer new");
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_brings_no_newer_token_is_repeated_only_after_a_pause() {
    for answer in [Err("signed out".into()), Ok(token("old", 4))] {
        let rig = Rig::with_old_token();
        rig.answer(answer).await;
        for _ in 0..10 {
            assert_eq!(rig.bearer_at_once().await, "Bearer old");
        }
        assert_eq!(rig.calls(), 1);

        sleep(BACKGROUND_PAUSE).await;
        assert_eq!(rig.bearer_at_once().await, "Bearer old");
        assert_eq!(rig.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_refresh_is_given_up_for_a_new_one() {
    let rig = Rig::with_old_token();
    rig.bearer_at_once().await;
    sleep(TIMEOUT + BACKGROUND_PAUSE + MOMENT).await;

    assert_eq!(rig.bearer_at_once().await, "Bearer old");
    assert_eq!(rig.calls(), 2);
    rig.answer(Ok(token("new", 60))).await;
    assert_eq!(rig.bearer_at_once().await, "Bearer new");
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_the_running_refresh_once_the_token_has_expired() {
    let rig = Rig::with_old_token();
    rig.bearer_at_once().await;
    rig.cache.keep(token("old", 0));

    let requests = join_all((0..3).map(|_| rig.cache.bearer(TIMEOUT)));
    let (bearers, ()) = tokio::join!(biased; requests, rig.answer(Ok(token("new", 60))));
    for bearer in bearers {
        assert_eq!(bearer.unwrap(), "Bearer new");
    }
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn requests_without_a_token_share_one_failure_and_later_try_again() {
    let rig = Rig::new();
    rig.answer(Err("signed out".into())).await;
    for outcome in join_all((0..3).map(|_| rig.cache.bearer(TIMEOUT))).await {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unauthorized);
        assert_eq!(error.status(), None);
        assert_eq!(error.source().unwrap().to_string(), "signed out");
    }
    assert_eq!(rig.calls(), 1);

    sleep(OUTCOME_LIFETIME).await;
    rig.answer(Ok(token("new", 60))).await;
    assert_eq!(rig.cache.bearer(TIMEOUT).await.unwrap(), "Bearer new");
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_token_waits_no_longer_than_its_timeout() {
    let rig = Rig::new();
    let start = Instant::now();
    for outcome in join_all((0..3).map(|_| rig.cache.bearer(TIMEOUT))).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_eq!(start.elapsed(), TIMEOUT);
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_outlives_the_request_that_started_it() {
    let rig = Rig::new();
    let cancelled = tokio::time::timeout(MOMENT, rig.cache.bearer(TIMEOUT)).await;
    assert!(cancelled.is_err());
    rig.answer(Ok(token("new", 60))).await;
    assert_eq!(rig.bearer_at_once().await, "Bearer new");
    assert_eq!(rig.calls(), 1);
}
