//! `import`: JSON lines into a store, in constant memory.
//!
//! It stops at the first bad line, with every earlier line stored and no later one. Each line is a
//! put, so running it again is safe.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use kinstore::{Datastore, Dynamic, ErrorKind, Key, json};
use tokio::sync::mpsc;

use crate::arguments::Store;
use crate::failure::{Failure, Result};
use crate::input;

/// Room for the largest entity, however it is escaped.
const LINE_BYTES: usize = 16 << 20;
const BATCH_LINES: usize = 2_000;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct Line {
    number: u64,
    key: Key<Dynamic>,
    properties: Dynamic,
}

pub(crate) async fn import(store: &Store, path: &Path) -> Result<()> {
    // The next batch is parsed while this one is stored.
    let (sender, mut batches) = mpsc::channel(1);
    let file = input::open(path)?;
    std::thread::spawn(move || read(file, &sender));

    let (mut db, mut stored) = (None, 0);
    let outcome = async {
        while let Some(batch) = batches.recv().await {
            // Opened only now, so that a file of something else creates no store.
            let batch = batch?;
            let db = match &db {
                Some(db) => db,
                None => db.insert(store.open_or_create().await?),
            };
            put(db, batch, &mut stored).await?;
        }
        Ok(())
    };
    outcome.await.map_err(|failure: Failure| {
        let note = format!(
            "entities imported before that: {stored}. It is safe to import the whole file again."
        );
        failure.within(format_args!("cannot import {}", input::name(path))).noting(note)
    })?;
    eprintln!("entities imported: {stored}");
    Ok(())
}

/// Sends batches, the last perhaps empty, or else the lines before a bad one and then its error.
fn read(file: impl Read, batches: &mpsc::Sender<Result<Vec<Line>>>) -> Option<()> {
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
        if batch.len() == BATCH_LINES || size > BATCH_BYTES {
            batches.blocking_send(Ok(std::mem::take(&mut batch))).ok()?;
            size = 0;
        }
    }
    batches.blocking_send(Ok(batch)).ok()
}

fn parse(number: u64, bytes: &[u8]) -> Result<Option<Line>> {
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
    Ok(Some(Line { number, key: key.into(), properties }))
}

/// A batch with an invalid entity is refused whole, so halving it finds the line.
async fn put(db: &Datastore, batch: Vec<Line>, stored: &mut usize) -> Result<()> {
    let mut parts = vec![batch.as_slice()];
    while let Some(part) = parts.pop() {
        match (
            db.put_many(part.iter().map(|it| (it.key.clone(), it.properties.clone()))).await,
            part,
        ) {
            (Ok(_), _) => *stored += part.len(),
            (Err(error), [_, _, ..]) if error.kind() == ErrorKind::Invalid => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            (Err(error), [first, .., last]) => {
                return Err(Failure::from(error)
                    .within(format_args!("lines {} to {}", first.number, last.number)));
            }
            (Err(error), [only]) => {
                return Err(Failure::from(error).within(format_args!("line {}", only.number)));
            }
            (Err(error), []) => return Err(error.into()),
        }
    }
    Ok(())
}
