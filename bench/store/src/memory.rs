//! How much memory kinstore takes on RocksDB, in a process that does nothing else.

use std::path::Path;

use crate::data::Data;
use crate::options::CACHE_BYTES;
use crate::side::{Op, Result, Sink};
use crate::sides::ALL;
use crate::work::{BATCH, READS};

/// The peak resident memory of this process. It works only on Linux.
pub fn peak_megabytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1_024 / 1_000_000)
}

pub fn measure(data: Data, folder: &Path) -> Result<()> {
    // Generate the data once, so that the first figure includes the memory that it takes.
    let products = data.products();
    for (_, reads) in READS {
        drop(reads(data, 0));
    }
    drop(products);
    println!("this program, with its data and no store: {} MB", peak_megabytes()?);
    let [rocksdb, ..] = ALL;
    let store = (rocksdb.open)(&folder.join(rocksdb.name), CACHE_BYTES)?;
    store.stock(&data.products())?;
    for revision in 0..2 {
        for first in (1..=data.entities).step_by(BATCH) {
            let rows = (first..=data.entities).take(BATCH).map(|id| data.row(id, revision));
            store.run(vec![vec![Op::PutMany(rows.collect())]], Sink::default)?;
        }
        println!("after writing every greeting: {} MB", peak_megabytes()?);
        for round in 0..10 {
            for (_, reads) in READS {
                let ops = reads(data, round);
                // A next page needs a cursor, which this run does not prepare.
                if !matches!(ops[0], Op::NextPage(..)) {
                    store.run(vec![ops], Sink::default)?;
                }
            }
        }
        println!("after ten rounds of every read: {} MB", peak_megabytes()?);
    }
    println!("the cache is {} MB", CACHE_BYTES / 1_000_000);
    Ok(())
}
