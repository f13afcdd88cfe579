use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use crate::{Shell, line};

const SORTED: &str = r#"{"gqlQuery":{"queryString":"SELECT * FROM A ORDER BY a, b DESC"}}"#;
const INDEX: &str = "- kind: A\n  properties:\n  - name: a\n  - name: b\n    direction: desc\n";

struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(shell: &Shell, options: &[&str]) -> Self {
        let mut child =
            shell.command(&[&["serve", "--port", "0"], options].concat()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self {
            child,
            address: line.strip_prefix("export DATASTORE_EMULATOR_HOST=").unwrap().into(),
        }
    }

    fn post(&self, path: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let headers = format!("Host: {}\r\nContent-Length: {}", self.address, body.len());
        write!(stream, "POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn sorted_query(&self) -> String {
        self.post("/v1/projects/app:runQuery", SORTED)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

fn shell_with_an_entity() -> Shell {
    let shell = Shell::new();
    shell
        .pipe(line(7, r#""a":{"integerValue":"1"},"b":{"integerValue":"2"}"#), &["import", "-"])
        .ok();
    shell
}

#[test]
fn an_index_is_built_and_written_down_unless_the_server_is_strict() {
    let shell = shell_with_an_entity();
    let refusal = Server::start(&shell, &["--strict"]).sorted_query();
    assert!(refusal.contains("FAILED_PRECONDITION"), "{refusal}");

    let reply = Server::start(&shell, &["--index-file", "index.yaml"]).sorted_query();
    assert!(reply.contains(r#""id":"7""#), "{reply}");
    assert!(
        std::fs::read_to_string(shell.folder.path().join("index.yaml")).unwrap().contains(INDEX)
    );

    let reply = Server::start(&shell, &["--strict", "--index-file", "index.yaml"]).sorted_query();
    assert!(reply.contains(r#""id":"7""#), "{reply}");
}

#[test]
fn only_a_store_in_memory_is_reset_unasked() {
    let shell = shell_with_an_entity();
    assert!(Server::start(&shell, &["--store", "memory:"]).post("/reset", "").contains(" 200 "));
    assert!(Server::start(&shell, &[]).post("/reset", "").contains(" 403 "));
    assert_ne!(shell.run(&["export"]).ok(), "");
    assert!(Server::start(&shell, &["--allow-reset"]).post("/reset", "").contains(" 200 "));
    assert_eq!(shell.run(&["export"]).ok(), "");
}

#[test]
fn any_address_but_loopback_needs_a_token() {
    let mut shell = Shell::new();
    shell.environment.push(("KINSTORE_TOKEN", String::new()));
    assert!(Server::start(&shell, &[]).address.starts_with("127.0.0.1:"));
    // This address is reserved for examples, so no machine could listen on it.
    shell.run(&["serve", "--host", "192.0.2.1"]).fails(2, &["KINSTORE_TOKEN"]);

    shell.environment.push(("KINSTORE_TOKEN", "a-long-enough-secret".into()));
    assert!(Server::start(&shell, &[]).sorted_query().contains("UNAUTHENTICATED"));
}
