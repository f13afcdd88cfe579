//! `migrations`.

use kinstore::Datastore;

use crate::failure::Result;
use crate::output::Output;
use crate::table::Table;

pub(crate) async fn list(db: &Datastore, output: &mut Output) -> Result<()> {
    let migrations = db.migrations().await?;
    let mut table = Table::new(output);
    for it in &migrations {
        let finished = it.finished_at.map_or("not yet".to_owned(), |time| format!("{time:.0}"));
        table.row(it, || {
            [("kind", it.kind.clone()), ("migration", it.name.clone()), ("finished", finished)]
        })?;
    }
    table.finish()
}
