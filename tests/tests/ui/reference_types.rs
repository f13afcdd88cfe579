use kinstore::prelude::*;

#[derive(Model)]
struct User {
    name: String,
}

#[derive(Model)]
struct Post {
    #[model(on_delete = cascade)]
    author_id: i64,
    #[model(on_delete = set_none)]
    editor: Key<User>,
}

async fn load(db: &Datastore) {
    let _ = User::query().page_with(db, 10, None, User::NAME);
    let _ = Post::query().page_with(db, 10, None, User::KEY);
}

fn main() {}
