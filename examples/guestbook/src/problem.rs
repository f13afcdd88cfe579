//! What can go wrong, in a visitor's words.

use std::fmt;

use axum::http::StatusCode;
use kinstore::{Error, ErrorKind};

pub(crate) enum Problem {
    NoSuchPage,
    BrokenLink,
    UnusableBookName,
    UnreadableForm,
    Blank,
    TooLong { what: &'static str, length: usize, most: usize },
    NotRead,
    NotSaved,
    MaybeSaved,
}

impl Problem {
    pub(crate) fn of_reading(error: &Error) -> Self {
        Self::of(error, Self::NotRead)
    }

    pub(crate) fn of_writing(error: &Error, was_in_doubt: bool) -> Self {
        let is_in_doubt = was_in_doubt || error.kind() == ErrorKind::OutcomeUnknown;
        Self::of(error, if is_in_doubt { Self::MaybeSaved } else { Self::NotSaved })
    }

    fn of(error: &Error, failure: Self) -> Self {
        // The book's name is the only part of a key that a visitor chooses.
        if error.is_bad_input() {
            return Self::UnusableBookName;
        }
        eprintln!("{error}");
        failure
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::NoSuchPage => StatusCode::NOT_FOUND,
            Self::NotRead | Self::NotSaved | Self::MaybeSaved => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSuchPage => "There is no such page.",
            Self::BrokenLink => "That link is damaged or out of date. These are the latest greetings.",
            Self::UnusableBookName => "No guestbook can have this name. Nothing was saved.",
            Self::UnreadableForm => "Not saved: the form was too large, or damaged. Go back to get your text.",
            Self::Blank => "Not saved: write a greeting first.",
            Self::TooLong { what, length, most } => {
                return write!(f, "Not saved. {what} has at most {most} characters, and this has {length}.");
            }
            Self::NotRead => "The greetings cannot be read just now. Please try again soon.",
            Self::NotSaved => "Not saved: the guestbook is down just now. Please sign again soon.",
            Self::MaybeSaved => "Your greeting may not have been saved. Please sign again: it will appear only once.",
        })
    }
}
