//! Each layer of core imports only from itself and the layers below it.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::fs;
use std::path::{Path, PathBuf};

/// The layers, lowest first, are the modules that `lib.rs` declares with a file of their own.
fn layers() -> Vec<&'static str> {
    let lines = include_str!("../src/lib.rs").lines();
    let declarations =
        lines.filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    declarations.filter_map(|rest| rest.strip_suffix(';')).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() { files.extend(files_in(&path)) } else { files.push(path) }
    }
    files
}

/// The lines that reach outside the `allowed` layers, from a file that is `depth` modules below its
/// layer's own. A name at the crate's root counts, since it may be of any layer.
fn upward_lines<'a>(source: &'a str, depth: usize, allowed: &[&str]) -> Vec<&'a str> {
    let is_allowed = |path: &str| {
        allowed
            .iter()
            .any(|layer| path.starts_with(&format!("{layer}::")) || path == format!("{layer};"))
    };
    let past_layer = "super::".repeat(depth + 1);
    let is_upward = |line: &&str| {
        // An exported macro's paths are resolved in the user's crate.
        let code = line.split("//").next().unwrap().replace("$crate::", "");
        // An indented `use` is in an inline module, which is one deeper.
        let leaves_layer = code.contains(&past_layer)
            && !code.trim_start_matches("    ").starts_with("use super::*");
        leaves_layer || !code.split("crate::").skip(1).all(is_allowed)
    };
    source.lines().filter(is_upward).collect()
}

#[test]
fn no_layer_imports_from_above() {
    let layers = layers();
    let expected = [
        "values",
        "planning",
        "catalogue",
        "index",
        "write",
        "backend",
        "exec",
        "database",
        "admin",
        "typed",
    ];
    assert_eq!(layers, expected);

    let mut faults = Vec::new();
    for (rank, layer) in layers.iter().enumerate() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer);
        for file in files_in(&folder) {
            let depth = file.strip_prefix(&folder).unwrap().components().count()
                - usize::from(file.ends_with("mod.rs"));
            let source = fs::read_to_string(&file).unwrap();
            for line in upward_lines(&source, depth, &layers[..=rank]) {
                faults.push(format!("{}: {}", file.display(), line.trim()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_way_of_reaching_up_is_seen() {
    let upward = [
        "use crate::typed::Key;",
        "use crate::{typed::Key, values::Id};",
        "let key = crate::Key::new();",
        "use super::super::typed::Key;",
    ];
    for line in upward {
        assert_eq!(upward_lines(line, 1, &["values"]), [line]);
    }
    let fine = "use crate::values::Id;\nuse super::Id;\n/// See [`crate::typed::Key`].";
    assert!(upward_lines(fine, 1, &["values"]).is_empty());
}
