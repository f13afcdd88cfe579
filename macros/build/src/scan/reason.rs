//! Why a query could not be followed, and what its author can do about it.

use std::fmt;

use super::draft::Guess;
use super::value::MAX_FORMS;
use crate::Place;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reason {
    pub(super) cause: Cause,
    /// Where the scan lost sight of it.
    pub(super) place: Place,
    pub(super) guess: Option<Guess>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// It is given to this function, method or macro.
    PassedTo(String),
    Stored,
    /// It is kept in a struct that has this method.
    ImplicitMethod(&'static str),
    Pattern,
    /// This function returns it, and may have callers that were not seen.
    Returned(String),
    /// An item among a macro's tokens returns it.
    ItemInMacro,
    /// This method of the builder is given something unknown.
    Argument(&'static str),
    Text,
    Kind,
    Forms,
    /// This function was not entered, because too many were under way.
    Depth(String),
    UnseenStart,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Guess { method, call, .. }) = &self.guess {
            write!(
                f,
                "the build takes `{method}` at {call} for your method of that name. If it is another \
                 crate's, rename yours. If it is yours, then "
            )?;
        }
        let place = &self.place;
        match &self.cause {
            Cause::PassedTo(name) => write!(
                f,
                "at {place} it is passed to `{name}`, which the build does not see into. Run it \
                 there instead, or pass it to a function of your own"
            ),
            Cause::Stored => write!(
                f,
                "at {place} it is stored where the build does not see it again. Keep it in a \
                 local, a `Vec`, an `Option` or a struct of your own"
            ),
            Cause::ImplicitMethod(name) => write!(
                f,
                "at {place} it is kept in a struct whose own `{name}` can reach it with no call that the \
                 build sees. Keep it in a struct without one"
            ),
            Cause::Pattern => write!(
                f,
                "at {place} it meets a pattern that the build does not follow. Bind it to a plain name"
            ),
            Cause::Returned(name) => write!(
                f,
                "`{name}` at {place} returns it, and the build finds no caller or not all of them. \
                 Remove it if it is unused, or else make it a plain function that is called by name \
                 and has `Query<..>` in its signature"
            ),
            Cause::ItemInMacro => write!(
                f,
                "an item inside a macro returns it at {place}, and the build does not see who uses \
                 that. Move the item out of the macro"
            ),
            Cause::Argument(method) => write!(
                f,
                "the build cannot tell what `{method}` is given at {place}. Make that from the \
                 model's constants, choosing among them with `if` or `match`"
            ),
            Cause::Text => write!(
                f,
                "the build cannot tell the text of the statement at {place}. Write it as a literal \
                 or a constant, and pass values with `bind`"
            ),
            Cause::Kind => write!(
                f,
                "the build cannot tell which kind it is for when it runs at {place}. Name the \
                 model, as in `Item::query()` or `list::<Item>(..)`"
            ),
            Cause::Forms => write!(
                f,
                "at {place} it has more forms than the {MAX_FORMS} that the build follows. Give it \
                 fewer optional parts"
            ),
            Cause::Depth(name) => write!(
                f,
                "`{name}` at {place} calls itself, or helpers nest too deep. Use a loop, or fewer helpers"
            ),
            Cause::UnseenStart => write!(
                f,
                "it is extended at {place}, but the build does not see where it comes from. Start \
                 it with `query()` in this package or a path dependency, and finish building it \
                 before it passes through another crate's code"
            ),
        }
    }
}
