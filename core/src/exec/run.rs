//! One pass over a query's results, a batch at a time.

use std::collections::VecDeque;

use foldhash::HashSet;
use futures_util::future::try_join_all;
use smallvec::SmallVec;

use super::evaluate::Candidate;
use super::join::Join;
use super::position::{Cut, Side};
use super::scanner::{Head, MAX_BATCH, Scanner};
use super::{Context, Cursors, Found, Held, Position};
use crate::backend::{ENTITIES_PER_DEADLINE, Row};
use crate::catalogue::{Declaration, Declarations};
use crate::planning::{Plan, Read, Slot, Walk};
use crate::values::{AnyKey, KEY, Result, Stored, Window};

/// A batch starts this small, and then grows to about [`BATCH_BYTES`] of entities.
const FIRST_BATCH: usize = 64;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Run<'a, 'q> {
    context: &'a Context,
    plan: &'a Plan<'q>,
    joins: SmallVec<[Join; 1]>,
    /// Results that no index was read for, in the order of the walk.
    known: VecDeque<Held>,
    /// The last position taken. Branches that agree on a result meet there one after the other.
    last: Option<Position>,
    end: Option<Cut>,
    remaining: usize,
    /// How many results it has given since its deadline was last renewed.
    since_renewal: usize,
    batch_size: usize,
    /// Whether an entry may be a duplicate or a stray, which only its entity can tell.
    verifies_entries: bool,
    /// Some entities that have had their place. It only spares a long list a check per element.
    seen: HashSet<AnyKey>,
}

impl<'a, 'q> Run<'a, 'q> {
    /// Starts at the window's first result.
    pub(crate) async fn over(
        context: &'a Context,
        plan: &'a Plan<'q>,
        window: &Window,
    ) -> Result<Self> {
        let mut run = Self::new(context, plan).await?;
        if let Some(start) = &window.start {
            run.seek(&Cursors::new(context, plan).cut_of(start)?)?;
        }
        run.end =
            window.end.as_ref().map(|end| Cursors::new(context, plan).cut_of(end)).transpose()?;
        if window.offset > 0 {
            run.remaining = window.offset;
            Box::pin(run.visit_all(false, |_| Ok(()))).await?;
        }
        run.remaining = window.limit.unwrap_or(usize::MAX);
        Ok(run)
    }

    /// Starts at the first result or past a cut, for at most `limit` results.
    pub(crate) async fn from(
        context: &'a Context,
        plan: &'a Plan<'q>,
        start: Option<&Cut>,
        limit: usize,
    ) -> Result<Self> {
        let mut run = Self::new(context, plan).await?;
        start.map_or(Ok(()), |start| run.seek(start))?;
        run.remaining = limit;
        Ok(run)
    }

    async fn new(context: &'a Context, plan: &'a Plan<'q>) -> Result<Self> {
        let declarations = context.declarations();
        let (mut joins, mut lookups) = (SmallVec::new(), Vec::new());
        for (number, branch) in plan.branches.iter().enumerate() {
            if branch.terms.impossible {
                continue;
            }
            if let Some(key) = branch.terms.key() {
                lookups.push((number, key.get().key()?));
            } else if let Some(kind) = &plan.spec.kind {
                joins.extend(Join::new(context, declarations, plan, number)?);
                // An ancestor index does not list an entity under itself.
                let own = plan.spec.ancestor.as_ref().filter(|ancestor| {
                    branch.reads.iter().any(Read::has_ancestor) && ancestor.kind() == *kind
                });
                lookups.extend(own.map(|ancestor| (number, ancestor.clone())));
            } else {
                for (_, kind) in context.catalogue.user_kinds() {
                    let declarations = Declarations { schema: None, kind: Some(kind) };
                    joins.extend(Join::new(context, declarations, plan, number)?);
                }
            }
        }
        let mut run = Self {
            context,
            plan,
            joins,
            known: VecDeque::new(),
            last: None,
            end: None,
            remaining: 0,
            since_renewal: 0,
            batch_size: FIRST_BATCH,
            verifies_entries: !context.capabilities.has_exact_entries
                || may_repeat(plan, declarations),
            seen: HashSet::default(),
        };
        if !lookups.is_empty() || !context.pending.is_empty() {
            Box::pin(run.place_known(lookups)).await?;
        }
        Ok(run)
    }

