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
    reply::Reply,
    transport::{MINIMAL_METADATA, Request, Transport},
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
    request.body = Some((&content_type, body.into()));
    transport.send(&request, |reply| read_outcome(&reply, operations)).await
}

fn in_operation(error: Error, index: usize, operation: &Operation) -> Error {
    error.with_operation(index).context(format_args!("operation {index}, {}", operation.as_write()))
}

fn check_rows(operations: &[Operation]) -> Result<()> {
    check_count(operations.len(), MAX_BATCH_OPERATIONS, "operations")?;
    let mut seen = HashMap::with_capacity(operations.len());
    for (index, operation) in operations.iter().enumerate() {
        let row = operation.row();
        let why = if row.partition_key() != operations[0].row().partition_key() {
            "a batch stays in one partition, and operation 0 is in another".to_owned()
        } else if let Some(earlier) = seen.insert(row.row_key(), index) {
            format!("a batch writes a row once, and operation {earlier} writes this one too")
        } else {
            continue;
        };
        return Err(in_operation(Error::invalid(why), index, operation));
    }
    Ok(())
}

fn encode(endpoint: &str, table: &str, operations: &[Operation], id: &str) -> Result<String> {
    let mut body =
        format!("--batch_{id}\r\nContent-Type: multipart/mixed; boundary=changeset_{id}\r\n\r\n");
    let end = format!("--changeset_{id}--\r\n--batch_{id}--\r\n");
    for (index, operation) in operations.iter().enumerate() {
        let in_operation = |error| in_operation(error, index, operation);
        let request = operation.as_write().request(table).map_err(in_operation)?;
        body.extend(["--changeset_", id, "\r\n"]);
        push_part(&mut body, endpoint, &request);
        check_count(body.len() + end.len(), MAX_BATCH_BYTES, "bytes in the batch so far")
            .map_err(in_operation)?;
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
        Some((content_type, json)) => {
            body.extend(["Content-Type: ", content_type, "\r\n\r\n"]);
            body.push_str(&String::from_utf8_lossy(json));
        }
        None => body.push_str("\r\n"),
    }
    body.push_str("\r\n");
}

fn read_outcome(reply: &Reply, operations: &[Operation]) -> Result<Vec<Option<ETag>>> {
    let mut parts = split_reply(reply).ok_or_else(|| Error::decode("malformed reply"))?;
    if let Some(failed) = parts.iter_mut().find(|part| !part.is_success()) {
        for name in ["x-ms-request-id", "retry-after"] {
            if let Some(value) = reply.headers.get(name) {
                failed.headers.entry(name).or_insert(value.clone());
            }
        }
        let (error, index) = failed.failure();
        let index = index.or((operations.len() == 1).then_some(0));
        return Err(match index.and_then(|index| Some((index, operations.get(index)?))) {
            Some((index, operation)) => in_operation(error, index, operation),
            None => error,
        });
    }
    if parts.len() != operations.len() {
        let (answered, sent) = (parts.len(), operations.len());
        return Err(Error::decode(format!("the reply answers {answered} of {sent} operations")));
    }
    let etag = |(operation, part): (&Operation, &Reply)| match operation {
        Operation::Delete(..) => Ok(None),
        _ => part.etag().map(Some),
    };
    operations.iter().zip(&parts).map(etag).collect()
}

/// Finds the responses by their status lines, which no line of JSON can look like.
fn split_reply(reply: &Reply) -> Option<Vec<Reply>> {
    let text = str::from_utf8(&reply.body).ok()?;
    let part = |text: &str| {
        let text = text.split("\n--").next()?;
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or((text, ""));
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        Some(Reply {
            status: head.get(..3)?.parse().ok()?,
            headers: head.lines().skip(1).filter_map(header).collect(),
            body: reply.body.slice_ref(body.as_bytes()),
        })
    };
    text.split("\nHTTP/1.1 ").skip(1).map(part).collect()
}
