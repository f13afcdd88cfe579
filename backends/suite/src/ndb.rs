//! Entities in the forms that Datastore holds and that NDB writes.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use kinstore::ErrorKind::{Incompatible, Invalid};
use kinstore::jiff::civil::DateTime;
use kinstore::prelude::*;
use kinstore::{Annotation, AnyKey, Dynamic, Gql, Manifest, Result, Value, json, limits};
use kinstore_core::backend::Catalogue;
use serde_json::json;

use crate::site::*;

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Place {
    city: String,
    #[model(default = 1)]
    floor: i64,
}

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Slot {
    start: i64,
    label: Option<String>,
    room: Option<Place>,
}

#[derive(Model, Clone, Debug, PartialEq)]
struct Rota {
    home: Option<Place>,
    slots: Vec<Slot>,
}

fn only_model<M: Model>() -> Manifest {
    Manifest::from_yaml("").model::<M>()
}

async fn open_tool(site: &dyn Site) -> Result<Datastore> {
    open_with(site, Manifest::of_store(), settings()).await
}

/// Stores an entity with a program that has no models.
async fn import(site: &dyn Site, key: AnyKey, properties: &Dynamic) -> Result<()> {
    open_tool(site).await?.put(&key.into(), properties.clone()).await.map(drop)
}

async fn format_of(site: &dyn Site) -> Result<u32> {
    Ok(site.connect().await?.catalogue()?.format())
}

async fn stored(db: &Datastore, kind: &str) -> Result<Dynamic> {
    Ok(db.get(&Dynamic::key(kind, 1)).await?.unwrap().into_inner())
}

async fn count(db: &Datastore, gql: &str) -> Result<usize> {
    let query = kinstore::database::AnyQuery::from(&Gql::parse(gql)?.dynamic());
    Ok(db.database().fetch(&query).await?.len())
}

fn compressed(name: &str, contents: &[u8]) -> Dynamic {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(contents).unwrap();
    let annotation = Annotation { meaning: 22, exclude_from_indexes: true };
    Dynamic::new().set_annotated(name, encoder.finish().unwrap(), annotation, &[]).clone()
}

pub async fn what_datastore_can_hold_is_kept(site: &dyn Site) -> Outcome {
    let nested = |key, city| json!({"entityValue": {"key": key, "properties": {"city": {"stringValue": city}}}});
    let mut hidden = nested(json!({"path": [{"kind": "Place"}]}), "Bergen");
    hidden["excludeFromIndexes"] = true.into();
    let entity = json!({
        "key": {"path": [{"kind": "Note", "id": "1"}]},
        "properties": {
            "a.b": {"integerValue": "1"},
            "empty": {"arrayValue": {"values": []}},
            "places": {"arrayValue": {"values": [nested(json!({"path": [{"kind": "Place", "id": "2"}]}), "Oslo"), hidden]}},
            "tags": {"meaning": 22, "arrayValue": {"values": [
                {"stringValue": "shown", "meaning": -1},
                {"stringValue": "x".repeat(2_000), "meaning": 15, "excludeFromIndexes": true},
                {"stringValue": "hidden", "excludeFromIndexes": true},
            ]}},
        },
    });
    import(site, AnyKey::new("Note", 2), Dynamic::new().set("a.b", 2)).await?;
    assert_eq!(format_of(site).await?, 1);
    let (key, properties) = json::from_str(&entity.to_string())?;
    import(site, key.clone(), &properties).await?;
    assert_eq!(format_of(site).await?, 2);

    let db = open_tool(site).await?;
    let read = stored(&db, "Note").await?;
    assert_eq!(serde_json::to_value(json::entity(&key, &read))?, entity);
    assert_eq!(read.annotation("tags"), Annotation { meaning: 22, exclude_from_indexes: false });
    assert_eq!(
        read.element_annotation("tags", 1),
        Annotation { meaning: 15, exclude_from_indexes: true }
    );
    let filters = [
        ("tags = 'shown'", 1),
        ("tags = 'hidden'", 0),
        ("places.city = 'Oslo'", 1),
        ("places.city = 'Bergen'", 0),
        ("a.b = 1", 1),
    ];
    for (filter, expected) in filters {
        assert_eq!(
            count(&db, &format!("SELECT * FROM Note WHERE {filter}")).await?,
            expected,
            "{filter}"
        );
    }

    // Taking one property out leaves the others as they were.
    db.remove_property("Note", "empty").await?;
    let mut expected = properties;
    expected.remove("empty");
    assert_eq!(stored(&db, "Note").await?, expected);
    assert_clean(&db).await
}

