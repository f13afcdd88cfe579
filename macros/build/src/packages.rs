//! Which source files are the roots of crates: the package's own, and its path dependencies'.
//!
//! Features and target conditions are ignored, so that every build sees the same source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

/// The root file of one crate.
pub(crate) struct Crate {
    pub(crate) root: PathBuf,
    /// Its own name, and then any that its dependents give it.
    pub(crate) names: Vec<String>,
    pub(crate) is_library: bool,
    /// Whether only tests, benchmarks and examples are built with it.
    pub(crate) is_test: bool,
}

#[derive(Default)]
pub(crate) struct Packages {
    pub(crate) crates: Vec<Crate>,
    /// The manifests, and the paths at which a new file is a new crate. Those may not exist yet.
    pub(crate) watched: Vec<PathBuf>,
    /// Each dependency's folder, and its position in `crates` if it uses kinstore.
    visited: BTreeMap<PathBuf, Option<usize>>,
}

impl Packages {
    pub(crate) fn of(folder: &Path) -> Result<Self, String> {
        let mut packages = Self::default();
        let manifest = packages.read_manifest(folder)?;
        packages.visited.insert(folder.canonicalize().unwrap_or_default(), None);
        packages.add_dependencies(folder, &manifest, "dependencies", false)?;
        packages.add_dependencies(folder, &manifest, "dev-dependencies", true)?;
        if let Some(library) = library(folder, &manifest, false) {
            packages.crates.push(library);
        }
        packages.watched.extend(["src/lib.rs", "src/main.rs"].map(|root| folder.join(root)));
        packages.add_targets(folder, &manifest, "bin", "src/bin");
        packages.add_targets(folder, &manifest, "test", "tests");
        packages.add_targets(folder, &manifest, "bench", "benches");
        packages.add_targets(folder, &manifest, "example", "examples");
        Ok(packages)
    }

    /// Adds the targets of one kind: those that the manifest lists, and those that cargo finds in
    /// the kind's usual folder.
    fn add_targets(&mut self, folder: &Path, manifest: &Table, kind: &str, usual_folder: &str) {
        let usual_folder = folder.join(usual_folder);
        let main = folder.join("src/main.rs");
        let mut roots: Vec<_> = roots_in(&usual_folder).collect();
        for target in manifest.get(kind).and_then(Value::as_array).into_iter().flatten() {
            if let Some(path) = target.get("path").and_then(Value::as_str) {
                roots.push(folder.join(path));
            }
        }
        if kind == "bin" {
            roots.push(main.clone());
        }
        roots.retain(|root| root.is_file());
        roots.sort();
        roots.dedup();
        for root in roots {
            let name = if root == main { package_name(manifest) } else { target_name(&root) };
            let is_test = kind != "bin";
            self.crates.push(Crate { root, names: vec![name], is_library: false, is_test });
        }
        self.watched.push(usual_folder);
    }

    fn read_manifest(&mut self, folder: &Path) -> Result<Table, String> {
        let path = folder.join("Cargo.toml");
        let text = std::fs::read_to_string(&path)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        let manifest = text.parse().map_err(|error| format!("{}: {error}", path.display()));
        self.watched.push(path);
        manifest
    }

    /// Adds the path dependencies that use kinstore, and says whether this package does.
    fn add_dependencies(
        &mut self,
        folder: &Path,
        manifest: &Table,
        section: &str,
        is_test: bool,
    ) -> Result<bool, String> {
        let targets =
            manifest.get("target").and_then(Value::as_table).into_iter().flat_map(Table::values);
        let sections =
            targets.filter_map(|target| target.get(section)).chain(manifest.get(section));
        let mut uses_kinstore = false;
        for (name, dependency) in sections.filter_map(Value::as_table).flatten() {
            let (base, dependency) = match dependency.get("workspace") {
                Some(_) => self.inherited(folder, name)?,
                None => (folder.to_owned(), dependency.clone()),
            };
            let path = dependency.get("path").and_then(Value::as_str);
            let package = dependency.get("package").and_then(Value::as_str).unwrap_or(name);
            if package == "kinstore" {
                uses_kinstore = true;
            } else if let Some(folder) = path.and_then(|path| base.join(path).canonicalize().ok())
                && let Some(library) = self.add_library(folder, is_test)?
            {
                self.crates[library].names.push(name.replace('-', "_"));
                uses_kinstore = true;
            }
        }
        Ok(uses_kinstore)
    }

    /// Adds the library in a folder if it uses kinstore, and returns its position in `crates`.
    fn add_library(&mut self, folder: PathBuf, is_test: bool) -> Result<Option<usize>, String> {
        if let Some(known) = self.visited.get(&folder) {
            return Ok(*known);
        }
        self.visited.insert(folder.clone(), None);
        let manifest = self.read_manifest(&folder)?;
        let uses_kinstore = self.add_dependencies(&folder, &manifest, "dependencies", is_test)?;
        if !uses_kinstore {
            return Ok(None);
        }
        let Some(library) = library(&folder, &manifest, is_test) else { return Ok(None) };
        let position = self.crates.len();
        self.crates.push(library);
        self.visited.insert(folder, Some(position));
        Ok(Some(position))
    }

    /// A dependency as the workspace declares it, and the folder that its path starts from.
    fn inherited(&mut self, folder: &Path, name: &str) -> Result<(PathBuf, Value), String> {
        for root in folder.ancestors().filter(|root| root.join("Cargo.toml").is_file()) {
            if let Some(workspace) = self.read_manifest(root)?.get("workspace") {
                let declared = workspace.get("dependencies").and_then(|all| all.get(name));
                let declared = declared.cloned().unwrap_or_else(|| Table::new().into());
                return Ok((root.to_owned(), declared));
            }
        }
        Ok((folder.to_owned(), Table::new().into()))
    }
}

fn library(folder: &Path, manifest: &Table, is_test: bool) -> Option<Crate> {
    let setting = |key| manifest.get("lib")?.get(key)?.as_str();
    let root = folder.join(setting("path").unwrap_or("src/lib.rs"));
    let name = setting("name").map_or_else(|| package_name(manifest), str::to_owned);
    root.is_file().then(|| Crate { root, names: vec![name], is_library: true, is_test })
}

fn package_name(manifest: &Table) -> String {
    let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
    name.unwrap_or_default().replace('-', "_")
}

fn target_name(root: &Path) -> String {
    let named = if root.ends_with("main.rs") { root.parent().unwrap_or(root) } else { root };
    named.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_")
}

/// The crate roots that a folder may hold: `NAME.rs` and `NAME/main.rs`.
fn roots_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let roots = paths.map(|path| if path.is_dir() { path.join("main.rs") } else { path });
    roots.filter(|root| root.extension().is_some_and(|extension| extension == "rs"))
}
