use kinstore::prelude::*;

#[derive(Model)]
#[model(parnet = Twice)]
struct Misspelt {
    #[model(indxed = false)]
    content: String,
}

#[derive(Model)]
#[model(kind = "__x__", parent = Misspelt, parent = Indexes)]
struct Twice {
    #[model(auto_now, auto_now_add)]
    date: Timestamp,
    #[model(rename = "date")]
    other: i64,
}

#[derive(Model)]
#[model(index(autor), index(content), index(ancestor))]
struct Indexes {
    author: String,
    #[model(indexed = false)]
    content: String,
}

#[derive(Model)]
struct Tuple(i64);

#[derive(Model)]
struct Generic<T> {
    value: T,
}

fn main() {}
