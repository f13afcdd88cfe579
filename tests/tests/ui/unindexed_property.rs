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
    let _ = Greeting::query().filter(Greeting::CONTENT.eq("hi"));
    let _ = Greeting::query().order(Greeting::CONTENT.desc());
    let _ = Greeting::query().project(Greeting::CONTENT);
}
