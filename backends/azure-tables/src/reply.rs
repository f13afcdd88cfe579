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

    /// The error for a failed reply, with the index that its message starts with in a batch.
    pub(crate) fn failure(&self) -> (Error, Option<usize>) {
        let (code, message) = self.explanation().unzip();
        let code = code.or_else(|| self.header("x-ms-error-code").map(str::to_owned));
        let message = message.as_deref().and_then(|text| text.lines().next());
        let message = message.unwrap_or(match self.status {
            300..400 => "the endpoint redirects, and a credential never follows a redirect",
            _ => "the request failed",
        });
        let (index, message) = message
            .split_once(':')
            .and_then(|(index, rest)| Some((Some(index.parse().ok()?), rest)))
            .unwrap_or((None, message));
        // A message that quotes the request's URL is cut before its signature.
        let message = message.split("sig=").next().unwrap_or_default();

        let status = self.status;
        let text = match &code {
            Some(code) => format!("{message} ({status} {code})"),
            None => format!("{message} ({status})"),
        };
        let error = Error::new(kind(status, code.as_deref()), text);
        let request_id = self.header("x-ms-request-id").map(str::to_owned);
        let answer = Answer { status, code, request_id, retry_after: self.retry_after() };
        (error.with_answer(answer), index)
    }

    /// The code and message: JSON as a rule, XML for some failures of authentication. Any other
    /// body comes from something in between, and is left out because it may echo the request.
    fn explanation(&self) -> Option<(String, String)> {
        let body = str::from_utf8(&self.body).ok()?;
        if let Ok(json) = serde_json::from_str::<serde_json::Value>(body) {
            let error = &json["odata.error"];
            let (code, message) = (error["code"].as_str()?, error["message"]["value"].as_str()?);
            return Some((code.to_owned(), message.to_owned()));
        }
        let element = |tag| Some(body.split_once(tag)?.1.split_once('<')?.0.to_owned());
        Some((element("<Code>")?, element("<Message>")?))
    }

    /// `Retry-After` is a number of seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?;
        text.parse().map(Duration::from_secs).ok().or_else(|| {
            let time = DateTimeParser::new().parse_timestamp(text).ok()?;
            time.duration_since(Timestamp::now()).try_into().ok()
        })
    }
}

/// A 404 or 409 means nothing without its code: it may not even be the service's.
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
            let (error, _) = reply(403, body).failure();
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
