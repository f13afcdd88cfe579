//! The rules that Azure documents and Azurite does not enforce.
//!
//! What both enforce is left to Azurite: signatures, ETags, table names, the characters of a key,
//! and the size of a value. Nothing here comes from the client, on purpose.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp, civil::DateTime, fmt::rfc2822::DateTimeParser};
use serde_json::Value;

use crate::{Kind, Request, Write, request::quoted, response::Refusal};

type Verdict<T = ()> = Result<T, Refusal>;

fn require(holds: bool, code: &'static str, message: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Refusal::new(400, code, message)) }
}

pub(crate) fn check(request: &Request) -> Verdict {
    check_headers(request)?;
    let account = request.path.split('/').nth(1).unwrap_or_default();
    if account.ends_with("-secondary") && request.method != "GET" {
        return Err(Refusal::new(
            403,
            "InsufficientAccountPermissions",
            "a secondary is read-only",
        ));
    }
    if request.body_bytes >= 4 << 20 {
        return Err(Refusal::new(413, "RequestBodyTooLarge", "the body is not under 4 MiB"));
    }
    if let Some(why) = request.malformed {
        return Err(Refusal::new(400, "InvalidInput", why));
    }
    match request.kind {
        Kind::Tables | Kind::Get => Ok(()),
        Kind::Query => check_query(request),
        Kind::Write => request.writes.iter().try_for_each(check_write),
        Kind::Batch => check_batch(&request.writes),
    }
}

fn check_headers(request: &Request) -> Verdict {
    for name in ["x-ms-version", "dataserviceversion"] {
        require(request.header(name).is_some(), "MissingRequiredHeader", name)?;
    }
    let date = request.header("x-ms-date").or(request.header("date"));
    let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    match date.map(|date| Timestamp::now().duration_since(date)) {
        Some(age) if age.abs() <= SignedDuration::from_mins(15) => Ok(()),
        _ => Err(Refusal::new(403, "AuthenticationFailed", "the date is missing or stale")),
    }
}

fn check_query(request: &Request) -> Verdict {
    for (name, value) in &request.parameters {
        let valid = match name.as_str() {
            "$top" => value.parse().is_ok_and(|top: u32| (1..=1000).contains(&top)),
            "$select" => value.split(',').count() <= 255,
            "$filter" => comparisons(value).is_some_and(|count| count <= 15),
            "NextRowKey" => !value.is_empty(),
            other => !other.starts_with('$') || other == "$format",
        };
        require(valid, "InvalidInput", &format!("the query option {name} is not valid"))?;
    }
    Ok(())
}

/// Counts the operators outside string literals. An unclosed string gives `None`.
fn comparisons(mut filter: &str) -> Option<usize> {
    let mut count = 0;
    loop {
        let (code, rest) = filter.split_at(filter.find('\'').unwrap_or(filter.len()));
        let is_operator = |word: &&str| ["eq", "ne", "gt", "ge", "lt", "le"].contains(word);
        count += code.split([' ', '(', ')']).filter(is_operator).count();
        if rest.is_empty() {
            return Some(count);
        }
        filter = quoted(rest)?.1;
    }
}

fn check_batch(writes: &[Write]) -> Verdict {
    let mut rows = HashSet::new();
    for (index, write) in writes.iter().enumerate() {
        let is_repeat = !rows.insert(&write.row_key);
        check_operation(index, write, &writes[0], is_repeat)
            .map_err(|refusal| Refusal { index: Some(index), ..refusal })?;
    }
    Ok(())
}

fn check_operation(index: usize, write: &Write, first: &Write, is_repeat: bool) -> Verdict {
    require(index < 100, "InvalidInput", "more than 100 operations")?;
    let is_same_partition = write.partition_key == first.partition_key
        && write.table.eq_ignore_ascii_case(&first.table);
    require(is_same_partition, "CommandsInBatchActOnDifferentPartitions", "two partitions")?;
    require(!is_repeat, "InvalidDuplicateRow", "a row is repeated")?;
    check_write(write)
}

fn utf16_bytes(text: &str) -> usize {
    text.chars().map(|c| 2 * c.len_utf16()).sum()
}

