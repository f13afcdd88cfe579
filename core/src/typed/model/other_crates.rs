//! The times of chrono and time, and the decimals of rust_decimal, each behind the feature of that
//! name.

/// Stores a type as microseconds since 1970 in UTC, rounded down, as jiff's times are. The closures
/// convert to microseconds and back.
#[cfg(any(feature = "chrono", feature = "time"))]
macro_rules! times {
    ($($rust:ty: $to_micros:expr, $from_micros:expr;)*) => {$(
        const _: () = {
            use crate::catalogue::Declaration;
            use crate::typed::model::property_type::out_of_range;
            use crate::typed::{Element, NotText, PropertyType, Single, WriteContext};
            use crate::values::{Encoded, Encoder, ErrorKind, Result, Type, Value};

            const TO_MICROS: fn($rust) -> i64 = $to_micros;
            const FROM_MICROS: fn(i64) -> Option<$rust> = $from_micros;

            #[diagnostic::do_not_recommend]
            impl PropertyType for $rust {
                type Item = Self;
                type Projected = Self;

                fn declaration() -> Declaration {
                    Declaration::required(Type::Timestamp)
                }

                fn encode(&self, out: Encoder<'_>) -> Result<()> {
                    Value::Timestamp(TO_MICROS(*self)).encode(out)
                }

                fn decode(value: Encoded<'_>) -> Result<Self> {
                    FROM_MICROS(value.number(Type::Timestamp)?)
                        .ok_or_else(|| out_of_range::<Self>(ErrorKind::Incompatible))
                }

                fn normalize(&mut self, _: &mut WriteContext<'_>) -> Result<()> {
                    *self = FROM_MICROS(TO_MICROS(*self)).ok_or_else(|| out_of_range::<Self>(ErrorKind::Invalid))?;
                    Ok(())
                }
            }

            impl Single for $rust {}
            impl Element for $rust {}
            impl NotText for $rust {}
        };
    )*};
}

#[cfg(feature = "chrono")]
mod of_chrono {
    use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

    use crate::typed::model::context::Instant;

    fn micros(time: NaiveDateTime) -> i64 {
        time.and_utc().timestamp_micros()
    }

    fn naive(micros: i64) -> Option<NaiveDateTime> {
        DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
    }

    times! {
        DateTime<Utc>: |time| time.timestamp_micros(), DateTime::from_timestamp_micros;
        NaiveDateTime: micros, naive;
        NaiveDate: |date| micros(date.and_time(NaiveTime::MIN)), |micros| Some(naive(micros)?.date());
        NaiveTime: |time| micros(NaiveDate::default().and_time(time)), |micros| Some(naive(micros)?.time());
    }

    impl Instant for DateTime<Utc> {
        fn of(time: jiff::Timestamp) -> Self {
            Self::from_timestamp_micros(crate::values::micros(time)).unwrap_or_default()
        }
    }
}

#[cfg(feature = "time")]
mod of_time {
    use time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcDateTime};

    use crate::typed::model::context::Instant;

    fn micros(time: OffsetDateTime) -> i64 {
        time.unix_timestamp_nanos().div_euclid(1_000).try_into().unwrap_or(i64::MAX)
    }

    fn utc(micros: i64) -> Option<OffsetDateTime> {
        OffsetDateTime::from_unix_timestamp_nanos(i128::from(micros) * 1_000).ok()
    }

    fn primitive(micros: i64) -> Option<PrimitiveDateTime> {
        utc(micros).map(|time| time.date().with_time(time.time()))
    }

    times! {
        OffsetDateTime: micros, utc;
        UtcDateTime: |time| micros(time.into()), |micros| utc(micros).map(Into::into);
        PrimitiveDateTime: |time| micros(time.assume_utc()), primitive;
        Date: |date| micros(date.midnight().assume_utc()), |micros| Some(utc(micros)?.date());
        Time: |time| micros(OffsetDateTime::UNIX_EPOCH.replace_time(time)), |micros| Some(utc(micros)?.time());
    }

    impl Instant for OffsetDateTime {
        fn of(time: jiff::Timestamp) -> Self {
            utc(crate::values::micros(time)).unwrap_or(Self::UNIX_EPOCH)
        }
    }

    impl Instant for UtcDateTime {
        fn of(time: jiff::Timestamp) -> Self {
            OffsetDateTime::of(time).into()
        }
    }
}

#[cfg(feature = "rust_decimal")]
mod of_rust_decimal {
    use rust_decimal::Decimal;

    use crate::catalogue::{Declaration, Domain};
    use crate::typed::{Cause, StoredAs};
    use crate::values::decimal;

    /// As text that sorts by value. Trailing zeros are dropped, so that equal numbers are stored
    /// alike.
    impl StoredAs for Decimal {
        type Stored = String;

        fn to_stored(&self) -> String {
            decimal::to_sortable(&self.to_string()).unwrap_or_default()
        }

        fn from_stored(text: String) -> Result<Self, Cause> {
            let plain = decimal::from_sortable(&text).ok_or("it is not a stored decimal")?;
            Self::from_str_exact(&plain).map_err(|error| error.to_string().into())
        }

        fn __declare(stored: Declaration) -> Declaration {
            stored.within(Domain::Decimal)
        }
    }
}
