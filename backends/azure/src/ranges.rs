//! Checking, at a commit, the ranges that queries without an ancestor have scanned.
//!
//! The entities that such a query read are [guarded](crate::reads) like any others. What is left is
//! a *phantom*: an entity that has come into a range since. Its index row is written before it
//! commits, so scanning the range again finds that row.
//!
//! The scans take several requests, and must all hold at one instant. Every batch of index rows
//! writes its shard's [fence](crate::catalogue). So if the fences are the same after the scans as
//! before, no row was added meanwhile, and at the end the ranges had no row that the scans did not
//! see. The commit takes its place in the serial order at that instant: its marks are in place, and
//! it checks its guards afterwards.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use kinstore_core::Result;
use kinstore_core::backend::{Catalogue, IndexClass, IndexRef, Rows, Scan};
use kinstore_core::manifest::Direction;

use crate::entity::Undecided;
use crate::names;
use crate::prepare::PreparedMutation;
use crate::rules::Rule;
use crate::store::{Store, nothing_changed};

/// How many times the ranges are scanned again, while other writers of their kinds get in between.
const ROUNDS: usize = 8;
/// The most rows that one of those scans asks for.
const PAGE: usize = 1_000;

/// What a transaction's queries without an ancestor have scanned.
#[derive(Clone)]
pub(crate) struct Ranges {
    /// The catalogue that the transaction began with.
    catalogue: Arc<Catalogue>,
    /// The kind of each query. `None` is a query of every kind.
    kinds: BTreeSet<Option<String>>,
    scanned: Vec<Arc<Scanned>>,
}

struct Scanned {
    index: IndexRef,
    direction: Direction,
    range: Range<Vec<u8>>,
    /// The entries that the range had, in order.
    entries: Vec<Vec<u8>>,
}

/// A shard's partition, and the generation that its fence should be at.
type Shard = (String, u32);

impl Ranges {
    pub(crate) fn new(catalogue: Arc<Catalogue>) -> Self {
        Self { catalogue, kinds: BTreeSet::new(), scanned: Vec::new() }
    }

    pub(crate) fn add_kind(&mut self, kind: Option<&str>) {
        self.kinds.insert(kind.map(str::to_owned));
    }

    pub(crate) fn add(&mut self, scan: &Scan<'_>, rows: &Rows) {
        let shared = &scan.start[..scan.shared];
        self.scanned.push(Arc::new(Scanned {
            index: scan.index,
            direction: scan.direction,
            range: scan.covered(rows),
            entries: rows.iter().map(|row| [shared, row.entry].concat()).collect(),
        }));
    }

    /// The scanned ranges, and each index that the queried kinds have gained in `catalogue`, which
    /// counts as found empty.
    fn to_check(&self, catalogue: &Catalogue) -> Vec<Arc<Scanned>> {
        let mut all = self.scanned.clone();
        let kinds = self.kinds.iter().map(Option::as_deref);
        for index in kinds.flat_map(|kind| catalogue.indexes_since(&self.catalogue, kind)) {
            if index.class != IndexClass::Ancestor {
                let whole = Scan::first(index, &[]);
                let range = whole.covered(&Rows::default());
                let direction = whole.direction;
                all.push(Arc::new(Scanned { index, direction, range, entries: Vec::new() }));
            }
        }
        all
    }
}

impl Store {
    /// Whether, at some instant during this call, the ranges had no new rows but those of
    /// `prepared`.
    pub(crate) async fn have_no_phantoms(
        &self,
        ranges: &Ranges,
        prepared: &[&PreparedMutation],
    ) -> Result<bool> {
        let ahead = prepared.iter().flat_map(|mutation| &mutation.ahead);
        let own_rows: BTreeSet<_> = ahead.map(|row| names::without_stamp(&row.key)).collect();
        for _ in 0..ROUNDS {
            let catalogue = self.catalogue();
            if catalogue.has_dropped_since(&ranges.catalogue) {
                return Ok(false);
            }
            let scanned = ranges.to_check(&catalogue);
            let shards = self.shards_of(&scanned, &catalogue);

            let before = self.fences(&shards).await?;
            let scans = scanned.iter().map(|scanned| self.has_new_row(scanned, &own_rows));
            let has_phantom = try_join_all(scans).await?.contains(&true);
            if has_phantom && Rule::ValidateRanges.holds() {
                return Ok(false);
            }
            let (after, latest) = try_join(self.fences(&shards), self.reload_catalogue()).await?;
            if before == after && !after.contains(&None) && latest.epoch() == catalogue.epoch() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn shards_of(&self, scanned: &[Arc<Scanned>], catalogue: &Catalogue) -> BTreeSet<Shard> {
        let mut shards = BTreeSet::new();
        for (kind, _) in scanned.iter().filter_map(|scanned| catalogue.index(scanned.index.id)) {
            let Some(keys) = catalogue.keys_of(kind) else { continue };
            for shard in 0..self.layout.shards {
                shards.insert((names::shard(keys, shard), catalogue.generation(kind)));
            }
        }
        shards
    }

    /// The ETag of each shard's fence. There is none if the fence is at another generation.
    async fn fences(&self, shards: &BTreeSet<Shard>) -> Result<Vec<Option<String>>> {
        try_join_all(shards.iter().map(|shard| self.fence(shard))).await
    }

    async fn fence(&self, (partition, generation): &Shard) -> Result<Option<String>> {
        let row = self.get(partition, &names::fence(*generation)).await?;
        if row.is_none() {
            // Either nobody has raised it this far yet, or the catalogue is stale.
            self.raise_fence(partition.clone(), *generation).await.map_err(nothing_changed)?;
        }
        Ok(row.map(|row| row.etag))
    }

    async fn has_new_row(&self, scanned: &Scanned, own_rows: &BTreeSet<&str>) -> Result<bool> {
        let Scanned { index, direction, range, entries } = scanned;
        let prefix = names::entries(*index, *direction);
        let is_known = |entry: &[u8]| {
            entries.binary_search_by(|known| known.as_slice().cmp(entry)).is_ok()
                || own_rows.contains(names::row(&prefix, entry, None).key.as_str())
        };
        let limit = PAGE.min(entries.len() + own_rows.len() + 1);
        let mut start = range.start.clone();
        while start < range.end {
            let scan = Scan {
                direction: *direction,
                end: &range.end,
                limit,
                ..Scan::first(*index, &start)
            };
            let rows = self.scan_index(scan, Undecided::Ignore).await?;
            if !rows.iter().all(|row| is_known(row.entry)) {
                return Ok(true);
            }
            start = scan.covered(&rows).end;
        }
        Ok(false)
    }
}
