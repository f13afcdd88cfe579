//! Finds and parses the file of each crate and module.

use std::collections::HashMap;
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::{Meta, Token};

use super::syntax::{is_conditional, is_test, name_of, string};
use super::{Definition, Program, Scope};
use crate::packages::Crate;

impl Program {
    pub(crate) fn read(crates: &[Crate]) -> Self {
        let mut program = Self::default();
        for Crate { root, names, is_library, is_test } in crates {
            let scope = program.scopes.len();
            program.scopes.push(Scope {
                path: names[0].clone(),
                file: root.as_path().into(),
                is_test: *is_test,
                is_module: true,
                parent: None,
                names: HashMap::new(),
                globs: Vec::new(),
                optional_names: Default::default(),
            });
            if *is_library {
                for name in names {
                    program.libraries.insert(name.clone(), scope);
                }
            }
            program.add_file(scope, root.parent().unwrap_or(root));
        }
        program.expand_item_calls();
        while let Some((scope, folder)) = program.hidden_modules.pop() {
            program.add_unread_modules(scope, &folder);
            program.expand_item_calls();
        }
        program.find_helpers();
        program
    }

    /// Reads each unread file in a folder as a module, since the scan cannot tell which modules a
    /// macro declares.
    fn add_unread_modules(&mut self, scope: usize, folder: &Path) {
        let mut paths: Vec<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            let file = if path.is_dir() { path.join("mod.rs") } else { path.clone() };
            let is_source =
                file.is_file() && file.extension().is_some_and(|extension| extension == "rs");
            let declaration = format!("mod r#{};", path.file_stem().unwrap_or_default().display());
            if is_source
                && !self.files.iter().any(|read| **read == *file)
                && let Ok(module) = syn::parse_str(&declaration)
            {
                self.add_module(scope, folder, module);
            }
        }
    }

    /// Reads a scope's file. `folder` is where its modules' files are.
    pub(super) fn add_file(&mut self, scope: usize, folder: &Path) {
        let file = self.scopes[scope].file.clone();
        if self.outward_from(scope).skip(1).any(|outer| self.scopes[outer].file == file) {
            self.unreadable.push(format!("{} includes itself", file.display()));
            return;
        }
        match parse_file(&file) {
            Ok(parsed) => {
                self.scopes[scope].is_test |= is_test(&parsed.attrs);
                self.add_items(scope, folder, parsed.items);
            }
            Err(problem) => self.unreadable.push(problem),
        }
        self.files.push(file);
    }

    pub(super) fn add_module(&mut self, parent: usize, folder: &Path, module: syn::ItemMod) {
        // `#[cfg_attr(.., path = "..")]` gives the module another file in some builds.
        for path in conditional_paths(&module) {
            self.add_module_at(parent, folder, module.clone(), Some(path));
        }
        let explicit_path = module.attrs.iter().find_map(|attribute| path_in(&attribute.meta));
        self.add_module_at(parent, folder, module, explicit_path);
    }

    fn add_module_at(
        &mut self,
        parent: usize,
        folder: &Path,
        module: syn::ItemMod,
        explicit_path: Option<String>,
    ) {
        let name = name_of(&module.ident);
        let scope = self.add_scope(parent, &name, true, is_test(&module.attrs));
        self.define(parent, name.clone(), Definition::Module(scope));

        let own_folder = folder.join(explicit_path.as_ref().unwrap_or(&name));
        if let Some((_, items)) = module.content {
            self.add_items(scope, &own_folder, items);
            return;
        }

        let mut candidates = Vec::new();
        if let Some(path) = &explicit_path {
            candidates.push(self.scopes[parent].file.with_file_name(path));
        }
        candidates.push(folder.join(format!("{name}.rs")));
        candidates.push(own_folder.join("mod.rs"));
        candidates.push(own_folder.clone());
        let Some(file) = candidates.into_iter().find(|file| file.is_file()) else {
            // A conditional module may be for another platform, so it need not have a file.
            if !is_conditional(&module.attrs) {
                self.unreadable.push(format!("the module `{name}` has no file"));
            }
            return;
        };
        // The modules of a file that `#[path]` names are beside that file.
        let children_folder = match explicit_path {
            Some(_) => file.parent().unwrap_or(folder).to_owned(),
            None => own_folder,
        };
        self.scopes[scope].file = file.into();
        self.add_file(scope, &children_folder);
    }
}

fn parse_file(file: &Path) -> Result<syn::File, String> {
    let name = file.display();
    let text = std::fs::read_to_string(file).map_err(|error| format!("{name}: {error}"))?;
    syn::parse_file(&text).map_err(|error| format!("{name}:{}: {error}", error.span().start().line))
}

/// The value of `path = ".."`.
fn path_in(attribute: &Meta) -> Option<String> {
    match attribute {
        Meta::NameValue(pair) if pair.path.is_ident("path") => string(&pair.value),
        _ => None,
    }
}

fn conditional_paths(module: &syn::ItemMod) -> Vec<String> {
    let mut paths = Vec::new();
    for attribute in module.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg_attr")) {
        let parts = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        paths.extend(parts.iter().flatten().filter_map(path_in));
    }
    paths
}
