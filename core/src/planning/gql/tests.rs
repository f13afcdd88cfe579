use proptest::prelude::*;

use super::Gql;
use crate::planning::Test;
use crate::values::samples::{scalar, seeded};
use crate::values::{ErrorKind, limits};

const WORDS: &str = "SELECT DISTINCT ON * FROM A WHERE AND OR NOT IN IS NULL ORDER BY DESC LIMIT FIRST OFFSET HINT \
    ANCESTOR HAS DESCENDANT __key__ a.b ( ( ) ) , , = != <= > + ; 1 -1 1e999 99999999999999999999 .5 -. 'x' '' \" \"\\u12 \
    `y` :1 @c KEY ARRAY DATE TIME DATETIME GEOPT BLOB NAMESPACE COUNT SUM AS AGGREGATE OVER GROUP MATCHES MIN é \u{feff} \n \t \0";

fn error(gql: &str) -> String {
    Gql::parse(gql).and_then(|gql| gql.check(&[])).unwrap_err().to_string()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_makes_the_parser_panic(
        start in prop::sample::select(&["", "SELECT ", "SELECT * FROM A WHERE ", "SELECT * FROM A WHERE a = "][..]),
        words in prop::collection::vec(prop::sample::select(WORDS.split(' ').collect::<Vec<_>>()), 0..12),
        between in " ?",
        noise in "\\PC{0,3}",
    ) {
        if let Err(error) = Gql::parse(&format!("{start}{}{noise}", words.join(&between))).and_then(|gql| gql.check(&[])) {
            prop_assert!(matches!(error.kind(), ErrorKind::Invalid | ErrorKind::MissingIndex));
        }
    }

    #[test]
    fn a_value_reads_back_from_its_gql(value in scalar()) {
        let spec = Gql::parse(&format!("SELECT * FROM A WHERE a = {value}")).unwrap().outline().unwrap();
        let mut tests = Vec::new();
        spec.conditions[0].each_test(&mut |_, test| tests.push(test.clone()));
        prop_assert_eq!(tests, [Test::In(vec![value.to_literal().unwrap()])]);
    }
}

#[test]
fn each_part_of_a_dotted_name_may_be_quoted() {
    for name in ["a.b.1", "`a.b.1`", "`a`.`b`.`1`", "a.`b`.1", r#""a".b."1""#] {
        let gql = Gql::parse(&format!("SELECT * FROM A ORDER BY {name} DESC")).unwrap();
        assert_eq!(gql.outline().unwrap().sorts[0].name, "a.b.1", "{name}");
    }
    assert!(error("SELECT * FROM A ORDER BY `a` .b").contains("column 30"));
}

#[test]
fn distinct_with_the_key_leaves_out_no_entity() {
    let distinct = |gql| Gql::parse(gql).unwrap().outline().unwrap().distinct;
    assert_eq!(distinct("SELECT DISTINCT a FROM A"), ["a"]);
    assert!(distinct("SELECT DISTINCT __key__, a FROM A").is_empty());
    assert!(error("SELECT DISTINCT ON (__key__) __key__, a FROM A").contains("cannot be on"));
}

#[test]
fn an_error_points_at_the_token() {
    let expected = "\
GQL, line 2, column 11: expected a value; a string goes in 'single quotes'
  |
2 | WHERE é = ann
  |           ^^^";
    assert_eq!(error("SELECT * FROM A\nWHERE é = ann"), expected);
    assert!(error("SELECT * FROM WHERE a = 1").contains("column 15: expected a kind"));
    assert!(
        error("SELECT * FROM A WHERE a = 1 OR ANCESTOR IS KEY(A, 1)").contains("outside the OR")
    );
}

#[test]
fn groups_are_counted_in_just_one_form() {
    Gql::parse("SELECT a, COUNT(*) AS n FROM A WHERE b = 1 GROUP BY a LIMIT 5")
        .unwrap()
        .check(&[])
        .unwrap();
    for unmatched in [
        "SELECT a, COUNT(*) FROM A",
        "SELECT a, COUNT(*) FROM A GROUP BY b",
        "SELECT a FROM A GROUP BY a",
    ] {
        assert!(error(unmatched).contains("groups are counted as"), "{unmatched}");
    }
    assert!(error("SELECT a, SUM(b) FROM A GROUP BY a").contains("just COUNT(*)"));
    assert!(error("SELECT a, COUNT(*) FROM A GROUP BY a ORDER BY a").contains("no sort"));
}

