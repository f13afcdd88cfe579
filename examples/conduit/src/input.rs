//! What several requests have in common.

use serde::{Deserialize, Deserializer};

const DEFAULT_LIMIT: usize = 20;
const LARGEST_LIMIT: usize = 100;

/// Which part of a list is wanted.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Window {
    limit: Option<usize>,
    #[serde(default)]
    pub(crate) offset: usize,
}

impl Window {
    pub(crate) fn limit(self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).min(LARGEST_LIMIT)
    }
}

/// Reads a member of an update. Only one that is left out is `None`: a null must suit `T`.
pub(crate) fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Applies one member of an update.
pub(crate) fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}
