//! The suite's serializability check, with crashes and lost replies at every step.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use kinstore::{ErrorKind, Transaction};
use kinstore_suite::histories::{Board, Reads, Record, check, manifest};

use super::Verdict;
use super::process::Process;
use super::service::World;

pub(super) async fn scenario(world: World) -> Verdict {
    let seed = world.lock().seed;
    let reads =
        [Reads::Mixed, Reads::Gets, Reads::Queries, Reads::Mixed, Reads::Ranges][seed as usize % 5];
    // What each transaction's last attempt did, unless it is known not to have committed.
    let attempts = &RefCell::new(BTreeMap::new());
    let acknowledged = &RefCell::new(Vec::new());
    let player = async |player: i64| {
        let mut process = Process::new(&world, manifest());
        for number in player * 4 + 1..=player * 4 + 4 {
            let play = async |tx: &Transaction| {
                let record = Board(seed).play(tx, number, reads).await?;
                attempts.borrow_mut().insert(number, record);
                Ok(())
            };
            match process.risk(async |db| db.transaction(play).await).await {
                Some(Ok(())) => acknowledged.borrow_mut().push(number),
                Some(Err(error)) if error.kind() != ErrorKind::OutcomeUnknown => {
                    drop(attempts.borrow_mut().remove(&number))
                }
                _ => {}
            }
            if world.pick(12) == 0 {
                process.risk(async |db| db.vacuum().await).await;
            }
        }
    };
    join_all((0..4).map(player)).await;

    tokio::time::sleep(std::time::Duration::from_secs(30)).await;
    let look =
        async { Board(seed).last_look(&*Process::new(&world, manifest()).db().await?).await };
    let last = look.await.map_err(|error| error.to_string())?;
    // One whose outcome is in doubt committed if a committed one read its write, since every write
    // is read by the one that replaces it.
    let mut committed = BTreeMap::<_, Record>::new();
    let mut proven = acknowledged.take();
    if proven.len() < 4 {
        return Err(format!("only {proven:?} were acknowledged"));
    }
    proven.extend(last.sources());
    while let Some(number) = proven.pop() {
        if let Some(record) = attempts.borrow_mut().remove(&number) {
            proven.extend(record.sources());
            committed.insert(number, record);
        }
    }
    check(&committed, &last)
}
