//! Counting a query's results, and adding up their properties.

use tracing::Instrument;

use super::AnyQuery;

use crate::database::handle::Database;
use crate::database::restarts::Restarts;
use crate::exec::{Context, Found, Run};
use crate::index::Leaves;
use crate::planning::Walk;
use crate::values::{Encoded, Error, Result, Type, Value, Window};

impl Database {
    /// How many results a query has. It reads an index entry for each; a limit bounds that.
    pub async fn count(&self, query: &AnyQuery) -> Result<u64> {
        let (count, _) = self.totals(query, &[]).await?;
        Ok(count)
    }

    /// Adds up one property over the results.
    pub(crate) async fn total(&self, query: &AnyQuery, name: &str) -> Result<Total> {
        let (_, mut totals) = self.totals(query, &[name]).await?;
        Ok(totals.pop().unwrap_or_default())
    }

    /// Counts the results and adds up these properties, in one pass.
    pub(super) async fn totals(
        &self,
        query: &AnyQuery,
        names: &[&str],
    ) -> Result<(u64, Vec<Total>)> {
        let pass = async {
            let mut restarts = Restarts::default();
            loop {
                let context = self.prepare(query, Walk::Forward, Some(&mut restarts)).await?;
                let outcome = add_up(&context, &query.window, names).await;
                if !restarts.is_due(&outcome, context.deadline) {
                    return outcome;
                }
            }
        };
        pass.instrument(query.span("aggregate")).await
    }
}

async fn add_up(context: &Context, window: &Window, names: &[&str]) -> Result<(u64, Vec<Total>)> {
    let plan = context.plan(Walk::Forward)?;
    let mut run = Run::over(context, &plan, window).await?;
    if names.is_empty() {
        return Ok((run.skip_all().await?, Vec::new()));
    }
    let readings: Vec<_> =
        names.iter().map(|name| context.declarations().reading_of_all(name)).collect();
    let mut count = 0;
    let mut totals = vec![Total::default(); names.len()];
    // A projected list has a result for each element, and each would read the whole list.
    let needs_entity = names.iter().any(|name| !plan.spec.projects(name));
    let add = |found: Found<'_>| {
        count += 1;
        let mut leaves = None;
        if needs_entity {
            leaves = Some(Leaves::of(found.stored()?.into_record())?);
        }
        for ((name, reading), total) in names.iter().zip(&readings).zip(&mut totals) {
            if plan.spec.projects(name) {
                total.add(plan.projected(found, name)?.get())?;
            } else if let Some(leaves) = &leaves {
                for value in leaves.values(name, reading) {
                    total.add(value?)?;
                }
            }
        }
        Ok(())
    };
    run.visit_all(needs_entity, add).await?;
    Ok((count, totals))
}

/// The numbers among a property's values, added up. Integers are added exactly.
#[derive(Clone, Debug, Default)]
pub struct Total {
    count: u64,
    integers: i128,
    floats: Option<f64>,
}

impl Total {
    fn add(&mut self, value: Encoded<'_>) -> Result<()> {
        match value.ty() {
            Type::Integer => self.integers += i128::from(value.number(Type::Integer)?),
            Type::Float => *self.floats.get_or_insert(0.0) += value.float()?,
            _ => return Ok(()),
        }
        self.count += 1;
        Ok(())
    }

    pub(crate) fn integer(&self) -> Result<i64> {
        self.integers.try_into().map_err(|_| Error::invalid("the sum does not fit `i64`"))
    }

    pub(crate) fn float(&self) -> f64 {
        self.integers as f64 + self.floats.unwrap_or(0.0)
    }

    /// An integer if it can be, as in Cloud Datastore.
    pub(crate) fn value(&self) -> Value {
        match self.integer() {
            Ok(sum) if self.floats.is_none() => Value::Integer(sum),
            _ => Value::Float(self.float()),
        }
    }

    pub(crate) fn average(&self) -> Option<f64> {
        (self.count > 0).then(|| self.float() / self.count as f64)
    }
}
