//! A server on a free port of loopback.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

pub struct Process {
    child: Child,
    pub address: SocketAddr,
}

impl Process {
    pub fn start(mut command: Command) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        command.args(["--host=127.0.0.1", &format!("--port={}", address.port())]);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, address })
    }

    /// A size from the process's `/proc/<pid>/status`, by the name of its field.
    pub fn megabytes(&self, field: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such size")?;
        let kibibytes: u64 = line.split_whitespace().nth(1).unwrap_or_default().parse()?;
        Ok(kibibytes * 1024 / 1_000_000)
    }

    /// The time that its threads have run so far, in user and system mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, after_name) = stat.rsplit_once(") ").context("no name in stat")?;
        // These are `utime` and `stime`, in hundredths of a second.
        let times = after_name.split(' ').skip(11).take(2);
        let ticks = times.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
