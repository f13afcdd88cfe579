//! rusqlite, with cached prepared statements, a table of tags and an FTS5 index.

use std::path::Path;

use rusqlite::{Connection, Params, Row, params_from_iter};

use super::data::{Article, FOLLOWED, LIKED, Read};
use super::{Store, Write};
use crate::options::CACHE_BYTES;
use crate::side::{Result, Sink};
use crate::sides::connect;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS articles (
        id INTEGER PRIMARY KEY, author INTEGER NOT NULL, title TEXT NOT NULL, tags TEXT NOT NULL,
        likes INTEGER NOT NULL, date INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS by_date ON articles (date);
    CREATE INDEX IF NOT EXISTS by_likes ON articles (likes);
    CREATE INDEX IF NOT EXISTS feed ON articles (author, date DESC);
    CREATE INDEX IF NOT EXISTS best ON articles (author, likes DESC);
    CREATE TABLE IF NOT EXISTS tags (tag TEXT, article INTEGER, PRIMARY KEY (tag, article)) WITHOUT ROWID;
    CREATE VIRTUAL TABLE IF NOT EXISTS titles USING fts5(title, content='', detail=none, prefix='3');
    CREATE TABLE IF NOT EXISTS bookings (id INTEGER PRIMARY KEY, room INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS by_room ON bookings (room);
    CREATE TABLE IF NOT EXISTS votes (id INTEGER PRIMARY KEY, choice INTEGER, voter INTEGER, is_counted INTEGER);
    CREATE INDEX IF NOT EXISTS by_choice ON votes (choice);
    CREATE INDEX IF NOT EXISTS by_voter ON votes (voter);
    CREATE TABLE IF NOT EXISTS totals (choice INTEGER PRIMARY KEY, votes INTEGER NOT NULL);
    CREATE TRIGGER IF NOT EXISTS counting AFTER INSERT ON votes WHEN new.is_counted BEGIN
        INSERT INTO totals VALUES (new.choice, 1) ON CONFLICT DO UPDATE SET votes = votes + 1;
    END;";

pub fn open(path: &Path) -> Result<Box<dyn Store>> {
    Ok(Box::new(connect(path, CACHE_BYTES, SCHEMA)?))
}

impl Store for Connection {
    fn put(&mut self, articles: Vec<Article>) -> Result<()> {
        let tx = self.transaction()?;
        for Article { id, author, title, tags, likes, date } in articles {
            let row = (id, author, &title, tags.join(" "), likes, date);
            tx.prepare_cached("INSERT INTO articles VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
            tx.prepare_cached("INSERT INTO titles (rowid, title) VALUES (?, ?)")?
                .execute((id, title))?;
            for tag in tags {
                tx.prepare_cached("INSERT INTO tags VALUES (?, ?)")?.execute((tag, id))?;
            }
        }
        Ok(tx.commit()?)
    }

    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()> {
        reads.iter().try_for_each(|read| run(self, read, sink))
    }

    /// SQLite has one writer at a time, and is quickest if one connection makes every write.
    fn write(&mut self, write: Write, numbers: Vec<Vec<i64>>) -> Result<()> {
        for number in numbers.into_iter().flatten() {
            if let Write::Book = write {
                let tx = self.transaction()?;
                let bookings =
                    scalar(&tx, "SELECT count(*) FROM bookings WHERE room = ?", [number])?;
                if bookings == Some(0) {
                    tx.prepare_cached("INSERT INTO bookings (room) VALUES (?)")?
                        .execute([number])?;
                }
                tx.commit()?;
            } else {
                let sql = "INSERT INTO votes (choice, voter, is_counted) VALUES (1, ?, ?)";
                self.prepare_cached(sql)?.execute((number, matches!(write, Write::CountedVote)))?;
            }
        }
        Ok(())
    }
}

fn run(db: &Connection, read: &Read, sink: &mut Sink) -> Result<()> {
    let search = |order: &str, word: &str, prefix: &str| {
        let sql = format!(
            "SELECT articles.* FROM titles JOIN articles ON id = titles.rowid WHERE titles MATCH ? ORDER BY {order} LIMIT 20"
        );
        all(db, &sql, [format!("\"{word}\" \"{prefix}\"*")])
    };
    match read {
        Read::Feed(authors) => {
            let list = ["?"; FOLLOWED].join(",");
            let sql = format!(
                "SELECT * FROM articles WHERE author IN ({list}) ORDER BY date DESC LIMIT 20"
            );
            sink.values(all(db, &sql, params_from_iter(authors))?);
        }
        Read::Liked { before } => {
            let sql =
                "SELECT * FROM articles WHERE date < ? AND likes >= ? ORDER BY date DESC LIMIT 20";
            sink.values(all(db, sql, (before, LIKED))?);
        }
        Read::MostLikes { author } => {
            sink.value(scalar(db, "SELECT max(likes) FROM articles WHERE author = ?", [author])?);
        }
        Read::CountTagged(tag) => {
            sink.value(scalar(db, "SELECT count(*) FROM tags WHERE tag = ?", [tag])?.unwrap_or(0));
        }
        Read::SumOfLikes { author } => {
            let sum = scalar(db, "SELECT sum(likes) FROM articles WHERE author = ?", [author])?;
            sink.value(sum.unwrap_or(0));
        }
        Read::PopularTags => {
            let sql =
                "SELECT tag, count(*) AS n FROM tags GROUP BY tag ORDER BY n DESC, tag LIMIT 20";
            for group in
                db.prepare_cached(sql)?.query_map([], |row| <(String, i64)>::try_from(row))?
            {
                sink.value(group?);
            }
        }
        Read::Search(word, prefix) => sink.values(search("titles.rowid", word, prefix)?),
        Read::SearchLatest(word, prefix) => sink.values(search("date DESC", word, prefix)?),
    }
    Ok(())
}

fn scalar(db: &Connection, sql: &str, parameters: impl Params) -> rusqlite::Result<Option<i64>> {
    db.prepare_cached(sql)?.query_row(parameters, |row| row.get(0))
}

fn all(db: &Connection, sql: &str, parameters: impl Params) -> rusqlite::Result<Vec<Article>> {
    db.prepare_cached(sql)?.query_map(parameters, article)?.collect()
}

fn article(row: &Row<'_>) -> rusqlite::Result<Article> {
    let (id, author, title, tags, likes, date): (_, _, _, String, _, _) = row.try_into()?;
    Ok(Article {
        id,
        author,
        title,
        tags: tags.split(' ').map(String::from).collect(),
        likes,
        date,
    })
}
