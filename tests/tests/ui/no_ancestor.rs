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
    let _ = Guestbook::query().ancestor(&Greeting::key(1));
    let _ = Greeting::key(1).child::<Guestbook>(2);
}
