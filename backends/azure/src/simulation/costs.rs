//! How many requests long work makes, on a service that does not fail.

use std::time::Duration;

use futures_util::TryStreamExt;
use kinstore::prelude::*;
use kinstore::{Manifest, Result};
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::run;
use super::service::World;
use crate::names::HEAD;
use crate::store::MAX_REQUESTS;
use crate::vacuum::TOMBSTONE_LIFE;

#[derive(Model)]
struct Item {
    number: i64,
    name: String,
}

#[derive(Model)]
struct User {
    #[model(unique)]
    number: i64,
}

fn manifest() -> Manifest {
    Manifest::from_yaml("").model::<Item>().model::<User>()
}

async fn start(world: &World) -> Result<Datastore> {
    world.lock().is_reliable = true;
    Process::new(world, manifest()).with_default_deadline().db().await
}

async fn put_items(db: &Datastore, count: i64) -> Result<()> {
    let items = (1..=count).map(|id| (Item::key(id), Item { number: id, name: id.to_string() }));
    db.put_many(items).await?;
    Ok(())
}

/// What a call gives, and its requests, with those that it leaves to the background.
pub(super) async fn requests<T>(
    world: &World,
    call: impl Future<Output = Result<T>>,
) -> Result<(T, usize)> {
    let before = world.lock().requests;
    let output = call.await?;
    sleep(Duration::from_millis(1)).await;
    Ok((output, world.lock().requests - before))
}

#[test]
fn a_bulk_insert_with_a_unique_field_takes_five_or_six_requests_for_each() {
    run(0, async |world| {
        let db = start(&world).await?;
        let insert = async |numbers: std::ops::Range<i64>| {
            let users = numbers.map(|number| User { number });
            requests(&world, db.insert_many(users)).await.map(|(_, requests)| requests)
        };
        // The first adds the kind of the markers.
        insert(0..1).await?;
        // More than a hundred take a dry run, which reads each marker once more.
        let counts = [insert(1..2).await?, insert(100..200).await?, insert(1_000..2_000).await?];
        assert_eq!(counts, [10, 513, 6_130]);
        Ok(())
    });
}

#[test]
fn an_automatic_id_that_is_in_use_is_drawn_again_beside_a_unique_field() {
    run(0, async |world| {
        world.lock().is_reliable = true;
        let mut keys = std::collections::BTreeSet::new();
        // Each process draws the ids that those before it drew.
        for number in 0..3 {
            let mut settings = kinstore_core::Settings::default();
            settings.seed = Some(7);
            settings.build_id = Some(1);
            let backend = Process::new(&world, manifest()).connect(Default::default()).await?;
            let db = Datastore::open(std::sync::Arc::new(backend), manifest(), settings).await?;
            keys.insert(db.insert(User { number }).await?.key().clone());
        }
        let report = start(&world).await?.verify().await?;
        assert_eq!(
            (keys.len(), report.entities, report.unique_values, report.faults),
            (3, 3, 3, 0)
        );
        Ok(())
    });
}

/// Each item has a head, its own row, its key's, and two for each property.
const ITEM_ROWS: usize = 7;

#[test]
fn a_vacuum_gets_only_the_entities_of_stray_rows() {
    run(0, async |world| {
        let db = start(&world).await?;
        db.put(&Item::key(1), Item { number: -1, name: "stray".to_owned() }).await?;
        let mut strays = world.lock().rows.clone();
        strays.retain(|(_, key), _| key.starts_with('x'));
        put_items(&db, 2_000).await?;
        sleep(TOMBSTONE_LIFE).await;
        let rows = world.lock().rows.len();
        world.lock().rows.extend(strays);

        let gets = world.lock().gets;
        let (removed, requests) = requests(&world, db.vacuum()).await?;
        assert_eq!((removed, world.lock().rows.len()), (4, rows));
        assert!(world.lock().gets - gets <= 10, "{} gets", world.lock().gets - gets);
        assert!(requests <= 2_000 * ITEM_ROWS / 200, "{requests} requests");
        Ok(())
    });
}

