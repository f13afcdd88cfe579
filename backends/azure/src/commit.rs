//! Commits *in steps*: a two-phase commit, for writes that span groups or do not fit one batch.
//!
//! 1. Create a record, and stage the new value of each entity beside it.
//! 2. Mark each entity's row, and turn its ancestor rows into pointers. Each batch is conditional on
//!    those rows, and on the group's head if that is a [guard](crate::reads), and changes them all.
//!    So a transaction that read the group before the last batch fails, and one that reads it
//!    afterwards meets the marks.
//! 3. With every mark in place, validate: check that no guard has changed, and that no
//!    [range](crate::ranges) has a new row. The commit takes its place in the serial order here.
//! 4. Decide, by writing "committed" to the record. Aborting deletes it, so only one can happen.
//! 5. Replace the marked rows, and delete the record once no mark is left.
//!
//! Whoever meets a mark can *resolve* it: do step 5 for that row, or remove the mark if the record
//! is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join, try_join_all};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use tokio::time::sleep;

use crate::entity::{COMMITTED, EntityRow, HEARTBEAT_TIMEOUT, Mark, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::prepare::PreparedMutation;
use crate::reads::Guards;
use crate::rules::Rule;
use crate::service::{Cells, Reply, Verb, Write, pack, pack_each};
use crate::store::{Store, nothing_changed};

/// What another writer has got to first.
pub(crate) enum Conflict {
    /// The entity group of this key.
    Group(AnyKey),
    /// Something that a query without an ancestor scanned.
    Range,
}

impl Conflict {
    /// This is not an impl of `From`, which would keep users' `async` blocks from inferring their
    /// error type.
    pub(crate) fn into_error(self) -> Error {
        let written = |what| {
            Error::new(ErrorKind::Conflict, format!("{what} was written during the transaction"))
        };
        match self {
            Self::Group(key) => written("its entity group").with_key(&key),
            Self::Range => written("what a query read"),
        }
    }
}

/// A group that a commit writes to.
struct Participant<'a> {
    partition: String,
    staged: Vec<Staged<'a>>,
    /// The ETag of each row that is known to be marked, in the order of `staged`.
    marked: Vec<String>,
    /// The condition on the next write of the group's head. A head that is a guard must be as
    /// this commit read it or last wrote it. On any other there is no condition.
    head: Verb,
}

/// A mutation, and the number of the row in which its entity is staged.
struct Staged<'a> {
    stage: u32,
    mutation: &'a PreparedMutation,
}

impl<'a> Participant<'a> {
    fn by_group(prepared: &[&'a PreparedMutation], guards: &Guards) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (stage, &mutation) in (0..).zip(prepared) {
            groups.entry(mutation.old.partition()).or_default().push(Staged { stage, mutation });
        }
        let mut participants = Vec::new();
        for (partition, staged) in groups {
            let head = guards.condition_on_head(&partition);
            participants.push(Self { partition, staged, marked: Vec::new(), head });
        }
        participants
    }
}

/// The ETags that a batch of step 2 left.
struct MarkEtags {
    marks: Vec<String>,
    head: String,
}

/// The writes of step 5 for one entity.
struct Replacement<'a> {
    key: &'a AnyKey,
    mark: Mark,
    writes: Vec<Write>,
}

/// The rows of step 1: the record, and then the staged entities.
fn record_rows(prepared: &[&PreparedMutation]) -> Vec<Write> {
    let mut rows = vec![Write::bare(RECORD, Verb::Insert)];
    for (stage, mutation) in (0..).zip(prepared) {
        let name = Some(Bytes::copy_from_slice(mutation.old.key.as_bytes()));
        let cells = Cells { name, ..mutation.writes[0].cells.clone() };
        // Azurite refuses an upsert of a row as large as these can be.
        rows.push(Write { key: names::stage(stage), verb: Verb::Insert, cells });
    }
    rows
}

