//! A reply from the service, and the error that it stands for.

use std::time::Duration;

use bytes::Bytes;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::header::HeaderMap;

use crate::{ETag, Error, ErrorKind, Result, error::Answer};

/// A whole reply, or one operation's part of the reply to a batch.
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

/// What a failed reply says.
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// In a batch, the index of the operation that failed, if the message starts with one.
    pub(crate) operation: Option<usize>,
}

/// The error code and message in the body of a failed reply.
struct Explanation {
    code: String,
    message: String,
}

impl Reply {
    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(crate) fn header(&self, name: &'static str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn etag(&self) -> Result<ETag> {
        self.header("etag").map(ETag::new).ok_or_else(|| Error::decode("the reply has no ETag"))
    }

    pub(crate) fn failure(&self) -> Failure {
        let explanation = self.explanation();
        let (code, first_line) = match &explanation {
            Some(Explanation { code, message }) => (Some(code.as_str()), message.lines().next()),
            None => (self.header("x-ms-error-code"), None),
        };
        let message = first_line.unwrap_or(match self.status {
            300..400 => "the endpoint redirects, and a credential never follows a redirect",
            _ => "the request failed",
        });
        let (operation, message) = split_operation_index(message);
        // A message that quotes the request's URL is cut before its signature.
        let message = message.split("sig=").next().unwrap_or_default();

        let status = self.status;
        let text = match code {
            Some(code) => format!("{message} ({status} {code})"),
            None => format!("{message} ({status})"),
        };
        let error = Error::new(kind(status, code), text);
        let code = code.map(str::to_owned);
        let request_id = self.header("x-ms-request-id").map(str::to_owned);
        let answer = Answer { status, code, request_id, retry_after: self.retry_after() };
        Failure { error: error.with_answer(answer), operation }
    }

    /// The service explains in JSON, or in XML for some failures of authentication. Any other body
    /// comes from a proxy or gateway, and is ignored because it may echo the request.
    fn explanation(&self) -> Option<Explanation> {
        let body = str::from_utf8(&self.body).ok()?;
        if let Ok(json) = serde_json::from_str::<serde_json::Value>(body) {
            let error = &json["odata.error"];
            let code = error["code"].as_str()?.to_owned();
            let message = error["message"]["value"].as_str()?.to_owned();
            return Some(Explanation { code, message });
        }
        let code = xml_text(body, "<Code>")?.to_owned();
        let message = xml_text(body, "<Message>")?.to_owned();
        Some(Explanation { code, message })
    }

    /// `Retry-After` is a number of seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?;
        if let Ok(seconds) = text.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let time = DateTimeParser::new().parse_timestamp(text).ok()?;
        time.duration_since(Timestamp::now()).try_into().ok()
    }
}

/// Splits a message such as `3:The entity exists` into the operation's index and the rest.
fn split_operation_index(message: &str) -> (Option<usize>, &str) {
    if let Some((prefix, rest)) = message.split_once(':')
        && let Ok(index) = prefix.parse()
    {
        return (Some(index), rest);
    }
    (None, message)
}

/// The text between an opening tag and the next tag.
fn xml_text<'a>(xml: &'a str, tag: &str) -> Option<&'a str> {
    let (_, after_tag) = xml.split_once(tag)?;
    let (text, _) = after_tag.split_once('<')?;
    Some(text)
}

/// A 404 or 409 counts only with the service's error code, since a proxy may send one too.
fn kind(status: u16, code: Option<&str>) -> ErrorKind {
    match (status, code.unwrap_or_default()) {
        (400..500, "TableNotFound") => ErrorKind::TableNotFound,
        (400..500, "TableBeingDeleted") => ErrorKind::TableBeingDeleted,
        (400..500, "ResourceNotFound" | "EntityNotFound") => ErrorKind::RowNotFound,
        (400..500, "EntityAlreadyExists" | "TableAlreadyExists") => ErrorKind::AlreadyExists,
        (412, _) | (400..500, "UpdateConditionNotSatisfied") => ErrorKind::Conflict,
        (401 | 403, _) => ErrorKind::Unauthorized,
        (400 | 413 | 414 | 431, _) => ErrorKind::InvalidInput,
        (429, _) => ErrorKind::Unavailable,
        (501 | 505, _) => ErrorKind::Unexpected,
        (408 | 500.., _) => ErrorKind::OutcomeUnknown,
        _ => ErrorKind::Unexpected,
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, fmt::rfc2822::DateTimePrinter};

    use super::*;

    fn reply(status: u16, body: &'static str) -> Reply {
        Reply { status, headers: HeaderMap::new(), body: body.into() }
    }

    #[test]
    fn a_body_that_echoes_the_request_gives_no_signature_away() {
        for (body, shown) in [
            ("<html>Bad gateway for /T?sig=secret</html>", "the request failed (403)"),
            (
                "<Code>No</Code><Message>Denied.</Message><Detail>secret</Detail>",
                "Denied. (403 No)",
            ),
            (
                r#"{"odata.error":{"code":"No","message":{"value":"Bad /T?sig=secret"}}}"#,
                "Bad /T? (403 No)",
            ),
        ] {
            let error = reply(403, body).failure().error;
            assert_eq!(error.to_string(), shown);
            assert!(!format!("{error:?}").contains("secret"));
        }
    }

    #[test]
    fn retry_after_may_be_a_date() {
        let time = Timestamp::now() + SignedDuration::from_hours(2);
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&time).unwrap();
        let mut busy = reply(503, "");
        busy.headers.insert("retry-after", date.parse().unwrap());
        assert_eq!(busy.retry_after().unwrap().as_secs() / 3600, 1);
    }
}
