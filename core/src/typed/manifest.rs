//! The models and indexes that a program opens a store with.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::rewrite::{Rewritten, without_types};
use crate::admin::OnDemand;
use crate::catalogue::Schema;
use crate::database::{IndexProvider, Program, Rewrite};
use crate::planning::{IndexFile, check_indexed};
use crate::typed::{Contents, Entity, Model, Registration};
use crate::values::{Column, Error, IndexDefinition, Result};

/// A program's models, and the composite indexes that its queries may use.
///
/// `kinstore::manifest!()` gives the one that the build generated.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    yaml: Cow<'static, str>,
    schemas: Vec<&'static Schema>,
    generated: Option<Generated>,
    /// The `index.yaml` in which development mode records indexes.
    index_file: Option<PathBuf>,
    rewrites: Vec<Rewrite>,
    follows_store: bool,
}

#[derive(Clone, Debug)]
struct Generated {
    /// The file, in the build's folder, of the indexes that only tests need.
    test_file: &'static str,
    /// Whether the models are only some of the program's, so that `index.yaml` has entries for
    /// other models.
    is_partial: bool,
}

impl Manifest {
    /// The indexes of an `index.yaml`, and no models yet. It is read when the store is opened.
    pub fn from_yaml(yaml: impl Into<Cow<'static, str>>) -> Self {
        Self { yaml: yaml.into(), ..Self::default() }
    }

    /// No models, and whatever indexes the store has: the manifest of a tool.
    pub fn of_store() -> Self {
        Self { follows_store: true, ..Self::default() }
    }

    /// Has development mode add the indexes that it builds to this `index.yaml`, which need not
    /// exist yet.
    #[must_use]
    pub fn record_indexes_in(mut self, file: impl Into<PathBuf>) -> Self {
        self.index_file = Some(file.into());
        self
    }

    /// Adds a model.
    #[must_use]
    pub fn model<M: Model>(mut self) -> Self {
        self.schemas.push(M::__schema());
        self
    }

    /// Adds every model that is linked into the program.
    #[must_use]
    pub fn all_models(mut self) -> Self {
        self.schemas.extend(inventory::iter::<Registration>().map(|model| model.0()));
        self
    }

    /// Has `open` put each stored entity that does not suit its model through `function`.
    ///
    /// `Old` is the model that the entities were written with, or [`Dynamic`](crate::Dynamic). The
    /// function returns the new model, or a new key with it: the entity then moves there, with its
    /// descendants. The function is tried on every such entity before any is changed, so it must
    /// give the same result each time.
    ///
    /// A renamed field counts too. An entity does not suit the new model if it has a value under a
    /// name that only `Old` has, and has none of the names that only the new model has.
    ///
    /// Entities that suit the model are never changed, and so a rewrite that is cut short goes on
    /// at the next `open`. Of several rewrites of one kind, the first whose `Old` reads an entity
    /// is used.
    #[must_use]
    pub fn rewrite<Old: Contents, New: Rewritten>(
        mut self,
        function: impl Fn(Entity<Old>) -> Result<New, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.rewrites.push(without_types(None, function));
        self
    }

    /// Has `open` put every stored entity of a kind through `function`, exactly once, unless the
    /// store has had a migration of this name. A new store only records it.
    ///
    /// A kind's migrations run in the order given, and before any [`rewrite`](Self::rewrite). They
    /// are tried on all entities before any is changed, so each must give the same result each
    /// time. From their start on, a program that lacks them can neither write the kind nor open the
    /// store with a model of it.
    #[must_use]
    pub fn migrate<Old: Contents, New: Model>(
        mut self,
        name: &str,
        function: impl Fn(Entity<Old>) -> Result<New, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.rewrites.push(without_types(Some(name.to_owned()), function));
        self
    }

    #[doc(hidden)]
    pub fn __generated(
        yaml: &'static str,
        test_file: &'static str,
        path: Option<&str>,
        is_partial: bool,
    ) -> Self {
        let generated = Some(Generated { test_file, is_partial });
        Self { generated, index_file: path.map(PathBuf::from), ..Self::from_yaml(yaml) }
    }

