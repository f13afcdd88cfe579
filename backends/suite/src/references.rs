//! References: writes that would dangle, and what a delete does to those who refer to its entity.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use kinstore::ErrorKind::{BrokenReference, Incompatible, Invalid};
use kinstore::database::Write;
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Result};

use crate::fleet::{Fleet, only};
use crate::site::*;

#[derive(Model, Clone, Default)]
struct User {
    #[model(on_delete = set_none)]
    pinned: Option<Key<Post>>,
}

#[derive(Model, Clone)]
struct Post {
    #[model(on_delete = cascade)]
    author: Key<User>,
}

#[derive(Model, Clone, Default)]
#[model(parent = Post, parent = Self, on_delete = cascade)]
struct Reply;

#[derive(Model, Clone, Debug, Default, PartialEq)]
struct Shelf {
    #[model(on_delete = set_none)]
    posts: BTreeSet<Key<Post>>,
    #[model(on_delete = set_none)]
    owner: Option<Key<User>>,
    #[model(computed = |it: &Self| it.posts.len())]
    size: usize,
}

#[derive(Model, Clone)]
struct Bill {
    #[model(on_delete = restrict)]
    post: Key<Post>,
    #[model(on_delete = cascade)]
    payer: Option<Key<User>>,
}

#[derive(Model, Clone, Default)]
struct Link {
    #[model(on_delete = cascade)]
    next: Option<Key<Link>>,
}

fn blog() -> Manifest {
    only::<User>("")
        .model::<Post>()
        .model::<Reply>()
        .model::<Shelf>()
        .model::<Bill>()
        .model::<Link>()
}

/// A user, and posts with these ids.
async fn author(
    db: &Datastore,
    id: i64,
    posts: impl IntoIterator<Item = i64>,
) -> Result<Key<User>> {
    let user = db.key(id);
    db.put(&user, User::default()).await?;
    db.put_many(posts.into_iter().map(|id| (db.key(id), Post { author: user.clone() }))).await?;
    Ok(user)
}

async fn count(db: &Datastore, kind: &'static str) -> Result<u64> {
    Dynamic::query(kind).count(db).await
}

pub async fn a_write_that_would_dangle_is_refused(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open(blog()).await?;
    let ann = author(&db, 1, [1]).await?;
    let posts = [ann.clone(), User::key(2)].map(|author| Post { author });
    let error =
        assert_fails(db.insert_many(posts).await, BrokenReference, &["`author`", "does not exist"]);
    assert_eq!((error.position(), error.key()), (Some(1), None));
    assert_eq!(error.other_key(), Some(User::key(2).as_any()));
    assert_eq!(error.field_errors()[0].field.as_deref(), Some("author"));
    assert_eq!(count(&db, "Post").await?, 1);

    assert_fails(db.insert_under(&Post::key(2), Reply).await, BrokenReference, &["its parent"]);
    let abroad = Post::key(1).in_namespace("other");
    assert_fails(
        db.put(&abroad, Post { author: ann }).await,
        BrokenReference,
        &["another namespace"],
    );

    // A program without models obeys it too, and each of its writes goes by the earlier ones.
    let tool = fleet.open(Manifest::of_store()).await?;
    let mut post = Dynamic::new();
    post.set("author", User::key(1));
    let put = || Write::insert(None, "Post", post.clone());
    let outcomes =
        tool.database().write(vec![put(), Write::delete(User::key(1).into()), put()]).await;
    let kinds: Vec<_> =
        outcomes.iter().map(|it| it.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, None, Some(BrokenReference)]);
    assert_eq!(count(&db, "Post").await?, 0);
    assert_clean(&db).await
}

pub async fn a_delete_cascades_clears_or_is_refused(site: &dyn Site) -> Outcome {
    let db = open_with(site, blog(), settings()).await?.namespace("acme")?;
    let ann = author(&db, 1, [1, 2]).await?;
    let bob = author(&db, 2, [3]).await?;
    let reply = db.insert_under(&db.key::<Post>(1), Reply).await?;
    db.insert_under(reply.key(), Reply).await?;
    db.insert_under(&db.key::<Post>(3), Reply).await?;
    let posts = (1..=3).map(|id| db.key(id)).collect();
    let shelf = db.insert(Shelf { posts, owner: Some(ann.clone()), size: 0 }).await?;
    db.put(&ann, User { pinned: Some(db.key(1)) }).await?;
    let bill = db.insert(Bill { post: db.key(2), payer: Some(bob.clone()) }).await?;

    let error = assert_fails(db.delete(&ann).await, BrokenReference, &["`Bill`", "`post`"]);
    assert_eq!((error.key(), error.other_key()), (Some(ann.as_any()), Some(bill.key().as_any())));
    assert_eq!((count(&db, "Post").await?, count(&db, "Reply").await?), (3, 3));

    // What goes in the same cascade restricts nothing.
    db.put(bill.key(), Bill { post: db.key(2), payer: Some(ann.clone()) }).await?;
    db.transaction(async |tx| tx.delete(&ann).await).await?;
    for (kind, left) in [("User", 1), ("Post", 1), ("Reply", 1), ("Bill", 0)] {
        assert_eq!(count(&db, kind).await?, left, "{kind}");
    }
    let cleared = db.get(shelf.key()).await?.unwrap();
    assert_eq!(*cleared, Shelf { posts: [db.key(3)].into(), owner: None, size: 1 });
    assert_ne!(cleared.version(), shelf.version());

    // A ring, with a tail.
    for (id, next) in
        [(1, None), (2, Some(1)), (3, Some(2)), (1, Some(3)), (4, Some(3)), (5, Some(5))]
    {
        db.put(&db.key(id), Link { next: next.map(|id| db.key(id)) }).await?;
    }
    db.delete(&db.key::<Link>(2)).await?;
    assert_eq!(Link::query().keys_only().fetch(&db).await?, [db.key(5)]);
    Ok(())
}

