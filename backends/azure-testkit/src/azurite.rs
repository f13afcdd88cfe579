//! An Azurite process that lives no longer than its parent.

use std::{
    env,
    io::{self, BufRead, BufReader},
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

/// The emulator's account.
pub const ACCOUNT: &str = "devstoreaccount1";
/// The emulator's key, which Microsoft publishes.
pub const KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// Azurite's table service, in memory on a free loopback port, with telemetry off.
///
/// It stops when this is dropped, and when this process ends or is killed.
#[derive(Debug)]
pub struct Azurite {
    /// Holds the pipe whose closing `launch.js` waits for.
    child: Child,
    address: SocketAddr,
}

impl Azurite {
    /// Starts an empty instance, from the folder that `KINSTORE_AZURITE` names.
    pub fn start() -> io::Result<Self> {
        let modules = env::var_os("KINSTORE_AZURITE").ok_or_else(|| {
            io::Error::other("KINSTORE_AZURITE is not set; run `. scripts/setup-azure` first")
        })?;
        let main = std::path::absolute(Path::new(&modules).join("azurite/dist/src/table/main.js"))?;
        let mut child = Command::new("node")
            .args(["--eval", include_str!("launch.js"), "--"])
            .arg(&main)
            .args(["--tableHost", "127.0.0.1", "--tablePort", "0"])
            .args(["--inMemoryPersistence", "--disableTelemetry", "--silent"])
            // Closing an idle connection could race with a request, and look like a fault.
            .args(["--tableKeepAliveTimeout", "3600"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("running node: {error}")))?;

        let mut line = String::new();
        if let Some(stdout) = child.stdout.take() {
            BufReader::new(stdout).read_line(&mut line)?;
        }
        let Ok(port) = line.trim().parse() else {
            let stderr = child.wait_with_output()?.stderr;
            let stderr = String::from_utf8_lossy(&stderr);
            return Err(io::Error::other(format!("{} did not start: {stderr}", main.display())));
        };
        // Copied, not inherited: a test runner waits for every process that holds its stderr open.
        if let Some(mut stderr) = child.stderr.take() {
            std::thread::spawn(move || io::copy(&mut stderr, &mut io::stderr()));
        }
        Ok(Self { child, address: (Ipv4Addr::LOCALHOST, port).into() })
    }

    /// The instance that this process shares, started on first use. Keep tests apart with
    /// [`fresh_table_name`](crate::fresh_table_name).
    pub fn shared() -> io::Result<&'static Self> {
        static SHARED: OnceLock<io::Result<Azurite>> = OnceLock::new();
        let started = SHARED.get_or_init(Self::start).as_ref();
        started.map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A connection string that goes to it directly, past any proxy.
    pub fn connection_string(&self) -> String {
        connection_string(self.address)
    }
}

impl Drop for Azurite {
    fn drop(&mut self) {
        // Waiting closes the pipe first. It fails only if there is no child left to wait for.
        let _ = self.child.wait();
    }
}

pub(crate) fn endpoint(address: SocketAddr) -> String {
    format!("http://{address}/{ACCOUNT}")
}

pub(crate) fn connection_string(address: SocketAddr) -> String {
    format!("AccountName={ACCOUNT};AccountKey={KEY};TableEndpoint={}", endpoint(address))
}

#[cfg(all(test, feature = "azurite"))]
mod tests {
    use std::{io::Read, net::TcpStream};

    use super::*;

    #[test]
    fn azurite_stops_when_dropped() {
        let address = Azurite::start().unwrap().address();
        assert!(TcpStream::connect(address).is_err());
    }

    /// The test runs itself again, as the process to be killed.
    #[test]
    fn azurite_stops_when_its_parent_is_killed() {
        const VICTIM: &str = "KINSTORE_TEST_VICTIM";
        if env::var_os(VICTIM).is_some() {
            eprintln!("{}", Azurite::shared().unwrap().address());
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "azurite_stops_when_its_parent_is_killed"])
            .env(VICTIM, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let address = BufReader::new(victim.stderr.take().unwrap()).lines().next();
        let mut connection = TcpStream::connect(address.unwrap().unwrap()).unwrap();
        connection.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();

        victim.kill().unwrap();
        victim.wait().unwrap();
        let end = connection.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}
