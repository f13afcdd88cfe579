//! `query`, `explain` and `export`.

use futures_util::TryStreamExt;
use kinstore::{AnyKey, Datastore, Dynamic, json};

use crate::arguments::Store;
use crate::failure::Result;
use crate::input;
use crate::output::Output;

pub(crate) async fn query(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let (gql, db) = (input::statement(gql)?, store.open().await?);
    if gql.is_aggregate() {
        let totals = gql.aggregate(&db).await?;
        return output.result(&json::properties(&totals), || readable(None, &totals));
    }
    let mut rows = gql.rows().stream(&db);
    while let Some((key, properties)) = rows.try_next().await? {
        let key = key.as_any();
        output.result(&json::entity(key, &properties), || readable(Some(key), &properties))?;
    }
    Ok(())
}

pub(crate) async fn explain(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let (gql, db) = (input::statement(gql)?, store.open().await?);
    let explanation = gql.rows().explain(&db).await?;
    output.result(&explanation, || &explanation)
}

pub(crate) async fn export(db: &Datastore, output: &mut Output) -> Result<()> {
    let mut entities = db.export();
    while let Some(entity) = entities.try_next().await? {
        output.json(&json::entity(entity.key().as_any(), &entity))?;
    }
    Ok(())
}

/// The key, and then a line for each property, with values as GQL writes them.
fn readable(key: Option<&AnyKey>, properties: &Dynamic) -> String {
    let indent = if key.is_some() { "  " } else { "" };
    let lines = properties
        .iter()
        .map(|(name, value, _)| format!("{indent}{}: {value}\n", name.escape_debug()));
    key.map(|key| format!("{key:?}\n")).into_iter().chain(lines).collect()
}
