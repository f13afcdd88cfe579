//! Named migrations.

use kinstore::ErrorKind::{Duplicate, Incompatible, Invalid};
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Result, Work};

use crate::fleet::{Fleet, only};
use crate::site::*;

#[derive(Model, Clone)]
struct Fee {
    amount: i64,
}

#[derive(Model)]
#[model(kind = "Fee")]
struct Renamed {
    cents: i64,
}

/// No declaration shows this change, nor whether an entity has had it.
fn in_cents() -> Manifest {
    only::<Fee>("").migrate("cents", |old: Entity<Fee>| Ok(Fee { amount: old.amount * 100 }))
}

fn renamed() -> Manifest {
    in_cents()
        .model::<Renamed>()
        .migrate("rename", |old: Entity<Fee>| Ok(Renamed { cents: old.amount }))
}

/// Fees from 1 to `last`, and what they add up to.
async fn stock(fleet: &Fleet<'_>, last: i64) -> Result<(Datastore, i64)> {
    let db = fleet.open(only::<Fee>("")).await?;
    db.put_many((1..=last).map(|id| (Fee::key(id), Fee { amount: id }))).await?;
    Ok((db, last * (last + 1) / 2))
}

async fn listed(db: &Datastore) -> Result<Vec<(String, bool)>> {
    Ok(db.migrations().await?.into_iter().map(|it| (it.name, it.finished_at.is_some())).collect())
}

pub async fn a_migration_runs_once_through_a_crash_and_a_race(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let (old, total) = stock(&fleet, if site.is_shared() { 250 } else { 2_500 }).await?;
    fleet.crash_during(in_cents(), Work::Rewriting).await;
    assert_eq!(listed(&old).await?, [("cents".to_owned(), false)]);
    assert_fails(old.insert(Fee { amount: 1 }).await, Incompatible, &["\"cents\""]);
    let tool = fleet.open(Manifest::of_store()).await?;
    let fee = tool.get(&Dynamic::key("Fee", 1)).await?.unwrap().into_inner();
    assert_fails(
        tool.put(&Dynamic::key("Fee", 1), fee.clone()).await,
        Incompatible,
        &["not ended"],
    );

    let (first, second) = tokio::try_join!(fleet.open(in_cents()), fleet.open(in_cents()))?;
    for db in [first, second, fleet.open(in_cents()).await?] {
        assert_eq!(Fee::query().sum(&db, Fee::AMOUNT).await?, total * 100);
        db.put(&Fee::key(1), Fee { amount: 100 }).await?;
    }
    tool.put(&Dynamic::key("Fee", 1), fee).await?;
    assert_eq!(listed(&old).await?, [("cents".to_owned(), true)]);
    assert_fails(old.put(&Fee::key(1), Fee { amount: 1 }).await, Incompatible, &["\"cents\""]);
    assert_fails(fleet.open(only::<Fee>("")).await, Incompatible, &["\"cents\"", "lacks"]);
    assert_clean(&tool).await
}

pub async fn migrations_run_in_order_and_can_be_undone(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let (_, total) = stock(&fleet, 5).await?;
    let db = fleet.open(renamed()).await?;
    assert_eq!(
        Renamed::query().filter(Renamed::CENTS.ge(100)).sum(&db, Renamed::CENTS).await?,
        total * 100
    );
    assert_fails(fleet.open(in_cents()).await, Incompatible, &["\"rename\""]);

    let same = |old: Entity<Fee>| Ok(old.into_inner());
    let late = only::<Fee>("").migrate("cents", same).migrate("late", same).migrate("rename", same);
    assert_fails(fleet.open(late).await, Incompatible, &["\"late\"", "before \"rename\""]);
    assert_fails(fleet.open(in_cents().migrate("cents", same)).await, Invalid, &["two migrations"]);

    let undone =
        renamed().migrate("undo", |old: Entity<Renamed>| Ok(Fee { amount: old.cents / 100 }));
    let db = fleet.open(undone).await?;
    db.insert(Fee { amount: 0 }).await?;
    assert_eq!(Fee::query().sum(&db, Fee::AMOUNT).await?, total);
    assert_clean(&db).await
}

