use kinstore::Manifest;
use kinstore::prelude::*;

use crate::{Ran, Shell, line};

const CLEAN: &str = "id,name,paid,price,day\n1,Åse,true,1.5,2024-01-31\n2,\"a, \"\"b\"\"\",false,,2024-02-01T09:30:00Z\n";
const TYPES: &str = "--kind A --key id --type id=integer --type paid=boolean --type price=float --type day=timestamp";

fn import(shell: &Shell, file: impl AsRef<[u8]>, options: &str) -> Ran {
    let arguments: Vec<_> = ["import", "-"].into_iter().chain(options.split_whitespace()).collect();
    shell.pipe(file, &arguments)
}

#[test]
fn the_habits_of_spreadsheets_read_as_a_clean_file_does() {
    let first = r#""day":{"timestampValue":"2024-01-31T00:00:00.000000Z"},"name":{"stringValue":"Åse"},"paid":{"booleanValue":true},"price":{"doubleValue":1.5}"#;
    let second = r#""day":{"timestampValue":"2024-02-01T09:30:00.000000Z"},"name":{"stringValue":"a, \"b\""},"paid":{"booleanValue":false}"#;
    let semicolons = CLEAN.replace(',', ";").replace("a; ", "a, ");
    let texts = [
        (CLEAN.to_owned(), ""),
        (format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), ""),
        (CLEAN.replace('\n', "\r"), ""),
        (CLEAN.trim_end().to_owned(), ""),
        (format!("\n,,,,\n{}", CLEAN.replace('\n', "\n\n,,,,\n")), ""),
        (CLEAN.replace('\n', ",,\n"), ""),
        (semicolons.replace(';', "\t"), ""),
        (format!("sep=;\n{semicolons}"), ""),
        (semicolons.replace("1.5", "1,5"), "--decimal-comma"),
        (format!("Orders, by day\n\n{CLEAN}"), "--header-row 3"),
        (CLEAN.replace("true", "YES").replace("false", " 0 ").replace("\n1,", "\n1.0,"), ""),
        (CLEAN.replace("2024-01-31", "2024/01/31").replace("T09:30:00Z", " 10:30+01:00"), ""),
        (CLEAN.replace("2024-01-31", "31.01.2024"), "--date-format %d.%m.%Y"),
    ];
    let windows_1252 = CLEAN.chars().map(|letter| letter as u8).collect();
    let utf_16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let encoded = [(windows_1252, "--encoding windows-1252"), (utf_16, "")];
    for (file, options) in
        texts.map(|(text, options)| (text.into_bytes(), options)).into_iter().chain(encoded)
    {
        let shell = Shell::new();
        import(&shell, &file, &format!("{TYPES} {options}")).ok();
        let file = String::from_utf8_lossy(&file);
        assert_eq!(shell.run(&["export"]).ok(), line(1, first) + &line(2, second), "{file}");
    }
}

