//! One pass over a query's results, a batch at a time.

use foldhash::HashSet;
use smallvec::SmallVec;

use super::evaluate::Candidate;
use super::intervals::SharedIntervals;
use super::join::Join;
use super::known::{self, Lookup};
use super::matcher::Matcher;
use super::merge::{Merge, Merged};
use super::position::{Cut, Side};
use super::scanner::{Head, MAX_BATCH, Scanner};
use super::sieve::Sieve;
use super::{Context, Cursors, Found, Held, Position, Predicate};
use crate::backend::{BATCH_BYTES, ENTITIES_PER_DEADLINE, Row};
use crate::catalogue::{Declaration, Declarations};
use crate::planning::{Plan, Read, Slot, Walk};
use crate::values::{AnyKey, Error, ErrorKind, KEY, Result, Window};

/// The first batch has only this many results, in case the caller stops early.
const FIRST_BATCH: usize = 64;

pub(crate) struct Run<'a, 'q> {
    context: &'a Context<'a>,
    plan: &'a Plan<'q>,
    merge: Merge<'a, 'q>,
    /// Checks each entry against its entity, if entries may be duplicates or strays, or fail a
    /// filter.
    matcher: Option<Box<Matcher<'q>>>,
    /// Takes the place of `matcher` if only simple filters are left to check.
    sieve: Option<Sieve<'q>>,
    /// Candidates that the last batch had no room for. They come before all that the merge has.
    postponed: Vec<Held>,
    /// Results that were found beyond `remaining`. They come before the `postponed` candidates.
    surplus: Vec<Held>,
    /// The last position taken. A result that several branches find comes up several times in a
    /// row, so comparing with this is enough to drop the repeats.
    last: Option<Position>,
    end: Option<Cut>,
    /// The most results that it may still give.
    remaining: usize,
    /// How many candidates have turned out to be results, and how many have not.
    kept: usize,
    dropped: usize,
    /// How many candidates it has read since its deadline was last renewed.
    since_renewal: usize,
    batch_size: usize,
    /// Recent entities whose first position has been passed. This is only a cache: it saves
    /// verifying an entity again for each element of a long list.
    seen: HashSet<AnyKey>,
}

impl<'a, 'q> Run<'a, 'q> {
    /// Starts at the window's first result.
    pub(crate) async fn over(
        context: &'a Context<'a>,
        plan: &'a Plan<'q>,
        window: &Window,
    ) -> Result<Self> {
        let mut run = Self::new(context, plan).await?;
        run.keep_to(window).await?;
        Ok(run)
    }

    /// Moves a new run to a window's first result, and has it stop at the last.
    pub(crate) async fn keep_to(&mut self, window: &Window) -> Result<()> {
        if let Some(start) = &window.start {
            self.merge.seek(&Cursors::new(self.context, self.plan).cut_of(start)?)?;
        }
        if let Some(end) = &window.end {
            self.end = Some(Cursors::new(self.context, self.plan).cut_of(end)?);
        }
        if window.offset > 0 {
            self.remaining = window.offset;
            Box::pin(self.skip_all()).await?;
        }
        self.remaining = window.limit.unwrap_or(usize::MAX);
        Ok(())
    }

    /// Starts at the first result or past a cut, for at most `limit` results.
    pub(crate) async fn from(
        context: &'a Context<'a>,
        plan: &'a Plan<'q>,
        start: Option<&Cut>,
        limit: usize,
    ) -> Result<Self> {
        let mut run = Self::new(context, plan).await?;
        if let Some(start) = start {
            run.merge.seek(start)?;
        }
        run.remaining = limit;
        Ok(run)
    }

