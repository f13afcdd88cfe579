//! The source as the scan needs it: scopes with their names, models, and bodies of code.

mod items;
mod modules;
mod properties;
mod resolve;
mod syntax;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kinstore_syntax::Model;
use syn::{Block, Pat};

pub(crate) use self::syntax::{segments, string, type_path, words};

/// The items of kinstore that the scan recognises models and queries by.
const ENTRY_POINTS: [&str; 3] = ["Model", "Dynamic", "Gql"];

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) scopes: Vec<Scope>,
    /// The root scope of each library, by the names that it goes by.
    pub(crate) libraries: HashMap<String, usize>,
    /// Each model or nested struct, and the scope that declares it. A nested struct has no kind.
    pub(crate) models: Vec<(Model, usize)>,
    pub(crate) bodies: Vec<Body>,
    pub(crate) files: Vec<Rc<Path>>,
    /// What could not be parsed. The compiler will have more to say about it.
    pub(crate) unreadable: Vec<String>,
    /// Every name that some scope has.
    defined: HashSet<String>,
    /// The names that imports and aliases give to [`ENTRY_POINTS`].
    renamed: HashMap<String, &'static str>,
    /// Each scope with a macro that may declare modules, and the folder for that scope's modules.
    hidden_modules: Vec<(usize, PathBuf)>,
}

/// A module, or the inside of a function.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) path: String,
    pub(crate) file: Rc<Path>,
    pub(crate) is_test: bool,
    pub(crate) is_module: bool,
    pub(crate) parent: Option<usize>,
    /// Types, modules and imports. `#[cfg]` can give a name several definitions.
    pub(crate) names: HashMap<String, Vec<Definition>>,
    pub(crate) globs: Vec<Vec<String>>,
}

/// What a name stands for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Definition {
    Module(usize),
    Model(usize),
    /// A type that is no model.
    Type,
    Body(usize),
    /// An import or a type alias.
    Alias(Vec<String>),
}

/// A function, a constant, or a macro's tokens.
pub(crate) struct Body {
    pub(crate) name: String,
    pub(crate) scope: usize,
    /// The type of its `impl`. It is empty in a trait, or if that type is not a plain path.
    pub(crate) owner: Option<Vec<String>>,
    /// A receiver is the pattern `self`.
    pub(crate) parameters: Vec<Pat>,
    pub(crate) is_method: bool,
    pub(crate) is_constant: bool,
    /// Whether it handles queries or their parts, and so is followed from each of its uses.
    pub(crate) is_helper: bool,
    pub(crate) block: Block,
}

impl Program {
    fn define(&mut self, scope: usize, name: String, definition: Definition) {
        if let Definition::Alias(path) = &definition
            && let Some(last) = path.last()
            && let Some(original) = ENTRY_POINTS.into_iter().find(|entry_point| entry_point == last)
        {
            self.renamed.insert(name.clone(), original);
        }
        self.defined.insert(name.clone());
        self.scopes[scope].names.entry(name).or_default().push(definition);
    }

    /// A scope, and then each scope around it up to the root of its crate.
    fn outward_from(&self, scope: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(scope), |inner| self.scopes[*inner].parent)
    }

    fn add_scope(&mut self, parent: usize, name: &str, is_module: bool, is_test: bool) -> usize {
        let outer = &self.scopes[parent];
        self.scopes.push(Scope {
            path: if name.is_empty() {
                outer.path.clone()
            } else {
                format!("{}::{name}", outer.path)
            },
            file: outer.file.clone(),
            is_test: outer.is_test || is_test,
            is_module,
            parent: Some(parent),
            names: HashMap::new(),
            globs: Vec::new(),
        });
        self.scopes.len() - 1
    }
}
