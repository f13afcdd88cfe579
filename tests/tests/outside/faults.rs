//! The real engines, with their system calls failed one at a time.

use std::path::{Path, PathBuf};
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
    let library = build_fault_library(is_full);
    for scheme in Place::for_each_engine().map(|place| place.scheme) {
        for entries_before in [0, 6] {
            fail_each_call(&library, is_full, scheme, entries_before).await;
        }
    }
}

/// Compiles `faults.c`. The two tests run at once, so each has a copy of its own.
fn build_fault_library(is_full: bool) -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{is_full}.so"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/faults.c");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-Wall", "-Werror", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-ldl", "-o"])
        .arg(&library);
    assert!(compiler.status().unwrap().success());
    library
}

/// Runs the `writer` program with its first call failing, then with its second, and so on until a
/// run ends before it meets the fault.
async fn fail_each_call(library: &Path, is_full: bool, scheme: &'static str, entries_before: i64) {
    let mut unknown_outcomes = 0;
    for at in 1.. {
        let mut place = Place::new(scheme);
        if entries_before > 0 {
            place = place.with_entries(entries_before).await;
        }
        let mut writer = Command::new(env!("CARGO_BIN_EXE_writer"));
        writer
            .args([&place.url(), "1", "3"])
            .env("LD_PRELOAD", library)
            .env("FAULT_AT", at.to_string())
            .env("FAULT_PATH", place.folder.path().canonicalize().unwrap());
        if is_full {
            writer.env("FAULT_FULL", "1");
        }
        let ran = writer.output().unwrap();
        let output = String::from_utf8(ran.stdout).unwrap();
        let stderr = String::from_utf8_lossy(&ran.stderr);
        let context = format!("{scheme}, call {at}:\n{output}{stderr}");
        assert!(matches!(ran.status.code(), Some(0 | 1)), "{context}");
        assert!(!context.contains("panicked"), "{context}");
        assert!(!acknowledges_a_failed_commit(&output, scheme), "{context}");

        let db = open(&place.url()).await.unwrap_or_else(|error| panic!("{context}{error:?}"));
        let least = entries_before.max(acknowledged(&output, 1));
        let unknown = output.matches("OutcomeUnknown").count();
        let most = least + unknown as i64;
        let stored = audit(&db, 1).await.unwrap().expect("a commit is partial");
        assert!((least..=most).contains(&stored), "{context}{stored} are stored");
        assert!(db.verify().await.unwrap().is_clean(), "{context}");
        unknown_outcomes += unknown;
        if !output.contains("fault") {
            println!("{scheme}, {entries_before} entries before: {} calls failed in turn", at - 1);
            break;
        }
    }
    assert!(unknown_outcomes >= 3, "{scheme}: the commits' own calls were never reached");
}

/// Whether a commit was acknowledged although a write or a sync of its own file failed. RocksDB's
/// other files are written in the background, so their faults do not count.
fn acknowledges_a_failed_commit(output: &str, scheme: &str) -> bool {
    let own_file = if scheme == "redb" { " /store" } else { ".log" };
    let is_own_fault =
        |line: &str| line.ends_with(own_file) && (line.contains("write") || line.contains("sync"));
    let mut acknowledged = output.split("begin\n").filter_map(|commit| commit.split_once("done"));
    acknowledged.any(|(during, _)| during.lines().any(is_own_fault))
}
