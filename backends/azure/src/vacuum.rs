//! Removing what crashes, conflicts and deletes leave behind.
//!
//! An index row may go only when its entity does not list it *and* never can: its sequence has
//! reached the row's stamp. An ancestor row has no stamp, and goes in one batch with its entity.
//! Tombstones go after a day, far longer than any request stays in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore_core::backend::{Catalogue, Entries, Entry, EntryParts, IndexClass, IndexRef};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Result};

use crate::entity::{EntityRow, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::rules::Rule;
use crate::scan::bytes_of;
use crate::service::{Row, Span, Verb, Write};
use crate::store::{Store, corrupt};

pub(crate) const TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const PAGE: usize = 256;

/// An index row, with its entry as the entity would have it.
struct IndexRow {
    key: String,
    /// As a vacuum read it. A writer has none for its own rows.
    etag: Option<String>,
    index: IndexRef,
    entry: Vec<u8>,
}

impl IndexRow {
    /// There is none for a row of an index that has been dropped.
    fn parse(key: String, bytes: &[u8], catalogue: &Catalogue) -> Result<Option<Self>> {
        let (id, direction) = names::index_of(&key).ok_or_else(corrupt)?;
        let entry = match direction {
            Direction::Ascending => bytes.to_vec(),
            Direction::Descending => EntryParts::new(bytes, direction).mirrored().collect(),
        };
        Ok(catalogue.indexes().find(|(_, index)| index.id == id).map(|(_, index)| Self {
            key,
            etag: None,
            index,
            entry,
        }))
    }

    fn entry(&self) -> Entry<'_> {
        Entry { index: self.index, bytes: &self.entry }
    }

    fn stamp(&self) -> Option<u64> {
        names::stamp_of(&self.key).filter(|_| self.index.class != IndexClass::Ancestor)
    }

    fn is_listed(&self, entity: &EntityRow, entries: &Entries) -> bool {
        let stamp = entity.meta.stamps.get(&self.index.id);
        stamp.is_some_and(|stamp| self.stamp().is_none_or(|own| own == *stamp))
            && (self.index.class == IndexClass::Keys || entries.contains(self.entry()))
    }
}

impl Store {
    /// Returns how many rows it removed.
    pub(crate) async fn vacuum(&self) -> Result<u64> {
        let (mut removed, mut resume) = (0, None);
        loop {
            let page = self.page(None, PAGE, resume).await?;
            let (entries, others): (Vec<_>, Vec<_>) =
                page.rows.into_iter().partition(|row| row.key.starts_with('x'));
            removed += self.vacuum_entries(entries).await?;
            for row in others {
                removed += self.vacuum_row(row).await?;
            }
            resume = page.resume;
            if resume.is_none() {
                return Ok(removed);
            }
        }
    }

