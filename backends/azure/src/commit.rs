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
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use kinstore_core::{AnyKey, ErrorKind, Result};
use tokio::time::sleep;

use crate::change::Change;
use crate::entity::{COMMITTED, EntityRow, LEASE, Mark, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::rules::Rule;
use crate::service::{Cells, Reply, Verb, Write, pack, pack_each};
use crate::store::{Store, to_json};

/// By partition: a key of each group that a transaction read, and its head's ETag if it had a head.
pub(crate) type Heads = BTreeMap<String, (AnyKey, Option<String>)>;

/// One group's part of a commit.
struct Part<'a> {
    partition: String,
    /// Each change, with the number of its stage.
    changes: Vec<(u32, &'a Change)>,
    /// The ETag of each row that is known to be marked, in the same order.
    marked: Vec<String>,
    /// The head as this commit last left it, unless it is no transaction and does not care.
    head: Option<Option<String>>,
}

impl Store {
    /// Returns a key of the group over which it conflicted, if it did not commit.
    pub(crate) async fn commit_in_steps(
        self: &Arc<Self>,
        changes: &[&Change],
        heads: &Heads,
    ) -> Result<Option<AnyKey>> {
        let Some(first) = changes.first() else { return self.changed_head(heads).await };
        let (id, mut groups) = (self.new_id(), BTreeMap::<_, Vec<_>>::new());
        (0..).zip(changes).for_each(|(stage, it)| {
            groups.entry(it.old.partition()).or_default().push((stage, *it))
        });
        let part = |(partition, changes)| {
            let head = heads.get(&partition).map(|(_, etag)| etag.clone());
            Part { partition, changes, marked: Vec::new(), head }
        };
        let mut parts: Vec<_> = groups.into_iter().map(part).collect();

        let prepared = tokio::select! {
            biased;
            prepared = self.prepare_commit(id, changes, &mut parts, heads) => prepared,
            never = self.show_life(id) => never,
        };
        let conflict = match prepared {
            Ok(None) if self.decide(id, first).await? => Ok(None),
            Ok(None) => Ok(Some(first.old.key.clone())),
            // A lost reply to any step so far is as good as a conflict: the next try has a new id.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                Ok(Some(first.old.key.clone()))
            }
            other => other,
        };

        // From here on the outcome stands whatever fails, and others can finish what is left.
        let (store, mut rows) = (self.clone(), vec![RECORD.to_owned()]);
        rows.extend((0..changes.len() as u32).map(names::stage));
        if !matches!(conflict, Ok(None)) {
            if self.delete_all(&names::commit(id), rows).await.is_ok() {
                join_all(parts.iter().map(|part| self.unmark(part))).await;
            }
        } else if try_join_all(parts.iter().map(|part| self.finish(id, part))).await.is_ok() {
            self.chore(async move { store.delete_all(&names::commit(id), rows).await }).await;
        }
        conflict
    }

    /// Steps 1 to 3.
    async fn prepare_commit(
        &self,
        id: u64,
        changes: &[&Change],
        parts: &mut [Part<'_>],
        heads: &Heads,
    ) -> Result<Option<AnyKey>> {
        let mut rows = vec![Write::bare(RECORD, Verb::Insert)];
        for (number, change) in (0..).zip(changes) {
            let name = Some(Bytes::copy_from_slice(change.old.key.as_bytes()));
            let cells = Cells { name, ..change.writes[0].cells.clone() };
            rows.push(Write { key: names::stage(number), verb: Verb::Insert, cells });
        }
        // Never sent twice: a late copy could bring back a record that has been aborted.
        for batch in pack_each(rows) {
            if let Reply::Refused = self.send_once(&names::commit(id), &batch).await? {
                return Ok(Some(changes[0].old.key.clone()));
            }
        }
        let marked = join_all(parts.iter_mut().map(|part| self.mark(id, part))).await;
        let mut heads = heads.clone();
        for (part, is_marked) in parts.iter().zip(marked) {
            if !is_marked? {
                return Ok(Some(part.changes[0].1.old.key.clone()));
            }
            // A lone group's last batch placed its last mark and checked its head at one instant.
            match heads.get_mut(&part.partition).zip(part.head.clone()).filter(|_| parts.len() > 1)
            {
                Some(((_, etag), now)) => *etag = now,
                None => drop(heads.remove(&part.partition)),
            }
        }
        self.changed_head(&heads).await
    }

    /// Step 2 for one group. The marks go first, so that no vacuum takes the hints for strays.
    async fn mark(&self, commit: u64, part: &mut Part<'_>) -> Result<bool> {
        let mut writes = Vec::new();
        for (stage, Change { old, .. }) in &part.changes {
            let mut write = match &old.etag {
                Some(etag) => Write::bare(old.name().0, Verb::Merge(Some(etag.clone()))),
                None => old.replace(&old.meta, None)?,
            };
            write.cells.mark = Some(to_json(&Mark { commit, stage: *stage })?);
            writes.push(write);
        }
        let hints = part.changes.iter().flat_map(|(_, change)| &change.hints);
        writes.extend(hints.filter(|_| Rule::Hints.holds()).cloned());
        for mut batch in pack_each(writes) {
            batch.push(
                self.head(
                    part.head.as_ref().map_or(Verb::Upsert, |etag| Verb::over(etag.as_ref())),
                ),
            );
            let Reply::Applied(mut etags) = self.send_once(&part.partition, &batch).await? else {
                return Ok(false);
            };
            part.head = part.head.take().and(etags.pop());
            part.marked
                .extend(etags.into_iter().flatten().take(part.changes.len() - part.marked.len()));
        }
        Ok(part.marked.len() == part.changes.len())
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
    async fn show_life<T>(&self, id: u64) -> T {
        loop {
            sleep(LEASE / 3).await;
            let cells = Cells { meta: Some(self.new_id().to_string().into()), ..Cells::default() };
            let sign = Write { key: RECORD.to_owned(), verb: Verb::Merge(None), cells };
            self.send_once(&names::commit(id), &[sign]).await.ok();
        }
    }

    /// Step 4. After a lost reply, a missing record may be one that was finished and vacuumed.
    async fn decide(&self, id: u64, first: &Change) -> Result<bool> {
        let sent = self
            .send(&names::commit(id), &[Write::marking(RECORD, Verb::Merge(None), COMMITTED)])
            .await?;
        Ok(sent.is_applied()
            || sent.is_repeat && self.has_received(&first.old.key, &first.meta).await?)
    }

    /// Step 5 for one group. When it succeeds, none of the group's marks is left.
    async fn finish(&self, commit: u64, part: &Part<'_>) -> Result<()> {
        let over_mark = |(&(stage, change), etag): (&(u32, &Change), &String)| {
            let mut writes = change.writes.clone();
            writes[0].verb = Verb::Replace(etag.clone());
            (change.old.key.clone(), Mark { commit, stage }, writes)
        };
        for batch in
            pack(part.changes.iter().zip(&part.marked).map(over_mark), |(.., writes)| writes)
        {
            let (keys, marks, writes): (Vec<_>, Vec<_>, Vec<_>) = batch.into_iter().collect();
            // An entity whose writes do not fit one batch is alone here.
            if !self.replace_marked(&part.partition, marks[0], writes.concat()).await? {
                try_join_all(keys.iter().map(|key| self.load(key, Undecided::Ignore))).await?;
            }
        }
        Ok(())
    }

    /// Takes an aborted commit's marks off, which spares the next reader doing so.
    async fn unmark(&self, part: &Part<'_>) -> Result<()> {
        let marked = part.changes.iter().zip(&part.marked);
        let writes = marked.map(|((_, it), etag)| {
            EntityRow { etag: Some(etag.clone()), ..it.old.clone() }.raise(0)
        });
        for batch in pack_each(writes.collect::<Result<Vec<_>>>()?) {
            self.send_once(&part.partition, &batch).await?;
        }
        Ok(())
    }
}
