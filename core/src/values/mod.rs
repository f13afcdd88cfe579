//! Errors, keys and values, and the two ways in which they become bytes: [records](codec::record),
//! which are stored, and [ordered bytes](codec::ordered), which indexes sort.

#[cfg(feature = "store")]
mod clock;
mod codec;
#[cfg(feature = "store")]
mod compressed;
mod cursor;
#[cfg(feature = "store")]
pub(crate) mod decimal;
mod dynamic;
mod error;
#[cfg(feature = "store")]
mod forms;
mod index_definition;
#[cfg(feature = "store")]
pub mod json;
mod key;
pub mod limits;
#[cfg(feature = "store")]
mod stored;
mod text;
mod value;
#[cfg(feature = "store")]
mod version;
mod words;

#[cfg(feature = "store")]
pub use self::clock::Clock;
pub(crate) use self::codec::ordered::{Decoded, push_text, unescape};
pub use self::codec::record::{Encoded, Encoder, Literal, RecordWriter};
pub(crate) use self::codec::record::{Field, Record, Type, too_deep};
pub(crate) use self::codec::{Buffer, ordered};
#[cfg(feature = "store")]
pub(crate) use self::compressed::Decompressor;
pub use self::cursor::Cursor;
pub(crate) use self::cursor::Window;
pub use self::dynamic::{Annotation, Dynamic};
pub use self::error::{Error, ErrorKind, FieldError, Result, did_you_mean};
pub use self::index_definition::{Column, Direction, IndexDefinition, KEY};
pub use self::key::{AnyKey, Id, ToId};
pub(crate) use self::key::{
    Metadata, check_name, check_namespace, is_reserved, namespace_prefix, root_length,
    terminated_length,
};
pub(crate) use self::limits::{ALTERNATIVES, CATALOGUE_ENTRIES, QUERY_TERMS};
#[cfg(feature = "store")]
pub use self::stored::Stored;
pub(crate) use self::text::{decode_base64, serde_as_text};
pub use self::value::{GeoPoint, Value, is_control};
pub(crate) use self::value::{civil, civil_micros, micros, parse_time};
#[cfg(feature = "store")]
pub use self::version::Version;
pub(crate) use self::words::{each_stored_term, search_terms, tokenizer_version};
pub use self::words::{searched_property, words_of};

#[cfg(test)]
pub(crate) use self::codec::tests as samples;
