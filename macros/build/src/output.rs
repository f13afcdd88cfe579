//! One run of the build script: what it may write, and what it tells cargo.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kinstore_core::manifest::{IndexDefinition, IndexFile, Origin, replace_file};

use crate::Place;
use crate::indexes::NeededIndexes;
use crate::packages::Packages;
use crate::program::Program;
use crate::scan::scan;

const FILE: &str = "index.yaml";

pub(crate) struct Build {
    pub(crate) package: PathBuf,
    pub(crate) out: PathBuf,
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
        let file = read(&path).map_err(|problem| vec![format!("{FILE}: {problem}")])?;
        let packages = Packages::of(&self.package).map_err(|problem| vec![problem])?;
        let program = Program::read(&packages.crates);
        let findings = scan(&program);

        // With only part of the source in sight, an entry may be needed by the rest.
        let is_partial = self.is_copy || !program.unreadable.is_empty();
        let is_frozen = self.is_locked || !file.is_editable();
        let kept = file.entries().iter();
        let kept =
            kept.filter(|it| is_partial || is_frozen || !matches!(it.origin, Origin::Build(_)));
        let mut indexes: Vec<_> = kept.clone().map(|entry| entry.index.clone()).collect();
        let needed = NeededIndexes::of(&program, &findings.runs, &indexes, false);
        indexes.extend(needed.indexes.keys().cloned());
        let for_tests = NeededIndexes::of(&program, &findings.runs, &indexes, true);

        if !is_partial {
            let mut errors: Errors =
                kept.filter_map(|entry| check(entry, &program, &path)).collect();
            errors.extend(needed.errors.iter().chain(&for_tests.errors).cloned());
            if is_frozen {
                errors.extend(
                    needed
                        .indexes
                        .iter()
                        .map(|(index, users)| self.missing(index, users.places.iter())),
                );
            }
            if !errors.is_empty() {
                return Err(errors);
            }
        }
        let mut watched: Vec<&Path> = packages.watched.iter().map(|path| &**path).collect();
        watched.extend(program.files.iter().map(|path| &**path));
        if !is_partial && !is_frozen {
            update(&path, &file, &needed, &watched)
                .map_err(|problem| vec![format!("{FILE}: {problem}")])?;
        }
        self.embed(FILE, indexes.iter())?;
        self.embed("index.test.yaml", for_tests.indexes.keys())?;

        let mut directives = vec![
            "rerun-if-env-changed=KINSTORE_LOCKED".to_owned(),
            format!("rustc-env=KINSTORE_OUT_DIR={}", self.out.display()),
        ];
        if !self.is_copy {
            directives.push(format!("rustc-env=KINSTORE_INDEX_FILE={}", path.display()));
        }
        // Cargo takes a path that does not exist for one that has changed, every time.
        watched.push(&path);
        watched.retain(|path| path.exists());
        watched.sort();
        watched.dedup();
        directives
            .extend(watched.iter().map(|path| format!("rerun-if-changed={}", path.display())));

        let unreadable =
            program.unreadable.iter().map(|problem| format!("{FILE} was left as it is: {problem}"));
        let unfollowed = findings.unfollowed.iter().map(|(origin, reason)| {
            format!(
                "{origin}: this query cannot be followed, so it may lack an index: {reason}. Declare \
                 its indexes in {FILE} or with `#[model(index(..))]`, and mark it with `.dynamic()`"
            )
        });
        let warnings =
            unreadable.chain(unfollowed).chain(needed.warnings).chain(for_tests.warnings);
        directives.extend(
            warnings.map(|warning| format!("warning={}", warning.replace(['\r', '\n'], " "))),
        );
        Ok(directives)
    }

    fn missing<'a>(
        &self,
        index: &IndexDefinition,
        places: impl Iterator<Item = &'a Place>,
    ) -> String {
        let places: Vec<_> = places.map(Place::to_string).collect();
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

    fn embed<'a>(
        &self,
        name: &str,
        indexes: impl Iterator<Item = &'a IndexDefinition>,
    ) -> Result<(), Errors> {
        let text = indexes.fold("indexes:\n".to_owned(), |text, index| text + &index.to_string());
        let path = self.out.join(name);
        std::fs::write(&path, text).map_err(|error| vec![format!("{}: {error}", path.display())])
    }
}

/// Packaged and vendored crates have these files; a git checkout of cargo's has one at its root.
pub(crate) fn is_copy(package: &Path) -> bool {
    ["Cargo.toml.orig", ".cargo-checksum.json"].iter().any(|file| package.join(file).exists())
        || package.ancestors().any(|folder| folder.join(".cargo-ok").exists())
}

fn read(path: &Path) -> Result<IndexFile, String> {
    match std::fs::read_to_string(path) {
        Ok(text) => IndexFile::parse(&text).map_err(|error| error.to_string()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(IndexFile::fresh()),
        Err(error) => Err(error.to_string()),
    }
}

/// An entry has to suit one of its kind's models, if there are any.
fn check(
    entry: &kinstore_core::manifest::Listed,
    program: &Program,
    path: &Path,
) -> Option<String> {
    let models =
        (0..program.models.len()).filter(|at| program.models[*at].0.kind == entry.index.kind);
    let asked: Vec<_> = entry.index.properties.iter().map(|column| &*column.name).collect();
    let problems =
        models.map(|model| program.with_properties(model, &asked, |all| entry.check(all).err()));
    let (line, problem) = problems.collect::<Option<Vec<_>>>()?.into_iter().next()?;
    Some(format!("{}: {problem}", Place { file: path.into(), line }))
}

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
    let write = || {
        replace_file(path, &text)?;
        // Dated now, it would look to cargo like a change made after this run, and cost another.
        let newest =
            sources.iter().filter_map(|source| source.metadata().ok()?.modified().ok()).max();
        newest.map_or(Ok(()), |time| {
            std::fs::File::options().append(true).open(path)?.set_modified(time)
        })
    };
    write().map_err(|error| error.to_string())
}
