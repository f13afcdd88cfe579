//! Bytes that changed after they were synced.

use std::io::Write;

use kinstore::ErrorKind;
use kinstore_tests::open;

use super::{BLOCK, HEADER, Image, Run, SECTOR, fragments};
use crate::Place;

/// Flips each bit of each header in turn, and 16 random bits of each payload.
async fn assert_each_flip_is_refused(image: &Image, name: &str) {
    let place = image.write();
    let mut random = fastrand::Rng::with_seed(1);
    let mut damaged = image.clone();
    let file = &image.0[name];
    let mut flips = 0;
    for fragment in fragments(file) {
        let payload_start = fragment.start + HEADER;
        let mut bits = Vec::from_iter(fragment.start * 8..payload_start * 8);
        bits.extend(random.choose_multiple(payload_start * 8..fragment.end * 8, 16));
        for bit in bits {
            let mut bytes = file.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            overwrite(&place, name, &bytes);
            damaged.0.insert(name.to_owned(), bytes);

            let error = open(&place.url()).await.expect_err(&format!("{name}, bit {bit}"));
            let expected = format!("{name} is damaged at byte {}:", fragment.start);
            assert_eq!(error.kind(), ErrorKind::Corrupt, "bit {bit}: {error:?}");
            assert!(error.to_string().contains(&expected), "bit {bit}: {error:?}");
            assert!(Image::of(&place) == damaged, "{name}, bit {bit}: the files were changed");
            flips += 1;
        }
    }
    println!("{name}: {flips} flips");
}

/// Writes in place, because truncating a file makes some file systems sync it.
fn overwrite(place: &Place, name: &str, bytes: &[u8]) {
    let mut file = std::fs::File::options().write(true).open(place.path().join(name)).unwrap();
    file.write_all(bytes).unwrap();
}

#[tokio::test]
async fn every_header_bit_of_the_manifest_is_checked() {
    let image = Run::second().await.closed;
    assert_eq!(image.open().await, Ok(5));
    assert_each_flip_is_refused(&image, &image.name("MANIFEST")).await;
}

#[tokio::test]
async fn every_header_bit_of_the_log_is_checked() {
    // The last record is in one fragment, and then in two.
    for total in [6, 14] {
        let run = Run::first(total).await;
        let name = run.crashed.name(".log");
        assert_eq!(run.crashed.0[&name].len() > BLOCK, total == 14);
        assert_eq!(run.crashed.open().await, Ok(total as i64));
        assert_each_flip_is_refused(&run.crashed, &name).await;
    }
}

#[tokio::test]
async fn every_bit_of_current_is_checked() {
    let image = Run::first(3).await.closed;
    for bit in 0..image.0["CURRENT"].len() * 8 {
        let mut bytes = image.0["CURRENT"].clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        image.with("CURRENT", &bytes).assert_refused("CURRENT is damaged").await;
    }
}

#[tokio::test]
async fn a_zeroed_sector_before_the_last_record_is_refused() {
    let run = Run::first(14).await;
    let name = run.crashed.name(".log");
    let last_record = *run.starts.last().unwrap();
    for sector in 0..last_record / SECTOR {
        let mut bytes = run.crashed.0[&name].clone();
        bytes[sector * SECTOR..][..SECTOR].fill(0);
        run.crashed.with(&name, &bytes).assert_refused(&format!("{name} is damaged at")).await;
    }
}

#[tokio::test]
async fn random_bytes_in_any_record_are_refused() {
    let run = Run::first(14).await;
    let name = run.crashed.name(".log");
    let mut random = fastrand::Rng::with_seed(1);
    for fragment in fragments(&run.crashed.0[&name]) {
        for start in [fragment.start, fragment.start + HEADER, fragment.end - 8] {
            let mut bytes = run.crashed.0[&name].clone();
            bytes[start..start + 8].fill_with(|| random.u8(1..));
            let expected = format!("{name} is damaged at byte {}:", fragment.start);
            run.crashed.with(&name, &bytes).assert_refused(&expected).await;
        }
    }
}

#[tokio::test]
async fn a_log_that_is_cut_where_the_error_says_opens_with_the_commits_before() {
    let run = Run::first(6).await;
    let name = run.crashed.name(".log");
    let offset = run.starts[1];
    let mut bytes = run.crashed.0[&name].clone();
    bytes[offset] ^= 1;
    run.crashed.with(&name, &bytes).assert_refused(&format!("at byte {offset}:")).await;
    assert_eq!(run.crashed.with(&name, &bytes[..offset]).open().await, Ok(1));
}

#[tokio::test]
async fn damage_to_an_obsolete_log_or_manifest_is_ignored() {
    let first = Run::first(3).await;
    let mut image = Run::adding(&first.closed.write(), 2).await.closed;
    for name in [first.crashed.name(".log"), first.crashed.name("MANIFEST")] {
        let mut bytes = first.crashed.0[&name].clone();
        let second = fragments(&bytes)[1].start;
        bytes[second + HEADER - 1] ^= 4;
        assert!(image.0.insert(name, bytes).is_none());
    }
    assert_eq!(image.open().await, Ok(5));
}
