//! Long work over large entities asks the backend for only a few at a time.

use std::sync::Arc;

use futures_util::TryStreamExt;
use kinstore::ErrorKind::{AlreadyExists, Duplicate};
use kinstore::IndexState::Ready;
use kinstore::prelude::*;
use kinstore::{Clock, Manifest, Options, Result};
use kinstore_core::backend::BATCH_BYTES;

use crate::fleet::{Fleet, only};
use crate::metered::Meter;
use crate::site::*;

const BODY_BYTES: usize = 900_000;
/// The largest batch, and the one entity by which it may go over.
const MOST_BYTES: usize = 4 * BATCH_BYTES + kinstore::limits::ENTITY_BYTES;
/// Small entities come first, so that no batch can be sized by those before it.
const SMALL: i64 = 3;
const ALL: i64 = SMALL + 10;

#[derive(Model)]
struct Doc {
    number: i64,
    #[model(expires)]
    until: Timestamp,
    spare: i64,
    #[model(indexed = false)]
    body: Vec<u8>,
}

/// It lacks the body, so its writes are small and what they replace is large.
#[derive(Model)]
#[model(kind = "Doc")]
struct Numbered {
    #[model(unique)]
    number: i64,
    #[model(expires)]
    until: Timestamp,
}

#[derive(Model)]
#[model(kind = "Doc")]
struct Named {
    number: String,
}

struct Bench<'a> {
    fleet: Fleet<'a>,
    meter: Arc<Meter>,
    clock: Clock,
}

impl<'a> Bench<'a> {
    /// A store of documents that expire at the first second.
    async fn new(site: &'a dyn Site) -> Result<Self> {
        let clock = Clock::stopped_at(second(0));
        let bench = Self { fleet: Fleet::new(site).await?, meter: Arc::default(), clock };
        let db = bench.open(only::<Doc>("")).await?;
        for number in 1..=ALL {
            let body = vec![7; if number <= SMALL { 1 } else { BODY_BYTES }];
            db.put(&Doc::key(number), Doc { number, until: second(1), spare: 0, body }).await?;
        }
        bench.meter.take_most_bytes();
        Ok(bench)
    }

    async fn open(&self, manifest: Manifest) -> Result<Datastore> {
        let mut settings = settings();
        settings.clock = self.clock.clone();
        Datastore::open(self.meter.around(self.fleet.connect().await?), manifest, settings).await
    }

    #[track_caller]
    fn assert_bounded(&self, work: &str) {
        let bytes = self.meter.take_most_bytes();
        assert!(bytes <= MOST_BYTES, "one call of {work} returned {bytes} bytes");
    }
}

pub async fn passes_over_large_entities_read_a_few_at_a_time(site: &dyn Site) -> Outcome {
    let bench = Bench::new(site).await?;
    let db =
        bench.open(only::<Doc>("{kind: Doc, properties: [{name: spare}, {name: number}]}")).await?;
    bench.assert_bounded("an index build");
    assert!(db.indexes().await?.iter().any(|index| !index.built_in && index.state == Ready));

    let db = bench.open(only::<Numbered>("")).await?;
    bench.assert_bounded("a unique constraint's build");
    db.remove_property("Doc", "spare").await?;
    bench.assert_bounded("a removal");
    let report = db.verify().await?;
    assert_eq!((report.faults, report.unique_values), (0, ALL as u64));
    bench.assert_bounded("verify");
    assert_eq!(db.export().try_fold(0, async |count, _| Ok(count + 1)).await?, ALL);
    bench.assert_bounded("an export");
    assert_eq!(Options::new().copy(&db, "memory:").await?, ALL as u64);
    bench.assert_bounded("a copy");

    bench.clock.set(second(1));
    assert_eq!(db.sweep().await?, ALL as u64);
    bench.assert_bounded("a sweep");
    Ok(())
}

pub async fn a_rewrite_of_large_entities_reads_a_few_at_a_time(site: &dyn Site) -> Outcome {
    let bench = Bench::new(site).await?;
    let rewrite = |old: Entity<Doc>| Ok(Named { number: old.number.to_string() });
    let db = bench.open(only::<Named>("").rewrite(rewrite)).await?;
    bench.assert_bounded("a rewrite");
    assert_eq!(db.get(&Named::key(ALL)).await?.unwrap().number, ALL.to_string());
    Ok(())
}

pub async fn writes_over_large_entities_read_a_few_at_a_time(site: &dyn Site) -> Outcome {
    let bench = Bench::new(site).await?;
    let db = bench.open(only::<Numbered>("")).await?;
    let numbered = |number| Numbered { number, until: second(1) };

    // Only the last is refused, long after the first transaction's worth.
    let clashing = (1..=ALL).map(|id| (Numbered::key(id), numbered(100 + id.min(ALL - 1))));
    assert_fails(db.put_many(clashing).await, Duplicate, &[]);
    assert_eq!(db.get(&Numbered::key(1)).await?.unwrap().number, 1);
    assert_fails(db.insert_at(&Numbered::key(ALL), numbered(0)).await, AlreadyExists, &[]);
    bench.assert_bounded("a dry run");

    // Each value's owner is read, to see whether it has expired.
    assert_fails(db.insert_many((1..=ALL).rev().map(numbered)).await, Duplicate, &[]);
    bench.assert_bounded("a rule");

    db.delete_many((1..=ALL).map(Numbered::key)).await?;
    bench.assert_bounded("delete_many");
    let report = db.verify().await?;
    assert_eq!((report.faults, report.entities, report.unique_values), (0, 0, 0));
    Ok(())
}
