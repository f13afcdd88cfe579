//! Changes of model that no property's stored type shows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kinstore::ErrorKind::{Incompatible, Invalid};
use kinstore::prelude::*;
use kinstore::{Dynamic, Gql, Manifest, Value};
use serde::{Deserialize, Serialize};

use crate::fleet::{Fleet, only};
use crate::models::{Book, Note};
use crate::site::*;

pub async fn a_change_inside_a_serde_type_is_refused_or_rewritten(site: &dyn Site) -> Outcome {
    /// A version of the model, whose types have the same names in each.
    macro_rules! version {
        ($module:ident: $($fields:tt)*) => {
            mod $module {
                #[derive(super::Serialize, super::Deserialize)]
                pub(super) struct Settings { $($fields)* }

                #[derive(kinstore::Model)]
                pub(super) struct Account {
                    #[model(serde)]
                    pub(super) settings: Option<Settings>,
                }
            }
        };
    }
    version!(first: pub(super) theme: String);
    version!(optional: pub(super) theme: String, pub(super) font: Option<String>);
    version!(required: pub(super) theme: String, pub(super) language: String);

    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<first::Account>("")).await?;
    let dark = || first::Account { settings: Some(first::Settings { theme: "dark".into() }) };
    // The one misfit lies past any sample.
    let last = if site.is_shared() { 400 } else { 10_300 };
    running
        .put_many((1..last).map(|id| (first::Account::key(id), first::Account { settings: None })))
        .await?;
    running.put(&first::Account::key(last), dark()).await?;
    assert_fails(
        fleet.open(only::<required::Account>("")).await,
        Incompatible,
        &["`settings`", "JSON"],
    );
    fleet.open(only::<optional::Account>("")).await?;
    running.put(&first::Account::key(last), dark()).await?;

    let upgrade = only::<required::Account>("").rewrite(|old: Entity<first::Account>| {
        let translate =
            |old: first::Settings| required::Settings { theme: old.theme, language: "en".into() };
        Ok(required::Account { settings: old.into_inner().settings.map(translate) })
    });
    let db = fleet.open(upgrade).await?;
    let account = db.get(&required::Account::key(last)).await?.unwrap().into_inner();
    assert_eq!(account.settings.unwrap().language, "en");
    assert_fails(running.insert(dark()).await, Incompatible, &["a rewrite has replaced"]);
    Ok(())
}

pub async fn a_narrower_type_binds_a_version_that_is_running(site: &dyn Site) -> Outcome {
    mod wide {
        #[derive(kinstore::PropertyType, Clone)]
        pub(super) struct Age(pub(super) i64);

        #[derive(kinstore::PropertyType, Clone)]
        pub(super) enum Coat {
            Short,
            Long,
        }

        #[derive(kinstore::Model, Clone)]
        pub(super) enum Pet {
            Cat { age: Age, coats: Vec<Coat>, friend: Option<kinstore::AnyKey> },
            Dog,
        }
    }

    mod narrow {
        #[derive(kinstore::PropertyType, Clone)]
        pub(super) struct Age(u8);

        #[derive(kinstore::PropertyType)]
        pub(super) enum Coat {
            Short,
        }

        #[derive(kinstore::Model)]
        pub(super) enum Pet {
            Cat { age: Age, coats: Vec<Coat>, friend: Option<kinstore::Key<super::Book>> },
        }
    }

    let cat = |age, coat, friend| wide::Pet::Cat { age: wide::Age(age), coats: vec![coat], friend };
    let misfits = [
        (cat(256, wide::Coat::Short, None), "from 0 to 255"),
        (cat(1, wide::Coat::Long, None), "one of `Short`"),
        (cat(1, wide::Coat::Short, Some(Note::key(1).into())), "the key of a `Book`"),
        (wide::Pet::Dog, "`age`"),
    ];
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<wide::Pet>("")).await?;
    for (misfit, _) in &misfits {
        running.put(&wide::Pet::key(1), misfit.clone()).await?;
        assert_fails(fleet.open(only::<narrow::Pet>("")).await, Incompatible, &["KEY('Pet', 1)"]);
    }
    running.put(&wide::Pet::key(1), cat(255, wide::Coat::Short, Some(Book::key(1).into()))).await?;
    let db = fleet.open(only::<narrow::Pet>("")).await?;
    for (misfit, words) in misfits {
        assert_fails(
            running.put(&wide::Pet::key(1), misfit).await,
            Incompatible,
            &["declared anew", words],
        );
    }
    running.insert(cat(0, wide::Coat::Short, None)).await?;

    let tool = fleet.open(Manifest::of_store()).await?;
    let parrot = tool
        .modify(&Dynamic::key("Pet", 1), |pet| {
            pet.set("class", "Parrot");
        })
        .await;
    assert_fails(parrot, Invalid, &["`class`", "one of `Cat`"]);
    assert_clean(&db).await
}

