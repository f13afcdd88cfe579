//! App Engine's URL-safe keys, which old links hold: base64 of its protocol buffer `Reference`.
//!
//! The application and the database are dropped, since a store is one database of one application.

use prost::Message;

use super::{AnyKey, Id};

#[derive(Message)]
struct Reference {
    #[prost(string, optional, tag = "13")]
    app: Option<String>,
    #[prost(message, optional, tag = "14")]
    path: Option<Path>,
    #[prost(string, tag = "20")]
    namespace: String,
}

#[derive(Message)]
struct Path {
    #[prost(group, repeated, tag = "1")]
    elements: Vec<Element>,
}

#[derive(Message)]
struct Element {
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(int64, optional, tag = "3")]
    id: Option<i64>,
    #[prost(string, optional, tag = "4")]
    name: Option<String>,
}

/// The key, if these are the bytes of a complete `Reference`.
pub(super) fn decode(bytes: &[u8]) -> Option<AnyKey> {
    let Ok(Reference { app: Some(_), path: Some(path), namespace }) = Reference::decode(bytes)
    else {
        return None;
    };
    let mut elements = Vec::new();
    for element in &path.elements {
        let id = match (element.id, &element.name) {
            (Some(number), None) => Id::Number(number),
            (None, Some(name)) => Id::Name(name.into()),
            _ => return None,
        };
        elements.push((element.kind.as_str(), id));
    }
    AnyKey::from_path(&namespace, elements)
}
