//! What a store counts and times. `docs/observing.md` lists the metrics.

use std::collections::BTreeSet;
use std::time::Instant;

use parking_lot::Mutex;

use super::store::Store;
use crate::backend::{Counter, Histogram};
use crate::write::Mutation;

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Get,
    Query,
    Write,
    Transaction,
}

pub(crate) struct Metrics {
    /// In the order of [`Operation`].
    operations: [OperationMetrics; 4],
    pub(super) conflicts: Counter,
    pub(super) entries_read: Counter,
    pub(super) results: Counter,
    commit_entities: Histogram,
    commit_bytes: Histogram,
    /// The kind and the name of each subscription whose gauges were last set.
    pub(crate) subscriptions: Mutex<BTreeSet<(String, String)>>,
}

struct OperationMetrics {
    succeeded: Counter,
    failed: Counter,
    seconds: Histogram,
}

impl Metrics {
    /// There are none unless something records them.
    pub(super) fn register() -> Option<Box<Self>> {
        let commit_entities = Histogram::new("kinstore_commit_entities", &[]);
        if !commit_entities.is_recorded() {
            return None;
        }
        let operations = ["get", "query", "write", "transaction"].map(|operation| {
            let counter = |outcome| {
                Counter::new(
                    "kinstore_operations_total",
                    &[("operation", operation), ("outcome", outcome)],
                )
            };
            let seconds = Histogram::new("kinstore_operation_seconds", &[("operation", operation)]);
            OperationMetrics { succeeded: counter("ok"), failed: counter("error"), seconds }
        });
        Some(Box::new(Self {
            operations,
            conflicts: Counter::new("kinstore_conflicts_total", &[]),
            entries_read: Counter::new("kinstore_query_entries_read_total", &[]),
            results: Counter::new("kinstore_query_results_total", &[]),
            commit_entities,
            commit_bytes: Histogram::new("kinstore_commit_bytes", &[]),
            subscriptions: Mutex::default(),
        }))
    }

    pub(super) fn note_operation(&self, operation: Operation, seconds: f64, has_succeeded: bool) {
        let metrics = &self.operations[operation as usize];
        let counter = if has_succeeded { &metrics.succeeded } else { &metrics.failed };
        counter.add(1);
        metrics.seconds.record(seconds);
    }
}

/// Notes an operation when it is dropped: as failed, unless it has been told otherwise.
pub(crate) struct Timer<'a> {
    metrics: &'a Metrics,
    operation: Operation,
    started: Instant,
    has_succeeded: bool,
}

impl Timer<'_> {
    #[inline]
    pub(crate) fn succeeded(timer: Option<Self>) {
        if let Some(mut timer) = timer {
            timer.has_succeeded = true;
        }
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.metrics.note_operation(
            self.operation,
            self.started.elapsed().as_secs_f64(),
            self.has_succeeded,
        );
    }
}

impl Store {
    /// There is none without metrics, so that the clock is not read.
    #[inline]
    pub(crate) fn timer(&self, operation: Operation) -> Option<Timer<'_>> {
        let metrics = self.metrics.as_deref()?;
        Some(Timer { metrics, operation, started: Instant::now(), has_succeeded: false })
    }

    /// Notes the size of what is handed to the backend at once.
    pub(super) fn note_commit(&self, mutations: &[Mutation]) {
        if let Some(metrics) = &self.metrics
            && !mutations.is_empty()
        {
            let bytes: usize = mutations.iter().map(Mutation::size).sum();
            metrics.commit_entities.record(mutations.len() as f64);
            metrics.commit_bytes.record(bytes as f64);
        }
    }

    pub(super) fn note_conflict(&self) {
        if let Some(metrics) = &self.metrics {
            metrics.conflicts.add(1);
        }
    }
}