pub async fn negative_ids_sort_first_and_shut_out_format_1(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(parent = Self)]
    struct Node {
        next: Option<Key<Node>>,
    }

    let db = open_with(site, only_model::<Node>(), settings()).await?;
    db.put(&Node::key(1), Node { next: Some(Node::key(-1)) }).await?;
    drop(db);
    assert_eq!(format_of(site).await?, 2);

    let db = open_with(site, only_model::<Node>(), settings()).await?;
    let child = Node::key(-300).child::<Node>(-2);
    let keys = [Node::key(i64::MIN), Node::key(-300), child, Node::key(-1)];
    db.put_many(keys.iter().map(|key| (key.clone(), Node { next: None }))).await?;
    let all = Node::query().fetch(&db).await?;
    assert_eq!(crate::models::ids(&all), [i64::MIN, -300, -2, -1, 1]);
    assert_eq!(count(&db, "SELECT * FROM Node WHERE next = KEY('Node', -1)").await?, 1);
    assert_eq!(count(&db, "SELECT * FROM Node WHERE ANCESTOR IS KEY('Node', -300)").await?, 2);
    assert_clean(&db).await
}

pub async fn dotted_names_are_read_found_and_replaced(site: &dyn Site) -> Outcome {
    let mut flat = Dynamic::new();
    flat.set("home.city", "Oslo").set("home.zip", "0150").set("other.name", 1);
    flat.set("slots.start", vec![9, 14]).set("slots.label", vec![Some("am"), None]);
    flat.set("slots.room.city", vec!["Moss", "Ski"]).set("slots.note", vec!["a", "b"]);
    import(site, AnyKey::new("Rota", 1), &flat).await?;

    let db = open_with(site, only_model::<Rota>(), settings()).await?;
    let place = |city: &str| Some(Place { city: city.to_owned(), floor: 1 });
    let slots = vec![
        Slot { start: 9, label: Some("am".to_owned()), room: place("Moss") },
        Slot { start: 14, label: None, room: place("Ski") },
    ];
    let rota = db.get(&Rota::key(1)).await?.unwrap();
    assert_eq!(*rota, Rota { home: place("Oslo"), slots });
    assert_eq!(stored(&db, "Rota").await?, flat);
    assert_eq!(Rota::query().filter(Rota::HOME.dot(Place::CITY).eq("Oslo")).count(&db).await?, 1);
    for filter in
        ["home.floor = 1", "slots.start = 14", "slots.label = NULL", "slots.room.city = 'Ski'"]
    {
        assert_eq!(count(&db, &format!("SELECT * FROM Rota WHERE {filter}")).await?, 1, "{filter}");
    }
    assert_clean(&db).await?;
    drop(db);
    assert_eq!(format_of(site).await?, 2);

    let db = open_with(site, only_model::<Rota>(), settings()).await?;
    let mut rota = rota;
    rota.home = place("Bergen");
    rota.slots[1].start = 15;
    db.update(rota).await?;
    let after = stored(&db, "Rota").await?;
    assert_eq!(
        Vec::from_iter(after.iter().map(|(name, ..)| name)),
        ["home", "other.name", "slots"]
    );
    assert_eq!(
        after.get("home").unwrap().to_string(),
        "{'city': 'Bergen', 'floor': 1, 'zip': '0150'}"
    );
    assert!(
        after
            .get("slots")
            .unwrap()
            .to_string()
            .contains("'note': 'b', 'room': {'city': 'Ski', 'floor': 1}, 'start': 15")
    );
    assert_eq!(count(&db, "SELECT * FROM Rota WHERE home.city = 'Oslo'").await?, 0);

    // An import after the model is declared is held to it, and is indexed by it.
    db.put(&Dynamic::key("Rota", 2), flat.clone()).await?;
    assert_eq!(count(&db, "SELECT * FROM Rota WHERE slots.start = 14").await?, 1);
    db.put(&Rota::key(2), Rota { home: None, slots: Vec::new() }).await?;
    assert_eq!(db.get(&Dynamic::key("Rota", 2)).await?.unwrap().iter().len(), 3);
    flat.set("slots.start", vec!["nine", "two"]);
    assert_fails(
        db.put(&Dynamic::key("Rota", 3), flat).await,
        Invalid,
        &["slots.start", "a string"],
    );
    assert_clean(&db).await
}

