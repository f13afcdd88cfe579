//! How many requests each kind of call makes, and how much a read returns.

use futures_util::future::try_join_all;
use kinstore::AnyKey;
use kinstore_core::backend::{BATCH_BYTES, Scan};
use kinstore_core::manifest::Direction;

use crate::*;

/// The requests of a call, once its statements have been prepared.
async fn requests_of<T>(proxy: &Proxy, call: impl AsyncFn() -> Result<T>) -> usize {
    call().await.unwrap();
    let before = proxy.requests();
    call().await.unwrap();
    proxy.requests() - before
}

#[tokio::test]
async fn a_lone_call_is_one_round_trip() {
    for site in [Site::new(), Site::behind_pgbouncer()] {
        let (db, proxy) = site.open_through_proxy(Options::new().postgres_connections(1)).await;
        db.put_many((1..=30).map(|id| (note_key(id), note(id)))).await.unwrap();
        let by_rank = Note::query().order(Note::RANK.desc());
        let requests = [
            requests_of(&proxy, async || db.get(&note_key(1)).await).await,
            requests_of(&proxy, async || db.get_many((1..=30).map(note_key)).await).await,
            requests_of(&proxy, async || highest().limit(10).fetch(&db).await).await,
            requests_of(&proxy, async || highest().page(&db, 10, None).await).await,
            requests_of(&proxy, async || highest().count(&db).await).await,
            requests_of(&proxy, async || by_rank.clone().limit(10).fetch(&db).await).await,
            requests_of(&proxy, async || db.insert_under(&Book::key(2), note(0)).await).await,
        ];
        assert_eq!(requests, [1; 7]);
        assert_eq!(requests_of(&proxy, async || db.put(&note_key(1), note(1)).await).await, 2);
        assert_eq!(
            requests_of(&proxy, async || db.modify(&note_key(1), |note| note.rank += 1).await)
                .await,
            3
        );

        // An entity that is too large for its entry to carry still comes with it.
        db.put(&note_key(1), Note { rank: 99, text: "a".repeat(5_000) }).await.unwrap();
        assert_eq!(requests_of(&proxy, async || highest().limit(10).fetch(&db).await).await, 1);
    }
}

#[tokio::test]
async fn only_a_direct_connection_prepares_its_statements() {
    for (site, sends_text) in [(Site::new(), false), (Site::behind_pgbouncer(), true)] {
        let (db, proxy) = site.open_through_proxy(Options::new().postgres_connections(1)).await;
        db.get(&note_key(1)).await.unwrap();
        let (sender, seen) = std::sync::mpsc::channel();
        proxy.script(move |request| {
            sender.send(has(request, "SELECT")).ok();
            Default::default()
        });
        db.get(&note_key(1)).await.unwrap();
        assert_eq!(Vec::from_iter(seen.try_iter()), [sends_text]);
    }
}

#[tokio::test]
async fn concurrent_calls_share_a_statement_and_keep_their_own_outcomes() {
    let (db, proxy) = Site::new().open_through_proxy(Options::new().postgres_connections(1)).await;
    let keys = Vec::from_iter((1..=32).map(note_key));
    let book = Book::key(2);
    let inserts =
        async || try_join_all((0..32).map(|rank| db.insert_under(&book, note(rank)))).await;
    let gets = async || try_join_all(keys.iter().map(|key| db.get(key))).await;
    // The first call may be sent alone, and then the others go together.
    assert!(requests_of(&proxy, inserts).await <= 2);
    assert!(requests_of(&proxy, gets).await <= 2);

    db.put(&keys[3], note(-1)).await.unwrap();
    let twice = keys.iter().chain(&keys[..1]).zip(0..);
    let outcomes =
        futures_util::future::join_all(twice.map(|(key, rank)| db.insert_at(key, note(rank))))
            .await;
    let refused = Vec::from_iter((0..33).filter(|at| outcomes[*at].is_err()));
    assert_eq!(refused, [3, 32]);
    let found = try_join_all(keys.iter().map(|key| db.get(key))).await.unwrap();
    let expected = (0..32).map(|rank| if rank == 3 { -1 } else { rank });
    assert!(found.into_iter().map(|found| found.unwrap().rank).eq(expected));
    assert_clean(&db).await;
}

#[tokio::test]
async fn reads_of_large_entities_are_bounded_by_bytes() {
    let site = Site::new();
    let db = site.open().await;
    let large = |id| (note_key(id), Note { rank: id, text: "a".repeat(400_000) });
    db.put_many((1..=24).map(large)).await.unwrap();
    let backend = kinstore_suite::Site::connect(&site).await.unwrap();
    let view = backend.view().await.unwrap();

    let keys = Vec::from_iter((1..=24).map(|id| AnyKey::new("Book", 1).child("Note", id)));
    assert_eq!(view.get_many(&keys, BATCH_BYTES).await.unwrap().len(), 3);
    assert_eq!(view.get_many(&keys, usize::MAX).await.unwrap().len(), 24);
    for (_, index) in view.catalogue().indexes().filter(|(kind, _)| *kind == "Note") {
        let direction = Direction::Ascending;
        let scan = Scan {
            index,
            direction,
            start: &[],
            end: &[0xff],
            shared: 0,
            limit: 100,
            ancestor: None,
            entities: true,
            is_count: false,
        };
        let rows = view.scan(scan).await.unwrap();
        assert_eq!((rows.len(), rows.has_more()), (3, true));
    }

    // Gathered gets that do not fit one statement are all answered.
    let keys = Vec::from_iter((1..=24).map(note_key));
    let found = try_join_all(keys.iter().map(|key| db.get(key))).await.unwrap();
    assert!(found.into_iter().map(|found| found.unwrap().rank).eq(1..=24));
}
