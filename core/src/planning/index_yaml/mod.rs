//! `index.yaml`, App Engine's list of composite indexes: reading it, checking it against the
//! models, and rewriting its generated part.

mod edit;
mod file;
#[cfg(test)]
mod tests;

pub use self::edit::{Origin, replace_file};
pub use self::file::{IndexFile, Listed, check_indexed};
