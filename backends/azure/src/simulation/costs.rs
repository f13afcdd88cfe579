//! How many requests long work makes, on a service that does not fail.

use kinstore::prelude::*;
use kinstore::{Manifest, Result};
use tokio::time::sleep;

use super::process::Process;
use super::run;
use super::service::World;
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
async fn requests<T>(world: &World, call: impl Future<Output = Result<T>>) -> Result<(T, usize)> {
    let before = world.lock().requests;
    let output = call.await?;
    sleep(std::time::Duration::from_millis(1)).await;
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
