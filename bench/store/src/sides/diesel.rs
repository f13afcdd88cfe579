//! Diesel on SQLite. It caches its prepared statements.

use std::path::Path;

use diesel::connection::{DefaultLoadingMode, SimpleConnection};
use diesel::prelude::*;

use self::greetings::{author, book, content, date, id};
use super::sqlite::Driver;
use crate::data::Row;
use crate::side::{Op, Result, Sink};

diesel::table!(greetings (id) { id -> BigInt, book -> Text, author -> Nullable<Text>, content -> Text, date -> BigInt });
diesel::table!(products (id) { id -> BigInt, colour -> BigInt, size -> BigInt, name -> Text, #[sql_name = "tags"] all_tags -> Text });
diesel::table!(tags (tag, product) { tag -> Text, product -> BigInt });
diesel::joinable!(tags -> products (product));
diesel::allow_tables_to_appear_in_same_query!(products, tags);

type Greeting = (i64, Option<String>, String, i64);

fn put(db: &mut SqliteConnection, row: &Row) -> QueryResult<()> {
    let values = (
        id.eq(row.id),
        book.eq(&row.book),
        author.eq(&row.author),
        content.eq(&row.content),
        date.eq(row.date),
    );
    diesel::replace_into(greetings::table).values(values).execute(db).map(drop)
}

fn delete(db: &mut SqliteConnection, key: i64) -> QueryResult<()> {
    diesel::delete(greetings::table.find(key)).execute(db).map(drop)
}

impl Driver for SqliteConnection {
    fn connect(path: &Path, setup: &str) -> Result<Self> {
        let mut connection = Self::establish(&path.to_string_lossy())?;
        connection.batch_execute(setup)?;
        Ok(connection)
    }

    fn run(&mut self, op: Op, sink: &mut Sink) -> Result<()> {
        let all = greetings::table.select((id, author, content, date));
        let latest = all.order(date.desc()).limit(10);
        let mut greetings = |found: Vec<Greeting>| {
            for (key, name, text, time) in &found {
                sink.greeting(*key, name.as_deref(), text, *time);
            }
        };
        match op {
            Op::Get(_, key) => greetings(all.filter(id.eq(key)).load(self)?),
            Op::Latest(name) | Op::Parsed(name) => {
                greetings(latest.filter(book.eq(name)).load(self)?)
            }
            Op::NextPage(name, last) => {
                greetings(latest.filter(book.eq(name)).filter(date.lt(last)).load(self)?)
            }
            Op::ByAuthor(name) => greetings(latest.filter(author.eq(name)).load(self)?),
            // `eq_any` would keep the statement out of the cache.
            Op::ByAuthors([a, b, c]) => {
                greetings(latest.filter(author.eq(a).or(author.eq(b)).or(author.eq(c))).load(self)?)
            }
            Op::Count(name) => {
                let count = greetings::table.filter(author.eq(name)).count();
                sink.value(count.get_result::<i64>(self)?);
            }
            Op::Dates(name) => {
                let dates = latest.filter(book.eq(name)).limit(100).select((id, date));
                dates.load::<(i64, i64)>(self)?.iter().for_each(|pair| sink.value(pair));
            }
            Op::Stream => {
                for greeting in all.load_iter::<Greeting, DefaultLoadingMode>(self)? {
                    sink.unordered(greeting?);
                }
            }
            Op::Both(colour, size) => {
                let both = products::table
                    .filter(products::colour.eq(colour))
                    .filter(products::size.eq(size));
                sink.rows(both.order(products::id).limit(10).load(self)?);
            }
            Op::Tagged(tag) => {
                let tagged = tags::table
                    .inner_join(products::table)
                    .filter(tags::tag.eq(tag))
                    .select(products::all_columns);
                sink.rows(tagged.order(tags::product).limit(10).load(self)?);
            }
            Op::Put(row) => put(self, &row)?,
            Op::Update(row) => self.immediate_transaction(|db| {
                let Some(found) =
                    all.filter(id.eq(row.id)).get_result::<Greeting>(db).optional()?
                else {
                    return Ok(());
                };
                let edit = (author.eq(&row.author), content.eq(&row.content));
                diesel::update(greetings::table.find(found.0)).set(edit).execute(db).map(drop)
            })?,
            Op::Delete(_, key) => delete(self, key)?,
            Op::PutMany(rows) => {
                self.immediate_transaction(|db| rows.iter().try_for_each(|row| put(db, row)))?
            }
            Op::DeleteMany(keys) => self.immediate_transaction(|db| {
                keys.iter().try_for_each(|(_, key)| delete(db, *key))
            })?,
        }
        Ok(())
    }
}
