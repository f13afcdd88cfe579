//! Crates outside the workspace that know kinstore by another name.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

/// `KINSTORE` stands for the path of kinstore, and `ATTRIBUTE` for what each deriving type says.
const PROGRAM: &str = r#"
    use KINSTORE::prelude::*;

    #[derive(Model)]
    ATTRIBUTE
    struct Shop { name: String }

    #[derive(Model)]
    #[model(parent = Shop, index(status, desc(email)))]
    ATTRIBUTE
    struct Customer {
        #[model(unique)]
        email: String,
        home: Address,
        status: Status,
        points: Points,
    }

    #[derive(PropertyType)]
    ATTRIBUTE
    struct Address { city: String }

    #[derive(PropertyType)]
    ATTRIBUTE
    enum Status { Active, Closed }

    #[derive(PropertyType)]
    ATTRIBUTE
    struct Points(i64);

    #[tokio::main]
    async fn main() -> KINSTORE::Result<()> {
        let db = KINSTORE::open("memory:", KINSTORE::manifest!()).await?;
        let shop = Shop::key("corner");
        for (email, points) in [("ann", 1), ("bob", 2)] {
            let customer = Customer {
                email: email.into(),
                home: Address { city: "Oslo".into() },
                status: Status::Active,
                points: Points(points),
            };
            db.insert_under(&shop, customer).await?;
        }
        let ranked = Customer::query()
            .ancestor(&shop)
            .filter(Customer::HOME.dot(Address::CITY).eq("Oslo"))
            .order(Customer::POINTS.desc())
            .fetch(&db)
            .await?;
        let ann = Customer::get_by_email(&db, "ann").await?.unwrap();
        println!("{} leads, and ann has {}", ranked[0].email, ann.points.0);
        Ok(())
    }
"#;

const INDEX: &str = "- kind: Customer\n  ancestor: yes\n  properties:\n  - name: home.city\n  \
                     - name: points\n    direction: desc\n";

#[test]
fn a_renamed_dependency_needs_no_attribute() {
    let package =
        Package::new("renamed", "store = { package = 'kinstore', path = 'ROOT/kinstore' }");
    package.assert_runs(&PROGRAM.replace("KINSTORE", "store").replace("ATTRIBUTE", ""));
}

#[test]
fn the_crate_attribute_finds_a_re_export() {
    let package = Package::new("indirect", "platform.path = 'platform'");
    package.write_manifest(
        "platform/Cargo.toml",
        "[package]\nname = 'platform'\nedition = '2024'\n\
         [dependencies]\nkinstore.path = 'ROOT/kinstore'\n",
    );
    package.write("platform/src/lib.rs", "pub use kinstore as storage;");
    let program = PROGRAM.replace("ATTRIBUTE", r#"#[model(crate = "KINSTORE")]"#);
    package.assert_runs(&program.replace("KINSTORE", "platform::storage"));
}

struct Package(TempDir);

impl Package {
    fn new(name: &str, dependency: &str) -> Self {
        let package = Self(TempDir::new().unwrap());
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n[profile.dev]\ndebug = false\n\
             [dependencies]\n{dependency}\n\
             tokio = {{ version = '1', features = ['macros', 'rt-multi-thread'] }}\n\
             [build-dependencies]\nkinstore-build.path = 'ROOT/macros/build'\n"
        );
        package.write_manifest("Cargo.toml", &manifest);
        package.write("build.rs", "fn main() { kinstore_build::generate() }");
        std::fs::copy(workspace().join("Cargo.lock"), package.0.path().join("Cargo.lock")).unwrap();
        package
    }

    /// `ROOT` stands for the folder of this workspace.
    fn write_manifest(&self, file: &str, text: &str) {
        self.write(file, &text.replace("ROOT", workspace().to_str().unwrap()));
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn assert_runs(&self, program: &str) {
        self.write("src/main.rs", program);
        // The build folder of the `building` tests, so that the dependencies are built once.
        let build_folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/newcomer");
        let output = Command::new(env!("CARGO"))
            .args(["run", "--offline", "--color=never", "--target-dir", build_folder])
            .current_dir(&self.0)
            .env_remove("KINSTORE_LOCKED")
            .env_remove("KINSTORE_DEV")
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        assert!(!log.contains("cannot be followed"), "{log}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "bob leads, and ann has 1\n");

        let index_file = std::fs::read_to_string(self.0.path().join("index.yaml")).unwrap();
        assert!(index_file.contains(INDEX), "{index_file}");
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
