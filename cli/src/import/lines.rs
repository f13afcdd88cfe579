//! Reading entities from JSON lines.

use std::io::{BufRead, BufReader, Read};

use kinstore::json;

use super::{BATCH_BYTES, BATCH_ENTITIES, Batches, Item};
use crate::failure::{Failure, Result};

/// Room for the largest entity, however it is escaped.
const LINE_BYTES: usize = 16 << 20;

/// Sends batches, the last perhaps empty, or else the lines before a bad one and then its error.
pub(super) fn read(file: impl Read, batches: &Batches) -> Option<()> {
    let (mut file, mut bytes) = (BufReader::with_capacity(256 << 10, file), Vec::new());
    let (mut batch, mut size) = (Vec::new(), 0);
    for number in 1.. {
        bytes.clear();
        let line = match file.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes) {
            Ok(0) => break,
            Ok(_) => parse(number, &bytes),
            Err(error) => Err(Failure::usage(error)),
        };
        match line {
            Ok(line) => batch.extend(line),
            Err(failure) => {
                if !batch.is_empty() {
                    batches.blocking_send(Ok(batch)).ok()?;
                }
                return batches
                    .blocking_send(Err(failure.within(format_args!("line {number}"))))
                    .ok();
            }
        }
        size += bytes.len();
        if batch.len() == BATCH_ENTITIES || size > BATCH_BYTES {
            batches.blocking_send(Ok(std::mem::take(&mut batch))).ok()?;
            size = 0;
        }
    }
    batches.blocking_send(Ok(batch)).ok()
}

fn parse(number: u64, bytes: &[u8]) -> Result<Option<Item>> {
    if bytes.len() > LINE_BYTES {
        return Err(Failure::usage(format_args!("a line has at most {LINE_BYTES} bytes")));
    }
    let text = str::from_utf8(bytes)
        .map_err(|it| Failure::usage(format_args!("it is not UTF-8 text: {it}")))?;
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    let (key, properties) = json::from_str(text).map_err(|error| {
        let failure = Failure::from(error);
        if text.starts_with('{') && text.ends_with('}') && !text.contains('\r') {
            return failure;
        }
        failure.noting(
            "each line must be one whole entity and end in a line feed, with no array around them",
        )
    })?;
    Ok(Some(Item { number, key: key.into(), properties }))
}
