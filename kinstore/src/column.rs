//! From a plain Azure table's values to a store's.

use kinstore_azure::tables::Value as Column;
use kinstore_core::Value;
use kinstore_core::jiff::civil::datetime;

/// The value that a column of a plain Azure table becomes in a store. A time is rounded down to a
/// microsecond, and a GUID is its text.
pub fn from_column(column: Column) -> Value {
    match column {
        Column::String(text) => text.into(),
        Column::Binary(bytes) => bytes.into(),
        Column::Boolean(flag) => flag.into(),
        Column::Int32(number) => number.into(),
        Column::Int64(number) => number.into(),
        Column::Double(number) => number.into(),
        Column::Guid(guid) => guid.to_string().into(),
        Column::DateTime(time) => {
            let nanoseconds = time.duration_since(datetime(1970, 1, 1, 0, 0, 0, 0)).as_nanos();
            Value::Timestamp(nanoseconds.div_euclid(1_000) as i64)
        }
    }
}
