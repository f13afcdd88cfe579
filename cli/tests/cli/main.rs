//! The command line, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod conformance;
mod console;
mod entities;
mod expiry;
mod import;
mod indexes;
mod migrations;
#[cfg(feature = "postgres-server")]
mod postgres;
mod query;
#[cfg(feature = "azurite")]
mod sign_in;
mod stats;
mod subscriptions;
#[cfg(feature = "azurite")]
mod tables;
mod verify;

use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// A folder to run commands in, whose store is `redb:store`.
struct Shell {
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Shell {
    fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            environment: vec![("KINSTORE_URL", "redb:store".into())],
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kinstore"));
        command.args(arguments).current_dir(&self.folder);
        // No test may reach the developer's own account, or use their credentials.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.contains("AZURE_") || text.starts_with("PG") {
                command.env_remove(name);
            }
        }
        command
            .envs(self.environment.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn pipe(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        // The command may refuse its input before reading it all.
        child.stdin.take().unwrap().write_all(input.as_ref()).ok();
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code().unwrap(), out, err }
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe("", arguments)
    }

    fn has_store(&self) -> bool {
        self.folder.path().join("store").exists()
    }
}

impl Ran {
    /// The output of a command that must have succeeded.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(
            words.iter().all(|word| self.err.contains(word)),
            "{words:?} are not all in: {}",
            self.err
        );
    }
}

/// An entity of the kind `A` as a line of JSON.
fn line(id: u32, properties: &str) -> String {
    format!(
        "{{\"key\":{{\"path\":[{{\"kind\":\"A\",\"id\":\"{id}\"}}]}},\"properties\":{{{properties}}}}}\n"
    )
}
