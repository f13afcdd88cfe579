use kinstore::prelude::*;

#[derive(Model)]
#[model(aggregate(by()))]
struct Expiring {
    #[model(expires)]
    until: Timestamp,
}

#[derive(Model)]
#[model(aggregate(by(body)), aggregate(by(tag, tag)), aggregate(by(tag), sum(tag, body)), aggregate(by(tga)))]
struct Miswritten {
    tag: String,
    #[model(indexed = false)]
    body: String,
    #[model(serde, search)]
    extra: String,
}

#[derive(Model)]
#[model(aggregate(by(), sum(price)))]
struct Mistyped {
    price: f64,
    #[model(search)]
    stars: i64,
}

#[derive(Model)]
struct Article {
    title: String,
    #[model(search, indexed = false)]
    body: String,
}

fn main() {
    let _ = Article::TITLE.matches("async");
    let _ = Article::BODY.asc();
}
