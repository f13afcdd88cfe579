//! Google's own clients, as programs that reach the server on loopback.
//!
//! With `DATASTORE_EMULATOR_HOST` set, the Python clients use anonymous credentials.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use axum::serve::ListenerExt;
use kinstore_server::Server;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::open;

const PROJECT: &str = "app";
/// The system tests that need neither old versions, nor one transaction to wait for another's
/// locks.
const SUPPORTED: &str = "not read_time and not test_failure_with_contention";

struct Running {
    address: SocketAddr,
    _runtime: Runtime,
}

impl Running {
    fn on(url: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let router = Server::new(runtime.block_on(open(url))).router();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        runtime.spawn(
            axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
                .into_future(),
        );
        Self { address, _runtime: runtime }
    }

    /// A command that knows of this server, and of no credentials or proxy.
    fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        command.env("DATASTORE_EMULATOR_HOST", self.address.to_string());
        command.env("DATASTORE_DATASET", PROJECT).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    fn pytest(&self, tests: &Path) -> Command {
        let mut command = self.client(installed("PYTHON"));
        command
            .args(["-m", "pytest", "-q", "--disable-warnings", "-p", "no:cacheprovider"])
            .arg(tests);
        command
    }

    /// Runs the system tests of `google-cloud-datastore`, unchanged.
    fn passes_googles_tests(&self, variables: &[(&str, &str)]) {
        let tests = installed("TESTS");
        // Most run twice, and each half ends by deleting the data that the other needs.
        for (half, passed) in [("not named-db", 74), ("named-db", 75)] {
            let mut populate = self.client(installed("PYTHON"));
            populate.arg(tests.join("utils/populate_datastore.py"));
            succeeds(populate.args(["--uuid", "--timestamps"]));
            // Run from there, so that the package is the installed one and not the source beside
            // it.
            let mut pytest = self.pytest(&tests);
            pytest.current_dir(&tests).envs(variables.iter().copied());
            let report = succeeds(pytest.args(["-k", &format!("{half} and {SUPPORTED}")]));
            assert!(report.contains(&format!("\n{passed} passed, ")), "{report}");
        }
    }
}

fn installed(what: &str) -> PathBuf {
    std::env::var_os(format!("KINSTORE_GOOGLE_{what}"))
        .expect("run `. scripts/setup-google` first")
        .into()
}

fn own_tests(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(file)
}

/// What it has printed.
fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(status.success(), "{printed}");
    printed
}

#[test]
fn googles_system_tests_pass_over_grpc() {
    Running::on("memory:").passes_googles_tests(&[]);
}

#[test]
fn googles_system_tests_pass_over_http() {
    Running::on("memory:").passes_googles_tests(&[("GOOGLE_CLOUD_DISABLE_GRPC", "true")]);
}

#[cfg(feature = "postgres-server")]
#[test]
fn googles_system_tests_pass_on_postgres() {
    Running::on(&kinstore_postgres_testkit::Server::shared().unwrap().fresh_url())
        .passes_googles_tests(&[]);
}

#[test]
fn ndb_runs() {
    let server = Running::on("memory:");
    succeeds(&mut server.pytest(&own_tests("test_ndb.py")));
}

#[test]
fn the_node_client_runs() {
    let server = Running::on("memory:");
    let mut node = server.client("node");
    node.env("NODE_PATH", installed("NODE")).env("METADATA_SERVER_DETECTION", "none");
    succeeds(node.arg("--test").arg(own_tests("node.test.cjs")));
}
