//! Unique properties.

use futures_util::future::join_all;
use kinstore::ErrorKind::{Duplicate, Invalid};
use kinstore::prelude::*;
use kinstore::{Dynamic, Error, Manifest, Result};

use crate::models::Book;
use crate::site::*;

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(parent = Book, unique(parent, slug), unique(row, seat))]
struct Member {
    #[model(unique, rename = "mail")]
    email: Option<String>,
    #[model(indexed = false)]
    slug: Option<String>,
    row: Option<i64>,
    seat: i64,
}

/// The same kind, in a program that knows of no constraint.
#[derive(Model, Clone)]
#[model(kind = "Member", parent = Book)]
struct Unaware {
    mail: Option<String>,
    seat: i64,
}

fn member(email: impl ToString) -> Member {
    Member { email: Some(email.to_string()), ..Member::default() }
}

fn unaware(mail: &str) -> Unaware {
    Unaware { mail: Some(mail.to_owned()), seat: 0 }
}

async fn open_for<M: Model>(site: &dyn Site) -> Result<Datastore> {
    open_with(site, Manifest::from_yaml("").model::<M>(), settings()).await
}

pub async fn a_unique_value_has_one_owner_until_it_is_freed(site: &dyn Site) -> Outcome {
    let db = open_for::<Member>(site).await?;
    let first = db.insert(member("a")).await?;
    let second = db.insert(member("b")).await?;
    let error =
        assert_fails(db.put(second.key(), member("a")).await, Duplicate, &["`Member`", "`mail`"]);
    assert_eq!(error.properties().collect::<Vec<_>>(), ["mail"]);
    assert_fails(db.get_or_insert(&Member::key(1), member("a")).await, Duplicate, &[]);
    assert_eq!(Member::get_by_email(&db, "b").await?.as_ref(), Some(&second));
    assert_eq!(Member::get_by_email(&db, "c".repeat(2_000)).await?, None);
    assert_fails(db.insert(member("c".repeat(2_000))).await, Invalid, &["`mail`", "1500"]);

    db.put(first.key(), member("a")).await?;
    db.put(first.key(), member("c")).await?;
    db.delete(&second).await?;
    assert_eq!(Member::get_by_email(&db, "a").await?, None);
    db.insert_many([member("a"), member("b"), Member::default(), Member::default()]).await?;
    db.namespace("other")?.insert(member("a")).await?;
    assert_eq!(Dynamic::kindless().count(&db).await?, 5);
    assert_clean(&db).await
}

pub async fn several_properties_or_a_parent_scope_a_unique_value(site: &dyn Site) -> Outcome {
    let db = open_for::<Member>(site).await?;
    let [a, b] = ["a", "b"].map(Book::key);
    let seated = |row, seat| Member { row: Some(row), seat, ..Member::default() };
    let written = db.insert_many([seated(1, 2), seated(2, 1), seated(1, 1)]).await?;
    assert_fails(db.insert_under(&a, seated(1, 2)).await, Duplicate, &["`row` and `seat`"]);
    assert_eq!(Member::get_by_row_and_seat(&db, 2, 1).await?.as_ref(), Some(&written[1]));

    let slugged = Member { slug: Some("s".into()), ..Member::default() };
    db.insert_under(&a, slugged.clone()).await?;
    let under_b = db.insert_under(&b, slugged.clone()).await?;
    assert_fails(db.insert_under(&a, slugged).await, Duplicate, &["under this parent", "`slug`"]);
    assert_eq!(Member::get_by_slug(&db, &b, "s").await?, Some(under_b));
    assert_eq!(Dynamic::kindless().ancestor(&a).count(&db).await?, 1);
    Ok(())
}

pub async fn a_violation_changes_nothing(site: &dyn Site) -> Outcome {
    let db = open_for::<Member>(site).await?;
    for size in [3, 150] {
        assert_fails(
            db.insert_many((0..size).chain([1]).map(member)).await,
            Duplicate,
            &["`mail`"],
        );
    }
    assert_eq!(Member::query().count(&db).await?, 0);

    let a = db.insert(member("a")).await?;
    let b = db.insert(member("b")).await?;
    let swap = async |tx: &Transaction| {
        assert_fails(tx.put(a.key(), member("b")).await, Duplicate, &[]);
        tx.put(b.key(), Member::default()).await?;
        tx.put(a.key(), member("b")).await?;
        tx.put(b.key(), member("a")).await?;
        Ok::<_, Error>(Member::get_by_email(tx, "a").await?.unwrap())
    };
    assert_eq!(db.transaction(swap).await?.key(), b.key());
    assert_eq!(Member::get_by_email(&db, "b").await?.unwrap().key(), a.key());
    Ok(())
}

