//! Transactions that hang, and ones that others would starve.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::TryStreamExt;
use kinstore::ErrorKind::{Invalid, Unavailable};
use kinstore::prelude::*;
use kinstore::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::models::*;
use crate::site::*;

pub async fn a_hung_transaction_ends_at_its_deadline(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.transaction_deadline = Duration::from_millis(100) * site.slowness() as u32;
    let db = open_with(site, manifest(), settings).await?;
    let kept = Mutex::new(None);
    let hung = db.transaction::<(), Error>(async |tx| {
        *kept.lock() = Some(Counter::query().ancestor(&Book::key(1)).stream(tx));
        tx.put(&Counter::key(1), Counter::default()).await?;
        std::future::pending().await
    });
    assert_fails(hung.await, Unavailable, &["changed nothing"]);
    assert_eq!(db.get(&Counter::key(1)).await?, None);
    let mut stream = kept.into_inner().unwrap();
    assert_fails(stream.try_next().await, Invalid, &["has ended"]);
    Ok(())
}

pub async fn a_transaction_that_has_lost_goes_before_other_writers(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key(1);
    let own = book.child::<Counter>(1);
    // The rival is a blind write, a transaction, and a write that only the slow one's query meets.
    let rival = async |which: usize| -> Result<()> {
        match which {
            0 => drop(db.put(&own, Counter::default()).await?),
            1 => drop(db.modify(&own, |counter| counter.value += 1).await?),
            _ => drop(db.insert_under(&book, Counter::default()).await?),
        }
        Ok(())
    };
    for which in 0..3 {
        rival(0).await?;
        let attempts = AtomicUsize::new(0);
        let has_read = Notify::new();
        let has_written = Notify::new();
        let slow = db.transaction(async |tx| {
            attempts.fetch_add(1, SeqCst);
            Counter::query().ancestor(&book).count(tx).await?;
            tx.modify(&own, |counter| counter.value += 1_000).await?;
            has_read.notify_one();
            // The first attempt waits for the rival to write, and so loses. Later attempts wait
            // only briefly, since by then the rival should be held back.
            if attempts.load(SeqCst) == 1 {
                has_written.notified().await;
            } else {
                tokio::time::timeout(Duration::from_millis(200), has_written.notified()).await.ok();
            }
            Ok::<_, Error>(())
        });
        let rival_writes = async {
            loop {
                has_read.notified().await;
                if let Err(error) = rival(which).await {
                    break error;
                }
                has_written.notify_one();
            }
        };
        tokio::select! {
            outcome = slow => outcome?,
            failure = rival_writes => return Err(failure.into()),
        }
        assert!(attempts.into_inner() >= 2, "the rival never got in");
    }
    Ok(())
}