    /// It gives no results until it has been [given a window](Self::keep_to).
    pub(crate) async fn new(context: &'a Context<'a>, plan: &'a Plan<'q>) -> Result<Self> {
        let declarations = context.declarations();
        let (joins, lookups) = open_branches(context, declarations, plan)?;
        let has_false_entries = !context.capabilities.has_exact_entries
            || may_repeat(plan, declarations)
            || may_meet_null_lists(plan, declarations);
        let verifies_entries = has_false_entries || plan.has_filters();
        let has_known = !lookups.is_empty() || !context.pending.is_empty();
        let mut merge = Merge::new(context, plan, joins);
        let mut matcher = None;
        if verifies_entries || has_known {
            matcher = Some(Box::new(Matcher::new(context, plan)?));
        }
        if has_known && let Some(matcher) = &matcher {
            for result in Box::pin(known::results(context, plan, matcher, lookups)).await? {
                merge.add_known(result);
            }
        }
        let mut sieve = None;
        if let Some(matcher) = &matcher
            && plan.has_filters()
            && !has_false_entries
        {
            sieve = Sieve::new(plan, matcher, declarations);
        }
        Ok(Self {
            context,
            plan,
            merge,
            matcher: matcher.filter(|_| verifies_entries && sieve.is_none()),
            sieve,
            postponed: Vec::new(),
            surplus: Vec::new(),
            last: None,
            end: None,
            remaining: 0,
            kept: 0,
            dropped: 0,
            since_renewal: 0,
            batch_size: FIRST_BATCH,
            seen: HashSet::default(),
        })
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
        let context = self.context;
        while self.remaining > 0 {
            let most = self.remaining;
            let Some(scanner) = self.single_scanner() else { break };
            if scanner.head() != Head::NeedsFill {
                break;
            }
            let skipped = scanner.skip(context, most).await?;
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
        let plan = self.plan;
        let context = self.context;
        let wanted = self.remaining;
        if wanted > 0
            && let Some(scanner) = self.single_scanner()
        {
            // With nothing to merge or verify, rows are visited in the scanner's buffer, uncopied.
            if scanner.head() == Head::NeedsFill {
                scanner.fill(context, wanted, entities).await?;
            }
            let mut visited = 0;
            while visited < wanted
                && let Some(Row { entry: position, stored }) =
                    scanner.take_if(|row| !entities || row.stored.is_some())
            {
                let key_at = plan.key_at(0, position)?;
                visit(Found { position, key_at, branch: 0, stored })?;
                visited += 1;
            }
            let is_buffer_empty = !matches!(scanner.head(), Head::Ready(_));
            let is_done = scanner.head() == Head::Done;
            self.remaining -= visited;
            self.note_progress(visited);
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

    /// The scanner whose rows are the results, if there is nothing to merge in or filter out.
    #[inline]
    fn single_scanner(&mut self) -> Option<&mut Scanner> {
        let Context { pending, spec, .. } = self.context;
        let merges =
            self.plan.branches.len() != 1 || !self.postponed.is_empty() || !pending.is_empty();
        let filters = self.tests_entities() || self.end.is_some() || !spec.distinct.is_empty();
        if merges || filters || !self.plan.position_is_suffix(0) {
            return None;
        }
        self.merge.only_scanner()
    }

    /// Whether a candidate's entity is needed to tell if the candidate is a result.
    fn tests_entities(&self) -> bool {
        self.matcher.is_some()
            || self.sieve.is_some()
            || self.context.expiry.is_some()
            || self.context.predicate.is_some()
    }

    /// The next results. An empty batch means the end.
    async fn batch(&mut self, entities: bool) -> Result<Vec<Held>> {
        let mut results = std::mem::take(&mut self.surplus);
        if results.is_empty() && self.remaining > 0 {
            results = self.find_results(entities || self.tests_entities()).await?;
        }
        if results.len() > self.remaining {
            self.surplus = results.split_off(self.remaining);
        }
        self.remaining = if results.is_empty() { 0 } else { self.remaining - results.len() };
        Ok(results)
    }

    /// Takes batches of candidates until some of them are results, or none is left.
    async fn find_results(&mut self, entities: bool) -> Result<Vec<Held>> {
        let is_distinct = !self.plan.spec.distinct.is_empty();
        loop {
            let mut batch = std::mem::take(&mut self.postponed);
            if batch.is_empty() {
                let want = self.candidates_needed().min(self.batch_size);
                batch = self.candidates(if is_distinct { 1 } else { want }, entities).await?;
            }
            if batch.is_empty() {
                return Ok(batch);
            }
            if entities {
                self.fetch_entities(&mut batch).await?;
            }
            self.batch_size = MAX_BATCH;
            let candidates = batch.len();
            self.note_progress(candidates);
            let batch = self.drop_duplicates_and_strays(batch)?;
            let batch = self.drop_expired_and_unwanted(batch)?;
            self.kept += batch.len();
            self.dropped += candidates - batch.len();
            let Some(last) = batch.last() else { continue };
            if is_distinct {
                self.skip_same_distinct_values(last.found())?;
            }
            return Ok(batch);
        }
    }

    /// How many more candidates should give the results that remain, going by those so far. It is
    /// at most twice as many as have been dropped, so a rare match takes few round trips and wastes
    /// little.
    fn candidates_needed(&self) -> usize {
        let likely_drops = self.remaining.saturating_mul(self.dropped) / self.kept.max(1);
        self.remaining.saturating_add(likely_drops.min(2 * self.dropped))
    }

    fn drop_expired_and_unwanted(&self, mut batch: Vec<Held>) -> Result<Vec<Held>> {
        if let Some(expiry) = &self.context.expiry {
            batch.retain(|held| match &held.stored {
                Some(stored) => !expiry.has_passed(&held.found().key(), stored),
                None => true,
            });
        }
        if self.sieve.is_none() && self.context.predicate.is_none() {
            return Ok(batch);
        }
        let mut kept = Vec::new();
        for held in batch {
            if self.is_wanted(held.found())? {
                kept.push(held);
            }
        }
        Ok(kept)
    }

    fn is_wanted(&self, found: Found<'_>) -> Result<bool> {
        if let Some(sieve) = &self.sieve {
            let record = found.stored()?.into_record();
            let passes = sieve.passes(record).map_err(|error| error.with_key(&found.key()))?;
            if !passes {
                return Ok(false);
            }
        }
        match &self.context.predicate {
            Some(Predicate(test)) => test(found),
            None => Ok(true),
        }
    }

    /// Seeks past every result that has the same DISTINCT values as this one.
    fn skip_same_distinct_values(&mut self, found: Found<'_>) -> Result<()> {
        let side = match self.plan.walk {
            Walk::Forward => Side::After,
            Walk::Backward => Side::Before,
        };
        let cut = self.plan.cut(found, side)?;
        self.merge.seek(&cut)
    }

    /// The next positions of the merge, each once. It stops early once their entities fill a batch.
    async fn candidates(&mut self, want: usize, entities: bool) -> Result<Vec<Held>> {
        let mut batch = Vec::with_capacity(want);
        let mut bytes = 0;
        while batch.len() < want && bytes < BATCH_BYTES {
            let Merged { result, join, .. } = match self.merge.next()? {
                Head::Ready(merged) => merged,
                Head::NeedsFill => {
                    self.merge.fill(want - batch.len(), entities).await?;
                    continue;
                }
                Head::Done => break,
            };
            if let Some(end) = &self.end
                && end.is_passed_at(&result.position, self.plan.walk)
            {
                self.merge.end();
                break;
            }
            let key = result.found().key_bytes();
            let previous = batch.last().map(|last: &Held| &last.position).or(self.last.as_ref());
            let is_repeat = previous == Some(&result.position)
                || (self.matcher.is_some() && self.seen.contains(key));
            if is_repeat {
                continue;
            }
            // The transaction's own write of an entity hides what the index says of it.
            if join.is_some() && self.context.is_pending(key) {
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
            if stored.is_none() && self.context.may_race {
                let conflict =
                    Error::new(ErrorKind::Conflict, "it was written during the transaction");
                return Err(conflict.with_key(&batch[at].found().key()));
            }
            batch[at].stored = stored;
        }
        Ok(())
    }

    /// Keeps only the candidates that are at their entity's first position. An entity that fails a
    /// filter has no position.
    fn drop_duplicates_and_strays(&mut self, batch: Vec<Held>) -> Result<Vec<Held>> {
        let Some(matcher) = &self.matcher else { return Ok(batch) };
        let has_exact_entries = self.context.capabilities.has_exact_entries;
        // If so, an entry that is not its entity's first comes after the one that is.
        let meets_first_entry_first = has_exact_entries
            && self.plan.walk == Walk::Forward
            && !self.plan.has_filters()
            && !may_meet_null_lists(self.plan, self.context.declarations());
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
            let candidate = Candidate::new(self.context, self.plan, matcher, &key, stored)?;
            let is_first = candidate.is_first_at(found)?;
            let has_passed_first = is_first || meets_first_entry_first;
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

/// The joins that read a plan's indexes, and the entities that it fetches by key instead.
fn open_branches(
    context: &Context<'_>,
    declarations: Declarations<'_>,
    plan: &Plan<'_>,
) -> Result<(SmallVec<[Join; 1]>, Vec<Lookup>)> {
    let mut joins = SmallVec::new();
    let mut lookups = Vec::new();
    let mut shared = SharedIntervals::default();
    for (number, branch) in plan.branches.iter().enumerate() {
        if branch.terms.impossible {
            continue;
        }
        if let Some(key) = branch.terms.key() {
            lookups.push(Lookup { branch: number, key: key.get().key()? });
        } else if let Some(kind) = &plan.spec.kind {
            if let Some(join) = Join::new(context, declarations, plan, number, &mut shared)? {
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
                if let Some(join) = Join::new(context, declarations, plan, number, &mut shared)? {
                    joins.push(join);
                }
            }
        }
    }
    Ok((joins, lookups))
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

/// Whether it sorts by or projects a list for which NDB may have stored null. An index has an entry
/// for that null, although an empty list has no position.
fn may_meet_null_lists(plan: &Plan<'_>, declarations: Declarations<'_>) -> bool {
    let is_list = |name| declarations.get(name).is_some_and(Declaration::reads_null_as_empty);
    let mut columns = plan.branches.iter().flat_map(|branch| branch.columns());
    declarations.kind.is_some_and(|kind| kind.has_datastore_forms)
        && columns.any(|sort| is_list(sort.name))
}
