//! kinstore, through its typed API with its default settings.

use std::path::Path;

use futures_util::TryStreamExt;
use kinstore::Options;
use kinstore::prelude::*;

use super::Store;
use super::data::{self, PAGE, Read};
use crate::side::{RUNTIME, Result, Sink};

#[derive(Model)]
struct Item {
    shelf: i64,
    price: i64,
    #[model(indexed = false)]
    name: String,
    #[model(indexed = false)]
    text: String,
}

pub fn open(scheme: &str, path: &Path, cache_bytes: usize) -> Result<Box<dyn Store>> {
    let url = format!("{scheme}:{}", path.display());
    let opened = Options::new().cache_bytes(cache_bytes).open(url, kinstore::manifest!());
    Ok(Box::new(RUNTIME.block_on(opened)?))
}

impl Store for Datastore {
    fn put(&mut self, items: Vec<data::Item>) -> Result<()> {
        let pairs = items.into_iter().map(|data::Item { id, shelf, price, name, text }| {
            (Item::key(id), Item { shelf, price, name, text })
        });
        RUNTIME.block_on(self.put_many(pairs))?;
        Ok(())
    }

    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()> {
        RUNTIME.block_on(async {
            for read in reads {
                run(self, *read, sink).await?;
            }
            Ok(())
        })
    }
}

async fn run(db: &Datastore, read: Read, sink: &mut Sink) -> Result<()> {
    match read {
        Read::Get { id } => sink.values(db.get(&Item::key(id)).await?.map(plain)),
        Read::OnShelf { shelf, from } => {
            let query = Item::query().filter(Item::SHELF.eq(shelf)).filter(Item::PRICE.ge(from));
            let page = query.order(Item::PRICE.asc()).limit(PAGE).fetch(db).await?;
            sink.values(page.into_iter().map(plain));
        }
        Read::Cheaper { below } => {
            let query = Item::query().filter(Item::PRICE.lt(below));
            let page = query.order(Item::PRICE.desc()).limit(PAGE).fetch(db).await?;
            // Equal prices come in another order from an index that is read backwards.
            for item in page {
                sink.unordered(plain(item));
            }
        }
        Read::Count { from, below } => {
            let query = Item::query().filter(Item::PRICE.ge(from)).filter(Item::PRICE.lt(below));
            sink.value(query.count(db).await? as i64);
        }
        Read::Stream => {
            let mut all = Item::query().stream(db);
            while let Some(item) = all.try_next().await? {
                sink.value(plain(item));
            }
        }
    }
    Ok(())
}

fn plain(entity: Entity<Item>) -> data::Item {
    let id = entity.key().id().number().unwrap_or_default();
    let Item { shelf, price, name, text } = entity.into_inner();
    data::Item { id, shelf, price, name, text }
}