    /// Checks the manifest, and turns it into the data that a store is opened with.
    pub(super) fn resolve(&self, is_development: bool) -> Result<Program> {
        let mut schemas = HashMap::<_, &Schema>::default();
        let mut indexes = Vec::new();
        for schema in self.schemas.iter().filter(|schema| !self.is_retired(schema)) {
            if let Some(other) = schemas.insert(schema.kind, schema)
                && other.properties != schema.properties
            {
                return Err(Error::invalid(format!(
                    "`{}` and `{}` are both the kind `{}`; rename one with `#[model(kind = ..)]`, or \
                     list the models of this store: `manifest!(A, B)`",
                    other.type_name, schema.type_name, schema.kind
                )));
            }
            indexes.extend_from_slice(&schema.indexes);
        }
        self.check_rewrites(&schemas)?;
        indexes.extend(self.indexes_of(&self.yaml, &schemas)?);
        let test_indexes = self.indexes_of(&self.test_yaml(), &schemas)?;
        let mut index_provider: Option<Box<dyn IndexProvider>> = None;
        if is_development || !test_indexes.is_empty() {
            let index_file = self.index_file.clone();
            index_provider = Some(Box::new(OnDemand { test_indexes, is_development, index_file }));
        }
        let rewrites = self.rewrites.clone();
        Ok(Program {
            schemas,
            indexes,
            rewrites,
            follows_store: self.follows_store,
            index_provider,
        })
    }

    fn check_rewrites(&self, schemas: &HashMap<&str, &Schema>) -> Result<()> {
        let mut names = BTreeSet::new();
        for rewrite in &self.rewrites {
            rewrite.check(schemas)?;
            let kind = rewrite.new.kind;
            if let Some(name) = &rewrite.name
                && !names.insert((kind, name))
            {
                return Err(Error::invalid(format!("`{kind}` has two migrations named {name:?}")));
            }
        }
        Ok(())
    }

    /// Whether a model is in the program only to be rewritten from. A later migration can lead back
    /// to it.
    fn is_retired(&self, schema: &Schema) -> bool {
        let leads_back =
            |rewrite: &Rewrite| rewrite.name.is_some() && std::ptr::eq(rewrite.new, schema);
        let last =
            self.rewrites.iter().rfind(|rewrite| rewrite.retires(schema) || leads_back(rewrite));
        last.is_some_and(|rewrite| rewrite.retires(schema))
    }

    /// The indexes that only tests need, if this process is a test. They are not compiled in, so a
    /// program that is shipped never has them, whichever of its crates called `manifest!`.
    fn test_yaml(&self) -> String {
        let Some(generated) = &self.generated else { return String::new() };
        if !std::env::current_exe().is_ok_and(|program| is_test_program(&program)) {
            return String::new();
        }
        std::fs::read_to_string(generated.test_file).unwrap_or_default()
    }

    fn indexes_of(
        &self,
        yaml: &str,
        schemas: &HashMap<&str, &Schema>,
    ) -> Result<Vec<IndexDefinition>> {
        let file = IndexFile::parse(yaml).map_err(|error| error.within("index.yaml"))?;
        let Some(generated) = &self.generated else {
            for entry in file.entries() {
                if let Some(schema) = schemas.get(entry.index.kind.as_str()) {
                    let at_line =
                        |(line, error): (_, Error)| error.within(format_args!("index.yaml:{line}"));
                    entry.check(&schema.names()).map_err(at_line)?;
                }
            }
            return Ok(file.indexes());
        };
        // The build has checked every entry. One that does not suit these models is for other
        // models.
        let suits = |index: &IndexDefinition| match schemas.get(index.kind.as_str()) {
            Some(schema) => {
                let names = schema.names();
                let is_indexed =
                    |column: &Column| check_indexed(schema.kind, &column.name, &names).is_ok();
                index.properties.iter().all(is_indexed)
            }
            None => !generated.is_partial,
        };
        Ok(file.indexes().into_iter().filter(suits).collect())
    }
}

/// Whether cargo built this as a test, a benchmark or an example. It ends the name of a test or a
/// benchmark with a hash, and keeps examples in a folder of their own.
fn is_test_program(program: &Path) -> bool {
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    let ending = name.rsplit_once('-').map_or("", |(_, ending)| ending);
    let has_hash = ending.len() == 16 && ending.bytes().all(|byte| byte.is_ascii_hexdigit());
    has_hash || program.parent().is_some_and(|folder| folder.ends_with("examples"))
}
