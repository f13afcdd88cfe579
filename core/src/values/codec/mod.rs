//! The two byte formats: [`record`] holds an entity's properties, and [`ordered`] makes values
//! compare as bytes, for keys and index entries. Both are on disk, so neither may change within
//! a format version.

pub(crate) mod ordered;
pub(crate) mod record;
#[cfg(test)]
pub(crate) mod tests;

use smallvec::SmallVec;

/// Bytes under construction. Most keys, operands and bounds fit without an allocation.
pub(crate) type Buffer = SmallVec<[u8; 48]>;
