//! A server's folder and process, which last no longer than the process that made them.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

/// Neither server runs as root, so root runs them as the user `nobody`.
const NOBODY: u32 = 65534;

/// A shell script that waits until its input closes, which happens however the parent ends. Then it
/// sends the signal `$2` to the process named in `$1/pid`, and removes the folder `$1`.
const WATCHDOG: &str = r#"
trap '' INT TERM HUP
read -r _
if pid=$(cat "$1/pid"); then
    kill "-$2" "$pid"
    tries=0
    while [ "$tries" -lt 40 ] && kill -0 "$pid"; do sleep 0.05; tries=$((tries + 1)); done
fi
rm -rf "$1"
"#;

#[derive(Debug)]
pub(crate) struct Daemon {
    pub(crate) folder: PathBuf,
    is_root: bool,
    /// The signal that ends the server at once, with any children.
    kill_signal: &'static str,
    watchdog: Child,
    process: Option<Child>,
}

impl Daemon {
    pub(crate) fn new(kill_signal: &'static str) -> io::Result<Self> {
        let template = env::temp_dir().join("kinstore-postgres.XXXXXX");
        let printed = output_of(Command::new("mktemp").arg("-d").arg(template))?;
        let folder = PathBuf::from(printed.trim());
        let is_root = folder.metadata()?.uid() == 0;
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", WATCHDOG, "watchdog"]).arg(&folder).arg(kill_signal);
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let daemon = Self { folder, is_root, kill_signal, watchdog, process: None };
        daemon.hand_over(&daemon.folder)?;
        Ok(daemon)
    }

    /// Makes the server's user the owner of a path.
    fn hand_over(&self, path: &Path) -> io::Result<()> {
        if self.is_root { chown(path, Some(NOBODY), Some(NOBODY)) } else { Ok(()) }
    }

    /// Writes a file in the folder that only the server's user can read.
    pub(crate) fn write(&self, name: &str, contents: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        self.hand_over(&path)
    }

    /// A command that runs in the folder, as the server's user, with none of our environment.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().env("LC_ALL", "C").stdin(Stdio::null());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Starts the server, and returns once its log has these words.
    pub(crate) fn start(&mut self, mut command: Command, words: &str) -> io::Result<()> {
        let log_path = self.folder.join("log");
        let log = fs::File::create(&log_path)?;
        command.stdout(log.try_clone()?).stderr(log);
        let process = self.process.insert(command.spawn()?);
        fs::write(self.folder.join("pid"), process.id().to_string())?;
        let started = Instant::now();
        loop {
            let log = fs::read_to_string(&log_path)?;
            if log.contains(words) {
                return Ok(());
            }
            if process.try_wait()?.is_some() || started.elapsed() > Duration::from_secs(120) {
                self.stop(self.kill_signal)?;
                return Err(io::Error::other(format!(
                    "{:?} did not start:\n{log}",
                    command.get_program()
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Sends the server a signal, and waits until it has ended.
    pub(crate) fn stop(&mut self, signal: &str) -> io::Result<()> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        if process.try_wait()?.is_none() {
            let kill = format!("kill -{signal} {}", process.id());
            output_of(Command::new("sh").args(["-c", &kill]))?;
            process.wait()?;
        }
        fs::remove_file(self.folder.join("pid"))
    }

    pub(crate) fn log(&self) -> io::Result<String> {
        fs::read_to_string(self.folder.join("log"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // If this fails, the watchdog tries too. `wait` wakes it, by closing its input.
        self.stop(self.kill_signal).ok();
        self.watchdog.wait().ok();
    }
}

/// Runs a command to its end, and gives what it printed.
pub(crate) fn output_of(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| io::Error::other(format!("running {program}: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "{program}: {}",
            String::from_utf8_lossy(&output.stderr)
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The path that a variable of `scripts/setup-postgres` holds.
pub(crate) fn installed(variable: &str) -> io::Result<PathBuf> {
    let missing =
        || io::Error::other(format!("{variable} is not set; run `. scripts/setup-postgres` first"));
    env::var_os(variable).map(PathBuf::from).ok_or_else(missing)
}

/// A port that is free now. It is below those that the system hands out, so that no client takes it
/// while its server restarts.
pub(crate) fn free_port() -> io::Result<u16> {
    for attempt in 0..100 {
        let random = RandomState::new().hash_one(attempt);
        let port = 20_000 + (random % 12_000) as u16;
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return Ok(port);
        }
    }
    Err(io::Error::other("no port is free"))
}