    /// Fetches and places the entities that branches name, and places the transaction's writes.
    async fn place_known(&mut self, mut lookups: Vec<(usize, AnyKey)>) -> Result<()> {
        let (context, plan) = (self.context, self.plan);
        lookups.retain(|(_, key)| !self.is_pending(key.as_bytes()));
        let (branches, keys): (Vec<_>, Vec<_>) = lookups.into_iter().unzip();
        let fetched = context.get_many(&keys).await?;
        let fetched =
            keys.iter().zip(&fetched).zip(branches).map(|(entity, at)| (entity, at..at + 1));
        let pending =
            context.pending.iter().map(|(key, stored)| ((key, stored), 0..plan.branches.len()));
        let mut known = Vec::new();
        for ((key, stored), branches) in fetched.chain(pending) {
            let Some(stored) = stored else { continue };
            let candidate = Candidate::new(context, key, stored)?;
            for branch in branches {
                known.extend(candidate.results(plan, branch)?);
            }
        }
        known.sort_unstable_by(|a, b| a.position.cmp(&b.position));
        if plan.walk == Walk::Backward {
            known.reverse();
        }
        self.known = known.into();
        Ok(())
    }

    fn is_pending(&self, key: &[u8]) -> bool {
        self.context.pending.binary_search_by(|(pending, _)| pending.as_bytes().cmp(key)).is_ok()
    }

    fn seek(&mut self, cut: &Cut) -> Result<()> {
        let walk = self.plan.walk;
        self.known.drain(..self.known.partition_point(|it| !cut.is_passed_at(&it.position, walk)));
        self.joins.iter_mut().try_for_each(|join| join.seek(self.plan, cut))
    }

    /// All the results that remain.
    pub(crate) async fn collect(&mut self, entities: bool) -> Result<Vec<Held>> {
        let mut all = self.batch(entities).await?;
        while self.remaining > 0 {
            all.append(&mut self.batch(entities).await?);
        }
        Ok(all)
    }

