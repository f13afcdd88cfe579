//! `import`: entities into a store, in constant memory.
//!
//! A reader for each form sends batches from a thread of its own. The import stops at the first bad
//! entity, with every earlier one stored and no later one. Each is a put at a key that the input
//! decides, so running it again is safe.

mod batch;
mod csv;
mod form;
mod json;
mod limit;
mod managed;
mod put;
mod rows;

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use kinstore::Datastore;
use tokio::sync::mpsc;

use self::batch::Batcher;
use self::csv::{CsvOptions, Destination};
use self::form::{Form, HEAD_BYTES};
use self::managed::Export;
use self::put::store_all;
use crate::failure::{Failure, Result};
use crate::output::say;
use crate::store::Store;
use crate::{input, progress};

/// Put the entities of a JSON or CSV file, a Datastore export or a plain Azure table, creating the
/// store if need be
#[derive(Args)]
#[command(after_help = "Examples:
  kinstore import entities.jsonl
  kinstore import exports/2024-05-01T09:30:00_1234
  kinstore import people.csv --kind Person --key email --type age=integer
  kinstore import --table Customers --kind Customer")]
pub(crate) struct Import {
    /// The file, the folder of a managed export, or - for standard input
    #[arg(required_unless_present = "table", conflicts_with = "table")]
    path: Option<PathBuf>,
    /// A table in the account of AZURE_STORAGE_CONNECTION_STRING or --azure-account
    #[arg(long, conflicts_with_all = ["CsvOptions", "encoding"])]
    table: Option<String>,
    /// The kind of the rows of a CSV file or a table; by default the table's name
    #[arg(long)]
    kind: Option<String>,
    /// The encoding of a file without a byte order mark, such as windows-1252; by default UTF-8
    #[arg(long, value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    #[command(flatten)]
    csv: CsvOptions,
}

/// How many entities were stored, and what to tell the user or why it stopped.
type Outcome = (u64, Result<Vec<String>>);

pub(crate) async fn run(mut import: Import, store: &Store) -> Result<()> {
    if let Some(name) = import.table {
        let outcome = import_table(store, &name, import.kind).await?;
        return report(outcome, &format!("the table {name}"));
    }
    let path = import.path.take().unwrap_or_default();
    let outcome = if Export::is_at(&path) {
        import_managed(store, &path, &import).await
    } else {
        import_file(store, &path, input::open(&path)?, import).await
    };
    let source = input::name(&path);
    let outcome =
        outcome.map_err(|failure| failure.within(format_args!("cannot import {source}")))?;
    report(outcome, &source)
}

fn encoding(label: &str) -> std::result::Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("name an encoding, such as windows-1252, shift_jis or utf-16le")
}

impl Import {
    /// Refuses options that would do nothing for an input of this form.
    fn check_no_csv_options(&self, form: &str) -> Result<()> {
        if self.kind.is_none() && self.csv == CsvOptions::default() {
            return Ok(());
        }
        Err(Failure::usage(format_args!(
            "it is {form}, whose entities have their own kinds and types; leave out the options for CSV"
        )))
    }
}

async fn import_managed(store: &Store, path: &Path, import: &Import) -> Result<Outcome> {
    import.check_no_csv_options("a managed export")?;
    let export = Export::open(path)?;
    let bar = bar_of_bytes(Some(export.size()));
    let readers_bar = bar.clone();
    Ok(read_and_store(store, None, &bar, move |out| export.read(&readers_bar, out)).await)
}

async fn import_file(
    store: &Store,
    path: &Path,
    file: impl Read + Send + 'static,
    import: Import,
) -> Result<Outcome> {
    let size = path.metadata().ok().filter(|it| it.is_file() && path != "-").map(|it| it.len());
    let bar = bar_of_bytes(size);
    let mut text = input::decoded(bar.wrap_read(file), import.encoding);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Failure::usage)?;
    let form = Form::of(&head)?;
    let text = std::io::Cursor::new(head.clone()).chain(text);
    if form != Form::Csv && !head.trim_ascii().is_empty() {
        import.check_no_csv_options("JSON")?;
    }
    Ok(match form {
        Form::JsonLines => {
            read_and_store(store, None, &bar, |out| json::read_lines(text, out)).await
        }
        Form::Json => {
            read_and_store(store, None, &bar, |out| json::read_documents(text, out)).await
        }
        Form::Csv => {
            let (destination, db) = Destination::new(store, import.kind, path).await?;
            let read =
                move |out: &mut Batcher| csv::read(&head, text, &import.csv, destination, out);
            read_and_store(store, db, &bar, read).await
        }
    })
}

fn bar_of_bytes(total: Option<u64>) -> ProgressBar {
    progress::bar(total, "{bytes}").with_message("Importing")
}

async fn read_and_store(
    store: &Store,
    db: Option<Datastore>,
    bar: &ProgressBar,
    read: impl FnOnce(&mut Batcher) -> Result<()> + Send + 'static,
) -> Outcome {
    let (sender, batches) = mpsc::channel(1);
    let reader = std::thread::spawn(move || {
        let mut batcher = Batcher::new(sender);
        let outcome = read(&mut batcher);
        batcher.finish(outcome)
    });
    let (stored, outcome) = store_all(store, db, batches, |_| ()).await;
    bar.finish_and_clear();
    // After a failure the reader may be waiting for input, so it is not waited for.
    let notes =
        outcome.and_then(|()| reader.join().map_err(|_| Failure::failed("reading broke off")));
    (stored, notes)
}

async fn import_table(store: &Store, name: &str, kind: Option<String>) -> Result<Outcome> {
    let table = store.account.client()?.table(name)?;
    let (sender, batches) = mpsc::channel(1);
    let kind = kind.unwrap_or_else(|| name.to_owned());
    let namespace = store.namespace.clone().unwrap_or_default();
    let reader = tokio::spawn(rows::read(table, kind, namespace, sender));
    let bar = progress::bar(None, "{human_pos} rows").with_message("Importing");
    let (stored, outcome) =
        store_all(store, None, batches, |stored| bar.set_position(stored)).await;
    bar.finish_and_clear();
    let unindexed = reader.await.map_err(Failure::failed)?;
    let notes = unindexed.iter().map(|column| rows::unindexed_note(column)).collect();
    Ok((stored, outcome.map(|()| notes)))
}

fn report((stored, outcome): Outcome, source: &str) -> Result<()> {
    let notes = outcome.map_err(|failure| {
        let note =
            format!("entities imported before that: {stored}. It is safe to import it all again.");
        failure.within(format_args!("cannot import {source}")).noting(note)
    })?;
    for note in notes {
        say(note);
    }
    say(format_args!("entities imported: {stored}"));
    Ok(())
}
