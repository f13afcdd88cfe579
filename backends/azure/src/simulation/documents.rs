//! Writers, readers, a vacuum, an index build and the dropping of indexes, all at once.
//! Afterwards every outcome and every answer is held against the table's own history.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::prelude::*;
use kinstore::{AnyKey, ErrorKind, Manifest, Result};
use tokio::time::sleep;

use super::Verdict;
use super::history::Label;
use super::process::Process;
use super::service::World;
use crate::rules::{REMOVED, Rule};
use crate::vacuum::TOMBSTONE_LIFE;

const OLD: &str = "indexes: [{kind: Doc, ancestor: yes, properties: [{name: rank}]}, {kind: Doc, ancestor: yes, properties: [{name: tags}]}";
const NEW: &str = ", {kind: Doc, ancestor: yes, properties: [{name: rank, direction: desc}]}, {kind: Doc, properties: [{name: live}, {name: rank}]}";

#[derive(Model)]
struct Group;

#[derive(Model, Clone)]
#[model(parent = Group)]
struct Doc {
    live: bool,
    rank: u64,
    tags: Vec<u64>,
    #[model(indexed = false)]
    note: String,
}

impl Doc {
    fn label(&self) -> Label {
        Label::read(self.note.as_bytes()).unwrap()
    }
}

fn manifest(added: &str) -> Manifest {
    Manifest::from_yaml(format!("{OLD}{added}]")).model::<Doc>()
}

/// What one write was told. It is `None` if the writer crashed, or was told that nobody can tell.
#[derive(Default)]
struct Claim {
    is_applied: Option<bool>,
    /// What it must have replaced, if it had a precondition.
    over: Option<Option<Label>>,
    /// The write that it was committed with.
    with: Option<u64>,
}

/// What a get or a query gave, or a delete left.
struct Answer {
    question: String,
    span: RangeInclusive<u64>,
    /// What it covers: these keys and all that are under them.
    under: Vec<AnyKey>,
    found: Vec<(AnyKey, Label)>,
}

struct Run {
    world: World,
    claims: RefCell<Vec<Claim>>,
    answers: RefCell<Vec<Answer>>,
}

pub(super) async fn scenario(world: World) -> Verdict {
    let run = Run { world, claims: RefCell::default(), answers: RefCell::default() };
    let writers = try_join_all((0..3).map(|_| run.writer()));
    let everyone = tokio::try_join!(biased; writers, run.reader(""), run.reader(NEW), run.vacuum(), run.pruner());
    everyone.map_err(|error| error.to_string())?;
    run.last_look().await.map_err(|error| error.to_string())??;
    run.check_claims()?;
    run.check_answers()
}

impl Run {
    fn now(&self) -> u64 {
        self.world.lock().history.now()
    }

    /// Most writes meet on a few keys, and some create an entity that has never existed.
    fn key(&self) -> Key<Doc> {
        let id = if self.world.pick(4) > 0 { 0 } else { self.world.pick(6) };
        Group::key(1 + self.world.pick(2) as i64).child(1 + id as i64)
    }

    /// Now and then it has too many entries for one batch, or is long enough to have a tail.
    fn doc(&self) -> Doc {
        self.claims.borrow_mut().push(Claim::default());
        let label =
            Label { write: self.claims.borrow().len() as u64 - 1, rank: self.world.pick(2) };
        let first = self.world.pick(3);
        let count = if self.world.pick(150) == 0 { 105 } else { self.world.pick(3) };
        Doc {
            live: true,
            rank: label.rank,
            tags: (first..first + count).collect(),
            note: " ".repeat(if self.world.pick(12) == 0 { 160 } else { 0 }) + &label.note(),
        }
    }

    /// Notes what the write of `doc` must replace.
    fn expect(&self, doc: &Doc, over: Option<&Entity<Doc>>) {
        self.claims.borrow_mut()[doc.label().write as usize].over =
            Some(over.map(|old| old.label()));
    }

    async fn writer(&self) -> Result<()> {
        let mut process = Process::new(&self.world, manifest(""));
        for _ in 0..7 {
            self.world.dawdle(150).await;
            let docs = [self.doc(), self.doc()];
            let [first, second] = docs.each_ref().map(|doc| doc.label().write);
            let (written, is_applied) =
                match process.risk(async |db| self.write(&db, docs).await).await {
                    Some(Ok(written)) => (written, Some(true)),
                    Some(Err(error)) => match error.kind() {
                        ErrorKind::OutcomeUnknown => continue,
                        // Lost requests alone never use up a deadline, so none is `Unavailable`.
                        ErrorKind::Conflict | ErrorKind::NotFound | ErrorKind::AlreadyExists => {
                            (2, Some(false))
                        }
                        _ => return Err(error),
                    },
                    None => continue,
                };
            for write in [first, second].into_iter().take(written) {
                self.claims.borrow_mut()[write as usize].is_applied = is_applied;
            }
        }
        Ok(())
    }

