//! tokio-postgres, with prepared statements.

use tokio_postgres::types::ToSql;
use tokio_postgres::{NoTls, Statement};

use crate::data::{Client, Result, Row};
use crate::work::BATCH;

pub struct Raw {
    client: tokio_postgres::Client,
    get: Statement,
    latest_ten: Statement,
    insert: Statement,
    insert_many: Statement,
}

impl Raw {
    pub async fn connect(url: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let select = "SELECT id, book, author, content, date FROM raw.greetings";
        Ok(Self {
            get: client.prepare(&format!("{select} WHERE id = $1")).await?,
            latest_ten: client
                .prepare(&format!("{select} WHERE book = $1 ORDER BY date DESC LIMIT 10"))
                .await?,
            insert: client.prepare(&insert_sql(1)).await?,
            insert_many: client.prepare(&insert_sql(BATCH)).await?,
            client,
        })
    }
}

/// An `INSERT` with five parameters for each of this many rows.
fn insert_sql(rows: usize) -> String {
    let tuple = |row: usize| {
        let parameters = Vec::from_iter((1..=5).map(|column| format!("${}", row * 5 + column)));
        format!("({})", parameters.join(", "))
    };
    let tuples = Vec::from_iter((0..rows).map(tuple));
    format!("INSERT INTO raw.greetings VALUES {}", tuples.join(", "))
}

fn decode(row: &tokio_postgres::Row) -> Row {
    Row {
        id: row.get(0),
        book: row.get(1),
        author: row.get(2),
        content: row.get(3),
        date: row.get(4),
    }
}

fn values(row: &Row) -> [&(dyn ToSql + Sync); 5] {
    [&row.id, &row.book, &row.author, &row.content, &row.date]
}

impl Client for Raw {
    async fn get(&mut self, _book: &str, id: i64) -> Result<Option<Row>> {
        Ok(self.client.query_opt(&self.get, &[&id]).await?.as_ref().map(decode))
    }

    async fn latest_ten(&mut self, book: &str) -> Result<Vec<Row>> {
        Ok(self.client.query(&self.latest_ten, &[&book]).await?.iter().map(decode).collect())
    }

    async fn insert(&mut self, row: Row) -> Result<()> {
        self.client.execute(&self.insert, &values(&row)).await?;
        Ok(())
    }

    async fn insert_many(&mut self, rows: Vec<Row>) -> Result<()> {
        let values = Vec::from_iter(rows.iter().flat_map(values));
        self.client.execute(&self.insert_many, &values).await?;
        Ok(())
    }
}
