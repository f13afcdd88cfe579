//! What a model's fields are told of the write that they are being prepared for.

use std::fmt::Display;

use jiff::Timestamp;
use smallvec::SmallVec;

use super::Codec;
use crate::values::{Clock, Error, Result};

/// One write of one entity, for the fields that record its time and for validators.
#[derive(Debug)]
pub struct WriteContext<'a> {
    /// There is none when an entity is only being compared with its computed fields.
    clock: Option<&'a Clock>,
    /// A rewrite does not count as an edit, so it keeps the times that are already set.
    is_rewrite: bool,
    /// Read when a field first needs it.
    now: Option<Timestamp>,
    /// Properties that were set only in case the entity is new. A stored value wins over them.
    pub(crate) provisional: SmallVec<[&'static str; 1]>,
    /// What is wrong with the fields so far.
    refusals: Vec<Error>,
}

impl<'a> WriteContext<'a> {
    pub(crate) fn new(clock: &'a Clock) -> Self {
        Self { clock: Some(clock), ..Self::recomputing() }
    }

    pub(crate) fn rewriting(clock: &'a Clock) -> Self {
        Self { is_rewrite: true, ..Self::new(clock) }
    }

    pub(crate) fn recomputing() -> Self {
        Self {
            clock: None,
            is_rewrite: false,
            now: None,
            provisional: SmallVec::new(),
            refusals: Vec::new(),
        }
    }

    /// Whether hooks and validators are to run.
    #[inline]
    pub fn is_write(&self) -> bool {
        self.clock.is_some()
    }

    /// Sets the field on every write.
    pub fn auto_now(&mut self, field: &mut impl TimeField) {
        if let Some(clock) = self.clock
            && (!self.is_rewrite || field.is_unset())
        {
            let now = *self.now.get_or_insert_with(|| clock.now());
            field.set(now);
        }
    }

    /// Sets the field when the entity is created, unless the program has.
    pub fn auto_now_add(&mut self, name: &'static str, field: &mut impl TimeField) {
        if field.is_unset() {
            self.auto_now(field);
            self.provisional.push(name);
        }
    }

    /// Changes a field to the value that reading it back will give.
    #[inline]
    pub fn normalize<C: Codec>(&mut self, name: &str, field: &mut C::Field) -> Result<()> {
        let earlier = self.refusals.len();
        match C::normalize(field, self) {
            Err(refusal) if refusal.is_bad_input() => self.refusals.push(refusal),
            outcome => outcome.map_err(|error| error.in_property(name))?,
        }
        for refusal in &mut self.refusals[earlier..] {
            *refusal = refusal.clone().in_property(name);
        }
        Ok(())
    }

    /// Notes a validator's refusal of the named property, or else of the whole struct.
    pub fn validated(&mut self, name: Option<&str>, verdict: Result<(), impl Display>) {
        let Err(problem) = verdict else { return };
        let problem = problem.to_string();
        let refusal = Error::invalid(&problem).blaming([], &problem);
        self.refusals.push(match name {
            Some(name) => refusal.in_property(name).with_properties([name]),
            None => refusal,
        });
    }

    /// How many refusals have been noted.
    #[inline]
    pub fn refusals(&self) -> usize {
        self.refusals.len()
    }

    /// Fails with all that has been refused.
    #[inline]
    pub(crate) fn verdict(&mut self) -> Result<()> {
        Error::all(self.refusals.drain(..)).map_or(Ok(()), Err)
    }
}

/// A field that can hold a time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold a time",
    note = "`auto_now`, `auto_now_add` and `expires` need a `Timestamp` or an `Option<Timestamp>`"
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
