//! The models that most tests share.

use kinstore::prelude::*;
use kinstore::{GeoPoint, Result};

#[derive(Model)]
pub(crate) struct Book;

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(parent = Book)]
pub(crate) struct Note {
    pub(crate) author: Option<String>,
    #[model(indexed = false)]
    pub(crate) text: String,
    #[model(auto_now_add)]
    pub(crate) created: Timestamp,
    #[model(auto_now, indexed = false)]
    pub(crate) edited: Option<Timestamp>,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(kind = "Product", parent = Book)]
pub(crate) struct Item {
    pub(crate) name: String,
    pub(crate) shelf: String,
    #[model(rename = "cost")]
    pub(crate) price: i64,
    pub(crate) weight: f64,
    pub(crate) rating: Option<u8>,
    pub(crate) tags: Vec<String>,
}

#[derive(Model, Clone, Debug, PartialEq)]
#[model(parent = Book, parent = Self)]
pub(crate) struct Folder {
    pub(crate) size: i64,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(parent = Book)]
pub(crate) struct Counter {
    #[model(indexed = false)]
    pub(crate) value: i64,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
pub(crate) struct Everything {
    pub(crate) flag: bool,
    pub(crate) small: i8,
    pub(crate) large: u64,
    pub(crate) single: f32,
    pub(crate) double: f64,
    pub(crate) text: String,
    pub(crate) bytes: Vec<u8>,
    pub(crate) time: Timestamp,
    pub(crate) place: GeoPoint,
    pub(crate) book: Option<Key<Book>>,
    pub(crate) numbers: Vec<i64>,
    pub(crate) blobs: Vec<Vec<u8>>,
    pub(crate) r#type: Option<bool>,
}

pub(crate) fn note(text: &str) -> Note {
    Note { text: text.to_owned(), ..Note::default() }
}

pub(crate) fn priced(price: i64) -> Item {
    Item { price, ..Item::default() }
}

pub(crate) fn tagged(price: i64, tags: &[&str]) -> Item {
    Item { tags: tags.iter().map(|tag| (*tag).to_owned()).collect(), ..priced(price) }
}

/// Stores the items with the ids 1, 2 and so on.
pub(crate) async fn stock(db: &Datastore, items: impl IntoIterator<Item = Item>) -> Result<()> {
    db.put_many((1..).map(Item::key).zip(items)).await.map(drop)
}

pub(crate) fn id<M>(key: &Key<M>) -> i64 {
    key.id().number().unwrap()
}

pub(crate) fn ids<M>(entities: &[Entity<M>]) -> Vec<i64> {
    entities.iter().map(|entity| id(entity.key())).collect()
}
