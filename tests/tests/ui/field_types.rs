use kinstore::prelude::*;

#[derive(Model)]
struct Unstorable {
    nested: Vec<Vec<i64>>,
}

#[derive(Model)]
struct NoTime {
    #[model(auto_now)]
    date: String,
}

fn main() {}
