//! One run of the build script: what it may write, and what it tells cargo.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kinstore_core::manifest::{IndexDefinition, IndexFile, Listed, Origin, replace_file};

use crate::Place;
use crate::indexes::{NeededIndexes, Users};
use crate::packages::Packages;
use crate::program::Program;
use crate::scan::{Findings, scan};
use crate::watch::watchable;

const FILE: &str = "index.yaml";

pub(crate) struct Build {
    pub(crate) package: PathBuf,
    pub(crate) out: PathBuf,
    /// Whether `KINSTORE_LOCKED=1` forbids changes to `index.yaml`.
    pub(crate) is_locked: bool,
    /// Whether the package is a copy that cargo made or fetched, and so not the user's to change.
    pub(crate) is_copy: bool,
}

type Errors = Vec<String>;

impl Build {
    pub(crate) fn from_environment() -> Result<Self, Errors> {
        let folder = |name| std::env::var_os(name).map(PathBuf::from);
        let (Some(package), Some(out)) = (folder("CARGO_MANIFEST_DIR"), folder("OUT_DIR")) else {
            return Err(vec!["`kinstore_build::generate` belongs in a build script".to_owned()]);
        };
        let is_locked = std::env::var_os("KINSTORE_LOCKED").is_some_and(|value| value == "1");
        let is_copy = std::env::var_os("DOCS_RS").is_some() || is_copy(&package);
        Ok(Self { package, out, is_locked, is_copy })
    }

    /// Returns the directives for cargo.
    pub(crate) fn run(&self) -> Result<Vec<String>, Errors> {
        let path = self.package.join(FILE);
        let packages = Packages::of(&self.package).map_err(|problem| vec![problem])?;
        let (file, program) = read_in_parallel(&path, &packages);
        let file = file.map_err(|problem| vec![format!("{FILE}: {problem}")])?;
        let findings = scan(&program);

        // If only part of the source was read, an entry that looks unused may serve the rest.
        let is_partial = self.is_copy || !program.unreadable.is_empty();
        let is_frozen = self.is_locked || !file.is_editable();
        let will_update = !is_partial && !is_frozen;

        // An update works out anew the entries that earlier builds generated.
        let mut kept: Vec<&Listed> = file.entries().iter().collect();
        if will_update {
            kept.retain(|entry| !matches!(entry.origin, Origin::Build(_)));
        }
        let mut indexes: Vec<_> = kept.iter().map(|entry| entry.index.clone()).collect();
        let needed = NeededIndexes::of(&program, &findings.runs, &indexes, false);
        indexes.extend(needed.indexes.keys().cloned());
        let for_tests = NeededIndexes::of(&program, &findings.runs, &indexes, true);

        let mut warnings = unfollowed(&findings);
        warnings.extend(needed.partly_invalid.iter().chain(&for_tests.partly_invalid).cloned());

        let mut errors = Errors::new();
        if !is_partial {
            errors.extend(kept.iter().filter_map(|entry| entry_error(entry, &program, &path)));
            errors.extend(needed.errors.iter().chain(&for_tests.errors).cloned());
            if self.is_locked {
                errors.append(&mut warnings);
            }
            if is_frozen {
                for (index, users) in &needed.indexes {
                    errors.push(self.missing(index, users));
                }
            }
        } else if self.is_locked && !self.is_copy {
            let rule = "KINSTORE_LOCKED is set, so all the source must be read";
            errors.extend(program.unreadable.iter().map(|problem| format!("{problem}\n{rule}")));
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut sources: Vec<&Path> = packages.watched.iter().map(PathBuf::as_path).collect();
        sources.extend(program.files.iter().map(|path| &**path));
        sources.extend(findings.included.iter().map(PathBuf::as_path));
        if will_update {
            update(&path, &file, &needed, &sources)
                .map_err(|problem| vec![format!("{FILE}: {problem}")])?;
        }
        self.embed(FILE, indexes.iter())?;
        self.embed("index.test.yaml", for_tests.indexes.keys())?;

        for problem in &program.unreadable {
            warnings.push(format!("{FILE} was left as it is: {problem}"));
        }
        Ok(self.directives(&path, &sources, &warnings))
    }

    /// What cargo is told: the variables for `manifest!`, the files to watch, and the warnings.
    fn directives(&self, index_file: &Path, sources: &[&Path], warnings: &[String]) -> Vec<String> {
        let mut directives = vec![
            "rerun-if-env-changed=KINSTORE_LOCKED".to_owned(),
            format!("rustc-env=KINSTORE_OUT_DIR={}", self.out.display()),
        ];
        if !self.is_copy {
            directives.push(format!("rustc-env=KINSTORE_INDEX_FILE={}", index_file.display()));
        }
        let mut watched = sources.to_vec();
        watched.push(index_file);
        for path in watchable(watched, &self.out) {
            directives.push(format!("rerun-if-changed={}", path.display()));
        }
        for warning in warnings {
            directives.push(format!("warning={}", warning.replace(['\r', '\n'], " ")));
        }
        directives
    }

    /// The error for an index that is needed and cannot be added to the file.
    fn missing(&self, index: &IndexDefinition, users: &Users) -> String {
        let places: Vec<_> = users.places.iter().map(Place::to_string).collect();
        let reason = if self.is_locked {
            "KINSTORE_LOCKED is set"
        } else {
            "it has no `# AUTOGENERATED` line"
        };
        format!(
            "{}: this needs an index that {FILE} lacks, and {reason}. Add:\n\n{index}",
            places.join(", ")
        )
    }

    /// Writes indexes to a file in `OUT_DIR`, where `manifest!` finds them.
    fn embed<'a>(
        &self,
        name: &str,
        indexes: impl Iterator<Item = &'a IndexDefinition>,
    ) -> Result<(), Errors> {
        let mut text = "indexes:\n".to_owned();
        for index in indexes {
            text.push_str(&index.to_string());
        }
        let path = self.out.join(name);
        std::fs::write(&path, text).map_err(|error| vec![format!("{}: {error}", path.display())])
    }
}

