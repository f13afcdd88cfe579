//! Reading entities from Cloud Datastore's JSON: quickly if each is a line, and else in any layout.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;

use kinstore::json::{self, Ending};
use kinstore::{AnyKey, Dynamic};

use super::batch::Batcher;
use super::limit::{ENTITY_INPUT_BYTES, Limited};
use crate::failure::{Failure, Result};

const BUFFER_BYTES: usize = 256 << 10;

pub(super) fn read_lines(file: impl Read, out: &mut Batcher) -> Result<()> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let read = file.by_ref().take(ENTITY_INPUT_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
        let line = match read {
            Ok(0) => break,
            Ok(_) => parse_line(&bytes),
            Err(error) => Err(Failure::usage(error)),
        };
        let entity = line.map_err(|failure| failure.within(format_args!("line {number}")))?;
        if let Some((key, properties)) = entity {
            out.push(number, key, properties, bytes.len())?;
        }
    }
    Ok(())
}

/// The line's entity, unless it is blank.
pub(super) fn parse_line(bytes: &[u8]) -> Result<Option<(AnyKey, Dynamic)>> {
    if bytes.len() > ENTITY_INPUT_BYTES {
        return Err(Failure::usage(format_args!("a line has at most {ENTITY_INPUT_BYTES} bytes")));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        Failure::usage(format_args!(
            "it is not UTF-8 text ({error}); name its encoding with --encoding"
        ))
    })?;
    // Files that were joined may each have had a byte order mark.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    json::from_str(text).map(Some).map_err(|error| {
        let failure = Failure::from(error);
        if text.starts_with('{') && text.ends_with('}') && !text.contains('\r') {
            return failure;
        }
        failure.noting("since the first line is one whole entity, every line must be")
    })
}

pub(super) fn read_documents(file: impl Read, out: &mut Batcher) -> Result<()> {
    out.count_in("entity")?;
    let used = Cell::new(0);
    let file = BufReader::with_capacity(BUFFER_BYTES, Limited { input: file, used: &used });
    let mut number = 0;
    let mut pushed = Ok(());
    let ending = json::read_each(file, |key, properties| {
        number += 1;
        pushed = out.push(number, key, properties, used.take());
        if pushed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    if ending == Ending::MoreInDatastore {
        out.note(
            "the last reply says that Datastore has more results than the file holds".to_owned(),
        );
    }
    pushed
}
