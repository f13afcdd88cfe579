use kinstore::prelude::*;

#[derive(PropertyType)]
struct Address {
    city: String,
    #[model(indexed = false)]
    directions: String,
}

#[derive(Model)]
struct Resident {
    name: String,
    home: Address,
    #[model(indexed = false)]
    secret: Address,
}

#[derive(Model)]
struct UniqueList {
    #[model(unique)]
    tags: Vec<String>,
}

#[derive(Model)]
struct NoTime {
    #[model(expires)]
    until: i64,
}

#[derive(Model)]
struct WrongDefault {
    #[model(default = 1.5)]
    stars: i64,
}

#[derive(Model)]
enum Pet {
    Cat,
}

fn main() {
    let _ = Resident::HOME.dot(Address::DIRECTIONS).asc();
    let _ = Resident::SECRET.dot(Address::CITY);
    let _ = Resident::HOME.dot(Resident::NAME);
    let _ = Resident::query().variant(Pet::CAT);
}
