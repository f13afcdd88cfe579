//! The results that need no index: entities that a branch names by key, and a transaction's own
//! writes.

use super::evaluate::Candidate;
use super::matcher::Matcher;
use super::{Context, Held};
use crate::backend::BATCH_BYTES;
use crate::planning::Plan;
use crate::values::{AnyKey, Result};

/// An entity that a branch fetches by key instead of finding it in an index.
pub(super) struct Lookup {
    pub(super) branch: usize,
    pub(super) key: AnyKey,
}

/// The results of the lookups and of the transaction's own writes, in no order.
pub(super) async fn results<'q>(
    context: &Context<'_>,
    plan: &Plan<'q>,
    matcher: &Matcher<'q>,
    mut lookups: Vec<Lookup>,
) -> Result<Vec<Held>> {
    lookups.retain(|lookup| !context.is_pending(lookup.key.as_bytes()));
    lookups.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let by_key: Vec<_> = lookups.chunk_by(|a, b| a.key == b.key).collect();
    let keys: Vec<_> = by_key.iter().map(|same| same[0].key.clone()).collect();

    let mut results: Vec<Held> = Vec::new();
    let mut done = 0;
    while done < keys.len() {
        let fetched = context.get_many(&keys[done..], BATCH_BYTES).await?;
        // Only one batch of entities is kept. The others are fetched again when their turn comes.
        for result in &mut results {
            result.stored = None;
        }
        for (same, stored) in by_key[done..].iter().zip(&fetched) {
            let Some(stored) = stored else { continue };
            let candidate = Candidate::new(context, plan, matcher, &same[0].key, stored)?;
            for lookup in *same {
                results.extend(candidate.results(lookup.branch)?);
            }
        }
        done += fetched.len().max(1);
    }
    for (key, stored) in &context.pending {
        let Some(stored) = stored else { continue };
        let candidate = Candidate::new(context, plan, matcher, key, stored)?;
        for branch in candidate.possible_branches()? {
            results.extend(candidate.results(branch)?);
        }
    }
    Ok(results)
}
