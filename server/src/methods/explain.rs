//! A query's plan and cost, in Datastore's words.

use kinstore::Cost;
use kinstore::database::{Database, Direction};
use kinstore::manifest::IndexDefinition;
use prost_types::value::Kind;
use prost_types::{Struct, Value};

use crate::failure::Result;
use crate::proto;
use crate::query::{KEY, Translated};

/// There is none unless the request has options that ask for it.
pub(super) async fn plan(
    db: &Database,
    translated: &Translated,
    options: Option<proto::ExplainOptions>,
) -> Result<Option<proto::PlanSummary>> {
    if options.is_none() {
        return Ok(None);
    }
    let db = translated.confine(db)?;
    let explanation = Box::pin(db.explain(&translated.query)).await?;
    Ok(Some(proto::PlanSummary {
        indexes_used: explanation.indexes().iter().map(describe).collect(),
    }))
}

/// There is a cost if the query was run.
pub(super) fn metrics(
    plan: proto::PlanSummary,
    cost: Option<Cost>,
    results: u64,
    reads: u64,
) -> proto::ExplainMetrics {
    let stats = |cost: Cost| proto::ExecutionStats {
        results_returned: results.cast_signed(),
        read_operations: reads.cast_signed(),
        execution_duration: cost.time.try_into().ok(),
        debug_stats: Some(object([
            ("index_entries_scanned", text(cost.entries_read)),
            ("documents_scanned", text(cost.gets)),
            // Nothing is billed.
            ("billing_details", Value { kind: Some(Kind::StructValue(Struct::default())) }),
        ])),
    };
    proto::ExplainMetrics { plan_summary: Some(plan), execution_stats: cost.map(stats) }
}

/// Every index ends in the key, which Datastore calls `__name__` here.
fn describe(index: &IndexDefinition) -> Struct {
    let mut columns = Vec::from_iter(index.properties.iter().map(|column| {
        let name = if column.name == KEY { "__name__" } else { &column.name };
        format!("{name} {}", if column.direction == Direction::Descending { "DESC" } else { "ASC" })
    }));
    if index.properties.iter().all(|column| column.name != KEY) {
        columns.push("__name__ ASC".to_owned());
    }
    let scope = if index.ancestor { "Includes ancestors" } else { "Collection group" };
    object([
        ("query_scope", text(scope)),
        ("properties", text(format!("({})", columns.join(", ")))),
    ])
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
}

fn text(value: impl ToString) -> Value {
    Value { kind: Some(Kind::StringValue(value.to_string())) }
}
