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
    pub fn auto_now<T: TimeField>(&mut self, field: &mut T) {
        if let Some(clock) = self.clock
            && (!self.is_rewrite || *field == T::unset())
        {
            let now = *self.now.get_or_insert_with(|| clock.now());
            *field = T::at(now);
        }
    }

    /// Sets the field when the entity is created, unless the program has.
    pub fn auto_now_add<T: TimeField>(&mut self, name: &'static str, field: &mut T) {
        if *field == T::unset() {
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

/// A point in time.
pub trait Instant: PartialEq {
    /// The same point as this type.
    fn of(time: Timestamp) -> Self;
}

impl Instant for Timestamp {
    fn of(time: Timestamp) -> Self {
        time
    }
}

/// A field that can hold a time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold a time",
    note = "`auto_now`, `auto_now_add` and `expires` need a `Timestamp`, or an instant of chrono or time, alone or in an `Option`"
)]
pub trait TimeField: PartialEq + Sized {
    /// Its value until it is set: `None`, or else the start of 1970.
    fn unset() -> Self;
    /// Its value with this time.
    fn at(time: Timestamp) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Instant> TimeField for T {
    fn unset() -> Self {
        T::of(Timestamp::UNIX_EPOCH)
    }

    fn at(time: Timestamp) -> Self {
        T::of(time)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Instant> TimeField for Option<T> {
    fn unset() -> Self {
        None
    }

    fn at(time: Timestamp) -> Self {
        Some(T::of(time))
    }
}
