//! How Rust types map onto column values.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use uuid::Uuid;

use crate::{BoxError, Value};

/// A type that is stored in one column. Implement it to store a type of your own.
///
/// Reading converts between numeric types where nothing is lost, since programs in dynamic
/// languages write `1` as an `Edm.Int32` whatever the column usually holds.
///
/// ```
/// use kinstore_azure_tables::{BoxError, ColumnType, Value};
///
/// struct Cents(u32);
///
/// impl ColumnType for Cents {
///     fn to_value(&self) -> Value {
///         Value::Int64(self.0.into())
///     }
///
///     fn from_value(value: &Value) -> Result<Self, BoxError> {
///         Ok(Self(i64::from_value(value)?.try_into()?))
///     }
/// }
///
/// assert!(Cents::from_value(&Value::Int32(-1)).is_err());
/// ```
pub trait ColumnType: Sized {
    /// The value to store.
    fn to_value(&self) -> Value;

    /// Reads a stored value. The caller adds the row and the column to an error.
    fn from_value(value: &Value) -> Result<Self, BoxError>;
}

/// A [`ColumnType`], or an `Option` of one for a column that a row may lack.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a column",
    label = "not a column type",
    note = "use String, Vec<u8>, bool, i32, i64, f64, Timestamp, DateTime, Uuid, or an Option of one",
    note = "or implement `ColumnType`, or mark the field `#[row(skip)]`"
)]
pub trait Field: Sized {
    /// The type without its `Option`.
    type Present: ColumnType;

    /// The value to store, if there is one.
    fn present(&self) -> Option<&Self::Present>;

    /// Makes the field from a column that may be absent. Returns `None` if the field needs a value
    /// and there is none.
    fn from_present(value: Option<Self::Present>) -> Option<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: ColumnType> Field for T {
    type Present = T;

    fn present(&self) -> Option<&T> {
        Some(self)
    }

    fn from_present(value: Option<T>) -> Option<Self> {
        value
    }
}

#[diagnostic::do_not_recommend]
impl<T: ColumnType> Field for Option<T> {
    type Present = T;

    fn present(&self) -> Option<&T> {
        self.as_ref()
    }

    fn from_present(value: Option<T>) -> Option<Self> {
        Some(value)
    }
}

/// Each entry is a Rust type, the Edm type that it is written as, and the values it is read from.
macro_rules! column_types {
    ($($type:ty, $name:literal { $($stored:pat => $read:expr),+ })*) => {$(
        impl ColumnType for $type {
            fn to_value(&self) -> Value {
                self.to_owned().into()
            }

            fn from_value(value: &Value) -> Result<Self, BoxError> {
                match value {
                    $($stored => Ok($read),)+
                    other => Err(format!("expected {}, found {}", $name, other.type_name()).into()),
                }
            }
        }
    )*};
}

column_types! {
    String, "Edm.String" { Value::String(text) => text.clone() }
    Vec<u8>, "Edm.Binary" { Value::Binary(bytes) => bytes.clone() }
    bool, "Edm.Boolean" { Value::Boolean(flag) => *flag }
    i32, "Edm.Int32" { Value::Int32(n) => *n, Value::Int64(n) => (*n).try_into()? }
    i64, "Edm.Int64" { Value::Int64(n) => *n, Value::Int32(n) => (*n).into() }
    f64, "Edm.Double" {
        Value::Double(x) => *x,
        Value::Int32(n) => (*n).into(),
        Value::Int64(n) => exact_double(*n)?
    }
    DateTime, "Edm.DateTime" { Value::DateTime(time) => *time }
    Timestamp, "Edm.DateTime" { Value::DateTime(time) => timestamp(*time)? }
    Uuid, "Edm.Guid" { Value::Guid(id) => *id }
}

impl ColumnType for Value {
    fn to_value(&self) -> Value {
        self.clone()
    }

    fn from_value(value: &Value) -> Result<Self, BoxError> {
        Ok(value.clone())
    }
}

fn exact_double(n: i64) -> Result<f64, String> {
    let x = n as f64;
    // In `i64`, the cast would saturate and make `i64::MAX` look exact.
    if x as i128 == i128::from(n) { Ok(x) } else { Err(format!("no f64 is exactly {n}")) }
}

fn timestamp(time: DateTime) -> Result<Timestamp, String> {
    Offset::UTC
        .to_timestamp(time)
        .map_err(|_| format!("{time} is beyond jiff::Timestamp; read it as jiff::civil::DateTime"))
}
