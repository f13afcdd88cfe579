//! kinstore, through its public API with its default settings.

use std::collections::HashMap;
use std::path::Path;

use futures_util::TryStreamExt;
use kinstore::prelude::*;
use kinstore::{Gql, Options};

use crate::data::{self, Row};
use crate::side::{Async, Op, Result, Sink};

#[derive(Model)]
pub struct Guestbook;

#[derive(Model)]
#[model(parent = Guestbook)]
pub struct Greeting {
    author: Option<String>,
    #[model(indexed = false)]
    content: String,
    date: Timestamp,
}

#[derive(Model)]
struct Product {
    colour: i64,
    size: i64,
    #[model(indexed = false)]
    name: String,
    tags: Vec<String>,
}

pub struct Kinstore<const IS_ROCKSDB: bool> {
    db: Datastore,
    /// Where each guestbook's first page ended.
    cursors: HashMap<String, Option<Cursor>>,
}

fn key(book: &str, id: i64) -> Key<Greeting> {
    Guestbook::key(book).child(id)
}

pub fn pair(Row { id, book, author, content, date }: Row) -> (Key<Greeting>, Greeting) {
    let date = Timestamp::from_microsecond(date).unwrap_or_default();
    (key(&book, id), Greeting { author, content, date })
}

fn id<M>(key: &Key<M>) -> i64 {
    key.id().number().unwrap_or_default()
}

fn latest(book: &str) -> Query<Greeting> {
    Greeting::query().ancestor(&Guestbook::key(book)).order(Greeting::DATE.desc())
}

impl Sink {
    fn entities(&mut self, greetings: impl IntoIterator<Item = Entity<Greeting>>) {
        for greeting in greetings {
            self.greeting(
                id(greeting.key()),
                greeting.author.as_deref(),
                &greeting.content,
                greeting.date.as_microsecond(),
            );
        }
    }

    fn products(&mut self, products: Vec<Entity<Product>>) {
        for product in &products {
            self.product(
                id(product.key()),
                product.colour,
                product.size,
                &product.name,
                &product.tags,
            );
        }
    }
}

impl<const IS_ROCKSDB: bool> Async for Kinstore<IS_ROCKSDB> {
    async fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        let url = format!("{}:{}", if IS_ROCKSDB { "rocksdb" } else { "redb" }, path.display());
        let db = Options::new().cache_bytes(cache_bytes).open(url, kinstore::manifest!()).await?;
        Ok(Self { db, cursors: HashMap::new() })
    }

    async fn stock(&self, products: &[data::Product]) -> Result<()> {
        let pair = |data::Product { id, colour, size, name, tags }: &data::Product| {
            (
                Product::key(id),
                Product { colour: *colour, size: *size, name: name.clone(), tags: tags.clone() },
            )
        };
        for products in products.chunks(crate::work::BATCH) {
            self.db.put_many(products.iter().map(pair)).await?;
        }
        Ok(())
    }

    async fn prepare(&mut self, ops: &[Op]) -> Result<()> {
        self.cursors.clear();
        for op in ops {
            if let Op::NextPage(book, _) = op
                && !self.cursors.contains_key(book)
            {
                let first_page = latest(book).page(&self.db, 10, None).await?;
                self.cursors.insert(book.clone(), first_page.next);
            }
        }
        Ok(())
    }

    async fn run(&self, op: Op, sink: &mut Sink) -> Result<()> {
        let db = &self.db;
        match op {
            Op::Get(book, id) => sink.entities(db.get(&key(&book, id)).await?),
            Op::Latest(book) => sink.entities(latest(&book).limit(10).fetch(db).await?),
            Op::Parsed(book) => {
                let gql = Gql::parse(
                    "SELECT * FROM Greeting WHERE ANCESTOR IS :1 ORDER BY date DESC LIMIT 10",
                )?;
                sink.entities(
                    gql.bind(1, Guestbook::key(book)).entities::<Greeting>().fetch(db).await?,
                );
            }
            Op::NextPage(book, _) => {
                sink.entities(latest(&book).page(db, 10, self.cursors[&book].as_ref()).await?.items)
            }
            Op::ByAuthor(author) => {
                let theirs = Greeting::query().filter(Greeting::AUTHOR.eq(author));
                sink.entities(theirs.order(Greeting::DATE.desc()).limit(10).fetch(db).await?);
            }
            Op::ByAuthors(authors) => {
                let theirs = Greeting::query().filter(Greeting::AUTHOR.is_in(authors));
                sink.entities(theirs.order(Greeting::DATE.desc()).limit(10).fetch(db).await?);
            }
            Op::Count(author) => {
                let count = Greeting::query().filter(Greeting::AUTHOR.eq(author)).count(db).await?;
                sink.value(count as i64);
            }
            Op::Dates(book) => {
                let dates = latest(&book).project(Greeting::DATE).limit(100).fetch(db).await?;
                dates.iter().for_each(|(key, date)| sink.value((id(key), date.as_microsecond())));
            }
            Op::Stream => {
                let mut all = Greeting::query().stream(db);
                while let Some(greeting) = all.try_next().await? {
                    sink.unordered((
                        id(greeting.key()),
                        greeting.author.as_deref(),
                        &greeting.content,
                        greeting.date.as_microsecond(),
                    ));
                }
            }
            Op::Both(colour, size) => {
                let both = Product::query()
                    .filter(Product::COLOUR.eq(colour))
                    .filter(Product::SIZE.eq(size));
                sink.products(both.limit(10).fetch(db).await?);
            }
            Op::Tagged(tag) => sink.products(
                Product::query().filter(Product::TAGS.contains(tag)).limit(10).fetch(db).await?,
            ),
            Op::Put(row) => {
                let (key, greeting) = pair(row);
                db.put(&key, greeting).await?;
            }
            Op::Update(row) => {
                let (key, edit) = &pair(row);
                let update = async |tx: &Transaction| {
                    let Some(mut greeting) = tx.get(key).await? else { return Ok(()) };
                    greeting.author = edit.author.clone();
                    greeting.content = edit.content.clone();
                    tx.update(greeting).await.map(drop)
                };
                db.transaction(update).await?;
            }
            Op::Delete(book, id) => db.delete(key(&book, id)).await?,
            Op::PutMany(rows) => drop(db.put_many(rows.into_iter().map(pair)).await?),
            Op::DeleteMany(keys) => {
                db.delete_many(keys.iter().map(|(book, id)| key(book, *id))).await?
            }
        }
        Ok(())
    }
}
