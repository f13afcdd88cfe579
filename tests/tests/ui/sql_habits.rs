use kinstore::prelude::*;

#[derive(Model)]
#[model(table = "users")]
struct User {
    #[model(id)]
    id: i64,
    #[model(column = "mail")]
    email: String,
    #[model(index)]
    name: String,
    #[model(nullable)]
    bio: Option<String>,
    #[model(belongs_to = Team)]
    team: i64,
    #[model(has_many)]
    posts: Vec<i64>,
    #[model(created_at)]
    created: Timestamp,
}

fn main() {}
