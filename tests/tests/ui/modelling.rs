use kinstore::prelude::*;

#[derive(Model)]
#[model(unique(parent, slug), unique(desc(slug)), unique(slg), unique(extra))]
struct Constraints {
    slug: String,
    #[model(serde)]
    extra: Vec<u8>,
}

#[derive(Model)]
struct Clashes {
    #[model(skip, unique)]
    skipped: i64,
    #[model(serde, indexed = true)]
    json: Vec<u8>,
    #[model(expires, indexed = false)]
    until: Timestamp,
    #[model(expires)]
    again: Timestamp,
    #[model(computed = f, auto_now)]
    both: Timestamp,
}

#[derive(Model)]
enum Variants {
    Cat { name: String, class: i64 },
    #[model(rename = "Cat")]
    Dog { name: i64 },
    Fish(i64),
}

#[derive(Model)]
enum Empty {}

#[derive(PropertyType)]
#[model(kind = "Address")]
struct Nested {
    #[model(unique)]
    street: String,
    #[model(rename = "a.b")]
    city: String,
}

#[derive(PropertyType)]
enum WithData {
    Some(i64),
}

#[derive(PropertyType)]
struct Newtype(#[model(indexed = false)] String);

#[derive(Model)]
enum Defaults {
    Dated {
        #[model(expires, default)]
        until: Timestamp,
    },
    Plain,
}

fn main() {}
