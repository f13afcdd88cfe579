//! What a path means: through modules, imports, globs and type aliases.

use super::{Definition, Program};

/// The lookups under way, so that globs and aliases that go round in a circle come to an end.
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
                let mut named =
                    (0..self.models.len()).filter(|at| self.models[*at].0.ident == name);
                named.next().filter(|_| named.next().is_none())
            }
        }
    }

    /// The models that are stored as this kind.
    pub(crate) fn models_of_kind(&self, kind: &str) -> Vec<usize> {
        let all = self.models.iter().enumerate();
        all.filter(|(_, (model, _))| model.kind == kind).map(|(id, _)| id).collect()
    }

    /// The last name of a path, or the name in kinstore of what it stands for.
    pub(crate) fn original_name<'a>(&self, scope: usize, path: &'a [String]) -> Option<&'a str> {
        let name = path.last()?;
        let original = self.renamed.get(name).filter(|_| self.resolve(scope, path).is_none());
        Some(original.copied().unwrap_or(name))
    }

    fn resolve_path(
        &self,
        scope: usize,
        path: &[String],
        visiting: &mut Visiting,
    ) -> Option<Definition> {
        let (first, rest) = path.split_first()?;
        let outward = || std::iter::successors(Some(scope), |at| self.scopes[*at].parent);
        let start = match first.as_str() {
            "crate" => Definition::Module(outward().last()?),
            "self" => Definition::Module(self.module_of(scope)),
            "super" => self.member(self.module_of(scope), first, visiting)?,
            _ => {
                let module = self.module_of(scope);
                let visible = outward().take_while(|at| *at != module).chain([module]);
                let local = visible.into_iter().find_map(|at| self.member(at, first, visiting));
                local.or_else(|| self.libraries.get(first).copied().map(Definition::Module))?
            }
        };
        rest.iter().try_fold(start, |outer, name| match outer {
            Definition::Module(module) => self.member(module, name, visiting),
            _ => None,
        })
    }

    fn module_of(&self, scope: usize) -> usize {
        let mut outward = std::iter::successors(Some(scope), |at| self.scopes[*at].parent);
        outward.find(|at| self.scopes[*at].is_module).unwrap_or(scope)
    }

    fn member(&self, scope: usize, name: &str, visiting: &mut Visiting) -> Option<Definition> {
        let inside = &self.scopes[scope];
        if name == "super" {
            return inside.parent.map(|parent| Definition::Module(self.module_of(parent)));
        }
        let definitions = inside.names.get(name);
        // Most names are other crates', and no search through the globs would find them.
        if (definitions.is_none() && (inside.globs.is_empty() || !self.defined.contains(name)))
            || visiting.iter().any(|it| it.0 == scope && it.1 == name)
        {
            return None;
        }
        // It stays among those visited if it fails, so that no lookup is tried twice.
        visiting.push((scope, name.to_owned()));
        let found = match definitions {
            Some(definitions) => {
                let resolved = definitions.iter().filter_map(|definition| match definition {
                    Definition::Alias(path) => self.resolve_path(scope, path, visiting),
                    direct => Some(direct.clone()),
                });
                // A function may share its name with a module, which is the one that a path goes on through.
                resolved.min_by_key(|definition| matches!(definition, Definition::Body(_)))
            }
            None => inside.globs.iter().find_map(|glob| {
                match self.resolve_path(scope, glob, visiting)? {
                    Definition::Module(module) => self.member(module, name, visiting),
                    _ => None,
                }
            }),
        };
        if found.is_some() {
            visiting.retain(|it| it.0 != scope || it.1 != name);
        }
        found
    }
}
