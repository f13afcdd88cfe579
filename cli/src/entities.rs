//! `kinds`, `get`, `delete` and `export`.

use std::io::{self, IsTerminal};

use futures_util::TryStreamExt;
use kinstore::database::{AnyEntity, AnyQuery, Database, Write};
use kinstore::{AnyKey, Datastore, Dynamic, Gql, json};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::{Output, say};
use crate::progress;
use crate::spreadsheet::Spreadsheet;
use crate::store::Store;
use crate::table::Table;

pub(crate) async fn kinds(db: &Database, output: &mut Output) -> Result<()> {
    let mut table = Table::new(output);
    for namespace in db.namespaces(usize::MAX).await? {
        let db = db.namespace(&namespace)?;
        for kind in db.kinds().await? {
            let count = db.count(&AnyQuery::new(&kind)).await?;
            let cells = || {
                [
                    ("kind", kind.clone()),
                    ("entities", count.to_string()),
                    ("namespace", namespace.clone()),
                ]
            };
            let row = json!({ "namespace": namespace, "kind": kind, "entities": count });
            table.row(&row, cells)?;
        }
    }
    table.finish()
}

/// Shows each entity whole, with a line for each property.
pub(crate) async fn get(store: &Store, keys: &[String], output: &mut Output) -> Result<()> {
    let keys = parse_keys(store, keys)?;
    let entities = store.open_database().await?.get_many(&keys).await?;
    let mut absent = Vec::new();
    for (key, entity) in keys.iter().zip(entities) {
        let Some(AnyEntity { properties, .. }) = entity else {
            absent.push(format!("{key:?}"));
            continue;
        };
        output.result(&json::entity(key, &properties), || describe(key, &properties))?;
    }
    if !absent.is_empty() {
        return Err(Failure::failed(format_args!("there is no entity at {}", absent.join(", "))));
    }
    Ok(())
}

fn describe(key: &AnyKey, properties: &Dynamic) -> String {
    let mut text = format!("{key:?}\n");
    for (name, value, _) in readable(properties).iter() {
        text += &format!("  {}: {value}\n", name.escape_debug());
    }
    text
}

/// Properties as people are shown them: with the contents of compressed values, where those can be
/// had.
pub(crate) fn readable(properties: &Dynamic) -> Dynamic {
    properties.clone().decompressed().unwrap_or_else(|_| properties.clone())
}

pub(crate) async fn delete(store: &Store, keys: &[String]) -> Result<()> {
    let mut keys = parse_keys(store, keys)?;
    keys.sort();
    keys.dedup();
    let db = store.open_database().await?;
    let found = db.get_many(&keys).await?.iter().flatten().count();
    for outcome in db.write(keys.into_iter().map(Write::delete).collect()).await {
        outcome?;
    }
    say(format_args!("entities deleted: {found}"));
    Ok(())
}

fn parse_keys(store: &Store, keys: &[String]) -> Result<Vec<AnyKey>> {
    let parse = |text: &String| {
        let key = Gql::key(text, store.namespace.as_deref().unwrap_or_default())
            .map_err(|error| Failure::from(error).noting("a key is like \"KEY('Book', 7)\""))?;
        store.admit(&key)?;
        Ok(key)
    };
    keys.iter().map(parse).collect()
}

pub(crate) async fn export(db: &Datastore, output: &mut Output) -> Result<()> {
    let bar = (!io::stdout().is_terminal())
        .then(|| progress::bar(None, "{human_pos} entities").with_message("Exporting"));
    let mut sheet = output.is_csv().then(Spreadsheet::with_types).transpose()?;
    let mut entities = db.export();
    let mut count = 0;
    while let Some(entity) = entities.try_next().await? {
        let (key, properties) = entity.into_parts();
        match &mut sheet {
            Some(sheet) => sheet.row(Some(key.as_any()), properties)?,
            None => output.json(&json::entity(key.as_any(), &properties))?,
        }
        count += 1;
        if let Some(bar) = &bar
            && count % 256 == 0
        {
            bar.set_position(count);
        }
    }
    match sheet {
        Some(sheet) => sheet.finish(output),
        None => Ok(()),
    }
}
