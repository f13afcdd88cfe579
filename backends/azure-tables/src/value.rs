//! The eight types that a column can hold.

use std::fmt;

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use uuid::Uuid;

/// The value of one column. There is no null: the service stores none.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// `Edm.String`.
    String(String),
    /// `Edm.Binary`.
    Binary(Vec<u8>),
    /// `Edm.Boolean`.
    Boolean(bool),
    /// `Edm.Int32`.
    Int32(i32),
    /// `Edm.Int64`.
    Int64(i64),
    /// `Edm.Double`, NaN and the infinities included. The service stores -0.0 as 0.0.
    Double(f64),
    /// `Edm.DateTime`, in UTC. The service counts in steps of 100 ns, so a write cuts off the rest.
    ///
    /// This is a civil time because [`Timestamp`] ends a day short of .NET's `DateTime.MaxValue`,
    /// which tables commonly hold. A `Timestamp` converts to a value and can be read from one.
    DateTime(DateTime),
    /// `Edm.Guid`.
    Guid(Uuid),
}

impl Value {
    /// The service's name for this value's type, such as `Edm.Int64`.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::String(_) => "Edm.String",
            Self::Binary(_) => "Edm.Binary",
            Self::Boolean(_) => "Edm.Boolean",
            Self::Int32(_) => "Edm.Int32",
            Self::Int64(_) => "Edm.Int64",
            Self::Double(_) => "Edm.Double",
            Self::DateTime(_) => "Edm.DateTime",
            Self::Guid(_) => "Edm.Guid",
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),* $(,)?) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    String => String,
    &String => String,
    &str => String,
    Vec<u8> => Binary,
    &[u8] => Binary,
    bool => Boolean,
    i32 => Int32,
    i64 => Int64,
    f64 => Double,
    DateTime => DateTime,
    Uuid => Guid,
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        Self::DateTime(Offset::UTC.to_datetime(time))
    }
}

/// Shows a UTC time as the service writes it, with seven digits of fraction.
pub(crate) struct EdmTime(pub(crate) DateTime);

impl fmt::Display for EdmTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.7}Z", self.0)
    }
}
