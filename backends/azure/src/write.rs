//! Writes outside transactions: read the entities, write their index rows ahead, and then write
//! each group's rows in batches that are conditional on the entities' ETags.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use kinstore_core::backend::{Mutation, Stored};
use kinstore_core::{Error, ErrorKind, Result};

use crate::entity::{EntityRow, Undecided};
use crate::names::HEAD;
use crate::prepare::PreparedMutation;
use crate::reads::Guards;
use crate::rules::Rule;
use crate::service::{Verb, Write, fits, pack};
use crate::sizes::PAGE_BYTES;
use crate::store::{Sent, Store};

type Outcome = Result<Option<Stored>>;

/// A mutation that is ready to commit, and its position among those that the caller gave.
struct Pending<'a> {
    position: usize,
    mutation: &'a PreparedMutation,
}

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
        let mut was_tried = vec![false; mutations.len()];
        loop {
            let round = next_round(mutations, outcomes);
            if round.is_empty() {
                return Ok(());
            }
            let finished = self.write_round(mutations, &round, &mut was_tried).await?;
            if finished.is_empty() {
                let message = "other writers kept getting there first; nothing was changed";
                let error = Error::new(ErrorKind::Unavailable, message);
                if !self.pause_before_retry(&error, &mut backoff).await {
                    return Err(error);
                }
            }
            for (position, outcome) in finished {
                // Nobody looks at a reindexed entity, and a thousand of them may be very large.
                let is_wanted = !mutations[position].is_reindex();
                outcomes[position] = Some(outcome.map(|stored| stored.filter(|_| is_wanted)));
            }
        }
    }

    /// Tries the mutations at the positions in `round`, or the first of them if their entities are
    /// large. Returns the position and the outcome of each that is finished.
    async fn write_round(
        &self,
        mutations: &[Mutation],
        round: &[usize],
        was_tried: &mut [bool],
    ) -> Result<Vec<(usize, Outcome)>> {
        let mut loading = Vec::new();
        for &position in round {
            let mutation = &mutations[position];
            loading.push((mutation.key(), self.load_for_write(mutation, was_tried[position])));
        }
        let rows = self.load_until(loading, PAGE_BYTES).await?;
        let catalogue = self.catalogue_for(&rows).await?;

        let mut finished = Vec::new();
        let mut positions = Vec::new();
        let mut prepared = Vec::new();
        for (&position, row) in round.iter().zip(rows) {
            was_tried[position] = true;
            let unchanged = row.stored.clone();
            match self.prepare(&mutations[position], row, &catalogue) {
                Ok(Some(mutation)) => {
                    positions.push(position);
                    prepared.push(mutation);
                }
                Ok(None) => finished.push((position, Ok(unchanged))),
                Err(error) => finished.push((position, Err(error))),
            }
        }
        let prepared: Vec<_> = prepared.iter().collect();
        if Rule::WriteAhead.holds() && !self.write_ahead(&prepared).await? {
            return Ok(finished);
        }
        finished.extend(self.write_groups(&positions, &prepared).await);
        if !Rule::WriteAhead.holds() {
            self.write_ahead(&prepared).await?;
        }
        Ok(finished)
    }

    /// A fresh key is assumed to have no row, which saves a read. If it has one, the insert is
    /// refused and the next round reads it.
    async fn load_for_write(&self, mutation: &Mutation, was_tried: bool) -> Result<EntityRow> {
        if !was_tried && mutation.has_fresh_key() {
            Ok(EntityRow::absent(mutation.key().clone()))
        } else {
            self.load(mutation.key(), Undecided::Await).await
        }
    }

    /// Packs each group's mutations into batches, and commits all the batches concurrently.
    async fn write_groups(
        &self,
        positions: &[usize],
        prepared: &[&PreparedMutation],
    ) -> Vec<(usize, Outcome)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (&position, &mutation) in positions.iter().zip(prepared) {
            let group = groups.entry(mutation.old.partition()).or_default();
            group.push(Pending { position, mutation });
        }
        let mut committing = Vec::new();
        for group in groups.into_values() {
            for batch in pack(group, |pending| &pending.mutation.writes) {
                committing.push(self.write_batch(batch));
            }
        }
        join_all(committing).await.into_iter().flatten().collect()
    }

    /// Commits mutations of one group. Returns no outcomes if another writer was first.
    async fn write_batch(&self, batch: Vec<Pending<'_>>) -> Vec<(usize, Outcome)> {
        let prepared: Vec<_> = batch.iter().map(|pending| pending.mutation).collect();
        let committed = if fits(prepared.iter().flat_map(|mutation| &mutation.writes)) {
            self.commit_in_one_batch(&prepared, Verb::Upsert).await
        } else {
            let conflict = self.commit_in_steps(&prepared, &Guards::default()).await;
            conflict.map(|conflict| conflict.is_none())
        };
        self.clean_up_index_rows(&prepared, matches!(committed, Ok(true))).await;

        let mut finished = Vec::new();
        for Pending { position, mutation } in batch {
            let outcome = match &committed {
                Ok(true) => Ok(mutation.stored.clone()),
                Ok(false) => continue,
                Err(error) => Err(error.clone().with_key(&mutation.old.key)),
            };
            finished.push((position, outcome));
        }
        finished
    }

    /// Commits mutations of one group in one batch, with its head. Returns false if another writer
    /// was first, in which case the batch has not been applied and never will be.
    pub(crate) async fn commit_in_one_batch(
        &self,
        prepared: &[&PreparedMutation],
        head: Verb,
    ) -> Result<bool> {
        let Some(first) = prepared.first() else { return Ok(true) };
        let mut batch = Vec::new();
        for mutation in prepared {
            batch.extend_from_slice(&mutation.writes);
        }
        batch.push(self.touch_head(head));
        let sent = self.send_with_deletes(&first.old.partition(), &batch).await?;
        self.is_committed(&sent, first).await
    }

    /// Whether the batch that decides a commit took effect, given any one of its mutations.
    pub(crate) async fn is_committed(
        &self,
        sent: &Sent,
        mutation: &PreparedMutation,
    ) -> Result<bool> {
        if sent.is_applied() {
            Ok(true)
        } else if sent.had_lost_reply {
            self.was_applied(&mutation.old.key, &mutation.meta).await
        } else {
            Ok(false)
        }
    }

    /// A write that gives a group's head a new ETag.
    pub(crate) fn touch_head(&self, verb: Verb) -> Write {
        Write::marking(HEAD, verb, self.new_id().to_le_bytes().to_vec())
    }

    /// Removes the outdated index rows if the mutations committed, and otherwise the rows that
    /// were written ahead of them.
    pub(crate) async fn clean_up_index_rows(
        &self,
        prepared: &[&PreparedMutation],
        is_committed: bool,
    ) {
        if is_committed {
            self.clean_up_outdated(prepared).await;
        } else {
            self.clean_up_abandoned(prepared).await;
        }
    }

    async fn clean_up_outdated(&self, prepared: &[&PreparedMutation]) {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for mutation in prepared {
            let keys = by_shard.entry(mutation.shard.clone()).or_default();
            keys.extend_from_slice(&mutation.outdated);
        }
        for (shard, keys) in by_shard {
            if !keys.is_empty() {
                self.clean_up(|store| async move { store.delete_all(&shard, keys).await }).await;
            }
        }
    }

    async fn clean_up_abandoned(&self, prepared: &[&PreparedMutation]) {
        for mutation in prepared {
            if mutation.ahead.is_empty() {
                continue;
            }
            let shard = mutation.shard.clone();
            let key = mutation.old.key.clone();
            let rows = mutation.ahead.clone();
            self.clean_up(|store| async move { store.remove_abandoned(&shard, &key, rows).await })
                .await;
        }
    }
}

/// The position of the first unfinished mutation of each key, so that a key's mutations apply in
/// order.
fn next_round(mutations: &[Mutation], outcomes: &[Option<Outcome>]) -> Vec<usize> {
    let mut keys = BTreeSet::new();
    let mut round = Vec::new();
    for (position, mutation) in mutations.iter().enumerate() {
        if outcomes[position].is_none() && keys.insert(mutation.key()) {
            round.push(position);
        }
    }
    round
}
