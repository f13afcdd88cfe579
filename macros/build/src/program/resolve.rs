//! What a path means: through modules, imports, globs and type aliases.

use super::{BUILDER_TYPES, Definition, Program, name_of};

/// The lookups that have been made for one path. One that is under way has found nothing yet, which
/// stops cycles of globs and aliases.
type Lookups = Vec<Lookup>;

struct Lookup {
    scope: usize,
    name: String,
    found: Vec<Definition>,
}

impl Program {
    /// What a path names. If that may be either of two types, the type is not known.
    pub(crate) fn resolve(&self, scope: usize, path: &[String]) -> Definition {
        self.one_of(self.resolve_all(scope, path))
    }

    /// Everything that a path may name, which is at least one thing. There may be several because
    /// `#[cfg]`, visibility and the blocks inside a function are all ignored.
    pub(crate) fn resolve_all(&self, scope: usize, path: &[String]) -> Vec<Definition> {
        let mut found = self.resolve_path(scope, path, &mut Lookups::new());
        if found.len() > 1 && !found.iter().all(is_foreign) {
            found.retain(|definition| !is_foreign(definition));
        }
        if found.is_empty() {
            found.push(foreign(path));
        }
        for definition in &mut found {
            if let Definition::Foreign(name) = definition
                && let Some(model) = self.only_model_named(name)
            {
                *definition = Definition::Model(model);
            }
        }
        found
    }

    /// The one definition that stands for all that a path may name.
    fn one_of(&self, mut found: Vec<Definition>) -> Definition {
        // A function may share its name with a type or a module.
        found.sort_by_key(|definition| matches!(definition, Definition::Body(_)));
        let kind = |model: &usize| &self.models[*model].0.kind;
        let is_rival = |other: &Definition| match (&found[0], other) {
            (Definition::Model(first), Definition::Model(other)) => kind(first) != kind(other),
            (
                Definition::Model(_) | Definition::Type(_),
                Definition::Model(_) | Definition::Type(_),
            ) => true,
            _ => false,
        };
        if found[1..].iter().any(is_rival) { Definition::Generic } else { found.swap_remove(0) }
    }

    /// The model that a path names.
    pub(crate) fn model(&self, scope: usize, path: &[String]) -> Option<usize> {
        self.resolve_all(scope, path).into_iter().find_map(|definition| match definition {
            Definition::Model(model) => Some(model),
            _ => None,
        })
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

    /// One of the program's modules may have a function by an import that was not read, such as a
    /// macro's.
    fn only_function_named(&self, name: &str) -> Option<Definition> {
        let mut free =
            self.bodies_named(name).iter().filter(|body| self.bodies[**body].owner.ty.is_none());
        match (free.next(), free.next()) {
            (Some(only), None) => Some(Definition::Body(*only)),
            _ => None,
        }
    }

    /// A model, and any others of its name, scope and kind, among which `#[cfg]` or `#[cfg_attr]`
    /// chooses.
    pub(crate) fn twins_of(&self, model: usize) -> impl Iterator<Item = usize> {
        let place = |id: usize| (self.models[id].1, &self.models[id].0.kind);
        let named = self.named_models.get(&name_of(&self.models[model].0.ident));
        named.into_iter().flatten().copied().filter(move |other| place(*other) == place(model))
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
        lookups: &mut Lookups,
    ) -> Vec<Definition> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let mut found = match first.as_str() {
            "crate" => vec![Definition::Module(self.outward_from(scope).last().unwrap_or(scope))],
            "self" => vec![Definition::Module(self.module_of(scope))],
            "super" => self.member(self.module_of(scope), first, lookups),
            _ => self.visible_name(scope, first, lookups),
        };
        for name in rest {
            let modules = modules_among(&found);
            found.clear();
            for module in &modules {
                self.merge(&mut found, self.member(*module, name, lookups));
            }
            if found.is_empty() && !modules.is_empty() {
                found.extend(self.only_function_named(name));
            }
        }
        found
    }

