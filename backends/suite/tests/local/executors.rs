//! A local store under an executor that is not Tokio.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use kinstore::prelude::*;
use kinstore::{Manifest, Result};

#[derive(Model)]
struct Session {
    #[model(expires)]
    until: Timestamp,
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
        std::thread::yield_now();
    }
}

#[test]
fn expired_entities_are_deleted_with_no_runtime() -> Result<()> {
    let db = block_on(kinstore::open("memory:", Manifest::from_yaml("").model::<Session>()))?;
    block_on(db.insert(Session { until: Timestamp::UNIX_EPOCH }))?;
    assert_eq!(block_on(db.verify())?.entities, 1);
    assert_eq!(block_on(Session::query().count(&db))?, 0);
    for _ in 0..10_000 {
        if block_on(db.verify())?.entities == 0 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("the entity was never deleted");
}
