//! redb, in a file or in memory: one table, for both parts.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use kinstore_core::{Error, ErrorKind, Result};
use redb::backends::InMemoryBackend;
use redb::{
    Builder, Database, DatabaseError, ReadOnlyTable, ReadableDatabase, ReadableTable,
    TableDefinition, TableError,
};

use super::{
    Batch, Costs, Engine, Part, Range, Snapshot, Visitor, Way, corrupt, folder_beside, locked,
    sync_folder_of, unavailable,
};
use crate::{LocalOptions, rows};

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("kinstore");
/// How much of a backup is held in memory between its commits.
const COPY_BYTES: usize = 16 << 20;
/// redb caches writes as well as reads, so it gets half of the cache. Entities are not copied into
/// indexes, because a get is cheap and every extra page slows a commit.
const COSTS: Costs = Costs { cache_share: 2, carried_bytes: 0 };

pub(crate) struct Redb(Database);

impl Redb {
    pub(crate) fn in_memory() -> Result<Self> {
        let mut builder = Builder::new();
        builder.set_cache_size(16 << 20);
        let database = builder.create_with_backend(InMemoryBackend::new()).map_err(failure)?;
        Ok(Self(database))
    }

    pub(crate) fn open(path: &Path, options: &LocalOptions) -> Result<Self> {
        if path.is_dir() {
            return Err(rows::foreign());
        }
        let is_new = path.metadata().map_or(true, |file| file.len() == 0);
        if is_new {
            options.require_create()?;
            create(path)?;
        } else {
            // Opening to write changes the file, so check its format read-only first. A file that
            // was not closed cannot be read until redb has recovered it.
            guarded(|| match Builder::new().open_read_only(path) {
                Ok(database) => rows::check_format(&*snapshot(&database)?).map(drop),
                Err(DatabaseError::RepairAborted) => Ok(()),
                Err(error) => Err(failure(error)),
            })?;
        }
        // redb does not check pages as it reads them, and a damaged page can hide rows.
        let mut builder = Builder::new();
        builder
            .set_cache_size(options.cache_bytes / COSTS.cache_share)
            .set_check_integrity_on_open(options.check_file);
        let database = guarded(|| builder.create(path).map_err(failure));
        database.map(Self).map_err(|error| name_damaged_row(path, error))
    }
}

/// Creates the file in a temporary folder and then links it into place. Otherwise a crash could
/// leave half a file, which would be refused as another program's.
fn create(path: &Path) -> Result<()> {
    let beside = folder_beside(path)?;
    let made = beside.path().join("store");
    let database = Builder::new().create(&made).map_err(failure)?;
    database.close().map_err(failure)?;
    // If that fails, another process was first, or an empty file is there. redb copes with both.
    std::fs::hard_link(made, path).ok();
    sync_folder_of(path).map_err(unavailable)
}

/// Turns an error about the whole file into one about an entity, if a row fails its checksum.
fn name_damaged_row(path: &Path, error: Error) -> Error {
    if error.kind() != ErrorKind::Corrupt {
        return error;
    }
    match guarded(|| check_every_row(path)) {
        Err(row_error) if row_error.key().is_some() => row_error,
        _ => error,
    }
}

fn check_every_row(path: &Path) -> Result<()> {
    let database = Builder::new().open_read_only(path).map_err(failure)?;
    snapshot(&database)?.scan(Range::whole(Part::Entities), &mut |key, value| {
        rows::split_checked(key, value)?;
        Ok(true)
    })
}

impl Engine for Redb {
    fn costs(&self) -> Costs {
        COSTS
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        guarded(|| snapshot(&self.0))
    }

    fn commit(&self, batch: &Batch) -> Result<()> {
        let write = || -> Result<(), redb::Error> {
            let transaction = self.0.begin_write()?;
            let mut table = transaction.open_table(ROWS)?;
            for (_, key, value) in batch.iter() {
                match value {
                    Some(value) => table.insert(key, value)?,
                    None => table.remove(key)?,
                };
            }
            for range in &batch.cleared {
                table.retain_in(range.start.as_slice()..range.end.as_slice(), |_, _| false)?;
            }
            drop(table);
            Ok(transaction.commit()?)
        };
        guarded(|| write().map_err(failure))
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let database = Builder::new().set_cache_size(COPY_BYTES).create(path).map_err(failure)?;
        let copy = Self(database);
        let mut batch = Batch::default();
        self.snapshot()?.scan(Range::whole(Part::Entities), &mut |key, value| {
            rows::split_checked(key, value)?;
            batch.put(Part::Entities, &[key], &[value]);
            if batch.size() > COPY_BYTES {
                copy.commit(&std::mem::take(&mut batch))?;
            }
            Ok(true)
        })?;
        copy.commit(&batch)?;
        copy.0.close().map_err(failure)
    }
}

/// A snapshot of the table, or `None` before the first commit has created it.
struct Table(Option<ReadOnlyTable<&'static [u8], &'static [u8]>>);

fn snapshot(database: &impl ReadableDatabase) -> Result<Box<dyn Snapshot>> {
    let transaction = database.begin_read().map_err(failure)?;
    let is_empty = || -> Result<bool, redb::StorageError> {
        let tables = transaction.list_tables()?.count();
        let multimap_tables = transaction.list_multimap_tables()?.count();
        Ok(tables + multimap_tables == 0)
    };
    match transaction.open_table(ROWS) {
        Ok(table) => Ok(Box::new(Table(Some(table)))),
        Err(TableError::Storage(error)) => Err(failure(error)),
        Err(_) if is_empty().map_err(failure)? => Ok(Box::new(Table(None))),
        Err(_) => Err(rows::foreign()),
    }
}

impl Snapshot for Table {
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        let Some(table) = &self.0 else { return Ok(()) };
        guarded(|| match table.get(key).map_err(failure)? {
            Some(value) => visit(key, value.value()).map(drop),
            None => Ok(()),
        })
    }

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let Some(table) = &self.0 else { return Ok(()) };
        guarded(|| {
            let mut rows = table.range(range.start..range.end).map_err(failure)?;
            loop {
                let next = match range.way {
                    Way::Up => rows.next(),
                    Way::Down => rows.next_back(),
                };
                let Some(row) = next else { break };
                let (key, value) = row.map_err(failure)?;
                if !visit(key.value(), value.value())? {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// Turns a panic into an error. redb may panic on a page that was damaged after `open` checked it.
fn guarded<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation))
        .unwrap_or_else(|_| Err(corrupt("redb could not read a page")))
}

fn failure(error: impl Into<redb::Error>) -> Error {
    match error.into() {
        redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => locked(),
        redb::Error::UpgradeRequired(_) => rows::foreign(),
        // This is how redb says that the file is not a redb file.
        redb::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            rows::foreign()
        }
        error @ redb::Error::Corrupted(_) => corrupt(error),
        error => unavailable(error),
    }
}
