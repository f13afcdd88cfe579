//! Telling a file's form by how it starts.

use super::json::parse_line;
use crate::failure::{Failure, Result};

/// How much of a file is looked at.
pub(super) const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// An entity on each line.
    JsonLines,
    /// JSON in any other layout.
    Json,
    /// Any other text.
    Csv,
}

/// How the files start that people may take for importable, what each is, and what to do about it.
const OTHER_FORMS: [(&[u8], &str); 13] = [
    (b"\x1f\x8b", "compressed with gzip; pipe it in, as in `gunzip -c FILE | kinstore import -`"),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd; pipe it in, as in `zstdcat FILE | kinstore import -`",
    ),
    (b"\xfd7zXZ", "compressed with xz; pipe it in, as in `xzcat FILE | kinstore import -`"),
    (
        b"PK\x03\x04",
        "a zip archive or a spreadsheet's workbook; unpack it, or save the sheet as CSV",
    ),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"SQLite format 3", "a SQLite database; export each table as CSV"),
    (b"PAR1\x15", "a Parquet file; convert it to CSV"),
    (b"redb\x1a", "a redb store; name it with --store, and use `copy` or `export`"),
    (b"```", "in a Markdown code fence; remove its first and last lines"),
    (b"//", "headed by a comment, which neither JSON nor CSV allows; remove that from line 1"),
    (b"/*", "headed by a comment, which neither JSON nor CSV allows; remove that from line 1"),
    (b"indexes:", "an index.yaml; use `indexes apply`"),
    (b"<", "XML or HTML; give Cloud Datastore's JSON, CSV or the folder of a managed export"),
];

impl Form {
    /// The form of a file whose text starts with `head`, or else an error that names what it is.
    pub(super) fn of(head: &[u8]) -> Result<Self> {
        let text = head.trim_ascii_start();
        if text.starts_with(b"<") && String::from_utf8_lossy(text).contains("<datastore-indexes") {
            return Err(Failure::usage(
                "it is the datastore-indexes.xml of App Engine for Java, which has no entities; write its \
                 indexes as an index.yaml, and use `indexes apply`",
            ));
        }
        if let Some((_, what)) = OTHER_FORMS.iter().find(|(start, _)| text.starts_with(start)) {
            return Err(Failure::usage(format_args!("it is {what}")));
        }
        let first_line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if first_line.contains(&0) {
            return Err(Failure::usage(
                "line 1: it is binary, or is UTF-16 without a byte order mark. For that give --encoding \
                 utf-16le, and for a part of a managed export give the export's folder",
            ));
        }
        if parse_line(first_line).is_ok() {
            return Ok(Self::JsonLines);
        }
        // A column's name may start with a bracket too.
        let is_json = match text {
            [b'{', ..] => true,
            [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b'[' | b']', ..]),
            _ => false,
        };
        Ok(if is_json { Self::Json } else { Self::Csv })
    }
}
