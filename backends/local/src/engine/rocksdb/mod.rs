//! RocksDB: a folder with a column family for each part, and a marker file of our own.
//!
//! Opening locks the [`marker`], and lets [`recovery`] check the files, before RocksDB sees the folder.

mod drive_cache;
mod family;
mod gaps;
mod log;
mod manifest;
mod marker;
mod recovery;
mod tear;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use kinstore_core::{Error, Result};
use parking_lot::Mutex;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType,
    DBRecoveryMode, LogLevel, Options, ReadOptions, WriteBatch, WriteOptions,
};

use self::drive_cache::DriveCache;
use self::family::Family;
use self::gaps::Gaps;
use self::marker::{MARKER, Marker};
use super::{
    Batch, Costs, Engine, Part, Range, Snapshot, Visitor, Way, corrupt, sync_folder_of, unavailable,
};
use crate::{LocalOptions, rows};

/// The column families, indexed by [`Part`]. With two, only the entities need Bloom filters, and a
/// read has fewer files to look in.
const FAMILIES: [&str; 2] = ["default", "entries"];
/// RocksDB gets little of the cache: the system caches its files too, and a cached answer is
/// quicker than a cached block. Entities are copied into indexes, because one get costs as much
/// as a short scan.
const COSTS: Costs = Costs { cache_share: 16, carried_bytes: 1_024 };
/// Extra cache for the indexes and filters of table files, without which every read is slow.
const FILE_CACHE: usize = 16 << 20;

pub(crate) struct RocksDb(Arc<Folder>);

struct Folder {
    db: DB,
    /// Each part's gaps. The lock is held through a commit, so that a snapshot gets those of its moment.
    gaps: Mutex<[Gaps; 2]>,
    /// `None` where RocksDB's own syncs are durable.
    drive_cache: Option<DriveCache>,
    /// Dropped after the database, and so unlocked only once that is closed.
    _marker: Marker,
}

impl RocksDb {
    pub(crate) fn open(path: &Path, options: &LocalOptions) -> Result<Self> {
        Self::open_with(path, options, drive_cache::NEEDS_FLUSHING)
    }

    fn open_with(path: &Path, options: &LocalOptions, flushes_drive: bool) -> Result<Self> {
        if is_missing_or_empty(path) {
            options.require_create()?;
            std::fs::create_dir_all(path).map_err(unavailable)?;
            sync_folder_of(path).map_err(unavailable)?;
        } else if !path.join(MARKER).is_file() {
            return Err(rows::foreign());
        }
        let marker = Marker::lock(path)?;
        let is_unfinished = !marker.check_format()?;
        recovery::prepare(path, is_unfinished)?;
        let mut tuning = database_options();
        // A finished store that has lost its files must not start again as an empty one.
        tuning.create_if_missing(is_unfinished);
        tuning.create_missing_column_families(is_unfinished);
        let cache_bytes = options.cache_bytes / COSTS.cache_share + FILE_CACHE;
        let cache = Cache::new_hyper_clock_cache(cache_bytes, 0);
        let families = [Part::Entities, Part::Entries].map(|part| family(part, &cache));
        let db = DB::open_cf_descriptors(&tuning, path, families).map_err(failure)?;
        if is_unfinished {
            marker.write_format(path)?;
        }
        let drive_cache = if flushes_drive {
            let file = marker.file.try_clone().map_err(unavailable)?;
            Some(DriveCache::new(&db, file)?)
        } else {
            None
        };
        let folder = Folder { db, gaps: Mutex::default(), drive_cache, _marker: marker };
        folder.sync_new_log()?;
        Ok(Self(Arc::new(folder)))
    }
}

/// The root of a new file system counts as empty, though it holds `lost+found`.
fn is_missing_or_empty(folder: &Path) -> bool {
    let Ok(mut entries) = folder.read_dir() else { return !folder.exists() };
    entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"))
}