pub async fn compressed_values_read_as_their_contents(site: &dyn Site) -> Outcome {
    #[derive(Model, Debug, PartialEq)]
    struct Page {
        #[model(indexed = false)]
        bytes: Option<Vec<u8>>,
        title: Option<String>,
        #[model(search, indexed = false)]
        text: Option<String>,
    }

    let db = open_with(site, only_model::<Page>(), settings()).await?;
    let key = |id| Dynamic::key("Page", id);
    db.put(&key(1), compressed("bytes", b"hello")).await?;
    db.put(&key(2), compressed("title", b"Bread")).await?;
    db.put(&key(3), compressed("text", b"good rye bread")).await?;
    // What the model does not read may be of any size.
    let too_large = vec![0; limits::ENTITY_BYTES + 1];
    db.put(&key(4), compressed("other", &too_large)).await?;

    let pages = Page::query().fetch(&db).await?;
    assert_eq!(pages[0].bytes.as_deref(), Some(&b"hello"[..]));
    assert_eq!(pages[1].title.as_deref(), Some("Bread"));
    assert_eq!(*pages[3], Page { bytes: None, title: None, text: None });
    assert_eq!(stored(&db, "Page").await?, compressed("bytes", b"hello"));
    assert_eq!(
        stored(&db, "Page").await?.decompressed()?.get("bytes"),
        Some(&Value::from("hello"))
    );
    assert_eq!(Page::query().filter(Page::TITLE.eq("Bread")).count(&db).await?, 1);
    assert_eq!(Page::query().filter(Page::TEXT.matches("rye")).count(&db).await?, 1);
    assert_eq!(
        count(&db, "SELECT * FROM Page WHERE text = 'good rye bread' ALLOW FILTERING").await?,
        1
    );

    assert_fails(
        db.put(&key(5), compressed("bytes", &too_large)).await,
        Invalid,
        &["`bytes`", "950000"],
    );
    let mut damaged = Dynamic::new();
    damaged.set_annotated(
        "bytes",
        &b"hello"[..],
        Annotation { meaning: 22, exclude_from_indexes: true },
        &[],
    );
    assert_fails(db.put(&key(5), damaged).await, Invalid, &["`bytes`", "zlib"]);

    db.update(pages.into_iter().next().unwrap()).await?;
    let after = stored(&db, "Page").await?;
    assert_eq!(
        (after.get("bytes"), after.annotation("bytes").meaning),
        (Some(&Value::from(&b"hello"[..])), 0)
    );
    assert_clean(&db).await
}

pub async fn json_class_lists_and_null_lists_are_read(site: &dyn Site) -> Outcome {
    #[derive(Model, Clone, Debug, PartialEq)]
    enum Pet {
        Cat {
            tags: Vec<String>,
            #[model(serde)]
            toys: Option<Vec<u8>>,
            lives: i64,
        },
        Dog {
            tags: Vec<String>,
        },
    }

    let mut tom = Dynamic::new();
    tom.set("class", vec!["Pet", "Cat"]).set("tags", Value::Null);
    tom.set_unindexed("toys", &b"[1,2]"[..]).set("lives", 9);
    import(site, AnyKey::new("Pet", 1), &tom).await?;
    let db = open_with(site, only_model::<Pet>(), settings()).await?;
    let read = db.get(&Pet::key(1)).await?.unwrap();
    assert_eq!(*read, Pet::Cat { tags: Vec::new(), toys: Some(vec![1, 2]), lives: 9 });
    assert_eq!(Pet::query().variant(Pet::CAT).filter(Pet::LIVES.eq(9)).count(&db).await?, 1);
    assert_eq!(count(&db, "SELECT * FROM Pet ORDER BY class").await?, 1);
    assert_clean(&db).await?;

    // NDB can still tell its classes, until it becomes another variant.
    db.update(read).await?;
    assert_eq!(stored(&db, "Pet").await?.get("class"), tom.get("class"));
    db.put(&Pet::key(1), Pet::Dog { tags: Vec::new() }).await?;
    assert_eq!(
        stored(&db, "Pet").await?,
        *Dynamic::new().set("class", "Dog").set("tags", Vec::<String>::new())
    );
    assert_clean(&db).await?;
    drop(db);
    assert_eq!(format_of(site).await?, 2);
    Ok(())
}