pub async fn a_renamed_reference_no_longer_cascades_by_its_old_name(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Owner;
    #[derive(Model)]
    struct Pet {
        #[model(on_delete = cascade)]
        buyer: Key<Owner>,
    }
    #[derive(Model)]
    #[model(kind = "Pet")]
    struct Kept {
        #[model(on_delete = cascade)]
        keeper: Key<Owner>,
    }

    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Pet>("").model::<Owner>()).await?;
    old.put_many([1, 2].map(|id| (Owner::key(id), Owner))).await?;
    old.put(&Pet::key(1), Pet { buyer: Owner::key(1) }).await?;
    let rename = |old: Entity<Pet>| Ok(Kept { keeper: old.buyer.clone() });
    let db = fleet.open(only::<Kept>("").model::<Owner>().migrate("keeper", rename)).await?;
    db.put(&Kept::key(1), Kept { keeper: Owner::key(2) }).await?;
    for (owner, pets) in [(1, 1), (2, 0)] {
        db.delete(&Owner::key(owner)).await?;
        assert_eq!(Kept::query().count(&db).await?, pets);
    }
    assert_clean(&db).await
}

pub async fn a_new_store_runs_no_migration(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    fleet.open(in_cents()).await?.put(&Fee::key(1), Fee { amount: 7 }).await?;
    let db = fleet.open(renamed()).await?;
    assert_eq!(db.get(&Renamed::key(1)).await?.unwrap().cents, 7);
    assert_eq!(listed(&db).await?, [("cents".to_owned(), true), ("rename".to_owned(), true)]);
    Ok(())
}

pub async fn a_migration_that_would_fail_changes_and_stops_nothing(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Fee")]
    struct Unique {
        #[model(unique)]
        amount: i64,
    }

    let fleet = Fleet::new(site).await?;
    let (old, total) = stock(&fleet, 5).await?;
    let failing = only::<Fee>("").migrate("halve", |old: Entity<Fee>| match old.amount {
        5 => Err("it is odd".into()),
        amount => Ok(Fee { amount: amount / 2 }),
    });
    assert_fails(fleet.open(failing).await, Incompatible, &["KEY('Fee', 5)", "\"halve\" failed"]);
    let unreadable =
        only::<Fee>("").migrate("back", |old: Entity<Renamed>| Ok(Fee { amount: old.cents }));
    assert_fails(fleet.open(unreadable).await, Incompatible, &["cannot read"]);

    fleet.open(only::<Unique>("")).await?;
    for change in [|_| 0, |amount| amount + 1] as [fn(i64) -> i64; 2] {
        let migration = move |old: Entity<Unique>| Ok(Unique { amount: change(old.amount) });
        assert_fails(
            fleet.open(only::<Unique>("").migrate("change", migration)).await,
            Duplicate,
            &[],
        );
    }
    old.insert(Fee { amount: 0 }).await?;
    assert_eq!(Fee::query().sum(&old, Fee::AMOUNT).await?, total);
    assert_eq!(listed(&old).await?, []);
    Ok(())
}

pub async fn imported_entities_are_not_migrated_twice(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let tool = fleet.open(Manifest::of_store()).await?;
    tool.put(&Dynamic::key("Fee", 1), Dynamic::new().set("amount", 100).clone()).await?;
    assert_fails(fleet.open(renamed()).await, Incompatible, &["`Fee`", "record-migrations"]);
    tool.record_migrations("Fee", &["cents"]).await?;
    let db = fleet.open(renamed()).await?;
    assert_eq!(db.get(&Renamed::key(1)).await?.unwrap().cents, 100);
    assert_fails(tool.record_migrations("Fee", &["later"]).await, Invalid, &["knows already"]);
    Ok(())
}
