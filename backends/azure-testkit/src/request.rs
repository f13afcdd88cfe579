//! A request as the proxy understood it, for scripts and for the log.

use std::fmt;

use hyper::{HeaderMap, http::request::Parts};
use percent_encoding::percent_decode_str;
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::Value;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Lists, creates or deletes tables.
    Tables,
    /// Reads one row.
    Get,
    /// Reads a page of rows.
    Query,
    /// Writes one row.
    Write,
    /// Writes several rows.
    Batch,
}

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Request {
    /// What it is for.
    pub kind: Kind,
    /// The HTTP method.
    pub method: String,
    /// The path, still escaped.
    pub path: String,
    /// The table that it reads, writes, creates or deletes. Empty for a listing.
    pub table: String,
    /// The partition key and row key of a [`Kind::Get`].
    pub keys: Option<(String, String)>,
    /// The rows that it writes.
    pub writes: Vec<Write>,
    /// The length of its body.
    pub body_bytes: usize,
    pub(crate) parameters: Vec<(String, String)>,
    pub(crate) headers: HeaderMap,
    /// Why a part of it could not be understood.
    pub(crate) malformed: Option<&'static str>,
}

/// The write of one row, alone or in a batch.
#[derive(Clone, Debug)]
pub struct Write {
    /// The HTTP method.
    pub method: String,
    /// The table.
    pub table: String,
    /// The `PartitionKey`.
    pub partition_key: String,
    /// The `RowKey`.
    pub row_key: String,
    /// The `If-Match` header.
    pub if_match: Option<String>,
    /// The members of its JSON, in order.
    pub members: Vec<(String, Value)>,
}

impl Request {
    /// A parameter of the query string, such as `$filter`, unescaped.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn parse(head: &Parts, body: &[u8]) -> Self {
        let (name, arguments) = resource(head.uri.path());
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let mut request = Self {
            kind: match (name.as_str(), head.method.as_str()) {
                ("Tables", _) => Kind::Tables,
                ("$batch", _) => Kind::Batch,
                (_, "GET") if arguments.is_empty() => Kind::Query,
                (_, "GET") => Kind::Get,
                _ => Kind::Write,
            },
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            table: name,
            keys: None,
            writes: Vec::new(),
            body_bytes: body.len(),
            parameters: url::form_urlencoded::parse(query).into_owned().collect(),
            headers: head.headers.clone(),
            malformed: None,
        };
        request.malformed = request.read_details(&arguments, body).err();
        request
    }

    fn read_details(&mut self, arguments: &str, body: &[u8]) -> Result<(), &'static str> {
        let body = str::from_utf8(body).map_err(|_| "the body is not UTF-8")?;
        match self.kind {
            Kind::Query => {}
            Kind::Get => self.keys = Some(parse_keys(arguments)?),
            Kind::Tables => {
                let json: Value = serde_json::from_str(body).unwrap_or_default();
                self.table = json["TableName"].as_str().unwrap_or(arguments).replace('\'', "");
            }
            Kind::Write => {
                let write = Write::parse(&self.method, &self.path, self.header("if-match"), body)?;
                self.writes.push(write);
            }
            Kind::Batch => {
                self.writes = parse_batch(body)?;
                self.table = self.writes.first().ok_or("the batch is empty")?.table.clone();
            }
        }
        Ok(())
    }
}

impl Write {
    /// The first member of its JSON with this name.
    pub fn member(&self, name: &str) -> Option<&Value> {
        self.members.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    fn parse(
        method: &str,
        url: &str,
        if_match: Option<&str>,
        body: &str,
    ) -> Result<Self, &'static str> {
        let (table, arguments) = resource(url);
        let members = match method {
            "DELETE" => Vec::new(),
            _ => serde_json::Deserializer::from_str(body)
                .deserialize_map(Members)
                .map_err(|_| "the body is not a JSON object")?,
        };
        let mut write = Self {
            method: method.to_owned(),
            table,
            partition_key: String::new(),
            row_key: String::new(),
            if_match: if_match.map(str::to_owned),
            members,
        };
        (write.partition_key, write.row_key) = if arguments.is_empty() {
            let key = |name| write.member(name).and_then(Value::as_str).map(str::to_owned);
            key("PartitionKey").zip(key("RowKey")).ok_or("a key is missing")?
        } else {
            parse_keys(&arguments)?
        };
        Ok(write)
    }
}

/// Splits the last segment of a URL into its name and what stands in its parentheses.
fn resource(url: &str) -> (String, String) {
    let path = url.split('?').next().unwrap_or_default();
    let segment = path.rsplit('/').next().unwrap_or_default();
    let segment = percent_decode_str(segment).decode_utf8_lossy();
    let (name, rest) = segment.split_once('(').unwrap_or((&segment, ""));
    (name.to_owned(), rest.strip_suffix(')').unwrap_or(rest).to_owned())
}

/// Reads `PartitionKey='p',RowKey='r'`.
fn parse_keys(arguments: &str) -> Result<(String, String), &'static str> {
    let parse = || {
        let (partition_key, rest) = quoted(arguments.strip_prefix("PartitionKey=")?)?;
        let (row_key, rest) = quoted(rest.strip_prefix(",RowKey=")?)?;
        rest.is_empty().then_some((partition_key, row_key))
    };
    parse().ok_or("the row's address is malformed")
}

/// Reads an OData string from the front of `text`, and returns the rest too.
pub(crate) fn quoted(text: &str) -> Option<(String, &str)> {
    // A doubled quote reads as two adjacent strings, which are joined with one quote.
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some(opened) = rest.strip_prefix('\'') {
        let (piece, after) = opened.split_once('\'')?;
        pieces.push(piece);
        rest = after;
    }
    (!pieces.is_empty()).then(|| (pieces.join("'"), rest))
}

const MALFORMED_BATCH: &str = "the batch is not well-formed MIME";

fn parse_batch(body: &str) -> Result<Vec<Write>, &'static str> {
    let (_, rest) = body.split_once("boundary=").ok_or(MALFORMED_BATCH)?;
    let (boundary, _) = rest.split_once("\r\n").ok_or(MALFORMED_BATCH)?;
    let (changes, _) = body.split_once(&format!("\r\n--{boundary}--")).ok_or(MALFORMED_BATCH)?;
    changes.split(&format!("\r\n--{boundary}\r\n")).skip(1).map(parse_batch_part).collect()
}

/// A part is MIME headers, and then an HTTP request.
fn parse_batch_part(part: &str) -> Result<Write, &'static str> {
    let (_, message) = part.split_once("\r\n\r\n").ok_or(MALFORMED_BATCH)?;
    let (head, json) = message.split_once("\r\n\r\n").ok_or(MALFORMED_BATCH)?;
    let (method, rest) = head.split_once(' ').ok_or(MALFORMED_BATCH)?;
    let (url, headers) = rest.split_once(" HTTP/1.1").ok_or(MALFORMED_BATCH)?;
    let mut headers = headers.lines().filter_map(|line| line.split_once(": "));
    let if_match = headers.find(|(name, _)| name.eq_ignore_ascii_case("if-match"));
    Write::parse(method, url, if_match.map(|(_, etag)| etag), json)
}

/// Reads an object without losing the members whose name is repeated.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
