use std::io::{Read, Write};
use std::net::TcpStream;

use crate::guestbook;

/// The whole response. With a form, the request is a POST.
pub(crate) fn request(address: &str, path: &str, form: Option<&str>) -> String {
    let (method, body) = form.map_or(("GET", ""), |form| ("POST", form));
    let headers = format!(
        "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}",
        body.len()
    );
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream
        .write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_build_generates_the_index() {
    let entry =
        "- kind: Greeting\n  ancestor: yes\n  properties:\n  - name: date\n    direction: desc\n";
    assert!(include_str!(concat!(env!("KINSTORE_OUT_DIR"), "/index.yaml")).contains(entry));
    assert!(
        include_str!("../../index.yaml")
            .contains(&format!("# Needed by guestbook::routes::greetings\n{entry}"))
    );
}

#[cfg(unix)]
#[test]
fn greetings_outlast_a_clean_shutdown() {
    let schemes = [
        "redb",
        #[cfg(feature = "rocksdb")]
        "rocksdb",
    ];
    for scheme in schemes {
        let folder = tempfile::tempdir().unwrap();
        let store = format!("{scheme}:{}", folder.path().join("store").display());
        let (mut server, address) = guestbook(&store);
        assert!(address.starts_with("127.0.0.1:"));
        let signed =
            request(&address, "/sign", Some("guestbook_name=a%26b%0D%0Ac&author=&content=Hello"));
        assert!(
            signed.contains("303 See Other")
                && signed.contains("location: /?guestbook_name=a%26b%0D%0Ac\r\n")
        );

        server.terminate();
        assert!(server.0.wait().unwrap().success());
        let (_server, address) = guestbook(&store);
        let page = request(&address, "/?guestbook_name=a%26b%0D%0Ac", None);
        assert!(page.contains(">Hello</p>") && page.contains(">Anonymous<"));
        assert!(request(&address, "/?guestbook_name=", None).contains("Nobody has signed"));
    }
}

#[test]
fn bad_requests_are_refused_with_a_reason() {
    let (_server, address) = guestbook("memory:");
    let cases = [
        ("/sign", Some("content=+".to_owned()), "400", "write a greeting"),
        ("/sign", Some(format!("content={}", "a".repeat(2_001))), "400", "2000 characters"),
        ("/sign", Some(format!("content=a&author={}", "a".repeat(81))), "400", "80 characters"),
        ("/sign", Some(format!("content={}", "a".repeat(33_000))), "400", "has 33000"),
        ("/sign", Some("token=1".to_owned()), "400", "damaged"),
        ("/sign", None, "404", "no such page"),
        ("/nowhere", None, "404", "no such page"),
        ("/?guestbook_name=__x__", None, "400", "this name"),
        ("/?older=AAAA", None, "400", "link is damaged"),
        ("/?newer=*", None, "400", "link is damaged"),
    ];
    for (path, form, status, reason) in cases {
        let response = request(&address, path, form.as_deref());
        assert!(response.contains("<textarea"), "{path}: {response}");
        assert!(
            response[9..].starts_with(status) && response.contains(reason),
            "{path}: {response}"
        );
    }
    assert!(request(&address, "/", None).contains("Nobody has signed"));
}

#[test]
fn a_link_to_greetings_that_are_gone_shows_the_latest() {
    let (_server, address) = guestbook("memory:");
    for _ in 0..11 {
        request(&address, "/sign", Some("content=Old"));
    }
    let page = request(&address, "/", None);
    let (cursor, _) = page.split_once("older=").unwrap().1.split_once('"').unwrap();

    let (_server, address) = guestbook("memory:");
    request(&address, "/sign", Some("content=New"));
    let page = request(&address, &format!("/?older={cursor}"), None);
    assert!(page.contains("out of date") && page.contains(">New</p>"), "{page}");
}

#[test]
fn a_form_that_is_sent_twice_gives_one_greeting_unless_its_text_has_changed() {
    let (_server, address) = guestbook("memory:");
    for content in ["Hello", "Hello", "Goodbye"] {
        let form = format!("token=00000000-0000-4000-8000-000000000001&content={content}");
        assert!(request(&address, "/sign", Some(&form)).contains("303 See Other"));
    }
    assert_eq!(request(&address, "/", None).matches("<article>").count(), 2);
}

#[cfg(unix)]
#[test]
fn a_stalled_request_does_not_keep_it_from_stopping() {
    let (mut server, address) = guestbook("memory:");
    let mut stalled = TcpStream::connect(&address).unwrap();
    let headers = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\nExpect: 100-continue";
    write!(stalled, "POST /sign HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    // The server now waits for the body.
    stalled.read_exact(&mut [0; 12]).unwrap();
    server.terminate();
    assert_eq!(server.0.wait().unwrap().code(), Some(1));
}

#[cfg(feature = "postgres-server")]
#[test]
fn two_servers_share_a_postgres_store() {
    let postgres = kinstore_postgres_testkit::Server::start(&["fsync=off"]).unwrap();
    let store = postgres.fresh_url();
    let (_first, first_address) = guestbook(&store);
    let (_second, second_address) = guestbook(&store);
    request(&first_address, "/sign", Some("guestbook_name=a&author=&content=Hello"));
    assert!(request(&second_address, "/?guestbook_name=a", None).contains(">Hello</p>"));
}

#[test]
fn the_help_does_not_show_the_stores_url() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_guestbook"));
    command.arg("--help").env("KINSTORE_URL", "postgres://ann:secret@localhost/db");
    let help = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(help.contains("KINSTORE_URL") && !help.contains("secret"), "{help}");
}
