//! Checks a folder before RocksDB opens it, and removes what a crash left half written.
//!
//! RocksDB cannot be left to do this. It takes a damaged length for the end of the file, drops the
//! records after it, and deletes the files that they named. It loops for ever on some damaged
//! types. Yet it refuses a last record that a crash left partly zeros.
//!
//! Nothing is written until every check has passed, so a store that is refused stays as it was.
//! The contents of table files are left to RocksDB, which checks each block as it reads it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use kinstore_core::{Error, ErrorKind, Result};

use super::log::Log;
use super::manifest::Manifest;
use super::{FAMILIES, tear};
use crate::engine::unavailable;

/// Names the manifest that is in use.
const CURRENT: &str = "CURRENT";
/// RocksDB writes it on opening, and leaves it out of a backup.
const IDENTITY: &str = "IDENTITY";

/// Refuses a damaged store, and readies any other for RocksDB. An unfinished store is one whose
/// creation was interrupted, so it may lack any file.
pub(super) fn prepare(folder: &Path, is_unfinished: bool) -> Result<()> {
    let mut check = Check { folder, files: list(folder).map_err(unavailable)?, cuts: Vec::new() };
    if is_unfinished && !check.files.contains(CURRENT) {
        return Ok(());
    }
    let manifest_number = check.read_current()?;
    let manifest = check.read_manifest(manifest_number)?;
    let mut logs = check.numbers(".log");
    logs.retain(|number| *number >= manifest.first_log_number());
    let missing_logs = missing_logs(&manifest, manifest_number, &logs);
    if !is_unfinished {
        check.manifest_is_complete(&manifest, manifest_number, &logs)?;
        check.tables_are_present(&manifest, manifest_number)?;
        // A backup leaves out the logs that were empty.
        let is_unopened_backup = !check.files.contains(IDENTITY);
        if let Some(number) = missing_logs.first()
            && !is_unopened_backup
        {
            return Err(missing(&log_name(*number), manifest_number));
        }
    }
    let mut commits = Vec::new();
    for number in &logs {
        commits.extend(check.read_log(*number)?);
    }
    if let Some(oldest) = logs.first() {
        no_commit_is_lost(&commits, *oldest, &manifest)?;
    }

    for (name, length) in &check.cuts {
        tracing::warn!(file = name, offset = length, "dropping a half-written record");
        truncate(&folder.join(name), *length).map_err(unavailable)?;
    }
    if !is_unfinished {
        // Otherwise a crash while a backup is first opened would make these look lost.
        for number in missing_logs {
            let log = File::create_new(folder.join(log_name(number))).map_err(unavailable)?;
            log.sync_all().map_err(unavailable)?;
        }
    }
    Ok(())
}

/// The checks of one folder, none of which writes to it.
struct Check<'a> {
    folder: &'a Path,
    files: BTreeSet<String>,
    /// The files that end in a torn write, and the length to cut each to.
    cuts: Vec<(String, usize)>,
}

impl Check<'_> {
    /// Returns the number of the manifest in use.
    fn read_current(&self) -> Result<u64> {
        if !self.files.contains(CURRENT) {
            return Err(refusal(format!("{CURRENT} is missing")));
        }
        let bytes = self.read(CURRENT)?;
        let text = String::from_utf8_lossy(&bytes);
        let digits = text.trim_start_matches("MANIFEST-").trim_end();
        let number = match digits.parse() {
            Ok(number) if text == manifest_name(number) + "\n" => number,
            _ => return Err(damaged(CURRENT, 0, "it does not name a manifest")),
        };
        let name = manifest_name(number);
        if !self.files.contains(&name) {
            return Err(refusal(format!("{name} is missing, or {CURRENT} is damaged")));
        }
        Ok(number)
    }

    /// Several edits share a sync, so whole records may follow a torn one. Dropping them is safe if
    /// the files that the earlier edits need are still there: RocksDB deletes those after the sync.
    fn read_manifest(&mut self, number: u64) -> Result<Manifest> {
        let name = manifest_name(number);
        let file = self.read(&name)?;
        let log = Log::read(&file);
        if let Some(offset) = log.stopped_at {
            if !tear::is_torn(&file, offset) {
                return Err(damaged(&name, offset, BAD_RECORD));
            }
            self.cuts.push((name.clone(), log.end));
        }
        let mut manifest = Manifest::default();
        for record in &log.records {
            if manifest.apply(&record.payload).is_none() {
                return Err(damaged(&name, record.offset, "the record there cannot be decoded"));
            }
        }
        Ok(manifest)
    }

    /// A manifest's snapshot and first edits are synced before it is put in use, so no crash can
    /// leave it without them.
    fn manifest_is_complete(&self, manifest: &Manifest, number: u64, logs: &[u64]) -> Result<()> {
        let has_snapshot = manifest.has_edits && manifest.families.len() >= FAMILIES.len();
        if has_snapshot && !self.has_unrecorded_table(manifest, number, logs) {
            return Ok(());
        }
        Err(refusal(format!("{} has lost its end", manifest_name(number))))
    }

    /// On opening, RocksDB turns the old logs into tables, starts a new log, and then writes a new
    /// manifest with one edit for each family. Their file numbers rise in that order. This finds a
    /// table from that step whose family's edit is missing.
    fn has_unrecorded_table(&self, manifest: &Manifest, number: u64, logs: &[u64]) -> bool {
        let Some(&new_log) = logs.first() else { return false };
        let was_written_on_opening = new_log.checked_add(1) == Some(number);
        if !was_written_on_opening {
            return false;
        }
        let unedited = manifest.families.values().filter(|family| family.is_from_snapshot);
        let Some(old_log) = unedited.map(|family| family.log_number).min() else { return false };
        self.numbers(".sst").iter().any(|table| {
            let is_recorded =
                manifest.tables.contains_key(table) || manifest.deleted_tables.contains(table);
            (old_log..new_log).contains(table) && !is_recorded
        })
    }

    fn tables_are_present(&self, manifest: &Manifest, manifest_number: u64) -> Result<()> {
        for (number, &expected) in &manifest.tables {
            let name = format!("{number:06}.sst");
            if !self.files.contains(&name) {
                return Err(missing(&name, manifest_number));
            }
            let size = self.folder.join(&name).metadata().map_err(unavailable)?.len();
            if size != expected {
                return Err(refusal(format!(
                    "{name} has {size} bytes, and should have {expected}"
                )));
            }
        }
        Ok(())
    }

    fn read_log(&mut self, number: u64) -> Result<Vec<Commit>> {
        let name = log_name(number);
        let file = self.read(&name)?;
        let log = Log::read(&file);
        if let Some(offset) = log.stopped_at {
            // Each commit is synced before the next is written, so only the last can be torn.
            if !tear::is_torn(&file, offset) || tear::has_later_record(&file, offset) {
                return Err(damaged(&name, offset, BAD_RECORD));
            }
            self.cuts.push((name.clone(), log.end));
        }
        let mut commits = Vec::new();
        for record in &log.records {
            let Some(sequences) = sequences(&record.payload) else {
                return Err(damaged(&name, record.offset, "the record there is not a commit"));
            };
            commits.push(Commit { log: number, offset: record.offset, sequences });
        }
        Ok(commits)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.folder.join(name)).map_err(unavailable)
    }

    /// The numbers of the files with this extension, in ascending order.
    fn numbers(&self, extension: &str) -> Vec<u64> {
        let stems = self.files.iter().filter_map(|name| name.strip_suffix(extension));
        let mut numbers: Vec<u64> = stems.filter_map(|stem| stem.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }
}

