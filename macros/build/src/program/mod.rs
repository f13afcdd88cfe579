//! The source as the scan needs it: scopes with their names, types, models, macros and bodies of
//! code.

mod bodies;
mod conditions;
mod helpers;
mod items;
mod macros;
mod modules;
mod properties;
mod resolve;
mod rules;
mod syntax;
mod traits;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kinstore_syntax::Model;
use syn::Type;

pub(crate) use self::bodies::{Body, Receiver};
pub(crate) use self::helpers::BUILDER_TYPES;
pub(crate) use self::macros::macro_name;
use self::macros::{ItemCall, Macro};
pub(crate) use self::rules::at_span;
pub(crate) use self::syntax::{
    as_written, first_type_argument, hygienic, is_conditional, is_hygienic, mentioned_in, name_of,
    segments, string, type_arguments, type_path, without_references, words,
};
use self::traits::Implementation;

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) scopes: Vec<Scope>,
    /// The root scope of each library, by the names that it goes by.
    pub(crate) libraries: HashMap<String, usize>,
    /// Each model or nested struct, and the scope that declares it. A nested struct has no kind.
    pub(crate) models: Vec<(Model, usize)>,
    /// The other structs and enums.
    pub(crate) types: Vec<DeclaredType>,
    pub(crate) bodies: Vec<Body>,
    pub(crate) macros: Vec<Macro>,
    pub(crate) files: Vec<Rc<Path>>,
    /// What could not be parsed. The compiler will have more to say about it.
    pub(crate) unreadable: Vec<String>,
    /// The names of the traits that have a function named `query`, as `Model` does.
    pub(crate) traits_with_query: HashSet<String>,
    implementations: Vec<Implementation>,
    /// The bodies of each name.
    named_bodies: HashMap<String, Vec<usize>>,
    /// The models of each name.
    named_models: HashMap<String, Vec<usize>>,
    /// Every name that some scope has, and how often it is defined other than by importing that
    /// name.
    defined: HashMap<String, usize>,
    /// Each type alias, and the type that it stands for.
    aliases: Vec<(String, Type)>,
    /// Each `use a as b`, as `b` and `a`.
    renamed: Vec<(String, String)>,
    /// The names of the types that may hold a query or a part of one.
    carriers: HashSet<String>,
    /// The macro calls among items, which are expanded once every definition has been read.
    item_calls: Vec<ItemCall>,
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
    /// The names that may not hide those of a glob or an outer scope, because they are under a
    /// `#[cfg]` or in an inner block.
    pub(crate) optional_names: BTreeSet<String>,
}

/// What a name stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Definition {
    Module(usize),
    Model(usize),
    /// A struct or an enum that is no model.
    Type(usize),
    Trait,
    Body(usize),
    /// An import or a type alias. Resolving a path never ends in one.
    Alias(Vec<String>),
    /// Something from code that was not read, by the name that it has there.
    Foreign(String),
    /// A type that is not known, such as a type parameter.
    Generic,
}

/// A struct or an enum.
pub(crate) struct DeclaredType {
    pub(crate) name: String,
    pub(crate) scope: usize,
    pub(crate) generics: Vec<String>,
    pub(crate) derives_default: bool,
    /// A struct's fields. Those of a tuple struct are named by their positions.
    pub(crate) fields: Vec<(String, Type)>,
}

impl Program {
    /// The functions and constants of this name, in any scope or `impl`.
    pub(crate) fn bodies_named(&self, name: &str) -> &[usize] {
        self.named_bodies.get(name).map_or(&[], Vec::as_slice)
    }

    fn define(&mut self, scope: usize, name: String, definition: Definition) {
        let is_import =
            matches!(&definition, Definition::Alias(path) if path.last() == Some(&name));
        *self.defined.entry(name.clone()).or_default() += usize::from(!is_import);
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
            optional_names: Default::default(),
        });
        self.scopes.len() - 1
    }
}
