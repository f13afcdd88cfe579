//! `migrations`.

use kinstore::Datastore;

use crate::failure::Result;
use crate::output::Output;
use crate::table::Table;

pub(crate) async fn list(db: &Datastore, output: &mut Output) -> Result<()> {
    let migrations = db.migrations().await?;
    let mut table = Table::new(output);
    for migration in &migrations {
        let finished =
            migration.finished_at.map_or("not yet".to_owned(), |time| format!("{time:.0}"));
        table.row(migration, || {
            [
                ("kind", migration.kind.clone()),
                ("migration", migration.name.clone()),
                ("finished", finished),
            ]
        })?;
    }
    table.finish()
}