/// A record of a write-ahead log.
struct Commit {
    log: u64,
    offset: usize,
    /// One number for each of its writes, counted over the life of the store.
    sequences: Range<u64>,
}

/// Checks that the logs' commits carry on from the tables, and from each other, without a gap.
fn no_commit_is_lost(commits: &[Commit], oldest_log: u64, manifest: &Manifest) -> Result<()> {
    let lost_before = |commit: &Commit| {
        let name = log_name(commit.log);
        refusal(format!("commits are lost before byte {} of {name}", commit.offset))
    };
    let first_unflushed = manifest.last_sequence.saturating_add(1);
    // RocksDB never moves on from a log that is empty.
    if let Some(first) = commits.first()
        && (first.log != oldest_log || first.sequences.start > first_unflushed)
    {
        return Err(lost_before(first));
    }
    for [earlier, later] in commits.array_windows() {
        if later.sequences.start != earlier.sequences.end {
            return Err(lost_before(later));
        }
    }
    // Each family is flushed by itself, so one may need a commit that the other has in a table.
    let lacks_flushed_commit = match commits.last() {
        Some(last) => last.sequences.end < first_unflushed,
        None => oldest_log < manifest.last_flush_log_number,
    };
    if lacks_flushed_commit {
        return Err(refusal(format!("{} or a later log has lost its end", log_name(oldest_log))));
    }
    Ok(())
}

/// The logs that the manifest needs and that are not among `logs`.
///
/// All of RocksDB's files take their numbers from one counter. A log number above the manifest's
/// own was set by a flush, and is that of a real file. A lower one may have been set on opening,
/// and then says only that there is a log between it and the manifest.
fn missing_logs(manifest: &Manifest, manifest_number: u64, logs: &[u64]) -> BTreeSet<u64> {
    let first = manifest.first_log_number();
    let mut needed = BTreeSet::from([first]);
    for family in manifest.families.values() {
        needed.insert(family.log_number.max(first));
    }
    needed.retain(|&number| {
        if number > manifest_number {
            !logs.contains(&number)
        } else {
            !logs.iter().any(|log| (number..manifest_number).contains(log))
        }
    });
    needed
}

/// The sequence numbers of a commit's writes. Its record starts with the first and their count.
fn sequences(record: &[u8]) -> Option<Range<u64>> {
    let (first, rest) = record.split_first_chunk()?;
    let first = u64::from_le_bytes(*first);
    let count = u32::from_le_bytes(*rest.first_chunk()?);
    Some(first..first.checked_add(count.into())?)
}

fn list(folder: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in folder.read_dir()? {
        names.insert(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

fn truncate(path: &Path, length: usize) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_len(length as u64)?;
    file.sync_all()
}

fn manifest_name(number: u64) -> String {
    format!("MANIFEST-{number:06}")
}

fn log_name(number: u64) -> String {
    format!("{number:06}.log")
}

const BAD_RECORD: &str = "the record there does not match its header";

fn damaged(name: &str, offset: usize, reason: &str) -> Error {
    refusal(format!("{name} is damaged at byte {offset}: {reason}"))
}

fn missing(name: &str, manifest_number: u64) -> Error {
    refusal(format!("{name} is missing, or {} has lost its end", manifest_name(manifest_number)))
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Corrupt, message)
}