impl Store {
    /// Returns `None` if it committed.
    pub(crate) async fn commit_in_steps(
        &self,
        prepared: &[&PreparedMutation],
        guards: &Guards,
    ) -> Result<Option<Conflict>> {
        let Some(first) = prepared.first() else { return self.validate(guards, &[]).await };
        let mut participants = Participant::by_group(prepared, guards);
        let mut batches = pack_each(record_rows(prepared)).into_iter();
        let first_batch = batches.next().unwrap_or_default();
        let id = self.create_record(&first_batch).await?;

        let validated = tokio::select! {
            biased;
            result = self.stage_mark_and_validate(id, batches, &mut participants, prepared, guards) => result,
            never = self.send_heartbeats(id) => never,
        };
        let outcome = match validated {
            Ok(None) => {
                let is_committed = self.decide(id, first).await?;
                // If not, another process took the commit for dead and aborted it.
                Ok(if is_committed { None } else { Some(Conflict::Group(first.old.key.clone())) })
            }
            Ok(Some(conflict)) => Ok(Some(conflict)),
            Err(error) => Err(nothing_changed(error)),
        };

        // From here on the outcome stands whatever fails, and others can resolve what is left.
        let mut rows = vec![RECORD.to_owned()];
        rows.extend((0..prepared.len() as u32).map(names::stage));
        let delete_record =
            move |store: Self| async move { store.delete_all(&names::commit(id), rows).await };
        match outcome {
            Ok(None) => {
                let rolling = participants.iter().map(|group| self.roll_forward(id, group));
                if try_join_all(rolling).await.is_ok() {
                    self.clean_up(delete_record).await;
                }
            }
            Ok(Some(_)) => {
                if delete_record(self.clone()).await.is_ok() {
                    join_all(participants.iter().map(|group| self.roll_back(group))).await;
                }
            }
            Err(_) => self.clean_up(delete_record).await,
        }
        outcome
    }

    /// Sends a batch that inserts a record, and returns the commit's id. Each try has a new id,
    /// since a late copy of one that was sent twice could bring back a record that has been
    /// aborted.
    pub(crate) async fn create_record(&self, batch: &[Write]) -> Result<u64> {
        let store = self.until(self.deadline());
        let mut backoff = self.backoff(Duration::from_secs(3));
        loop {
            let id = self.new_id();
            match store.send_once(&names::commit(id), batch).await {
                Ok(Reply::Applied(_)) => return Ok(id),
                Ok(_) => {}
                Err(error) if store.pause_before_retry(&error, &mut backoff).await => {}
                Err(error) => return Err(nothing_changed(error)),
            }
        }
    }

