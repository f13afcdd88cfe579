//! native_db. It has no composite keys, so methods make them. Nor can it index a list, so tags have
//! a model of their own.

use std::path::Path;
use std::sync::LazyLock;

use native_db::transaction::{RTransaction, RwTransaction};
use native_db::{Builder, Database, Models, ToKey, native_db};
use native_model::{Model, native_model};
use serde::{Deserialize, Serialize};

use crate::data::{self, Row};
use crate::side::{Blocking, Op, Result, Sink};

type Latest = (String, u64);

#[derive(Serialize, Deserialize)]
#[native_model(id = 1, version = 1)]
#[native_db(secondary_key(in_book -> Latest), secondary_key(by_author -> Latest))]
struct Greeting {
    #[primary_key]
    id: i64,
    book: String,
    #[secondary_key(optional)]
    author: Option<String>,
    content: String,
    #[secondary_key]
    date: i64,
}

/// A key that sorts the newest first. native_db joins a key's parts with no separator, so a NUL
/// ends the name.
fn latest(name: &str, date: i64) -> Latest {
    (format!("{name}\0"), !(date as u64))
}

impl Greeting {
    fn in_book(&self) -> Latest {
        latest(&self.book, self.date)
    }

    fn by_author(&self) -> Latest {
        latest(self.author.as_deref().unwrap_or_default(), self.date)
    }
}

#[derive(Serialize, Deserialize)]
#[native_model(id = 2, version = 1)]
#[native_db]
struct Product {
    #[primary_key]
    id: i64,
    #[secondary_key]
    colour: i64,
    #[secondary_key]
    size: i64,
    name: String,
    tags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[native_model(id = 3, version = 1)]
#[native_db(primary_key(key -> Latest))]
struct Tag {
    tag: String,
    product: i64,
}

impl Tag {
    fn key(&self) -> Latest {
        // `latest` inverts the number again, so a tag's products sort by id.
        latest(&self.tag, !self.product)
    }
}

static MODELS: LazyLock<Models> = LazyLock::new(|| {
    let mut models = Models::new();
    let defined = [models.define::<Greeting>(), models.define::<Product>(), models.define::<Tag>()];
    assert!(defined.iter().all(|outcome| outcome.is_ok()));
    models
});

pub struct Native(Database<'static>);

/// The newest greetings of a guestbook or an author from before a date, up to `limit` of them.
fn newest(
    read: &RTransaction<'_>,
    key: GreetingKey,
    name: &str,
    before: i64,
    limit: usize,
) -> Result<Vec<Greeting>> {
    let index = read.scan().secondary(key)?;
    Ok(index
        .range(latest(name, before - 1)..latest(name, 0))?
        .take(limit)
        .collect::<std::result::Result<_, _>>()?)
}

fn put(write: &RwTransaction<'_>, Row { id, book, author, content, date }: Row) -> Result<()> {
    Ok(write.upsert(Greeting { id, book, author, content, date }).map(drop)?)
}

fn delete(write: &RwTransaction<'_>, id: i64) -> Result<()> {
    if let Some(found) = write.get().primary::<Greeting>(id)? {
        write.remove(found)?;
    }
    Ok(())
}

impl Native {
    fn write(&self, op: Op) -> Result<()> {
        let write = self.0.rw_transaction()?;
        match op {
            Op::Put(row) => put(&write, row)?,
            Op::Update(row) if write.get().primary::<Greeting>(row.id)?.is_some() => {
                put(&write, row)?
            }
            Op::Delete(_, id) => delete(&write, id)?,
            Op::PutMany(rows) => rows.into_iter().try_for_each(|row| put(&write, row))?,
            Op::DeleteMany(keys) => keys.into_iter().try_for_each(|(_, id)| delete(&write, id))?,
            _ => {}
        }
        Ok(write.commit()?)
    }
}

impl Blocking for Native {
    type Session = ();

    fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        Ok(Self(Builder::new().set_cache_size(cache_bytes).create(&MODELS, path)?))
    }

    fn stock(&self, products: &[data::Product]) -> Result<()> {
        let write = self.0.rw_transaction()?;
        for product in products {
            write.insert(Product {
                id: product.id,
                colour: product.colour,
                size: product.size,
                name: product.name.clone(),
                tags: product.tags.clone(),
            })?;
            for tag in &product.tags {
                write.insert(Tag { tag: tag.clone(), product: product.id })?;
            }
        }
        Ok(write.commit()?)
    }

    fn session(&self, _: bool) -> Result<()> {
        Ok(())
    }

    fn run(&self, (): &mut (), op: Op, sink: &mut Sink) -> Result<()> {
        if op.is_write() {
            return self.write(op);
        }
        let read = self.0.r_transaction()?;
        let mut greetings = Vec::new();
        let mut products = Vec::<Product>::new();
        let by_author =
            |name: &str, limit| newest(&read, GreetingKey::by_author, name, i64::MAX, limit);
        let in_book =
            |name: &str, before, limit| newest(&read, GreetingKey::in_book, name, before, limit);
        match op {
            Op::Get(_, id) => greetings.extend(read.get().primary::<Greeting>(id)?),
            Op::Latest(book) => greetings = in_book(&book, i64::MAX, 10)?,
            Op::NextPage(book, date) => greetings = in_book(&book, date, 10)?,
            Op::ByAuthor(author) => greetings = by_author(&author, 10)?,
            Op::ByAuthors(authors) => {
                for author in &authors {
                    greetings.extend(by_author(author, 10)?);
                }
                greetings.sort_by_key(|greeting| -greeting.date);
                greetings.truncate(10);
            }
            Op::Count(author) => sink.value(by_author(&author, usize::MAX)?.len() as i64),
            Op::Dates(book) => {
                for greeting in &in_book(&book, i64::MAX, 100)? {
                    sink.value((greeting.id, greeting.date));
                }
            }
            Op::Stream => {
                for greeting in read.scan().primary::<Greeting>()?.all()? {
                    let Greeting { id, author, content, date, .. } = greeting?;
                    sink.unordered((id, author, content, date));
                }
            }
            // A secondary range is read whole before its first result, so the primary key is
            // quicker.
            Op::Both(colour, size) => {
                let all = read.scan().primary::<Product>()?;
                products.extend(
                    all.all()?
                        .flatten()
                        .filter(|product| product.colour == colour && product.size == size)
                        .take(10),
                );
            }
            Op::Tagged(tag) => {
                for found in
                    read.scan().primary::<Tag>()?.range(latest(&tag, -1)..latest(&tag, 0))?.take(10)
                {
                    products.extend(read.get().primary::<Product>(found?.product)?);
                }
            }
            _ => {}
        }
        for Greeting { id, author, content, date, .. } in &greetings {
            sink.greeting(*id, author.as_deref(), content, *date);
        }
        for Product { id, colour, size, name, tags } in &products {
            sink.product(*id, *colour, *size, name, tags);
        }
        Ok(())
    }
}
