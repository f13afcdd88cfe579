//! RocksDB: a folder with a column family for each part, and a marker file of our own.
//!
//! Opening locks the [`marker`], and lets [`recovery`] check the files, before RocksDB sees the
//! folder.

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
mod tuning;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kinstore_core::{Error, Result};
use parking_lot::Mutex;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::perf::{PerfContext, PerfMetric};
use rocksdb::{DB, ReadOptions, WriteBatch, WriteOptions};

use self::drive_cache::DriveCache;
use self::family::{Family, MANY_TOMBSTONES};
use self::gaps::Gaps;
use self::marker::{MARKER, Marker};
use self::tuning::FAMILIES;
use super::{
    Batch, Costs, Engine, Part, Range, Snapshot, Visitor, Way, corrupt, sync_folder_of, unavailable,
};
use crate::{LocalOptions, rows};

/// Entities are copied into indexes, because one get costs as much as a short scan.
const CARRIED_BYTES: usize = 1_024;

pub(crate) struct RocksDb(Arc<Folder>);

struct Folder {
    db: DB,
    cache_bytes: usize,
    /// Each part's gaps. The lock is held through a commit, so that a snapshot gets the gaps of its
    /// moment.
    gaps: Mutex<[Gaps; 2]>,
    /// For each part, whether a scan has stepped over many tombstones that no gap covers.
    wants_purge: [AtomicBool; 2],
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
        let mut database = tuning::database();
        // A finished store that has lost its files must not start again as an empty one.
        database.create_if_missing(is_unfinished);
        database.create_missing_column_families(is_unfinished);
        let families = tuning::families(options.cache_bytes);
        let db = DB::open_cf_descriptors(&database, path, families).map_err(failure)?;
        if is_unfinished {
            marker.write_format(path)?;
        }
        let drive_cache = if flushes_drive {
            let file = marker.file.try_clone().map_err(unavailable)?;
            Some(DriveCache::new(&db, file)?)
        } else {
            None
        };
        let cache_bytes = tuning::block_cache_bytes(options.cache_bytes);
        let folder = Folder {
            db,
            cache_bytes,
            gaps: Mutex::default(),
            wants_purge: Default::default(),
            drive_cache,
            _marker: marker,
        };
        folder.sync_new_log()?;
        folder.compact_with(Family::merge_small_files)?;
        Ok(Self(Arc::new(folder)))
    }
}

/// The root of a new file system counts as empty, though it holds `lost+found`.
fn is_missing_or_empty(folder: &Path) -> bool {
    let Ok(mut entries) = folder.read_dir() else { return !folder.exists() };
    entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"))
}

impl Folder {
    /// Makes a log that has no commit yet survive a power cut, since a store without its log is
    /// refused. RocksDB starts one on opening and on each flush, and on btrfs does not sync the
    /// folder.
    fn sync_new_log(&self) -> Result<()> {
        sync_folder_of(&self.db.path().join(MARKER)).map_err(unavailable)
    }

    fn families(&self) -> Result<[Family<'_>; 2]> {
        let family = |part: Part| {
            let handle = self.db.cf_handle(FAMILIES[part as usize])?;
            Some(Family { db: &self.db, part, handle })
        };
        match [Part::Entities, Part::Entries].map(family) {
            [Some(entities), Some(entries)] => Ok([entities, entries]),
            _ => Err(rows::foreign()),
        }
    }

    /// Runs a compaction on each family. Each says whether it found anything to do.
    fn compact_with<'a>(
        &'a self,
        compact: impl Fn(Family<'a>) -> Result<bool, rocksdb::Error>,
    ) -> Result<()> {
        let families = self.families()?;
        for family in families {
            let has_compacted = compact(family).map_err(failure)?;
            if has_compacted {
                self.sync_new_files(families)?;
            }
        }
        Ok(())
    }

