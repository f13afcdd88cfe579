//! Whether an entity has expired. Its rows stay until a sweep, and every reader skips them.
//!
//! The catalogue says which kinds expire, so every version of a program goes by the same rule.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::contents::Catalogue;
use super::kind::Kind;
use crate::values::{AnyKey, Stored, Type};

/// The kinds that expire, at one instant.
#[derive(Clone)]
pub(crate) struct Expiry {
    pub(crate) catalogue: Arc<Catalogue>,
    /// In microseconds, as times are stored.
    pub(crate) now: i64,
    pub(crate) listener: Option<Arc<dyn ExpiryListener>>,
    /// If given, this keeps the earliest expiry time still to come among the entities checked.
    pub(crate) soonest: Option<Arc<AtomicI64>>,
}

/// Is told whenever an entity is found to have expired.
pub(crate) trait ExpiryListener: Send + Sync {
    fn met_expired(&self);
}

impl Expiry {
    pub(crate) fn has_passed(&self, key: &AnyKey, stored: &Stored) -> bool {
        let Some(kind) = self.catalogue.kind_of(key) else { return false };
        let Some(property) = &kind.expires else { return false };
        let Some(time) = stored.time_of(property) else { return false };
        let has_passed = time <= kind.expiry_time(self.now);
        if has_passed && let Some(listener) = &self.listener {
            listener.met_expired();
        }
        if time > self.now
            && let Some(soonest) = &self.soonest
        {
            soonest.fetch_min(time, Ordering::Relaxed);
        }
        has_passed
    }
}

impl Catalogue {
    /// Whether this kind expires or, without one, whether any does.
    pub(crate) fn has_expiry(&self, kind: Option<&str>) -> bool {
        match kind {
            Some(name) => self.kinds.get(name).is_some_and(|kind| kind.expires.is_some()),
            None => self.kinds.values().any(|kind| kind.expires.is_some()),
        }
    }
}

impl Kind {
    pub(crate) fn has_expired(&self, stored: &Stored, now: i64) -> bool {
        let Some(property) = &self.expires else { return false };
        stored.is_due(property, self.expiry_time(now))
    }

    /// The latest time that has expired by `now`.
    pub(crate) fn expiry_time(&self, now: i64) -> i64 {
        self.expiry_stopped_at.map_or(now, |stop| stop.min(now))
    }
}

impl Stored {
    /// Whether a property is a time no later than `now`. An entity without a time never expires.
    pub(crate) fn is_due(&self, property: &str, now: i64) -> bool {
        self.time_of(property).is_some_and(|time| time <= now)
    }

    fn time_of(&self, property: &str) -> Option<i64> {
        let Ok(Some(value)) = self.record().find(property.as_bytes()) else { return None };
        value.number(Type::Timestamp).ok()
    }
}

/// The entity, unless it has expired.
#[inline]
pub(crate) fn live<S: Borrow<Stored>>(
    expiry: Option<&Expiry>,
    key: &AnyKey,
    stored: Option<S>,
) -> Option<S> {
    let Some(expiry) = expiry else { return stored };
    stored.filter(|stored| !expiry.has_passed(key, stored.borrow()))
}