    async fn vacuum_entries(&self, rows: Vec<Row>) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        // Read after the rows, so it knows every index of theirs that has not been dropped.
        let catalogue = self.reload_catalogue().await?;
        let (mut owned, mut dropped) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for row in rows {
            match IndexRow::parse(row.key.clone(), &bytes_of(&row)?, &catalogue)? {
                Some(parsed) => {
                    let owner = catalogue.owner(parsed.entry())?;
                    let etag = Some(row.etag).filter(|_| Rule::StraysByEtag.holds());
                    owned
                        .entry((row.partition, owner))
                        .or_default()
                        .push(IndexRow { etag, ..parsed });
                }
                None => dropped.entry(row.partition).or_default().push(row.key),
            }
        }
        let mut removing = Vec::new();
        for ((partition, key), rows) in &owned {
            removing.push(self.remove_strays(partition, key, rows, true));
        }
        let mut removed = try_join_all(removing).await?.into_iter().sum();
        for (partition, keys) in dropped {
            removed += keys.len() as u64;
            self.delete_all(&partition, keys).await?;
        }
        Ok(removed)
    }

    /// Removes the index rows of a write that lost to a rival, unless the rival lists the same.
    pub(crate) async fn remove_abandoned(
        &self,
        shard: &str,
        key: &AnyKey,
        rows: Vec<Write>,
    ) -> Result<()> {
        let (catalogue, mut parsed) = (self.catalogue(), Vec::new());
        for row in rows {
            let bytes = row
                .cells
                .name
                .map(Vec::from)
                .or_else(|| names::bytes_of(&row.key))
                .ok_or_else(corrupt)?;
            parsed.extend(IndexRow::parse(row.key, &bytes, &catalogue)?);
        }
        self.remove_strays(shard, key, &parsed, false).await.map(drop)
    }

    /// Removes those of an entity's rows in one partition that it does not list. A row that a write
    /// under way could yet list is left, unless `may_interrupt`: that write must then start again.
    async fn remove_strays(
        &self,
        partition: &str,
        key: &AnyKey,
        rows: &[IndexRow],
        may_interrupt: bool,
    ) -> Result<u64> {
        let entity = self.load(key, Undecided::Await).await?;
        let catalogue = self.catalogue_for([&entity]).await?;
        let entries = entity
            .stored
            .as_ref()
            .map(|it| catalogue.entries(key, it))
            .transpose()?
            .unwrap_or_default();
        let mut strays: Vec<_> =
            rows.iter().filter(|row| !row.is_listed(&entity, &entries)).collect();
        if strays.is_empty() {
            return Ok(0);
        }
        if partition == entity.partition() {
            let deletes = strays.iter().map(|row| Write::bare(&row.key, Verb::Delete(None)));
            let writes = [entity.raise_sequence(0)?].into_iter().chain(deletes).collect();
            return Ok(if self.send_chained(partition, writes).await? {
                strays.len() as u64
            } else {
                0
            });
        }
        let latest = strays.iter().filter_map(|row| row.stamp()).max().unwrap_or_default();
        if latest > entity.meta.sequence && Rule::SequenceFirst.holds() {
            let is_raised = may_interrupt
                && self
                    .send(&entity.partition(), &[entity.raise_sequence(latest)?])
                    .await?
                    .is_applied();
            strays.retain(|row| is_raised || row.stamp() <= Some(entity.meta.sequence));
        }
        // Meanwhile another vacuum may purge the tombstone, and the entity be created again with
        // these very rows. Their ETags then differ.
        let deletes =
            strays.iter().map(|row| Write::bare(&row.key, Verb::Delete(row.etag.clone())));
        self.send_each(partition, deletes.collect()).await
    }

    async fn vacuum_row(&self, row: Row) -> Result<u64> {
        let is_spent = match (row.partition.as_bytes(), row.key.as_bytes()) {
            ([b't', ..], _) => return self.vacuum_commit(&row.partition).await,
            ([b'g', ..], [b'e', ..]) => {
                let entity = EntityRow::parse(AnyKey::from_bytes(&bytes_of(&row)?)?, row.clone())?;
                let entity = self.resolve(entity, Undecided::Await).await?;
                row.age >= TOMBSTONE_LIFE && entity.stored.is_none()
            }
            _ if row.age < TOMBSTONE_LIFE => false,
            (_, [b'c', ..]) => !self.is_part_in_use(&row.key).await?,
            // Entities' rows come before the head, and so have been dealt with.
            ([b'g', ..], _) if row.key == HEAD => {
                self.first_rows(&row.partition, "e".."f", 1).await?.is_empty()
            }
            _ => false,
        };
        let delete = [Write::bare(row.key, Verb::Delete(Some(row.etag)))];
        Ok(u64::from(is_spent && self.send(&row.partition, &delete).await?.is_applied()))
    }

    /// Sees a commit decided and its marks gone, and only then removes its record and stages.
    async fn vacuum_commit(&self, partition: &str) -> Result<u64> {
        let id = u64::from_str_radix(&partition[1..], 16).map_err(|_| corrupt())?;
        let is_committed = self.decision(id, Undecided::Await).await? == Some(true);
        let stages = self.first_rows(partition, "s".."t", usize::MAX).await?;
        for stage in stages.iter().filter(|_| is_committed) {
            self.load(&AnyKey::from_bytes(&bytes_of(stage)?)?, Undecided::Await).await?;
        }
        let record = is_committed.then(|| RECORD.to_owned());
        let keys: Vec<_> =
            record.into_iter().chain(stages.into_iter().map(|stage| stage.key)).collect();
        let removed = keys.len() as u64;
        self.delete_all(partition, keys).await.map(|()| removed)
    }

    async fn first_rows(
        &self,
        partition: &str,
        keys: std::ops::Range<&str>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let span = Span {
            partition: partition.to_owned(),
            keys: keys.start.to_owned()..keys.end.to_owned(),
        };
        let mut page = self.page(Some(&span), limit, None).await?;
        while page.rows.len() < limit && page.resume.is_some() {
            let next = self.page(Some(&span), limit, page.resume).await?;
            page.rows.extend(next.rows);
            page.resume = next.resume;
        }
        Ok(page.rows)
    }
}