#[test]
fn keywords_can_be_names() {
    let spec = Gql::parse("select limit FROM Order WHERE from = 1 ORDER BY order DESC")
        .unwrap()
        .outline()
        .unwrap();
    assert_eq!(
        (spec.kind.unwrap(), &*spec.projection[0], &*spec.sorts[0].name),
        ("Order".into(), "limit", "order")
    );
    for statement in [
        "SELECT * FROM Order HINT ORDER_FIRST",
        "SELECT * FROM A WHERE 5 < limit AND b = 1",
        "SELECT * FROM A WHERE 5 < limit OR b = 1",
        "AGGREGATE COUNT(*) AS limit OVER (SELECT * FROM A)",
    ] {
        assert!(Gql::parse(statement).is_ok(), "{statement}");
    }
}

#[test]
fn a_unicode_escape_is_four_hexadecimal_digits() {
    assert!(Gql::parse(r#"SELECT * FROM A WHERE a = "\u0041""#).is_ok());
    assert!(Gql::parse(r#"SELECT * FROM A WHERE a = "\u+041""#).is_err());
}

#[test]
fn borrowed_and_narrow_values_can_be_bound() {
    let bound = Gql::parse("SELECT * FROM A WHERE a IN (:1, :2, :3)").unwrap();
    let text: &String = &"x".into();
    let bound = bound.bind(1, text).bind(2, &b"a"[..]).bind(3, 0.5_f32);
    let written = Gql::parse("SELECT * FROM A WHERE a IN ('x', BLOB('YQ'), 0.5)").unwrap();
    assert_eq!(bound.outline().unwrap(), written.outline().unwrap());
}

#[test]
fn distinct_entities_and_keys_are_all_of_them() {
    let outline = |gql: String| Gql::parse(&gql).unwrap().outline().unwrap();
    for what in ["*", "__key__"] {
        assert_eq!(
            outline(format!("SELECT DISTINCT {what} FROM A")),
            outline(format!("SELECT {what} FROM A"))
        );
    }
    assert!(error("SELECT DISTINCT ON (a) * FROM A").contains("needs properties"));
}

#[test]
fn a_quoted_name_has_no_backslash_escapes() {
    let spec =
        Gql::parse(r#"SELECT "a\b", "c\d", "e""f", `g``\n` FROM A"#).unwrap().outline().unwrap();
    assert_eq!(spec.projection, [r"a\b", r"c\d", "e\"f", r"g`\n"]);
}

#[test]
fn times_are_read_as_app_engine_reads_them() {
    let outline =
        |value: &str| Gql::parse(&format!("SELECT * FROM A WHERE a = {value}"))?.outline();
    let cases = [
        ("DATETIME('2010-5-6 1:2:3')", "2010-05-06T01:02:03"),
        ("DATE('2010-5-6')", "2010-05-06T00:00:00"),
        ("TIME('1:02:03')", "1970-01-01T01:02:03"),
        ("DATETIME(2010, 5, 6)", "2010-05-06T00:00:00"),
        ("DATETIME(2010, 5, 6, 1, 2)", "2010-05-06T01:02:00"),
        ("DATETIME(2010, 5, 6, 1, 2, 3, 999999)", "2010-05-06T01:02:03.999999"),
        ("TIME(1)", "1970-01-01T01:00:00"),
        ("TIME(1, 2, 3, 4)", "1970-01-01T01:02:03.000004"),
    ];
    for (written, time) in cases {
        assert_eq!(
            outline(written).unwrap(),
            outline(&format!("DATETIME('{time}Z')")).unwrap(),
            "{written}"
        );
    }
    let wrong = "DATE('10-5-6');DATE('2010-2-30');DATE(2010, 5);DATE(2010, 5, 6, 1);DATE(67546, 5, 6);TIME(257);TIME(1, 2, 3, 1000000);TIME(1, 2, 3, 4, 5);DATETIME(1, 2, 3, 4, 5, 6, 7, 8)";
    wrong.split(';').for_each(|written| assert!(outline(written).is_err(), "{written}"));
}

#[test]
fn size_and_nesting_are_limited() {
    let nested =
        |depth| format!("SELECT * FROM A WHERE {}a = 1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Gql::parse(&nested(limits::GQL_NESTING)).is_ok());
    assert!(error(&nested(limits::GQL_NESTING + 1)).contains("at most 20 deep"));
    assert!(
        error(&format!("SELECT * FROM A WHERE a IN {}", "(".repeat(100_000)))
            .contains("at most 20 deep")
    );
    assert!(error(&" ".repeat(limits::GQL_BYTES + 1)).contains("at most 262144 bytes"));
}
