//! The one check of RocksDB's files that it cannot be left to make.
//!
//! Its reader of manifests and logs loops for ever at a record whose type says that the file has been
//! recycled, if an earlier one said otherwise. One flipped bit does that. No store's files are
//! recycled, so any such record is damage.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use kinstore_core::Result;

use super::{corrupt, unavailable};

/// Records do not cross these. Each starts with a checksum, a length and a type.
const BLOCK: usize = 32 << 10;

pub(super) fn check(folder: &Path) -> Result<()> {
    for file in folder.read_dir().map_err(unavailable)? {
        let file = file.map_err(unavailable)?;
        let name = file.file_name().to_string_lossy().into_owned();
        let is_log = name.starts_with("MANIFEST-") || name.ends_with(".log");
        if is_log && has_recycled_record(&file.path()).map_err(unavailable)? {
            return Err(corrupt(format!("{name} has a record of the wrong type")));
        }
    }
    Ok(())
}

fn has_recycled_record(path: &Path) -> io::Result<bool> {
    let (file, mut block) = (File::open(path)?, Vec::with_capacity(BLOCK));
    while (&file).take(BLOCK as u64).read_to_end(&mut block)? > 0 {
        let mut rest = &block[..];
        while let [_, _, _, _, low, high, ty, after @ ..] = rest {
            if matches!(ty, 5..=8 | 11 | 131) {
                return Ok(true);
            }
            rest = after.get(u16::from_le_bytes([*low, *high]).into()..).unwrap_or_default();
        }
        block.clear();
    }
    Ok(false)
}
