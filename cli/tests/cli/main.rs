//! The command line, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod conformance;
mod console;
mod csv_in;
mod csv_out;
mod entities;
mod expiry;
mod export_writer;
mod import;
mod indexes;
mod managed;
mod migrations;
#[cfg(feature = "google")]
mod ndb;
#[cfg(feature = "postgres-server")]
mod postgres;
mod query;
mod serve;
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

    /// Writes a file in the folder, and any folders that it is in.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Opens the store as a program with these models would, and closes it after `work`.
    fn with_models(
        &self,
        manifest: kinstore::Manifest,
        work: impl AsyncFnOnce(&kinstore::Datastore),
    ) {
        let url = self.store_url();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { work(&kinstore::open(&url, manifest).await.unwrap()).await });
    }

    /// The URL of its store, for a program that runs in another folder.
    fn store_url(&self) -> String {
        format!("redb:{}", self.folder.path().join("store").display())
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
