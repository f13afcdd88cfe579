//! PgBouncer in transaction mode, in front of a server.

use std::io;

use crate::daemon::{Daemon, free_port, installed};
use crate::server::{PASSWORD, Server, USER};

/// The program that `KINSTORE_PGBOUNCER` names, on a free port of loopback.
#[derive(Debug)]
pub struct Bouncer {
    _daemon: Daemon,
    port: u16,
}

impl Bouncer {
    /// Starts one. It hands out its server connections in turn, so that a client rarely gets the
    /// same session twice running.
    pub fn start(server: &Server) -> io::Result<Self> {
        let mut daemon = Daemon::new("KILL")?;
        let port = free_port()?;
        let server_port = server.port();
        let settings = format!(
            "[databases]\n\
            {USER} = host=127.0.0.1 port={server_port}\n\
            [pgbouncer]\n\
            listen_addr = 127.0.0.1\n\
            listen_port = {port}\n\
            unix_socket_dir =\n\
            auth_type = scram-sha-256\n\
            auth_file = users\n\
            pool_mode = transaction\n\
            server_round_robin = 1\n\
            default_pool_size = 100\n\
            max_client_conn = 800\n"
        );
        daemon.write("pgbouncer.ini", &settings)?;
        daemon.write("users", &format!("\"{USER}\" \"{PASSWORD}\"\n"))?;
        let mut pgbouncer = daemon.command(&installed("KINSTORE_PGBOUNCER")?);
        pgbouncer.arg("pgbouncer.ini");
        daemon.start(pgbouncer, "process up")?;
        Ok(Self { _daemon: daemon, port })
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port
    }
}
