//! Random deploys. Versions of one model open, fail, crash and roll back, while those that are open
//! write, query, prune, sweep and vacuum. Half of them clean up in the background too.
//!
//! Every program that has opened has what it declared, no entity is lost, and once the faults stop
//! every operation succeeds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::{
    Duplicate, Incompatible, Invalid, MissingIndex, OutcomeUnknown, Unavailable,
};
use kinstore::prelude::*;
use kinstore::{Dynamic, Error, Manifest, Result, Value};
use tokio::time::sleep;

use super::Verdict;
use super::process::Process;
use super::service::World;

#[derive(Model)]
struct Club;

/// Declares a version of the kind `Member`, whose fields differ in their attributes and in the age.
macro_rules! version {
    ($model:ident: #$name:tt name, #$until:tt until, $age:ident: $type:ty) => {
        #[derive(Model)]
        #[model(kind = "Member", parent = Club)]
        struct $model {
            #$name
            name: String,
            #$until
            until: Timestamp,
            $age: $type,
        }
    };
}

version!(First: #[model(indexed = true)] name, #[model(expires)] until, age: i64);
version!(Wider: #[model(indexed = true)] name, #[model(indexed = true)] until, age: Option<i64>);
version!(Named: #[model(unique)] name, #[model(indexed = false)] until, age: Option<i64>);
version!(Narrower: #[model(indexed = true)] name, #[model(indexed = true)] until, age: u8);
version!(Renamed: #[model(indexed = true)] name, #[model(indexed = true)] until, years: Option<i64>);
version!(Last: #[model(indexed = false)] name, #[model(indexed = true)] until, age: Option<i64>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    First,
    /// It also ends the expiry.
    Wider,
    /// It fails to open over duplicates.
    Named,
    /// It fails to open over ages that do not fit.
    Narrower,
    Renamed,
    /// It comes only once all is quiet.
    Last,
}

impl Version {
    /// Each version has an ancestor index that some others lack.
    fn order(self) -> &'static str {
        match self {
            Self::First | Self::Last => "age",
            Self::Wider | Self::Narrower => "age DESC",
            Self::Named => "name",
            Self::Renamed => "years",
        }
    }

    fn manifest(self) -> Manifest {
        let column = self.order().replace(" DESC", ", direction: desc");
        let indexes = Manifest::from_yaml(format!(
            "indexes: [{{kind: Member, ancestor: yes, properties: [{{name: {column}}}]}}]"
        ));
        match self {
            Self::First => indexes.model::<First>(),
            Self::Wider => indexes.model::<Wider>(),
            Self::Named => indexes.model::<Named>(),
            Self::Narrower => indexes.model::<Narrower>(),
            Self::Last => indexes.model::<Last>(),
            Self::Renamed => indexes.model::<Renamed>().rewrite(|old: Entity<Wider>| {
                Ok(Renamed { name: old.name.clone(), until: old.until, years: old.age })
            }),
        }
    }

    /// The nearest age that it can store.
    fn fit(self, age: Option<i64>) -> Option<i64> {
        match self {
            Self::First => age.or(Some(0)),
            Self::Narrower => Some(age.unwrap_or(0) % 256),
            _ => age,
        }
    }

    async fn put(self, db: &Datastore, id: i64, member: &Member) -> Result<()> {
        let Member { name, until, age } = member.clone();
        let club = Club::key(1);
        let number = age.unwrap_or_default();
        match self {
            Self::First => drop(db.put(&club.child(id), First { name, until, age: number }).await?),
            Self::Wider => drop(db.put(&club.child(id), Wider { name, until, age }).await?),
            Self::Named => drop(db.put(&club.child(id), Named { name, until, age }).await?),
            Self::Narrower => {
                drop(db.put(&club.child(id), Narrower { name, until, age: number as u8 }).await?)
            }
            Self::Renamed => {
                drop(db.put(&club.child(id), Renamed { name, until, years: age }).await?)
            }
            Self::Last => drop(db.put(&club.child(id), Last { name, until, age }).await?),
        }
        Ok(())
    }

    /// The ids that its own index gives.
    async fn query(self, db: &Datastore) -> Result<BTreeSet<i64>> {
        let text = format!(
            "SELECT __key__ FROM Member WHERE ANCESTOR IS KEY(Club, 1) ORDER BY {}",
            self.order()
        );
        let rows = kinstore::Gql::parse(&text)?.dynamic().rows().fetch(db).await?;
        Ok(rows.iter().filter_map(|(key, _)| key.id().number()).collect())
    }
}

#[derive(Clone, Debug)]
struct Member {
    name: String,
    until: Timestamp,
    age: Option<i64>,
}

fn key(id: i64) -> Key<Dynamic> {
    Club::key(1).as_any().child("Member", id).into()
}

struct Run {
    world: World,
    versions: &'static [Version],
    /// The entities that must be there, as they were last written. One replica writes each.
    live: RefCell<BTreeMap<i64, Member>>,
    last_id: Cell<i64>,
    opened: RefCell<BTreeSet<Version>>,
    /// Whether indexes are pruned under the programs that use them.
    prunes: bool,
    /// Whether an earlier version may be let take over again, and bring its expiry back.
    rolls_back: bool,
}

/// A process that is still running, and its version.
type Survivor = (Version, Process);

pub(super) async fn scenario(world: World) -> Verdict {
    use Version::*;
    let seed = world.lock().seed;
    let renames = seed.is_multiple_of(5);
    let run = Run {
        world,
        versions: if renames {
            &[First, Wider, Renamed, Renamed]
        } else {
            &[First, Wider, Named, Narrower]
        },
        live: RefCell::default(),
        last_id: Cell::new(0),
        opened: RefCell::default(),
        prunes: seed.is_multiple_of(3),
        rolls_back: !renames && seed.is_multiple_of(4),
    };
    let whole = async {
        for version in if renames { &[First, Wider][..] } else { &[First] } {
            Process::new(&run.world, version.manifest()).db().await?;
            run.opened.borrow_mut().insert(*version);
        }
        let survivors = try_join_all((0..3).map(|_| run.replica())).await?;
        sleep(Duration::from_secs(30)).await;
        run.world.lock().is_reliable = true;
        run.last_look(survivors.into_iter().flatten().collect()).await
    };
    whole.await.map_err(|error| format!("{error:?}"))
}

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(Invalid, problem())) }
}

/// Says whether the call succeeded. An error with one of the `refusals` in its message gives false.
fn allow(outcome: Result<()>, refusals: &[&str]) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(error.kind(), Incompatible | Duplicate)
                && refusals.iter().any(|words| error.to_string().contains(words)) =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

const OPEN_REFUSALS: [&str; 3] = ["does not suit", "was not added", "the rewrite would change"];

impl Run {
    /// Deploys random versions, one after another. Each may stay running beside the later ones.
    async fn replica(&self) -> Result<Vec<Survivor>> {
        let mut survivors = Vec::new();
        let mut own_ids = Vec::new();
        for _ in 0..3 {
            self.world.dawdle(400).await;
            let version = self.versions[self.world.pick(self.versions.len() as u64) as usize];
            let has_cleanup = self.world.pick(2) == 0;
            let mut process =
                Process::new(&self.world, version.manifest()).with_cleanup(has_cleanup);
            let Some(opened) = process.risk(async |_| Ok(())).await else { continue };
            if allow(opened, &OPEN_REFUSALS)? {
                self.opened.borrow_mut().insert(version);
                survivors.push((version, process));
            }
            for _ in 0..4 {
                survivors.retain(|(_, process)| process.is_running());
                if !survivors.is_empty() {
                    let at = self.world.pick(survivors.len() as u64) as usize;
                    self.act(&mut survivors[at], &mut own_ids).await?;
                }
            }
        }
        survivors.retain(|(_, process)| process.is_running());
        Ok(survivors)
    }

    async fn act(&self, (version, process): &mut Survivor, own_ids: &mut Vec<i64>) -> Result<()> {
        let version = *version;
        let act = async |db: Datastore| match self.world.pick(12) {
            0 => db.sweep().await.map(drop),
            1 => db.vacuum().await.map(drop),
            2 if self.prunes => self.prune(&db).await,
            3 if self.rolls_back => db.allow_rollback().await,
            4..7 => self.check_declared(version, &db).await,
            7 if let Some(id) = own_ids.pop() => {
                self.live.borrow_mut().remove(&id);
                db.delete(key(id)).await
            }
            _ => self.write(version, &db, own_ids).await,
        };
        match process.risk(act).await {
            Some(Err(error)) if error.kind() != OutcomeUnknown => {
                Err(error.within(format_args!("{version:?}")))
            }
            _ => Ok(()),
        }
    }

    async fn prune(&self, db: &Datastore) -> Result<()> {
        db.drop_indexes(&db.plan_indexes(&[]).await?.unused).await?;
        db.vacuum().await.map(drop)
    }

    async fn write(&self, version: Version, db: &Datastore, own_ids: &mut Vec<i64>) -> Result<()> {
        if own_ids.is_empty() || self.world.pick(3) > 0 {
            own_ids.push(self.new_id());
        }
        let id = own_ids[own_ids.len() - 1];
        let has_passed = self.world.pick(3) == 0;
        let member = Member {
            name: if self.world.pick(5) == 0 { "common".to_owned() } else { id.to_string() },
            until: Timestamp::from_second(if has_passed { -1 } else { 1 }).unwrap(),
            age: version.fit(
                [None, Some(300), Some(1), Some(2), Some(3), Some(4)][self.world.pick(6) as usize],
            ),
        };
        let before = self.live.borrow_mut().remove(&id);
        let is_stored =
            allow(version.put(db, id, &member).await, &["declared anew", "has the same"])?;
        // To every later version, a time that has passed is just a time.
        let may_expire = has_passed && (version == Version::First || self.rolls_back);
        if is_stored {
            if !may_expire {
                self.live.borrow_mut().insert(id, member);
            }
        } else if let Some(before) = before {
            self.live.borrow_mut().insert(id, before);
        }
        Ok(())
    }

    fn new_id(&self) -> i64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// A program that has opened has its index and its constraint, unless a prune has taken the
    /// index.
    async fn check_declared(&self, version: Version, db: &Datastore) -> Result<()> {
        if version == Version::Named {
            Named::get_by_name(db, "nobody").await?;
        }
        match version.query(db).await {
            Err(error) if self.prunes && matches!(error.kind(), MissingIndex | Unavailable) => {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    async fn last_look(&self, mut survivors: Vec<Survivor>) -> Result<()> {
        let tool = Process::new(&self.world, Manifest::of_store()).db().await?;
        self.check_entities(&tool, None).await?;
        if self.versions.contains(&Version::Renamed) {
            return self.finish_renaming().await;
        }
        if self.prunes {
            self.prune(&tool).await?;
        }
        for (version, process) in &mut survivors {
            self.check_working(*version, &process.db().await?).await?;
        }

        // No restart of an earlier version binds the latest, or brings an expiry back.
        let last = Process::new(&self.world, Version::Last.manifest()).db().await?;
        for version in self.opened.take().into_iter().filter(|_| !self.rolls_back) {
            let restarted = Process::new(&self.world, version.manifest()).db().await;
            allow(restarted.map(drop), &["does not suit"])?;
        }
        let id = self.new_id();
        let widest =
            Member { name: id.to_string(), until: Timestamp::from_second(-1).unwrap(), age: None };
        Version::Last.put(&last, id, &widest).await?;
        self.live.borrow_mut().insert(id, widest);
        last.sweep().await?;
        let found = Version::Last.query(&last).await?;
        ensure(self.live.borrow().keys().all(|id| found.contains(id)), || {
            format!("the index has only {found:?}")
        })?;
        self.check_entities(&last, Some("age")).await
    }

    /// Whatever has happened around it, a running program can create, change, find and delete.
    async fn check_working(&self, version: Version, db: &Datastore) -> Result<()> {
        let id = self.new_id();
        for age in [1, 2] {
            let member = Member { name: id.to_string(), until: Timestamp::MAX, age: Some(age) };
            version.put(db, id, &member).await?;
        }
        self.check_declared(version, db).await?;
        let oldest = self.live.borrow_mut().pop_first();
        db.delete_many(oldest.map(|(id, _)| key(id)).into_iter().chain([key(id)])).await
    }

    /// The rename has every value that was written under either name, or refuses to open.
    async fn finish_renaming(&self) -> Result<()> {
        match Process::new(&self.world, Version::Renamed.manifest()).db().await {
            Ok(db) => self.check_entities(&db, Some("years")).await,
            Err(error) => allow(Err(error), &["the rewrite would change"]).map(drop),
        }
    }

    async fn check_entities(&self, db: &Datastore, age: Option<&str>) -> Result<()> {
        let live = self.live.borrow().clone();
        for (id, member) in live {
            let stored = db.get(&key(id)).await?;
            let has = |name, value: Value| {
                stored
                    .as_ref()
                    .is_some_and(|entity| *entity.get(name).unwrap_or(&Value::Null) == value)
            };
            let is_whole = has("name", member.name.clone().into())
                && age.is_none_or(|name| has(name, member.age.into()));
            ensure(is_whole, || format!("{id} was {member:?}, and is {stored:?}"))?;
        }
        let report = db.verify().await?;
        ensure(report.is_clean(), || format!("{report:?}"))
    }
}

/// A process deletes an entity whose ancestor rows a prune and a vacuum have removed unknown to it.
pub(super) async fn delete_after_a_prune(world: World) -> Verdict {
    let scenario = async {
        world.lock().is_reliable = true;
        let first =
            Process::new(&world, Version::First.manifest()).with_default_deadline().db().await?;
        let member = Member { name: "a".to_owned(), until: Timestamp::MAX, age: Some(1) };
        Version::First.put(&first, 1, &member).await?;
        let tool = Process::new(&world, Manifest::of_store()).db().await?;
        tool.drop_indexes(&tool.plan_indexes(&[]).await?.unused).await?;
        tool.vacuum().await?;
        first.delete(key(1)).await
    };
    scenario.await.map_err(|error| format!("{error:?}"))
}

#[test]
fn an_entity_can_be_deleted_after_its_ancestor_rows_were_vacuumed() {
    assert_eq!(super::simulate(0, delete_after_a_prune).0, Ok(()));
}

#[test]
fn a_sweep_ends_well_when_a_prune_takes_its_index_away() {
    super::run(0, async |world| {
        world.lock().is_reliable = true;
        let first = Process::new(&world, Version::First.manifest()).db().await?;
        let expired = Member { name: "a".to_owned(), until: Timestamp::UNIX_EPOCH, age: Some(1) };
        Version::First.put(&first, 1, &expired).await?;

        world.lock().trouble.slow_write = Some(|write| crate::names::is_entity(&write.key));
        let prune = async {
            sleep(Duration::from_secs(1)).await;
            let named = Process::new(&world, Version::Named.manifest()).db().await?;
            let unused = named.plan_indexes(&[]).await?.unused;
            assert!(unused.iter().any(|index| index.definition.properties[0].name == "until"));
            named.drop_indexes(&unused).await
        };
        tokio::try_join!(biased; first.sweep(), prune)?;
        assert_eq!(first.verify().await?.entities, 0);
        Ok(())
    });
}
