//! Collections, and the types of other crates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::error::Error;
use std::net::IpAddr;

use kinstore::ErrorKind::Invalid;
use kinstore::prelude::*;
use kinstore::{Adapter, Clock, Dynamic, Gql, Id, StoredAs};
use rust_decimal::Decimal;

use crate::fleet::{Fleet, only};
use crate::site::*;

type Cause = Box<dyn Error + Send + Sync>;

#[derive(Clone, Debug, Default, PartialEq)]
struct Words(String);

impl StoredAs for Words {
    type Stored = Vec<String>;

    fn to_stored(&self) -> Vec<String> {
        self.0.split_whitespace().map(str::to_owned).collect()
    }

    fn from_stored(words: Vec<String>) -> Result<Self, Cause> {
        Ok(Self(words.join(" ")))
    }
}

struct AsText;

impl Adapter<IpAddr> for AsText {
    type Stored = String;

    fn to_stored(address: &IpAddr) -> String {
        address.to_string()
    }

    fn from_stored(text: String) -> Result<IpAddr, Cause> {
        Ok(text.parse()?)
    }
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
struct Bag {
    tags: BTreeSet<String>,
    numbers: HashSet<i64>,
    notes: BTreeMap<String, String>,
    lists: HashMap<String, Vec<u32>>,
    sizes: Option<Vec<i64>>,
    words: Words,
    #[model(with = AsText)]
    address: Option<IpAddr>,
    #[model(with = AsText)]
    hops: Vec<IpAddr>,
}

pub async fn sets_maps_and_optional_lists_are_stored_and_queried(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open(only::<Bag>("")).await?;
    let full = Bag {
        tags: ["a".to_owned(), "b".to_owned()].into(),
        numbers: (1..20).collect(),
        notes: ["", "__key__", "a.b"].map(|key| (key.to_owned(), "long ".repeat(400))).into(),
        lists: [("one".to_owned(), vec![1, 1])].into(),
        sizes: Some(vec![3, 1]),
        words: Words("red green".to_owned()),
        address: Some("::1".parse()?),
        hops: vec!["10.0.0.1".parse()?],
    };
    let bags = [full.clone(), Bag { sizes: Some(Vec::new()), ..Bag::default() }, Bag::default()];
    for (id, bag) in (1..).zip(bags) {
        assert_eq!(*db.put(&Bag::key(id), bag.clone()).await?, bag);
        assert_eq!(*db.get(&Bag::key(id)).await?.unwrap(), bag);
    }
    let filters = [
        (Bag::TAGS.contains("b"), 1),
        (Bag::NUMBERS.gt(18), 1),
        (Bag::SIZES.contains(3), 1),
        (Bag::SIZES.eq(None), 3),
        (Bag::WORDS.contains("green"), 1),
        (Bag::ADDRESS.eq("::1"), 1),
        (Bag::HOPS.contains("10.0.0.1"), 1),
    ];
    for (filter, id) in filters {
        assert_eq!(Bag::query().filter(filter).keys_only().fetch(&db).await?, [Bag::key(id)]);
    }
    // A key that is taken out of a map stays out.
    let changed = db.modify(&Bag::key(1), |bag| _ = bag.notes.pop_first()).await?;
    assert_eq!(db.get(&Bag::key(1)).await?.unwrap().notes, changed.notes);
    assert_eq!(changed.notes.len(), 2);
    db.put(&Dynamic::key("Bag", 4), Dynamic::new()).await?;
    assert_eq!(*db.get(&Bag::key(4)).await?.unwrap(), Bag::default());

    #[derive(Model)]
    #[model(kind = "Bag")]
    struct Required {
        sizes: Vec<i64>,
    }
    let required = fleet.open(only::<Required>("")).await?;
    assert_eq!(required.get(&Required::key(3)).await?.unwrap().sizes, [0; 0]);
    assert_clean(&db).await
}

pub async fn decimals_sort_by_value(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Price {
        value: Decimal,
    }
    let db = open_with(site, only::<Price>(""), settings()).await?;
    let tiny = "0.0000000000000000000000000001";
    let texts = ["-10", "-9.95", "-9.9", "-9", "0", tiny, "0.5", "9", "9.90", "10"];
    let mut values = texts.map(|text| Decimal::from_str_exact(text).unwrap()).to_vec();
    values.insert(0, Decimal::MIN);
    values.push(Decimal::MAX);
    db.insert_many(values.iter().map(|value| Price { value: *value })).await?;
    let sorted = Price::query().order(Price::VALUE.asc()).fetch(&db).await?;
    assert_eq!(Vec::from_iter(sorted.iter().map(|price| price.value)), values);
    assert_eq!(
        Price::query().filter(Price::VALUE.eq(Decimal::new(99_000, 4))).count(&db).await?,
        1
    );
    for (condition, count) in [("> 9", 3), ("= 9.9", 1), ("<= '-9.95'", 3)] {
        let gql = Gql::parse(&format!("SELECT * FROM Price WHERE value {condition}"))?;
        assert_eq!(gql.dynamic().rows().count(&db).await?, count, "{condition}");
    }
    let mut plain = Dynamic::new();
    plain.set("value", "9.9");
    assert_fails(db.put(&Dynamic::key("Price", 1), plain).await, Invalid, &["sortable"]);
    Ok(())
}

pub async fn times_of_chrono_and_time_are_stored_as_jiffs_are(site: &dyn Site) -> Outcome {
    #[derive(Model, Clone, Debug, PartialEq)]
    #[model(input = NewEvent)]
    struct Event {
        day: chrono::NaiveDate,
        hour: time::Time,
        starts: time::OffsetDateTime,
        #[model(auto_now_add)]
        created: chrono::DateTime<chrono::Utc>,
        #[model(auto_now)]
        edited: time::UtcDateTime,
        #[model(computed = |it: &Self| it.hour.hour() < 12)]
        is_early: bool,
    }
    let mut settings = settings();
    settings.clock = Clock::stopped_at(Timestamp::from_second(86_400)?);
    let db = open_with(site, only::<Event>(""), settings).await?;
    let offset = time::UtcOffset::from_hms(2, 0, 0).unwrap();
    let starts = time::OffsetDateTime::from_unix_timestamp_nanos(-1).unwrap().to_offset(offset);
    let day = chrono::NaiveDate::from_ymd_opt(9999, 12, 31).unwrap();
    let event =
        db.insert(Event::from(NewEvent { day, hour: time::Time::MIDNIGHT, starts })).await?;
    assert_eq!((event.created.timestamp(), event.edited.unix_timestamp()), (86_400, 86_400));
    assert_eq!((event.starts.unix_timestamp_nanos(), event.is_early), (-1_000, true));
    assert_eq!(db.get(event.key()).await?.as_ref(), Some(&event));

    let filter = Event::DAY.eq(day).and(Event::STARTS.eq(starts));
    assert_eq!(Event::query().filter(filter).count(&db).await?, 1);
    let gql = Gql::parse("SELECT * FROM Event WHERE created = '1970-01-02T00:00:00Z'")?;
    assert_eq!(gql.dynamic().rows().count(&db).await?, 1);
    let far = Event { day: chrono::NaiveDate::MAX, ..event.into_inner() };
    assert!(assert_fails(db.insert(far).await, Invalid, &["`day`", "9999"]).is_bad_input());
    Ok(())
}

pub async fn any_text_names_a_key(site: &dyn Site) -> Outcome {
    let db = open_with(site, only::<Bag>(""), settings()).await?;
    let short = ["rust", "", "~", "__init__", "~__init__", "#", "~#"].map(str::to_owned);
    let long = ["x".repeat(1_501), "x".repeat(1_502), "~".repeat(1_500)];
    for text in short.iter().chain(&long) {
        let stored = db.insert_at(&Bag::key(Id::of_text(text)), Bag::default()).await?;
        assert_eq!(stored.key().id().text(), short.contains(text).then_some(&**text));
    }
    assert!(db.get(&Bag::key("rust")).await?.is_some());
    Ok(())
}

pub async fn a_maps_unknown_fields_stay_with_their_key(site: &dyn Site) -> Outcome {
    #[derive(PropertyType)]
    struct Seat {
        row: i64,
    }
    #[derive(PropertyType)]
    struct PaidSeat {
        row: i64,
        paid: Option<i64>,
    }
    #[derive(Model)]
    struct Hall {
        seats: BTreeMap<String, Seat>,
    }
    #[derive(Model)]
    #[model(kind = "Hall")]
    struct Later {
        seats: BTreeMap<String, PaidSeat>,
    }
    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Hall>("")).await?;
    let new = fleet.open(only::<Later>("")).await?;
    let seats = ["a", "b"].map(|name| (name.to_owned(), PaidSeat { row: 1, paid: Some(5) })).into();
    new.put(&Later::key(1), Later { seats }).await?;
    let seats = ["b", "c"].map(|name| (name.to_owned(), Seat { row: 2 })).into();
    old.put(&Hall::key(1), Hall { seats }).await?;
    let seats = new.get(&Later::key(1)).await?.unwrap().into_inner().seats;
    assert_eq!((seats["b"].paid, seats["c"].paid), (Some(5), None));
    Ok(())
}
