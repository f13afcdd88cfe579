//! Keys, signatures, tokens and the secondary endpoint.
//!
//! Azurite takes tokens only over HTTPS, so those tests look at what reached the proxy.

use std::sync::Mutex;

use futures_util::future::join_all;
use kinstore_azure_tables::{
    BoxError, Client, Credential, ErrorKind, Operation, Row, Token, TokenProvider, async_trait,
    jiff::{SignedDuration, Timestamp},
};
use kinstore_azure_testkit::{ACCOUNT, Fault, KEY};

use super::{Rig, python};
use crate::failure;

const SCOPE: &str = "https://storage.azure.com/.default";

#[tokio::test]
async fn a_key_is_replaced_for_tables_already_handed_out() {
    let rig = Rig::new().await;
    rig.client.set_credential(Credential::key(ACCOUNT, "AAAA").unwrap());
    let error = failure(rig.table.get("p", "r").await, ErrorKind::Unauthorized, &["403"]);
    assert_eq!(error.code(), Some("AuthorizationFailure"));
    assert!(error.request_id().is_some());
    rig.client.set_credential(Credential::key(ACCOUNT, KEY).unwrap());
    assert_eq!(rig.table.get("p", "r").await.unwrap(), None);
}

#[tokio::test]
async fn a_sas_from_microsofts_client_grants_what_it_says() {
    let rig = Rig::new().await;
    let with_sas = |kind| {
        let sas = python::run(&rig.proxy.connection_string(), rig.table.name(), kind);
        let text = format!("TableEndpoint={};SharedAccessSignature={sas}", rig.proxy.endpoint());
        Client::from_connection_string(&text).unwrap().table(rig.table.name()).unwrap()
    };
    let writer = with_sas("account-sas");
    let reader = with_sas("read-only-table-sas");
    writer.insert(&Row::new("p", "a")).await.unwrap();
    writer.batch(&[Operation::Insert(Row::new("p", "b"))]).await.unwrap();
    assert_eq!(reader.partition("p").page_size(1).all().await.unwrap().len(), 2);
    failure(reader.insert(&Row::new("p", "c")).await, ErrorKind::Unauthorized, &[]);
    for request in rig.proxy.take_requests() {
        assert_eq!(request.header("authorization"), None);
    }
}

#[tokio::test]
async fn the_secondary_serves_only_the_reads_that_ask_for_it() {
    let rig = Rig::new().await;
    let secondary = rig.client.secondary().unwrap().table(rig.table.name()).unwrap();
    rig.table.insert(&Row::new("p", "r")).await.unwrap();
    assert_eq!(secondary.get("p", "r").await.unwrap(), rig.table.get("p", "r").await.unwrap());
    failure(secondary.upsert(&Row::new("p", "r")).await, ErrorKind::InvalidInput, &["read-only"]);
    let requests = rig.proxy.take_requests();
    let went_there: Vec<_> = requests.iter().map(|sent| sent.path.contains("-secondary")).collect();
    assert_eq!(went_there, [false, true, false]);
}

/// Issues tokens that last these numbers of minutes and are named after them, and then fails.
struct Issuer(Mutex<std::vec::IntoIter<i64>>);

#[async_trait]
impl TokenProvider for Issuer {
    async fn token(&self, scope: &str) -> Result<Token, BoxError> {
        assert_eq!(scope, SCOPE);
        tokio::task::yield_now().await;
        let minutes = self.0.lock().unwrap().next().ok_or("signed out")?;
        Ok(Token::new(minutes.to_string(), Timestamp::now() + SignedDuration::from_mins(minutes)))
    }
}

fn issuer(lifetimes: Vec<i64>) -> Issuer {
    Issuer(Mutex::new(lifetimes.into_iter()))
}

/// The `Authorization` headers of three reads made at once, sorted.
async fn tokens_sent(provider: impl TokenProvider) -> Vec<String> {
    let rig = Rig::new().await;
    rig.proxy.script(|_| Fault::Refuse(404, "ResourceNotFound"));
    rig.client.set_credential(Credential::token(provider));
    for outcome in join_all((0..3).map(|_| rig.table.get("p", "r"))).await {
        outcome.unwrap();
    }
    let requests = rig.proxy.take_requests();
    let mut sent: Vec<_> =
        requests.iter().map(|sent| sent.header("authorization").unwrap().to_owned()).collect();
    sent.sort();
    sent
}

#[tokio::test]
async fn requests_share_one_token_even_if_it_is_due_for_a_refresh() {
    assert_eq!(tokens_sent(issuer(vec![6, 7])).await, ["Bearer 6"; 3]);
    assert_eq!(tokens_sent(issuer(vec![4, 6, 7])).await, ["Bearer 4"; 3]);
}

#[tokio::test]
async fn a_failed_refresh_matters_only_without_a_valid_token() {
    assert_eq!(tokens_sent(issuer(vec![4])).await, ["Bearer 4"; 3]);

    let rig = Rig::new().await;
    rig.client.set_credential(Credential::token(issuer(vec![])));
    let error = failure(rig.table.get("p", "r").await, ErrorKind::Unauthorized, &["token"]);
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "signed out");
    assert_eq!(rig.requests(), 0);
}

#[cfg(feature = "azure-identity")]
#[tokio::test]
async fn a_credential_of_the_azure_sdk_is_a_provider() {
    use azure_core::{
        credentials::{AccessToken, TokenCredential, TokenRequestOptions},
        time::{Duration, OffsetDateTime},
    };

    #[derive(Debug)]
    struct Identity;

    #[async_trait]
    impl TokenCredential for Identity {
        async fn get_token(
            &self,
            scopes: &[&str],
            _: Option<TokenRequestOptions<'_>>,
        ) -> azure_core::Result<AccessToken> {
            assert_eq!(scopes, [SCOPE]);
            Ok(AccessToken::new("sdk", OffsetDateTime::now_utc() + Duration::hours(1)))
        }
    }

    assert_eq!(tokens_sent(std::sync::Arc::new(Identity)).await, ["Bearer sdk"; 3]);
}