    /// Makes the files of a flush or a compaction survive a power cut.
    fn sync_new_files(&self, families: [Family<'_>; 2]) -> Result<()> {
        self.sync_new_log()?;
        if let Some(drive_cache) = &self.drive_cache {
            let _no_commit = self.gaps.lock();
            drive_cache.flush(&self.db, families.map(|family| family.handle))?;
        }
        Ok(())
    }

    /// Moves every commit from the log into tables, and ends all compaction.
    fn shut_down(&self) -> Result<()> {
        let families = self.families()?;
        let handles = families.map(|family| family.handle);
        let flushed = self.db.flush_cfs_opt(&handles, &Default::default());
        // No table may be finished after the last flush of the drive.
        self.db.cancel_all_background_work(true);
        self.sync_new_files(families)?;
        flushed.map_err(failure)
    }
}

impl Engine for RocksDb {
    fn costs(&self) -> Costs {
        Costs {
            cache_bytes: self.0.cache_bytes,
            carried_bytes: CARRIED_BYTES,
            compacts_alone: false,
        }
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
            let family = families[part as usize].handle;
            match value {
                Some(value) => writes.put_cf(family, key, value),
                None => writes.delete_cf(family, key),
            }
        }
        let entries = families[Part::Entries as usize].handle;
        for range in &batch.cleared {
            writes.delete_range_cf(entries, &range.start, &range.end);
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        let mut gaps = self.0.gaps.lock();
        // If the write fails, nobody can tell which gaps still hold.
        let gaps_before = std::mem::take(&mut *gaps);
        self.0.db.write_opt(writes, &options).map_err(failure)?;
        *gaps = gaps_after(batch, gaps_before, families).unwrap_or_default();
        if let Some(drive_cache) = &self.0.drive_cache {
            drive_cache.flush(&self.0.db, families.map(|family| family.handle))?;
        }
        Ok(())
    }

    fn tidy(&self) -> Result<bool> {
        self.0.compact_with(Family::compact_if_scattered)?;
        Ok(false)
    }

    fn purge(&self) -> Result<()> {
        self.0.compact_with(|family| {
            let is_wanted = self.0.wants_purge[family.part as usize].swap(false, Ordering::Relaxed);
            if is_wanted { family.purge() } else { Ok(false) }
        })
    }

    fn compact(&self) -> Result<()> {
        self.0.compact_with(|family| family.compact_whole().map(|()| true))
    }

    fn shut_down(&self) {
        // A failure is harmless: the log has every commit, and the next open replays it.
        self.0.shut_down().ok();
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let checkpoint = Checkpoint::new(&self.0.db).map_err(failure)?;
        checkpoint.create_checkpoint(path).map_err(failure)?;
        self.0.sync_new_log()?;
        Marker::lock(path)?.write_format(path)
    }
}

/// The gaps once a batch has been written.
fn gaps_after(
    batch: &Batch,
    mut gaps: [Gaps; 2],
    families: [Family<'_>; 2],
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
        // A key that is put twice would end the cutting of its gap early.
        puts.dedup();
        gaps[part as usize].update(families[part as usize], &puts, &deletes)?;
    }
    Ok(gaps)
}

struct Reader<'a> {
    /// Shared by all gets, so that each need not allocate its own.
    options: ReadOptions,
    snapshot: rocksdb::Snapshot<'a>,
    families: [Family<'a>; 2],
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
        // RocksDB keeps these counters for each thread.
        let counters = PerfContext::default();
        let tombstones_met = || counters.metric(PerfMetric::InternalDeleteSkippedCount);
        let met_before = tombstones_met();
        self.borrow_dependent().scan(range, visit)?;
        if tombstones_met().saturating_sub(met_before) >= MANY_TOMBSTONES {
            self.borrow_owner().wants_purge[range.part as usize].store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn wants_purge(&self) -> bool {
        self.borrow_owner().wants_purge.iter().any(|flag| flag.load(Ordering::Relaxed))
    }
}

impl Reader<'_> {
    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let Range { part, start, end, way, is_walk } = range;
        let Self { snapshot, families, gaps, .. } = self;
        let family = families[part as usize];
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
