//! Writes outside transactions: read the entities, write their index rows ahead, and then write
//! each group's rows in batches that are conditional on the entities' ETags.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kinstore_core::backend::{Mutation, Stored};
use kinstore_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::change::Change;
use crate::commit::Heads;
use crate::entity::{EntityRow, Undecided};
use crate::names::HEAD;
use crate::rules::Rule;
use crate::service::{Verb, Write, fits, pack};
use crate::store::Store;

/// How long a write goes on losing to rivals before it gives up.
const PATIENCE: Duration = Duration::from_secs(60);

type Outcome = Result<Option<Stored>>;

impl Store {
    pub(crate) async fn write(self: &Arc<Self>, mutations: &[Mutation]) -> Vec<Outcome> {
        let mut outcomes: Vec<Option<Outcome>> = mutations.iter().map(|_| None).collect();
        let (mut last_progress, mut pauses) =
            (Instant::now(), self.pauses(Duration::from_millis(250)));
        for round in 0.. {
            // The mutations of one key take their turns in order.
            let mut keys = BTreeSet::new();
            let open = (0..mutations.len()).filter(|at| outcomes[*at].is_none());
            let wave: Vec<_> = open.filter(|at| keys.insert(mutations[*at].key())).collect();
            if wave.is_empty() {
                break;
            }
            let settled = match self.write_wave(mutations, &wave, round == 0).await {
                Ok(settled) if settled.is_empty() && last_progress.elapsed() > PATIENCE => {
                    Err(Error::new(
                        ErrorKind::Unavailable,
                        "other writers kept getting there first; nothing was changed",
                    ))
                }
                settled => settled,
            };
            match settled {
                Ok(settled) if settled.is_empty() => sleep(pauses.next().unwrap_or_default()).await,
                Ok(settled) => {
                    last_progress = Instant::now();
                    settled.into_iter().for_each(|(at, outcome)| outcomes[at] = Some(outcome));
                }
                Err(error) => outcomes
                    .iter_mut()
                    .filter(|it| it.is_none())
                    .for_each(|it| *it = Some(Err(error.clone()))),
            }
        }
        outcomes.into_iter().flatten().collect()
    }

    /// Tries mutations of distinct keys, and returns the outcomes of those that need no more tries.
    async fn write_wave(
        self: &Arc<Self>,
        mutations: &[Mutation],
        wave: &[usize],
        is_first: bool,
    ) -> Result<Vec<(usize, Outcome)>> {
        let mut loading = Vec::new();
        for mutation in wave.iter().map(|at| &mutations[*at]) {
            loading.push(async move {
                match is_first && mutation.has_fresh_key() {
                    true => Ok(EntityRow::absent(mutation.key().clone())),
                    false => self.load(mutation.key(), Undecided::Await).await,
                }
            });
        }
        let rows = try_join_all(loading).await?;
        let catalogue = self.catalogue_for(&rows).await?;
        let (mut settled, mut changes) = (Vec::new(), Vec::new());
        for (&at, row) in wave.iter().zip(rows) {
            let unchanged = row.stored.clone();
            match self.prepare(&mutations[at], row, &catalogue) {
                Ok(Some(change)) => changes.push((at, change)),
                outcome => settled.push((at, outcome.map(|_| unchanged))),
            }
        }
        let all: Vec<_> = changes.iter().map(|(_, change)| change).collect();
        if Rule::WriteAhead.holds() && !self.write_ahead(&all).await? {
            return Ok(settled);
        }

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        changes.iter().for_each(|it| groups.entry(it.1.old.partition()).or_default().push(it));
        let mut landing = Vec::new();
        for batch in
            groups.into_values().flat_map(|group| pack(group, |(_, change)| &change.writes))
        {
            landing.push(async move {
                let changes: Vec<_> = batch.iter().map(|(_, change)| change).collect();
                let landed = match fits(changes.iter().flat_map(|change| &change.writes)) {
                    true => self.land(&changes, Verb::Upsert).await,
                    false => self
                        .commit_in_steps(&changes, &Heads::new())
                        .await
                        .map(|conflict| conflict.is_none()),
                };
                self.tidy(&changes, matches!(landed, Ok(true))).await;
                (batch, landed)
            });
        }
        for (batch, landed) in join_all(landing).await {
            let outcome = |change: &Change| {
                landed
                    .clone()
                    .map(|_| change.stored.clone())
                    .map_err(|it| it.with_key(&change.old.key))
            };
            let finished = batch.into_iter().filter(|_| !matches!(landed, Ok(false)));
            settled.extend(finished.map(|(at, change)| (*at, outcome(change))));
        }
        if !Rule::WriteAhead.holds() {
            self.write_ahead(&all).await?;
        }
        Ok(settled)
    }

    /// Writes changes of one group in one batch, with its head. It returns false if a rival was
    /// first, in which case the batch has not been applied and never will be.
    pub(crate) async fn land(&self, changes: &[&Change], head: Verb) -> Result<bool> {
        let Some(first) = changes.first() else { return Ok(true) };
        let writes = changes.iter().flat_map(|change| &change.writes).cloned();
        let batch: Vec<_> = writes.chain([self.head(head)]).collect();
        let sent = self.send(&first.old.partition(), &batch).await?;
        Ok(sent.is_applied()
            || sent.is_repeat && self.has_received(&first.old.key, &first.meta).await?)
    }

    /// Gives a group's head a new ETag.
    pub(crate) fn head(&self, verb: Verb) -> Write {
        Write::marking(HEAD, verb, self.new_id().to_le_bytes().to_vec())
    }

    /// Removes the index rows that changes made outdated or, if they did not land, wrote in vain.
    pub(crate) async fn tidy(self: &Arc<Self>, changes: &[&Change], has_landed: bool) {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            if has_landed {
                shards.entry(change.shard.clone()).or_default().extend_from_slice(&change.outdated);
            } else if !change.ahead.is_empty() {
                let (store, shard, key, rows) = (
                    self.clone(),
                    change.shard.clone(),
                    change.old.key.clone(),
                    change.ahead.clone(),
                );
                self.chore(async move { store.remove_abandoned(&shard, &key, rows).await }).await;
            }
        }
        for (shard, keys) in shards.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            let store = self.clone();
            self.chore(async move { store.delete_all(&shard, keys).await }).await;
        }
    }
}