pub async fn a_write_that_races_with_a_delete_never_dangles(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let first = fleet.open(blog()).await?;
    let second = fleet.open(blog()).await?;
    for id in 1..=(40 / site.slowness()).max(4) as i64 {
        let user = author(&first, id, []).await?;
        let inserts = (0..3).map(|_| {
            let db = first.clone();
            let author = user.clone();
            tokio::spawn(async move { db.insert(Post { author }).await })
        });
        let (inserted, deleted) = tokio::join!(join_all(inserts), second.delete(&user));
        deleted?;
        for outcome in inserted {
            if let Err(error) = outcome? {
                assert_eq!(error.kind(), BrokenReference, "{error}");
            }
        }
        assert_eq!(count(&first, "Post").await?, 0);
    }
    assert_clean(&first).await
}

pub async fn a_large_cascade_goes_in_steps_and_its_root_last(site: &dyn Site) -> Outcome {
    let db = open_with(site, blog(), settings()).await?;
    let user = author(&db, 1, [1]).await?;
    // These shelves exceed the bytes that one transaction may write. That makes the cascade large
    // even on an emulator, which has no time for ten thousand posts.
    let mut shelf = Dynamic::new();
    shelf.set("owner", user.clone()).set("size", 0).set_unindexed("filler", vec![7_u8; 900_000]);
    db.put_many((1..=13).map(|id| (Dynamic::key("Shelf", id), shelf.clone()))).await?;
    let last = if site.slowness() > 1 { 300 } else { 10_500 };
    author(&db, 1, 2..=last).await?;
    db.insert_under(&Post::key(last), Reply).await?;
    let pinning = db.put(&user, User { pinned: Some(Post::key(last)) }).await?;

    let bill = db.insert(Bill { post: Post::key(last), payer: None }).await?;
    assert_fails(db.delete(&user).await, BrokenReference, &["`Bill`"]);
    db.delete(bill.key()).await?;
    let in_one = db.transaction(async |tx| tx.delete(&user).await).await;
    assert_fails(in_one, Invalid, &["delete outside one"]);
    assert_eq!(count(&db, "Post").await?, last.cast_unsigned());

    db.delete(&pinning).await?;
    for (kind, left) in [("User", 0), ("Post", 0), ("Reply", 0), ("Shelf", 13)] {
        assert_eq!(count(&db, kind).await?, left, "{kind}");
    }
    assert_eq!(Shelf::query().filter(Shelf::OWNER.eq(None)).count(&db).await?, 13);
    assert_clean(&db).await
}

pub async fn a_large_cascade_is_refused_only_for_a_large_cycle(site: &dyn Site) -> Outcome {
    let db = open_with(site, blog(), settings()).await?;
    let link = |id: i64, next: i64| (Link::key(id), Link { next: Some(Link::key(next)) });
    let ring = 1..=21;
    db.put_many(ring.clone().map(|id| (Link::key(id), Link::default()))).await?;
    db.put_many(ring.clone().map(|id| link(id, id % 21 + 1))).await?;
    // Each link of the ring has many leaves, so that every step of the cascade meets the ring. A
    // shared store gets few, since its small steps would take minutes.
    let each = if site.is_shared() { 5 } else { 490 };
    db.put_many(ring.flat_map(|id| (0..each).map(move |leaf| link(1_000 * id + leaf, id)))).await?;
    db.delete(&Link::key(1)).await?;
    assert_eq!(count(&db, "Link").await?, 0);

    if !site.is_shared() {
        db.put(&Link::key(1), Link::default()).await?;
        db.put_many((2..=10_007).map(|id| link(id, id - 1)).chain([link(1, 10_007)])).await?;
        assert_fails(db.delete(&Link::key(1)).await, Invalid, &["break the cycle"]);
        assert_eq!(count(&db, "Link").await?, 10_007);
    }
    Ok(())
}

