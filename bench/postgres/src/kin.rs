//! kinstore, through its public API with its default settings. All tasks share one handle.

use kinstore::Manifest;
use kinstore::prelude::*;

use crate::data::{Client, Result, Row};

const INDEXES: &str = "indexes:
- {kind: Greeting, properties: [{name: author}, {name: date, direction: desc}]}
- {kind: Greeting, ancestor: yes, properties: [{name: date, direction: desc}]}
";

#[derive(Model)]
struct Guestbook;

#[derive(Model)]
#[model(parent = Guestbook)]
struct Greeting {
    author: Option<String>,
    #[model(indexed = false)]
    content: String,
    date: i64,
}

#[derive(Clone)]
pub struct Kinstore(Datastore);

impl Kinstore {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(kinstore::open(url, Manifest::from_yaml(INDEXES).model::<Greeting>()).await?))
    }
}

fn decode(book: &str, entity: Entity<Greeting>) -> Row {
    let id = entity.key().id().number().unwrap_or_default();
    let Greeting { author, content, date } = entity.into_inner();
    Row { id, book: book.to_owned(), author, content, date }
}

fn encode(Row { id, book, author, content, date }: Row) -> (Key<Greeting>, Greeting) {
    (Guestbook::key(book).child(id), Greeting { author, content, date })
}

impl Client for Kinstore {
    async fn get(&mut self, book: &str, id: i64) -> Result<Option<Row>> {
        let found = self.0.get(&Guestbook::key(book).child(id)).await?;
        Ok(found.map(|entity| decode(book, entity)))
    }

    async fn latest_ten(&mut self, book: &str) -> Result<Vec<Row>> {
        let query = Greeting::query().ancestor(&Guestbook::key(book)).order(Greeting::DATE.desc());
        let found = query.limit(10).fetch(&self.0).await?;
        Ok(found.into_iter().map(|entity| decode(book, entity)).collect())
    }

    async fn insert(&mut self, row: Row) -> Result<()> {
        let (key, greeting) = encode(row);
        self.0.insert_at(&key, greeting).await?;
        Ok(())
    }

    async fn insert_many(&mut self, rows: Vec<Row>) -> Result<()> {
        self.0.put_many(rows.into_iter().map(encode)).await?;
        Ok(())
    }
}
