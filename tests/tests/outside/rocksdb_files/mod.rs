//! RocksDB's folder after damage, which must be refused, and after a crash, which must open.

mod flipped;
mod lost;
mod torn;

use std::collections::BTreeMap;
use std::ops::Range;

use kinstore::ErrorKind;
use kinstore_tests::{append, audit, open};

use crate::Place;

const BLOCK: usize = 32 << 10;
const HEADER: usize = 7;
const SECTOR: usize = 512;

/// A folder's files, by name.
#[derive(Clone, PartialEq)]
struct Image(BTreeMap<String, Vec<u8>>);

impl Image {
    /// The folder at one instant. An open store may be compacting, so this reads until two readings
    /// agree.
    fn of(place: &Place) -> Self {
        loop {
            if let Ok(first) = Self::read(place)
                && let Ok(second) = Self::read(place)
                && first == second
            {
                return first;
            }
        }
    }

    fn read(place: &Place) -> std::io::Result<Self> {
        let mut files = BTreeMap::new();
        for entry in place.path().read_dir().unwrap() {
            let entry = entry?;
            files.insert(entry.file_name().into_string().unwrap(), std::fs::read(entry.path())?);
        }
        Ok(Self(files))
    }

    /// The name of the one file that has this in its name.
    fn name(&self, part: &str) -> String {
        let names: Vec<_> = self.0.keys().filter(|name| name.contains(part)).collect();
        assert_eq!(names.len(), 1, "{names:?}");
        names[0].clone()
    }

    fn with(&self, name: &str, bytes: &[u8]) -> Self {
        let mut image = self.clone();
        image.0.insert(name.to_owned(), bytes.to_vec());
        image
    }

    fn without(&self, name: &str) -> Self {
        let mut image = self.clone();
        image.0.remove(name).unwrap();
        image
    }

    fn write(&self) -> Place {
        let place = Place::new("rocksdb");
        std::fs::create_dir(place.path()).unwrap();
        for (name, bytes) in &self.0 {
            std::fs::write(place.path().join(name), bytes).unwrap();
        }
        place
    }

    /// How many entries the store has, or the message of its refusal, which must change no file.
    async fn open(&self) -> Result<i64, String> {
        let place = self.write();
        match open(&place.url()).await {
            Ok(db) => {
                assert!(db.verify().await.unwrap().is_clean());
                Ok(audit(&db, 1).await.unwrap().expect("a commit is partial"))
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{error:?}");
                assert!(Self::of(&place) == *self, "the files were changed: {error:?}");
                Err(error.to_string())
            }
        }
    }

    async fn assert_refused(&self, expected: &str) {
        let message = self.open().await.expect_err(expected);
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

/// One run of a program, which opens a store, adds entries and closes it.
struct Run {
    /// The folder as a crash just before closing would leave it.
    crashed: Image,
    closed: Image,
    /// The length of the log before each entry was added.
    starts: Vec<usize>,
}

impl Run {
    /// Every seventh entry is large. The record of the 14th crosses the end of a block.
    async fn adding(place: &Place, entries: usize) -> Self {
        let db = open(&place.url()).await.unwrap();
        let log = place.path().join(Image::of(place).name(".log"));
        let mut starts = Vec::new();
        for _ in 0..entries {
            starts.push(log.metadata().unwrap().len() as usize);
            append(&db, 1).await.unwrap();
        }
        let crashed = Image::of(place);
        db.close().await.unwrap();
        Self { crashed, closed: Image::of(place), starts }
    }

    /// A run on a new store. It has no table until it closes, so nothing is compacted meanwhile.
    async fn first(entries: usize) -> Self {
        Self::adding(&Place::new("rocksdb"), entries).await
    }

    /// A run that adds 2 entries to a closed store of 3.
    async fn second() -> Self {
        Self::adding(&Self::first(3).await.closed.write(), 2).await
    }
}

/// Where each fragment of an undamaged log or manifest is, with its header.
fn fragments(file: &[u8]) -> Vec<Range<usize>> {
    let mut fragments = Vec::new();
    let mut start = 0;
    while start < file.len() {
        let length = u16::from_le_bytes([file[start + 4], file[start + 5]]);
        let end = start + HEADER + usize::from(length);
        fragments.push(start..end);
        let block_end = end.next_multiple_of(BLOCK);
        start = if block_end - end < HEADER { block_end } else { end };
    }
    fragments
}
