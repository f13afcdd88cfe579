//! Reporting one run of a query: its span, its metrics, and a warning if it is slow or wasteful.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::Empty;
use tracing::{Span, debug_span};

use super::AnyQuery;
use super::shape::Shape;
use crate::database::handle::Database;
use crate::database::metrics::Operation;
use crate::exec::{Origin, Tally};
use crate::planning::{Plan, Walk};

/// A query is wasteful if it reads at least so many entries or entities, and so many for each
/// result.
const WASTEFUL_READS: u64 = 1_000;
const WASTEFUL_RATIO: u64 = 20;
/// In each period a store warns of at most so many queries, and of each only once.
const WARNING_PERIOD: Duration = Duration::from_secs(60);
const MOST_WARNINGS: usize = 10;

/// What a query that reads no index of its kind has in place of their names.
const TOTALS: &str = "the totals of an aggregate";

/// It reports when it is dropped, so a query that is cancelled counts too.
pub(super) struct Observation<'a> {
    db: &'a Database,
    query: &'a AnyQuery,
    operation: &'static str,
    pub(super) walk: Walk,
    pub(super) span: Span,
    pub(super) tally: Tally,
    /// The clock is not read if nothing would hear of the time.
    started: Option<Instant>,
    /// A stream takes as long as its caller does, so it is never slow.
    is_stream: bool,
    has_succeeded: AtomicBool,
}

/// The warnings of the current period.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<WarningPeriod>);

#[derive(Default)]
struct WarningPeriod {
    started: Option<Instant>,
    /// Each query's call site and shape.
    warned: BTreeSet<String>,
    /// How many have been left out since the last warning.
    left_out: u64,
}

impl Warnings {
    /// If this query may be warned of now, it gives how many warnings have been left out before it.
    fn admit(&self, query: String, now: Instant) -> Option<u64> {
        let mut period = self.0.lock();
        if period.started.is_none_or(|started| now - started >= WARNING_PERIOD) {
            period.started = Some(now);
            period.warned.clear();
        }
        if period.warned.len() < MOST_WARNINGS && period.warned.insert(query) {
            return Some(std::mem::take(&mut period.left_out));
        }
        period.left_out += 1;
        None
    }
}

impl<'a> Observation<'a> {
    #[inline]
    pub(super) fn new(
        db: &'a Database,
        query: &'a AnyQuery,
        operation: &'static str,
        walk: Walk,
    ) -> Self {
        let span = debug_span!(
            "query",
            operation,
            kind = query.spec.kind.as_deref(),
            shape = Shape(query).to_string(),
            call_site = %query.call_site,
            indexes = Empty,
            entries_read = Empty,
            gets = Empty,
            results = Empty,
        );
        let is_stream = operation == "stream";
        let is_heard = db.store.metrics.is_some() || tracing::level_enabled!(tracing::Level::WARN);
        let started = is_heard.then(Instant::now);
        let tally = Tally::default();
        Self {
            db,
            query,
            operation,
            walk,
            span,
            tally,
            started,
            is_stream,
            has_succeeded: false.into(),
        }
    }

    #[inline]
    pub(super) fn set_succeeded(&self, has_succeeded: bool) {
        self.has_succeeded.store(has_succeeded, Relaxed);
    }

    fn report(&self, time: Duration) {
        let Self { db, span, tally, .. } = self;
        let store = &db.store;
        if !span.is_disabled() {
            tracing::record_all!(
                span,
                indexes = self.index_names(),
                entries_read = tally.entries(),
                gets = tally.gets(),
                results = tally.results()
            );
        }
        if let Some(metrics) = &store.metrics {
            metrics.note_operation(
                Operation::Query,
                time.as_secs_f64(),
                self.has_succeeded.load(Relaxed),
            );
            metrics.entries_read.add(tally.entries());
            metrics.results.add(tally.results());
        }
        let reads = tally.entries().max(tally.gets());
        let is_wasteful = reads >= WASTEFUL_READS && reads / WASTEFUL_RATIO > tally.results();
        // A total is read for each value that was asked for, even if its count is 0.
        if is_wasteful && tally.origins() != [Origin::Totals] {
            self.warn("a query has read far more than it returned", time);
        } else if !self.is_stream && time >= store.settings.slow_query {
            self.warn("a query was slow", time);
        }
    }

    /// The indexes that the query has read. It plans again, since only a span or a warning wants
    /// them.
    #[cold]
    fn index_names(&self) -> Option<String> {
        let Self { db, query, .. } = self;
        if query.spec.count_by.is_some() {
            return Some(TOTALS.to_owned());
        }
        let kind = query.spec.kind.as_deref().unwrap_or_default();
        let catalogue = db.store.backend.catalogue().ok()?;
        let spec = &*db.spec_of(query, db.schema_of(query), &catalogue).ok()?;
        let indexes = db.store.usable_indexes(kind, &catalogue, db.uses_any_index);
        let names_of = |spec| Some(Plan::new(spec, &indexes, self.walk).ok()?.index_names());
        let origins = self.tally.origins();
        let names = origins.iter().map(|origin| match origin {
            Origin::Results => names_of(spec),
            Origin::Totals => Some(TOTALS.to_owned()),
            Origin::FirstOf(sorted) => names_of(sorted),
        });
        Some(names.collect::<Option<Vec<_>>>()?.join("; "))
    }

    #[cold]
    fn warn(&self, problem: &str, time: Duration) {
        if !tracing::enabled!(tracing::Level::WARN) {
            return;
        }
        let shape = Shape(self.query).to_string();
        let call_site = self.query.call_site;
        let admitted = self.db.store.warnings.admit(format!("{call_site} {shape}"), Instant::now());
        let Some(warnings_left_out) = admitted else { return };
        tracing::warn!(
            operation = self.operation,
            shape,
            %call_site,
            indexes = self.index_names(),
            entries_read = self.tally.entries(),
            gets = self.tally.gets(),
            results = self.tally.results(),
            ?time,
            warnings_left_out,
            "{problem}"
        );
    }
}

impl Drop for Observation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(started) = self.started {
            self.report(started.elapsed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_bounded_in_each_period_and_count_what_was_left_out() {
        let warnings = Warnings::default();
        let start = Instant::now();
        let admitted =
            (0..100).filter_map(|number| warnings.admit((number / 2).to_string(), start));
        assert_eq!(admitted.count(), MOST_WARNINGS);
        assert_eq!(warnings.admit("0".into(), start + WARNING_PERIOD), Some(81));
    }
}
