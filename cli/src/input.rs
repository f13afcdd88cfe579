//! Files and statements, either of which may be `-` for standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use kinstore::{Gql, limits};

use crate::failure::{Failure, Result};

pub(crate) fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

pub(crate) fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| Failure::usage(error).within(name(path)))?))
}

/// The whole text, which may have up to `limit` bytes.
pub(crate) fn text(path: &Path, limit: usize) -> Result<String> {
    let (refuse, mut bytes) =
        (|problem: String| Failure::usage(problem).within(name(path)), Vec::new());
    open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|it| refuse(it.to_string()))?;
    if bytes.len() > limit {
        return Err(refuse(format!("it may have at most {limit} bytes")));
    }
    String::from_utf8(bytes).map_err(|error| refuse(format!("it is not UTF-8 text: {error}")))
}

pub(crate) fn statement(gql: &str) -> Result<Gql> {
    let text = if gql == "-" { &text(Path::new(gql), limits::GQL_BYTES)? } else { gql };
    Ok(Gql::parse(text)?)
}
