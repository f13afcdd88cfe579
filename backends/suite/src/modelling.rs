//! Nested and custom values, the behaviour of fields, and enums as models.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use kinstore::ErrorKind::{Incompatible, Invalid};
use kinstore::jiff::civil::{Date, DateTime, Time, date, time};
use kinstore::prelude::*;
use kinstore::{Dynamic, Gql, Manifest, Result, StoredAs, Value};
use uuid::Uuid;

use crate::models::ids;
use crate::site::*;

#[derive(PropertyType, Clone, Debug, Default, PartialEq)]
struct Address {
    #[model(validate = not_blank)]
    city: String,
    floor: Option<i64>,
    #[model(indexed = false)]
    directions: String,
}

#[derive(PropertyType, Clone, Debug, Default, PartialEq)]
struct Outline {
    title: String,
    parts: Vec<Outline>,
}

#[derive(PropertyType, Clone, Copy, Debug, Default, PartialEq)]
enum Level {
    #[default]
    Guest,
    #[model(rename = "boss")]
    Admin,
}

#[derive(PropertyType, Clone, Copy, Debug, Default, PartialEq)]
struct Cents(u32);

#[derive(Clone, Debug, PartialEq)]
struct Host(Ipv4Addr);

impl StoredAs for Host {
    type Stored = String;

    fn to_stored(&self) -> String {
        self.0.to_string()
    }

    fn from_stored(text: String) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Self(text.parse()?))
    }
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
struct Resident {
    home: Option<Address>,
    former: Vec<Address>,
    #[model(indexed = false)]
    secret: Option<Address>,
    outline: Outline,
    level: Level,
    savings: Cents,
    born: Date,
    wakes: Time,
    seen: DateTime,
    token: Uuid,
    hosts: Vec<Host>,
    #[model(serde)]
    scores: BTreeMap<String, f64>,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(before_write = Self::trim, validate = Self::is_plausible)]
struct Author {
    #[model(validate = not_blank)]
    name: String,
    #[model(computed = |it: &Self| it.name.to_lowercase())]
    sort_name: String,
    #[model(default = 3)]
    stars: i64,
    #[model(default = "cs")]
    language: String,
    #[model(default = Address { city: "Brno".into(), ..Address::default() })]
    office: Address,
    #[model(skip)]
    scratch: Vec<u8>,
}

impl Author {
    fn trim(&mut self) {
        self.name = self.name.trim().to_owned();
    }

    fn is_plausible(&self) -> Result<(), String> {
        if self.stars <= 5 { Ok(()) } else { Err(format!("nobody has {} stars", self.stars)) }
    }
}

#[derive(Model, Clone, Debug, PartialEq)]
enum Pet {
    Cat {
        name: String,
        lives: u8,
    },
    #[model(rename = "Hound")]
    Dog {
        name: String,
        trick: Option<String>,
    },
    Rock,
}

fn not_blank(text: &str) -> Result<(), &'static str> {
    if text.is_empty() { Err("it must not be blank") } else { Ok(()) }
}

fn address(city: &str) -> Address {
    Address { city: city.to_owned(), ..Address::default() }
}

async fn open_store(site: &dyn Site) -> Result<Datastore> {
    open_with(site, kinstore::manifest!(Resident, Author, Pet), settings()).await
}

pub async fn nested_structs_are_queried_by_path(site: &dyn Site) -> Outcome {
    let db = open_store(site).await?;
    let long = Address { directions: "x".repeat(2_000), ..address("Oslo") };
    let outline = Outline {
        title: "a".into(),
        parts: vec![Outline { title: "x".repeat(2_000), parts: Vec::new() }],
    };
    let residents = [
        Resident {
            home: Some(long),
            former: vec![address("Brno"), address("Zlín")],
            outline,
            ..Resident::default()
        },
        Resident {
            home: Some(Address { floor: Some(2), ..address("Oslo") }),
            former: vec![address("Linz")],
            ..Resident::default()
        },
        Resident { secret: Some(address(&"x".repeat(2_000))), ..Resident::default() },
    ];
    let written = db.put_many((1..).map(Resident::key).zip(residents)).await?;
    assert_eq!(Resident::query().fetch(&db).await?, written);

    let city = Resident::HOME.dot(Address::CITY);
    let floor = Resident::HOME.dot(Address::FLOOR);
    assert_eq!(
        ids(&Resident::query().filter(city.eq("Oslo")).order(floor.desc()).fetch(&db).await?),
        [2, 1]
    );
    assert_eq!(ids(&Resident::query().filter(Resident::HOME.eq(None)).fetch(&db).await?), [3]);
    assert_eq!(
        ids(&Resident::query().order(Resident::FORMER.dot(Address::CITY).asc()).fetch(&db).await?),
        [1, 2]
    );
    assert_eq!(Resident::query().sum(&db, floor).await?, 2);
    let run = async |gql| Gql::parse(gql)?.dynamic().rows().count(&db).await;
    assert_eq!(
        run("SELECT * FROM Resident WHERE former.city = 'Zlín' AND outline.title = 'a'").await?,
        1
    );
    assert_fails(
        run("SELECT * FROM Resident WHERE secret.city = 'a'").await,
        Invalid,
        &["indexed = false"],
    );
    let blank = Resident { former: vec![address("")], ..Resident::default() };
    assert_fails(db.insert(blank).await, Invalid, &["`former`", "`city`", "blank"]);
    assert_clean(&db).await
}

