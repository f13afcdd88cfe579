//! The protocol buffers of an export, with only the fields that are read.
//!
//! Those of entities are App Engine's version 3, as `entity_bytes_pb2.py` in Google's package
//! `appengine-python-standard` describes them. Those of the metadata are as real exports have them.

use prost::Message;

#[derive(Message)]
pub(super) struct OverallMetadata {
    #[prost(message, repeated, tag = "1")]
    pub(super) parts: Vec<ListedPart>,
}

#[derive(Message)]
pub(super) struct ListedPart {
    /// The path of the part's metadata file.
    #[prost(string, tag = "2")]
    pub(super) path: String,
    #[prost(uint64, tag = "3")]
    pub(super) entities: u64,
}

#[derive(Message)]
pub(super) struct PartMetadata {
    #[prost(message, repeated, tag = "2")]
    pub(super) kinds: Vec<ListedKind>,
}

#[derive(Message)]
pub(super) struct ListedKind {
    #[prost(string, repeated, tag = "2")]
    pub(super) files: Vec<String>,
}

/// `EntityProto`.
#[derive(Message)]
pub(super) struct Entity {
    #[prost(message, optional, tag = "13")]
    pub(super) key: Option<Reference>,
    #[prost(message, repeated, tag = "14")]
    pub(super) indexed: Vec<Property>,
    #[prost(message, repeated, tag = "15")]
    pub(super) unindexed: Vec<Property>,
}

/// An entity's own key.
#[derive(Message)]
pub(super) struct Reference {
    #[prost(message, optional, tag = "14")]
    pub(super) path: Option<Path>,
    #[prost(string, tag = "20")]
    pub(super) namespace: String,
}

#[derive(Message)]
pub(super) struct Path {
    #[prost(group, repeated, tag = "1")]
    pub(super) elements: Vec<PathElement>,
}

#[derive(Message)]
pub(super) struct PathElement {
    #[prost(string, tag = "2")]
    pub(super) kind: String,
    #[prost(int64, tag = "3")]
    pub(super) id: i64,
    #[prost(string, optional, tag = "4")]
    pub(super) name: Option<String>,
}

/// One value. A list is a property for each element, all with one name.
#[derive(Message)]
pub(super) struct Property {
    #[prost(int32, tag = "1")]
    pub(super) meaning: i32,
    #[prost(string, tag = "2")]
    pub(super) meaning_uri: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(bool, tag = "4")]
    pub(super) multiple: bool,
    #[prost(message, optional, tag = "5")]
    pub(super) value: Option<PropertyValue>,
}

/// At most one field is set. With none it is null.
#[derive(Message)]
pub(super) struct PropertyValue {
    #[prost(int64, optional, tag = "1")]
    pub(super) integer: Option<i64>,
    #[prost(bool, optional, tag = "2")]
    pub(super) boolean: Option<bool>,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub(super) bytes: Option<Vec<u8>>,
    #[prost(double, optional, tag = "4")]
    pub(super) double: Option<f64>,
    #[prost(group, optional, tag = "5")]
    pub(super) point: Option<PointValue>,
    #[prost(group, optional, tag = "8")]
    pub(super) user: Option<UserValue>,
    #[prost(group, optional, tag = "12")]
    pub(super) reference: Option<ReferenceValue>,
}

#[derive(Message)]
pub(super) struct PointValue {
    #[prost(double, tag = "6")]
    pub(super) latitude: f64,
    #[prost(double, tag = "7")]
    pub(super) longitude: f64,
}

#[derive(Message)]
pub(super) struct UserValue {
    #[prost(string, tag = "9")]
    pub(super) email: String,
    #[prost(string, tag = "10")]
    pub(super) auth_domain: String,
    #[prost(int64, tag = "18")]
    pub(super) internal_id: i64,
    #[prost(string, optional, tag = "19")]
    pub(super) user_id: Option<String>,
    #[prost(string, optional, tag = "21")]
    pub(super) federated_identity: Option<String>,
    #[prost(string, optional, tag = "22")]
    pub(super) federated_provider: Option<String>,
}

/// A key as a value.
#[derive(Message)]
pub(super) struct ReferenceValue {
    #[prost(group, repeated, tag = "14")]
    pub(super) elements: Vec<ReferenceElement>,
    #[prost(string, tag = "20")]
    pub(super) namespace: String,
}

#[derive(Message)]
pub(super) struct ReferenceElement {
    #[prost(string, tag = "15")]
    pub(super) kind: String,
    #[prost(int64, tag = "16")]
    pub(super) id: i64,
    #[prost(string, optional, tag = "17")]
    pub(super) name: Option<String>,
}