#[test]
fn a_doubt_is_an_error_with_its_cause_its_row_and_its_column() {
    let cases: [(String, &[&str]); 16] = [
        (",Orders,Oslo\n,name,age\n,ann,3\n".to_owned(), &["row 2, column 3", "title"]),
        (
            format!("Orders,of,Oslo,in,2024\n{CLEAN}"),
            &["row 2, column 1", "title", "--header-row 2"],
        ),
        (format!("Orders\n\n{CLEAN}"), &["row 1, column 1", "title", "--header-row 3"]),
        (format!("Orders,,,,\n{CLEAN}"), &["row 1, column 1", "title", "--header-row 2"]),
        (
            CLEAN.replace("2024-01-31", "01/02/2024"),
            &["row 2, column 5 (\"day\")", "01/02/2024", "--date-format"],
        ),
        (CLEAN.replace("1.5", "\"1,500\""), &["row 2, column 4", "--decimal-comma"]),
        (CLEAN.replace("\n1,", "\n1.000,"), &["row 2, column 1", "not an integer"]),
        (CLEAN.replace("\n1,", "\n,"), &["row 2, column 1", "cannot be a key"]),
        (
            CLEAN
                .replace("Åse", "\"two\nlines\"")
                .replace("\n2,", "\n\n\n2,")
                .replace("false", "maybe"),
            &["row 5, column 3", "boolean"],
        ),
        (
            CLEAN.replace("\n2,", "\n\n2,").replace("false", "maybe").replace('\n', "\r\n"),
            &["row 4, column 3"],
        ),
        (format!("{CLEAN}3,a,true,1,2024-01-01,extra\n"), &["row 4, column 6", "no name"]),
        (format!("{CLEAN}3,a\n"), &["row 4, column 3", "ends before"]),
        (
            format!("{CLEAN}3,\"a,true,1,2024-01-01\n4,b,true,1,2024-01-01\n"),
            &["row 4, column 2", "never closed"],
        ),
        (format!("\u{feff}{CLEAN}").repeat(2), &["row 4", "second copy of the header"]),
        (CLEAN.repeat(2), &["row 4", "second copy of the header"]),
        (CLEAN.replace("day", "day,name"), &["row 1, column 6", "earlier column"]),
    ];
    for (file, words) in cases {
        import(&Shell::new(), file, TYPES).fails(2, words);
    }
    import(&Shell::new(), b"name\n\xc5se\n", "--kind A")
        .fails(2, &["row 2, column 1", "--encoding"]);
    import(&Shell::new(), "a,b;c\n1,2;3\n", "--kind A").fails(2, &["row 1", "--delimiter"]);
    import(&Shell::new(), "name\nAnn\n", "--kind A --key nme").fails(2, &["did you mean `name`"]);
}

