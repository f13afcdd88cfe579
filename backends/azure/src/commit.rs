//! Commits that span groups or are too large for one batch.
//!
//! 1. Create a record, and stage each entity beside it as it is to be.
//! 2. Mark each entity's row, and put hints in its ancestor rows. Each batch is conditional on the
//!    group's head and changes it, so a rival that read the group before the last of them fails,
//!    and one that reads it afterwards meets the marks.
//! 3. With every mark in place, check that no head has changed. The commit takes its place in the
//!    serial order here.
//! 4. Decide, by marking the record as committed. Aborting deletes it, so only one can happen.
//! 5. Replace the marked rows, and remove the record once no mark is left.
//!
//! Whoever meets a mark can do step 5 for that row, or undo the mark if the record is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use kinstore_core::{AnyKey, Result};
use tokio::time::sleep;

use crate::entity::{COMMITTED, EntityRow, HEARTBEAT_TIMEOUT, Mark, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::prepare::PreparedMutation;
use crate::rules::Rule;
use crate::service::{Cells, Reply, Row, Verb, Write, pack, pack_each};
use crate::store::{Store, nothing_changed};

/// By partition: a key of each group that a transaction read, and its head's ETag if it had a head.
pub(crate) type Heads = BTreeMap<String, (AnyKey, Option<String>)>;

/// One group's part of a commit.
struct Participant<'a> {
    partition: String,
    /// Each change, with the number of its stage.
    prepared: Vec<(u32, &'a PreparedMutation)>,
    /// The ETag of each row that is known to be marked, in the same order.
    marked: Vec<String>,
    /// How the group's head is written next: only as this commit read or left it or, outside a
    /// transaction, whatever it is.
    head: Verb,
}

impl<'a> Participant<'a> {
    fn split(prepared: &[&'a PreparedMutation], heads: &Heads) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (stage, mutation) in (0..).zip(prepared) {
            groups.entry(mutation.old.partition()).or_default().push((stage, *mutation));
        }
        let participant = |(partition, prepared)| {
            let head = match heads.get(&partition) {
                Some((_, etag)) => Verb::if_unchanged(etag.as_ref()),
                None => Verb::Upsert,
            };
            Participant { partition, prepared, marked: Vec::new(), head }
        };
        groups.into_iter().map(participant).collect()
    }
}

/// The ETags that a batch of step 2 left.
struct MarkEtags {
    marks: Vec<String>,
    head: String,
}

/// The record of a commit, and then each entity as it is to be.
fn record_rows(prepared: &[&PreparedMutation]) -> Vec<Write> {
    let mut rows = vec![Write::bare(RECORD, Verb::Insert)];
    for (number, mutation) in (0..).zip(prepared) {
        let name = Some(Bytes::copy_from_slice(mutation.old.key.as_bytes()));
        let cells = Cells { name, ..mutation.writes[0].cells.clone() };
        rows.push(Write { key: names::stage(number), verb: Verb::Upsert, cells });
    }
    rows
}

impl Store {
    /// Returns a key of the group over which it conflicted, if it did not commit.
    pub(crate) async fn commit_in_steps(
        &self,
        prepared: &[&PreparedMutation],
        heads: &Heads,
    ) -> Result<Option<AnyKey>> {
        let Some(first) = prepared.first() else { return self.changed_head(heads).await };
        let mut participants = Participant::split(prepared, heads);
        let mut batches = pack_each(record_rows(prepared)).into_iter();
        let id = self.create_record(&batches.next().unwrap_or_default()).await?;

        let validated = tokio::select! {
            biased;
            validated = self.stage_mark_and_validate(id, batches, &mut participants, heads) => validated,
            never = self.send_heartbeats(id) => never,
        };
        let conflict = match validated {
            Ok(None) if self.decide(id, first).await? => Ok(None),
            // Another process took it for dead, and aborted it.
            Ok(None) => Ok(Some(first.old.key.clone())),
            Ok(Some(key)) => Ok(Some(key)),
            Err(error) => Err(nothing_changed(error)),
        };

        // From here on the outcome stands whatever fails, and others can finish what is left.
        let mut rows = vec![RECORD.to_owned()];
        rows.extend((0..prepared.len() as u32).map(names::stage));
        let remove_record =
            move |store: Self| async move { store.delete_all(&names::commit(id), rows).await };
        match conflict {
            Ok(None) => {
                if try_join_all(participants.iter().map(|participant| self.finish(id, participant)))
                    .await
                    .is_ok()
                {
                    self.clean_up(remove_record).await;
                }
            }
            Ok(Some(_)) => {
                if remove_record(self.clone()).await.is_ok() {
                    join_all(participants.iter().map(|participant| self.unmark(participant))).await;
                }
            }
            Err(_) => self.clean_up(remove_record).await,
        }
        conflict
    }

    /// Sends a batch that inserts a record, and returns the commit's id. Each try has a new id,
    /// since a late copy of one that was sent twice could bring back a record that has been aborted.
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
        stages: impl Iterator<Item = Vec<Write>>,
        participants: &mut [Participant<'_>],
        heads: &Heads,
    ) -> Result<Option<AnyKey>> {
        for batch in stages {
            self.send(&names::commit(id), &batch).await?;
        }
        let marked =
            join_all(participants.iter_mut().map(|participant| self.mark(id, participant))).await;
        let mut heads = heads.clone();
        for (participant, is_marked) in participants.iter().zip(marked) {
            if !is_marked? {
                return Ok(Some(participant.prepared[0].1.old.key.clone()));
            }
            if participants.len() == 1 {
                // Its last batch placed its last mark and checked its head at one instant.
                heads.remove(&participant.partition);
            } else if let Verb::Replace(now) = &participant.head
                && let Some((_, etag)) = heads.get_mut(&participant.partition)
            {
                *etag = Some(now.clone());
            }
        }
        self.changed_head(&heads).await
    }

    /// Step 2 for one group. The marks go first, so that no vacuum takes the hints for strays.
    async fn mark(&self, commit: u64, participant: &mut Participant<'_>) -> Result<bool> {
        let mut writes = Vec::new();
        for &(stage, mutation) in &participant.prepared {
            writes.push(mutation.old.with_mark(Mark { commit, stage })?);
        }
        if Rule::Pointers.holds() {
            writes.extend(
                participant.prepared.iter().flat_map(|(_, mutation)| mutation.pointers.clone()),
            );
        }
        for mut batch in pack_each(writes) {
            let marks = batch.len().min(participant.prepared.len() - participant.marked.len());
            batch.push(self.touch_head(participant.head.clone()));
            let Some(etags) = self.send_marks(&participant.partition, &batch, marks).await? else {
                return Ok(false);
            };
            participant.marked.extend(etags.marks);
            if !matches!(participant.head, Verb::Upsert) {
                participant.head = Verb::Replace(etags.head);
            }
        }
        Ok(true)
    }

    /// Sends a batch that starts with this many marks and ends with the head. It returns nothing
    /// if a rival was first.
    async fn send_marks(
        &self,
        partition: &str,
        batch: &[Write],
        marks: usize,
    ) -> Result<Option<MarkEtags>> {
        let sent = self.send(partition, batch).await?;
        let mut etags = match sent.reply {
            Reply::Applied(etags) => etags,
            _ if sent.had_lost_reply => self.own_etags(partition, batch, marks).await?,
            _ => return Ok(None),
        };
        let head = etags.pop().flatten();
        let marks: Option<Vec<_>> = etags.into_iter().take(marks).collect();
        Ok(marks.zip(head).map(|(marks, head)| MarkEtags { marks, head }))
    }

    /// After a lost reply and then a refusal: the ETags of such a batch's marks and of its head,
    /// for each that still has what the batch wrote there.
    async fn own_etags(
        &self,
        partition: &str,
        batch: &[Write],
        marks: usize,
    ) -> Result<Vec<Option<String>>> {
        let writes: Vec<_> = batch[..marks].iter().chain(batch.last()).collect();
        let rows = try_join_all(writes.iter().map(|write| self.get(partition, &write.key))).await?;
        let own_etag = |(write, row): (&&Write, Option<Row>)| {
            let row = row.filter(|row| row.cells.mark == write.cells.mark)?;
            Some(row.etag)
        };
        Ok(writes.iter().zip(rows).map(own_etag).collect())
    }

    /// A key of a group whose head is no longer as it was read.
    pub(crate) async fn changed_head(&self, heads: &Heads) -> Result<Option<AnyKey>> {
        let now = try_join_all(heads.keys().map(|partition| self.get(partition, HEAD))).await?;
        let mut compared = heads.values().zip(now).filter(|_| Rule::Validate.holds());
        Ok(compared
            .find(|((_, etag), now)| etag.as_ref() != now.as_ref().map(|row| &row.etag))
            .map(|((key, _), _)| key.clone()))
    }

    /// Keeps others from taking a slow commit for a dead one. It never returns.
    async fn send_heartbeats<T>(&self, id: u64) -> T {
        loop {
            sleep(HEARTBEAT_TIMEOUT / 3).await;
            let cells = Cells { meta: Some(self.new_id().to_string().into()), ..Cells::default() };
            let sign = Write { key: RECORD.to_owned(), verb: Verb::Merge(None), cells };
            // It must not queue behind the commit's own requests.
            self.send_without_permit(&names::commit(id), &[sign]).await.ok();
        }
    }

    /// Step 4. After a lost reply, a missing record may be one that was finished and vacuumed.
    async fn decide(&self, id: u64, first: &PreparedMutation) -> Result<bool> {
        let sent = self
            .send(&names::commit(id), &[Write::marking(RECORD, Verb::Merge(None), COMMITTED)])
            .await?;
        Ok(sent.is_applied()
            || sent.had_lost_reply && self.was_applied(&first.old.key, &first.meta).await?)
    }

    /// Step 5 for one group. When it succeeds, none of the group's marks is left.
    async fn finish(&self, commit: u64, participant: &Participant<'_>) -> Result<()> {
        let over_mark = |(&(stage, mutation), etag): (&(u32, &PreparedMutation), &String)| {
            let mut writes = mutation.writes.clone();
            writes[0].verb = Verb::Replace(etag.clone());
            (mutation.old.key.clone(), Mark { commit, stage }, writes)
        };
        for batch in pack(
            participant.prepared.iter().zip(&participant.marked).map(over_mark),
            |(.., writes)| writes,
        ) {
            let (keys, marks, writes): (Vec<_>, Vec<_>, Vec<_>) = batch.into_iter().collect();
            // An entity whose writes do not fit one batch is alone here.
            if !self.replace_marked(&participant.partition, marks[0], writes.concat()).await? {
                try_join_all(keys.iter().map(|key| self.load(key, Undecided::Ignore))).await?;
            }
        }
        Ok(())
    }

    /// Takes an aborted commit's marks off, which spares the next reader doing so.
    async fn unmark(&self, participant: &Participant<'_>) -> Result<()> {
        let marked = participant.prepared.iter().zip(&participant.marked);
        let writes = marked.map(|((_, it), etag)| {
            EntityRow { etag: Some(etag.clone()), ..it.old.clone() }.raise_sequence(0)
        });
        for batch in pack_each(writes.collect::<Result<Vec<_>>>()?) {
            self.send_once(&participant.partition, &batch).await?;
        }
        Ok(())
    }
}
