//! RocksDB's options.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode, LogLevel,
    Options,
};

use crate::engine::Part;

/// The column families, indexed by [`Part`]. With two, only the entities need Bloom filters, and a
/// read has fewer files to look in.
pub(super) const FAMILIES: [&str; 2] = ["default", "entries"];
/// What the indexes and filters of a few gigabytes of tables take. Without them every read is slow.
const FILE_INDEX_BYTES: usize = 16 << 20;

/// RocksDB's part of a store's cache. It is the smaller part: the system caches its files too, and
/// a cached entity is quicker than a cached block.
pub(super) fn block_cache_bytes(cache_bytes: usize) -> usize {
    (cache_bytes / 4).max(FILE_INDEX_BYTES.min(cache_bytes / 2))
}

pub(super) fn database() -> Options {
    let mut options = Options::default();
    // There is one writer.
    options.set_allow_concurrent_memtable_write(false);
    // The default silently drops every commit after a damaged record of the log.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_max_total_wal_size(128 << 20);
    options.set_max_open_files(most_open_files());
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

/// At most half of what the process may open, which on macOS is only 256 files.
fn most_open_files() -> i32 {
    #[cfg(unix)]
    let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let allowed = None::<u64>;
    allowed.map_or(512, |allowed| (allowed / 2).min(512) as i32)
}

pub(super) fn families(cache_bytes: usize) -> [ColumnFamilyDescriptor; 2] {
    // RocksDB aborts the process if it is asked for a cache with no room.
    let cache = Cache::new_hyper_clock_cache(block_cache_bytes(cache_bytes).max(64 << 10), 0);
    // A small memtable is quicker to insert into and to search.
    let memtable_bytes = (cache_bytes / 8).clamp(2 << 20, 8 << 20);
    [
        family(Part::Entities, &cache, memtable_bytes),
        family(Part::Entries, &cache, 2 * memtable_bytes),
    ]
}

fn family(part: Part, cache: &Cache, memtable_bytes: usize) -> ColumnFamilyDescriptor {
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
    options.set_write_buffer_size(memtable_bytes);
    options.set_max_write_buffer_number(3);
    options.set_level_zero_file_num_compaction_trigger(3);
    options.set_block_based_table_factory(&table);
    // Level 0 and the level under it, which holds up to 256 MB, are read without decompressing.
    let [plain, packed] = [DBCompressionType::None, DBCompressionType::Lz4];
    options.set_compression_per_level(&[plain, plain, packed]);
    // Compact files that hold many deletions, because scans have to step over each one.
    options.add_compact_on_deletion_collector_factory(1_024, 256, 0.25);
    ColumnFamilyDescriptor::new(FAMILIES[part as usize], options)
}
