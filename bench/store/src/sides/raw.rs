//! RocksDB alone: the same rows as kinstore's, by hand, with no snapshot, checksum or cache of its
//! own. It is right only because no two tasks write one greeting.

use std::path::Path;

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, Options, ReadOptions, WriteBatch, WriteOptions,
};

use crate::data::{Product, Row};
use crate::side::{Blocking, Op, Result, Sink};

// The first byte of each table's keys.
const GREETINGS: u8 = 0;
const LATEST_IN_BOOK: u8 = 1;
const LATEST_BY_AUTHOR: u8 = 2;
const BY_AUTHOR: u8 = 3;
const BY_DATE: u8 = 4;

pub struct Raw(DB);

pub fn open_rocksdb(path: &Path, cache_bytes: usize) -> Result<DB> {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_hyper_clock_cache(cache_bytes, 0));
    table.set_bloom_filter(10.0, false);
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.create_if_missing(true);
    Ok(DB::open(&options, path)?)
}

pub fn can(op: &Op) -> bool {
    op.is_write()
        || matches!(
            op,
            Op::Get(..) | Op::Latest(_) | Op::NextPage(..) | Op::ByAuthor(_) | Op::Stream
        )
}

fn key(table: u8, name: &str, number: i64) -> Vec<u8> {
    [&[table], name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

/// The keys of a greeting's rows, and whether each row holds a copy of the greeting.
fn keys(book: &str, (id, author, _, date): &Greeting) -> [(Vec<u8>, bool); 5] {
    let author = author.as_deref().unwrap_or_default();
    [
        (key(GREETINGS, book, *id), true),
        (key(LATEST_IN_BOOK, book, !date), true),
        (key(LATEST_BY_AUTHOR, author, !date), true),
        (key(BY_AUTHOR, author, *id), false),
        (key(BY_DATE, "", *date), false),
    ]
}

type Greeting = (i64, Option<String>, String, i64);

fn encode((id, author, content, date): &Greeting) -> Vec<u8> {
    let author = author.as_deref().unwrap_or_default().as_bytes();
    [&id.to_le_bytes()[..], &date.to_le_bytes(), &[author.len() as u8], author, content.as_bytes()]
        .concat()
}

fn decode(bytes: &[u8]) -> Result<Greeting> {
    let id = i64::from_le_bytes(bytes[..8].try_into()?);
    let date = i64::from_le_bytes(bytes[8..16].try_into()?);
    let (author, content) = str::from_utf8(&bytes[17..])?.split_at(bytes[16].into());
    Ok((id, (!author.is_empty()).then(|| author.to_owned()), content.to_owned(), date))
}

impl Raw {
    fn get(&self, book: &str, id: i64) -> Result<Option<Greeting>> {
        self.0.get_pinned(key(GREETINGS, book, id))?.map(|bytes| decode(&bytes)).transpose()
    }

    fn scan(
        &self,
        range: std::ops::Range<Vec<u8>>,
        limit: usize,
        mut visit: impl FnMut(Greeting),
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(range.end);
        let mut rows = self.0.raw_iterator_opt(options);
        rows.seek(range.start);
        for left in (0..limit).rev() {
            let Some(value) = rows.value() else { break };
            visit(decode(value)?);
            if left > 0 {
                rows.next();
            }
        }
        Ok(rows.status()?)
    }

    /// Each edit is a guestbook, an id, and the greeting to put there, or `None` to delete it.
    fn write(
        &self,
        edits: impl IntoIterator<Item = (String, i64, Option<Greeting>)>,
    ) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (book, id, new) in edits {
            let kept = Vec::from_iter(new.iter().flat_map(|new| keys(&book, new)));
            let old = self.get(&book, id)?.into_iter().flat_map(|old| keys(&book, &old));
            for (key, _) in old.filter(|row| !kept.contains(row)) {
                batch.delete(key);
            }
            let value = new.as_ref().map(encode).unwrap_or_default();
            for (key, has_copy) in kept {
                batch.put(key, if has_copy { &*value } else { &[] });
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.0.write_opt(batch, &options)?)
    }
}

impl Blocking for Raw {
    type Session = ();

    fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        open_rocksdb(path, cache_bytes).map(Self)
    }

    fn stock(&self, _: &[Product]) -> Result<()> {
        Ok(())
    }

    fn session(&self, _: bool) -> Result<()> {
        Ok(())
    }

    fn run(&self, (): &mut (), op: Op, sink: &mut Sink) -> Result<()> {
        let mut note = |(id, author, content, date): Greeting| {
            sink.greeting(id, author.as_deref(), &content, date)
        };
        let before =
            |table, name: &str, date: i64| key(table, name, !(date - 1))..key(table, name, -1);
        let edit =
            |Row { id, book, author, content, date }| (book, id, Some((id, author, content, date)));
        match op {
            Op::Get(book, id) => self.get(&book, id).map(|found| found.into_iter().for_each(note)),
            Op::Latest(book) => self.scan(before(LATEST_IN_BOOK, &book, i64::MAX), 10, &mut note),
            Op::NextPage(book, date) => {
                self.scan(before(LATEST_IN_BOOK, &book, date), 10, &mut note)
            }
            Op::ByAuthor(author) => {
                self.scan(before(LATEST_BY_AUTHOR, &author, i64::MAX), 10, &mut note)
            }
            Op::Stream => self.scan(vec![GREETINGS]..vec![GREETINGS + 1], usize::MAX, |greeting| {
                sink.unordered(greeting)
            }),
            Op::Update(row) if self.get(&row.book, row.id)?.is_none() => Ok(()),
            Op::Put(row) | Op::Update(row) => self.write([edit(row)]),
            Op::PutMany(rows) => self.write(rows.into_iter().map(edit)),
            Op::Delete(book, id) => self.write([(book, id, None)]),
            Op::DeleteMany(keys) => self.write(keys.into_iter().map(|(book, id)| (book, id, None))),
            _ => Err("raw RocksDB has no such query".into()),
        }
    }
}