pub async fn what_a_model_cannot_read_is_named(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Rota")]
    struct Strict {
        name: Option<String>,
        slots: Vec<Slot>,
        until: Option<Timestamp>,
        #[model(serde)]
        options: Option<i64>,
    }

    #[derive(Model)]
    #[model(kind = "Rota")]
    struct Civil {
        until: DateTime,
    }

    let never = Value::Timestamp(253_402_300_799_999_999);
    let cases: [(Dynamic, &[&str]); 5] = [
        (Dynamic::new().set("name.first", "Ann").clone(), &["`name`", "a nested entity"]),
        (
            Dynamic::new().set("slots.start", vec![1, 2]).set("slots.label", vec!["a"]).clone(),
            &["slots.start", "slots.label"],
        ),
        (
            Dynamic::new()
                .set("slots.room", vec![Value::Null])
                .set("slots.room.city", vec!["a"])
                .clone(),
            &["slots.room.city"],
        ),
        (Dynamic::new().set("options", &b"\x80\x05K\x01."[..]).clone(), &["`options`", "pickle"]),
        (Dynamic::new().set("until", never).clone(), &["`until`", "civil::DateTime"]),
    ];
    for (entity, words) in cases {
        import(site, AnyKey::new("Rota", 1), &entity).await?;
        assert_fails(
            open_with(site, only_model::<Strict>(), settings()).await,
            Incompatible,
            words,
        );
    }
    let db = open_with(site, only_model::<Civil>(), settings()).await?;
    assert_eq!(
        db.get(&Civil::key(1)).await?.unwrap().until.to_string(),
        "9999-12-31T23:59:59.999999"
    );
    Ok(())
}

pub async fn a_rewrite_mends_lists_that_do_not_line_up(site: &dyn Site) -> Outcome {
    import(
        site,
        AnyKey::new("Rota", 1),
        Dynamic::new().set("slots.start", vec![1, 2]).set("slots.label", vec!["a"]),
    )
    .await?;
    let mended = || Rota { home: None, slots: vec![Slot { start: 1, label: None, room: None }] };
    let manifest = only_model::<Rota>().rewrite(move |_: Entity<Dynamic>| Ok(mended()));
    let db = open_with(site, manifest, settings()).await?;
    assert_eq!(*db.get(&Rota::key(1)).await?.unwrap(), mended());
    assert_clean(&db).await
}

pub async fn ndb_forms_behind_a_misfit_shut_out_format_1(site: &dyn Site) -> Outcome {
    import(site, AnyKey::new("Rota", 1), Dynamic::new().set("home", 7)).await?;
    import(site, AnyKey::new("Rota", 2), Dynamic::new().set("home.city", "Oslo")).await?;
    assert_eq!(format_of(site).await?, 1);
    let manifest = only_model::<Rota>()
        .rewrite(|_: Entity<Dynamic>| Ok(Rota { home: None, slots: Vec::new() }));
    let db = open_with(site, manifest, settings()).await?;
    assert_eq!(count(&db, "SELECT * FROM Rota WHERE home.city = 'Oslo'").await?, 1);
    drop(db);
    assert_eq!(format_of(site).await?, 2);
    Ok(())
}

