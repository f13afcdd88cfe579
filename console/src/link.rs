//! The console's addresses. Data goes only in their queries, where it is encoded.

use kinstore::{AnyKey, Version};

pub(crate) const ROOT: &str = "/_kinstore";

/// A page's address, without the parameters that are empty.
pub(crate) fn to(page: &str, parameters: &[(&str, &str)]) -> String {
    let given = Vec::from_iter(parameters.iter().filter(|(_, value)| !value.is_empty()));
    let query = serde_urlencoded::to_string(given).unwrap_or_default();
    format!("{ROOT}{page}{}{query}", if query.is_empty() { "" } else { "?" })
}

pub(crate) fn kind(namespace: &str, kind: &str) -> String {
    to("", &[("namespace", namespace), ("kind", kind)])
}

pub(crate) fn query(namespace: &str, gql: &str) -> String {
    to("/query", &[("namespace", namespace), ("gql", gql)])
}

pub(crate) fn entity(key: &AnyKey) -> String {
    to("/entity", &[("key", &key.to_string())])
}

pub(crate) fn edit(key: &AnyKey) -> String {
    to("/edit", &[("key", &key.to_string())])
}

pub(crate) fn edit_version(key: &AnyKey, version: Version) -> String {
    to("/edit", &[("key", &key.to_string()), ("version", &version.to_string())])
}

pub(crate) fn tool(page: &str, namespace: &str) -> String {
    to(page, &[("namespace", namespace)])
}
