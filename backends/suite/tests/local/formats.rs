//! Stores that a released version wrote. Every later version must open them.

use std::fs::File;
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use kinstore_core::backend::Catalogue;
use kinstore_suite::{fixture, run};
use tempfile::TempDir;

use crate::Local;

fn assert_opens(format: u32, engine: &str, site: fn(TempDir) -> Local) {
    let name = format!("{format}-{engine}.tar.gz");
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(name);
    if fixture::is_to_be_written(&archive) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().to_owned();
        let site = site(folder);
        run(&site, async |site| fixture::fill(site, format).await);
        pack(&path, &archive).unwrap();
    }
    let folder = TempDir::new().unwrap();
    tar::Archive::new(GzDecoder::new(File::open(archive).unwrap())).unpack(&folder).unwrap();
    run(&site(folder), async |site| fixture::check(site, format).await);
}

fn pack(folder: &Path, archive: &Path) -> std::io::Result<()> {
    let mut builder =
        tar::Builder::new(GzEncoder::new(File::create(archive)?, Compression::best()));
    builder.mode(tar::HeaderMode::Deterministic);
    for file in folder.read_dir()? {
        let file = file?;
        if !file.file_name().to_string_lossy().starts_with("LOG") {
            builder.append_path_with_name(file.path(), file.file_name())?;
        }
    }
    builder.into_inner()?.finish().map(drop)
}

#[test]
fn every_format_opens_on_redb() {
    for format in 1..=Catalogue::LATEST_FORMAT {
        assert_opens(format, "redb", Local::Redb);
    }
}

#[cfg(feature = "rocksdb")]
#[test]
fn every_format_opens_on_rocksdb() {
    for format in 1..=Catalogue::LATEST_FORMAT {
        assert_opens(format, "rocksdb", Local::RocksDb);
    }
}
