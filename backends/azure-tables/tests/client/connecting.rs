//! Connection strings, endpoints, and what is kept secret.

use std::error::Error as _;

use kinstore_azure_tables::{
    Client, ClientBuilder, Credential, ErrorKind, Retry, Token, jiff::Timestamp,
};

use crate::failure;

/// Valid as a key and as a signature, and easy to spot.
const SECRET: &str = "TopSecretTopSecret00";

fn connect(text: &str) -> kinstore_azure_tables::Result<Client> {
    Client::from_connection_string(&text.replace('$', SECRET))
}

#[test]
fn each_form_of_connection_string_finds_its_endpoint() {
    for (text, endpoint) in [
        ("AccountName=a;AccountKey=$", "https://a.table.core.windows.net"),
        (" accountname = a ; ACCOUNTKEY=$AA==;\n", "https://a.table.core.windows.net"),
        (
            "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=$;EndpointSuffix=example.cn",
            "https://a.table.example.cn",
        ),
        ("AccountName=a;SharedAccessSignature=?sv=1&sig=$", "https://a.table.core.windows.net"),
        (
            "BlobEndpoint=https://b.example/;TableEndpoint=https://t.example/x/;\
             SharedAccessSignature=sv=1&sig=$",
            "https://t.example/x",
        ),
        ("UseDevelopmentStorage=true", "http://127.0.0.1:10002/devstoreaccount1"),
        (
            "UseDevelopmentStorage=True;DevelopmentStorageProxyUri=http://localhost",
            "http://localhost:10002/devstoreaccount1",
        ),
    ] {
        assert_eq!(connect(text).unwrap().endpoint(), endpoint);
    }
    assert_eq!(
        Client::from_key("a", SECRET).unwrap().endpoint(),
        "https://a.table.core.windows.net"
    );
}

#[test]
fn a_bad_connection_string_is_explained_without_being_quoted() {
    for (text, why) in [
        ("", "AccountName is missing"),
        ("$", "setting 1 is not Name=value"),
        ("AccountName=a;$==", "setting 2 is none of"),
        ("AccountName=a", "AccountKey or SharedAccessSignature is missing"),
        ("AccountName=a;AccountKey=$!", "not base64"),
        ("AccountName=a;AccountKey=$;AccountKey=$", "AccountKey is given twice"),
        ("AccountName=example.com/$;AccountKey=$", "account name"),
        ("AccountName=a;AccountKey=$;EndpointSuffix=x@example.com", "no domain"),
        ("AccountName=a;SharedAccessSignature=$", "no `sig`"),
        ("AccountName=a;AccountKey=$;DefaultEndpointsProtocol=ftp", "https or http"),
        ("TableEndpoint=https://t.example;AccountKey=$", "AccountName is missing"),
        ("TableEndpoint=https://t.example?sig=$", "TableEndpoint: the endpoint must have no query"),
        ("UseDevelopmentStorage=false", "only be true"),
    ] {
        let error = failure(connect(text), ErrorKind::InvalidInput, &[why]);
        assert!(!format!("{error:?}").to_lowercase().contains("topsecret"), "{error:?}");
    }
}

#[test]
fn plain_http_is_for_loopback_or_by_choice() {
    let builder = |url| ClientBuilder::new(url, Credential::key("a", SECRET).unwrap()).unwrap();
    for url in ["http://127.0.0.1:1/a", "http://[::1]/a", "http://localhost/a"] {
        assert!(builder(url).build().is_ok());
    }
    for url in ["http://azurite:10002/a", "http://localhost.example.com", "http://192.0.2.1"] {
        failure(builder(url).build(), ErrorKind::InvalidInput, &["plain HTTP"]);
        assert!(builder(url).allow_http(true).build().is_ok());
    }
    let mixed = builder("https://t.example").secondary_endpoint("http://s.example").unwrap();
    failure(mixed.build(), ErrorKind::InvalidInput, &["http://s.example"]);
    let plain = connect("DefaultEndpointsProtocol=http;AccountName=a;AccountKey=$");
    failure(plain, ErrorKind::InvalidInput, &["plain HTTP"]);
}

#[test]
fn a_secondary_may_be_named_and_cosmos_db_is_recognised() {
    let at = |host| connect(&format!("AccountName=a;AccountKey=$;TableEndpoint=https://{host}"));
    let named = at("t.example;TableSecondaryEndpoint=https://s.example").unwrap();
    assert_eq!(named.secondary().unwrap().endpoint(), "https://s.example");
    failure(at("t.example").unwrap().secondary(), ErrorKind::InvalidInput, &["no secondary"]);

    assert!(at("a.table.cosmos.azure.com:443/").unwrap().is_cosmos_db());
    assert!(at("A.Table.CosmosDB.azure.com").unwrap().is_cosmos_db());
    assert!(!at("cosmos.table.core.windows.net").unwrap().is_cosmos_db());
}

#[tokio::test]
async fn secrets_stay_out_of_debug_output_and_error_chains() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/a", listener.local_addr().unwrap());
    let hang_up = std::thread::spawn(move || listener.incoming().take(2).for_each(drop));

    let mut shown = format!("{:?}", Token::new(SECRET, Timestamp::MAX));
    for credential in [Credential::key("a", SECRET), Credential::sas(&format!("sig={SECRET}"))] {
        let builder = ClientBuilder::new(&endpoint, credential.unwrap()).unwrap();
        let client = builder.clone().retry(Retry::never()).build().unwrap();
        let query = client.table("People").unwrap().scan();
        let error = failure(query.page().await, ErrorKind::Unavailable, &[&endpoint]);
        shown += &format!("{builder:?} {client:?} {query:?} {error:?}");
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        shown.extend(causes.map(ToString::to_string));
    }
    hang_up.join().unwrap();
    assert!(!shown.contains(SECRET), "{shown}");
}
