//! What a watched query gives, as bytes that each of its watchers can decode.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use xxhash_rust::xxh3::Xxh3;

use crate::database::handle::Database;
use crate::database::query::summary::Wanted;
use crate::database::query::{AnyQuery, Output, group_of};
use crate::exec::{Context, Found, Held, Run};
use crate::planning::{Plan, Spec, Walk};
use crate::values::{IndexDefinition, Result, Window};

/// What is wanted of a query.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Entities,
    /// Keys, and any projected values.
    Entries,
    Count,
}

pub(super) struct Answer {
    /// With the indexes, it gives the plan that found the results.
    spec: Arc<Spec>,
    indexes: Arc<[IndexDefinition]>,
    /// There are none if they were only counted.
    results: Vec<Held>,
    pub(super) count: u64,
    /// A hash of all that a watcher is shown.
    pub(super) digest: u128,
    /// When the first of the entities that it rests on expires, in microseconds.
    pub(super) expires_at: Option<i64>,
}

impl Answer {
    pub(super) fn decode<T>(&self, output: Output<T>) -> Result<Vec<T>> {
        let plan = Plan::new(&self.spec, &self.indexes, Walk::Forward)?;
        self.results.iter().map(|result| (output.decode)(&plan, result.found())).collect()
    }
}

impl Database {
    pub(super) async fn answer(&self, query: &AnyQuery, question: Question) -> Result<Answer> {
        let read = async |context: &mut Context<'_>| {
            self.answer_in(context, &query.window, question).await
        };
        self.run_query(query, "watch", Walk::Forward, read).await
    }

    async fn answer_in(
        &self,
        context: &mut Context<'_>,
        window: &Window,
        question: Question,
    ) -> Result<Answer> {
        let soonest = Arc::new(AtomicI64::new(i64::MAX));
        if let Some(expiry) = &mut context.expiry {
            expiry.soonest = Some(soonest.clone());
        }
        let mut hasher = Xxh3::new();
        let mut results = Vec::new();
        let count = if question == Question::Count {
            let wanted = Wanted { count: true, ..Wanted::default() };
            self.summarize_in(context, window, &wanted).await?.count
        } else {
            let plan = context.plan(Walk::Forward)?;
            let mut run = Run::over(context, &plan, window).await?;
            results = run.collect(question == Question::Entities).await?;
            for result in &results {
                hash_result(context, &plan, question, result.found(), &mut hasher)?;
            }
            context.tally.add_results(results.len() as u64);
            results.len() as u64
        };
        hasher.update(&count.to_le_bytes());
        Ok(Answer {
            spec: context.spec.clone(),
            indexes: context.indexes.clone(),
            results,
            count,
            digest: hasher.digest128(),
            expires_at: Some(soonest.load(Ordering::Relaxed)).filter(|time| *time < i64::MAX),
        })
    }
}

fn hash_result(
    context: &Context<'_>,
    plan: &Plan<'_>,
    question: Question,
    found: Found<'_>,
    hasher: &mut Xxh3,
) -> Result<()> {
    let mut add = |bytes: &[u8]| {
        hasher.update(&bytes.len().to_le_bytes());
        hasher.update(bytes);
    };
    add(found.key().as_bytes());
    if plan.spec.count_by.is_some() {
        let (_, count) = group_of(found)?;
        add(&count.to_le_bytes());
    } else if question == Question::Entries {
        for name in &plan.spec.projection {
            let value = plan.projected(found, name)?;
            add(&[value.get().ty() as u8]);
            add(value.get().payload());
        }
    } else if context.schema.is_some() {
        // An entity keeps its version when it loses a property, which no model has by then.
        add(&found.stored()?.version().0.to_le_bytes());
    } else {
        add(found.stored()?.as_bytes());
    }
    Ok(())
}
