use proptest::prelude::*;

use super::Gql;
use crate::codec::tests::{scalar, seeded};
use crate::limits;
use crate::plan::Test;

const WORDS: &str = "SELECT DISTINCT ON * FROM A WHERE AND OR NOT IN IS NULL ORDER BY DESC LIMIT FIRST OFFSET HINT \
    ANCESTOR HAS DESCENDANT __key__ a.b ( ( ) ) , , = != <= > + ; 1 -1 1e999 99999999999999999999 .5 -. 'x' '' \" \"\\u12 \
    `y` :1 @c KEY ARRAY DATE TIME DATETIME GEOPT BLOB NAMESPACE COUNT SUM AS AGGREGATE OVER é \u{feff} \n \t \0";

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
        if let Err(error) = Gql::parse(&format!("{start}{}{noise}", words.join(&between))).and_then(|it| it.check(&[])) {
            prop_assert!(matches!(error.kind(), crate::ErrorKind::Invalid | crate::ErrorKind::MissingIndex));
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
fn keywords_can_be_names() {
    let spec = Gql::parse("select limit FROM Order WHERE from = 1 ORDER BY order DESC")
        .unwrap()
        .outline()
        .unwrap();
    assert_eq!(
        (spec.kind.unwrap(), &*spec.projection[0], &*spec.sorts[0].name),
        ("Order".into(), "limit", "order")
    );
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
