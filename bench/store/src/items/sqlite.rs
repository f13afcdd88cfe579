//! rusqlite, with cached prepared statements.

use std::path::Path;

use rusqlite::{Connection, Params, Row};

use super::Store;
use super::data::{Item, Read};
use crate::side::{Result, Sink};
use crate::sides::connect;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS items (
        id INTEGER PRIMARY KEY, shelf INTEGER NOT NULL, price INTEGER NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS by_shelf ON items (shelf);
    CREATE INDEX IF NOT EXISTS by_price ON items (price);
    CREATE INDEX IF NOT EXISTS by_both ON items (shelf, price);";

pub fn open(path: &Path, cache_bytes: usize) -> Result<Box<dyn Store>> {
    Ok(Box::new(connect(path, cache_bytes, SCHEMA)?))
}

impl Store for Connection {
    fn put(&mut self, items: Vec<Item>) -> Result<()> {
        let sql = "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET shelf = ?2, price = ?3, name = ?4, text = ?5";
        let transaction = self.transaction()?;
        let mut insert = transaction.prepare_cached(sql)?;
        for Item { id, shelf, price, name, text } in items {
            insert.execute((id, shelf, price, name, text))?;
        }
        drop(insert);
        Ok(transaction.commit()?)
    }

    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()> {
        reads.iter().try_for_each(|read| run(self, *read, sink))
    }
}

fn run(db: &Connection, read: Read, sink: &mut Sink) -> Result<()> {
    match read {
        Read::Get { id } => {
            sink.value(
                db.prepare_cached("SELECT * FROM items WHERE id = ?")?.query_row([id], item)?,
            );
        }
        Read::OnShelf { shelf, from } => {
            let sql = "SELECT * FROM items WHERE shelf = ? AND price >= ? ORDER BY price LIMIT 20";
            sink.values(all(db, sql, (shelf, from))?);
        }
        Read::Cheaper { below } => {
            let sql = "SELECT * FROM items WHERE price < ? ORDER BY price DESC LIMIT 20";
            for item in all(db, sql, [below])? {
                sink.unordered(item);
            }
        }
        Read::Count { from, below } => {
            let sql = "SELECT count(*) FROM items WHERE price >= ? AND price < ?";
            sink.value(
                db.prepare_cached(sql)?.query_row((from, below), |row| row.get::<_, i64>(0))?,
            );
        }
        Read::Stream => {
            for item in db.prepare_cached("SELECT * FROM items")?.query_map([], item)? {
                sink.value(item?);
            }
        }
    }
    Ok(())
}

fn all(db: &Connection, sql: &str, parameters: impl Params) -> rusqlite::Result<Vec<Item>> {
    db.prepare_cached(sql)?.query_map(parameters, item)?.collect()
}

fn item(row: &Row<'_>) -> rusqlite::Result<Item> {
    let (id, shelf, price, name, text) = row.try_into()?;
    Ok(Item { id, shelf, price, name, text })
}
