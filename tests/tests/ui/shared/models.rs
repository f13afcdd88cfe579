use kinstore::prelude::*;

#[derive(Model)]
struct Guestbook {
    title: String,
}

#[derive(Model)]
#[model(parent = Guestbook)]
struct Greeting {
    author: Option<String>,
    #[model(indexed = false)]
    content: String,
    stars: i64,
}
