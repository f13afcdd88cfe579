//! `verify`.

use kinstore::{Datastore, Error, ErrorKind};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::{Output, say};

pub(crate) async fn verify(db: &Datastore, repair: bool, output: &mut Output) -> Result<()> {
    let mut report = if repair { db.repair().await? } else { db.verify().await? };
    if repair && !report.is_clean() {
        say(format_args!("faults before the repair: {}", report.faults));
        report = db.verify().await?;
    }
    let entities = report.entities;
    let entries = report.entries;
    let faults = report.faults;
    let counts = json!({ "entities": entities, "entries": entries, "faults": faults });
    output.result(&counts, || {
        format!("entities: {entities}\nindex entries: {entries}\nfaults: {faults}")
    })?;
    if report.is_clean() {
        return Ok(());
    }
    let is_incompatible = |fault: &Error| fault.kind() == ErrorKind::Incompatible;
    let message = if report.examples.iter().all(is_incompatible) {
        "some entities do not suit what their kinds declare; put them again, or rewrite them"
    } else if repair {
        "these faults are in the entities themselves; put them again, or restore a backup"
    } else {
        "entities and indexes disagree; `verify --repair` mends the indexes"
    };
    Err(report.examples.iter().fold(Failure::failed(message), Failure::noting))
}
