//! Writes that a crash interrupted before they were acknowledged.

use kinstore_tests::{append, audit, open};

use super::{BLOCK, HEADER, Image, Run, SECTOR, fragments};

/// What a crash could leave of a file, if its bytes from `synced` on were being written.
fn tears(file: &[u8], synced: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut tears = Vec::new();
    for fragment in fragments(file) {
        if fragment.start < synced {
            continue;
        }
        let payload_start = fragment.start + HEADER;
        let in_header = random.usize(fragment.start + 1..payload_start);
        let in_payload = random.usize(payload_start..fragment.end - 4);
        for cut in [fragment.start, in_header, in_payload] {
            // The file ends there, has its full length, or was allocated ahead.
            for length in [cut, file.len(), file.len() + 2 * BLOCK] {
                let mut torn = file[..cut].to_vec();
                torn.resize(length, 0);
                tears.push(torn);
            }
        }
    }
    let sectors = synced / SECTOR..file.len().div_ceil(SECTOR);
    let mut losses = vec![vec![sectors.start], vec![sectors.end - 1]];
    for _ in 0..sectors.len().min(8) {
        let count = random.usize(1..=sectors.len());
        losses.push(random.choose_multiple(sectors.clone(), count));
    }
    for lost_sectors in losses {
        let mut torn = file.to_vec();
        for sector in lost_sectors {
            let start = (sector * SECTOR).max(synced);
            let end = ((sector + 1) * SECTOR).min(file.len());
            torn[start..end].fill(0);
        }
        tears.push(torn);
    }
    tears
}

#[tokio::test]
async fn a_torn_commit_is_dropped() {
    // The last record is in one fragment, and then in two.
    for total in [4, 14] {
        let run = Run::first(total).await;
        let name = run.crashed.name(".log");
        let synced = *run.starts.last().unwrap();
        for (number, torn) in tears(&run.crashed.0[&name], synced).iter().enumerate() {
            let entries = run.crashed.with(&name, torn).open().await;
            assert_eq!(entries, Ok(total as i64 - 1), "tear {number}");
        }
    }
}

#[tokio::test]
async fn a_torn_manifest_edit_loses_nothing() {
    let run = Run::first(6).await;
    let name = run.closed.name("MANIFEST");
    // While closing writes its edits, the old log is still there beside the tables that replace it.
    let mut closing = run.crashed.clone();
    closing.0.extend(run.closed.0.clone());
    let synced = run.crashed.0[&name].len();
    for (number, torn) in tears(&run.closed.0[&name], synced).iter().enumerate() {
        assert_eq!(closing.with(&name, torn).open().await, Ok(6), "tear {number}");
    }
}

#[tokio::test]
async fn a_store_takes_commits_after_a_tear() {
    let run = Run::first(6).await;
    let name = run.crashed.name(".log");
    let mut torn = run.crashed.0[&name].clone();
    torn[run.starts[5] + 2 * HEADER..].fill(0);
    let place = run.crashed.with(&name, &torn).write();
    let db = open(&place.url()).await.unwrap();
    assert_eq!(audit(&db, 1).await.unwrap(), Some(5));
    append(&db, 1).await.unwrap();
    assert_eq!(Image::of(&place).open().await, Ok(6));
}

#[tokio::test]
async fn a_torn_manifest_is_left_as_it_is_if_the_log_is_refused() {
    let image = Run::first(6).await.crashed;
    let manifest = image.name("MANIFEST");
    let log = image.name(".log");
    let mut torn = image.0[&manifest].clone();
    torn.extend([0; 100]);
    let mut damaged = image.0[&log].clone();
    damaged[0] ^= 1;
    image.with(&manifest, &torn).with(&log, &damaged).assert_refused(&log).await;
}
