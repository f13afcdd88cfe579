//! `stats`. It leaves out which indexes are used, since this process has run no query.

use indicatif::DecimalBytes;
use kinstore::Datastore;
use serde_json::json;

use crate::failure::Result;
use crate::output::Output;
use crate::table::Table;

/// A kind's row is followed by one for each of its indexes.
pub(crate) async fn run(db: &Datastore, output: &mut Output) -> Result<()> {
    let mut table = Table::new(output);
    let cells = |name: String, rows: u64, bytes: u64| {
        move || {
            [
                ("kind or index", name),
                ("entities or entries", rows.to_string()),
                ("size", DecimalBytes(bytes).to_string()),
            ]
        }
    };
    for stats in db.stats().await? {
        let row = json!({ "kind": stats.kind, "entities": stats.entities, "bytes": stats.bytes });
        table.row(&row, cells(stats.kind.clone(), stats.entities, stats.bytes))?;
        for index in stats.indexes {
            let name = index.definition.summary();
            let row = json!({ "kind": stats.kind, "index": name, "entries": index.entries, "bytes": index.bytes });
            table.row(&row, cells(format!("  {name}"), index.entries, index.bytes))?;
        }
    }
    table.finish()
}
