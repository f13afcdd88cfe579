//! Each engine alone: the same rows as kinstore's, by hand, with no checksum or cache of ours.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use rocksdb::{DB, ReadOptions, WriteBatch, WriteOptions};

use super::Store;
use super::data::{Item, PAGE, Read};
use crate::side::{Result, Sink};

/// The first byte of each table's keys.
const ITEMS: u8 = 0;
const BY_SHELF: u8 = 1;
const BY_PRICE: u8 = 2;
const BY_BOTH: u8 = 3;

/// Called with a row's key and value. It returns whether to go on.
type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;

pub trait Engine: Sized + 'static {
    /// Whether an item is copied into its row of the composite index.
    const COPIES_ITEM: bool;

    fn open(path: &Path, cache_bytes: usize) -> Result<Self>;
    fn commit(&self, writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>) -> Result<()>;
    fn snapshot(&self) -> Result<impl Snapshot>;
}

pub trait Snapshot {
    fn get(&self, id: i64) -> Result<Option<Item>>;
    fn scan(&self, range: Range<Vec<u8>>, is_reversed: bool, visit: &mut Visitor<'_>)
    -> Result<()>;
}

struct Raw<E>(E);

pub fn open<E: Engine>(path: &Path, cache_bytes: usize) -> Result<Box<dyn Store>> {
    Ok(Box::new(Raw(E::open(path, cache_bytes)?)))
}

impl<E: Engine> Store for Raw<E> {
    fn put(&mut self, items: Vec<Item>) -> Result<()> {
        let snapshot = self.0.snapshot()?;
        let mut writes = BTreeMap::new();
        for item in items {
            for key in snapshot.get(item.id)?.iter().flat_map(keys_of) {
                writes.insert(key, None);
            }
            for key in keys_of(&item) {
                let has_item = key[0] == ITEMS || (key[0] == BY_BOTH && E::COPIES_ITEM);
                writes.insert(key, Some(if has_item { encode(&item) } else { Vec::new() }));
            }
        }
        drop(snapshot);
        self.0.commit(writes)
    }

    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()> {
        let snapshot = self.0.snapshot()?;
        reads.iter().try_for_each(|read| run(&snapshot, *read, sink))
    }
}

fn run(snapshot: &impl Snapshot, read: Read, sink: &mut Sink) -> Result<()> {
    let page = |range, is_reversed| -> Result<Vec<Item>> {
        let mut items = Vec::with_capacity(PAGE);
        snapshot.scan(range, is_reversed, &mut |key, value| {
            match value {
                [] => items.extend(snapshot.get(id_of(key)?)?),
                copy => items.push(decode(id_of(key)?, copy)?),
            }
            Ok(items.len() < PAGE)
        })?;
        Ok(items)
    };
    match read {
        Read::Get { id } => sink.values(snapshot.get(id)?),
        Read::OnShelf { shelf, from } => {
            sink.values(page(key(BY_BOTH, [shelf, from])..key(BY_BOTH, [shelf + 1]), false)?);
        }
        Read::Cheaper { below } => {
            for item in page(vec![BY_PRICE]..key(BY_PRICE, [below]), true)? {
                sink.unordered(item);
            }
        }
        Read::Count { from, below } => {
            let mut count = 0_i64;
            snapshot.scan(key(BY_PRICE, [from])..key(BY_PRICE, [below]), false, &mut |_, _| {
                count += 1;
                Ok(true)
            })?;
            sink.value(count);
        }
        Read::Stream => snapshot.scan(vec![ITEMS]..vec![ITEMS + 1], false, &mut |key, value| {
            sink.value(decode(id_of(key)?, value)?);
            Ok(true)
        })?,
    }
    Ok(())
}

fn key<const N: usize>(table: u8, numbers: [i64; N]) -> Vec<u8> {
    [&[table], numbers.map(i64::to_be_bytes).as_flattened()].concat()
}

fn keys_of(item: &Item) -> [Vec<u8>; 4] {
    let Item { id, shelf, price, .. } = *item;
    [
        key(ITEMS, [id]),
        key(BY_SHELF, [shelf, id]),
        key(BY_PRICE, [price, id]),
        key(BY_BOTH, [shelf, price, id]),
    ]
}

fn id_of(key: &[u8]) -> Result<i64> {
    Ok(i64::from_be_bytes(*key.last_chunk().ok_or("a short key")?))
}

fn encode(Item { shelf, price, name, text, .. }: &Item) -> Vec<u8> {
    let numbers = [shelf.to_le_bytes(), price.to_le_bytes()];
    [numbers.as_flattened(), &[name.len() as u8], name.as_bytes(), text.as_bytes()].concat()
}

fn decode(id: i64, bytes: &[u8]) -> Result<Item> {
    let shelf = i64::from_le_bytes(bytes[..8].try_into()?);
    let price = i64::from_le_bytes(bytes[8..16].try_into()?);
    let (name, text) = str::from_utf8(&bytes[17..])?.split_at(bytes[16].into());
    Ok(Item { id, shelf, price, name: name.to_owned(), text: text.to_owned() })
}

impl Engine for DB {
    const COPIES_ITEM: bool = true;

    fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        crate::sides::open_rocksdb(path, cache_bytes)
    }

    fn commit(&self, writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.write_opt(batch, &options)?)
    }

    fn snapshot(&self) -> Result<impl Snapshot> {
        Ok(self)
    }
}

impl Snapshot for &DB {
    fn get(&self, id: i64) -> Result<Option<Item>> {
        self.get_pinned(key(ITEMS, [id]))?.map(|bytes| decode(id, &bytes)).transpose()
    }

    fn scan(
        &self,
        range: Range<Vec<u8>>,
        is_reversed: bool,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(range);
        let mut rows = self.raw_iterator_opt(options);
        if is_reversed {
            rows.seek_to_last()
        } else {
            rows.seek_to_first()
        }
        while let Some((key, value)) = rows.item()
            && visit(key, value)?
        {
            if is_reversed { rows.prev() } else { rows.next() }
        }
        Ok(rows.status()?)
    }
}

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("rows");

impl Engine for redb::Database {
    const COPIES_ITEM: bool = false;

    fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        let database = Self::builder().set_cache_size(cache_bytes).create(path)?;
        // This creates the table.
        database.commit(BTreeMap::new())?;
        Ok(database)
    }

    fn commit(&self, writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>) -> Result<()> {
        let transaction = self.begin_write()?;
        let mut table = transaction.open_table(ROWS)?;
        for (key, value) in writes {
            match value {
                Some(value) => table.insert(&*key, &*value)?,
                None => table.remove(&*key)?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn snapshot(&self) -> Result<impl Snapshot> {
        Ok(self.begin_read()?.open_table(ROWS)?)
    }
}

impl Snapshot for redb::ReadOnlyTable<&'static [u8], &'static [u8]> {
    fn get(&self, id: i64) -> Result<Option<Item>> {
        let found = ReadableTable::get(self, &*key(ITEMS, [id]))?;
        found.map(|bytes| decode(id, bytes.value())).transpose()
    }

    fn scan(
        &self,
        range: Range<Vec<u8>>,
        is_reversed: bool,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let mut rows = self.range(&*range.start..&*range.end)?;
        while let Some(row) = if is_reversed { rows.next_back() } else { rows.next() } {
            let (key, value) = row?;
            if !visit(key.value(), value.value())? {
                break;
            }
        }
        Ok(())
    }
}
