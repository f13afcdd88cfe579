//! Merges the results of a query's branches into the order of their positions.
//!
//! A heap holds each join's next result, so a result costs the logarithm of the number of branches.
//! The joins share one batch between them, so a page reads its branches plus its results, and never
//! their product.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use futures_util::future::try_join_all;
use smallvec::SmallVec;

use super::join::Join;
use super::position::Cut;
use super::scanner::{Head, MAX_BATCH, MAX_PARALLEL, Scanner};
use super::{Context, Held};
use crate::planning::{Plan, Walk};
use crate::values::Result;

/// With more joins than this, most rows that are read are not returned, so scans leave out the
/// entities.
const FEW_JOINS: usize = 4;
/// About the most entries that all the joins buffer together.
const MAX_BUFFERED: usize = 32 * MAX_BATCH;

pub(super) struct Merge<'a, 'q> {
    context: &'a Context<'a>,
    plan: &'a Plan<'q>,
    joins: SmallVec<[Join; 1]>,
    heads: BinaryHeap<Merged>,
    /// The joins that may have more results, and have none among the heads.
    behind: SmallVec<[usize; 1]>,
}

/// A result, and where it came from.
pub(super) struct Merged {
    pub(super) result: Held,
    /// There is none for a result that was known without an index.
    pub(super) join: Option<usize>,
    walk: Walk,
}

impl<'a, 'q> Merge<'a, 'q> {
    pub(super) fn new(
        context: &'a Context<'a>,
        plan: &'a Plan<'q>,
        joins: SmallVec<[Join; 1]>,
    ) -> Self {
        let behind = (0..joins.len()).collect();
        Self { context, plan, joins, heads: BinaryHeap::new(), behind }
    }

    /// Adds a result that needs no index: one found by key, or a transaction's own write.
    pub(super) fn add_known(&mut self, result: Held) {
        self.heads.push(Merged { result, join: None, walk: self.plan.walk });
    }

    /// The one scanner whose rows are all that is left to merge, if there is one.
    #[inline]
    pub(super) fn only_scanner(&mut self) -> Option<&mut Scanner> {
        let [join] = &mut *self.joins else { return None };
        let [scanner] = &mut *join.scanners else { return None };
        self.heads.is_empty().then_some(scanner)
    }

    /// Skips what the walk meets before `cut`.
    pub(super) fn seek(&mut self, cut: &Cut) -> Result<()> {
        let walk = self.plan.walk;
        while self.heads.peek().is_some_and(|head| !cut.is_passed_at(&head.result.position, walk)) {
            self.pop();
        }
        for join in &self.behind {
            self.joins[*join].seek(self.plan, cut)?;
        }
        Ok(())
    }

    /// Gives no more results.
    pub(super) fn end(&mut self) {
        self.joins.clear();
        self.heads.clear();
        self.behind.clear();
    }

    /// The next result, unless some join must be [filled](Self::fill) first.
    #[inline]
    pub(super) fn next(&mut self) -> Result<Head<Merged>> {
        let mut at = 0;
        while let Some(&join) = self.behind.get(at) {
            match self.joins[join].next(self.plan)? {
                Head::NeedsFill => {
                    at += 1;
                    continue;
                }
                Head::Ready(result) => {
                    let merged = Merged { result, join: Some(join), walk: self.plan.walk };
                    if self.heads.is_empty() && self.behind.len() == 1 {
                        return Ok(Head::Ready(merged));
                    }
                    self.heads.push(merged);
                }
                Head::Done => {}
            }
            self.behind.swap_remove(at);
        }
        if !self.behind.is_empty() {
            return Ok(Head::NeedsFill);
        }
        Ok(self.pop().map_or(Head::Done, Head::Ready))
    }

    fn pop(&mut self) -> Option<Merged> {
        let first = self.heads.pop()?;
        self.behind.extend(first.join);
        Some(first)
    }

    /// Fills the scanners that the merge is waiting for, many at once, so that it can give about
    /// `want` more results.
    pub(super) async fn fill(&mut self, want: usize, entities: bool) -> Result<()> {
        let context = self.context;
        let is_distinct = !self.plan.spec.distinct.is_empty();
        // A zigzag passes over most of its rows, and a shared store would send the entity of each.
        let is_zigzag = |join: &Join| join.scanners.len() > 1;
        let would_waste = context.capabilities.is_shared && self.joins.iter().any(is_zigzag);
        let entities = entities && self.joins.len() <= FEW_JOINS && !would_waste;
        // With twice its share, a join seldom has to ask again.
        let sources = self.heads.len() + self.behind.len();
        let share = want.min(2 * want / sources + 2);
        let most = (MAX_BUFFERED / self.joins.len()).max(share);

        // Each scanner that needs filling, with how many entries it is to read.
        let mut waiting = SmallVec::<[(usize, &mut Scanner); 1]>::new();
        // In ascending order, one iterator can lend out all the joins that are behind.
        self.behind.sort_unstable();
        let mut joins = self.joins.iter_mut();
        let mut passed = 0;
        for &number in &self.behind {
            let Some(join) = joins.nth(number - passed) else { break };
            passed = number + 1;
            // A scanner that seeks between results would throw most of a full batch away.
            let seeks = is_distinct || is_zigzag(join);
            for scanner in &mut join.scanners {
                if scanner.head() != Head::NeedsFill {
                    continue;
                }
                let size = if seeks {
                    scanner.seeking_batch_size(context.capabilities.read_ahead)
                } else {
                    scanner.sequential_batch_size(share)
                };
                waiting.push((size.min(most), scanner));
            }
        }
        if let [(size, scanner)] = &mut *waiting {
            return scanner.fill(context, *size, entities).await;
        }
        for group in waiting.chunks_mut(MAX_PARALLEL) {
            let mut fills = Vec::with_capacity(group.len());
            for (size, scanner) in group {
                fills.push(scanner.fill(context, *size, entities));
            }
            try_join_all(fills).await?;
        }
        Ok(())
    }
}

/// The result that the walk meets first is the greatest, since that is what a heap gives.
impl Ord for Merged {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.result.position.cmp(&other.result.position);
        if self.walk == Walk::Forward { order.reverse() } else { order }
    }
}

impl PartialOrd for Merged {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Merged {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Merged {}
