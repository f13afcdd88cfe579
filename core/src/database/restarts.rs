//! Starting a read again when its view is lost.
//!
//! A read that has given its caller nothing yet first tries the backend's
//! [quick view](crate::backend::Backend::quick_view), and after that a snapshot. A stream cannot
//! start again, so it takes a snapshot at once.

use super::store::Store;
use crate::backend::Deadline;
use crate::values::Result;

/// How many times a read starts again. Its deadline alone would not do, since progress renews that.
const MOST_RESTARTS: u32 = 8;

/// What one read carries from try to try.
#[derive(Default)]
pub(crate) struct Restarts {
    count: u32,
    deadline: Option<Deadline>,
}

impl Restarts {
    pub(crate) fn is_first_try(&self) -> bool {
        self.count == 0
    }

    /// The deadline for the next try, which is what the last one has left.
    #[inline]
    pub(crate) fn take_deadline(&mut self, store: &Store) -> Deadline {
        self.deadline.take().unwrap_or_else(|| store.deadline())
    }

    /// Whether to start again after a try that had this outcome and this deadline.
    #[inline]
    pub(crate) fn is_due<T>(&mut self, outcome: &Result<T>, deadline: Deadline) -> bool {
        let is_lost = outcome.as_ref().is_err_and(|error| error.is_view_lost());
        if !is_lost || self.count == MOST_RESTARTS {
            return false;
        }
        self.count += 1;
        self.deadline = Some(deadline);
        true
    }
}
