//! `import`: entities into a store, in constant memory.
//!
//! It stops at the first bad entity, with every earlier one stored and no later one. Each is a put,
//! so running it again is safe.

mod lines;
mod rows;

use std::path::{Path, PathBuf};

use clap::Args;
use kinstore::{Datastore, Dynamic, ErrorKind, Key};
use tokio::sync::mpsc;

use crate::failure::{Failure, Result};
use crate::output::say;
use crate::store::Store;
use crate::{input, progress};

/// Put the entities of a file of JSON lines or a plain Azure table, creating the store if need be
#[derive(Args)]
#[command(after_help = "Examples:
  kinstore import entities.jsonl
  kinstore import --table Customers --kind Customer")]
pub(crate) struct Import {
    /// The file, or - for standard input
    #[arg(required_unless_present = "table", conflicts_with_all = ["table", "kind"])]
    file: Option<PathBuf>,
    /// A table in the account of AZURE_STORAGE_CONNECTION_STRING or --azure-account
    #[arg(long)]
    table: Option<String>,
    /// The kind of the table's rows; by default the table's name
    #[arg(long, requires = "table")]
    kind: Option<String>,
}

const BATCH_ENTITIES: usize = 2_000;
const BATCH_BYTES: usize = 4 << 20;

/// An entity, and which line or row it is.
struct Item {
    number: u64,
    key: Key<Dynamic>,
    properties: Dynamic,
}

/// The next batch is read while the last is stored.
type Batches = mpsc::Sender<Result<Vec<Item>>>;

pub(crate) async fn run(import: Import, store: &Store) -> Result<()> {
    match import.table {
        Some(name) => table(store, &name, import.kind).await,
        None => file(store, &import.file.unwrap_or_default()).await,
    }
}

async fn file(store: &Store, path: &Path) -> Result<()> {
    let (file, (sender, batches)) = (input::open(path)?, mpsc::channel(1));
    let size = path.metadata().ok().filter(|it| it.is_file() && path != "-").map(|it| it.len());
    let bar = progress::bar(size, "{bytes}").with_message("Importing");
    let file = bar.wrap_read(file);
    std::thread::spawn(move || lines::read(file, &sender));
    let outcome = store_all(store, batches, "line", |_| ()).await;
    bar.finish_and_clear();
    report(outcome, &input::name(path))
}

async fn table(store: &Store, name: &str, kind: Option<String>) -> Result<()> {
    let table = store.account.client()?.table(name)?;
    let (sender, batches) = mpsc::channel(1);
    let kind = kind.unwrap_or_else(|| name.to_owned());
    let reader =
        tokio::spawn(rows::read(table, kind, store.namespace.clone().unwrap_or_default(), sender));
    let bar = progress::bar(None, "{human_pos} rows").with_message("Importing");
    let outcome = store_all(store, batches, "row", |stored| bar.set_position(stored)).await;
    bar.finish_and_clear();
    for column in reader.await.map_err(Failure::failed)? {
        say(format_args!(
            "values of {column:?} that are too long for an index were stored unindexed, so no filter finds them"
        ));
    }
    report(outcome, &format!("the table {name}"))
}

fn report((stored, outcome): (u64, Result<()>), source: &str) -> Result<()> {
    outcome.map_err(|failure| {
        let note =
            format!("entities imported before that: {stored}. It is safe to import it all again.");
        failure.within(format_args!("cannot import {source}")).noting(note)
    })?;
    say(format_args!("entities imported: {stored}"));
    Ok(())
}

/// Gives how many were stored, whatever the outcome.
async fn store_all(
    store: &Store,
    mut batches: mpsc::Receiver<Result<Vec<Item>>>,
    unit: &str,
    show: impl Fn(u64),
) -> (u64, Result<()>) {
    let (mut db, mut stored) = (None, 0);
    let put_all = async {
        while let Some(batch) = batches.recv().await {
            let mut batch = batch?;
            let outsider = (0..).zip(&batch).find_map(|(at, item)| {
                let refusal = store.admit(item.key.as_any()).err()?;
                Some((at, refusal.within(format_args!("{unit} {}", item.number))))
            });
            let refusal = match outsider {
                Some((0, refusal)) => return Err(refusal),
                Some((at, refusal)) => {
                    batch.truncate(at);
                    Err(refusal)
                }
                None => Ok(()),
            };
            // Opened only now, so that a file of something else creates no store.
            let db = match &db {
                Some(db) => db,
                None => db.insert(store.open_or_create().await?),
            };
            put(db, &batch, unit, &mut stored).await?;
            refusal?;
            show(stored);
        }
        Ok(())
    };
    let outcome = put_all.await;
    (stored, outcome)
}

/// A batch with an entity that cannot be stored is refused whole, so halving it finds that one.
async fn put(db: &Datastore, batch: &[Item], unit: &str, stored: &mut u64) -> Result<()> {
    let mut parts = vec![batch];
    while let Some(part) = parts.pop() {
        let Err(error) =
            db.put_many(part.iter().map(|it| (it.key.clone(), it.properties.clone()))).await
        else {
            *stored += part.len() as u64;
            continue;
        };
        *stored += error.written().len() as u64;
        let is_refusal = matches!(
            error.kind(),
            ErrorKind::Invalid
                | ErrorKind::Duplicate
                | ErrorKind::BrokenReference
                | ErrorKind::Incompatible
        );
        match part {
            [_, _, ..] if is_refusal => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            [first, .., last] => {
                let place = format!("{unit}s {} to {}", first.number, last.number);
                return Err(Failure::from(error).within(place));
            }
            [only] => {
                return Err(Failure::from(error).within(format_args!("{unit} {}", only.number)));
            }
            [] => return Err(error.into()),
        }
    }
    Ok(())
}
