//! Azure's pages, made from Azurite's.
//!
//! A signature does not cover the query string, so the proxy can lower `$top` and swap tokens.
//! Azurite's tokens are the next row's keys in base64. The client gets them behind a prefix, which
//! says whether the page that they lead to is to be an empty one.

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    Kind, Request,
    response::{Refusal, Response, set_header},
};

const PARTITION_HEADER: &str = "x-ms-continuation-nextpartitionkey";
const ROW_HEADER: &str = "x-ms-continuation-nextrowkey";
/// The prefix of a token as it is first handed out.
const FRESH: &str = "1!0!";
/// The prefix of a token that an empty page has handed back.
const REPEATED: &str = "1!1!";

/// How the proxy cuts results into pages. The default is Azurite's full pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    /// The most rows, or tables, in a page.
    pub max_rows: Option<usize>,
    /// Serves an empty page with a continuation before each page of rows.
    pub empty_pages: bool,
    /// Ends a page where its partition ends, with a partition token and no row token.
    pub partition_edges: bool,
}

impl Paging {
    /// Everything at once: single rows, with empty pages between.
    pub const WORST: Self = Self { max_rows: Some(1), empty_pages: true, partition_edges: true };

    /// The path and query to send to Azurite.
    pub(crate) fn upstream(self, request: &Request) -> Result<String, Refusal> {
        let is_paged = request.method == "GET" && request.kind != Kind::Get;
        let mut top = request.parameter("$top").and_then(|top| top.parse::<usize>().ok());
        if is_paged && let Some(max_rows) = self.max_rows {
            top = Some(top.map_or(max_rows, |asked| asked.min(max_rows)));
        }
        let mut parameters = Vec::new();
        if let Some(top) = top {
            parameters.push(format!("$top={top}"));
        }
        for (name, value) in &request.parameters {
            let value = match name.as_str() {
                "$top" => continue,
                "NextPartitionKey" | "NextRowKey" => without_prefix(value).ok_or_else(|| {
                    Refusal::new(400, "InvalidInput", format!("{name} was never handed out"))
                })?,
                _ => value,
            };
            parameters.push(format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        }
        let separator = if parameters.is_empty() { "" } else { "?" };
        Ok(format!("{}{separator}{}", request.path, parameters.join("&")))
    }

    /// Turns Azurite's answer to a query into one that Azure might give.
    pub(crate) fn reshape(self, request: &Request, response: &mut Response) {
        let Ok(mut json) = serde_json::from_slice::<Value>(response.body()) else { return };
        let Some(rows) = json.get_mut("value").and_then(Value::as_array_mut) else { return };
        let next = |name| Some([FRESH, response.headers().get(name)?.to_str().ok()?].concat());
        let mut partition = next(PARTITION_HEADER);
        let mut row = next(ROW_HEADER);

        let start = request.parameter("NextPartitionKey").unwrap_or(FRESH);
        if self.empty_pages && start.starts_with(FRESH) {
            rows.clear();
            partition = Some(start.replacen(FRESH, REPEATED, 1));
            row = request.parameter("NextRowKey").map(str::to_owned);
        } else if self.partition_edges
            && let Some(edge) = partition_edge(rows, partition.as_deref())
        {
            rows.truncate(edge.rows);
            partition = edge.next_partition;
            row = None;
        }

        add_missing_columns(request, rows);
        *response.body_mut() = json.to_string().into();
        set_header(response, PARTITION_HEADER, partition);
        set_header(response, ROW_HEADER, row);
    }
}

/// Where the first partition of a page ends.
struct Edge {
    /// How many of the page's rows are in the partition.
    rows: usize,
    /// The token of the partition that follows, if one does.
    next_partition: Option<String>,
}

/// Finds the edge, unless the partition goes on in the next page, whose token is `next_page`.
fn partition_edge(rows: &[Value], next_page: Option<&str>) -> Option<Edge> {
    let mut tokens: Vec<_> = rows.iter().map(partition_token).collect();
    tokens.push(next_page.map(str::to_owned));
    let first = tokens[0].as_ref()?;
    let rows = tokens.iter().position(|token| token.as_ref() != Some(first))?;
    Some(Edge { rows, next_partition: tokens[rows].clone() })
}

fn partition_token(row: &Value) -> Option<String> {
    let key = row["PartitionKey"].as_str()?;
    Some(format!("{FRESH}{}", STANDARD.encode(key)))
}

/// Azure gives a selected column that a row lacks as null.
fn add_missing_columns(request: &Request, rows: &mut [Value]) {
    let Some(selected) = request.parameter("$select").filter(|names| *names != "*") else { return };
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        for name in selected.split(',') {
            row.entry(name.trim()).or_insert(Value::Null);
        }
    }
}

/// Azurite's own token, from one that was handed to the client.
fn without_prefix(token: &str) -> Option<&str> {
    token.strip_prefix(FRESH).or(token.strip_prefix(REPEATED))
}
