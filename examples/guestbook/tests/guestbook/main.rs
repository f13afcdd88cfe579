//! The guestbook, run as a program on loopback.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

#[cfg(feature = "browser")]
mod browser;
#[cfg(feature = "browser")]
mod console;
#[cfg(feature = "browser")]
mod history;
mod http;
#[cfg(feature = "browser")]
mod mishaps;
#[cfg(feature = "google")]
mod python;
#[cfg(feature = "browser")]
mod signing;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A program that is killed when the test ends.
struct Running(Child);

impl Running {
    /// Starts it, and waits for the line that has `marker`. Returns what follows that.
    fn start(command: &mut Command, marker: &str) -> (Self, String) {
        let mut running =
            Self(command.stdout(Stdio::piped()).spawn().expect("the program is installed"));
        let mut lines = BufReader::new(running.0.stdout.as_mut().unwrap()).lines();
        let rest = lines.find_map(|line| Some(line.unwrap().split_once(marker)?.1.to_owned()));
        (running, rest.expect("it says that it has started"))
    }

    /// Asks it to stop, as a service manager does.
    #[cfg(unix)]
    fn terminate(&self) {
        Command::new("sh").args(["-c", &format!("kill -TERM {}", self.0.id())]).status().unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The guestbook, and its host and port.
fn guestbook(store: &str) -> (Running, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guestbook"));
    let (running, address) =
        Running::start(command.args(["--store", store, "--port", "0"]), "http://");
    (running, address.trim_end_matches('/').to_owned())
}
