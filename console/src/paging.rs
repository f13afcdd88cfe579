//! Moving between pages.
//!
//! Reading backwards can need an index of its own, and a plain table cannot be read so at all. So
//! an address carries a *trail*: where each earlier page began, from the latest back.

use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;

/// Browsers and servers limit an address, so a longer trail forgets its earliest pages.
const TRAIL_BYTES: usize = 4_000;
/// Stands in a trail for the start of the first page.
const FIRST: &str = "~";

/// The parameters that say which page is wanted.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Paging {
    after: String,
    trail: String,
}

#[derive(Default)]
pub(crate) struct PageLinks {
    pub(crate) first: Option<String>,
    pub(crate) previous: Option<String>,
    pub(crate) next: Option<String>,
}

impl Paging {
    /// Where the page begins, unless it is the first.
    pub(crate) fn start<C: FromStr>(&self) -> Result<Option<C>, C::Err> {
        (!self.after.is_empty()).then(|| self.after.parse()).transpose()
    }

    /// The links of this page, among those at `path` with these other parameters.
    pub(crate) fn links(
        &self,
        path: &str,
        parameters: &[(&str, &str)],
        next: Option<impl Display>,
    ) -> PageLinks {
        let to = |after: &str, trail: &str| {
            crate::link::to(path, &[parameters, &[("after", after), ("trail", trail)]].concat())
        };
        let is_first = self.after.is_empty();
        let previous = match self.trail.split_once(' ') {
            Some((FIRST, _)) => Some(to("", "")),
            Some((start, rest)) => Some(to(start, rest)),
            None => None,
        };
        let mut trail = format!("{} {}", if is_first { FIRST } else { &self.after }, self.trail);
        // A start that this cuts short has no space after it, and so is never used.
        trail.truncate(trail.floor_char_boundary(TRAIL_BYTES));
        PageLinks {
            first: (!is_first).then(|| to("", "")),
            previous,
            next: next.map(|next| to(&next.to_string(), &trail)),
        }
    }
}
