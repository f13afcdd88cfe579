//! `indexes` and `verify`.

use std::path::Path;

use kinstore::manifest::{IndexDefinition, IndexFile};
use kinstore::{Datastore, limits};

use crate::arguments::{Indexes, Store};
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::Output;

pub(crate) async fn run(command: Indexes, store: &Store, output: &mut Output) -> Result<()> {
    match command {
        Indexes::Apply { file } => {
            let indexes = read(&file)?;
            store.open_or_create().await?.add_indexes(&indexes).await?;
            eprintln!("indexes ready: {}", indexes.len());
            Ok(())
        }
        Indexes::Check { manifest, gql } => check(read(&manifest)?, &gql, output),
        Indexes::Show { file } => {
            let indexes = read(&file)?;
            output.result(&indexes, || {
                indexes.iter().map(|it| it.summary() + "\n").collect::<String>()
            })
        }
    }
}

fn read(path: &Path) -> Result<Vec<IndexDefinition>> {
    let file = IndexFile::parse(&input::text(path, limits::MANIFEST_BYTES)?);
    Ok(file.map_err(|error| Failure::from(error).within(input::name(path)))?.indexes())
}

/// Each side of an `OR` may lack an index of its own.
fn check(mut indexes: Vec<IndexDefinition>, gql: &str, output: &mut Output) -> Result<()> {
    let (gql, given) = (input::statement(gql)?, indexes.len());
    while let Err(error) = gql.check(&indexes) {
        let missing = error.missing_index().filter(|index| !indexes.contains(index));
        indexes.push(missing.cloned().ok_or(error)?);
    }
    if indexes.len() == given {
        eprintln!("the indexes serve this query");
        return Ok(());
    }
    output.text(
        indexes[given..].iter().fold("indexes:\n".to_owned(), |yaml, it| yaml + &it.to_string()),
    )?;
    Err(Failure::missing_index("this query needs an index that the file lacks"))
}

pub(crate) async fn verify(db: &Datastore, output: &mut Output) -> Result<()> {
    let report = db.verify().await?;
    let (entities, entries, faults) = (report.entities, report.entries, report.faults);
    let json = serde_json::json!({ "entities": entities, "entries": entries, "faults": faults });
    output.result(&json, || {
        format!("entities: {entities}\nindex entries: {entries}\nfaults: {faults}")
    })?;
    if report.is_clean() {
        return Ok(());
    }
    Err(report
        .examples
        .iter()
        .fold(Failure::failed("entities and indexes disagree"), Failure::noting))
}
