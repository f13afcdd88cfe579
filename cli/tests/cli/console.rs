use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use crate::{Shell, line};

/// A running console.
pub(crate) struct Served {
    child: Child,
    address: String,
    token: String,
}

impl Served {
    pub(crate) fn start(shell: &Shell) -> Self {
        let mut child = shell.command(&["console"]).spawn().unwrap();
        let url = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) =
            url.strip_prefix("http://").unwrap().split_once("/_kinstore?token=").unwrap();
        Self { child, address: address.into(), token: token.into() }
    }

    pub(crate) fn get(&self, page: &str) -> String {
        let Self { address, token, .. } = self;
        let (_, port) = address.split_once(':').unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        let headers =
            format!("Host: {address}\r\nCookie: kinstore-{port}={token}\r\nConnection: close");
        write!(stream, "GET /_kinstore{page} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn the_console_is_on_loopback_and_only_reads_by_default() {
    let shell = Shell::new();
    shell.pipe(line(7, ""), &["import", "-"]).ok();
    let console = Served::start(&shell);
    assert!(console.address.starts_with("127.0.0.1:"));
    let page = console.get("");
    assert!(page.contains("A 7") && page.contains("read only"), "{page}");
}

#[test]
fn an_empty_connection_string_names_no_account() {
    let mut shell = Shell::new();
    shell.environment.push(("AZURE_STORAGE_CONNECTION_STRING", String::new()));
    shell.pipe(line(7, ""), &["import", "-"]).ok();
    let page = Served::start(&shell).get("");
    assert!(page.contains("A 7") && !page.contains("Azure tables"), "{page}");
}
