//! Whether an entity has expired. Its rows stay until a sweep, and every reader looks past them.

use std::sync::Arc;

use foldhash::HashMap;

use super::Stored;
use crate::codec::record::Type;
use crate::key::AnyKey;

/// By kind, the property that says when an entity expires.
pub(crate) type Expiring = Arc<HashMap<String, String>>;

/// The kinds that expire, at one instant.
#[derive(Clone, Debug)]
pub(crate) struct Expiry {
    pub(crate) kinds: Expiring,
    pub(crate) now: i64,
}

impl Expiry {
    /// An entity without a time never expires.
    pub(crate) fn has_passed(&self, key: &AnyKey, stored: &Stored) -> bool {
        let time = self
            .kinds
            .get(&*key.kind())
            .and_then(|name| stored.record().find(name.as_bytes()).ok()?);
        time.is_some_and(|time| time.number(Type::Timestamp).is_ok_and(|time| time <= self.now))
    }
}

/// The entity, unless it has expired.
#[inline]
pub(crate) fn live<S: std::borrow::Borrow<Stored>>(
    expiry: Option<&Expiry>,
    key: &AnyKey,
    stored: Option<S>,
) -> Option<S> {
    stored.filter(|stored| expiry.is_none_or(|expiry| !expiry.has_passed(key, stored.borrow())))
}
