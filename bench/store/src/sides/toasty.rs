//! toasty on SQLite, with one connection: more would only contend for the file.

use std::path::{Path, PathBuf};

use toasty::{Db, Executor};

use super::sqlite;
use crate::data::{self, Row};
use crate::side::{Async, Op, Result, Sink};

#[derive(toasty::Model)]
#[table = "greetings"]
struct Greeting {
    #[key]
    id: i64,
    book: String,
    author: Option<String>,
    content: String,
    date: i64,
}

#[derive(toasty::Model)]
#[table = "products"]
struct Product {
    #[key]
    id: i64,
    colour: i64,
    size: i64,
    name: String,
    tags: String,
}

#[derive(toasty::Model)]
#[table = "tags"]
#[key(tag, product)]
struct Tag {
    tag: String,
    product: i64,
}

pub struct Toasty(Db, PathBuf);

async fn put(db: &mut dyn Executor, Row { id, book, author, content, date }: Row) -> Result<()> {
    Greeting::upsert_by_id(id)
        .book(book)
        .author(author)
        .content(content)
        .date(date)
        .exec(db)
        .await?;
    Ok(())
}

impl Async for Toasty {
    async fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        sqlite::create(path)?;
        let url = format!("sqlite:{}", path.display());
        let mut builder = Db::builder();
        let mut db = builder
            .models(toasty::models!(Greeting, Product, Tag))
            .max_pool_size(1)
            .connect(&url)
            .await?;
        for pragma in sqlite::pragmas(cache_bytes) {
            toasty::sql::query(pragma).exec(&mut db).await?;
        }
        Ok(Self(db, path.to_owned()))
    }

    async fn stock(&self, products: &[data::Product]) -> Result<()> {
        sqlite::stock(&self.1, products)
    }

    async fn run(&self, op: Op, sink: &mut Sink) -> Result<()> {
        let db = &mut self.0.clone();
        let fields = Greeting::fields;
        let latest = |filter| Greeting::filter(filter).order_by(fields().date().desc()).limit(10);
        let mut products = |found: Vec<Product>| {
            sink.rows(
                found.into_iter().map(|row| (row.id, row.colour, row.size, row.name, row.tags)),
            )
        };
        let first =
            |filter| Product::filter(filter).order_by(Product::fields().id().asc()).limit(10);
        let query = match op {
            Op::Get(_, id) => Greeting::filter_by_id(id),
            Op::Latest(book) | Op::Parsed(book) => latest(fields().book().eq(book)),
            Op::NextPage(book, date) => {
                latest(fields().book().eq(book).and(fields().date().lt(date)))
            }
            Op::ByAuthor(author) => latest(fields().author().eq(author)),
            Op::ByAuthors(authors) => {
                latest(fields().author().in_list(Vec::from(authors.map(Some))))
            }
            Op::Count(author) => {
                sink.value(
                    Greeting::filter(fields().author().eq(author)).count().exec(db).await? as i64,
                );
                return Ok(());
            }
            Op::Dates(book) => {
                let dates = latest(fields().book().eq(book))
                    .limit(100)
                    .select((fields().id(), fields().date()));
                dates.exec(db).await?.iter().for_each(|pair| sink.value(pair));
                return Ok(());
            }
            // toasty has no streams, so this fetches everything at once.
            Op::Stream => {
                let all = Greeting::all().exec(db).await?;
                for row in all {
                    sink.unordered((row.id, row.author, row.content, row.date));
                }
                return Ok(());
            }
            Op::Both(colour, size) => {
                let fields = Product::fields;
                products(
                    first(fields().colour().eq(colour).and(fields().size().eq(size)))
                        .exec(db)
                        .await?,
                );
                return Ok(());
            }
            Op::Tagged(tag) => {
                let tagged = Tag::filter(Tag::fields().tag().eq(tag))
                    .order_by(Tag::fields().product().asc())
                    .limit(10);
                let ids: Vec<_> = tagged.exec(db).await?.iter().map(|row| row.product).collect();
                products(first(Product::fields().id().in_list(ids)).exec(db).await?);
                return Ok(());
            }
            Op::Put(row) => return put(db, row).await,
            Op::PutMany(rows) => {
                let mut transaction = db.transaction().await?;
                for row in rows {
                    put(&mut transaction, row).await?;
                }
                return Ok(transaction.commit().await?);
            }
            Op::Update(row) => {
                let mut transaction = db.transaction().await?;
                if let Some(mut found) =
                    Greeting::filter_by_id(row.id).first().exec(&mut transaction).await?
                {
                    found
                        .update()
                        .author(row.author)
                        .content(row.content)
                        .exec(&mut transaction)
                        .await?;
                }
                return Ok(transaction.commit().await?);
            }
            Op::Delete(_, id) => return Ok(Greeting::delete_by_id(db, id).await?),
            Op::DeleteMany(keys) => {
                let ids: Vec<_> = keys.into_iter().map(|(_, id)| id).collect();
                return Ok(Greeting::filter(fields().id().in_list(ids)).delete().exec(db).await?);
            }
        };
        for row in query.exec(db).await?.iter() {
            sink.greeting(row.id, row.author.as_deref(), &row.content, row.date);
        }
        Ok(())
    }
}
