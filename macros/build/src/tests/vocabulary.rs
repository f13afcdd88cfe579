//! The scan's tables have exactly the public functions that the builder's source has.

use std::collections::BTreeSet;
use std::path::Path;

use crate::packages::Crate;
use crate::program::{BUILDER_TYPES, Body, Program, type_path};
use crate::scan::{CONSTRUCTORS, METHODS};

/// Functions that the tables leave out. The scan treats a call of one as unknown code.
const OTHERS: [&str; 3] = [
    // The derive calls these. The scan reads the model instead.
    "Property::new",
    "Variant::new",
    // This makes a key.
    "Gql::key",
];

fn owner_name(body: &Body) -> String {
    let path = body.owner.ty.as_ref().and_then(type_path);
    path.and_then(|mut path| path.pop()).unwrap_or_default()
}

#[test]
fn the_scan_knows_every_function_of_the_builder() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../core/src/lib.rs");
    let core = Crate { root, names: vec!["core".to_owned()], is_library: true, is_test: false };
    let program = Program::read(&[core]);
    assert_eq!(program.unreadable, Vec::<String>::new());

    let mut in_source = BTreeSet::new();
    for body in program.bodies.iter().filter(|body| body.is_public && !body.is_constant) {
        let owner = owner_name(body);
        let output = body.output.as_ref().and_then(type_path).unwrap_or_default();
        let returns_part = output.last().is_some_and(|name| BUILDER_TYPES.contains(&name.as_str()));
        if BUILDER_TYPES.contains(&owner.as_str()) || returns_part {
            in_source.insert(format!("{owner}::{}", body.name));
        }
    }

    let mut known: BTreeSet<_> = OTHERS.map(str::to_owned).into();
    // `Model::query` is in no table, because any type may be its owner.
    known.insert("Self::query".to_owned());
    known.extend(METHODS.iter().map(|method| format!("{}::{}", method.ty, method.name)));
    known.extend(CONSTRUCTORS.iter().map(|(ty, name, _)| format!("{ty}::{name}")));
    // These are hidden from users, and are for kinstore's other crates.
    in_source.retain(|function| !function.contains("::__"));
    let unknown: Vec<_> = in_source.difference(&known).collect();
    assert!(unknown.is_empty(), "add these to scan/vocabulary.rs: {unknown:?}");
    let gone: Vec<_> = known.difference(&in_source).collect();
    assert!(gone.is_empty(), "the builder no longer has these: {gone:?}");
}
