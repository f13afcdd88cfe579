//! `kinds`, `get`, `delete` and `export`.

use std::io::{self, IsTerminal};

use futures_util::TryStreamExt;
use kinstore::{Datastore, Dynamic, Gql, Key, json};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::{Output, say};
use crate::progress;
use crate::store::Store;
use crate::table::Table;

pub(crate) async fn kinds(db: &Datastore, output: &mut Output) -> Result<()> {
    let mut table = Table::new(output);
    for namespace in db.namespaces(usize::MAX).await? {
        let db = db.namespace(&namespace)?;
        for kind in db.kinds().await? {
            let count = Dynamic::query(kind.clone()).count(&db).await?;
            let cells = || {
                [
                    ("kind", kind.clone()),
                    ("entities", count.to_string()),
                    ("namespace", namespace.clone()),
                ]
            };
            table
                .row(&json!({ "namespace": namespace, "kind": kind, "entities": count }), cells)?;
        }
    }
    table.finish()
}

/// Shows each entity whole, with a line for each property.
pub(crate) async fn get(store: &Store, keys: &[String], output: &mut Output) -> Result<()> {
    let (keys, mut absent) = (parse(store, keys)?, Vec::new());
    for (key, entity) in keys.iter().zip(store.open().await?.get_many(&keys).await?) {
        let Some(entity) = entity else {
            absent.push(format!("{key:?}"));
            continue;
        };
        output.result(&json::entity(key.as_any(), &entity), || {
            let lines = entity
                .iter()
                .map(|(name, value, _)| format!("  {}: {value}\n", name.escape_debug()));
            format!("{key:?}\n") + &lines.collect::<String>()
        })?;
    }
    match absent.is_empty() {
        true => Ok(()),
        false => Err(Failure::failed(format_args!("there is no entity at {}", absent.join(", ")))),
    }
}

pub(crate) async fn delete(store: &Store, keys: &[String]) -> Result<()> {
    let (keys, db) = (parse(store, keys)?, store.open().await?);
    let found = db.get_map(&keys).await?.len();
    db.delete_many(&keys).await?;
    say(format_args!("entities deleted: {found}"));
    Ok(())
}

fn parse(store: &Store, keys: &[String]) -> Result<Vec<Key<Dynamic>>> {
    let parse = |text: &String| {
        let key = Gql::key(text, store.namespace.as_deref().unwrap_or_default())
            .map_err(|error| Failure::from(error).noting("a key is like \"KEY('Book', 7)\""))?;
        store.admit(&key).map(|()| key.into())
    };
    keys.iter().map(parse).collect()
}

pub(crate) async fn export(db: &Datastore, output: &mut Output) -> Result<()> {
    let bar = (!io::stdout().is_terminal())
        .then(|| progress::bar(None, "{human_pos} entities").with_message("Exporting"));
    let (mut entities, mut count) = (db.export(), 0);
    while let Some(entity) = entities.try_next().await? {
        output.json(&json::entity(entity.key().as_any(), &entity))?;
        count += 1;
        bar.as_ref().filter(|_| count % 256 == 0).inspect(|bar| bar.set_position(count));
    }
    Ok(())
}
