//! What a path means: through modules, imports, globs and type aliases.

use super::{Definition, Program};

/// The scope and name of each lookup that is under way or has failed. It stops cycles of globs and
/// aliases.
type Visiting = Vec<(usize, String)>;

impl Program {
    /// The module, type or body that a path names, if it is in the source that was read.
    pub(crate) fn resolve(&self, scope: usize, path: &[String]) -> Option<Definition> {
        self.resolve_path(scope, path, &mut Visiting::new())
    }

    /// The model that a path names. One that leads through code that was not read, such as a
    /// macro's, is still found if no other model has its name.
    pub(crate) fn model(&self, scope: usize, path: &[String]) -> Option<usize> {
        match self.resolve(scope, path) {
            Some(Definition::Model(model)) => Some(model),
            Some(_) => None,
            None => {
                let name = path.last()?;
                let all = self.models.iter().enumerate();
                let mut named = all.filter(|(_, (model, _))| model.ident == name);
                let (first, _) = named.next()?;
                let is_ambiguous = named.next().is_some();
                if is_ambiguous { None } else { Some(first) }
            }
        }
    }

    /// The models that are stored as this kind.
    pub(crate) fn models_of_kind(&self, kind: &str) -> Vec<usize> {
        let all = self.models.iter().enumerate();
        all.filter(|(_, (model, _))| model.kind == kind).map(|(id, _)| id).collect()
    }

    /// The last segment of a path. For an alias of one of kinstore's entry points, such as
    /// `use kinstore::Gql as Text`, it is the original name.
    pub(crate) fn original_name<'a>(&self, scope: usize, path: &'a [String]) -> Option<&'a str> {
        let name = path.last()?;
        match self.renamed.get(name) {
            Some(original) if self.resolve(scope, path).is_none() => Some(original),
            _ => Some(name),
        }
    }

    fn resolve_path(
        &self,
        scope: usize,
        path: &[String],
        visiting: &mut Visiting,
    ) -> Option<Definition> {
        let (first, rest) = path.split_first()?;
        let mut found = match first.as_str() {
            "crate" => Definition::Module(self.outward_from(scope).last()?),
            "self" => Definition::Module(self.module_of(scope)),
            "super" => self.member(self.module_of(scope), first, visiting)?,
            _ => self.visible_name(scope, first, visiting)?,
        };
        for name in rest {
            let Definition::Module(module) = found else { return None };
            found = self.member(module, name, visiting)?;
        }
        Some(found)
    }

    /// Looks for a name in the scopes out to the nearest module, and then among the libraries.
    fn visible_name(
        &self,
        scope: usize,
        name: &str,
        visiting: &mut Visiting,
    ) -> Option<Definition> {
        for outer in self.outward_from(scope) {
            if let Some(found) = self.member(outer, name, visiting) {
                return Some(found);
            }
            if self.scopes[outer].is_module {
                break;
            }
        }
        self.libraries.get(name).copied().map(Definition::Module)
    }

    fn module_of(&self, scope: usize) -> usize {
        self.outward_from(scope).find(|outer| self.scopes[*outer].is_module).unwrap_or(scope)
    }

    /// What a name stands for in one scope, by a definition there or through a glob import.
    fn member(&self, scope: usize, name: &str, visiting: &mut Visiting) -> Option<Definition> {
        let inside = &self.scopes[scope];
        if name == "super" {
            return inside.parent.map(|parent| Definition::Module(self.module_of(parent)));
        }
        let definitions = inside.names.get(name);
        // Most names belong to other crates, and searching the globs for those would be wasted.
        let may_be_in_glob = !inside.globs.is_empty() && self.defined.contains(name);
        if definitions.is_none() && !may_be_in_glob {
            return None;
        }
        let lookup = (scope, name.to_owned());
        if visiting.contains(&lookup) {
            return None;
        }
        visiting.push(lookup.clone());
        let found = match definitions {
            Some(definitions) => {
                let resolved = definitions.iter().filter_map(|definition| match definition {
                    Definition::Alias(path) => self.resolve_path(scope, path, visiting),
                    direct => Some(direct.clone()),
                });
                // A function may share its name with a module. Prefer the module, because a path
                // can continue through it.
                resolved.min_by_key(|definition| matches!(definition, Definition::Body(_)))
            }
            None => inside.globs.iter().find_map(|glob| {
                match self.resolve_path(scope, glob, visiting)? {
                    Definition::Module(module) => self.member(module, name, visiting),
                    _ => None,
                }
            }),
        };
        // A failed lookup stays in the list, so that it is not tried again.
        if found.is_some() {
            visiting.retain(|other| *other != lookup);
        }
        found
    }
}
