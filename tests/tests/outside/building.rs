//! A new crate, outside the workspace, built by cargo as a user's would be.

mod soundness;

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

const GREETING: &str =
    "- kind: Greeting\n  ancestor: yes\n  properties:\n  - name: date\n    direction: desc\n";
const BY_AUTHOR: &str = "- kind: Greeting\n  properties:\n  - name: author\n  - name: date\n";

const NOTES: &str = "use kinstore::prelude::*;
    #[derive(Model)] pub struct Note { pub author: String, pub date: i64 }
    pub async fn open() -> Datastore { kinstore::open(\"memory:\", kinstore::manifest!()).await.unwrap() }";
const TEST_OF_NOTES: &str = "use kinstore::prelude::*; use newcomer::Note;
    #[tokio::test] async fn by_author() {
        let query = Note::query().filter(Note::AUTHOR.eq(\"a\")).order(Note::DATE.asc());
        query.fetch(&*newcomer::open().await).await.unwrap();
    }";

/// The crates share their name and their build folder, so that their dependencies are built once.
static BUILD_FOLDER: Mutex<()> = Mutex::new(());

struct Crate(TempDir);

impl Crate {
    fn new() -> Self {
        let this = Self(TempDir::new().unwrap());
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
        let manifest = format!(
            "[package]\nname = 'newcomer'\nedition = '2024'\n[workspace]\n[profile.dev]\ndebug = false\n\
             [dependencies]\nkinstore.path = '{0}/kinstore'\ntokio = {{ version = '1', features = ['macros', 'rt-multi-thread'] }}\n\
             [build-dependencies]\nkinstore-build.path = '{0}/macros/build'\n",
            root.display()
        );
        std::fs::create_dir(this.0.path().join("src")).unwrap();
        std::fs::copy(root.join("Cargo.lock"), this.0.path().join("Cargo.lock")).unwrap();
        this.write("Cargo.toml", &manifest);
        this.write("build.rs", "fn main() { kinstore_build::generate() }");
        this
    }

    fn write(&self, file: &str, text: &str) {
        std::fs::write(self.0.path().join(file), text).unwrap();
    }

    fn index_file(&self) -> String {
        std::fs::read_to_string(self.0.path().join("index.yaml")).unwrap_or_default()
    }

    /// All that `cargo run` printed, as an error if it failed. Each of `variables` is set to 1.
    fn run(&self, variables: &[&str]) -> Result<String, String> {
        self.cargo("run", variables)
    }

    fn cargo(&self, command: &str, variables: &[&str]) -> Result<String, String> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            command,
            "--offline",
            "--color=never",
            "--target-dir",
            concat!(env!("CARGO_TARGET_TMPDIR"), "/newcomer"),
        ]);
        cargo.current_dir(&self.0).env_remove("KINSTORE_LOCKED").env_remove("KINSTORE_DEV");
        let output = cargo.envs(variables.iter().map(|name| (name, "1"))).output().unwrap();
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

#[test]
fn the_readme_example_runs_and_its_manifest_follows_it() {
    let example = include_str!("../../../README.md")
        .split("```")
        .find_map(|it| it.strip_prefix("rust,no_run\n"))
        .unwrap();
    let _alone = BUILD_FOLDER.lock();
    let newcomer = Crate::new();
    newcomer.write("src/main.rs", example);
    let locked = newcomer.run(&["KINSTORE_LOCKED"]).unwrap_err();
    assert!(locked.contains("src/main.rs:") && locked.contains("ancestor: yes"), "{locked}");
    assert_eq!(newcomer.index_file(), "");

    assert!(newcomer.run(&[]).unwrap().ends_with(": Hello\n"));
    assert!(newcomer.index_file().ends_with(GREETING));
    assert!(
        !newcomer.run(&[]).unwrap().contains("Compiling"),
        "nothing changed, and it was built again"
    );

    let hidden = "Greeting::query().filter(Greeting::AUTHOR.eq(\"a\")).order(Greeting::DATE.asc()).dynamic()";
    let edited = example.replace("    Ok(())", &format!("{hidden}.fetch(&db).await?; Ok(())"));
    newcomer.write("src/main.rs", &edited);
    assert!(newcomer.run(&[]).unwrap_err().contains(BY_AUTHOR));
    newcomer.run(&["KINSTORE_DEV"]).unwrap();
    newcomer.run(&["KINSTORE_LOCKED"]).unwrap();
    newcomer.run(&[]).unwrap();
    assert!(newcomer.index_file().contains(&format!("# Seen in development mode\n{BY_AUTHOR}")));

    newcomer.write("src/main.rs", &edited.replace("redb:greetings.redb", "rocksdb:data"));
    assert!(newcomer.run(&[]).unwrap_err().contains("turn on the feature `rocksdb`"));
    assert!(!newcomer.0.path().join("data").exists());
}

#[test]
fn an_index_that_only_a_test_needs_is_in_no_program() {
    let program = "#[tokio::main] async fn main() -> kinstore::Result<()> {
            let typed = String::from(\"SELECT * FROM Note WHERE author = 'a' ORDER BY date\");
            kinstore::Gql::parse(&typed)?.dynamic().rows().fetch(&*newcomer::open().await).await.map(drop)
        }";
    let _alone = BUILD_FOLDER.lock();
    let newcomer = Crate::new();
    std::fs::create_dir(newcomer.0.path().join("tests")).unwrap();
    newcomer.write("src/lib.rs", NOTES);
    newcomer.write("tests/notes.rs", TEST_OF_NOTES);
    newcomer.write("src/main.rs", program);
    assert!(newcomer.cargo("test", &[]).unwrap().contains("by_author ... ok"));
    assert!(newcomer.run(&[]).unwrap_err().contains("MissingIndex"));
    assert!(!newcomer.index_file().contains("Note"));
}

#[test]
#[cfg(unix)]
fn a_new_tests_folder_is_noticed() {
    let _alone = BUILD_FOLDER.lock();
    let newcomer = Crate::new();
    newcomer.write("src/lib.rs", NOTES);
    newcomer.cargo("build", &[]).unwrap();
    assert!(!newcomer.cargo("build", &[]).unwrap().contains("Compiling"));

    std::fs::create_dir(newcomer.0.path().join("tests")).unwrap();
    newcomer.write("tests/notes.rs", TEST_OF_NOTES);
    assert!(newcomer.cargo("test", &[]).unwrap().contains("by_author ... ok"));
}
