use redb::{ReadableTable, TableDefinition};

use crate::{Shell, line};

#[test]
fn repair_mends_an_index_whose_row_is_damaged() {
    let shell = Shell::new();
    shell.pipe(line(1, r#""a":{"integerValue":"1"}"#), &["import", "-"]).ok();
    let file = redb::Database::open(shell.folder.path().join("store")).unwrap();
    let write = file.begin_write().unwrap();
    let mut rows = write.open_table(TableDefinition::<&[u8], &[u8]>::new("kinstore")).unwrap();
    let entry = rows.last().unwrap().unwrap().0.value().to_vec();
    rows.insert(&*entry, &b"noise"[..]).unwrap();
    drop(rows);
    write.commit().unwrap();
    drop(file);

    shell.run(&["verify"]).fails(1, &["A(a)", "checksum", "--repair"]);
    assert!(shell.run(&["verify", "--repair"]).ok().contains("faults: 0"));
    let found = shell.run(&["query", "SELECT __key__ FROM A WHERE a = 1", "--format", "json"]).ok();
    assert_eq!(found, line(1, ""));
}
