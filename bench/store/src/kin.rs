//! kinstore, through its public API with its default settings.

use std::hint::black_box;

use kinstore::prelude::*;
use tokio::runtime::Runtime;

use crate::data::{Digest, Row};
use crate::side::{LOAD_BATCH, Result, Side};

#[derive(Model)]
struct Guestbook;

#[derive(Model)]
#[model(parent = Guestbook)]
struct Greeting {
    author: Option<String>,
    #[model(indexed = false)]
    content: String,
    date: Timestamp,
}

pub struct Kinstore {
    name: &'static str,
    url: String,
    db: Datastore,
    runtime: Runtime,
}

impl Kinstore {
    pub fn open(name: &'static str, url: String) -> Result<Self> {
        let runtime = Runtime::new()?;
        let db = runtime.block_on(kinstore::open(&url, kinstore::manifest!()))?;
        Ok(Self { name, url, db, runtime })
    }
}

fn pair(Row { id, book, author, content, date }: Row) -> (Key<Greeting>, Greeting) {
    let date = Timestamp::from_microsecond(date).unwrap_or_default();
    (Guestbook::key(book).child(id), Greeting { author, content, date })
}

fn note(digest: &mut Option<&mut Digest>, greetings: &[Entity<Greeting>]) {
    for (digest, greetings) in digest.iter_mut().zip([black_box(greetings)]) {
        for it in greetings {
            let id = it.key().id().number().unwrap_or_default();
            digest.add(id, it.author.as_deref(), &it.content, it.date.as_microsecond());
        }
    }
}

impl Side for Kinstore {
    fn name(&self) -> &'static str {
        self.name
    }

    fn load(&mut self, rows: Vec<Row>) -> Result<()> {
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            self.runtime.block_on(self.db.put_many(rows.by_ref().take(LOAD_BATCH).map(pair)))?;
        }
        Ok(())
    }

    fn get(&mut self, keys: &[(String, i64)], mut digest: Option<&mut Digest>) -> Result<()> {
        self.runtime.block_on(async {
            for (book, id) in keys {
                let greeting = self.db.get(&Guestbook::key(book).child::<Greeting>(id)).await?;
                note(&mut digest, greeting.as_slice());
            }
            Ok(())
        })
    }

    fn latest_ten(&mut self, books: &[String], mut digest: Option<&mut Digest>) -> Result<()> {
        self.runtime.block_on(async {
            for book in books {
                let query = Greeting::query().ancestor(&Guestbook::key(book));
                note(
                    &mut digest,
                    &query.order(Greeting::DATE.desc()).limit(10).fetch(&self.db).await?,
                );
            }
            Ok(())
        })
    }

    fn put(&mut self, writers: Vec<Vec<Row>>) -> Result<()> {
        let spawn = |rows: Vec<Row>| {
            let db = self.db.clone();
            self.runtime.spawn(async move {
                for (key, greeting) in rows.into_iter().map(pair) {
                    db.put(&key, greeting).await?;
                }
                Ok::<_, kinstore::Error>(())
            })
        };
        let tasks: Vec<_> = writers.into_iter().map(spawn).collect();
        tasks.into_iter().try_for_each(|task| Ok(self.runtime.block_on(task)??))
    }

    fn reopen(&mut self) -> Result<()> {
        self.runtime.block_on(self.db.clone().close())?;
        self.db = self.runtime.block_on(kinstore::open(&self.url, kinstore::manifest!()))?;
        Ok(())
    }
}