    /// Looks for a name in the scopes out to the nearest module, and then among the libraries.
    fn visible_name(&self, scope: usize, name: &str, lookups: &mut Lookups) -> Vec<Definition> {
        let mut found = Vec::new();
        for outer in self.outward_from(scope) {
            let here = self.member(outer, name, lookups);
            let is_final = !here.is_empty() && !self.scopes[outer].optional_names.contains(name);
            self.merge(&mut found, here);
            if is_final {
                return found;
            }
            if self.scopes[outer].is_module {
                break;
            }
        }
        if found.is_empty() {
            found.extend(self.libraries.get(name).copied().map(Definition::Module));
        }
        found
    }

    fn module_of(&self, scope: usize) -> usize {
        self.outward_from(scope).find(|outer| self.scopes[*outer].is_module).unwrap_or(scope)
    }

    /// What a name stands for in one scope, by the definitions there or else through glob imports.
    fn member(&self, scope: usize, name: &str, lookups: &mut Lookups) -> Vec<Definition> {
        let inside = &self.scopes[scope];
        if name == "super" {
            let parent = inside.parent.map(|parent| Definition::Module(self.module_of(parent)));
            return parent.into_iter().collect();
        }
        let definitions = inside.names.get(name);
        // Most names belong to other crates, and searching the globs for those would be wasted.
        let may_be_in_glob = !inside.globs.is_empty() && self.defined.contains_key(name);
        if definitions.is_none() && !may_be_in_glob {
            return Vec::new();
        }
        if let Some(earlier) = lookups.iter().find(|it| it.scope == scope && it.name == name) {
            return earlier.found.clone();
        }
        let position = lookups.len();
        lookups.push(Lookup { scope, name: name.to_owned(), found: Vec::new() });
        let mut found =
            self.without_aliases(scope, definitions.map_or(&[], Vec::as_slice), lookups);
        if definitions.is_none() || inside.optional_names.contains(name) {
            self.merge(&mut found, self.through_globs(scope, name, lookups));
        }
        lookups[position].found.clone_from(&found);
        found
    }

    fn without_aliases(
        &self,
        scope: usize,
        definitions: &[Definition],
        lookups: &mut Lookups,
    ) -> Vec<Definition> {
        let mut found = Vec::new();
        for definition in definitions {
            let mut targets = Vec::new();
            if let Definition::Alias(path) = definition {
                targets = self.resolve_path(scope, path, lookups);
                if targets.is_empty() {
                    targets.push(foreign(path));
                }
            } else {
                targets.push(definition.clone());
            }
            self.merge(&mut found, targets);
        }
        found
    }

    fn through_globs(&self, scope: usize, name: &str, lookups: &mut Lookups) -> Vec<Definition> {
        let has_one_meaning = self.defined.get(name).is_none_or(|count| *count <= 1);
        let mut found = Vec::new();
        for glob in &self.scopes[scope].globs {
            for module in modules_among(&self.resolve_path(scope, glob, lookups)) {
                self.merge(&mut found, self.member(module, name, lookups));
            }
            if has_one_meaning && !found.is_empty() {
                break;
            }
        }
        found
    }

    /// Adds the definitions that are new. Two types of one name in one scope count as one, because
    /// no `impl` says which of them it is for. So do two such models of one kind.
    fn merge(&self, found: &mut Vec<Definition>, more: Vec<Definition>) {
        let place = |id: &usize| (self.types[*id].scope, &self.types[*id].name);
        for definition in more {
            let is_same = |earlier: &Definition| match (earlier, &definition) {
                (Definition::Type(earlier), Definition::Type(new)) => place(earlier) == place(new),
                (Definition::Model(earlier), Definition::Model(new)) => {
                    self.twins_of(*earlier).any(|twin| twin == *new)
                }
                _ => *earlier == definition,
            };
            if !found.iter().any(is_same) {
                found.push(definition);
            }
        }
    }
}

fn modules_among(definitions: &[Definition]) -> Vec<usize> {
    let mut modules = Vec::new();
    for definition in definitions {
        if let Definition::Module(module) = definition {
            modules.push(*module);
        }
    }
    modules
}

fn is_foreign(definition: &Definition) -> bool {
    matches!(definition, Definition::Foreign(_))
}

fn foreign(path: &[String]) -> Definition {
    Definition::Foreign(path.last().cloned().unwrap_or_default())
}
