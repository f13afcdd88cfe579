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
use crate::backend::{BATCH_BYTES, ENTITIES_PER_DEADLINE, Row};
use crate::catalogue::{Declaration, Declarations};
use crate::planning::{Plan, Read, Slot, Walk};
use crate::values::{AnyKey, KEY, Result, Window};

/// The first batch has only this many results, in case the caller stops early.
const FIRST_BATCH: usize = 64;

pub(crate) struct Run<'a, 'q> {
    context: &'a Context,
    plan: &'a Plan<'q>,
    joins: SmallVec<[Join; 1]>,
    /// Results that need no index (lookups by key, and the transaction's own writes), in the order
    /// of the walk.
    known: VecDeque<Held>,
    /// Candidates that the last batch had no room for. They come before all others.
    postponed: Vec<Held>,
    /// The last position taken. A result that several branches find comes up several times in a
    /// row, so comparing with this is enough to drop the repeats.
    last: Option<Position>,
    end: Option<Cut>,
    remaining: usize,
    /// How many results it has given since its deadline was last renewed.
    since_renewal: usize,
    batch_size: usize,
    /// Whether entries may be duplicates or strays, and so are checked against their entities.
    verifies_entries: bool,
    /// Recent entities whose first position has been passed. This is only a cache: it saves
    /// verifying an entity again for each element of a long list.
    seen: HashSet<AnyKey>,
}

/// An entity that a branch fetches by key instead of finding it in an index.
struct Lookup {
    branch: usize,
    key: AnyKey,
}

/// The next result of the merge, and where it came from.
struct Merged {
    result: Held,
    is_from_index: bool,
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
        if let Some(end) = &window.end {
            run.end = Some(Cursors::new(context, plan).cut_of(end)?);
        }
        if window.offset > 0 {
            run.remaining = window.offset;
            Box::pin(run.skip_all()).await?;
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
        if let Some(start) = start {
            run.seek(start)?;
        }
        run.remaining = limit;
        Ok(run)
    }

