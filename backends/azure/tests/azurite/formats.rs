//! Tables that a released version wrote, as a row of JSON on each line. Every later version must
//! open them.

use std::path::Path;

use kinstore_azure::tables::Row;
use kinstore_core::backend::Catalogue;
use kinstore_suite::{Outcome, fixture};

use crate::Site;

#[tokio::test]
async fn every_format_opens() -> Outcome {
    for format in 1..=Catalogue::LATEST_FORMAT {
        opens(format).await?;
    }
    Ok(())
}

async fn opens(format: u32) -> Outcome {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}.jsonl"));
    if fixture::is_to_be_written(&path) {
        let site = Site::new();
        fixture::fill(&site, format).await?;
        let rows = site.raw_table().scan().all().await?;
        let line = |row: &Row| {
            let bare = Row::new(row.partition_key(), row.row_key());
            let bare =
                row.columns().fold(bare, |bare, (name, value)| bare.with(name, value.clone()));
            serde_json::to_string(&bare).unwrap() + "\n"
        };
        std::fs::write(&path, rows.iter().map(line).collect::<String>())?;
    }
    let site = Site::new();
    let table = site.options.client.as_ref().unwrap().create_table(&site.table).await?;
    for line in std::fs::read_to_string(path)?.lines() {
        table.insert(&serde_json::from_str(line)?).await?;
    }
    fixture::check(&site, format).await
}
