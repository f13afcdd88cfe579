//! A guestbook that an NDB program shares with this one.

use std::net::SocketAddr;
use std::process::Command;

use kinstore::Manifest;
use kinstore_server::Server;
use tokio::net::TcpListener;

use crate::guestbook;
use crate::http::request;

/// Serves the store while `sign.py` runs, and gives what that prints.
#[tokio::main]
async fn sign_in_python(store: &str, content: &str) -> String {
    let db = kinstore::open(store, Manifest::of_store()).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service =
        Server::new(db.clone()).router().into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());

    let python =
        std::env::var("KINSTORE_GOOGLE_PYTHON").expect("run `. scripts/setup-google` first");
    let mut command = Command::new(python);
    command.env_clear().env("DATASTORE_EMULATOR_HOST", address.to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guestbook/sign.py");
    let output = command.args([script, content]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    db.close().await.unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn python_and_rust_sign_one_guestbook() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("redb:{}", folder.path().join("store").display());
    let (rust, address) = guestbook(&store);
    request(&address, "/sign", Some("guestbook_name=shared&content=From+Rust"));
    drop(rust);

    assert_eq!(sign_in_python(&store, "From Python"), "From Python\nFrom Rust\n");

    let (_rust, address) = guestbook(&store);
    let page = request(&address, "/?guestbook_name=shared", None);
    assert!(page.find("From Python").unwrap() < page.find("From Rust").unwrap(), "{page}");
}
