use kinstore::prelude::*;

#[derive(Model)]
struct User;

#[derive(Model)]
#[model(on_delete = cascade)]
struct Attributes {
    #[model(on_delete = set_null)]
    unknown: Option<Key<User>>,
    #[model(on_delete = cascade, indexed = false)]
    unindexed: Key<User>,
    #[model(on_delete = cascade, default = User::key(1))]
    defaulted: Key<User>,
    #[model(on_delete = set_none, computed = |_| None)]
    computed: Option<Key<User>>,
    #[model(with = User, serde)]
    twice: String,
}

#[derive(Model)]
#[model(parent = User, on_delete = set_none)]
struct Child;

#[derive(PropertyType)]
struct Nested {
    #[model(on_delete = cascade)]
    user: Key<User>,
}

#[derive(Model)]
#[model(input = NewPet)]
enum Pet {
    Cat,
}

fn main() {}