    /// Returns how many of the documents it stored.
    async fn write(&self, db: &Datastore, [doc, second]: [Doc; 2]) -> Result<usize> {
        let key = self.key();
        let other = self.key();
        let start = self.now();
        match self.world.pick(8) {
            0 => drop(db.insert_under(&Group::key(1), doc).await?),
            1 => {
                self.expect(&doc, None);
                db.insert_at(&key, doc).await?;
            }
            2 if let Some(old) = db.get(&key).await? => {
                self.expect(&doc, Some(&old));
                db.update(Entity::new(key, old.version(), doc)).await?;
            }
            3 | 4 => {
                db.delete(&key).await?;
                self.answer("delete", start, vec![key.into()], &[]);
                return Ok(0);
            }
            5 | 6 if key != other => {
                self.claims.borrow_mut()[doc.label().write as usize].with =
                    Some(second.label().write);
                let both = async |tx: &Transaction| {
                    for (key, doc) in [(&key, &doc), (&other, &second)] {
                        self.expect(doc, tx.get(key).await?.as_ref());
                        tx.put(key, doc.clone()).await?;
                    }
                    Ok(2)
                };
                return db.transaction(both).await;
            }
            _ => drop(db.put(&key, doc).await?),
        }
        Ok(1)
    }

    fn answer(&self, question: &str, start: u64, under: Vec<AnyKey>, found: &[Entity<Doc>]) {
        let found = found.iter().map(|doc| (doc.key().as_any().clone(), doc.label())).collect();
        self.answers.borrow_mut().push(Answer {
            question: question.to_owned(),
            span: start..=self.now(),
            under,
            found,
        });
    }

    /// With indexes `added`, it builds them first, and may crash doing so.
    async fn reader(&self, added: &str) -> Result<()> {
        let mut process = Process::new(&self.world, manifest(added));
        self.world.dawdle(if added.is_empty() { 1 } else { 900 }).await;
        for _ in 0..12 {
            let question = self.world.pick(if added.is_empty() { 6 } else { 8 });
            if let Some(Err(error)) = process.risk(async |db| self.ask(&db, question).await).await {
                let may_be_pruned = !added.is_empty() && self.prunes();
                let lacks_index =
                    matches!(error.kind(), ErrorKind::MissingIndex | ErrorKind::Unavailable);
                if !(may_be_pruned && lacks_index) {
                    return Err(error);
                }
            }
            self.world.dawdle(100).await;
        }
        Ok(())
    }

    async fn ask(&self, db: &Datastore, question: u64) -> Result<()> {
        let key = self.key();
        let group = Group::key(1 + self.world.pick(2) as i64);
        let start = self.now();
        let all = Doc::query();
        let under = Doc::query().ancestor(&group);
        let query = match question {
            0 => {
                let doc = db.get(&key).await?;
                self.answer("get", start, vec![key.into()], doc.as_slice());
                return Ok(());
            }
            1 => all,
            2 => all.order(Doc::RANK.desc()),
            3 => all
                .filter(Doc::RANK.is_in([0, 1]))
                .filter(Doc::LIVE.eq(true))
                .order(Doc::RANK.asc()),
            4 => under,
            5 => under.order(Doc::RANK.asc()),
            6 => under.order(Doc::RANK.desc()),
            _ => all.filter(Doc::LIVE.eq(true)).order(Doc::RANK.asc()),
        };
        let groups = if (4..=6).contains(&question) {
            vec![group]
        } else {
            vec![Group::key(1), Group::key(2)]
        };
        let found = query.fetch(db).await?;
        self.answer(
            &format!("query {question}"),
            start,
            groups.into_iter().map(Into::into).collect(),
            &found,
        );
        Ok(())
    }

    fn prunes(&self) -> bool {
        self.world.lock().seed % 3 == 2
    }

