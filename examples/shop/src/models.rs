//! What is stored. The same types are the API's JSON.

use kinstore::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Model, Serialize, Deserialize)]
pub(crate) struct Product {
    #[model(indexed = false, validate = short)]
    pub(crate) name: String,
    /// In cents.
    pub(crate) price: u32,
    pub(crate) stock: u32,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
}

#[derive(Model, Serialize, Deserialize)]
pub(crate) struct User {
    #[model(indexed = false, validate = short)]
    name: String,
    /// So that nobody can be `ANN` beside `Ann`.
    #[model(unique, indexed = false, computed = User::lower_name)]
    #[serde(skip)]
    login: String,
}

impl User {
    fn lower_name(&self) -> String {
        self.name.to_lowercase()
    }
}

#[derive(Model, Serialize)]
#[model(parent = User)]
pub(crate) struct Cart {
    #[model(indexed = false, validate = few)]
    pub(crate) lines: Vec<Line>,
    #[model(expires)]
    pub(crate) until: Timestamp,
}

#[derive(PropertyType, Clone, Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) product: Key<Product>,
    pub(crate) quantity: u16,
}

#[derive(Model, Serialize)]
#[model(parent = User)]
pub(crate) struct Order {
    #[model(indexed = false)]
    pub(crate) lines: Vec<Line>,
    pub(crate) total: u64,
    #[model(auto_now_add)]
    pub(crate) placed: Timestamp,
}

fn short(name: &str) -> Result<(), &'static str> {
    if (1..=80).contains(&name.chars().count()) { Ok(()) } else { Err("it has 1 to 80 characters") }
}

fn few(lines: &[Line]) -> Result<(), &'static str> {
    if (1..=50).contains(&lines.len()) { Ok(()) } else { Err("a cart has 1 to 50 lines") }
}