fn check_write(write: &Write) -> Verdict {
    if write.method == "DELETE" {
        require(write.if_match.is_some(), "MissingRequiredHeader", "If-Match")?;
    }
    let keys = [&write.partition_key, &write.row_key].map(|key| utf16_bytes(key));
    require(keys.iter().all(|bytes| *bytes <= 1024), "OutOfRangeInput", "a key is over 1 KiB")?;

    let mut size = 4 + keys.iter().sum::<usize>();
    let mut names = HashSet::new();
    for (name, value) in &write.members {
        let is_metadata = name.starts_with("odata.") || name.ends_with("@odata.type");
        let is_system = ["PartitionKey", "RowKey", "Timestamp"].contains(&name.as_str());
        if is_metadata || is_system || value.is_null() {
            continue;
        }
        let is_identifier = name.starts_with(|c: char| !c.is_numeric())
            && name.chars().all(|c| c == '_' || c.is_alphanumeric());
        require(is_identifier, "PropertyNameInvalid", name)?;
        require(utf16_bytes(name) <= 2 * 255, "PropertyNameTooLong", name)?;
        require(names.insert(name), "DuplicatePropertiesSpecified", name)?;
        require(names.len() <= 252, "TooManyProperties", "more than 252 properties")?;
        let edm = write.member(&format!("{name}@odata.type")).and_then(Value::as_str);
        size += 8 + utf16_bytes(name) + value_size(name, value, edm)?;
    }
    require(size <= 1 << 20, "EntityTooLarge", "the entity is over 1 MiB")
}

