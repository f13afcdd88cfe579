//! diesel-async, which caches its prepared statements.

use diesel::prelude::*;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};

use crate::data::{Client, Result, Row};

diesel::table! {
    diesel.greetings {
        id -> BigInt,
        book -> Text,
        author -> Nullable<Text>,
        content -> Text,
        date -> BigInt,
    }
}

#[derive(Queryable, Insertable)]
#[diesel(table_name = greetings, treat_none_as_default_value = false)]
struct Greeting {
    id: i64,
    book: String,
    author: Option<String>,
    content: String,
    date: i64,
}

fn decode(Greeting { id, book, author, content, date }: Greeting) -> Row {
    Row { id, book, author, content, date }
}

fn encode(Row { id, book, author, content, date }: Row) -> Greeting {
    Greeting { id, book, author, content, date }
}

pub struct Diesel(AsyncPgConnection);

impl Diesel {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(AsyncPgConnection::establish(url).await?))
    }
}

impl Client for Diesel {
    async fn get(&mut self, _book: &str, id: i64) -> Result<Option<Row>> {
        Ok(greetings::table.find(id).get_result(&mut self.0).await.optional()?.map(decode))
    }

    async fn latest_ten(&mut self, book: &str) -> Result<Vec<Row>> {
        let query = greetings::table.filter(greetings::book.eq(book)).order(greetings::date.desc());
        Ok(query.limit(10).load(&mut self.0).await?.into_iter().map(decode).collect())
    }

    async fn insert(&mut self, row: Row) -> Result<()> {
        diesel::insert_into(greetings::table).values(encode(row)).execute(&mut self.0).await?;
        Ok(())
    }

    async fn insert_many(&mut self, rows: Vec<Row>) -> Result<()> {
        let rows = Vec::from_iter(rows.into_iter().map(encode));
        diesel::insert_into(greetings::table).values(rows).execute(&mut self.0).await?;
        Ok(())
    }
}
