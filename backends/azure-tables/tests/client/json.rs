//! Rows to and from the service's JSON.

use kinstore_azure_tables::{
    ErrorKind, Row, Value,
    jiff::{Timestamp, civil::date},
};
use proptest::prelude::*;

use crate::{failure, strategies};

fn parse(members: &str) -> serde_json::Result<Row> {
    serde_json::from_str(&format!(r#"{{"PartitionKey":"p","RowKey":"r",{members}}}"#))
}

fn typed(edm: &str, json: &str) -> serde_json::Result<Row> {
    parse(&format!(r#""V@odata.type":"Edm.{edm}","V":{json}"#))
}

proptest! {
    #![proptest_config(strategies::seeded(300))]

    #[test]
    fn any_row_survives_json(row in strategies::row()) {
        let json = serde_json::to_string(&row).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Row>(&json).unwrap(), &row);
        // This sorts the members, which puts each type somewhere after its value.
        let mut sorted = serde_json::to_value(&row).unwrap();
        sorted.sort_all_objects();
        prop_assert_eq!(serde_json::from_value::<Row>(sorted).unwrap(), row);
    }
}

#[test]
fn a_row_that_was_read_prints_as_the_service_sent_it() {
    let json = concat!(
        r#"{"odata.etag":"W/\"1\"","PartitionKey":"p","RowKey":"r","#,
        r#""Timestamp":"2024-03-05T09:00:00.1234560Z","Name":"Štěpán","#,
        r#""Rate@odata.type":"Edm.Double","Rate":1.0,"Odd@odata.type":"Edm.Double","Odd":"NaN"}"#
    );
    let row: Row = serde_json::from_str(json).unwrap();
    assert_eq!(row.etag().unwrap().as_str(), r#"W/"1""#);
    assert_eq!(row.timestamp(), "2024-03-05T09:00:00.123456Z".parse().ok());
    assert_eq!(serde_json::to_string(&row).unwrap(), json);
}

#[test]
fn a_double_is_read_in_each_of_its_spellings() {
    for json in ["1", "1.0", r#""1.0""#] {
        assert_eq!(typed("Double", json).unwrap().get("V"), Some(&Value::Double(1.0)));
    }
    assert_eq!(parse(r#""V":1.0"#).unwrap().get("V"), Some(&Value::Double(1.0)));
    assert_eq!(parse(r#""V":1"#).unwrap().get("V"), Some(&Value::Int32(1)));
}

#[test]
fn a_type_may_follow_its_value_and_a_null_is_no_column() {
    let row = parse(r#""V":"5","VV":"6","Gone":null,"V@odata.type":"Edm.Int64""#).unwrap();
    assert_eq!(row, Row::new("p", "r").with("V", 5_i64).with("VV", "6"));
}

#[test]
fn types_may_come_ahead_of_all_values() {
    let row = parse(r#""A@odata.type":"Edm.Int64","B@odata.type":"Edm.Double","A":"5","B":1"#);
    assert_eq!(row.unwrap(), Row::new("p", "r").with("A", 5_i64).with("B", 1.0));
}

#[test]
fn times_are_read_as_utc_and_written_in_steps_of_100_ns() {
    let row = typed("DateTime", r#""2024-01-01T02:00:00.123456789+02:00""#).unwrap();
    assert_eq!(row.get("V"), Some(&date(2024, 1, 1).at(0, 0, 0, 123_456_789).into()));
    assert_eq!(serde_json::to_value(&row).unwrap()["V"], "2024-01-01T00:00:00.1234567Z");
}

#[test]
fn the_last_time_of_dotnet_is_kept_although_it_is_no_timestamp() {
    let row = typed("DateTime", r#""9999-12-31T23:59:59.9999999Z""#).unwrap();
    assert_eq!(row.get("V"), Some(&date(9999, 12, 31).at(23, 59, 59, 999_999_900).into()));
    failure(row.read::<Timestamp>("V"), ErrorKind::Decode, &["\"V\"", "civil::DateTime"]);
}

#[test]
fn a_value_that_is_not_of_its_type_is_named() {
    for edm in ["Int64", "Int32", "Double", "DateTime", "Guid", "Binary", "Boolean", "Decimal"] {
        let error = typed(edm, r#""junk!""#).unwrap_err().to_string();
        assert!(error.contains(r#"column "V" of row ("p", "r")"#), "{error}");
    }
}

#[test]
fn numbers_convert_only_without_loss() {
    let row = Row::new("p", "r").with("Small", 7).with("Large", i64::MAX).with("Half", 0.5);
    assert_eq!(row.read::<f64>("Small").unwrap(), 7.0);
    assert_eq!(row.read::<i64>("Small").unwrap(), 7);
    failure(row.read::<i32>("Large"), ErrorKind::Decode, &["Large"]);
    failure(row.read::<f64>("Large"), ErrorKind::Decode, &["Large"]);
    failure(row.read::<i64>("Half"), ErrorKind::Decode, &["expected Edm.Int64, found Edm.Double"]);
}
