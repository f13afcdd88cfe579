//! RocksDB: one column family, in a folder that a marker file claims.
//!
//! RocksDB writes to a folder before it finds it locked, and adopts any database. The marker is
//! what is locked and what gives the format, so that a folder that is refused stays untouched.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use kinstore_core::{Error, Result};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, LogLevel, Options,
    ReadOptions, WriteBatch, WriteOptions,
};

use super::{Batch, Engine, Snapshot, Visitor, Way, corrupt, locked, sync_folder_of, unavailable};
use crate::{LocalOptions, rows};

const MARKER: &str = "KINSTORE";

pub(crate) struct RocksDb(Arc<Folder>);

struct Folder {
    db: DB,
    /// Dropped after the database, and so unlocked only once that is closed.
    _marker: File,
}

impl RocksDb {
    pub(crate) fn open(path: &Path, options: &LocalOptions) -> Result<Self> {
        let is_new = match path.read_dir() {
            Ok(mut entries) => entries.all(|it| it.is_ok_and(|it| it.file_name() == "lost+found")),
            Err(_) => !path.exists(),
        };
        if is_new {
            options.require_create()?;
            std::fs::create_dir_all(path)
                .and_then(|()| sync_folder_of(path))
                .map_err(unavailable)?;
        } else if !path.join(MARKER).is_file() {
            return Err(rows::foreign());
        }
        let (marker, is_unfinished) = lock_marker(path)?;
        let mut tuning = tuning(options);
        // A finished store that has lost its files must not start again as an empty one.
        tuning.create_if_missing(is_unfinished);
        let db = DB::open(&tuning, path).map_err(failure)?;
        if is_unfinished {
            finish_marker(&marker, path)?;
        }
        Ok(Self(Arc::new(Folder { db, _marker: marker })))
    }
}

/// Locks the marker and checks its format. It is empty until the database has been created.
fn lock_marker(folder: &Path) -> Result<(File, bool)> {
    let mut options = File::options();
    let marker = options
        .read(true)
        .append(true)
        .create(true)
        .open(folder.join(MARKER))
        .map_err(unavailable)?;
    marker.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => locked(),
        TryLockError::Error(error) => unavailable(error),
    })?;
    let mut format = Vec::new();
    (&marker).take(64).read_to_end(&mut format).map_err(unavailable)?;
    if !format.is_empty() {
        rows::check_version(&format)?;
    }
    Ok((marker, format.is_empty()))
}

fn finish_marker(mut marker: &File, folder: &Path) -> Result<()> {
    let written = marker.write_all(rows::format().as_bytes()).and_then(|()| marker.sync_all());
    written.and_then(|()| sync_folder_of(&folder.join(MARKER))).map_err(unavailable)
}

fn tuning(local: &LocalOptions) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_hyper_clock_cache(local.engine_cache(), 0));
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);

    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(32 << 20);
    options.set_max_write_buffer_number(3);
    options.set_memtable_prefix_bloom_ratio(0.05);
    options.set_memtable_whole_key_filtering(true);
    // There is one writer.
    options.set_allow_concurrent_memtable_write(false);
    // Deleted rows that a scan steps over would make it cost more than it returns.
    options.add_compact_on_deletion_collector_factory(1_024, 256, 0.25);
    // The default drops, without a word, every commit after a damaged record of the log.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_max_open_files(512);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

impl Drop for Folder {
    fn drop(&mut self) {
        // This only spares the next open a replay of the log, which has everything.
        self.db.flush().ok();
    }
}

impl Engine for RocksDb {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(Pinned::new(self.0.clone(), |folder| {
            let snapshot = folder.db.snapshot();
            let mut options = ReadOptions::default();
            options.set_snapshot(&snapshot);
            Reader { options, snapshot }
        })))
    }

    fn commit(&self, batch: &Batch) -> Result<()> {
        let mut writes = WriteBatch::with_capacity_bytes(batch.size() + batch.size() / 8 + 64);
        batch.iter().for_each(|(key, value)| match value {
            Some(value) => writes.put(key, value),
            None => writes.delete(key),
        });
        batch.cleared.iter().for_each(|range| writes.delete_range(&range.start, &range.end));
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.0.db.write_opt(writes, &options).map_err(failure)
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        Checkpoint::new(&self.0.db).and_then(|it| it.create_checkpoint(path)).map_err(failure)?;
        finish_marker(&lock_marker(path)?.0, path)
    }
}

struct Reader<'a> {
    /// For gets, which would otherwise each make their own.
    options: ReadOptions,
    snapshot: rocksdb::Snapshot<'a>,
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

    fn scan(&self, range: Range<&[u8]>, way: Way, visit: &mut Visitor<'_>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(range.clone());
        let mut rows = self.borrow_dependent().snapshot.raw_iterator_opt(options);
        match way {
            Way::Up => rows.seek(range.start),
            Way::Down => rows.seek_to_last(),
        }
        while let Some((key, value)) = rows.item() {
            match (visit(key, value)?, way) {
                (false, _) => break,
                (true, Way::Up) => rows.next(),
                (true, Way::Down) => rows.prev(),
            }
        }
        rows.status().map_err(failure)
    }
}

fn failure(error: rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => corrupt(error),
        _ => unavailable(error),
    }
}