    /// Visits all the results that remain.
    pub(crate) async fn visit_all(
        &mut self,
        entities: bool,
        mut visit: impl FnMut(Found<'_>) -> Result<()>,
    ) -> Result<()> {
        while self.visit(entities, &mut visit).await? {}
        Ok(())
    }

    /// Visits the next few results, with their entities if those are wanted, and says whether
    /// there may be more.
    pub(crate) async fn visit(
        &mut self,
        entities: bool,
        mut visit: impl FnMut(Found<'_>) -> Result<()>,
    ) -> Result<bool> {
        let (plan, remaining) = (self.plan, self.remaining);
        if remaining > 0 && self.is_single_scan() {
            // With nothing to merge or check, rows are results where they lie.
            let (branch, scanner) = (self.joins[0].branch, &mut self.joins[0].scanners[0]);
            if scanner.head() == Head::NeedsFill {
                scanner.fill(self.context, remaining.min(MAX_BATCH), entities).await?;
            }
            while self.remaining > 0
                && let Some(Row { entry: position, stored }) =
                    scanner.take_if(|row| !entities || row.stored.is_some())
            {
                visit(Found { position, key_at: plan.key_at(branch, position)?, branch, stored })?;
                self.remaining -= 1;
            }
            let is_spent = !matches!(scanner.head(), Head::Ready(_));
            let is_done = scanner.head() == Head::Done;
            self.note_progress(remaining - self.remaining);
            if is_spent || self.remaining == 0 {
                return Ok(self.remaining > 0 && !is_done);
            }
        }
        for held in Box::pin(self.batch(entities)).await? {
            visit(held.found())?;
        }
        Ok(self.remaining > 0)
    }

    fn note_progress(&mut self, results: usize) {
        self.since_renewal += results;
        if self.since_renewal >= ENTITIES_PER_DEADLINE {
            self.since_renewal = 0;
            self.context.deadline.renew();
        }
    }

    fn is_single_scan(&self) -> bool {
        let Context { expiry, pending, spec, .. } = self.context;
        matches!(&*self.joins, [join] if join.scanners.len() == 1 && join.next.is_none() && self.plan.position_is_suffix(join.branch))
            && self.plan.branches.len() == 1
            && (self.known.is_empty() && pending.is_empty() && spec.distinct.is_empty())
            && !(self.verifies_entries || expiry.is_some() || self.end.is_some())
    }

    /// The next results. None means the end.
    async fn batch(&mut self, entities: bool) -> Result<Vec<Held>> {
        let (distinct, expiry) = (!self.plan.spec.distinct.is_empty(), &self.context.expiry);
        let entities = entities || self.verifies_entries || expiry.is_some();
        while self.remaining > 0 {
            let want = if distinct { 1 } else { self.remaining.min(self.batch_size) };
            let mut batch = self.candidates(want, entities).await?;
            if batch.is_empty() {
                break;
            }
            if entities {
                self.fetch_entities(&mut batch).await?;
            }
            let size =
                |found: &Held| found.stored.as_ref().map_or(0, |it: &Stored| it.as_bytes().len());
            let average = batch.iter().map(size).sum::<usize>() / batch.len();
            self.batch_size = (BATCH_BYTES / (average + 1)).clamp(1, MAX_BATCH);
            if self.verifies_entries {
                batch = self.drop_duplicates_and_strays(batch)?;
            }
            if let Some(expiry) = expiry {
                batch.retain(|it| {
                    it.stored
                        .as_ref()
                        .is_none_or(|stored| !expiry.has_passed(&it.found().key(), stored))
                });
            }
            if let Some(last) = batch.last() {
                if distinct {
                    let side =
                        if self.plan.walk == Walk::Forward { Side::After } else { Side::Before };
                    self.seek(&self.plan.cut(last.found(), side)?)?;
                }
                self.remaining -= batch.len();
                self.note_progress(batch.len());
                return Ok(batch);
            }
        }
        self.remaining = 0;
        Ok(Vec::new())
    }

    /// The next positions of the merge, each once.
    async fn candidates(&mut self, want: usize, entities: bool) -> Result<Vec<Held>> {
        let mut batch = Vec::with_capacity(want);
        while batch.len() < want {
            let mut empty = false;
            for join in &mut self.joins {
                empty |= join.find_next(self.plan)? == Head::NeedsFill;
            }
            if empty {
                self.fill(want - batch.len(), entities).await?;
                continue;
            }
            let Some((found, indexed)) = self.take_first() else { break };
            if self
                .end
                .as_ref()
                .is_some_and(|end| end.is_passed_at(&found.position, self.plan.walk))
            {
                self.joins.clear();
                self.known.clear();
                break;
            }
            let last = batch.last().map(|last: &Held| &last.position).or(self.last.as_ref());
            let repeated = last == Some(&found.position)
                || (self.verifies_entries && self.seen.contains(found.found().key_bytes()));
            if !(repeated || indexed && self.is_pending(found.found().key_bytes())) {
                batch.push(found);
            }
        }
        if let Some(last) = batch.last() {
            self.last = Some(Position::from_slice(&last.position));
        }
        Ok(batch)
    }

    /// Takes the result that comes first, and says whether an index gave it.
    #[inline]
    fn take_first(&mut self) -> Option<(Held, bool)> {
        let walk = self.plan.walk;
        let order = |a: &Held, b: &Held| match walk {
            Walk::Forward => a.position.cmp(&b.position),
            Walk::Backward => b.position.cmp(&a.position),
        };
        let heads =
            self.joins.iter().enumerate().filter_map(|(at, it)| Some((at, it.next.as_ref()?)));
        match heads.min_by(|(_, a), (_, b)| order(a, b)) {
            Some((at, next))
                if self.known.front().is_none_or(|known| order(next, known).is_lt()) =>
            {
                self.joins[at].next.take().map(|found| (found, true))
            }
            _ => self.known.pop_front().map(|found| (found, false)),
        }
    }

    /// Fills every scanner that the merge is waiting for, all at once.
    async fn fill(&mut self, want: usize, entities: bool) -> Result<()> {
        let (context, distinct) = (self.context, !self.plan.spec.distinct.is_empty());
        let mut empty = SmallVec::<[_; 1]>::new();
        for join in self.joins.iter_mut().filter(|join| join.next.is_none()) {
            if join.scanners.iter().all(|scanner| scanner.head() != Head::Done) {
                // A scanner that leaps would throw most of a full batch away.
                let leaps = distinct || join.scanners.len() > 1;
                let want = |scanner: &Scanner| {
                    if leaps {
                        scanner.seeking_batch_size(context.capabilities.read_ahead)
                    } else {
                        scanner.sequential_batch_size(want)
                    }
                };
                let scanners = join.scanners.iter_mut().filter(|it| it.head() == Head::NeedsFill);
                empty.extend(scanners.map(|scanner| (want(scanner), scanner)));
            }
        }
        if let [(want, scanner)] = &mut *empty {
            return scanner.fill(context, *want, entities).await;
        }
        let mut fills = Vec::with_capacity(empty.len());
        for (want, scanner) in empty {
            fills.push(scanner.fill(context, want, entities));
        }
        try_join_all(fills).await.map(drop)
    }

    async fn fetch_entities(&self, batch: &mut [Held]) -> Result<()> {
        let keys: Vec<_> =
            batch.iter().filter(|it| it.stored.is_none()).map(|it| it.found().key()).collect();
        if !keys.is_empty() {
            let fetched = self.context.get_many(&keys).await?;
            let lacking = batch.iter_mut().filter(|found| found.stored.is_none());
            lacking.zip(fetched).for_each(|(found, stored)| found.stored = stored);
        }
        Ok(())
    }

    /// Drops the duplicates and the strays.
    fn drop_duplicates_and_strays(&mut self, batch: Vec<Held>) -> Result<Vec<Held>> {
        let (spec, exact) = (self.plan.spec, self.context.capabilities.has_exact_entries);
        if self.seen.len() > MAX_BATCH {
            self.seen.clear();
        }
        let mut kept = Vec::with_capacity(batch.len());
        for found in batch {
            if (found.stored.is_none() && !exact) || self.seen.contains(found.found().key_bytes()) {
                continue;
            }
            let key = found.found().key();
            let stored = found.stored.as_ref().ok_or_else(|| found.found().dangling())?;
            let is_first = Candidate::new(self.context, &key, stored)?
                .is_first_at(self.plan, found.found())?;
            // Going forward through true entries, an entity's first place is here or behind.
            if spec.projection.is_empty()
                && (is_first || (exact && self.plan.walk == Walk::Forward))
            {
                self.seen.insert(key);
            }
            if is_first {
                kept.push(found);
            }
        }
        Ok(kept)
    }
}

/// Whether one result can be at several positions.
fn may_repeat(plan: &Plan<'_>, declarations: Declarations<'_>) -> bool {
    let is_single =
        |name| name == KEY || declarations.get(name).is_some_and(Declaration::is_single);
    let mut slots = plan.branches.iter().flat_map(|branch| &branch.slots);
    plan.spec.distinct.is_empty()
        && slots.any(|slot| match slot {
            Slot::Fixed(_) => true,
            Slot::Column(sort) => !plan.spec.projects(sort.name) && !is_single(sort.name),
        })
}
