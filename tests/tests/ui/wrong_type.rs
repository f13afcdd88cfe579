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

fn main() {
    let _ = Greeting::query().filter(Greeting::STARS.eq("five"));
    let _ = Greeting::query().filter(Greeting::AUTHOR.gt(5));
    let _ = Guestbook::key(1.5);
}
