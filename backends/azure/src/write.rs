//! Writes outside transactions: read the entities, write their index rows ahead, and then write
//! each group's rows in batches that are conditional on the entities' ETags.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kinstore_core::backend::{Mutation, Stored};
use kinstore_core::{Error, ErrorKind, Result};

use crate::commit::Heads;
use crate::entity::{EntityRow, Undecided};
use crate::names::HEAD;
use crate::prepare::PreparedMutation;
use crate::rules::Rule;
use crate::service::{Verb, Write, fits, pack};
use crate::store::Store;

type Outcome = Result<Option<Stored>>;

impl Store {
    pub(crate) async fn write(&self, mutations: &[Mutation]) -> Vec<Outcome> {
        let mut outcomes: Vec<Option<Outcome>> = vec![None; mutations.len()];
        if let Err(error) = self.write_in_rounds(mutations, &mut outcomes).await {
            for outcome in &mut outcomes {
                outcome.get_or_insert_with(|| Err(error.clone()));
            }
        }
        outcomes.into_iter().flatten().collect()
    }

    /// Fills in each outcome. After an error, the mutations that have none have not been applied.
    async fn write_in_rounds(
        &self,
        mutations: &[Mutation],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<()> {
        let mut backoff = self.backoff(Duration::from_millis(250));
        let mut is_first = true;
        loop {
            // The mutations of one key take their turns in order.
            let mut keys = BTreeSet::new();
            let open = (0..mutations.len()).filter(|at| outcomes[*at].is_none());
            let round: Vec<_> = open.filter(|at| keys.insert(mutations[*at].key())).collect();
            if round.is_empty() {
                return Ok(());
            }
            let finished = self.write_round(mutations, &round, is_first).await?;
            is_first = false;
            if finished.is_empty() {
                let message = "other writers kept getting there first; nothing was changed";
                let beaten = Error::new(ErrorKind::Unavailable, message);
                if !self.pause_before_retry(&beaten, &mut backoff).await {
                    return Err(beaten);
                }
            }
            for (at, outcome) in finished {
                outcomes[at] = Some(outcome);
            }
        }
    }

    /// Tries mutations of distinct keys, and returns the outcomes of those that need no more tries.
    async fn write_round(
        &self,
        mutations: &[Mutation],
        round: &[usize],
        is_first: bool,
    ) -> Result<Vec<(usize, Outcome)>> {
        let mut loading = Vec::new();
        for &at in round {
            let mutation = &mutations[at];
            loading.push(async move {
                if is_first && mutation.has_fresh_key() {
                    Ok(EntityRow::absent(mutation.key().clone()))
                } else {
                    self.load(mutation.key(), Undecided::Await).await
                }
            });
        }
        let rows = try_join_all(loading).await?;
        let catalogue = self.catalogue_for(&rows).await?;

        let mut finished = Vec::new();
        let mut prepared = Vec::new();
        for (&at, row) in round.iter().zip(rows) {
            let unchanged = row.stored.clone();
            match self.prepare(&mutations[at], row, &catalogue) {
                Ok(Some(mutation)) => prepared.push((at, mutation)),
                Ok(None) => finished.push((at, Ok(unchanged))),
                Err(refusal) => finished.push((at, Err(refusal))),
            }
        }
        let all: Vec<_> = prepared.iter().map(|(_, mutation)| mutation).collect();
        if Rule::WriteAhead.holds() && !self.write_ahead(&all).await? {
            return Ok(finished);
        }

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (at, mutation) in &prepared {
            groups.entry(mutation.old.partition()).or_default().push((*at, mutation));
        }
        let mut committing = Vec::new();
        for group in groups.into_values() {
            for batch in pack(group, |(_, mutation)| &mutation.writes) {
                committing.push(self.write_batch(batch));
            }
        }
        finished.extend(join_all(committing).await.into_iter().flatten());
        if !Rule::WriteAhead.holds() {
            self.write_ahead(&all).await?;
        }
        Ok(finished)
    }

    /// Writes changes of one group. It returns no outcomes if a rival was first.
    async fn write_batch(&self, batch: Vec<(usize, &PreparedMutation)>) -> Vec<(usize, Outcome)> {
        let prepared: Vec<_> = batch.iter().map(|(_, mutation)| *mutation).collect();
        let committed = if fits(prepared.iter().flat_map(|mutation| &mutation.writes)) {
            self.commit_in_one_batch(&prepared, Verb::Upsert).await
        } else {
            let conflict = self.commit_in_steps(&prepared, &Heads::new()).await;
            conflict.map(|key| key.is_none())
        };
        self.clean_up_index_rows(&prepared, matches!(committed, Ok(true))).await;
        let outcome = |(at, mutation): (usize, &PreparedMutation)| match &committed {
            Ok(true) => Some((at, Ok(mutation.stored.clone()))),
            Ok(false) => None,
            Err(error) => Some((at, Err(error.clone().with_key(&mutation.old.key)))),
        };
        batch.into_iter().filter_map(outcome).collect()
    }

    /// Writes changes of one group in one batch, with its head. It returns false if a rival was
    /// first, in which case the batch has not been applied and never will be.
    pub(crate) async fn commit_in_one_batch(
        &self,
        prepared: &[&PreparedMutation],
        head: Verb,
    ) -> Result<bool> {
        let Some(first) = prepared.first() else { return Ok(true) };
        let writes = prepared.iter().flat_map(|mutation| &mutation.writes).cloned();
        let batch: Vec<_> = writes.chain([self.touch_head(head)]).collect();
        let sent = self.send_with_deletes(&first.old.partition(), &batch).await?;
        Ok(sent.is_applied()
            || sent.had_lost_reply && self.was_applied(&first.old.key, &first.meta).await?)
    }

    /// Gives a group's head a new ETag.
    pub(crate) fn touch_head(&self, verb: Verb) -> Write {
        Write::marking(HEAD, verb, self.new_id().to_le_bytes().to_vec())
    }

    /// Removes the index rows that changes made outdated or, if they did not land, wrote in vain.
    pub(crate) async fn clean_up_index_rows(
        &self,
        prepared: &[&PreparedMutation],
        is_committed: bool,
    ) {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for mutation in prepared {
            if is_committed {
                shards
                    .entry(mutation.shard.clone())
                    .or_default()
                    .extend_from_slice(&mutation.outdated);
            } else if !mutation.ahead.is_empty() {
                let shard = mutation.shard.clone();
                let key = mutation.old.key.clone();
                let rows = mutation.ahead.clone();
                self.clean_up(
                    |store| async move { store.remove_abandoned(&shard, &key, rows).await },
                )
                .await;
            }
        }
        for (shard, keys) in shards.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            self.clean_up(|store| async move { store.delete_all(&shard, keys).await }).await;
        }
    }
}
