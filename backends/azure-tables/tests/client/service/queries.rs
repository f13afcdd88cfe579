//! Ranges, filters and projections.

use std::ops::Bound;

use kinstore_azure_tables::{Filter, Query, Row, Value, column, jiff::civil::date, uuid::Uuid};

use super::{Scratch, fill, row_keys};

async fn keys(query: Query) -> String {
    row_keys(&query.all().await.unwrap()).concat()
}

#[tokio::test]
async fn a_query_reads_a_range_a_partition_or_the_table() {
    let table = Scratch::new().await;
    fill(&table, "p", &["a", "b", "c", "d"]).await;
    fill(&table, "q", &["b", "z"]).await;
    assert_eq!(keys(table.range("p", "b".."d")).await, "bc");
    assert_eq!(keys(table.range("p", ..="b")).await, "ab");
    assert_eq!(
        keys(table.range::<&str>("p", (Bound::Excluded("b"), Bound::Unbounded))).await,
        "cd"
    );
    assert_eq!(keys(table.partition("q")).await, "bz");
    assert_eq!(keys(table.scan()).await, "abcdbz");
}

#[tokio::test]
async fn a_filter_stays_within_its_partition() {
    let table = Scratch::new().await;
    fill(&table, "p", &["a", "b", "c"]).await;
    fill(&table, "q", &["x", "y", "z"]).await;
    let within = |filter| keys(table.partition("p").filter(filter));
    assert_eq!(within(Filter::raw("N eq 0 or N eq 2")).await, "ac");
    assert_eq!(within(column("N").eq(0).or(column("N").gt(1))).await, "ac");
    assert_eq!(within(!column("N").eq(0)).await, "bc");
    assert_eq!(within(column("RowKey").eq("x' or RowKey ne '")).await, "");
}

#[tokio::test]
async fn a_filter_matches_on_each_type() {
    let table = Scratch::new().await;
    let time = |year| Value::from(date(year, 1, 1).at(0, 0, 0, 0));
    let pairs: [(Value, Value); 8] = [
        ("50% + 'a' & b=c #?".into(), "other".into()),
        (vec![0, 255].into(), vec![1].into()),
        (true.into(), false.into()),
        ((-1).into(), 1.into()),
        (i64::MAX.into(), 5_i64.into()),
        (2.0.into(), 2.5.into()),
        (time(1999), time(2000)),
        (Uuid::from_u128(1).into(), Uuid::from_u128(2).into()),
    ];
    for (wanted, other) in pairs {
        let partition = wanted.type_name();
        table.insert(&Row::new(partition, "a").with("V", other)).await.unwrap();
        table.insert(&Row::new(partition, "b").with("V", wanted.clone())).await.unwrap();
        let query = table.partition(partition).filter(column("V").eq(wanted));
        assert_eq!(keys(query).await, "b", "{partition}");
    }
}

#[tokio::test]
async fn select_keeps_the_keys_and_the_etag() {
    let table = Scratch::new().await;
    let etag = table.insert(&Row::new("p", "r").with("A", 1_i64).with("B", 2)).await.unwrap();
    let rows = table.partition("p").select(["A", "Absent"]).all().await.unwrap();
    assert_eq!(rows, [Row::new("p", "r").with("A", 1_i64)]);
    assert_eq!(rows[0].etag(), Some(&etag));
}

#[tokio::test]
async fn a_query_goes_on_past_a_thousand_rows() {
    let table = Scratch::new().await;
    let all: Vec<_> = (0..1100).map(|n| format!("{n:04}")).collect();
    fill(&table, "p", &all).await;
    assert_eq!(row_keys(&table.partition("p").all().await.unwrap()), all);
    assert_eq!(row_keys(&table.partition("p").limit(1050).all().await.unwrap()), all[..1050]);
}
