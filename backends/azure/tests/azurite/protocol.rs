//! The races that the protocol exists for, each made to happen.

use kinstore::prelude::*;
use kinstore::{ErrorKind, Result};
use kinstore_azure_testkit::{Fault, Gate};

use crate::{Greeting, INDEXES, Site, authors, by};

/// Two processes on one store. Faults go to the first.
struct Pair {
    site: Site,
    db: Datastore,
    other: Datastore,
    other_site: Site,
}

impl Pair {
    async fn new() -> Self {
        let site = Site::new();
        let other_site = site.elsewhere();
        Self {
            db: site.open().await.unwrap(),
            other: other_site.open().await.unwrap(),
            site,
            other_site,
        }
    }

    /// Runs `write`, whose commits meet `faults` and are then held until `meanwhile` is done.
    async fn interrupt<T>(
        &self,
        faults: &[Fault],
        write: impl Future<Output = T>,
        meanwhile: impl Future,
    ) -> T {
        let gate = Gate::new();
        self.site.disturb_commits(faults.iter().cloned().chain([Fault::HoldRequest(gate.clone())]));
        let interruption = async {
            gate.reached().await;
            meanwhile.await;
            gate.open().await;
        };
        tokio::join!(write, interruption).0
    }

    async fn assert_authors(&self, expected: &[&str]) {
        assert_eq!(authors(&self.other).await, expected);
        assert!(self.other.verify().await.unwrap().is_clean());
    }
}

#[tokio::test]
async fn a_create_that_is_paused_and_vacuumed_is_still_indexed() {
    let pair = Pair::new().await;
    let vacuum = async { assert_eq!(pair.other.vacuum().await.unwrap(), 5) };
    pair.interrupt(&[], pair.db.insert(by("a")), vacuum).await.unwrap();
    pair.assert_authors(&["a"]).await;
}

#[tokio::test]
async fn an_insert_delivered_after_create_and_delete_brings_nothing_back() {
    let pair = Pair::new().await;
    let late = Gate::new();
    let key = Greeting::key(1);
    pair.site.disturb_commits([Fault::DeliverLate(late.clone())]);
    pair.db.insert_at(&key, by("a")).await.unwrap();
    pair.other.delete(&key).await.unwrap();
    pair.other.vacuum().await.unwrap();
    late.open().await;
    assert_eq!(pair.other.get(&key).await.unwrap(), None);
    pair.assert_authors(&[]).await;
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_succeeds_once() {
    let pair = Pair::new().await;
    let key = Greeting::key(1);
    pair.site.disturb_commits([Fault::DropReply]);
    let first = pair.db.insert_at(&key, by("applied")).await.unwrap();

    let late = Gate::new();
    let update = pair.db.update(Entity::new(key.clone(), first.version(), by("delayed")));
    let second =
        pair.interrupt(&[Fault::DeliverLate(late.clone())], update, late.open()).await.unwrap();
    assert_eq!(pair.other.get(&key).await.unwrap(), Some(second));
    pair.assert_authors(&["delayed"]).await;
}

#[tokio::test]
async fn a_write_that_was_overwritten_since_its_lost_reply_is_not_made_again() {
    let pair = Pair::new().await;
    let key = Greeting::key(1);
    for (rivals, expected) in [(7, Ok(())), (8, Err(ErrorKind::OutcomeUnknown))] {
        let overwrite = pair.other.put_many(vec![(key.clone(), by("rival")); rivals]);
        let outcome =
            pair.interrupt(&[Fault::DropReply], pair.db.put(&key, by("mine")), overwrite).await;
        assert_eq!(outcome.map(drop).map_err(|error| error.kind()), expected);
        pair.assert_authors(&["rival"]).await;
    }
}

#[tokio::test]
async fn throttling_is_waited_out() {
    let pair = Pair::new().await;
    pair.site.proxy.inject(vec![Fault::Throttle { retry_after: None }; 3]);
    pair.db.insert(by("a")).await.unwrap();
    pair.assert_authors(&["a"]).await;
}

#[tokio::test]
async fn a_writer_with_a_stale_catalogue_keeps_a_new_index_right() -> Result<()> {
    let pair = Pair::new().await;
    let late_site = pair.site.elsewhere();
    let wider =
        format!("{INDEXES}- {{kind: Greeting, properties: [{{name: author}}, {{name: date}}]}}");
    let [updater, creator] = [late_site.open().await?, late_site.open().await?];
    pair.db.put(&Greeting::key(1), by("b")).await?;

    // One create has written its index rows when the whole build happens; the others come after.
    let build = async { pair.other_site.open_with(&wider).await.unwrap() };
    pair.interrupt(&[], pair.db.insert_at(&Greeting::key(2), by("a")), build).await?;
    updater.modify(&Greeting::key(1), |greeting| greeting.author = Some("a".into())).await?;
    creator.insert_at(&Greeting::key(3), by("a")).await?;

    let db = pair.other_site.open_with(&wider).await?;
    let hers = Greeting::query().filter(Greeting::AUTHOR.eq("a")).order(Greeting::DATE.asc());
    assert_eq!(hers.keys_only().fetch(&db).await?, [1, 2, 3].map(Greeting::key));
    assert!(db.verify().await?.is_clean());
    Ok(())
}

#[tokio::test]
async fn a_writer_with_a_stale_catalogue_keeps_a_new_unique_constraint() -> Result<()> {
    #[derive(Model)]
    #[model(kind = "Greeting")]
    struct Signed {
        #[model(unique)]
        author: Option<String>,
    }

    let pair = Pair::new().await;
    let updated = Greeting::key(2);
    pair.db.put_many([(Greeting::key(1), by("a")), (updated.clone(), by("b"))]).await?;
    let backend = kinstore_suite::Site::connect(&pair.other_site).await?;
    let manifest = kinstore::Manifest::from_yaml("").model::<Signed>();
    let constrain = async { Datastore::open(backend, manifest, Default::default()).await.unwrap() };
    let created = pair.interrupt(&[], pair.db.insert(by("a")), constrain).await;
    assert_eq!(created.unwrap_err().kind(), ErrorKind::Duplicate);
    assert_eq!(pair.other.put(&updated, by("a")).await.unwrap_err().kind(), ErrorKind::Duplicate);
    pair.assert_authors(&["a", "b"]).await;
    Ok(())
}

#[tokio::test]
async fn a_process_that_dies_in_a_commit_needs_no_operator() -> Result<()> {
    let pair = Pair::new().await;
    let gate = Gate::new();
    let keys = [1, 2].map(Greeting::key);
    pair.db.put_many(keys.clone().map(|key| (key, by("old")))).await?;
    let rows = async || pair.other_site.raw_table().scan().all().await.unwrap().len();
    let before = rows().await;

    // It dies with one entity marked.
    pair.site.disturb_commits([Fault::HoldReply(gate.clone()), Fault::DropRequest]);
    let both =
        pair.db.transaction(async |tx| tx.put_many(keys.clone().map(|key| (key, by("new")))).await);
    tokio::select! {
        outcome = both => panic!("it ended: {outcome:?}"),
        () = gate.reached() => {}
    }
    pair.assert_authors(&["old", "old"]).await;
    pair.other.put_many(keys.map(|key| (key, by("old")))).await?;
    assert!(pair.other.vacuum().await? > 0);
    assert_eq!(rows().await, before);
    Ok(())
}
