//! `index.yaml`, App Engine's list of composite indexes: reading it, checking it against the
//! models, and rewriting its generated part.

mod definition;
mod edit;
mod file;
#[cfg(test)]
mod tests;

pub use self::definition::{Column, Direction, IndexDefinition};
pub use self::edit::{Origin, replace_file};
pub use self::file::{IndexFile, Listed, check_indexed};

/// The name by which a query or an index refers to an entity's key.
pub const KEY: &str = "__key__";