pub async fn changed_code_is_noticed_by_open_and_by_verify(site: &dyn Site) -> Outcome {
    mod first {
        #[derive(kinstore::Model)]
        pub(super) struct Word {
            pub(super) text: String,
            #[model(computed = |it: &Self| it.text.to_lowercase())]
            pub(super) folded: String,
        }
    }

    #[derive(Model)]
    struct Word {
        text: String,
        #[model(computed = |it: &Self| it.text.to_uppercase())]
        folded: String,
    }

    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<first::Word>("")).await?;
    let db = fleet.open(only::<Word>("")).await?;
    running
        .put(&first::Word::key(1), first::Word { text: "Ab".into(), folded: String::new() })
        .await?;
    let faults = db.verify().await?.examples;
    assert_eq!(
        Vec::from_iter(faults.iter().map(|it| (it.kind(), it.key()))),
        [(Incompatible, Some(Word::key(1).as_any()))]
    );
    assert_fails(
        fleet.open(only::<Word>("")).await,
        Incompatible,
        &["KEY('Word', 1)", "`folded`", "computes"],
    );

    let was_called = std::sync::Arc::new(AtomicBool::new(false));
    let called = was_called.clone();
    let recompute = only::<Word>("").rewrite(move |word: Entity<Word>| {
        called.store(true, Relaxed);
        Ok(word.into_inner())
    });
    let db = fleet.open(recompute.clone()).await?;
    assert!(was_called.swap(false, Relaxed));
    assert_eq!(db.get(&Word::key(1)).await?.unwrap().folded, "AB");
    fleet.open(recompute).await?;
    assert!(!was_called.load(Relaxed));
    assert_clean(&db).await
}

pub async fn a_rewrite_moves_an_optional_field_to_a_new_name(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "User")]
    struct First {
        bio: Option<String>,
        tags: Vec<String>,
    }

    #[derive(Model)]
    #[model(kind = "User")]
    struct Second {
        about: Option<String>,
        tags: Vec<String>,
    }

    #[derive(Model)]
    #[model(kind = "User")]
    struct Third {
        about: Option<String>,
        topics: Vec<String>,
    }

    let first = || First { bio: Some("old".into()), tags: vec!["a".into()] };
    let second = || {
        only::<Second>("").rewrite(|old: Entity<First>| {
            Ok(Second { about: old.bio.clone(), tags: old.tags.clone() })
        })
    };
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<First>("")).await?;
    running.put_many([1, 2].map(|id| (First::key(id), first()))).await?;
    let db = fleet.open(second()).await?;
    assert_eq!(Second::query().filter(Second::ABOUT.eq("old")).count(&db).await?, 2);
    assert_fails(running.insert(first()).await, Incompatible, &["a rewrite has replaced"]);

    // The old value is kept, and must never come back.
    db.modify(&Second::key(1), |user| user.about = None).await?;
    assert_eq!(fleet.open(second()).await?.get(&Second::key(1)).await?.unwrap().about, None);
    let from_first = only::<Third>("").rewrite(|old: Entity<First>| {
        Ok(Third { about: old.bio.clone(), topics: old.tags.clone() })
    });
    assert_fails(fleet.open(from_first).await, Incompatible, &["`tags`", "`topics`"]);

    let from_any = only::<Third>("").rewrite(|old: Entity<Dynamic>| {
        let about = match old.get("about") {
            None | Some(Value::Null) => None,
            Some(_) => Some("kept".to_owned()),
        };
        Ok(Third { about, topics: vec!["moved".into()] })
    });
    let db = fleet.open(from_any).await?;
    let user = db.get(&Third::key(1)).await?.unwrap().into_inner();
    assert_eq!((user.about, user.topics), (None, vec!["moved".to_owned()]));
    assert_clean(&db).await
}

pub async fn an_f32_is_found_by_its_decimal_however_it_was_written(site: &dyn Site) -> Outcome {
    #[derive(PropertyType, Clone)]
    struct Ratio(f32);

    #[derive(Model)]
    struct Mix {
        share: f32,
        ratios: Vec<Ratio>,
    }

    let fleet = Fleet::new(site).await?;
    let db = fleet.open(only::<Mix>("")).await?;
    let tool = fleet.open(Manifest::of_store()).await?;
    db.insert(Mix { share: 0.1, ratios: vec![Ratio(0.3)] }).await?;
    tool.put(
        &Dynamic::key("Mix", 1),
        Dynamic::new().set("share", 0.1).set("ratios", vec![0.3]).clone(),
    )
    .await?;
    assert_eq!(Mix::query().filter(Mix::SHARE.eq(0.1)).count(&db).await?, 2);
    for (condition, expected) in
        [("share = 0.1", 2), ("share <= 0.1", 2), ("share > 0.1", 0), ("ratios IN (0.3, 1e300)", 2)]
    {
        let query = Gql::parse(&format!("SELECT * FROM Mix WHERE {condition}"))?.dynamic().rows();
        assert_eq!(query.count(&tool).await?, expected, "{condition}");
    }
    Ok(())
}
