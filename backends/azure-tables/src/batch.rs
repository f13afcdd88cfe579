//! Entity group transactions: several writes as one multipart request.
//!
//! The service answers 202 whether or not the batch was applied. The reply holds one HTTP response
//! per operation if it was, and otherwise a single one whose message starts with the failing
//! operation's index.

use std::collections::HashMap;

use reqwest::{
    Method,
    header::{HeaderName, HeaderValue},
};
use uuid::Uuid;

use crate::{
    ETag, Error, Operation, Result,
    limits::{MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS, check_count},
    reply::{Failure, Reply},
    transport::{Body, MINIMAL_METADATA, Request, Transport},
};

pub(crate) async fn submit(
    transport: &Transport,
    table: &str,
    operations: &[Operation],
) -> Result<Vec<Option<ETag>>> {
    if operations.is_empty() {
        return Ok(Vec::new());
    }
    check_rows(operations)?;
    let id = Uuid::new_v4().to_string();
    let body = encode(transport.endpoint().as_str(), table, operations, &id)?;
    let content_type = format!("multipart/mixed; boundary=batch_{id}");
    let mut request = Request::new(Method::POST, "$batch".into());
    request.body = Some(Body { content_type: &content_type, content: body.into() });
    transport.send(&request, |reply| read_outcome(&reply, operations)).await
}

/// Adds to an error which operation it belongs to.
fn in_operation(error: Error, index: usize, operation: &Operation) -> Error {
    error.with_operation(index).context(format_args!("operation {index}, {}", operation.as_write()))
}

fn check_rows(operations: &[Operation]) -> Result<()> {
    check_count(operations.len(), MAX_BATCH_OPERATIONS, "operations")?;
    let mut seen = HashMap::with_capacity(operations.len());
    for (index, operation) in operations.iter().enumerate() {
        let row = operation.row();
        let refuse = |why: String| Err(in_operation(Error::invalid(why), index, operation));
        if row.partition_key() != operations[0].row().partition_key() {
            return refuse("a batch stays in one partition, and operation 0 is in another".into());
        }
        if let Some(earlier) = seen.insert(row.row_key(), index) {
            return refuse(format!(
                "a batch writes a row once, and operation {earlier} writes this one too"
            ));
        }
    }
    Ok(())
}

fn encode(endpoint: &str, table: &str, operations: &[Operation], id: &str) -> Result<String> {
    let mut body =
        format!("--batch_{id}\r\nContent-Type: multipart/mixed; boundary=changeset_{id}\r\n\r\n");
    let end = format!("--changeset_{id}--\r\n--batch_{id}--\r\n");
    for (index, operation) in operations.iter().enumerate() {
        let in_this_operation = |error| in_operation(error, index, operation);
        let request = operation.as_write().request(table).map_err(in_this_operation)?;
        body.extend(["--changeset_", id, "\r\n"]);
        push_part(&mut body, endpoint, &request);
        check_count(body.len() + end.len(), MAX_BATCH_BYTES, "bytes in the batch so far")
            .map_err(in_this_operation)?;
    }
    Ok(body + &end)
}

fn push_part(body: &mut String, endpoint: &str, request: &Request<'_>) {
    body.push_str("Content-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n");
    body.extend([request.method.as_str(), " ", endpoint, "/", &request.path, " HTTP/1.1\r\n"]);
    body.extend(["Accept: ", MINIMAL_METADATA, "\r\nDataServiceVersion: 3.0\r\n"]);
    if let Some(etag) = request.if_match {
        body.extend(["If-Match: ", etag, "\r\n"]);
    }
    if request.declines_content() {
        body.push_str("Prefer: return-no-content\r\n");
    }
    match &request.body {
        Some(Body { content_type, content }) => {
            body.extend(["Content-Type: ", content_type, "\r\n\r\n"]);
            body.push_str(&String::from_utf8_lossy(content));
        }
        None => body.push_str("\r\n"),
    }
    body.push_str("\r\n");
}

fn read_outcome(reply: &Reply, operations: &[Operation]) -> Result<Vec<Option<ETag>>> {
    let mut parts = split_reply(reply).ok_or_else(|| Error::decode("malformed reply"))?;
    if let Some(failed) = parts.iter_mut().find(|part| !part.is_success()) {
        // These headers come with the whole reply, and the error needs them.
        for name in ["x-ms-request-id", "retry-after"] {
            if let Some(value) = reply.headers.get(name) {
                failed.headers.entry(name).or_insert(value.clone());
            }
        }
        return Err(batch_error(failed, operations));
    }
    if parts.len() != operations.len() {
        let answered = parts.len();
        let sent = operations.len();
        return Err(Error::decode(format!("the reply answers {answered} of {sent} operations")));
    }
    let mut etags = Vec::with_capacity(operations.len());
    for (operation, part) in operations.iter().zip(&parts) {
        match operation {
            Operation::Delete(..) => etags.push(None),
            _ => etags.push(Some(part.etag()?)),
        }
    }
    Ok(etags)
}

/// The error for a failed part, which names the operation if that can be told.
fn batch_error(failed: &Reply, operations: &[Operation]) -> Error {
    let Failure { error, operation } = failed.failure();
    match operation {
        Some(index) if index < operations.len() => in_operation(error, index, &operations[index]),
        None if operations.len() == 1 => in_operation(error, 0, &operations[0]),
        _ => error,
    }
}

/// Finds the responses by their status lines, which no line of JSON can look like.
fn split_reply(reply: &Reply) -> Option<Vec<Reply>> {
    let text = str::from_utf8(&reply.body).ok()?;
    text.split("\nHTTP/1.1 ").skip(1).map(|part| parse_part(reply, part)).collect()
}

/// Parses one response. `text` is a slice of the reply's body that starts at the status code.
fn parse_part(reply: &Reply, text: &str) -> Option<Reply> {
    let before_boundary = text.split("\n--").next()?;
    let (head, body) = before_boundary.split_once("\r\n\r\n").unwrap_or((before_boundary, ""));
    Some(Reply {
        status: head.get(..3)?.parse().ok()?,
        headers: head.lines().skip(1).filter_map(parse_header).collect(),
        body: reply.body.slice_ref(body.as_bytes()),
    })
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let name = HeaderName::try_from(name).ok()?;
    let value = HeaderValue::try_from(value.trim()).ok()?;
    Some((name, value))
}
