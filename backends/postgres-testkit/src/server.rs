//! A PostgreSQL server with one ordinary user, who owns one database.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::daemon::{Daemon, free_port, installed, output_of};

/// The name of both the user and the database. The user is no superuser.
pub const USER: &str = "app";
/// The user's password.
pub const PASSWORD: &str = "Password4Tests";

/// The URL of the user's database, as reached through a port of loopback.
pub fn url(port: u16) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/{USER}")
}

/// A schema's name that this process has not given out before.
pub fn fresh_schema() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("store_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A server on a free port of loopback, from the folder of programs that `KINSTORE_POSTGRES` names.
#[derive(Debug)]
pub struct Server {
    daemon: Mutex<Daemon>,
    programs: PathBuf,
    port: u16,
    settings: Vec<String>,
}

impl Server {
    /// Starts a new server with these settings, each as `name=value`, over PostgreSQL's defaults.
    pub fn start(settings: &[&str]) -> io::Result<Self> {
        Self::start_with_files(settings, &[])
    }

    /// Like [`start`](Self::start), with files of these names and contents in the data folder.
    pub fn start_with_files(settings: &[&str], files: &[(&str, &str)]) -> io::Result<Self> {
        let programs = installed("KINSTORE_POSTGRES")?;
        let daemon = Daemon::new("QUIT")?;
        let mut initdb = daemon.command(&programs.join("initdb"));
        initdb.args(["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--no-sync"]);
        output_of(initdb.args(["--auth-local=trust", "--auth-host=scram-sha-256"]))?;
        for (name, contents) in files {
            daemon.write(&format!("data/{name}"), contents)?;
        }
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        let server = Self { daemon: daemon.into(), programs, port: free_port()?, settings };
        server.restart()?;
        server.psql(
            "postgres",
            "postgres",
            &format!("CREATE USER {USER} PASSWORD '{PASSWORD}'"),
        )?;
        server.psql("postgres", "postgres", &format!("CREATE DATABASE {USER} OWNER {USER}"))?;
        Ok(server)
    }

    /// The one that this process shares, started on first use. It does not sync its writes. Keep
    /// tests apart with [`fresh_schema`].
    pub fn shared() -> io::Result<&'static Self> {
        static SHARED: OnceLock<io::Result<Server>> = OnceLock::new();
        let started = SHARED.get_or_init(|| Self::start(&["fsync=off", "max_connections=1000"]));
        started.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of a new store on it.
    pub fn fresh_url(&self) -> String {
        format!("{}?schema={}", url(self.port), fresh_schema())
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> PathBuf {
        self.daemon.lock().folder.clone()
    }

    /// Ends all its processes at once, with no checkpoint, so that it must recover from its log.
    pub fn crash(&self) -> io::Result<()> {
        self.daemon.lock().stop("QUIT")
    }

    /// Shuts it down in good order if it is running, and starts it.
    pub fn restart(&self) -> io::Result<()> {
        let mut daemon = self.daemon.lock();
        daemon.stop("INT")?;
        let mut postgres = daemon.command(&self.programs.join("postgres"));
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        postgres.arg("-k").arg(&daemon.folder);
        for setting in &self.settings {
            postgres.args(["-c", setting]);
        }
        daemon.start(postgres, "database system is ready to accept connections")
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> io::Result<String> {
        self.daemon.lock().log()
    }

    /// Runs SQL as the user, and gives the rows that it returns, a line each.
    pub fn sql(&self, sql: &str) -> io::Result<String> {
        self.psql(USER, USER, sql)
    }

    /// Like [`sql`](Self::sql), as the superuser.
    pub fn sql_as_superuser(&self, sql: &str) -> io::Result<String> {
        self.psql("postgres", USER, sql)
    }

    /// Runs a file of SQL as the user.
    pub fn load(&self, file: &Path) -> io::Result<()> {
        let mut psql = self.client("psql", USER, USER);
        output_of(psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]).arg(file)).map(drop)
    }

    /// What `pg_dump` makes of a schema.
    pub fn dump(&self, schema: &str) -> io::Result<String> {
        output_of(self.client("pg_dump", USER, USER).args(["--no-owner", "--schema", schema]))
    }

    fn psql(&self, user: &str, database: &str, sql: &str) -> io::Result<String> {
        let mut psql = self.client("psql", user, database);
        psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", sql]);
        Ok(output_of(&mut psql)?.trim().to_owned())
    }

    fn client(&self, program: &str, user: &str, database: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("PGPASSFILE", self.socket_folder().join("none"));
        command.arg("--host").arg(self.socket_folder());
        command.args(["--port", &self.port.to_string(), "--username", user, "--dbname", database]);
        command
    }
}
