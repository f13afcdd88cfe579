//! What a path means: through modules, imports, globs and type aliases.

use super::{BUILDER_TYPES, Definition, Program};

/// The scope and name of each lookup that is under way or has failed. It stops cycles of globs and
/// aliases.
type Visiting = Vec<(usize, String)>;

impl Program {
    /// What a path names.
    pub(crate) fn resolve(&self, scope: usize, path: &[String]) -> Definition {
        let found = self.resolve_path(scope, path, &mut Visiting::new());
        match found.unwrap_or_else(|| foreign(path)) {
            Definition::Foreign(name) => match self.only_model_named(&name) {
                Some(model) => Definition::Model(model),
                None => Definition::Foreign(name),
            },
            found => found,
        }
    }

    /// The model that a path names.
    pub(crate) fn model(&self, scope: usize, path: &[String]) -> Option<usize> {
        match self.resolve(scope, path) {
            Definition::Model(model) => Some(model),
            _ => None,
        }
    }

    /// A path that leads through code that was not read, such as a macro's, still finds its model
    /// if no other model has that name.
    fn only_model_named(&self, name: &str) -> Option<usize> {
        if BUILDER_TYPES.contains(&name) {
            return None;
        }
        match self.named_models.get(name)?.as_slice() {
            [only] => Some(*only),
            _ => None,
        }
    }

    /// One of the program's modules may have a function by an import that was not read, such as a macro's.
    fn only_function_named(&self, name: &str) -> Option<Definition> {
        let mut free =
            self.bodies_named(name).iter().filter(|body| self.bodies[**body].owner.ty.is_none());
        let only = free.next().filter(|_| free.next().is_none())?;
        Some(Definition::Body(*only))
    }

    /// The models that are stored as this kind.
    pub(crate) fn models_of_kind(&self, kind: &str) -> Vec<usize> {
        let all = self.models.iter().enumerate();
        all.filter(|(_, (model, _))| model.kind == kind).map(|(id, _)| id).collect()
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
            found =
                self.member(module, name, visiting).or_else(|| self.only_function_named(name))?;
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
                let resolved = definitions.iter().map(|definition| match definition {
                    Definition::Alias(path) => {
                        self.resolve_path(scope, path, visiting).unwrap_or_else(|| foreign(path))
                    }
                    direct => direct.clone(),
                });
                // A function may share its name with a module. Prefer the module, because a path
                // can continue through it.
                resolved.min_by_key(|definition| match definition {
                    Definition::Foreign(_) => 2,
                    Definition::Body(_) => 1,
                    _ => 0,
                })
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

fn foreign(path: &[String]) -> Definition {
    Definition::Foreign(path.last().cloned().unwrap_or_default())
}