pub async fn a_reference_is_added_changed_and_ended_beside_an_old_version(
    site: &dyn Site,
) -> Outcome {
    macro_rules! version {
        ($model:ident $(, $rule:ident)?) => {
            #[derive(Model)]
            #[model(kind = "Task")]
            struct $model {
                $(#[model(on_delete = $rule)])?
                team: Key<Team>,
            }
        };
    }
    #[derive(Model)]
    struct Team;
    version!(Loose);
    version!(Cascading, cascade);
    version!(Restricting, restrict);

    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Loose>("").model::<Team>()).await?;
    let add = async |id: i64| {
        old.put(&Team::key(id), Team).await?;
        old.put(&Loose::key(id), Loose { team: Team::key(id) }).await
    };
    add(1).await?;
    old.put(&Loose::key(2), Loose { team: Team::key(2) }).await?;
    let error = assert_fails(
        fleet.open(only::<Cascading>("")).await,
        BrokenReference,
        &["(1)", "KEY('Task', 2)"],
    );
    assert!(!error.is_bad_input());
    old.delete(&Team::key(1)).await?;
    assert_eq!(count(&old, "Task").await?, 2);

    add(1).await?;
    add(2).await?;
    fleet.open(only::<Cascading>("")).await?;
    old.delete(&Team::key(1)).await?;
    assert_eq!(count(&old, "Task").await?, 1);
    assert_fails(old.insert(Loose { team: Team::key(1) }).await, BrokenReference, &[]);

    fleet.open(only::<Restricting>("")).await?;
    // A restart of the version before does not bring its cascade back.
    fleet.open(only::<Cascading>("")).await?;
    assert_fails(old.delete(&Team::key(2)).await, BrokenReference, &[]);

    #[derive(Model)]
    #[model(kind = "Team")]
    struct Expiring {
        #[model(expires)]
        until: Option<Timestamp>,
    }
    assert_fails(
        fleet.open(only::<Expiring>("")).await,
        Incompatible,
        &["`Team` expires", "`team`"],
    );

    #[derive(Model)]
    #[model(kind = "Team", parent = User)]
    struct Moved;
    let moving = only::<Moved>("")
        .rewrite(|old: Entity<Team>| Ok((User::key(1).child(old.key().id()), Moved)));
    assert_fails(fleet.open(moving).await, Incompatible, &["cannot move", "`Task`"]);

    old.allow_rollback().await?;
    fleet.open(only::<Loose>("")).await?;
    old.delete(&Team::key(2)).await?;
    assert_eq!(count(&old, "Task").await?, 1);
    assert_clean(&old).await
}

pub async fn a_page_comes_with_what_it_refers_to(site: &dyn Site) -> Outcome {
    let db = open_with(site, blog(), settings()).await?;
    let user = author(&db, 1, 1..=4).await?;
    for (id, posts, owner) in
        [(1, [1, 2], Some(user.clone())), (2, [2, 3], None), (3, [4, 4], None)]
    {
        db.put(&Shelf::key(id), Shelf { posts: posts.map(Post::key).into(), owner, size: 0 })
            .await?;
    }
    let (page, (posts, owners)) =
        Shelf::query().page_with(&db, 2, None, (Shelf::POSTS, Shelf::OWNER)).await?;
    assert!(page.items.len() == 2 && page.has_more());
    assert_eq!(BTreeSet::from_iter(posts.into_keys()), [1, 2, 3].map(Post::key).into());
    assert_eq!(Vec::from_iter(owners.into_keys()), [user]);

    let (shelves, posts) = Shelf::query().limit(2).fetch_with(&db, Shelf::POSTS).await?;
    assert_eq!(shelves.len(), 2);
    assert_eq!(BTreeSet::from_iter(posts.into_keys()), [1, 2, 3].map(Post::key).into());
    Ok(())
}

pub async fn a_query_deletes_the_entities_that_its_own_batches_have_changed(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    struct Fan {
        #[model(on_delete = set_none)]
        follows: Vec<Key<Fan>>,
        #[model(computed = |it: &Self| it.follows.len())]
        following: usize,
    }
    let db = open_with(site, only::<Fan>(""), settings()).await?;
    let fan =
        |id: i64| (Fan::key(id), Fan { follows: vec![Fan::key(1), Fan::key(id)], following: 0 });
    db.put_many((1..=210).map(fan)).await?;
    let first_ones = Fan::query().filter(Fan::KEY.le(Fan::key(205)));
    assert_eq!(first_ones.delete(&db).await?, 205);
    assert_eq!(Fan::query().filter(Fan::FOLLOWING.eq(1)).count(&db).await?, 5);
    Ok(())
}

pub async fn a_reference_ends_when_a_rewrite_renames_its_field(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Link")]
    struct Renamed {
        #[model(on_delete = cascade)]
        then: Option<Key<Renamed>>,
    }
    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Link>("")).await?;
    old.put_many(
        [(1, None), (2, Some(Link::key(1)))].map(|(id, next)| (Link::key(id), Link { next })),
    )
    .await?;
    let rename = |old: Entity<Link>| {
        Ok(Renamed { then: old.next.as_ref().map(|key| Renamed::key(key.id())) })
    };
    let db = fleet.open(only::<Renamed>("").rewrite(rename)).await?;
    db.put(&Renamed::key(2), Renamed { then: None }).await?;
    db.delete(Renamed::key(1)).await?;
    assert_eq!(count(&db, "Link").await?, 1);
    Ok(())
}
