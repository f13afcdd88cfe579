//! Watches: a query's results now, and again whenever they change.
//!
//! A watch has no task of its own, and nothing is queued. Whoever polls its stream runs the query,
//! if a write, an expiry or the poll interval has outdated the last answer. [Equal watches](shared)
//! share a run.

mod answer;
mod shared;

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};

use self::answer::{Answer, Question};
pub(crate) use self::shared::Watches;
use super::{AnyQuery, Output, QueryResult};
use crate::database::handle::Database;
use crate::values::Result;

impl Database {
    /// A query's results now, and again whenever they change. See
    /// [`Query::watch`](crate::Query::watch).
    pub fn watch(&self, query: &AnyQuery) -> BoxStream<'static, Result<Vec<QueryResult>>> {
        self.watch_as(query.clone(), query.output())
    }

    /// How many results a query has now, and again whenever that changes.
    pub fn watch_count(&self, query: &AnyQuery) -> BoxStream<'static, Result<u64>> {
        self.answers(query.clone(), Question::Count).map_ok(|answer| answer.count).boxed()
    }

    pub(crate) fn watch_as<T: Send + 'static>(
        &self,
        query: AnyQuery,
        output: Output<T>,
    ) -> BoxStream<'static, Result<Vec<T>>> {
        let question = if output.needs_entity { Question::Entities } else { Question::Entries };
        self.answers(query, question).map(move |answer| answer?.decode(output)).boxed()
    }

    /// Each answer differs from the one before. An error ends them.
    fn answers(
        &self,
        query: AnyQuery,
        question: Question,
    ) -> BoxStream<'static, Result<Arc<Answer>>> {
        let db = self.clone();
        let answers = try_stream! {
            let watch = db.shared_watch(query, question)?;
            let mut round = watch.current().await?;
            let mut shown = None;
            loop {
                if shown != Some(round.answer.digest) {
                    shown = Some(round.answer.digest);
                    yield round.answer.clone();
                }
                round = watch.after(round).await?;
            }
        };
        answers.boxed()
    }
}
