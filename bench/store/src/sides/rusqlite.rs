//! rusqlite, with cached prepared statements.

use std::path::Path;

use rusqlite::{Connection, Params};

use super::sqlite::Driver;
use crate::data::Row;
use crate::side::{Op, Result, Sink};

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, author, content, date FROM greetings ", $rest)
    };
}

type Greeting = (i64, Option<String>, String, i64);

fn all<T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>>(
    db: &Connection,
    sql: &str,
    parameters: impl Params,
) -> rusqlite::Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(parameters, |row| row.try_into())?.collect()
}

fn put(db: &Connection, row: &Row) -> rusqlite::Result<()> {
    let sql = "INSERT INTO greetings VALUES (?1, ?2, ?3, ?4, ?5)
               ON CONFLICT DO UPDATE SET book = ?2, author = ?3, content = ?4, date = ?5";
    db.prepare_cached(sql)?
        .execute((row.id, &row.book, &row.author, &row.content, row.date))
        .map(drop)
}

fn delete(db: &Connection, id: i64) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM greetings WHERE id = ?")?.execute([id]).map(drop)
}

fn atomically(
    db: &Connection,
    work: impl FnOnce() -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    work()?;
    db.prepare_cached("COMMIT")?.execute([]).map(drop)
}

impl Driver for Connection {
    fn connect(path: &Path, setup: &str) -> Result<Self> {
        let connection = Self::open(path)?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch(setup)?;
        Ok(connection)
    }

    fn run(&mut self, op: Op, sink: &mut Sink) -> Result<()> {
        let db = &*self;
        let mut greetings = |found: Vec<Greeting>| {
            for (id, author, content, date) in &found {
                sink.greeting(*id, author.as_deref(), content, *date);
            }
        };
        match op {
            Op::Get(_, id) => greetings(all(db, select!("WHERE id = ?"), [id])?),
            Op::Latest(book) => {
                greetings(all(db, select!("WHERE book = ? ORDER BY date DESC LIMIT 10"), [book])?)
            }
            Op::Parsed(book) => {
                let mut statement =
                    db.prepare(select!("WHERE book = ? ORDER BY date DESC LIMIT 10"))?;
                greetings(
                    statement
                        .query_map([book], |row| row.try_into())?
                        .collect::<rusqlite::Result<_>>()?,
                );
            }
            Op::NextPage(book, date) => {
                greetings(all(
                    db,
                    select!("WHERE book = ? AND date < ? ORDER BY date DESC LIMIT 10"),
                    (book, date),
                )?);
            }
            Op::ByAuthor(author) => greetings(all(
                db,
                select!("WHERE author = ? ORDER BY date DESC LIMIT 10"),
                [author],
            )?),
            Op::ByAuthors(authors) => greetings(all(
                db,
                select!("WHERE author IN (?, ?, ?) ORDER BY date DESC LIMIT 10"),
                authors,
            )?),
            Op::Count(author) => {
                let mut count =
                    db.prepare_cached("SELECT count(*) FROM greetings WHERE author = ?")?;
                sink.value(count.query_row([author], |row| row.get::<_, i64>(0))?);
            }
            Op::Dates(book) => {
                let sql =
                    "SELECT id, date FROM greetings WHERE book = ? ORDER BY date DESC LIMIT 100";
                all::<(i64, i64)>(db, sql, [book])?.iter().for_each(|pair| sink.value(pair));
            }
            Op::Stream => {
                for greeting in
                    db.prepare_cached(select!(""))?.query_map([], |row| Greeting::try_from(row))?
                {
                    sink.unordered(greeting?);
                }
            }
            Op::Both(colour, size) => {
                let sql =
                    "SELECT * FROM products WHERE colour = ? AND size = ? ORDER BY id LIMIT 10";
                sink.rows(all(db, sql, (colour, size))?);
            }
            Op::Tagged(tag) => {
                let sql = "SELECT products.* FROM tags JOIN products ON id = product WHERE tag = ? ORDER BY product LIMIT 10";
                sink.rows(all(db, sql, [tag])?);
            }
            Op::Put(row) => put(db, &row)?,
            Op::Update(row) => atomically(db, || {
                let mut update =
                    db.prepare_cached("UPDATE greetings SET author = ?, content = ? WHERE id = ?")?;
                let found = all::<Greeting>(db, select!("WHERE id = ?"), [row.id])?;
                for (id, ..) in &found {
                    update.execute((&row.author, &row.content, *id))?;
                }
                Ok(())
            })?,
            Op::Delete(_, id) => delete(db, id)?,
            Op::PutMany(rows) => atomically(db, || rows.iter().try_for_each(|row| put(db, row)))?,
            Op::DeleteMany(keys) => {
                atomically(db, || keys.iter().try_for_each(|(_, id)| delete(db, *id)))?
            }
        }
        Ok(())
    }
}