pub async fn a_repair_shuts_format_1_out_of_dotted_names(site: &dyn Site) -> Outcome {
    import(site, AnyKey::new("Rota", 1), Dynamic::new().set("home.city", "Oslo")).await?;
    drop(open_with(site, only_model::<Rota>(), settings()).await?);

    // Release 0.1 declares the model, and does not notice the names.
    let backend = site.connect().await?;
    let mut stored: serde_json::Value = serde_json::from_slice(&backend.catalogue()?.to_bytes()?)?;
    let catalogue = &mut stored["catalogue"];
    catalogue["kinds"]["Rota"]["has_datastore_forms"] = false.into();
    catalogue["epoch"] = (backend.catalogue()?.epoch() + 1).into();
    backend.replace_catalogue(Catalogue::from_bytes(catalogue.to_string().as_bytes())?).await?;
    drop(backend);
    assert_eq!(format_of(site).await?, 1);

    open_tool(site).await?.repair().await?;
    assert_eq!(format_of(site).await?, 2);
    Ok(())
}

pub async fn a_null_list_sorts_and_projects_as_an_empty_one(site: &dyn Site) -> Outcome {
    #[derive(PropertyType)]
    struct Part {
        tags: Vec<String>,
    }

    #[derive(Model)]
    #[model(aggregate(by(tags)))]
    struct Post {
        tags: Vec<String>,
        parts: Vec<Part>,
    }

    let tagged = |tags: Value| Dynamic::new().set("tags", tags).clone();
    let parts = vec![Value::from(tagged(Value::Null)), Value::from(tagged(vec!["c"].into()))];
    import(site, AnyKey::new("Post", 1), tagged(Value::Null).set("parts", Value::List(parts)))
        .await?;
    import(site, AnyKey::new("Post", 2), &tagged(vec!["a", "b"].into())).await?;
    let db = open_with(site, only_model::<Post>(), settings()).await?;

    let tag = |text: &str| (Post::key(2), text.to_owned());
    assert_eq!(Post::query().project(Post::TAGS).fetch(&db).await?, [tag("a"), tag("b")]);
    assert_eq!(Post::query().project(Post::TAGS).distinct().limit(1).fetch(&db).await?, [tag("a")]);
    assert_eq!(Post::query().project(Post::TAGS).count(&db).await?, 2);
    assert_eq!(
        Post::query().count_by(Post::TAGS).fetch(&db).await?,
        [("a".into(), 1), ("b".into(), 1)]
    );
    for order in ["tags", "tags DESC", "parts.tags", "parts.tags DESC"] {
        assert_eq!(
            count(&db, &format!("SELECT * FROM Post ORDER BY {order} LIMIT 2")).await?,
            1,
            "{order}"
        );
    }
    assert_eq!(
        Post::query()
            .order(Post::PARTS.dot(Part::TAGS).asc())
            .first(&db)
            .await?
            .unwrap()
            .parts
            .len(),
        2
    );
    assert_clean(&db).await
}

pub async fn compressed_bytes_are_found_by_their_contents(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct File {
        body: Vec<u8>,
    }

    let db = open_with(site, only_model::<File>(), settings()).await?;
    db.put(&Dynamic::key("File", 1), compressed("body", b"hello")).await?;
    db.put(&File::key(2), File { body: b"hello".to_vec() }).await?;
    db.put(&Dynamic::key("File", 3), compressed("body", b"\xff")).await?;

    let found = File::query().filter(File::BODY.eq(b"hello".to_vec())).fetch(&db).await?;
    assert_eq!(crate::models::ids(&found), [1, 2]);
    for (operator, expected) in [("=", 2), ("!=", 1), ("<", 0), ("<=", 2), (">", 1), (">=", 3)] {
        let gql = format!("SELECT * FROM File WHERE body {operator} 'hello'");
        assert_eq!(count(&db, &gql).await?, expected, "{operator}");
    }
    let bodies = File::query().project(File::BODY).fetch(&db).await?;
    assert_eq!(
        Vec::from_iter(bodies.into_iter().map(|(_, body)| body)),
        [&b"hello"[..], b"hello", b"\xff"]
    );
    assert_clean(&db).await
}