/// The bytes that a value counts for. One that is not of its Edm type is refused.
fn value_size(name: &str, value: &Value, edm: Option<&str>) -> Verdict<usize> {
    let size = match (value, edm) {
        (Value::Bool(_), None | Some("Edm.Boolean")) => Some(1),
        (Value::Number(_), Some("Edm.Double")) => Some(8),
        (Value::Number(number), None) if number.is_f64() => Some(8),
        (Value::Number(number), None | Some("Edm.Int32")) => {
            number.as_i64().and_then(|n| i32::try_from(n).ok()).map(|_| 4)
        }
        (Value::String(text), None | Some("Edm.String")) => Some(4 + utf16_bytes(text)),
        (Value::String(text), Some("Edm.Binary")) => {
            STANDARD.decode(text).ok().map(|bytes| 4 + bytes.len())
        }
        (Value::String(text), Some("Edm.Int64")) => text.parse::<i64>().ok().map(|_| 8),
        (Value::String(text), Some("Edm.Double")) => {
            let is_special = ["NaN", "Infinity", "-Infinity"].contains(&text.as_str());
            (is_special || text.parse().is_ok_and(f64::is_finite)).then_some(8)
        }
        (Value::String(text), Some("Edm.Guid")) => {
            text.parse::<uuid::fmt::Hyphenated>().ok().map(|_| 16)
        }
        (Value::String(text), Some("Edm.DateTime")) => {
            let time = text.trim_end_matches('Z').parse::<DateTime>().ok();
            require(time.is_none_or(|time| time.year() >= 1601), "OutOfRangeInput", name)?;
            time.map(|_| 8)
        }
        _ => None,
    };
    size.ok_or_else(|| Refusal::new(400, "InvalidInput", format!("the value of {name}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(method: &str, resource: &str, body: &str) -> Request {
        let (head, ()) = hyper::Request::builder()
            .method(method)
            .uri(format!("/account/{resource}"))
            .header("x-ms-version", "2019-02-02")
            .header("dataserviceversion", "3.0")
            .header("x-ms-date", Timestamp::now().strftime("%a, %d %b %Y %T GMT").to_string())
            .body(())
            .unwrap()
            .into_parts();
        Request::parse(&head, body.as_bytes())
    }

    fn refusal(request: &Request) -> Option<&'static str> {
        check(request).err().map(|refusal| refusal.code)
    }

    fn insert(members: &str) -> Option<&'static str> {
        refusal(&request("POST", "T", &format!(r#"{{"PartitionKey":"p","RowKey":"r",{members}}}"#)))
    }

    fn columns(count: usize, value: &Value) -> String {
        (0..count).map(|n| format!(r#""c{n}":{value}"#)).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn rows_are_held_to_the_limits() {
        let full = json!("x".repeat(32_768));
        assert_eq!(insert(&columns(252, &json!(1))), None);
        assert_eq!(insert(&columns(253, &json!(1))), Some("TooManyProperties"));
        assert_eq!(insert(&columns(15, &full)), None);
        assert_eq!(insert(&columns(16, &full)), Some("EntityTooLarge"));
        assert_eq!(insert(r#""a":1,"a":2"#), Some("DuplicatePropertiesSpecified"));
        assert_eq!(insert(&format!(r#""{}":1"#, "a".repeat(256))), Some("PropertyNameTooLong"));
        for name in ["a-b", "a b", "1a", "a.b", ""] {
            assert_eq!(insert(&format!(r#""{name}":1"#)), Some("PropertyNameInvalid"));
        }
    }

    #[test]
    fn values_must_fit_their_types() {
        let typed = |edm, value| insert(&format!(r#""a@odata.type":"Edm.{edm}","a":"{value}""#));
        assert_eq!(typed("DateTime", "1601-01-01T00:00:00Z"), None);
        assert_eq!(typed("DateTime", "1600-12-31T23:59:59Z"), Some("OutOfRangeInput"));
        assert_eq!(typed("Int64", "9223372036854775808"), Some("InvalidInput"));
        for edm in ["DateTime", "Int64", "Guid", "Binary", "Double"] {
            assert_eq!(typed(edm, "junk!"), Some("InvalidInput"));
        }
        assert_eq!(insert(r#""a":2147483648"#), Some("InvalidInput"));
    }

    #[test]
    fn queries_are_held_to_the_limits() {
        let query = |options: &str| refusal(&request("GET", &format!("T()?{options}"), ""));
        let filter = |count| format!("$filter={}", vec!["a+eq+'+eq+'''"; count].join("+or+"));
        assert_eq!(query(&filter(15)), None);
        for options in [&filter(16), "$top=1001", "$skip=1", "$orderby=a", "NextRowKey="] {
            assert_eq!(query(options), Some("InvalidInput"), "{options}");
        }
    }

    #[test]
    fn a_batch_stays_in_one_partition_of_one_table() {
        let batch = |second: &str| {
            let part = |line| format!("\r\n--c\r\nA: b\r\n\r\n{line} HTTP/1.1\r\n\r\n{{}}");
            let first = part("PUT http://h/a/T(PartitionKey='p',RowKey='1')");
            let body = format!("--b\r\nboundary=c\r\n{first}{}\r\n--c--", part(second));
            check(&request("POST", "$batch", &body)).err().map(|no| (no.index, no.code))
        };
        let apart = Some((Some(1), "CommandsInBatchActOnDifferentPartitions"));
        assert_eq!(batch("PUT http://h/a/T(PartitionKey='p',RowKey='2')"), None);
        assert_eq!(batch("PUT http://h/a/T(PartitionKey='q',RowKey='2')"), apart);
        assert_eq!(batch("PUT http://h/a/U(PartitionKey='p',RowKey='2')"), apart);
        assert_eq!(
            batch("DELETE http://h/a/T(PartitionKey='p',RowKey='2')"),
            Some((Some(1), "MissingRequiredHeader"))
        );
    }

    #[test]
    fn addresses_and_headers_are_required_to_be_exact() {
        let get = |key| request("GET", &format!("T(PartitionKey='p',RowKey='{key}')"), "");
        assert_eq!(get("a%27%27b").keys, Some(("p".into(), "a'b".into())));
        assert_eq!(refusal(&get("a%27b")), Some("InvalidInput"));

        let mut request = get("r");
        request.headers.insert("x-ms-date", "Mon, 01 Jan 2001 00:00:00 GMT".parse().unwrap());
        assert_eq!(refusal(&request), Some("AuthenticationFailed"));
        request.headers.remove("x-ms-version");
        assert_eq!(refusal(&request), Some("MissingRequiredHeader"));
    }
}