pub async fn enums_newtypes_times_and_own_types_are_properties(site: &dyn Site) -> Outcome {
    let db = open_store(site).await?;
    let resident = Resident {
        level: Level::Admin,
        savings: Cents(250),
        born: date(1815, 12, 10),
        wakes: time(6, 30, 0, 1_999),
        seen: DateTime::MAX,
        token: Uuid::from_u128(7),
        hosts: vec![Host(Ipv4Addr::LOCALHOST)],
        scores: [("chess".to_owned(), 0.1)].into(),
        ..Resident::default()
    };
    let written = db.put(&Resident::key(1), resident).await?;
    assert_eq!(written.wakes, time(6, 30, 0, 1_000));
    let matching = Resident::query()
        .filter(Resident::LEVEL.eq(Level::Admin).and(Resident::TOKEN.eq(Uuid::from_u128(7))))
        .filter(Resident::HOSTS.contains(Host(Ipv4Addr::LOCALHOST)));
    assert_eq!(matching.fetch(&db).await?, [written]);
    assert_eq!(
        Resident::query()
            .filter(Resident::SAVINGS.gt(Cents(99)))
            .project(Resident::SAVINGS)
            .fetch(&db)
            .await?[0]
            .1,
        Cents(250)
    );
    let gql = "SELECT * FROM Resident WHERE level = 'boss' AND born = DATE(1815, 12, 10)";
    assert_eq!(Gql::parse(gql)?.rows().count(&db).await?, 1);

    let unreadable = Resident { scores: [(String::new(), f64::NAN)].into(), ..Resident::default() };
    assert_fails(db.insert(unreadable).await, Invalid, &["`scores`", "JSON"]);
    let key = Dynamic::key("Resident", 1);
    let promote = db
        .modify(&key, |stored| {
            stored.set("level", "Owner");
        })
        .await;
    assert_fails(promote, Invalid, &["`level`", "one of `Guest`, `boss`"]);
    drop(db);

    // A tool is held to what the store declares, which cannot say what a type's own code accepts.
    let fleet = crate::fleet::Fleet::new(site).await?;
    let db = fleet.open(kinstore::manifest!(Resident, Author, Pet)).await?;
    let tool = fleet.open(Manifest::of_store()).await?;
    let set = async |name: &str, value: Value| {
        tool.modify(&key, |stored| {
            stored.set(name, value.clone());
        })
        .await
    };
    assert_fails(set("level", "Owner".into()).await, Invalid, &["`level`", "one of"]);
    assert_fails(set("savings", (-1).into()).await, Invalid, &["`savings`"]);
    set("hosts", Value::from(vec![Value::from("nowhere")])).await?;
    assert_fails(db.get(&Resident::key(1)).await, Incompatible, &["KEY('Resident', 1)", "`hosts`"]);
    Ok(())
}

pub async fn hooks_computed_fields_and_validators_run_on_each_write(site: &dyn Site) -> Outcome {
    let db = open_store(site).await?;
    let author = |name: &str| Author {
        name: name.into(),
        office: address("Oslo"),
        scratch: vec![1],
        ..Author::default()
    };
    let written = db.insert(author(" Ann ")).await?;
    assert_eq!((&*written.name, &*written.sort_name, written.scratch.len()), ("Ann", "ann", 0));
    assert_eq!(
        Author::query().filter(Author::SORT_NAME.eq("ann")).first(&db).await?.as_ref(),
        Some(&written)
    );
    assert_eq!(db.modify(written.key(), |it| it.name = "Bo".into()).await?.sort_name, "bo");

    let blank = assert_fails(
        db.insert(author(" ")).await,
        Invalid,
        &["property `name`: it must not be blank"],
    );
    assert_eq!(blank.properties().collect::<Vec<_>>(), ["name"]);
    assert_fails(
        db.insert(Author { stars: 6, ..author("a") }).await,
        Invalid,
        &["nobody has 6 stars"],
    );
    assert_eq!(Author::query().count(&db).await?, 1);
    Ok(())
}

pub async fn a_default_is_read_and_found_in_old_entities(site: &dyn Site) -> Outcome {
    let mut old = Dynamic::new();
    let db = open_with(site, Manifest::of_store(), settings()).await?;
    old.set("name", "a").set("sort_name", "a");
    db.put(&Dynamic::key("Author", 1), old).await?;
    drop(db);

    let db = open_store(site).await?;
    let defaults = Author::STARS
        .eq(3)
        .and(Author::LANGUAGE.eq("cs"))
        .and(Author::OFFICE.dot(Address::CITY).eq("Brno"));
    let found = Author::query().filter(defaults).first(&db).await?.unwrap();
    assert_eq!((found.stars, &*found.language, &found.office), (3, "cs", &address("Brno")));
    assert_clean(&db).await
}

