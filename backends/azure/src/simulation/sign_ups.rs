//! Processes race to insert users with unique names and automatic ids, delete some, and vacuum.
//!
//! No name ever has two owners, every insert is whole or absent, and once the faults stop each name
//! that is free can be taken.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Duplicate, OutcomeUnknown};
use kinstore::prelude::*;
use kinstore::{Manifest, Result};
use tokio::time::sleep;

use super::Verdict;
use super::process::Process;
use super::service::World;

const NAMES: u64 = 12;

#[derive(Model)]
struct User {
    #[model(unique)]
    name: u64,
}

fn manifest() -> Manifest {
    Manifest::from_yaml("").model::<User>()
}

struct Run {
    world: World,
    /// The users whose inserts were acknowledged, and which nobody has tried to delete.
    kept: RefCell<BTreeMap<Key<User>, u64>>,
}

pub(super) async fn scenario(world: World) -> Verdict {
    let run = Run { world, kept: RefCell::default() };
    try_join_all((0..3).map(|_| run.process())).await.map_err(|error| format!("{error:?}"))?;
    sleep(Duration::from_secs(30)).await;
    run.world.lock().is_reliable = true;
    run.last_look().await.map_err(|error| format!("{error:?}"))?
}

impl Run {
    async fn process(&self) -> Result<()> {
        let mut process = Process::new(&self.world, manifest());
        for _ in 0..5 {
            self.world.dawdle(50).await;
            match process.risk(async |db| self.act(&db).await).await {
                Some(Err(error)) if !matches!(error.kind(), Duplicate | OutcomeUnknown) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn act(&self, db: &Datastore) -> Result<()> {
        match self.world.pick(6) {
            0 => _ = db.vacuum().await?,
            1 => {
                let first = self.kept.borrow_mut().pop_first();
                db.delete_many(first.map(|(key, _)| key)).await?;
            }
            _ => {
                let names = BTreeSet::from([self.world.pick(NAMES), self.world.pick(NAMES)]);
                for user in db.insert_many(names.into_iter().map(|name| User { name })).await? {
                    self.kept.borrow_mut().insert(user.key().clone(), user.name);
                }
            }
        }
        Ok(())
    }

    async fn last_look(&self) -> Result<Verdict> {
        let db = Process::new(&self.world, manifest()).db().await?;
        let users = User::query().fetch(&db).await?;
        let owners: BTreeMap<_, _> = users.iter().map(|user| (user.name, user.key())).collect();
        let has_kept = self.kept.borrow().iter().all(|(key, name)| owners.get(name) == Some(&key));
        if owners.len() != users.len() || !has_kept {
            return Ok(Err(format!("{} users own {owners:?}, after {:?}", users.len(), self.kept)));
        }
        let free = (0..NAMES).filter(|name| !owners.contains_key(name));
        db.insert_many(free.map(|name| User { name })).await?;
        let report = db.verify().await?;
        let is_right =
            report.is_clean() && (report.entities, report.unique_values) == (NAMES, NAMES);
        Ok(if is_right { Ok(()) } else { Err(format!("{report:?}")) })
    }
}
