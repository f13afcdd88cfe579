//! How the server runs the statements, as `auto_explain` logs it.

use kinstore::AnyKey;
use kinstore::database::{AnyFilter, AnyQuery, Direction, Operator};

use crate::*;

/// The small cache and the low threshold for compiling make a small table stand for a large one.
#[tokio::test]
async fn a_short_read_of_a_wide_range_walks_the_index() {
    let server = Server::start(&[
        "fsync=off",
        "effective_cache_size=64kB",
        "jit_above_cost=5000",
        "session_preload_libraries=auto_explain",
        "auto_explain.log_min_duration=0",
    ])
    .unwrap();
    let bouncer = Bouncer::start(&server).unwrap();
    let db = kinstore::open(url(server.port()), manifest()).await.unwrap();
    db.put_many((1..=20_000).map(|id| (note_key(id), note(id % 1_000)))).await.unwrap();
    server.sql("VACUUM ANALYZE kinstore.kinstore").unwrap();

    let notes = AnyQuery::new("Note");
    let long_key = AnyKey::new("A", "a".repeat(1_500)).child("A", "b".repeat(1_500));
    let after_long_key = AnyFilter::new("__key__", Operator::Greater, long_key);
    let queries = [
        notes.clone().order("rank", Direction::Ascending),
        notes.clone().order("rank", Direction::Descending),
        notes.clone().keys_only(),
        notes.filter(after_long_key),
    ];
    for port in [server.port(), bouncer.port()] {
        let db = kinstore::open(url(port), manifest()).await.unwrap();
        let before = server.log().unwrap().len();
        for query in &queries {
            let query = query.clone().limit(10);
            assert_eq!(db.database().fetch(&query).await.unwrap().len(), 10);
            assert_eq!(db.database().count(&query).await.unwrap(), 10);
        }
        let log = server.log().unwrap();
        let plans = &log[before..];
        assert!(plans.contains("Index Scan"));
        assert!(plans.contains("Index Only Scan"), "a count reads no row of the table");
        for costly in ["Seq Scan", "Bitmap", "Gather", "JIT"] {
            assert!(!plans.contains(costly), "{costly} in {plans}");
        }
    }
}
