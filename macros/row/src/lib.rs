//! The derive behind `kinstore_azure_tables::TableRow`. Use it through that crate.

mod expand;
mod parse;

use proc_macro::TokenStream;

/// Maps a struct with named fields onto a table's rows.
///
/// One field is the partition key and one the row key; their types are `Display` and `FromStr`.
/// Every other field is a column, named in PascalCase unless you say otherwise. Its type is a
/// `ColumnType`, or an `Option` of one if a row may lack the column.
///
/// | Attribute | On | Meaning |
/// |---|---|---|
/// | `rename_all = "…"` | the struct | `PascalCase`, `camelCase`, `snake_case` or `SCREAMING_SNAKE_CASE` |
/// | `crate = "…"` | the struct | the path of `kinstore_azure_tables`, if it is re-exported |
/// | `partition_key`, `row_key` | a field | the field is that key |
/// | `rename = "…"` | a field | the column's name |
/// | `default` | a field | a missing column reads as `Default::default()` |
/// | `skip` | a field | the field has no column, and reads as `Default::default()` |
///
/// Each column also gets a constant for filters, named after its field in capitals.
///
/// ```
/// use kinstore_azure_tables::{TableRow, Value};
///
/// #[derive(TableRow)]
/// struct Order {
///     #[row(partition_key)]
///     customer: String,
///     #[row(row_key)]
///     number: u64,
///     #[row(rename = "SKU")]
///     product: String,
///     unit_price: Option<f64>,
/// }
///
/// let order = Order { customer: "c1".into(), number: 7, product: "A".into(), unit_price: None };
/// assert_eq!(order.to_row().get("SKU"), Some(&Value::from("A")));
/// assert_eq!(Order::UNIT_PRICE.lt(5).to_odata()?, "UnitPrice lt 5.0");
/// # Ok::<(), kinstore_azure_tables::Error>(())
/// ```
#[proc_macro_derive(TableRow, attributes(row))]
pub fn derive_table_row(input: TokenStream) -> TokenStream {
    let input = syn::parse_macro_input!(input as syn::DeriveInput);
    match parse::Mapping::of(&input) {
        Ok(mapping) => expand::table_row(&mapping).into(),
        Err(errors) => errors.write_errors().into(),
    }
}
