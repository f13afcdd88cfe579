//! One column family of an open database: scanning it, and the compactions that RocksDB would not
//! start.

use std::ops::Range;

use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, DBRawIterator, LiveFile,
    ReadOptions, properties,
};

use super::tuning::FAMILIES;
use crate::engine::{Part, Way};

/// A family is *scattered* once this share of it lies outside its last level, if that is at least
/// [`LEAST_SCATTERED`]. So merging it rewrites at most 32 bytes for each that was written.
const SCATTERED_SHARE: usize = 32;
const LEAST_SCATTERED: usize = 1 << 20;
/// Merging a larger family than this would outlast most pauses in writing.
const MOST_MERGED: usize = 1 << 30;
/// This many neighbouring files under [`SMALL_FILE`] are merged.
const SMALL_FILES: usize = 8;
const SMALL_FILE: usize = 1 << 20;
/// A memtable with fewer rows than this counts as empty.
const FEW_ROWS: u64 = 5_000;
/// Stepping over this many costs a scan as much as dozens of short queries.
pub(super) const MANY_TOMBSTONES: u64 = 1_000;

type Result<T> = std::result::Result<T, rocksdb::Error>;

#[derive(Clone, Copy)]
pub(super) struct Family<'a> {
    pub(super) db: &'a DB,
    pub(super) part: Part,
    pub(super) handle: &'a ColumnFamily,
}

impl<'a> Family<'a> {
    /// An iterator that keeps to a range, at the row that a scan meets first.
    pub(super) fn start_scan(
        self,
        range: Range<&[u8]>,
        way: Way,
        mut options: ReadOptions,
    ) -> DBRawIterator<'a> {
        options.set_iterate_upper_bound(range.end);
        if way == Way::Down {
            options.set_iterate_lower_bound(range.start);
        }
        let mut rows = self.db.raw_iterator_cf_opt(self.handle, options);
        match way {
            Way::Up => rows.seek(range.start),
            Way::Down => rows.seek_to_last(),
        }
        rows
    }

    /// Merges a scattered family into one level, so that a read looks in one file. Says whether it
    /// did.
    pub(super) fn compact_if_scattered(self) -> Result<bool> {
        let files = self.files()?;
        let total = files.iter().map(|file| file.size).sum::<usize>() + self.memtable_bytes()?;
        let last_level = last_level(&files);
        let in_last_level = files.iter().filter(|file| Some(file.level) == last_level);
        let scattered = total - in_last_level.map(|file| file.size).sum::<usize>();
        if total > MOST_MERGED || scattered < LEAST_SCATTERED.max(total / SCATTERED_SHARE) {
            return Ok(false);
        }
        self.db.compact_range_cf(self.handle, None::<&[u8]>, None::<&[u8]>);
        Ok(true)
    }

    /// Deals with the tombstones that RocksDB would leave alone, and says whether there were any.
    ///
    /// RocksDB compacts a file that is dense with tombstones. But it does not look into the
    /// memtable, and a file that overlaps no other reaches the last level as it is, and stays
    /// there.
    pub(super) fn purge(self) -> Result<bool> {
        let name = properties::NUM_DELETES_ACTIVE_MEM_TABLE;
        if self.db.property_int_value_cf(self.handle, name)? >= Some(MANY_TOMBSTONES) {
            self.db.flush_cf(self.handle)?;
            return Ok(true);
        }
        let files = self.files()?;
        let last_level = last_level(&files);
        let is_stuck = |file: &&LiveFile| {
            Some(file.level) == last_level && file.num_deletions >= MANY_TOMBSTONES
        };
        let Some(file) = files.iter().find(is_stuck) else { return Ok(false) };
        self.rewrite(file.start_key.as_deref(), file.end_key.as_deref());
        Ok(true)
    }

    /// Rewrites every file, without the rows that no snapshot can see.
    pub(super) fn compact_whole(self) -> Result<()> {
        self.db.flush_cf(self.handle)?;
        self.rewrite(None, None);
        // A compaction reports no error itself, but after one the database refuses to flush.
        self.db.flush_cf(self.handle)
    }

    /// Merges each run of neighbouring small files, and says whether there was any.
    ///
    /// Every program that writes leaves a file. If that overlaps no other, RocksDB moves it down
    /// as it is, and so would keep a file for each time that the store was opened.
    ///
    /// Merging a run also rewrites the files under it, and in a large store a few small files can
    /// span all the others. So a run ends wherever a large file of a deeper level starts.
    pub(super) fn merge_small_files(self) -> Result<bool> {
        let mut files = self.files()?;
        files.retain(|file| file.level > 0);
        files.sort_by(|a, b| a.level.cmp(&b.level).then_with(|| a.start_key.cmp(&b.start_key)));
        let large = Vec::from_iter(files.iter().filter(|file| file.size >= SMALL_FILE));
        let are_mergeable = |a: &LiveFile, b: &LiveFile| {
            let starts_under = |file: &&LiveFile| {
                file.level > a.level && a.start_key < file.start_key && file.start_key <= b.end_key
            };
            a.level == b.level && a.size.max(b.size) < SMALL_FILE && !large.iter().any(starts_under)
        };
        let mut has_merged = false;
        for run in files.chunk_by(are_mergeable).filter(|run| run.len() >= SMALL_FILES) {
            self.rewrite(run[0].start_key.as_deref(), run[run.len() - 1].end_key.as_deref());
            has_merged = true;
        }
        Ok(has_merged)
    }

    fn rewrite(self, first: Option<&[u8]>, last: Option<&[u8]>) {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_cf_opt(self.handle, first, last, &options);
    }

    /// A memtable reserves a megabyte or so for its first row, so one with few rows counts as
    /// empty.
    fn memtable_bytes(self) -> Result<usize> {
        let property = |name| self.db.property_int_value_cf(self.handle, name);
        if property(properties::NUM_ENTRIES_ACTIVE_MEM_TABLE)? < Some(FEW_ROWS) {
            return Ok(0);
        }
        Ok(property(properties::CUR_SIZE_ACTIVE_MEM_TABLE)?.unwrap_or(0) as usize)
    }

    fn files(self) -> Result<Vec<LiveFile>> {
        let mut files = self.db.live_files()?;
        files.retain(|file| file.column_family_name == FAMILIES[self.part as usize]);
        Ok(files)
    }
}

/// The files of level 0 overlap, so level 0 does not count even if it is the only level.
fn last_level(files: &[LiveFile]) -> Option<i32> {
    files.iter().map(|file| file.level).max().filter(|level| *level > 0)
}
