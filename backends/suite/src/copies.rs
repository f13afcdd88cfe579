//! What tools do with a whole store: listing what it has, and copying it.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::{FutureExt, TryStreamExt};
use kinstore::ErrorKind::{AlreadyExists, Duplicate, Incompatible};
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Options};

use crate::fleet::only;
use crate::site::*;

#[derive(Model, Clone)]
struct Seat {
    #[model(unique)]
    label: String,
    row: i64,
}

pub async fn kinds_and_namespaces_are_listed(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let keys = [("b", "A"), ("b", "C"), ("", "C"), ("a", "Gone")]
        .map(|(namespace, kind)| Dynamic::key(kind, 1).in_namespace(namespace));
    db.put_many(keys[..3].iter().map(|key| (key.clone(), Dynamic::new()))).await?;
    db.delete(&keys[3]).await?;
    assert_eq!(db.namespaces(9).await?, ["", "b"]);
    assert_eq!(db.namespaces(1).await?, [""]);
    let confined = db.namespace("b")?;
    assert_eq!(db.kinds().await?, ["C"]);
    assert_eq!(confined.kinds().await?, ["A", "C"]);
    assert_eq!(confined.namespaces(9).await?, ["b"]);
    Ok(())
}

pub async fn a_copy_that_is_cut_short_resumes_and_ends_whole(site: &dyn Site) -> Outcome {
    let seat = |label: &str| Seat { label: label.into(), row: 1 };
    let has_crashed = AtomicBool::new(false);
    let manifest =
        || only::<Seat>("{kind: Seat, properties: [{name: row}, {name: label, direction: desc}]}");
    let crashing = Options::new().on_progress(move |_| {
        if !has_crashed.swap(true, Relaxed) {
            std::panic::resume_unwind(Box::new(()));
        }
    });
    let source = crashing.open("memory:", manifest()).await?;
    source.put_many([1, 2, 3].map(|id| (Seat::key(id), seat(&id.to_string())))).await?;
    source.put(&Seat::key(1).in_namespace("n"), seat("1")).await?;
    let allocated = source.allocate_ids::<Seat>(5).await?;
    assert!(
        AssertUnwindSafe(source.copy_to(&*site.connect().await?)).catch_unwind().await.is_err()
    );
    assert_fails(
        open_with(site, Manifest::of_store(), settings()).await,
        Incompatible,
        &["run the copy again"],
    );

    source.delete(Seat::key(2)).await?;
    source.put(&Seat::key(3), seat("changed")).await?;
    assert_eq!(source.copy_to(&*site.connect().await?).await?, 3);
    assert_fails(source.copy_to(&*site.connect().await?).await, AlreadyExists, &["a new one"]);

    let db = open_with(site, Manifest::of_store(), settings()).await?;
    assert_eq!(
        db.export().try_collect::<Vec<_>>().await?,
        source.export().try_collect::<Vec<_>>().await?
    );
    assert_eq!(db.indexes().await?, source.indexes().await?);
    drop(db);
    let db = open_with(site, manifest(), settings()).await?;
    assert_fails(db.insert(seat("changed")).await, Duplicate, &["`label`"]);
    assert_eq!(db.allocate_ids::<Seat>(1).await?.start, allocated.end);
    assert_clean(&db).await
}
