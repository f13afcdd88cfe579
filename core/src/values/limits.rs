//! The limits, which are the same on every backend. Input past one is refused before any write.

/// Bytes in an encoded entity, its key included. It is below Datastore's so as to fit an Azure row.
pub const ENTITY_BYTES: usize = 950_000;
/// Bytes in an indexed string or byte string.
pub const INDEXED_VALUE_BYTES: usize = 1_500;
/// Index entries of one entity, built-in and composite together.
pub const INDEX_ENTRIES: usize = 20_000;
/// Bytes in the composite index entries of one entity.
pub const COMPOSITE_BYTES: usize = 2 << 20;
/// Levels of entities nested in a property.
pub const NESTING: usize = 20;
/// Elements in a key's path.
pub const KEY_DEPTH: usize = 100;
/// Bytes in an encoded key.
pub const KEY_BYTES: usize = 6 << 10;
/// Bytes in a kind, a key's name or a property's name.
pub const NAME_BYTES: usize = 1_500;
/// Characters in a namespace.
pub const NAMESPACE_BYTES: usize = 100;
/// Filters, sorts and the ancestor of one query, together.
pub const QUERY_TERMS: usize = 100;
/// Alternatives that a query's `IN` and `OR` multiply out to, and values in one `NOT IN`.
pub const ALTERNATIVES: usize = 1_000;
/// Groups of one aggregate that one entity is in.
pub const AGGREGATE_GROUPS: usize = 1_000;
/// Different words in one search.
pub const SEARCH_WORDS: usize = 32;
/// Characters of a word that a search looks at.
pub const WORD_CHARACTERS: usize = 32;
/// Bytes in a GQL statement.
pub const GQL_BYTES: usize = 256 << 10;
/// Levels of parentheses in a GQL statement.
pub const GQL_NESTING: usize = 20;
/// Bytes in an `index.yaml`.
pub const MANIFEST_BYTES: usize = 1 << 20;
/// Entities that one transaction writes or deletes.
pub const TRANSACTION_ENTITIES: usize = 10_000;
/// Bytes that one transaction writes.
pub const TRANSACTION_BYTES: usize = 10 << 20;
/// Bytes that one transaction replaces or deletes, in kinds that have a subscription.
pub const RECORDED_BYTES: usize = 32 << 20;
/// Kinds and indexes in one store. Each indexed property name of a kind is one index.
pub const CATALOGUE_ENTRIES: usize = 5_000;
