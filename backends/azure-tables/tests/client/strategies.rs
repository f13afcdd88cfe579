//! Random rows that the service accepts.

use kinstore_azure_tables::{
    Row, Value,
    jiff::{SignedDuration, civil::date},
    uuid::Uuid,
};
use proptest::{
    collection::{btree_map, vec},
    num::f64,
    prelude::*,
    test_runner::{Config, RngSeed},
};

/// Steps of 100 ns from the start of 1601 to the end of 9999.
const TICKS: i64 = 2_650_467_744_000_000_000;

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn value() -> impl Strategy<Value = Value> {
    let time = |ticks: i64| {
        let offset = SignedDuration::new(ticks / 10_000_000, (ticks % 10_000_000) as i32 * 100);
        Value::DateTime(date(1601, 1, 1).at(0, 0, 0, 0) + offset)
    };
    prop_oneof![
        vec(any::<char>(), 0..12).prop_map(|text| Value::String(text.into_iter().collect())),
        vec(any::<u8>(), 0..40).prop_map(Value::Binary),
        any::<bool>().prop_map(Value::Boolean),
        any::<i32>().prop_map(Value::Int32),
        any::<i64>().prop_map(Value::Int64),
        (f64::POSITIVE | f64::NEGATIVE | f64::NORMAL | f64::SUBNORMAL | f64::INFINITE)
            .prop_map(Value::Double),
        any::<i32>().prop_map(|whole| Value::Double(whole.into())),
        (0..TICKS).prop_map(time),
        any::<u128>().prop_map(|bits| Value::Guid(Uuid::from_u128(bits))),
    ]
}

pub(crate) fn row() -> impl Strategy<Value = Row> {
    let key = r#"[a-c '"%+&=,()*ž😀]{0,8}"#;
    (key, btree_map("[A-Cč_][a-c0-9_]{0,3}", value(), 0..12)).prop_map(|(key, columns)| {
        columns.into_iter().fold(Row::new("p", key), |row, (name, value)| row.with(&name, value))
    })
}
