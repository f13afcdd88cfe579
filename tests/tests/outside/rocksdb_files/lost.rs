//! Files that are gone, or have lost whole records.

use kinstore_tests::open;

use super::{HEADER, Image, Run, fragments};
use crate::Place;

#[tokio::test]
async fn a_missing_file_is_refused() {
    let run = Run::first(6).await;
    let reopened = Run::adding(&run.closed.write(), 0).await;
    for image in [run.crashed, run.closed, reopened.closed] {
        let mut names = vec![image.name("CURRENT"), image.name("MANIFEST")];
        names.extend(image.0.keys().filter(|name| name.ends_with(".sst")).cloned());
        for name in names {
            image.without(&name).assert_refused(&format!("{name} is missing")).await;
        }
        image.without(&image.name(".log")).assert_refused(".log is missing").await;
    }
}

#[tokio::test]
async fn an_empty_file_with_the_name_in_the_error_stands_in_for_a_missing_log() {
    let crashed = Run::second().await.crashed;
    let image = crashed.without(&crashed.name(".log"));
    let message = image.open().await.unwrap_err();
    let name = message.split(' ').find(|word| word.ends_with(".log")).unwrap();
    assert_eq!(image.with(name, &[]).open().await, Ok(3));
}

#[tokio::test]
async fn a_shortened_table_is_refused() {
    let image = Run::first(3).await.closed;
    let (name, bytes) = image.0.iter().find(|(name, _)| name.ends_with(".sst")).unwrap();
    image.with(name, &bytes[..bytes.len() - 1]).assert_refused(name).await;
}

#[tokio::test]
async fn a_shortened_manifest_is_refused_unless_nothing_is_lost() {
    let first = Run::first(3).await;
    let second = Run::second().await;
    // This manifest starts with the edits that recovered the log.
    let after_crash = Run::adding(&first.crashed.write(), 0).await;
    let images = [
        (first.crashed, 3),
        (first.closed, 3),
        (second.crashed, 5),
        (second.closed, 5),
        (after_crash.closed, 3),
    ];
    for (image, total) in images {
        let name = image.name("MANIFEST");
        let file = &image.0[&name];
        for fragment in fragments(file) {
            for cut in [fragment.start, fragment.start + HEADER] {
                match image.with(&name, &file[..cut]).open().await {
                    Ok(entries) => assert_eq!(entries, total, "{name}, cut at {cut}"),
                    Err(message) => assert!(message.contains(&name), "{message}"),
                }
            }
        }
    }
}

#[tokio::test]
async fn commits_lost_from_any_log_but_the_newest_are_noticed() {
    // One log is split in three, as if RocksDB had started new ones and not yet flushed the old.
    let run = Run::first(3).await;
    let oldest = run.crashed.name(".log");
    let file = &run.crashed.0[&oldest];
    let logs = [
        (oldest.as_str(), &file[..run.starts[1]]),
        ("000100.log", &file[run.starts[1]..run.starts[2]]),
        ("000101.log", &file[run.starts[2]..]),
    ];
    let mut image = run.crashed.clone();
    for (name, bytes) in logs {
        image = image.with(name, bytes);
    }
    assert_eq!(image.open().await, Ok(3));

    for (name, bytes) in &logs[..2] {
        image.without(name).assert_refused(".log").await;
        for cut in [0, bytes.len() / 2] {
            image.with(name, &bytes[..cut]).assert_refused("commits are lost before").await;
        }
    }
    // A failed write tears a log, and closing then starts an empty one.
    let (name, bytes) = logs[2];
    let torn = image.with(name, &bytes[..bytes.len() / 2]).with("000102.log", &[]);
    assert_eq!(torn.open().await, Ok(2));
}

#[tokio::test]
async fn a_commit_that_only_one_column_family_still_has_is_noticed() {
    let run = Run::first(6).await;
    let manifest = run.closed.name("MANIFEST");
    let log = run.crashed.name(".log");
    // A crash during closing: the first family's table is in the manifest, and the second's is not.
    let file = &run.closed.0[&manifest];
    let synced = run.crashed.0[&manifest].len();
    let first_edit = fragments(file).into_iter().find(|edit| edit.start == synced).unwrap();
    let mut image = run.crashed.clone();
    image.0.extend(run.closed.with(&manifest, &file[..first_edit.end]).0);
    assert_eq!(image.open().await, Ok(6));

    for cut in [0].iter().chain(&run.starts) {
        image.with(&log, &image.0[&log][..*cut]).assert_refused(&log).await;
    }
    let newest = run.closed.name(".log");
    image.without(&newest).assert_refused(&format!("{newest} is missing")).await;
}

#[tokio::test]
async fn a_backup_opens_again_and_again_without_a_commit() {
    let place = Place::new("rocksdb").with_entries(3).await;
    let backup = Place::new("rocksdb");
    open(&place.url()).await.unwrap().backup(backup.path()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(Image::of(&backup).open().await, Ok(3));
        open(&backup.url()).await.unwrap().close().await.unwrap();
    }
}
