//! Finds and parses the file of each crate and module.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use syn::Meta;
use syn::ext::IdentExt;

use super::syntax::{is_test, string};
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
            });
            program
                .libraries
                .extend(names.iter().filter(|_| *is_library).map(|name| (name.clone(), scope)));
            program.add_file(scope, root.parent().unwrap_or(root));
        }
        while let Some((scope, folder)) = program.hidden_modules.pop() {
            program.add_unread_modules(scope, &folder);
        }
        program
    }

    /// Which modules a macro declares cannot be told, so every file that nothing else claims is one.
    fn add_unread_modules(&mut self, scope: usize, folder: &Path) {
        let mut paths: Vec<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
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
        let mut outer =
            std::iter::successors(self.scopes[scope].parent, |at| self.scopes[*at].parent);
        if outer.any(|at| self.scopes[at].file == file) {
            return self.unreadable.push(format!("{} includes itself", file.display()));
        }
        let text =
            std::fs::read_to_string(&file).map_err(|error| format!("{}: {error}", file.display()));
        let at_line = |error: syn::Error| {
            format!("{}:{}: {error}", file.display(), error.span().start().line)
        };
        match text.and_then(|text| syn::parse_file(&text).map_err(at_line)) {
            Ok(parsed) => {
                self.scopes[scope].is_test |= is_test(&parsed.attrs);
                parsed.items.into_iter().for_each(|item| self.add_item(scope, folder, item));
            }
            Err(problem) => self.unreadable.push(problem),
        }
        self.files.push(file);
    }

    pub(super) fn add_module(&mut self, parent: usize, folder: &Path, module: syn::ItemMod) {
        let name = module.ident.unraw().to_string();
        let scope = self.add_scope(parent, &name, true, is_test(&module.attrs));
        self.define(parent, name.clone(), Definition::Module(scope));
        let chosen = module.attrs.iter().find_map(|attribute| match &attribute.meta {
            Meta::NameValue(pair) if pair.path.is_ident("path") => string(&pair.value),
            _ => None,
        });
        let inner = folder.join(chosen.as_ref().unwrap_or(&name));
        if let Some((_, items)) = module.content {
            return items.into_iter().for_each(|item| self.add_item(scope, &inner, item));
        }
        let beside = chosen.as_ref().map(|path| self.scopes[parent].file.with_file_name(path));
        let conventional = [folder.join(format!("{name}.rs")), inner.join("mod.rs"), inner.clone()];
        match beside.into_iter().chain(conventional).find(|file| file.is_file()) {
            Some(file) => {
                let inner: PathBuf =
                    if chosen.is_some() { file.parent().unwrap_or(folder).into() } else { inner };
                self.scopes[scope].file = file.into();
                self.add_file(scope, &inner);
            }
            // It may be for another platform, and so no fault.
            None if module
                .attrs
                .iter()
                .any(|it| it.path().is_ident("cfg") || it.path().is_ident("cfg_attr")) => {}
            None => self.unreadable.push(format!("the module `{name}` has no file")),
        }
    }
}