    /// The rest of step 1, and steps 2 and 3.
    async fn stage_mark_and_validate(
        &self,
        id: u64,
        unsent_batches: impl Iterator<Item = Vec<Write>>,
        participants: &mut [Participant<'_>],
        prepared: &[&PreparedMutation],
        guards: &Guards,
    ) -> Result<Option<Conflict>> {
        for batch in unsent_batches {
            // Only this commit writes these rows, so a refusal means that an earlier copy arrived.
            self.send(&names::commit(id), &batch).await?;
        }
        let marked = join_all(participants.iter_mut().map(|group| self.mark(id, group))).await;
        let mut expected = guards.clone();
        for (participant, is_marked) in participants.iter().zip(marked) {
            if !is_marked? {
                return Ok(Some(Conflict::Group(participant.staged[0].mutation.old.key.clone())));
            }
            if participants.len() == 1 && guards.ranges.is_none() {
                // Its last batch placed the commit's last mark and checked this head atomically.
                expected.heads.remove(&participant.partition);
            } else if let Verb::Replace(etag) = &participant.head
                && let Some(head) = expected.heads.get_mut(&participant.partition)
            {
                head.etag = Some(etag.clone());
            }
        }
        self.validate(&expected, prepared).await
    }

    /// Step 2 for one group. Returns false if another writer was first. The marks are written
    /// before the pointers, so that no vacuum takes those for strays.
    async fn mark(&self, commit: u64, participant: &mut Participant<'_>) -> Result<bool> {
        let mut writes = Vec::new();
        for staged in &participant.staged {
            writes.push(staged.mutation.old.with_mark(Mark { commit, stage: staged.stage })?);
        }
        if Rule::Pointers.holds() {
            for staged in &participant.staged {
                writes.extend_from_slice(&staged.mutation.pointers);
            }
        }
        for mut batch in pack_each(writes) {
            let unmarked = participant.staged.len() - participant.marked.len();
            let mark_count = batch.len().min(unmarked);
            batch.push(self.touch_head(participant.head.clone()));
            let etags = self.send_marks(&participant.partition, &batch, mark_count).await?;
            let Some(etags) = etags else { return Ok(false) };
            participant.marked.extend(etags.marks);
            if !matches!(participant.head, Verb::Upsert) {
                participant.head = Verb::Replace(etags.head);
            }
        }
        Ok(true)
    }

    /// Sends a batch that starts with `mark_count` marks and ends with the head. Returns `None` if
    /// another writer was first.
    async fn send_marks(
        &self,
        partition: &str,
        batch: &[Write],
        mark_count: usize,
    ) -> Result<Option<MarkEtags>> {
        let sent = self.send(partition, batch).await?;
        let mut etags = match sent.reply {
            Reply::Applied(etags) => etags,
            _ if sent.had_lost_reply => self.recover_etags(partition, batch, mark_count).await?,
            _ => return Ok(None),
        };
        let Some(head) = etags.pop().flatten() else { return Ok(None) };
        let marks: Option<Vec<_>> = etags.into_iter().take(mark_count).collect();
        Ok(marks.map(|marks| MarkEtags { marks, head }))
    }

    /// Reads the ETags that a lost reply would have given for a batch's marks and its head. A row
    /// that does not hold what the batch wrote gives `None`.
    async fn recover_etags(
        &self,
        partition: &str,
        batch: &[Write],
        mark_count: usize,
    ) -> Result<Vec<Option<String>>> {
        let writes: Vec<_> = batch[..mark_count].iter().chain(batch.last()).collect();
        let rows = try_join_all(writes.iter().map(|write| self.get(partition, &write.key))).await?;
        let mut etags = Vec::new();
        for (write, row) in writes.iter().zip(rows) {
            let own_row = row.filter(|row| row.cells.mark == write.cells.mark);
            etags.push(own_row.map(|row| row.etag));
        }
        Ok(etags)
    }

    /// Step 3. Returns what is no longer as expected, if anything is.
    async fn validate(
        &self,
        guards: &Guards,
        prepared: &[&PreparedMutation],
    ) -> Result<Option<Conflict>> {
        if let Some(ranges) = &guards.ranges
            && !self.have_no_phantoms(ranges, prepared).await?
        {
            return Ok(Some(Conflict::Range));
        }
        let heads = try_join_all(guards.heads.keys().map(|partition| self.get(partition, HEAD)));
        let etags = try_join_all(guards.rows.keys().map(|key| self.etag_of(key)));
        let (heads, etags) = try_join(heads, etags).await?;
        for (head, row) in guards.heads.values().zip(heads) {
            let current_etag = row.map(|row| row.etag);
            if head.etag != current_etag && Rule::Validate.holds() {
                return Ok(Some(Conflict::Group(head.key.clone())));
            }
        }
        // A mark changes its row's ETag, so this also sees a commit that has not been decided.
        for ((key, etag), current_etag) in guards.rows.iter().zip(etags) {
            if *etag != current_etag && Rule::ValidateRows.holds() {
                return Ok(Some(Conflict::Group(key.clone())));
            }
        }
        Ok(None)
    }

    /// Keeps others from taking a slow commit for a dead one. It never returns.
    async fn send_heartbeats<T>(&self, id: u64) -> T {
        loop {
            sleep(HEARTBEAT_TIMEOUT / 3).await;
            let cells = Cells { meta: Some(self.new_id().to_string().into()), ..Cells::default() };
            let heartbeat = Write { key: RECORD.to_owned(), verb: Verb::Merge(None), cells };
            // It must not queue behind the commit's own requests.
            self.send_without_permit(&names::commit(id), &[heartbeat]).await.ok();
        }
    }

    /// Step 4. Returns whether it committed.
    async fn decide(&self, id: u64, first: &PreparedMutation) -> Result<bool> {
        let decision = Write::marking(RECORD, Verb::Merge(None), COMMITTED);
        let sent = self.send(&names::commit(id), &[decision]).await?;
        // After a lost reply, the record may be missing because it committed and was vacuumed.
        self.is_committed(&sent, first).await
    }

    /// Step 5 for one group. When it succeeds, none of the group's marks is left.
    async fn roll_forward(&self, commit: u64, participant: &Participant<'_>) -> Result<()> {
        let mut replacements = Vec::new();
        for (staged, etag) in participant.staged.iter().zip(&participant.marked) {
            let mut writes = staged.mutation.writes.clone();
            writes[0].verb = Verb::Replace(etag.clone());
            let mark = Mark { commit, stage: staged.stage };
            replacements.push(Replacement { key: &staged.mutation.old.key, mark, writes });
        }
        for batch in pack(replacements, |replacement| &replacement.writes) {
            // The mark is needed only for an entity too large for one write, which is packed alone.
            let mark = batch[0].mark;
            let mut keys = Vec::new();
            let mut writes = Vec::new();
            for replacement in batch {
                keys.push(replacement.key);
                writes.extend(replacement.writes);
            }
            if !self.replace_marked(&participant.partition, mark, writes).await? {
                // Some row has been resolved already. Loading each resolves the rest.
                try_join_all(keys.iter().map(|key| self.load(key, Undecided::Ignore))).await?;
            }
        }
        Ok(())
    }

    /// Removes an aborted commit's marks from one group, which spares the next reader doing so.
    async fn roll_back(&self, participant: &Participant<'_>) -> Result<()> {
        let mut writes = Vec::new();
        for (staged, etag) in participant.staged.iter().zip(&participant.marked) {
            let marked_row = EntityRow { etag: Some(etag.clone()), ..staged.mutation.old.clone() };
            writes.push(marked_row.raise_sequence(0)?);
        }
        for batch in pack_each(writes) {
            self.send_once(&participant.partition, &batch).await?;
        }
        Ok(())
    }
}
