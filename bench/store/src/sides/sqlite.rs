//! What the four sides on SQLite share: WAL, `synchronous=FULL`, and one schema.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::data::Product;
use crate::side::{Blocking, Op, Result, Sink};
use crate::work::TASKS;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS greetings (
        id INTEGER PRIMARY KEY, book TEXT NOT NULL, author TEXT, content TEXT NOT NULL, date INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS by_author ON greetings (author);
    CREATE INDEX IF NOT EXISTS by_date ON greetings (date);
    CREATE INDEX IF NOT EXISTS latest ON greetings (book, date DESC);
    CREATE INDEX IF NOT EXISTS latest_by_author ON greetings (author, date DESC);
    CREATE TABLE IF NOT EXISTS products (
        id INTEGER PRIMARY KEY, colour INTEGER NOT NULL, size INTEGER NOT NULL, name TEXT NOT NULL, tags TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS by_colour ON products (colour);
    CREATE INDEX IF NOT EXISTS by_size ON products (size);
    CREATE TABLE IF NOT EXISTS tags (tag TEXT, product INTEGER, PRIMARY KEY (tag, product)) WITHOUT ROWID;";

/// What each connection runs first. The file is memory-mapped, so that it is read with no system
/// call and no copy.
pub fn pragmas(cache_bytes: usize) -> [String; 3] {
    [
        "PRAGMA synchronous = FULL".to_owned(),
        format!("PRAGMA cache_size = -{}", cache_bytes >> 10),
        format!("PRAGMA mmap_size = {}", i32::MAX),
    ]
}

/// A connection to a file, which is given this schema.
pub fn connect(path: &Path, cache_bytes: usize, schema: &str) -> Result<rusqlite::Connection> {
    let setup = format!("PRAGMA journal_mode = WAL; {}; {schema}", pragmas(cache_bytes).join(";"));
    Driver::connect(path, &setup)
}

pub fn create(path: &Path) -> Result<()> {
    connect(path, 0, SCHEMA).map(drop)
}

/// Storing the products is not timed, so one library does it for all.
pub fn stock(path: &Path, products: &[Product]) -> Result<()> {
    let mut connection = rusqlite::Connection::open(path)?;
    let transaction = connection.transaction()?;
    for Product { id, colour, size, name, tags } in products {
        let row = (id, colour, size, name, tags.join(" "));
        transaction.prepare_cached("INSERT INTO products VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        for tag in tags {
            transaction.prepare_cached("INSERT INTO tags VALUES (?, ?)")?.execute((tag, id))?;
        }
    }
    Ok(transaction.commit()?)
}

/// A product's row. It has its tags too, which spares a query for them.
pub type ProductRow = (i64, i64, i64, String, String);

impl Sink {
    pub fn rows(&mut self, products: impl IntoIterator<Item = ProductRow>) {
        for (id, colour, size, name, tags) in products {
            let tags = Vec::from_iter(tags.split(' ').map(str::to_owned));
            self.product(id, colour, size, &name, &tags);
        }
    }
}

/// A connection, as a blocking library has it.
pub trait Driver: Sized + Send + 'static {
    fn connect(path: &Path, setup: &str) -> Result<Self>;
    fn run(&mut self, op: Op, sink: &mut Sink) -> Result<()>;
}

/// Writers share one connection, which beats contending for the file. Tasks that run at once each
/// read through their own, so that no read waits for a sync.
pub struct Sqlite<D> {
    path: PathBuf,
    cache_bytes: usize,
    shared: Mutex<D>,
}

impl<D: Driver> Blocking for Sqlite<D> {
    type Session = Option<D>;

    fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        create(path)?;
        let shared = D::connect(path, &pragmas(cache_bytes).join(";"))?.into();
        Ok(Self { path: path.to_owned(), cache_bytes, shared })
    }

    fn stock(&self, products: &[Product]) -> Result<()> {
        stock(&self.path, products)
    }

    fn session(&self, is_alone: bool) -> Result<Option<D>> {
        if is_alone {
            return Ok(None);
        }
        let setup = pragmas(self.cache_bytes / TASKS).join(";");
        Ok(Some(D::connect(&self.path, &setup)?))
    }

    fn run(&self, own: &mut Option<D>, op: Op, sink: &mut Sink) -> Result<()> {
        match own {
            Some(own) if !op.is_write() => own.run(op, sink),
            _ => self.shared.lock().map_err(|_| "a task panicked")?.run(op, sink),
        }
    }
}
