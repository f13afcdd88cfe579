//! SharedKey signing, in the Table service's variant.
//!
//! The signature covers the verb, the content type, the date and the URL's path exactly as it is
//! sent. Of the query it covers only `comp`.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use url::Url;

use crate::{Error, Result, endpoint::check_account};

pub(crate) struct SharedKey {
    account: String,
    /// Keyed once, and cloned for each request.
    mac: Hmac<Sha256>,
}

impl SharedKey {
    pub(crate) fn new(account: &str, key: &str) -> Result<Self> {
        check_account(account)?;
        // The decoder's own error is dropped, since it would quote a byte of the key.
        let invalid = || Error::invalid("the account key is empty or not base64");
        let key = STANDARD.decode(key).map_err(|_| invalid())?;
        if key.is_empty() {
            return Err(invalid());
        }
        let mac = Hmac::new_from_slice(&key).map_err(|_| invalid())?;
        Ok(Self { account: account.to_owned(), mac })
    }

    /// The value of the `Authorization` header.
    pub(crate) fn sign(&self, verb: &str, content_type: &str, date: &str, url: &Url) -> String {
        let mut mac = self.mac.clone();
        // The empty line stands for Content-MD5, which is never sent.
        for part in [verb, "\n\n", content_type, "\n", date, "\n/", &self.account, url.path()] {
            mac.update(part.as_bytes());
        }
        let mut parameters = url.query().unwrap_or_default().split('&');
        if let Some(comp) = parameters.find(|parameter| parameter.starts_with("comp=")) {
            mac.update(b"?");
            mac.update(comp.as_bytes());
        }
        let signature = STANDARD.encode(mac.finalize().into_bytes());
        ["SharedKey ", &self.account, ":", &signature].concat()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::endpoint::row_path;

    fn vectors() -> (SharedKey, Vec<Value>) {
        let file = include_str!("../tests/client/data/signing-vectors.json");
        let file: Value = serde_json::from_str(file).unwrap();
        let key = SharedKey::new(text(&file["account"]), text(&file["key"])).unwrap();
        (key, file["vectors"].as_array().unwrap().clone())
    }

    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }

    #[test]
    fn signatures_match_those_of_microsofts_client() {
        let (key, vectors) = vectors();
        assert_eq!(vectors.len(), 14);
        for vector in &vectors {
            let signed = key.sign(
                text(&vector["method"]),
                text(&vector["headers"]["Content-Type"]),
                text(&vector["headers"]["x-ms-date"]),
                &text(&vector["url"]).parse().unwrap(),
            );
            assert_eq!(signed, vector["authorization"], "{}", vector["name"]);
        }
    }

    #[test]
    fn keys_are_escaped_as_microsofts_client_escapes_them() {
        let (_, mut vectors) = vectors();
        vectors.retain(|vector| vector["keys"].is_object());
        assert_eq!(vectors.len(), 6);
        for vector in &vectors {
            let keys = &vector["keys"];
            let path = row_path("People", text(&keys["PartitionKey"]), text(&keys["RowKey"]));
            assert_eq!(text(&vector["url"]).rsplit('/').next(), Some(&*path));
        }
    }
}