    async fn new(context: &'a Context, plan: &'a Plan<'q>) -> Result<Self> {
        let declarations = context.declarations();
        let mut joins = SmallVec::new();
        let mut lookups = Vec::new();
        for (number, branch) in plan.branches.iter().enumerate() {
            if branch.terms.impossible {
                continue;
            }
            if let Some(key) = branch.terms.key() {
                lookups.push(Lookup { branch: number, key: key.get().key()? });
            } else if let Some(kind) = &plan.spec.kind {
                if let Some(join) = Join::new(context, declarations, plan, number)? {
                    joins.push(join);
                }
                // An ancestor index does not list an entity under itself.
                if let Some(ancestor) = &plan.spec.ancestor
                    && branch.reads.iter().any(Read::has_ancestor)
                    && ancestor.kind() == *kind
                {
                    lookups.push(Lookup { branch: number, key: ancestor.clone() });
                }
            } else {
                for (_, kind) in context.catalogue.user_kinds() {
                    let declarations = Declarations { schema: None, kind: Some(kind) };
                    if let Some(join) = Join::new(context, declarations, plan, number)? {
                        joins.push(join);
                    }
                }
            }
        }
        let mut run = Self {
            context,
            plan,
            joins,
            known: VecDeque::new(),
            postponed: Vec::new(),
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

    /// Fills `known` with the results of the lookups and of the transaction's own writes.
    async fn place_known(&mut self, mut lookups: Vec<Lookup>) -> Result<()> {
        let context = self.context;
        let plan = self.plan;
        lookups.retain(|lookup| !self.is_pending(lookup.key.as_bytes()));
        let (branches, keys): (Vec<_>, Vec<_>) =
            lookups.into_iter().map(|lookup| (lookup.branch, lookup.key)).unzip();
        let fetched = context.get_many(&keys, usize::MAX).await?;

        let mut known = Vec::new();
        for ((key, stored), branch) in keys.iter().zip(&fetched).zip(branches) {
            let Some(stored) = stored else { continue };
            let candidate = Candidate::new(context, key, stored)?;
            known.extend(candidate.results(plan, branch)?);
        }
        for (key, stored) in &context.pending {
            let Some(stored) = stored else { continue };
            let candidate = Candidate::new(context, key, stored)?;
            for branch in 0..plan.branches.len() {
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
        let skipped = self.known.partition_point(|held| !cut.is_passed_at(&held.position, walk));
        self.known.drain(..skipped);
        for join in &mut self.joins {
            join.seek(self.plan, cut)?;
        }
        Ok(())
    }

    /// All the results that remain.
    pub(crate) async fn collect(&mut self, entities: bool) -> Result<Vec<Held>> {
        let mut all = self.batch(entities).await?;
        while self.remaining > 0 {
            all.append(&mut self.batch(entities).await?);
        }
        Ok(all)
    }

    /// Moves past all the results that remain, and says how many there were.
    pub(crate) async fn skip_all(&mut self) -> Result<u64> {
        let mut count = 0;
        while self.remaining > 0
            && self.is_single_scan()
            && self.joins[0].scanners[0].head() == Head::NeedsFill
        {
            let skipped = self.joins[0].scanners[0].skip(self.context, self.remaining).await?;
            count += skipped as u64;
            self.remaining -= skipped;
            self.note_progress(skipped);
        }
        let add = |_: Found<'_>| {
            count += 1;
            Ok(())
        };
        self.visit_all(false, add).await?;
        Ok(count)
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
        if self.remaining > 0 && self.is_single_scan() {
            // With nothing to merge or verify, rows are visited in the scanner's buffer, uncopied.
            let plan = self.plan;
            let wanted = self.remaining;
            let branch = self.joins[0].branch;
            let scanner = &mut self.joins[0].scanners[0];
            if scanner.head() == Head::NeedsFill {
                scanner.fill(self.context, wanted.min(MAX_BATCH), entities).await?;
            }
            while self.remaining > 0
                && let Some(Row { entry: position, stored }) =
                    scanner.take_if(|row| !entities || row.stored.is_some())
            {
                let key_at = plan.key_at(branch, position)?;
                visit(Found { position, key_at, branch, stored })?;
                self.remaining -= 1;
            }
            let is_buffer_empty = !matches!(scanner.head(), Head::Ready(_));
            let is_done = scanner.head() == Head::Done;
            self.note_progress(wanted - self.remaining);
            if is_buffer_empty || self.remaining == 0 {
                return Ok(self.remaining > 0 && !is_done);
            }
            // The next row came without its entity, which `batch` will fetch.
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

    /// Whether the rows of one scanner are the results, with nothing to merge in or filter out.
    fn is_single_scan(&self) -> bool {
        let [join] = &*self.joins else { return false };
        let Context { expiry, pending, spec, .. } = self.context;
        let merges = self.plan.branches.len() != 1
            || join.scanners.len() != 1
            || join.next.is_some()
            || !self.known.is_empty()
            || !self.postponed.is_empty()
            || !pending.is_empty();
        let filters = self.verifies_entries
            || expiry.is_some()
            || self.end.is_some()
            || !spec.distinct.is_empty();
        !merges && !filters && self.plan.position_is_suffix(join.branch)
    }

    /// The next results. An empty batch means the end.
    async fn batch(&mut self, entities: bool) -> Result<Vec<Held>> {
        let is_distinct = !self.plan.spec.distinct.is_empty();
        let expiry = &self.context.expiry;
        let entities = entities || self.verifies_entries || expiry.is_some();
        while self.remaining > 0 {
            let want = if is_distinct { 1 } else { self.remaining.min(self.batch_size) };
            let mut batch = std::mem::take(&mut self.postponed);
            if batch.is_empty() {
                batch = self.candidates(want, entities).await?;
            }
            if batch.is_empty() {
                break;
            }
            if entities {
                self.fetch_entities(&mut batch).await?;
            }
            self.batch_size = MAX_BATCH;
            if self.verifies_entries {
                batch = self.drop_duplicates_and_strays(batch)?;
            }
            if let Some(expiry) = expiry {
                batch.retain(|held| match &held.stored {
                    Some(stored) => !expiry.has_passed(&held.found().key(), stored),
                    None => true,
                });
            }
            let Some(last) = batch.last() else { continue };
            if is_distinct {
                self.skip_same_distinct_values(last.found())?;
            }
            self.remaining -= batch.len();
            self.note_progress(batch.len());
            return Ok(batch);
        }
        self.remaining = 0;
        Ok(Vec::new())
    }

    /// Seeks past every result that has the same DISTINCT values as this one.
    fn skip_same_distinct_values(&mut self, found: Found<'_>) -> Result<()> {
        let side = match self.plan.walk {
            Walk::Forward => Side::After,
            Walk::Backward => Side::Before,
        };
        let cut = self.plan.cut(found, side)?;
        self.seek(&cut)
    }

    /// The next positions of the merge, each once. It stops early once their entities fill a batch.
    async fn candidates(&mut self, want: usize, entities: bool) -> Result<Vec<Held>> {
        let mut batch = Vec::with_capacity(want);
        let mut bytes = 0;
        while batch.len() < want && bytes < BATCH_BYTES {
            let mut needs_fill = false;
            for join in &mut self.joins {
                needs_fill |= join.find_next(self.plan)? == Head::NeedsFill;
            }
            if needs_fill {
                self.fill(want - batch.len(), entities).await?;
                continue;
            }
            let Some(Merged { result, is_from_index }) = self.take_first() else { break };
            if let Some(end) = &self.end
                && end.is_passed_at(&result.position, self.plan.walk)
            {
                self.joins.clear();
                self.known.clear();
                break;
            }
            let key = result.found().key_bytes();
            let previous = batch.last().map(|last: &Held| &last.position).or(self.last.as_ref());
            let is_repeat = previous == Some(&result.position)
                || (self.verifies_entries && self.seen.contains(key));
            if is_repeat {
                continue;
            }
            // The transaction's own write of an entity hides what the index says of it.
            if is_from_index && self.is_pending(key) {
                continue;
            }
            bytes += result.stored.as_ref().map_or(0, |stored| stored.as_bytes().len());
            batch.push(result);
        }
        if let Some(last) = batch.last() {
            self.last = Some(Position::from_slice(&last.position));
        }
        Ok(batch)
    }

    /// Takes the result that comes first in the walk, from a join or from `known`.
    #[inline]
    fn take_first(&mut self) -> Option<Merged> {
        let walk = self.plan.walk;
        let order = |a: &Held, b: &Held| match walk {
            Walk::Forward => a.position.cmp(&b.position),
            Walk::Backward => b.position.cmp(&a.position),
        };
        let heads =
            self.joins.iter().enumerate().filter_map(|(at, join)| Some((at, join.next.as_ref()?)));
        let first_head = heads.min_by(|(_, a), (_, b)| order(a, b));
        if let Some((at, head)) = first_head
            && self.known.front().is_none_or(|known| order(head, known).is_lt())
        {
            let result = self.joins[at].next.take()?;
            return Some(Merged { result, is_from_index: true });
        }
        let result = self.known.pop_front()?;
        Some(Merged { result, is_from_index: false })
    }

    /// Fills every scanner that the merge is waiting for, all at once.
    async fn fill(&mut self, want: usize, entities: bool) -> Result<()> {
        let context = self.context;
        let is_distinct = !self.plan.spec.distinct.is_empty();
        let mut empty = SmallVec::<[(usize, &mut Scanner); 1]>::new();
        for join in &mut self.joins {
            if join.next.is_some() || join.is_done() {
                continue;
            }
            // A scanner that seeks between results would throw most of a full batch away.
            let seeks = is_distinct || join.scanners.len() > 1;
            for scanner in &mut join.scanners {
                if scanner.head() != Head::NeedsFill {
                    continue;
                }
                let size = if seeks {
                    scanner.seeking_batch_size(context.capabilities.read_ahead)
                } else {
                    scanner.sequential_batch_size(want)
                };
                empty.push((size, scanner));
            }
        }
        if let [(want, scanner)] = &mut *empty {
            return scanner.fill(context, *want, entities).await;
        }
        let mut fills = Vec::with_capacity(empty.len());
        for (want, scanner) in empty {
            fills.push(scanner.fill(context, want, entities));
        }
        try_join_all(fills).await?;
        Ok(())
    }

    /// Fetches the entities that the scans did not bring along. If those are large, it fetches only
    /// the first ones, and postpones the rest of the batch.
    async fn fetch_entities(&mut self, batch: &mut Vec<Held>) -> Result<()> {
        let lacking = batch.iter().filter(|held| held.stored.is_none());
        let keys: Vec<_> = lacking.map(|held| held.found().key()).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let mut fetched = self.context.get_many(&keys, BATCH_BYTES).await?.into_iter();
        for at in 0..batch.len() {
            if batch[at].stored.is_some() {
                continue;
            }
            let Some(stored) = fetched.next() else {
                self.postponed = batch.split_off(at);
                break;
            };
            batch[at].stored = stored;
        }
        Ok(())
    }

    /// Keeps only the results that are at their entity's first position.
    fn drop_duplicates_and_strays(&mut self, batch: Vec<Held>) -> Result<Vec<Held>> {
        let has_exact_entries = self.context.capabilities.has_exact_entries;
        if self.seen.len() > MAX_BATCH {
            self.seen.clear();
        }
        let mut kept = Vec::with_capacity(batch.len());
        for held in batch {
            let found = held.found();
            if self.seen.contains(found.key_bytes()) {
                continue;
            }
            let stored = match &held.stored {
                Some(stored) => stored,
                None if has_exact_entries => return Err(found.dangling()),
                None => continue,
            };
            let key = found.key();
            let candidate = Candidate::new(self.context, &key, stored)?;
            let is_first = candidate.is_first_at(self.plan, found)?;
            // If entries are exact and the walk is forward, an entry that is not its entity's
            // first comes after the one that is.
            let has_passed_first =
                is_first || (has_exact_entries && self.plan.walk == Walk::Forward);
            // With a projection, one entity can give several results.
            if has_passed_first && self.plan.spec.projection.is_empty() {
                self.seen.insert(key);
            }
            if is_first {
                kept.push(held);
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