/// What to say of each query that could not be followed.
fn unfollowed(findings: &Findings) -> Vec<String> {
    let mut messages = Vec::new();
    for (origin, reason) in &findings.unfollowed {
        messages.push(format!(
            "{origin}: this query cannot be followed, so it may lack an index: {reason}. Or declare \
             its indexes in {FILE} or with `#[model(index(..))]`, and mark it with `.dynamic()`"
        ));
    }
    messages
}

/// Whether cargo made or fetched this package, going by the marker files that it leaves.
pub(crate) fn is_copy(package: &Path) -> bool {
    let is_packaged = package.join("Cargo.toml.orig").exists();
    let is_vendored = package.join(".cargo-checksum.json").exists();
    let is_git_checkout = package.ancestors().any(|folder| folder.join(".cargo-ok").exists());
    is_packaged || is_vendored || is_git_checkout
}

/// Reads the index file and the source. Cargo does not optimize a build script, so a long index
/// file takes as long to parse as the source.
fn read_in_parallel(path: &Path, packages: &Packages) -> (Result<IndexFile, String>, Program) {
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| read(path));
        let program = Program::read(&packages.crates);
        let file = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (file, program)
    })
}

fn read(path: &Path) -> Result<IndexFile, String> {
    match std::fs::read_to_string(path) {
        Ok(text) => IndexFile::parse(&text).map_err(|error| error.to_string()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(IndexFile::fresh()),
        Err(error) => Err(error.to_string()),
    }
}

/// The error for an entry that suits none of its kind's models. A kind without models has none.
fn entry_error(entry: &Listed, program: &Program, path: &Path) -> Option<String> {
    let columns: Vec<_> = entry.index.properties.iter().map(|column| &*column.name).collect();
    let mut first_error = None;
    for model in program.models_of_kind(&entry.index.kind) {
        let checked =
            program.with_properties(model, &columns, |properties| entry.check(properties));
        let Err((line, problem)) = checked else { return None };
        if first_error.is_none() {
            first_error = Some(format!("{}: {problem}", Place { file: path.into(), line }));
        }
    }
    first_error
}

/// Rewrites the generated part of the file, if it has changed.
fn update(
    path: &Path,
    file: &IndexFile,
    needed: &NeededIndexes,
    sources: &[&Path],
) -> Result<(), String> {
    let mut generated: BTreeMap<_, _> = file.generated();
    generated.retain(|_, origin| *origin == Origin::Development);
    for (index, users) in &needed.indexes {
        generated.insert(index.clone(), Origin::Build(users.names.iter().cloned().collect()));
    }
    if generated == file.generated() && path.exists() {
        return Ok(());
    }
    let text = file.with_generated(&generated).map_err(|error| error.to_string())?;
    write_backdated(path, &text, sources).map_err(|error| error.to_string())
}

/// Writes a file and gives it the time of the newest source. With the current time, cargo would
/// take it for a change made after this run, and run the script again.
fn write_backdated(path: &Path, text: &str, sources: &[&Path]) -> io::Result<()> {
    replace_file(path, text)?;
    let times = sources.iter().filter_map(|source| source.metadata().ok()?.modified().ok());
    if let Some(newest) = times.max() {
        std::fs::File::options().append(true).open(path)?.set_modified(newest)?;
    }
    Ok(())
}
