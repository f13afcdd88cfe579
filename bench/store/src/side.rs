//! What each side of the comparison does.

use std::error::Error;
use std::time::Duration;

use crate::data::{Digest, Row};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Every side has this much memory for its caches.
pub const CACHE_BYTES: usize = 256 << 20;
/// A load commits this many greetings at a time.
pub const LOAD_BATCH: usize = 1_000;

/// Reads give owned structs. With a digest they also add them to it, which is never timed.
pub trait Side {
    fn name(&self) -> &'static str;
    fn load(&mut self, rows: Vec<Row>) -> Result<()>;
    fn get(&mut self, keys: &[(String, i64)], digest: Option<&mut Digest>) -> Result<()>;
    fn latest_ten(&mut self, books: &[String], digest: Option<&mut Digest>) -> Result<()>;
    /// Each writer puts its rows one by one, each durably, and all writers run at once.
    fn put(&mut self, writers: Vec<Vec<Row>>) -> Result<()>;
    /// Closes the store and opens it again, with empty caches.
    fn reopen(&mut self) -> Result<()>;
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = std::time::Instant::now();
    work().map(|()| started.elapsed())
}
