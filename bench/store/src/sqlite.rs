//! SQLite through rusqlite and through Diesel: WAL, `synchronous=FULL`, cached prepared statements
//! and the same three indexes. Writers share one connection, which beats contending for the file.

use std::hint::black_box;
use std::sync::Mutex;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;

use crate::data::{Digest, Row};
use crate::side::{CACHE_BYTES, LOAD_BATCH, Result, Side};

fn setup() -> String {
    format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -{};
         CREATE TABLE IF NOT EXISTS greetings (
             id INTEGER PRIMARY KEY, book TEXT NOT NULL, author TEXT, content TEXT NOT NULL, date INTEGER NOT NULL);
         CREATE INDEX IF NOT EXISTS by_author ON greetings (author);
         CREATE INDEX IF NOT EXISTS by_date ON greetings (date);
         CREATE INDEX IF NOT EXISTS latest ON greetings (book, date DESC);",
        CACHE_BYTES >> 10
    )
}

diesel::table! {
    greetings (id) {
        id -> BigInt,
        book -> Text,
        author -> Nullable<Text>,
        content -> Text,
        date -> BigInt,
    }
}

#[derive(Queryable, Selectable)]
pub struct Greeting {
    id: i64,
    author: Option<String>,
    content: String,
    date: i64,
}

/// The statements, as one library runs them.
pub trait Driver: Sized + Send {
    const NAME: &str;

    fn connect(path: &str) -> Result<Self>;
    fn execute(&mut self, sql: &str) -> Result<()>;
    fn upsert(&mut self, row: &Row) -> Result<()>;
    fn by_id(&mut self, id: i64) -> Result<Option<Greeting>>;
    fn latest_ten(&mut self, book: &str) -> Result<Vec<Greeting>>;
}

impl Driver for rusqlite::Connection {
    const NAME: &str = "rusqlite";

    fn connect(path: &str) -> Result<Self> {
        Ok(Self::open(path)?)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn upsert(&mut self, row: &Row) -> Result<()> {
        let mut statement = self.prepare_cached("REPLACE INTO greetings VALUES (?, ?, ?, ?, ?)")?;
        statement.execute((row.id, &row.book, &row.author, &row.content, row.date))?;
        Ok(())
    }

    fn by_id(&mut self, id: i64) -> Result<Option<Greeting>> {
        let mut statement =
            self.prepare_cached("SELECT id, author, content, date FROM greetings WHERE id = ?")?;
        Ok(rusqlite::OptionalExtension::optional(statement.query_row([id], read))?)
    }

    fn latest_ten(&mut self, book: &str) -> Result<Vec<Greeting>> {
        let sql = "SELECT id, author, content, date FROM greetings WHERE book = ? ORDER BY date DESC LIMIT 10";
        Ok(self.prepare_cached(sql)?.query_map([book], read)?.collect::<rusqlite::Result<_>>()?)
    }
}

fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Greeting> {
    Ok(Greeting { id: row.get(0)?, author: row.get(1)?, content: row.get(2)?, date: row.get(3)? })
}

impl Driver for SqliteConnection {
    const NAME: &str = "Diesel";

    fn connect(path: &str) -> Result<Self> {
        Ok(Self::establish(path)?)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.batch_execute(sql)?)
    }

    fn upsert(&mut self, row: &Row) -> Result<()> {
        use greetings::*;
        let values = (
            id.eq(row.id),
            book.eq(&row.book),
            author.eq(&row.author),
            content.eq(&row.content),
            date.eq(row.date),
        );
        diesel::replace_into(table).values(values).execute(self)?;
        Ok(())
    }

    fn by_id(&mut self, id: i64) -> Result<Option<Greeting>> {
        Ok(greetings::table.find(id).select(Greeting::as_select()).get_result(self).optional()?)
    }

    fn latest_ten(&mut self, book: &str) -> Result<Vec<Greeting>> {
        let of_book = greetings::table.filter(greetings::book.eq(book));
        Ok(of_book
            .order(greetings::date.desc())
            .limit(10)
            .select(Greeting::as_select())
            .load(self)?)
    }
}

pub struct Sqlite<D> {
    path: String,
    driver: D,
}

impl<D: Driver> Sqlite<D> {
    pub fn open(path: String) -> Result<Self> {
        let mut driver = D::connect(&path)?;
        driver.execute(&setup())?;
        Ok(Self { path, driver })
    }
}

fn note(digest: &mut Option<&mut Digest>, greetings: &[Greeting]) {
    for (digest, greetings) in digest.iter_mut().zip([black_box(greetings)]) {
        greetings
            .iter()
            .for_each(|it| digest.add(it.id, it.author.as_deref(), &it.content, it.date));
    }
}

impl<D: Driver> Side for Sqlite<D> {
    fn name(&self) -> &'static str {
        D::NAME
    }

    fn load(&mut self, rows: Vec<Row>) -> Result<()> {
        rows.chunks(LOAD_BATCH).try_for_each(|batch| {
            self.driver.execute("BEGIN")?;
            batch.iter().try_for_each(|row| self.driver.upsert(row))?;
            self.driver.execute("COMMIT")
        })
    }

    fn get(&mut self, keys: &[(String, i64)], mut digest: Option<&mut Digest>) -> Result<()> {
        keys.iter().try_for_each(|(_, id)| {
            self.driver.by_id(*id).map(|it| note(&mut digest, it.as_slice()))
        })
    }

    fn latest_ten(&mut self, books: &[String], mut digest: Option<&mut Digest>) -> Result<()> {
        books
            .iter()
            .try_for_each(|book| self.driver.latest_ten(book).map(|it| note(&mut digest, &it)))
    }

    fn put(&mut self, writers: Vec<Vec<Row>>) -> Result<()> {
        let driver = &Mutex::new(&mut self.driver);
        let put = |row: &Row| driver.lock().map_err(|_| "a writer panicked")?.upsert(row);
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                writers.iter().map(|rows| scope.spawn(|| rows.iter().try_for_each(put))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| "a writer panicked")?)
        })
    }

    fn reopen(&mut self) -> Result<()> {
        self.driver = D::connect(":memory:")?;
        *self = Self::open(self.path.clone())?;
        Ok(())
    }
}
