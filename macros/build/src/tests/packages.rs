use super::{MANIFEST, MODELS, Package};

fn sorted_by(model: &str, field: &str) -> String {
    format!("fn f() {{ {model}::query().ancestor(&k).order({model}::{field}.asc()).fetch(db) }}")
}

#[test]
fn modules_binaries_and_features_are_all_read() {
    let package = Package::new(
        "#[cfg(feature = \"x\")] mod a; #[path = \"odd.rs\"] mod b; #[cfg(windows)] mod absent;",
    );
    package
        .write("src/a.rs", "mod inner;")
        .write("src/a/inner/mod.rs", &sorted_by("crate::Entry", "A"));
    package
        .write("src/odd.rs", "include!(\"more.rs\");")
        .write("src/more.rs", &sorted_by("crate::Entry", "B"));
    package.write("src/lib.rs", "declare! { pub mod $hidden; }").write("src/hidden.rs", MODELS);
    package.write("src/bin/tool/main.rs", &sorted_by("my_app::hidden::Entry", "DATE"));
    let built = package.build().unwrap();
    assert_eq!(built.indexes, ["Post(ancestor, a)", "Post(ancestor, b)", "Post(ancestor, when)"]);
    assert!(built.warnings.is_empty() && built.watched.iter().all(|path| path.exists()));
    assert!(
        ["src/a/inner/mod.rs", "src/more.rs", "index.yaml"]
            .iter()
            .all(|it| built.watched.iter().any(|path| path.ends_with(it)))
    );
}

#[test]
fn path_dependencies_are_read() {
    let package = Package::new(&sorted_by("renamed::Entry", "A"));
    let workspace = "[workspace.dependencies]\nrenamed = { package = 'lib', path = 'lib' }\n";
    package.write("Cargo.toml", &format!("{MANIFEST}renamed.workspace = true\n{workspace}"));
    package.write("lib/Cargo.toml", &MANIFEST.replace("my-app", "lib"));
    package.write("lib/src/lib.rs", &(MODELS.replace("Post", "Other") + &sorted_by("Entry", "B")));
    assert_eq!(package.build().unwrap().indexes, ["Other(ancestor, a)", "Other(ancestor, b)"]);
}

#[test]
fn a_dependency_that_renames_kinstore_is_read() {
    let package = Package::new("");
    package.write("Cargo.toml", "[package]\nname = 'my-app'\n[dependencies]\nlib.path = 'lib'\n");
    let manifest = "[package]\nname = 'lib'\n[dependencies]\nstore.package = 'kinstore'\n";
    package.write("lib/Cargo.toml", manifest);
    let models = r#"
        #[derive(store::Model)] #[model(crate = "store")] struct Note { a: Stars }
        #[derive(store::PropertyType)] #[model(crate = "store")] struct Stars(u8);
    "#;
    package.write("lib/src/lib.rs", &format!("{models}{}", sorted_by("Note", "A")));
    let built = package.build().unwrap();
    assert_eq!(built.indexes, ["Note(ancestor, a)"]);
    assert!(built.warnings.is_empty(), "{:?}", built.warnings);
}

#[test]
fn indexes_that_only_tests_need_stay_out_of_the_file() {
    let tests = format!(
        "#[cfg(all(test, unix))] mod tests {{ use super::*; {} }}",
        sorted_by("Entry", "A")
    );
    let package = Package::new(&format!("{tests} #[tokio::test] {}", sorted_by("Entry", "B")));
    let built = package.write("tests/it.rs", &sorted_by("my_app::Entry", "DATE")).build().unwrap();
    assert_eq!((built.indexes.len(), built.test_indexes.len()), (0, 3));
    assert!(!package.index_file().unwrap().contains("kind"));
}
