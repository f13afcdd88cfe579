//! The real engines, with their system calls failed one at a time.

use std::path::Path;
use std::process::Command;

use kinstore_tests::{audit, open};

use crate::{Place, acknowledged};

#[tokio::test]
async fn failing_each_storage_call_loses_nothing() {
    fail_in_turn(false).await;
}

#[tokio::test]
async fn a_full_disk_loses_nothing() {
    fail_in_turn(true).await;
}

async fn fail_in_turn(is_full: bool) {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{is_full}.so"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/faults.c");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-Wall", "-Werror", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-ldl", "-o"])
        .arg(&library);
    assert!(compiler.status().unwrap().success());

    for (scheme, before) in
        Place::for_each_engine().flat_map(|place| [(place.scheme, 0), (place.scheme, 6)])
    {
        let mut unknown_outcomes = 0;
        for at in 1.. {
            let place = Place::new(scheme);
            let place = if before > 0 { place.with_entries(before).await } else { place };
            let mut writer = Command::new(env!("CARGO_BIN_EXE_writer"));
            writer
                .args([&place.url(), "1", "3"])
                .env("LD_PRELOAD", &library)
                .env("FAULT_AT", at.to_string());
            writer.env("FAULT_PATH", place.folder.path().canonicalize().unwrap());
            let ran = writer.envs(is_full.then_some(("FAULT_FULL", "1"))).output().unwrap();
            let output = String::from_utf8(ran.stdout).unwrap();
            let context =
                format!("{scheme}, call {at}:\n{output}{}", String::from_utf8_lossy(&ran.stderr));
            assert!(
                matches!(ran.status.code(), Some(0 | 1)) && !context.contains("panicked"),
                "{context}"
            );

            // A commit is never acknowledged if a write or a sync of its own file failed. RocksDB's
            // other files are written in the background.
            let is_own =
                |fault: &str| fault.ends_with(if scheme == "redb" { " /store" } else { ".log" });
            for (during, _) in
                output.split("begin\n").filter_map(|commit| commit.split_once("done"))
            {
                let mut faults = during.lines().filter(|line| is_own(line));
                assert!(!faults.any(|it| it.contains("write") || it.contains("sync")), "{context}");
            }
            let db = open(&place.url()).await.unwrap_or_else(|error| panic!("{context}{error:?}"));
            let (least, unknown) =
                (before.max(acknowledged(&output, 1)), output.matches("OutcomeUnknown").count());
            let stored = audit(&db, 1).await.unwrap().expect("a commit is partial");
            assert!(
                (least..=least + unknown as i64).contains(&stored),
                "{context}{stored} are stored"
            );
            assert!(db.verify().await.unwrap().is_clean(), "{context}");
            unknown_outcomes += unknown;
            if !output.contains("fault") {
                println!("{scheme}, {before} entries before: {} calls failed in turn", at - 1);
                break;
            }
        }
        assert!(unknown_outcomes >= 3, "{scheme}: the commits' own calls were never reached");
    }
}
