//! A subscription that is added beside writers, and consumers that share it, while any process may
//! crash.
//!
//! Each write adds one to a counter. A consumer copies each change to a receipt, in the transaction
//! that acknowledges it. So a change that is missed, repeated or overtaken shows as a gap in the
//! numbers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Conflict, NotFound, OutcomeUnknown, Unavailable};
use kinstore::prelude::*;
use kinstore::{Clock, Delivery, Error, Manifest, Result};
use tokio::time::{sleep, timeout};

use super::Verdict;
use super::process::Process;
use super::service::World;

const COUNTERS: i64 = 3;

#[derive(Model)]
struct Counter {
    #[model(indexed = false)]
    value: i64,
}

/// The first and the last value that were handled of one counter, and how many.
#[derive(Model, Debug)]
struct Receipt {
    first: i64,
    last: i64,
    count: i64,
}

struct Run {
    world: World,
    clock: Clock,
    /// For each counter, the least value that was written wholly after `subscribe` had returned.
    least_owed: RefCell<Option<BTreeMap<i64, i64>>>,
}

pub(super) async fn scenario(world: World) -> Verdict {
    let run = Run {
        world,
        clock: Clock::stopped_at(Timestamp::UNIX_EPOCH),
        least_owed: RefCell::default(),
    };
    let whole = async {
        run.world.lock().is_reliable = true;
        let db = run.process().db().await?;
        db.put_many((1..=COUNTERS).map(|id| (Counter::key(id), Counter { value: 0 }))).await?;
        run.world.lock().is_reliable = false;
        let shown = RefCell::new(Vec::new());
        let watch = Counter::query().watch(&db).try_for_each(async |counters| {
            shown.replace(counters.iter().map(|counter| counter.value).collect());
            Ok(())
        });
        let work = async {
            let writers = try_join_all((0..2).map(|_| run.write()));
            let consumers = try_join_all((0..2).map(|_| run.consume()));
            tokio::try_join!(biased; writers, consumers)?;
            run.world.lock().is_reliable = true;
            sleep(Duration::from_secs(30)).await;
            run.last_look(&shown).await
        };
        tokio::select! {
            biased;
            verdict = work => verdict,
            outcome = watch => outcome.map(|()| Err("the watch ended".to_owned())),
        }
    };
    whole.await.map_err(|error: Error| format!("{error:?}"))?
}

fn tolerate(outcome: Option<Result<()>>) -> Result<()> {
    match outcome {
        Some(Err(error))
            if !matches!(error.kind(), Conflict | NotFound | OutcomeUnknown | Unavailable) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

async fn handle(db: &Datastore, change: &Delivery<Counter>) -> Result<()> {
    let value = change.after().map_or(0, |counter| counter.value);
    let key = Receipt::key(change.key().id());
    db.transaction(async |tx| {
        change.ack_in(tx).await?;
        let receipt = match tx.get(&key).await? {
            // One that is out of order is not counted.
            Some(old) => {
                Receipt { last: value, count: old.count + i64::from(value == old.last + 1), ..*old }
            }
            None => Receipt { first: value, last: value, count: 1 },
        };
        tx.put(&key, receipt).await.map(drop)
    })
    .await
}

impl Run {
    fn process(&self) -> Process {
        Process::new(&self.world, Manifest::from_yaml("").model::<Counter>().model::<Receipt>())
            .with_clock(&self.clock)
    }

    async fn write(&self) -> Result<()> {
        let mut process = self.process();
        for _ in 0..8 {
            self.world.dawdle(400).await;
            let id = 1 + self.world.pick(COUNTERS as u64).cast_signed();
            let is_owed = self.least_owed.borrow().is_some();
            let add_one = async |db: Datastore| {
                // A blind update, which meets no index row's fence.
                let mut counter = db.get(&Counter::key(id)).await?.unwrap();
                counter.value += 1;
                let value = db.update(counter).await?.value;
                if is_owed && let Some(least_owed) = &mut *self.least_owed.borrow_mut() {
                    let least = least_owed.entry(id).or_insert(value);
                    *least = value.min(*least);
                }
                Ok(())
            };
            tolerate(process.risk(add_one).await)?;
        }
        Ok(())
    }

    async fn consume(&self) -> Result<()> {
        let mut process = self.process();
        for round in 1..=10 {
            let take_one = async |db: Datastore| {
                let mut jobs = db.subscribe::<Counter>("jobs").await?.attempts(u32::MAX);
                self.least_owed.borrow_mut().get_or_insert_default();
                let Ok(change) = timeout(Duration::from_secs(2), jobs.next()).await else {
                    return Ok(());
                };
                let change = change?;
                // Leases run out, sometimes while their holders are at work.
                if self.world.pick(3) == 0 {
                    self.clock.set(Timestamp::from_second(round * 40).unwrap());
                    self.world.dawdle(600).await;
                }
                handle(&db, &change).await
            };
            tolerate(process.risk(take_one).await)?;
        }
        Ok(())
    }

    async fn last_look(&self, shown: &RefCell<Vec<i64>>) -> Result<Verdict> {
        self.clock.set(Timestamp::from_second(1_000_000).unwrap());
        let db = self.process().db().await?;
        let mut jobs = db.subscribe::<Counter>("jobs").await?.attempts(u32::MAX);
        while let Ok(change) = timeout(Duration::from_secs(20), jobs.next()).await {
            handle(&db, &change?).await?;
        }
        let counters = Counter::query().fetch(&db).await?;
        for (id, counter) in (1..).zip(&counters) {
            let owed = self.least_owed.borrow().as_ref().and_then(|least| least.get(&id).copied());
            let receipt = db.get(&Receipt::key(id)).await?;
            let is_right = match receipt.as_deref() {
                Some(&Receipt { first, last, count }) => {
                    last == counter.value
                        && count == last - first + 1
                        && owed.is_none_or(|owed| first <= owed)
                }
                None => owed.is_none(),
            };
            if !is_right {
                return Ok(Err(format!(
                    "counter {id} is {}, is owed from {owed:?}, and has {receipt:?}",
                    counter.value
                )));
            }
        }
        if !counters.iter().map(|counter| &counter.value).eq(shown.borrow().iter()) {
            return Ok(Err(format!("the watch rests on {shown:?}")));
        }
        let status = db.subscriptions().await?;
        let report = db.verify().await?;
        Ok(if status[0].backlog == 0 && report.is_clean() {
            Ok(())
        } else {
            Err(format!("{status:?} {report:?}"))
        })
    }
}

/// A program that subscribes under ever new names must not gather a task for each.
pub(super) async fn passing_consumers(world: World) -> Verdict {
    world.lock().is_reliable = true;
    let mut process = Process::new(&world, Manifest::from_yaml("").model::<Counter>());
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let whole = async {
        let db = process.db().await?;
        let mut counts = Vec::new();
        for name in ["first", "second"] {
            let mut jobs = db.subscribe::<Counter>(name).await?;
            db.put(&Counter::key(1), Counter { value: 1 }).await?;
            jobs.next().await?.ack().await?;
            drop(jobs);
            sleep(Duration::from_secs(60)).await;
            counts.push(tasks());
        }
        Ok(if counts[0] == counts[1] { Ok(()) } else { Err(format!("tasks: {counts:?}")) })
    };
    whole.await.map_err(|error: Error| format!("{error:?}"))?
}
