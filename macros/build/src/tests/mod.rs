//! The build, run on packages made for each test. Their source only has to parse.

mod aggregates_and_search;
mod escaping;
mod file;
mod following;
mod packages;
mod structuring;
mod vocabulary;

use std::path::PathBuf;

use kinstore_core::manifest::IndexFile;
use tempfile::TempDir;

use crate::output::{Build, is_copy};

const MODELS: &str = r#"
    #[derive(Model)] #[model(kind = "Post", parent = Blog)]
    pub struct Entry { a: i64, b: i64, #[model(rename = "when")] date: Timestamp, #[model(indexed = false)] text: String }
"#;
const MANIFEST: &str = "[package]\nname = 'my-app'\n[dependencies]\nkinstore = '0.1'\n";

struct Package {
    folder: TempDir,
    is_locked: bool,
}

#[derive(Debug)]
struct Built {
    indexes: Vec<String>,
    test_indexes: Vec<String>,
    warnings: Vec<String>,
    watched: Vec<PathBuf>,
}

impl Package {
    /// A package whose `main.rs` has this source from its first line on, and then the models.
    fn new(source: &str) -> Self {
        let package = Self { folder: TempDir::new().unwrap(), is_locked: false };
        package.write("Cargo.toml", MANIFEST).write_main(source);
        package
    }

    fn write_main(&self, source: &str) -> &Self {
        self.write("src/main.rs", &format!("{source}\n{MODELS}"))
    }

    fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    fn index_file(&self) -> Option<String> {
        std::fs::read_to_string(self.folder.path().join("index.yaml")).ok()
    }

    fn build(&self) -> Result<Built, String> {
        let package = self.folder.path().to_owned();
        let out = TempDir::new().unwrap();
        let is_copy = is_copy(&package);
        let root = format!("{}/", package.display());
        let build = Build { package, out: out.path().into(), is_locked: self.is_locked, is_copy };
        let directives = build.run().map_err(|errors| errors.join("\n").replace(&root, ""))?;
        let with = |prefix| directives.iter().filter_map(move |it| it.strip_prefix(prefix));
        let embedded = |name| {
            let file = IndexFile::parse(&std::fs::read_to_string(out.path().join(name)).unwrap());
            file.unwrap().indexes().iter().map(|index| index.summary()).collect()
        };
        Ok(Built {
            indexes: embedded("index.yaml"),
            test_indexes: embedded("index.test.yaml"),
            warnings: with("warning=").map(|warning| warning.replace(&root, "")).collect(),
            watched: with("rerun-if-changed=")
                .map(PathBuf::from)
                .filter(|path| !path.starts_with(&out))
                .collect(),
        })
    }
}
