//! Asking before something that cannot be undone.

use std::fmt::Display;
use std::io::{self, Write};

use clap::Args;

use crate::failure::{Failure, Result};
use crate::output::printable;

#[derive(Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Anything but a yes is a no, the end of the input included.
    pub(crate) fn ask(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", printable(&question.to_string())).ok();
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::failed("nothing was changed; answer yes, or pass --yes")),
        }
    }
}