fn database_options() -> Options {
    let mut options = Options::default();
    // There is one writer.
    options.set_allow_concurrent_memtable_write(false);
    // The default silently drops every commit after a damaged record of the log.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_max_total_wal_size(128 << 20);
    options.set_max_open_files(512);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

fn family(part: Part, cache: &Cache) -> ColumnFamilyDescriptor {
    let mut options = Options::default();
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    if part == Part::Entities {
        table.set_bloom_filter(10.0, false);
        options.set_memtable_prefix_bloom_ratio(0.05);
        options.set_memtable_whole_key_filtering(true);
    }
    // A small memtable is quicker to insert into and to search.
    options.set_write_buffer_size(if part == Part::Entities { 8 << 20 } else { 16 << 20 });
    options.set_max_write_buffer_number(3);
    options.set_level_zero_file_num_compaction_trigger(3);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    // Compact files that hold many deletions, because scans have to step over each one.
    options.add_compact_on_deletion_collector_factory(1_024, 256, 0.25);
    ColumnFamilyDescriptor::new(FAMILIES[part as usize], options)
}

impl Folder {
    /// Makes a log that has no commit yet survive a power cut, since a store without its log is
    /// refused. RocksDB starts one on opening and on each flush, and on btrfs does not sync the folder.
    fn sync_new_log(&self) -> Result<()> {
        sync_folder_of(&self.db.path().join(MARKER)).map_err(unavailable)
    }

    fn gaps_after(
        &self,
        batch: &Batch,
        mut gaps: [Gaps; 2],
        families: [&ColumnFamily; 2],
    ) -> Result<[Gaps; 2], rocksdb::Error> {
        for part in [Part::Entities, Part::Entries] {
            let mut puts = Vec::new();
            let mut deletes = Vec::new();
            for (_, key, value) in batch.iter().filter(|(written, ..)| *written == part) {
                match value {
                    Some(_) => puts.push(key),
                    None => deletes.push(key),
                }
            }
            let family = Family { db: &self.db, handle: families[part as usize] };
            gaps[part as usize].update(family, &puts, &deletes)?;
        }
        Ok(gaps)
    }

    fn families(&self) -> Result<[&ColumnFamily; 2]> {
        match FAMILIES.map(|name| self.db.cf_handle(name)) {
            [Some(entities), Some(entries)] => Ok([entities, entries]),
            _ => Err(rows::foreign()),
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // A failure is harmless: the log has every commit, and the next open replays it.
        if let Ok(families) = self.families() {
            self.db.flush_cfs_opt(&families, &Default::default()).ok();
            self.sync_new_log().ok();
            if let Some(drive_cache) = &self.drive_cache {
                // No table may be finished after the last flush of the drive.
                self.db.cancel_all_background_work(true);
                drive_cache.flush(&self.db, families).ok();
            }
        }
    }
}

impl Engine for RocksDb {
    fn costs(&self) -> Costs {
        COSTS
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let pinned = Pinned::try_new(self.0.clone(), |folder| {
            let gaps = folder.gaps.lock();
            let snapshot = folder.db.snapshot();
            let mut options = ReadOptions::default();
            options.set_snapshot(&snapshot);
            folder.families().map(|families| Reader {
                options,
                snapshot,
                families,
                gaps: gaps.clone(),
            })
        });
        Ok(Box::new(pinned?))
    }

    fn commit(&self, batch: &Batch) -> Result<()> {
        let mut writes = WriteBatch::with_capacity_bytes(batch.size() + batch.size() / 8 + 64);
        let families = self.0.families()?;
        for (part, key, value) in batch.iter() {
            let family = families[part as usize];
            match value {
                Some(value) => writes.put_cf(family, key, value),
                None => writes.delete_cf(family, key),
            }
        }
        for range in &batch.cleared {
            writes.delete_range_cf(families[Part::Entries as usize], &range.start, &range.end);
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        let mut gaps = self.0.gaps.lock();
        // If the write fails, nobody can tell which gaps still hold.
        let gaps_before = std::mem::take(&mut *gaps);
        self.0.db.write_opt(writes, &options).map_err(failure)?;
        *gaps = self.0.gaps_after(batch, gaps_before, families).unwrap_or_default();
        if let Some(drive_cache) = &self.0.drive_cache {
            drive_cache.flush(&self.0.db, families)?;
        }
        Ok(())
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let checkpoint = Checkpoint::new(&self.0.db).map_err(failure)?;
        checkpoint.create_checkpoint(path).map_err(failure)?;
        self.0.sync_new_log()?;
        Marker::lock(path)?.write_format(path)
    }
}

struct Reader<'a> {
    /// Shared by all gets, so that each need not allocate its own.
    options: ReadOptions,
    snapshot: rocksdb::Snapshot<'a>,
    families: [&'a ColumnFamily; 2],
    gaps: [Gaps; 2],
}

self_cell::self_cell! {
    /// A snapshot that keeps its database open.
    struct Pinned {
        owner: Arc<Folder>,
        #[covariant]
        dependent: Reader,
    }
}

impl Snapshot for Pinned {
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        let options = &self.borrow_dependent().options;
        match self.borrow_owner().db.get_pinned_opt(key, options).map_err(failure)? {
            Some(value) => visit(key, &value).map(drop),
            None => Ok(()),
        }
    }

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let Range { part, start, end, way, is_walk } = range;
        let Reader { snapshot, families, gaps, .. } = self.borrow_dependent();
        let family = Family { db: &self.borrow_owner().db, handle: families[part as usize] };
        for stretch in gaps[part as usize].stretches(start..end, way) {
            let mut options = ReadOptions::default();
            options.set_snapshot(snapshot);
            options.fill_cache(!is_walk);
            let mut rows = family.start_scan(stretch, way, options);
            while let Some((key, value)) = rows.item() {
                if !visit(key, value)? {
                    return Ok(());
                }
                match way {
                    Way::Up => rows.next(),
                    Way::Down => rows.prev(),
                }
            }
            rows.status().map_err(failure)?;
        }
        Ok(())
    }
}

fn failure(error: rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => corrupt(error),
        _ => unavailable(error),
    }
}
