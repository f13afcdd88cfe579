//! The text that filters become.

use kinstore_azure_tables::{
    Continuation, ErrorKind, Filter, Value, column, jiff::civil::date, uuid::Uuid,
};

use crate::failure;

#[track_caller]
fn refused(filter: &Filter, why: &str) {
    failure(filter.to_odata(), ErrorKind::InvalidInput, &[why]);
}

#[test]
fn each_type_has_its_literal() {
    for (value, literal) in [
        (Value::from("x' or A ne '"), "'x'' or A ne '''"),
        (vec![0x0a_u8, 0xff].into(), "X'0aff'"),
        (true.into(), "true"),
        ((-5).into(), "-5"),
        (5_i64.into(), "5L"),
        (1.0.into(), "1.0"),
        (1e-7.into(), "0.0000001"),
        (date(2024, 3, 5).at(9, 7, 2, 0).into(), "datetime'2024-03-05T09:07:02.0000000Z'"),
        (Uuid::from_u128(1).into(), "guid'00000000-0000-0000-0000-000000000001'"),
    ] {
        assert_eq!(column("A").eq(value).to_odata().unwrap(), format!("A eq {literal}"));
    }
}

#[test]
fn grouping_follows_the_calls() {
    let is = |name| column(name).eq(1);
    assert_eq!(
        is("A").or(is("B")).and(is("C")).and(Filter::raw("D eq 1 or E eq 1")).to_odata().unwrap(),
        "(A eq 1 or B eq 1) and C eq 1 and (D eq 1 or E eq 1)"
    );
}

#[test]
fn a_name_cannot_change_the_shape_of_a_filter() {
    refused(&column("A eq 1 or B").eq(1).and(column("C").eq(1)), "column name");
    refused(&column("true").eq(true), "column's name");
}

#[test]
fn raw_text_cannot_leave_its_parentheses() {
    refused(&Filter::raw("A eq 1) or (B eq 1"), "parentheses");
    refused(&Filter::raw("A eq 'it's'"), "quote");
    refused(&Filter::raw(" "), "empty");
    assert!(Filter::raw("A eq ') it''s ('").to_odata().is_ok());
}

#[test]
fn the_sixteenth_comparison_is_refused() {
    let fifteen = Filter::raw(["A eq ' eq '"; 15].join(" or "));
    assert!(fifteen.to_odata().is_ok());
    refused(&fifteen.and(column("B").eq(1)), "16 comparisons, and the limit is 15");
}

#[test]
fn values_without_a_literal_are_refused() {
    refused(&column("A").eq(f64::NAN), "NaN");
    refused(&column("A").ge(date(1600, 1, 1).at(0, 0, 0, 0)), "1601");
}

#[test]
fn junk_is_no_continuation() {
    for text in ["", "abc", "!.!", "_w.", "a.b.c"] {
        failure(text.parse::<Continuation>(), ErrorKind::InvalidInput, &["continuation"]);
    }
}
