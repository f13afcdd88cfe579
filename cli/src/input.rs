//! Files and statements, either of which may be `-` for standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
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

/// A file as UTF-8, from the encoding that its byte order mark names, or else from `encoding`. With
/// neither its bytes pass unchecked, so that a parser can say where they are not UTF-8.
pub(crate) fn decoded<R: Read>(file: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding.filter(|encoding| *encoding != encoding_rs::UTF_8))
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file)
}

/// The whole text, which may have up to `limit` bytes.
pub(crate) fn text(path: &Path, limit: usize) -> Result<String> {
    let refuse = |problem: String| Failure::usage(problem).within(name(path));
    let mut bytes = Vec::new();
    decoded(open(path)?, None)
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