pub async fn a_failed_open_leaves_no_constraint_behind(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Badge {
        #[model(unique)]
        mail: String,
    }

    let open_tool = || open_with(site, Manifest::of_store(), settings());
    let put = async |db: &Datastore, id: i64| {
        let mut row = Dynamic::new();
        row.set("mail", "a").set("seat", 0);
        db.put_many(["Badge", "Member"].map(|kind| (Dynamic::key(kind, id), row.clone()))).await
    };
    for id in [1, 2] {
        put(&open_tool().await?, id).await?;
    }
    let both = Manifest::from_yaml("").model::<Badge>().model::<Member>();
    assert_fails(open_with(site, both, settings()).await, Duplicate, &["`Badge`"]);
    for id in [3, 4] {
        put(&open_tool().await?, id).await?;
    }
    assert_eq!(Unaware::query().count(&*open_for::<Unaware>(site).await?).await?, 4);
    Ok(())
}

pub async fn values_too_long_together_are_refused(site: &dyn Site) -> Outcome {
    #[derive(Model, Debug)]
    #[model(unique(a, b, c, d))]
    struct Wide {
        a: String,
        b: String,
        c: String,
        d: String,
    }

    let db = open_for::<Wide>(site).await?;
    let wide = |length| {
        let [a, b, c, d] = [(); 4].map(|()| "x".repeat(length));
        Wide { a, b, c, d }
    };
    assert_fails(db.insert(wide(1_500)).await, Invalid, &["`a` and `b`", "6144"]);
    db.insert(wide(1_100)).await?;
    assert_fails(db.insert(wide(1_100)).await, Duplicate, &[]);
    Ok(())
}

pub async fn racing_sign_ups_leave_one_owner_each(site: &dyn Site) -> Outcome {
    let db = open_for::<Member>(site).await?;
    let sign_up = |number: usize| {
        let db = db.clone();
        tokio::spawn(async move { db.insert(member(number % 5)).await })
    };
    let mut owners = Vec::new();
    let outcomes = join_all((0..60).map(sign_up)).await;
    for outcome in outcomes {
        match outcome? {
            Ok(owner) => owners.push(owner),
            refused => drop(assert_fails(refused, Duplicate, &["`mail`"])),
        }
    }
    owners.sort_by_key(|owner| owner.email.clone());
    assert_eq!(owners.len(), 5);
    assert_eq!(owners, Member::query().order(Member::EMAIL.asc()).fetch(&db).await?);
    assert_clean(&db).await
}

pub async fn a_constraint_on_duplicates_reports_them_and_loses_nothing(site: &dyn Site) -> Outcome {
    let rows = (1..).map(Unaware::key).zip(["a", "b", "a", "b", "c"].map(unaware));
    open_for::<Unaware>(site).await?.put_many(rows).await?;
    assert_fails(
        open_for::<Member>(site).await,
        Duplicate,
        &["(2)", "KEY('Member', 3)", "KEY('Member', 4)", "`mail`"],
    );

    let db = open_for::<Unaware>(site).await?;
    assert_eq!(Unaware::query().count(&db).await?, 5);
    db.put(&Unaware::key(4), unaware("c")).await?;
    db.delete_many([3, 5].map(Unaware::key)).await?;
    drop(db);
    assert_eq!(
        Member::get_by_email(&*open_for::<Member>(site).await?, "c").await?.unwrap().key(),
        &Member::key(4)
    );

    // A program that was not compiled with the constraint keeps it, until it is removed.
    let db = open_for::<Unaware>(site).await?;
    assert_fails(db.insert(unaware("a")).await, Duplicate, &["`mail`"]);
    db.remove_unique("Member", &["mail"]).await?;
    db.insert(unaware("a")).await?;
    assert_clean(&db).await
}

pub async fn a_constraint_binds_a_writer_that_was_open_before_it(site: &dyn Site) -> Outcome {
    let backend = site.connect().await?;
    let old =
        Datastore::open(backend.clone(), Manifest::from_yaml("").model::<Unaware>(), settings())
            .await?;
    old.insert(unaware("a")).await?;
    let racing = async |tx: &Transaction| {
        let outcome = tx.insert(unaware("a")).await;
        Datastore::open(backend.clone(), Manifest::from_yaml("").model::<Member>(), settings())
            .await?;
        outcome
    };
    assert_fails(old.transaction(racing).await.map(drop), Duplicate, &["`mail`"]);
    Ok(())
}