pub async fn nested_fields_outlast_a_model_that_lacks_them(site: &dyn Site) -> Outcome {
    #[derive(PropertyType, Clone)]
    struct Place {
        city: String,
    }

    #[derive(PropertyType, Clone)]
    struct Tree {
        parts: Vec<Tree>,
    }

    /// It has a field of the name that `Tree` lacks.
    #[derive(PropertyType, Clone)]
    struct Heading {
        title: String,
    }

    #[derive(Model, Clone)]
    #[model(kind = "Resident")]
    struct Older {
        home: Option<Place>,
        former: Vec<Place>,
        outline: Tree,
        heading: Option<Heading>,
    }

    let on = |floor, city| Address { floor: Some(floor), ..address(city) };
    let leaf = Outline { title: "leaf".into(), parts: Vec::new() };
    let mut resident = Resident {
        home: Some(on(9, "home")),
        former: vec![on(1, "a"), on(2, "b"), on(3, "c")],
        outline: Outline { title: "root".into(), parts: vec![leaf] },
        ..Resident::default()
    };
    open_store(site).await?.put(&Resident::key(1), resident.clone()).await?;

    let db = open_with(site, Manifest::from_yaml("").model::<Older>(), settings()).await?;
    let place = |city: &str| Place { city: city.to_owned() };
    let put = async |cities: &[&str]| {
        let outline = Tree { parts: vec![Tree { parts: Vec::new() }] };
        let former = cities.iter().copied().map(place).collect();
        db.put(&Older::key(1), Older { home: Some(place("moved")), former, outline, heading: None })
            .await
    };
    put(&["c", "b", "a"]).await?;
    put(&["c", "a", "a"]).await?;
    put(&["c", "edited", "a"]).await?;
    put(&["edited", "a"]).await?;
    assert_fails(put(&["which"]).await, Incompatible, &["`former`", "two writes"]);
    drop(db);

    let db = open_store(site).await?;
    (resident.home, resident.former) = (Some(on(9, "moved")), vec![on(2, "edited"), on(1, "a")]);
    let found =
        Resident::query().filter(Resident::FORMER.dot(Address::FLOOR).eq(2)).first(&db).await?;
    assert_eq!(found.as_deref(), Some(&resident));
    // A model that knows every field may rewrite the list as it likes.
    db.modify(&Resident::key(1), |it| it.former = vec![on(5, "new")]).await?;
    assert_clean(&db).await
}

pub async fn a_variant_keeps_a_field_that_the_model_gives_only_to_another(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model, Clone, Debug, PartialEq)]
    #[model(kind = "Pet")]
    enum Newer {
        Cat { name: String, lives: u8, trick: Option<String> },
    }

    let open_newer = || open_with(site, Manifest::from_yaml("").model::<Newer>(), settings());
    let cat = |lives| Newer::Cat { name: "a".into(), lives, trick: Some("sit".into()) };
    open_newer().await?.put(&Newer::key(1), cat(9)).await?;
    open_store(site).await?.put(&Pet::key(1), Pet::Cat { name: "a".into(), lives: 8 }).await?;
    assert_eq!(open_newer().await?.get(&Newer::key(1)).await?.as_deref(), Some(&cat(8)));
    Ok(())
}

pub async fn an_enum_is_one_kind(site: &dyn Site) -> Outcome {
    let db = open_store(site).await?;
    let cat = |name: &str| Pet::Cat { name: name.into(), lives: 9 };
    let dog = |name: &str| Pet::Dog { name: name.into(), trick: None };
    let written =
        db.put_many((1..).map(Pet::key).zip([cat("c"), dog("b"), Pet::Rock, cat("a")])).await?;
    assert_eq!(Pet::query().fetch(&db).await?, written);
    assert_eq!(ids(&Pet::query().order(Pet::NAME.asc()).fetch(&db).await?), [4, 2, 1]);
    assert_eq!(
        ids(&Pet::query().variant(Pet::CAT).order(Pet::NAME.desc()).fetch(&db).await?),
        [1, 4]
    );
    assert_eq!(
        ids(&Pet::query().filter(Pet::ROCK.is().or(Pet::TRICK.eq(None))).fetch(&db).await?),
        [2, 3]
    );
    assert_eq!(Gql::parse("SELECT * FROM Pet WHERE class = 'Hound'")?.rows().count(&db).await?, 1);

    // It does not keep the properties of the variant that it was.
    db.put(&Pet::key(1), dog("c")).await?;
    assert_eq!(ids(&Pet::query().filter(Pet::LIVES.eq(9)).fetch(&db).await?), [4]);
    assert_clean(&db).await
}
