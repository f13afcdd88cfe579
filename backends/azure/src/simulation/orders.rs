//! A deploy that adds references and a migration, while the old version writes and deletes, and any
//! process may crash.
//!
//! Each price is converted exactly once, no order refers to a deleted customer once the deploy has
//! succeeded, and when the faults stop every operation does.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::{BrokenReference, Incompatible, OutcomeUnknown, Unavailable};
use kinstore::prelude::*;
use kinstore::{Error, Manifest, Result};
use tokio::time::sleep;

use super::Verdict;
use super::process::Process;
use super::service::World;

const CUSTOMERS: u64 = 3;
const EUROS: i64 = 3;

#[derive(Model)]
struct Customer;

#[derive(Model)]
#[model(kind = "Order")]
struct InEuros {
    customer: Key<Customer>,
    price: i64,
}

#[derive(Model)]
#[model(kind = "Order")]
struct InCents {
    #[model(on_delete = cascade)]
    customer: Key<Customer>,
    price: i64,
    #[model(on_delete = set_none)]
    recipient: Option<Key<Customer>>,
    #[model(on_delete = restrict)]
    guarantor: Option<Key<Customer>>,
}

fn order(customer: &Key<Customer>, price: i64) -> InCents {
    InCents { customer: customer.clone(), price, recipient: None, guarantor: None }
}

fn old_version() -> Manifest {
    Manifest::from_yaml("").model::<Customer>().model::<InEuros>()
}

fn new_version() -> Manifest {
    old_version()
        .model::<InCents>()
        .migrate("cents", |old: Entity<InEuros>| Ok(order(&old.customer, old.price * 100)))
}

struct Run {
    world: World,
    /// Until the new version has opened, a delete of a customer could rightly keep it from opening.
    is_deployed: Cell<bool>,
}

pub(super) async fn scenario(world: World) -> Verdict {
    let run = Run { world, is_deployed: Cell::new(false) };
    let whole = async {
        let mut old = Process::new(&run.world, old_version());
        run.world.lock().is_reliable = true;
        let db = old.db().await?;
        db.put_many((1..=CUSTOMERS).map(|id| (Customer::key(id.cast_signed()), Customer))).await?;
        db.insert_many((0..4).map(|_| InEuros { customer: run.customer(), price: EUROS })).await?;
        run.world.lock().is_reliable = false;

        let replicas = try_join_all(
            (0..2).map(|_| run.replica(Process::new(&run.world, new_version()), true)),
        );
        tokio::try_join!(biased; run.replica(old, false), replicas)?;
        sleep(Duration::from_secs(30)).await;
        run.world.lock().is_reliable = true;
        run.last_look().await
    };
    whole.await.map_err(|error: Error| format!("{error:?}"))?
}

impl Run {
    fn customer(&self) -> Key<Customer> {
        Customer::key(1 + self.world.pick(CUSTOMERS).cast_signed())
    }

    async fn replica(&self, mut process: Process, is_new: bool) -> Result<()> {
        for _ in 0..8 {
            self.world.dawdle(if is_new { 100 } else { 600 }).await;
            let Some(Err(error)) = process.risk(async |db| self.act(&db, is_new).await).await
            else {
                continue;
            };
            let is_outrun =
                !is_new && error.kind() == Incompatible && error.to_string().contains("migration");
            if !(is_outrun
                || matches!(error.kind(), BrokenReference | OutcomeUnknown | Unavailable))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn act(&self, db: &Datastore, is_new: bool) -> Result<()> {
        self.is_deployed.update(|was| was || is_new);
        let customer = self.customer();
        match self.world.pick(5) {
            0 | 1 if self.is_deployed.get() => db.delete(&customer).await,
            2 => db.put(&customer, Customer).await.map(drop),
            _ if is_new => {
                let recipient = Some(self.customer());
                let guarantor = (self.world.pick(2) == 0).then(|| self.customer());
                db.insert(InCents { recipient, guarantor, ..order(&customer, EUROS * 100) })
                    .await
                    .map(drop)
            }
            _ => db.insert(InEuros { customer, price: EUROS }).await.map(drop),
        }
    }

    async fn last_look(&self) -> Result<Verdict> {
        let db = Process::new(&self.world, new_version()).db().await?;
        for order in InCents::query().fetch(&db).await? {
            let keys = order.recipient.iter().chain(&order.guarantor).chain([&order.customer]);
            let dangles = db.get_many::<Customer, _>(keys).await?.iter().any(Option::is_none);
            if order.price != EUROS * 100 || dangles {
                return Ok(Err(format!(
                    "{:?} costs {}; dangles: {dangles}",
                    order.key(),
                    order.price
                )));
            }
        }
        let customer = self.customer();
        db.put(&customer, Customer).await?;
        db.insert(order(&customer, 0)).await?;
        Customer::query().delete(&db).await?;
        let report = db.verify().await?;
        Ok(if report.is_clean() && report.entities == 0 {
            Ok(())
        } else {
            Err(format!("{report:?}"))
        })
    }
}

#[test]
fn a_large_cascade_that_is_cut_short_leaves_its_root_and_can_be_run_again() {
    super::run(0, async |world| {
        world.lock().is_reliable = true;
        let db = Process::new(&world, new_version()).db().await?;
        let customer = db.insert(Customer).await?.into_parts().0;
        let total = kinstore::limits::TRANSACTION_ENTITIES as u64 + 1;
        db.insert_many((0..total).map(|_| order(&customer, 0))).await?;

        let early = InCents::query().keys_only().limit(200).fetch(&db).await?.swap_remove(150);
        world.lock().trouble.latency = Duration::from_millis(1);
        let some_have_gone = async {
            while db.get(&early).await?.is_some() {
                sleep(Duration::from_millis(5)).await;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            biased;
            outcome = some_have_gone => outcome?,
            outcome = db.delete(&customer) => panic!("it was not cut short: {outcome:?}"),
        }
        world.lock().trouble.latency = Duration::ZERO;
        let db = Process::new(&world, new_version()).db().await?;
        assert!((1..total).contains(&InCents::query().count(&db).await?));
        assert!(db.get(&customer).await?.is_some());
        db.delete(&customer).await?;
        assert_eq!(db.verify().await?.entities, 0);
        Ok(())
    });
}
