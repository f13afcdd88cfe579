//! Structs to and from rows.

use kinstore_azure_tables::{
    ColumnType, ErrorKind, IfMatch, Operation, Row, Stored, TableRow, uuid::Uuid,
};

use crate::failure;

#[derive(TableRow, Clone, Debug, PartialEq)]
struct Order {
    #[row(row_key)]
    id: Uuid,
    #[row(partition_key)]
    customer: String,
    unit_price: f64,
    #[row(rename = "SKU")]
    product: String,
    r#type: Option<String>,
    #[row(default)]
    quantity: i64,
    #[row(skip)]
    seen: Vec<String>,
}

const ID: &str = "0000000A-0000-0000-0000-000000000000";

/// An order as another program might have written it.
fn foreign() -> Row {
    let json = serde_json::json!({
        "odata.etag": "v1", "PartitionKey": "c", "RowKey": ID,
        "UnitPrice": 3, "SKU": "A", "Type": "gift", "Theirs": true,
    });
    serde_json::from_value(json).unwrap()
}

#[test]
fn fields_map_onto_columns() {
    let order = Order::from_row(&foreign()).unwrap();
    let expected = Row::new("c", ID.to_lowercase()).with("UnitPrice", 3.0).with("SKU", "A");
    assert_eq!(order.to_row(), expected.with("Type", "gift").with("Quantity", 0_i64));
    assert_eq!(order.seen, [""; 0]);
    assert_eq!(Order { r#type: None, ..order }.to_row().get("Type"), None);
}

#[test]
fn constants_compare_in_the_type_of_their_column() {
    let filter = Order::QUANTITY.gt(5).and(Order::UNIT_PRICE.le(2)).and(Order::TYPE.eq("gift"));
    assert_eq!(
        filter.to_odata().unwrap(),
        "Quantity gt 5L and UnitPrice le 2.0 and Type eq 'gift'"
    );
}

#[test]
fn a_row_that_does_not_fit_is_named_with_its_column() {
    let mut lacking = foreign();
    lacking.remove("SKU");
    failure(Order::from_row(&lacking), ErrorKind::Decode, &["\"SKU\"", ID, "missing"]);
    let mistyped = foreign().with("Quantity", "two");
    failure(Order::from_row(&mistyped), ErrorKind::Decode, &["\"Quantity\"", "found Edm.String"]);
    failure(Order::from_row(&Row::new("c", "7")), ErrorKind::Decode, &["RowKey of", "\"7\""]);
}

#[test]
fn an_update_touches_only_the_fields_that_changed() {
    let mut order = Stored::<Order>::from_row(foreign()).unwrap();
    order.product = "B".into();
    order.r#type = None;
    let expected = Row::new("c", ID).with("UnitPrice", 3).with("SKU", "B").with("Theirs", true);
    let version = IfMatch::from(foreign().etag().unwrap());
    assert_eq!(order.to_update().unwrap(), Operation::Replace(expected, version));
}

#[test]
fn an_update_needs_its_etag_and_its_keys() {
    let mut order = Stored::<Order>::from_row(foreign()).unwrap();
    let unread = Stored::<Order>::from_row(order.to_row()).unwrap();
    failure(unread.to_update(), ErrorKind::InvalidInput, &["no ETag"]);
    order.customer = "d".into();
    failure(order.to_update(), ErrorKind::InvalidInput, &["cannot turn"]);
}

#[test]
fn structs_may_be_generic_and_choose_their_case() {
    mod reexport {
        pub(crate) use kinstore_azure_tables as tables;
    }

    #[derive(TableRow)]
    #[row(rename_all = "camelCase", crate = "reexport::tables")]
    struct Setting<T: ColumnType + Send + Sync + 'static> {
        #[row(partition_key)]
        row: u8,
        #[row(row_key)]
        key: char,
        current_value: T,
    }

    let row = Setting { row: 1, key: 'k', current_value: true }.to_row();
    assert_eq!(row, Row::new("1", "k").with("currentValue", true));
    assert!(Setting::<bool>::from_row(&row).unwrap().current_value);
}