#[test]
fn a_column_without_a_type_is_text_and_the_user_is_told() {
    let shell = Shell::new();
    import(&shell, "id,zip\n1,0150\n", "--kind A --key id --type id=integer")
        .fails(0, &["as text", "\"zip\""]);
    assert_eq!(shell.run(&["export"]).ok(), line(1, r#""zip":{"stringValue":"0150"}"#));
}

#[test]
fn rows_without_keys_are_stored_once_however_often_they_are_imported() {
    let shell = Shell::new();
    let count = || shell.run(&["export"]).ok().lines().count();
    let options = "--kind A --type n=integer";
    import(&shell, "n\n1\n1\nx\n", options).fails(2, &["row 4", "before that: 2"]);
    for _ in 0..2 {
        import(&shell, "n\n1\n1\n3\n", options).ok();
        assert_eq!(count(), 3);
    }
    import(&shell, "n\n2\n1\n3\n", options).ok();
    assert_eq!(count(), 6);
}

#[test]
fn a_file_from_storage_explorer_is_stored_as_its_table_would_be() {
    let shell = Shell::new();
    shell.write(
        "Customers.csv",
        "PartitionKey,RowKey,Timestamp,Code,Code@type,Note,Note@type\n\
         eu,1,2024-01-02T03:04:05.0000009Z,7,Int64,,\n\
         eu,,2024-01-02T03:04:05Z,7,Edm.String,,String\n",
    );
    shell.run(&["import", "Customers.csv"]).ok();
    let found = shell.run(&["get", "KEY('Partition', 'eu', 'Customers', '1')"]).ok();
    assert!(
        found.ends_with("  Code: 7\n  Timestamp: DATETIME('2024-01-02T03:04:05.000000Z')\n"),
        "{found}"
    );
    let exported = shell.run(&["export"]).ok();
    assert!(
        exported.contains(
            r#""name":"\\"}]},"properties":{"Code":{"stringValue":"7"},"Note":{"stringValue":""}"#
        ),
        "{exported}"
    );
}

#[test]
fn the_stores_declarations_give_the_types() {
    #[derive(PropertyType, Debug, PartialEq)]
    struct Address {
        zip: i64,
    }

    #[derive(Model, Debug, PartialEq)]
    struct Person {
        email: String,
        age: u8,
        note: String,
        friend: Option<Key<Person>>,
        scores: Vec<f64>,
        home: Option<Address>,
    }

    let shell = Shell::new();
    let manifest = || Manifest::from_yaml("").model::<Person>();
    shell.with_models(manifest(), async |_| {});
    let file =
        "email,age,note,friend,scores,home.zip\nann,41,,\"KEY('Person', 'bo')\",\"[1, 2.5]\",150\n";
    let options = "--kind Person --key email";
    import(&shell, file, options).ok();
    import(&shell, file.replace("41", ""), options).fails(2, &["row 2, column 2", "is empty"]);
    import(&shell, file.replace("41", "300"), options).fails(2, &["row 2", "`age`", "0 to 255"]);
    import(&shell, file.replace("friend", "Friend"), options)
        .fails(2, &["row 1, column 4", "`friend`"]);
    shell.with_models(manifest(), async |db| {
        let expected = Person {
            email: "ann".to_owned(),
            age: 41,
            note: String::new(),
            friend: Some(Person::key("bo")),
            scores: vec![1.0, 2.5],
            home: Some(Address { zip: 150 }),
        };
        assert_eq!(*db.get(&Person::key("ann")).await.unwrap().unwrap(), expected);
    });
}

#[test]
fn a_stray_quote_does_not_swallow_later_rows() {
    let file = "id,size\r\na,\"1\"\"\" \r\nb,5\" tall\r\nc,\"big\r\nd,2\r\ne,\"3\"\r\n";
    import(&Shell::new(), file, "--kind A --key id")
        .fails(2, &["row 4, column 2", "closing quote", "before that: 2"]);
    import(&Shell::new(), "\"New\" sizes\nid,size\na,1\n", "--kind A --header-row 2").ok();
}

#[test]
fn quotes_after_a_space_are_no_part_of_a_cell() {
    let shell = Shell::new();
    let options = "--kind A --key id --type id=integer";
    import(&shell, "\"id\", \"name\"\n1, \"Ann Lee\"\n", options).ok();
    assert_eq!(shell.run(&["export"]).ok(), line(1, r#""name":{"stringValue":"Ann Lee"}"#));
    import(&shell, "id, name, city\n1, \"Lee, Ann\"\n", options)
        .fails(2, &["row 2, column 2", "space before"]);
}

#[test]
fn a_short_year_is_not_in_the_first_century() {
    let shell = Shell::new();
    let options = |format| format!("--kind A --type day=timestamp --date-format {format}");
    import(&shell, "day\n01/01/0001\n31/01/24\n", &options("%d/%m/%Y"))
        .fails(2, &["row 3, column 1", "%y"]);
    import(&shell, "day\n31/01/24\n", &options("%d/%m/%y")).ok();
    assert!(shell.run(&["export"]).ok().contains("2024-01-31"));
}

#[test]
fn totals_or_units_in_a_file_from_storage_explorer_are_refused() {
    let file = "PartitionKey,RowKey,Timestamp,Visits,Visits@type\neu,1,,7,Int64\n";
    let cases = [
        ("Total,,,7,", "row 3, column 2"),
        (",,,count,", "row 3, column 2"),
        (",Total,,7,", "row 3, column 4"),
    ];
    for (row, place) in cases {
        import(&Shell::new(), format!("{file}{row}\n"), "--kind A")
            .fails(2, &[place, "totals", "before that: 1"]);
    }
}

#[test]
fn a_decimal_comma_does_not_split_a_point() {
    let shell = Shell::new();
    let options = "--kind A --type at=point --delimiter | --decimal-comma";
    import(&shell, "at\n59,9; 10,7\n59,9\n", options).fails(2, &["row 3, column 1", "not a point"]);
    assert!(shell.run(&["export"]).ok().contains(r#"{"latitude":59.9,"longitude":10.7}"#));
}

#[test]
fn text_that_starts_with_a_digit_does_not_suggest_a_title() {
    import(&Shell::new(), "name,street\nann,Main St\nbo,3 High St\n", "--kind A").ok();
}
