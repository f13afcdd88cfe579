//! What an error says has been written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use kinstore::ErrorKind::{
    AlreadyExists, Duplicate, Incomplete, Invalid, MissingIndex, Unavailable,
};
use kinstore::prelude::*;
use kinstore::{AnyKey, Error, Result};
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Deadline, Mutation, Stored, View,
};

use crate::fleet::only;
use crate::models::*;
use crate::site::*;

#[derive(Model, Clone)]
#[model(parent = Book)]
struct Seat {
    #[model(unique)]
    label: i64,
    #[model(indexed = false)]
    note: String,
}

fn seat(id: i64, label: i64) -> (Key<Seat>, Seat) {
    (Book::key(1).child(id), Seat { label, note: String::new() })
}

pub async fn a_refused_batch_leaves_a_transaction_as_it_was(site: &dyn Site) -> Outcome {
    let db = open_with(site, only::<Seat>(""), settings()).await?;
    db.put_many([seat(1, 1)]).await?;
    let large = |id| (seat(id, id).0, Seat { label: id, note: "x".repeat(900_000) });
    let body = async |tx: &Transaction| {
        tx.put_many([seat(2, 2)]).await?;
        assert_fails(tx.put_many([seat(3, 3), seat(4, 1), seat(5, 5)]).await, Duplicate, &[]);
        assert_fails(tx.put_many([seat(2, 7), seat(4, 7)]).await, Duplicate, &[]);
        assert_fails(tx.insert_many_at([seat(3, 3), seat(1, 9)]).await, AlreadyExists, &[]);
        assert_fails(tx.put_many((10..22).map(large)).await, Invalid, &["split it"]);
        tx.put_many([seat(6, 3)]).await
    };
    db.transaction(body).await?;
    let seats = Seat::query().fetch(&db).await?;
    assert!(seats.iter().map(|seat| (id(seat.key()), seat.label)).eq([(1, 1), (2, 2), (6, 3)]));
    assert_clean(&db).await
}

/// A backend that serves `left` more writes and transactions, and then fails them.
#[derive(Debug)]
struct Failing {
    backend: Arc<dyn Backend>,
    left: AtomicUsize,
}

impl Failing {
    fn spend(&self) -> Result<()> {
        match self.left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::new(Unavailable, "it is down")),
        }
    }
}

#[async_trait]
impl Backend for Failing {
    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.backend.catalogue()
    }

    /// It claims to be shared, since a shared store splits a batch into smaller chunks.
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.backend.capabilities();
        capabilities.is_shared = true;
        capabilities
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.backend.replace_catalogue(next).await
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.backend.get(key).await
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.backend.view().await
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        match self.spend() {
            Ok(()) => self.backend.write(mutations, deadline).await,
            Err(error) => vec![Err(error); mutations.len()],
        }
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        self.spend()?;
        self.backend.begin(contended).await
    }
}

pub async fn a_batch_that_stops_part_way_says_what_it_wrote(site: &dyn Site) -> Outcome {
    let backend = Arc::new(Failing { backend: site.connect().await?, left: 0.into() });
    let db =
        Datastore::open(backend.clone(), only::<Seat>("").model::<Counter>(), settings()).await?;
    let book = Book::key(1);
    let counters = || db.insert_many_under(&book, (0..1_010).map(|value| Counter { value }));
    assert!(assert_fails(counters().await, Unavailable, &["it is down"]).written().is_empty());

    backend.left.store(1, SeqCst);
    let error = assert_fails(counters().await, Incomplete, &["1000 of 1010"]);
    assert!(format!("{error:?}").contains("it is down"));
    assert!(error.in_doubt().is_empty());
    let mut stored = Counter::query().ancestor(&book).fetch(&db).await?;
    stored.sort_by_key(|counter| counter.value);
    // Each counter's value is its position in the batch.
    let written = stored.iter().map(|it| (it.value as usize, it.key().as_any().clone()));
    assert_eq!(Vec::from_iter(written), error.written());

    backend.left.store(1, SeqCst);
    assert_fails(db.delete_tree(&book).await, Incomplete, &["deleting 500 entities"]);

    // A kind with a rule is written in transactions.
    backend.left.store(1, SeqCst);
    let error = assert_fails(
        db.put_many((1..=110).map(|id| seat(id, id))).await,
        Incomplete,
        &["100 of 110"],
    );
    assert_eq!(error.written().len() as u64, Seat::query().ancestor(&book).count(&db).await?);
    Ok(())
}

pub async fn a_read_only_handle_changes_nothing(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.development = true;
    let db = open_with(site, only::<Item>(""), settings).await?;
    stock(&db, [priced(1)]).await?;
    let reader = db.read_only();
    let indexes = reader.indexes().await?;

    let sorted = Item::query().filter(Item::SHELF.eq("")).order(Item::PRICE.desc()).dynamic();
    assert_fails(sorted.count(&reader).await, MissingIndex, &[]);
    assert_fails(reader.namespace("")?.delete(Item::key(1)).await, Invalid, &["read-only"]);
    assert_fails(
        reader.modify(&Item::key(1), |item| item.price = 2).await,
        Invalid,
        &["read-only"],
    );
    assert_fails(reader.remove_property("Product", "gone").await, Invalid, &["read-only"]);
    assert_eq!(reader.indexes().await?, indexes);
    assert_eq!(reader.get(&Item::key(1)).await?.unwrap().price, 1);
    assert_clean(&reader).await
}
