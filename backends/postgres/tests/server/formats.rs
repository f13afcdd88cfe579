//! Stores that a released version wrote, as `pg_dump` gives them. Every later version must open
//! them.

use std::path::Path;

use kinstore_core::backend::Catalogue;
use kinstore_suite::{Outcome, fixture};

use crate::{Site, server};

#[tokio::test]
async fn every_format_opens() -> Outcome {
    for format in 1..=Catalogue::LATEST_FORMAT {
        let site = Site { schema: format!("format_{format}"), ..Site::new() };
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}.sql"));
        if fixture::is_to_be_written(&path) {
            fixture::fill(&site, format).await?;
            let dump = server().dump(&site.schema)?;
            // Only some versions of psql know these commands.
            let lines = dump.lines().filter(|line| {
                !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict")
            });
            std::fs::write(&path, String::from_iter(lines.map(|line| format!("{line}\n"))))?;
            server().sql(&format!("DROP SCHEMA {} CASCADE", site.schema))?;
        }
        server().load(&path)?;
        fixture::check(&site, format).await?;
    }
    Ok(())
}