    /// Drops the added indexes under their reader, and then writes without keeping them up.
    async fn pruner(&self) -> Result<()> {
        if !self.prunes() {
            return Ok(());
        }
        let mut process = Process::new(&self.world, manifest(""));
        for _ in 0..4 {
            self.world.dawdle(600).await;
            let prune = async |db: Datastore| {
                db.drop_indexes(&db.plan_indexes(&[]).await?.unused).await?;
                db.put(&self.key(), self.doc()).await
            };
            match process.risk(prune).await {
                Some(Err(error)) if error.kind() != ErrorKind::OutcomeUnknown => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn vacuum(&self) -> Result<()> {
        let mut process = Process::new(&self.world, manifest(""));
        for _ in 0..4 {
            self.world.dawdle(300).await;
            process.risk(async |db| db.vacuum().await).await.transpose()?;
        }
        Ok(())
    }

    /// Once all is quiet, every question has the exact answer, and vacuum leaves only what is
    /// needed.
    async fn last_look(&self) -> Result<Verdict> {
        sleep(Duration::from_secs(30)).await;
        self.world.lock().is_reliable = true;
        let db = Process::new(&self.world, manifest(NEW)).db().await?;
        for question in (1..8).chain(4..7) {
            self.ask(&db, question).await?;
        }
        // The first may only finish one that a crash cut short.
        db.vacuum().await?;
        db.vacuum().await?;
        sleep(TOMBSTONE_LIFE).await;
        db.vacuum().await?;
        if REMOVED.get() == Some(Rule::CheckRows) {
            // Verifying takes the backend's word on whether its indexes are exact.
            return Ok(Ok(()));
        }
        let report = db.verify().await?;
        let docs = Doc::query().fetch(&db).await?;
        // The entity, its key, three composite entries, and each property's both ways.
        let expected: usize = docs.iter().map(|doc| 9 + 3 * doc.tags.len()).sum();
        let is_content =
            |key: &str| key.starts_with(['e', 'x', 'r', 'l', 'p']) || key.starts_with("s0");
        let catalogues: BTreeSet<_> = self
            .world
            .lock()
            .rows
            .keys()
            .filter_map(|(_, key)| Some(key.strip_prefix('c')?[..16].to_owned()))
            .collect();
        if catalogues.len() > 1 {
            return Ok(Err(format!("the parts of several catalogues are left: {catalogues:?}")));
        }
        // A removed rule has to show as a wrong answer, and not just as rows left over.
        let rows = self.world.lock().rows.keys().filter(|(_, key)| is_content(key)).count();
        Ok(if report.is_clean() && (rows == expected || REMOVED.get().is_some()) {
            Ok(())
        } else {
            Err(format!("{rows} rows for {expected}: {report:?}"))
        })
    }

    fn check_claims(&self) -> Verdict {
        let table = self.world.lock();
        let claims = self.claims.borrow();
        let mut applied = BTreeMap::new();
        for pair in table.history.states.values().flat_map(|states| states.windows(2)) {
            if let Some(label) = pair[1].label
                && applied.insert(label.write, pair[0].label).is_some()
            {
                return Err(format!("{label:?} was applied twice"));
            }
        }
        for (write, claim) in (0..).zip(&*claims) {
            let over = applied.get(&write);
            let problem = match claim {
                Claim { is_applied: Some(told), .. } if *told != over.is_some() => {
                    "had another outcome than it was told"
                }
                Claim { over: Some(wanted), .. } if over.is_some_and(|over| over != wanted) => {
                    "broke its precondition"
                }
                Claim { with: Some(other), .. }
                    if applied.contains_key(other) != over.is_some() =>
                {
                    "was committed in part"
                }
                _ => continue,
            };
            return Err(format!("write {write} {problem}"));
        }
        Ok(())
    }

    fn check_answers(&self) -> Verdict {
        let history = &self.world.lock().history;
        for Answer { question, span, under, found } in &*self.answers.borrow() {
            if let Some(wrong) =
                found.iter().find(|(key, label)| !history.during(key, span).contains(&Some(*label)))
            {
                return Err(format!("{question} gave {wrong:?}, which was not current"));
            }
            let ranks = found.iter().map(|(_, label)| label.rank);
            let is_sorted = match question.as_str() {
                "query 2" | "query 6" => ranks.rev().is_sorted(),
                "query 3" | "query 5" | "query 7" => ranks.is_sorted(),
                _ => true,
            };
            let is_covered = |key: &&AnyKey| under.iter().any(|ancestor| key.is_under(ancestor));
            for key in history.states.keys().filter(is_covered) {
                let states = history.during(key, span);
                let ranks: Vec<_> =
                    states.iter().map(|state| state.map(|label| label.rank)).collect();
                let stays_put = ranks.iter().all(|rank| {
                    rank.is_some() && (*rank == ranks[0] || !question.starts_with("query"))
                });
                let times_found = found.iter().filter(|(found, _)| found == key).count();
                if !is_sorted || (stays_put && times_found != 1) {
                    return Err(format!(
                        "{question} is out of order, or does not have {key:?} once: {found:?}"
                    ));
                }
            }
        }
        Ok(())
    }
}
