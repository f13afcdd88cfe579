//! What a transaction has read, and what its commit must find unchanged.
//!
//! A read is *guarded* in one of three ways:
//!
//! - By its group's head, if that was read first. One check then covers any number of rows, and
//!   all that a query could have found.
//! - By the row's own ETag, which saves reading the head of a group that has only one row of interest.
//! - By the commit's own write of the row, which is conditional on that ETag. This costs nothing, so
//!   it replaces the other two wherever it can.
//!
//! A query without an ancestor also has its [ranges](crate::ranges) checked.

use std::collections::{BTreeMap, BTreeSet};

use kinstore_core::AnyKey;

use crate::entity::EntityRow;
use crate::names;
use crate::prepare::PreparedMutation;
use crate::ranges::Ranges;
use crate::service::Verb;

/// A group's head as a transaction read it.
#[derive(Clone)]
pub(crate) struct Head {
    /// A key in the group, to name in a conflict.
    pub(crate) key: AnyKey,
    /// `None` if the group had no head.
    pub(crate) etag: Option<String>,
}

/// What a commit must find unchanged, besides the rows that it writes.
#[derive(Clone, Default)]
pub(crate) struct Guards {
    /// By partition.
    pub(crate) heads: BTreeMap<String, Head>,
    /// The ETag of each entity's row, or `None` if it had no row.
    pub(crate) rows: BTreeMap<AnyKey, Option<String>>,
    pub(crate) ranges: Option<Ranges>,
}

impl Guards {
    /// How a commit writes a group's head: as long as it is unchanged, if it guards anything.
    pub(crate) fn condition_on_head(&self, partition: &str) -> Verb {
        match self.heads.get(partition) {
            Some(head) => Verb::if_unchanged(head.etag.as_ref()),
            None => Verb::Upsert,
        }
    }
}

#[derive(Default)]
pub(crate) struct Reads {
    /// Each row is read only once. Later gets are served from here, and the commit uses its ETag.
    rows: BTreeMap<AnyKey, EntityRow>,
    /// By partition, each group that has been read in any way.
    groups: BTreeMap<String, Group>,
    /// Whether some row was taken to be absent, and never read.
    has_assumed: bool,
    /// `None` unless it has run a query without an ancestor.
    pub(crate) ranges: Option<Ranges>,
}

#[derive(Default)]
struct Group {
    head: Option<Head>,
    is_queried: bool,
    /// The entities that were read after the head, and those that were read without it.
    after_head: Vec<AnyKey>,
    without_head: Vec<AnyKey>,
}

impl Reads {
    pub(crate) fn row(&self, key: &AnyKey) -> Option<&EntityRow> {
        self.rows.get(key)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &EntityRow> {
        self.rows.values()
    }

    pub(crate) fn has_head(&self, key: &AnyKey) -> bool {
        self.groups.get(&names::group(key)).is_some_and(|group| group.head.is_some())
    }

    pub(crate) fn has_queried(&self) -> bool {
        self.ranges.is_some() || self.groups.values().any(|group| group.is_queried)
    }

    pub(crate) fn is_in_one_group(&self) -> bool {
        self.groups.len() == 1
    }

    pub(crate) fn is_at_most_one_get(&self) -> bool {
        self.rows.len() <= 1 && !self.has_queried() && !self.has_assumed
    }

    /// One of these keys for each group whose head should be read before them.
    ///
    /// A transaction in a single group always reads its head, so that it can commit in one batch.
    pub(crate) fn heads_to_read<'a>(&self, keys: &'a [AnyKey]) -> Vec<&'a AnyKey> {
        let mut unread = BTreeMap::<_, BTreeSet<_>>::new();
        for key in keys.iter().filter(|key| !self.rows.contains_key(*key)) {
            unread.entry(names::group(key)).or_default().insert(key);
        }
        let spans_groups = !self.groups.is_empty() || unread.len() > 1;
        let mut heads = Vec::new();
        for (partition, keys) in unread {
            let needs_head = match self.groups.get(&partition) {
                Some(group) => group.head.is_none(),
                None => keys.len() > 1 || !spans_groups,
            };
            if needs_head {
                heads.extend(keys.first());
            }
        }
        heads
    }

    /// If two calls race to read one head, the first result to be added is kept.
    pub(crate) fn add_head(&mut self, head: Head) {
        self.group(&head.key).head.get_or_insert(head);
    }

    pub(crate) fn add_query(&mut self, ancestor: &AnyKey) {
        self.group(ancestor).is_queried = true;
    }

    /// Keeps a row unless it has one already, and returns the one that it keeps.
    pub(crate) fn add_row(&mut self, row: EntityRow, is_after_head: bool) -> EntityRow {
        if let Some(earlier) = self.rows.get(&row.key) {
            return earlier.clone();
        }
        let group = self.group(&row.key);
        let keys = if is_after_head { &mut group.after_head } else { &mut group.without_head };
        keys.push(row.key.clone());
        self.rows.insert(row.key.clone(), row.clone());
        row
    }

    pub(crate) fn assume_absent(&mut self, key: &AnyKey) {
        self.has_assumed = true;
        self.add_row(EntityRow::absent(key.clone()), false);
    }

    /// What is left to check for a commit of these mutations.
    pub(crate) fn guards(&self, prepared: &[&PreparedMutation]) -> Guards {
        let written: BTreeSet<_> = prepared.iter().map(|mutation| &mutation.old.key).collect();
        let mut guards = Guards { ranges: self.ranges.clone(), ..Guards::default() };
        for (partition, group) in &self.groups {
            let is_all_written = group.after_head.iter().all(|key| written.contains(key));
            if let Some(head) = &group.head
                && (group.is_queried || !is_all_written)
            {
                guards.heads.insert(partition.clone(), head.clone());
            }
            for key in group.without_head.iter().filter(|key| !written.contains(key)) {
                let etag = self.rows.get(key).and_then(|row| row.etag.clone());
                guards.rows.insert(key.clone(), etag);
            }
        }
        guards
    }

    fn group(&mut self, key: &AnyKey) -> &mut Group {
        self.groups.entry(names::group(key)).or_default()
    }
}