#[test]
fn a_vacuum_removes_each_idle_group_with_one_request_and_several_at_once() {
    run(0, async |world| {
        let db = start(&world).await?;
        put_items(&db, 1_000).await?;
        db.delete_many((1..=900).map(Item::key)).await?;
        sleep(TOMBSTONE_LIFE).await;

        // A request takes one second of the simulation's clock, which so counts round trips.
        world.lock().trouble.latency = Duration::from_secs(1);
        let started = Instant::now();
        let (removed, requests) = requests(&world, db.vacuum()).await?;
        let round_trips = started.elapsed().as_secs();
        assert_eq!(removed, 2 * 900);
        assert!(requests <= 950 && round_trips <= 100, "{requests} in {round_trips} round trips");
        let heads = world.lock().rows.keys().filter(|(_, key)| key == HEAD).count();
        assert_eq!(heads, 100);
        Ok(())
    });
}

#[test]
fn another_process_finishes_a_vacuum_from_wherever_it_was_cut_short() {
    for tenths in [3, 6, 9] {
        run(0, async |world| {
            let db = start(&world).await?;
            put_items(&db, 2_000).await?;
            sleep(TOMBSTONE_LIFE).await;
            let (_, whole) = requests(&world, db.vacuum()).await?;
            let rows = world.lock().rows.len();

            let done = whole * tenths / 10;
            let requests_so_far = world.lock().requests;
            world.lock().trouble.hangs_after = Some(requests_so_far + done);
            assert_eq!(db.vacuum().await.unwrap_err().kind(), kinstore::ErrorKind::Unavailable);
            world.lock().trouble.hangs_after = None;

            let other = start(&world).await?;
            let (removed, rest) = requests(&world, other.vacuum()).await?;
            // It repeats the pages since the checkpoint, and its own first pages are small.
            assert!(rest <= whole - done + 14, "{rest} more after {done} of {whole}");
            assert_eq!((removed, world.lock().resumed_vacuums), (0, 1));
            assert_eq!(world.lock().rows.len(), rows);
            Ok(())
        });
    }
}

#[test]
fn large_entities_are_each_read_once_by_a_pass_that_takes_a_few_at_a_time() {
    #[derive(Model)]
    struct Blob {
        #[model(indexed = false)]
        body: Vec<u8>,
    }

    run(0, async |world| {
        world.lock().is_reliable = true;
        let process = || Process::new(&world, Manifest::from_yaml("").model::<Blob>());
        let blobs = (1..=100).map(|id| (Blob::key(id), Blob { body: vec![0; 100_000] }));
        process().db().await?.put_many(blobs).await?;

        // Only the first batch, whose sizes are unknown, reads more than it returns.
        let db = process().db().await?;
        let gets = world.lock().gets;
        assert_eq!(db.export().try_collect::<Vec<_>>().await?.len(), 100);
        let gets = world.lock().gets - gets;
        assert!(gets <= 100 + MAX_REQUESTS, "{gets} gets");
        Ok(())
    });
}

#[test]
fn a_page_that_is_cut_for_its_bytes_loses_no_entity() {
    #[derive(Model)]
    struct Album;

    #[derive(Model)]
    #[model(parent = Album)]
    struct Photo {
        #[model(indexed = false)]
        body: Vec<u8>,
    }

    run(0, async |world| {
        world.lock().is_reliable = true;
        let db = Process::new(&world, Manifest::from_yaml("").model::<Photo>()).db().await?;
        let album = Album::key(1);
        // The first page sees only small ones, so the second is asked for too many.
        let photo = |id| Photo { body: vec![0; if id <= 16 { 1 } else { 500_000 }] };
        for id in 1..=30 {
            db.put(&album.child(id), photo(id)).await?;
        }
        let found = Photo::query().ancestor(&album).fetch(&db).await?;
        assert!(
            found.iter().map(|photo| photo.key().clone()).eq((1..=30).map(|id| album.child(id)))
        );
        Ok(())
    });
}
