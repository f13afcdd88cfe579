//! What derived code calls to read, write and stamp a struct's fields.

use jiff::Timestamp;
use smallvec::SmallVec;

use super::PropertyType;
use crate::clock::Clock;
use crate::codec::record::{Record, RecordWriter};
use crate::error::{Error, ErrorKind, Result};

impl RecordWriter<'_> {
    /// Writes a field as a property.
    #[inline]
    pub fn field<T: PropertyType>(&mut self, name: &str, indexed: bool, value: &T) -> Result<()> {
        let out = self.property(name.as_bytes(), indexed);
        value.encode(out).map_err(|error| error.in_property(name))
    }
}

/// Reads properties by name, quickest in the order in which they were written.
#[derive(Debug)]
pub struct FieldReader<'a> {
    whole: Record<'a>,
    unread: Record<'a>,
}

impl<'a> FieldReader<'a> {
    #[inline]
    pub(crate) fn new(record: Record<'a>) -> Self {
        Self { whole: record.clone(), unread: record }
    }

    /// Reads a property as a field.
    #[inline]
    pub fn field<T: PropertyType>(&mut self, name: &str) -> Result<T> {
        let value = match self.unread.next().transpose()? {
            Some(next) if next.name == name.as_bytes() => Some(next.value),
            _ => self.whole.clone().find(name.as_bytes())?,
        };
        match value {
            Some(value) => T::decode(value),
            None => {
                T::absent().ok_or_else(|| Error::new(ErrorKind::Incompatible, "it is not stored"))
            }
        }
        .map_err(|error| error.in_property(name))
    }
}

/// The time of a write, for the fields that record it.
#[derive(Debug)]
pub struct Stamps<'a> {
    clock: &'a Clock,
    /// Read when a field first needs it.
    now: Option<Timestamp>,
    /// Properties that were set only in case the entity is new. A stored value wins over them.
    pub(crate) provisional: SmallVec<[&'static str; 1]>,
}

impl<'a> Stamps<'a> {
    pub(crate) fn new(clock: &'a Clock) -> Self {
        Self { clock, now: None, provisional: SmallVec::new() }
    }

    /// Sets the field on every write.
    pub fn auto_now(&mut self, field: &mut impl TimeField) {
        field.set(*self.now.get_or_insert_with(|| self.clock.now()));
    }

    /// Sets the field when the entity is created, unless the program has.
    pub fn auto_now_add(&mut self, name: &'static str, field: &mut impl TimeField) {
        if field.is_unset() {
            self.auto_now(field);
            self.provisional.push(name);
        }
    }
}

/// A field that can hold the time of a write.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold the time of a write",
    note = "`auto_now` and `auto_now_add` need a `Timestamp` or an `Option<Timestamp>`"
)]
pub trait TimeField {
    /// Whether it still has its `Default` value.
    fn is_unset(&self) -> bool;
    /// Stores the time.
    fn set(&mut self, now: Timestamp);
}

#[diagnostic::do_not_recommend]
impl TimeField for Timestamp {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    fn set(&mut self, now: Timestamp) {
        *self = now;
    }
}

#[diagnostic::do_not_recommend]
impl TimeField for Option<Timestamp> {
    fn is_unset(&self) -> bool {
        self.is_none()
    }

    fn set(&mut self, now: Timestamp) {
        *self = Some(now);
    }
}
