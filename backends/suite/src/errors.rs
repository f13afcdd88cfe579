//! What an error tells the handler of a web request.

use kinstore::ErrorKind::{AlreadyExists, Duplicate, Invalid};
use kinstore::prelude::*;
use kinstore::{Error, Result};
use serde_json::json;

use crate::fleet::only;
use crate::models::Note;
use crate::site::*;

fn not_blank(text: &str) -> Result<(), &'static str> {
    if text.is_empty() { Err("is blank; say something") } else { Ok(()) }
}

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Address {
    #[model(validate = not_blank)]
    city: String,
}

#[derive(Model, Clone, Debug, PartialEq)]
#[model(validate = |it: &Self| if it.name == it.home.city { Err("is a town") } else { Ok(()) })]
struct Person {
    #[model(unique, validate = not_blank)]
    name: String,
    home: Address,
}

fn person(name: &str, city: &str) -> Person {
    Person { name: name.to_owned(), home: Address { city: city.to_owned() } }
}

pub async fn bad_input_is_listed_by_field_and_told_from_a_mistake(site: &dyn Site) -> Outcome {
    let db = open_with(site, only::<Person>(""), settings()).await?;
    let refusal = async |model| {
        let error = assert_fails(db.insert_many([person("a", "b"), model]).await, Invalid, &[]);
        assert_eq!((error.is_bad_input(), error.position(), error.key()), (true, Some(1), None));
        serde_json::to_value(error.field_errors()).unwrap()
    };
    let blank = "is blank; say something";
    assert_eq!(
        refusal(person("", "")).await,
        json!([{"field": "home.city", "message": blank}, {"field": "name", "message": blank}])
    );
    assert_eq!(refusal(person("c", "c")).await, json!([{"field": null, "message": "is a town"}]));
    assert_eq!(
        refusal(person("c", &"x".repeat(1_501))).await,
        json!([{"field": "home.city", "message": "an indexed value has at most 1500 bytes, not 1501"}])
    );

    let typed = [
        "?".parse::<Cursor>().err(),
        "?".parse::<Key<Person>>().err(),
        db.get(&Person::key("")).await.err(),
    ];
    assert!(typed.into_iter().all(|error| error.is_some_and(|it| it.is_bad_input())));
    let mistakes = [
        db.insert(Note::default()).await.err(),
        db.read_only().insert(person("a", "b")).await.err(),
    ];
    for error in mistakes.map(Option::unwrap) {
        assert_eq!((error.kind(), error.is_bad_input()), (Invalid, false), "{error}");
    }
    Ok(())
}

pub async fn a_duplicate_gives_its_owner_and_its_position(site: &dyn Site) -> Outcome {
    let db = open_with(site, only::<Person>(""), settings()).await?;
    let owner = db.insert_at(&Person::key("secret"), person("ann", "-")).await?;
    // The last batch is too large for one transaction.
    for before in [0, 2, 150] {
        let others = (0..before).map(|number| person(&number.to_string(), "-"));
        let error =
            assert_fails(db.insert_many(others.chain([person("ann", "-")])).await, Duplicate, &[]);
        assert_eq!((error.key(), error.position()), (None, Some(before)));
        assert_eq!(error.other_key(), Some(owner.key().as_any()));
        assert_eq!(format!("{error:?}"), "Duplicate: another `Person` has the same `name`");
    }
    let twice = db
        .transaction(async |tx| tx.insert_many([person("bob", "-"), person("bob", "-")]).await)
        .await;
    let error = assert_fails(twice, Duplicate, &[]);
    assert_eq!((error.position(), error.other_key()), (Some(1), None));
    let pairs = ["new", "secret"].map(|name| (Person::key(name), person(name, "-")));
    assert_eq!(
        assert_fails(db.insert_many_at(pairs).await, AlreadyExists, &[]).position(),
        Some(1)
    );
    Ok(())
}

pub async fn a_change_that_fails_stores_nothing(site: &dyn Site) -> Outcome {
    #[derive(Debug, PartialEq)]
    enum Refusal {
        Forbidden,
        Store(kinstore::ErrorKind),
    }

    impl From<Error> for Refusal {
        fn from(error: Error) -> Self {
            Self::Store(error.kind())
        }
    }

    let db = open_with(site, only::<Person>(""), settings()).await?;
    let ann = db.insert(person("ann", "-")).await?;
    let rename = async |key, name: String| {
        let change = move |person: &mut Person| {
            person.name = name;
            if person.name == "root" { Err(Refusal::Forbidden) } else { Ok(()) }
        };
        db.try_modify(key, change).await
    };
    assert_eq!(rename(ann.key(), "root".into()).await, Err(Refusal::Forbidden));
    assert_eq!(rename(ann.key(), String::new()).await, Err(Refusal::Store(Invalid)));
    assert_eq!(db.get(ann.key()).await?.as_ref(), Some(&ann));
    assert_eq!(rename(ann.key(), "bob".into()).await.unwrap().name, "bob");
    Ok(())
}
