//! Each `sslmode`, against a server that takes only TLS.

use kinstore::ErrorKind::Invalid;
use kinstore::postgres::rustls::{ClientConfig, RootCertStore, crypto};
use kinstore_postgres_testkit::{PASSWORD, USER};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::*;

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for a name and its key, as PEM.
fn issue(authority: &Authority, name: &str) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn each_mode_checks_what_libpq_does() {
    let ours = authority("ours");
    let (certificate, key) = issue(&ours, "db.test");
    let (client_certificate, client_key) = issue(&ours, "holder");
    let rules = "local all all trust\nhostssl all holder 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("ours.crt", &ours.pem()),
        ("theirs.crt", &authority("theirs").pem()),
        ("client.crt", &client_certificate),
        ("client.key", &client_key),
        ("pg_hba.conf", rules),
    ];
    let server =
        Server::start_with_files(&["fsync=off", "ssl=on", "ssl_ca_file=ours.crt"], &files).unwrap();
    server.sql_as_superuser(&format!("CREATE USER holder IN ROLE {USER}")).unwrap();
    let folder = server.socket_folder().join("data");
    let url = |host: &str, parameters: &str| {
        let parameters = parameters.replace("FOLDER", folder.to_str().unwrap());
        format!(
            "postgres://{USER}:{PASSWORD}@{host}:{}/{USER}?hostaddr=127.0.0.1&{parameters}",
            server.port()
        )
    };

    for (host, parameters, failure) in [
        ("db.test", "sslmode=disable", Some("no encryption")),
        ("other.test", "", None),
        ("other.test", "sslmode=allow", None),
        ("other.test", "sslmode=require&channel_binding=require", None),
        ("other.test", "sslmode=require&sslrootcert=FOLDER/theirs.crt", Some("UnknownIssuer")),
        ("other.test", "sslmode=verify-ca&sslrootcert=FOLDER/ours.crt", None),
        ("db.test", "sslmode=verify-ca&sslrootcert=FOLDER/theirs.crt", Some("UnknownIssuer")),
        ("db.test", "sslmode=verify-full&sslrootcert=FOLDER/ours.crt", None),
        (
            "other.test",
            "sslmode=verify-full&sslrootcert=FOLDER/ours.crt",
            Some("not valid for name"),
        ),
        ("db.test", "sslmode=verify-full&sslrootcert=FOLDER/theirs.crt", Some("UnknownIssuer")),
        (
            "db.test",
            "sslmode=verify-full&sslrootcert=FOLDER/absent.crt",
            Some("`sslrootcert` cannot be read"),
        ),
        ("db.test", "sslrootcert=system", Some("certificate")),
        ("db.test", "user=holder", Some("client certificate")),
        ("db.test", "user=holder&sslcert=FOLDER/client.crt&sslkey=FOLDER/client.key", None),
    ] {
        let opened = kinstore::open(url(host, parameters), manifest()).await;
        match failure {
            Some(words) => assert_fails(opened, Invalid, words),
            None => drop(opened.unwrap().put(&note_key(1), note(1)).await.unwrap()),
        }
    }

    let mut roots = RootCertStore::empty();
    roots.add(ours.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let own = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let options = Options::new().postgres_tls(own.with_no_client_auth());
    options.clone().open(url("db.test", ""), manifest()).await.unwrap();
    assert_fails(
        options.open(url("other.test", ""), manifest()).await,
        Invalid,
        "not valid for name",
    );
}

#[tokio::test]
async fn a_unix_socket_needs_no_tls_whatever_the_mode() {
    let folder = server().socket_folder();
    let url = format!("{}&sslmode=require&host={}", server().fresh_url(), folder.display());
    kinstore::open(url, manifest()).await.unwrap();
}

#[tokio::test]
async fn a_server_without_tls_is_refused_if_that_is_required() {
    let url = Site::new().url().replace("sslmode=disable", "sslmode=require");
    assert_fails(kinstore::open(url, manifest()).await, Invalid, "does not support TLS");
}
