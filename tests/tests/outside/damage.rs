//! Stores whose files were changed while they were closed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kinstore::prelude::*;
use kinstore::{ErrorKind, Options};
use kinstore_tests::{Entry, Tally, Writer, audit, open};

use crate::Place;

#[tokio::test]
async fn a_damaged_entity_is_an_error_that_names_its_key() {
    let place = Place::new("redb").with_entries(3).await;
    let mut bytes = std::fs::read(place.path()).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"entry 2;") {
            bytes[at] = b'E';
        }
    }
    std::fs::write(place.path(), bytes).unwrap();

    let key = Writer::key(1).child::<Entry>(2);
    let refused = open(&place.url()).await.unwrap_err();
    assert_eq!((refused.kind(), refused.key()), (ErrorKind::Corrupt, Some(key.as_any())));

    let db = Options::new()
        .check_file(false)
        .open(place.url(), kinstore::manifest!(Tally, Entry, Writer))
        .await
        .unwrap();
    let newest =
        Entry::query().ancestor(&Writer::key(1)).order(Entry::NUMBER.desc()).fetch(&db).await;
    for error in
        [db.get(&key).await.unwrap_err(), newest.unwrap_err(), db.verify().await.unwrap_err()]
    {
        assert_eq!((error.kind(), error.key()), (ErrorKind::Corrupt, Some(key.as_any())));
    }
    assert_eq!(
        *db.get(&Writer::key(1).child::<Entry>(3)).await.unwrap().unwrap(),
        Entry::numbered(3)
    );
}

/// The file and offset of each byte that a store may read. Most of a new file is zeros that nothing
/// reads, and RocksDB never reads its settings back.
fn spots_to_damage(files: &BTreeMap<PathBuf, Vec<u8>>) -> Vec<(&PathBuf, usize)> {
    let mut spots = Vec::new();
    for (path, bytes) in files {
        if !path.to_string_lossy().contains("OPTIONS") {
            let offsets = (0..bytes.len()).filter(|at| bytes[*at] != 0);
            spots.extend(offsets.map(|at| (path, at)));
        }
    }
    spots
}

#[tokio::test]
async fn no_damaged_byte_gives_a_wrong_answer() {
    for place in Place::for_each_engine() {
        let place = place.with_entries(6).await;
        let files = place.files();
        let spots = spots_to_damage(&files);
        let mut random = fastrand::Rng::with_seed(1);
        let mut errors = 0;
        for _ in 0..200 {
            let (damaged, at) = spots[random.usize(..spots.len())];
            for path in place.files().keys() {
                std::fs::remove_file(path).unwrap();
            }
            for (path, bytes) in &files {
                let mut bytes = bytes.clone();
                if path == damaged {
                    bytes[at] ^= 1 << random.u8(..8);
                }
                std::fs::write(path, bytes).unwrap();
            }
            let read = async {
                let db = open(&place.url()).await?;
                let answer = audit(&db, 1).await?;
                let report = db.verify().await?;
                // An index that cannot be read is a fault of the report, and an error to a query.
                // Any other fault is damage that a query would not have noticed.
                let is_unreadable =
                    |it: &kinstore::Error| it.to_string().ends_with("files are damaged");
                Ok::<_, kinstore::Error>((answer, report.examples.iter().all(is_unreadable)))
            };
            match read.await {
                Ok(found) => assert_eq!(found, (Some(6), true), "{}, byte {at}", damaged.display()),
                Err(_) => errors += 1,
            }
        }
        assert!(errors > 10, "{}: the damage was hardly ever read", place.scheme);
    }
}

#[cfg(feature = "rocksdb")]
#[tokio::test]
async fn a_manifest_record_of_a_recycled_type_is_an_error_and_no_endless_loop() {
    let place = Place::new("rocksdb").with_entries(1).await;
    let mut files = place.files().into_iter();
    let (path, mut bytes) = files.find(|it| it.0.to_string_lossy().contains("MANIFEST")).unwrap();
    // A record's header is 4 bytes of checksum, 2 of length and 1 of type.
    let second = 7 + usize::from(u16::from_le_bytes([bytes[4], bytes[5]]));
    bytes[second + 6] ^= 4;
    std::fs::write(path, bytes).unwrap();
    assert_eq!(open(&place.url()).await.unwrap_err().kind(), ErrorKind::Corrupt);
}

#[tokio::test]
async fn lost_and_orphaned_unique_values_are_repaired() -> kinstore::Result<()> {
    #[derive(Model)]
    struct Seat {
        #[model(unique, indexed = false)]
        label: String,
    }

    let place = Place::new("redb");
    let seat = |label: &str| Seat { label: label.into() };
    let open = || kinstore::open(place.url(), kinstore::manifest!(Seat));
    open().await?.put_many([(Seat::key(1), seat("first")), (Seat::key(2), seat("second"))]).await?;
    let file = redb::Database::open(place.path()).unwrap();
    let write = file.begin_write().unwrap();
    let mut number = 0;
    // After the store's own two rows come the seats, and then their markers.
    // This drops the first seat, and the second seat's marker.
    let is_kept = |_: &[u8], _: &[u8]| {
        number += 1;
        number != 3 && number != 6
    };
    let rows = redb::TableDefinition::<&[u8], &[u8]>::new("kinstore");
    write.open_table(rows).unwrap().retain(is_kept).unwrap();
    write.commit().unwrap();
    drop(file);

    let db = open().await?;
    let faults: Vec<_> = db.repair().await?.examples.iter().map(ToString::to_string).collect();
    let expected = [
        "KEY('Seat', 2): the unique `label` does not have this entity's value reserved for it",
        "KEY('Seat', 1): the unique `label` has a value reserved for this entity, which does not have it",
    ];
    assert_eq!(faults, expected);
    assert!(db.verify().await?.is_clean());
    db.insert(seat("first")).await?;
    assert_eq!(
        db.insert(seat("second")).await.err().map(|it| it.kind()),
        Some(ErrorKind::Duplicate)
    );
    Ok(())
}
