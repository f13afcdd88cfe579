//! Reading a managed export, as `gcloud datastore export` writes it.
//!
//! Google does not document the format. A file `*.overall_export_metadata` lists the parts. Each
//! part is a folder, whose `*.export_metadata` lists its files `output-N`. Those are [logs](log) of
//! App Engine's [`EntityProto`](proto::Entity).

mod entity;
mod folder;
#[cfg(test)]
mod fuzz;
mod log;
mod proto;

use std::collections::BTreeSet;
use std::fs::File;

use indicatif::ProgressBar;

pub(super) use self::folder::Export;
use self::folder::Part;
use self::log::LogReader;
use super::batch::Batcher;
use crate::failure::{Failure, Result};

impl Export {
    pub(super) fn read(&self, bar: &ProgressBar, out: &mut Batcher) -> Result<()> {
        let mut skipped_kinds = BTreeSet::new();
        for part in &self.parts {
            read_part(part, bar, &mut skipped_kinds, out)?;
        }
        for kind in skipped_kinds {
            out.note(format!("the kind {kind:?} is Datastore's own, and was left out"));
        }
        Ok(())
    }
}

fn read_part(
    part: &Part,
    bar: &ProgressBar,
    skipped_kinds: &mut BTreeSet<String>,
    out: &mut Batcher,
) -> Result<()> {
    let mut entities = 0;
    for output in &part.outputs {
        let name = &output.name;
        out.count_in(&format!("{name}, record"))?;
        let file = File::open(&output.path).map_err(|error| Failure::usage(error).within(name))?;
        let mut log = LogReader::new(bar.wrap_read(file));
        for number in 1.. {
            let located =
                |failure: Failure| failure.within(format_args!("{name}, record {number}"));
            let Some(record) = log.next_record().map_err(located)? else { break };
            let (key, properties) = entity::decode(record).map_err(located)?;
            entities += 1;
            let kind = key.kind();
            if kind.len() >= 4 && kind.starts_with("__") && kind.ends_with("__") {
                skipped_kinds.insert(kind.into_owned());
            } else {
                out.push(number, key, properties, record.len())?;
            }
        }
    }
    // No checksum shows that a file has lost whole records from its end.
    if entities < part.listed_entities {
        return Err(Failure::usage(format_args!(
            "{}: the export lists {} entities here, but the files hold {entities}; download it again",
            part.name, part.listed_entities
        )));
    }
    Ok(())
}
