//! Which properties a model has, with those of its nested structs under their dotted names.

use kinstore_core::__private::{FlatProperty, Flattener, words_of};
use kinstore_core::plan::Spec;
use kinstore_syntax::CLASS;
use syn::{GenericArgument, PathArguments, Type};

use super::{Program, type_path};

/// Types that certainly have nothing nested in them, beside the primitives.
const PLAIN: [&str; 5] = ["String", "Timestamp", "Key", "AnyKey", "GeoPoint"];

impl Program {
    /// Calls `check` with each property's name and whether it is indexed. A name among `asked` is
    /// given the benefit of the doubt if it is inside a type whose fields were not read.
    pub(crate) fn with_properties<T>(
        &self,
        model: usize,
        asked: &[&str],
        check: impl FnOnce(&[(&str, bool)]) -> T,
    ) -> T {
        let mut properties = Vec::new();
        self.add_properties(model, &mut Flattener::default(), asked, &mut properties);
        let names: Vec<_> =
            properties.iter().map(|property| (property.name.as_str(), property.indexed)).collect();
        check(&names)
    }

    /// The query, knowing which of the properties that it tests have no index in some model of its
    /// kind.
    pub(crate) fn with_unindexed_noted(&self, mut spec: Spec) -> Spec {
        let models = self.models_of_kind(spec.kind.as_deref().unwrap_or_default());
        spec.note_unindexed(|name| {
            let has_no_index = |properties: &[(&str, bool)]| properties.contains(&(name, false));
            models.iter().any(|model| self.with_properties(*model, &[], has_no_index))
        });
        spec
    }

    /// Adds the properties of a model, or of a struct that is nested in one.
    fn add_properties(
        &self,
        model: usize,
        flattener: &mut Flattener<usize>,
        asked: &[&str],
        all: &mut Vec<FlatProperty>,
    ) {
        let (model, scope) = &self.models[model];
        if model.is_enum() {
            all.push(flattener.property(CLASS, true));
        }
        for field in &model.fields {
            let property = flattener.property(&field.name, field.indexed);
            all.push(property.clone());
            if field.is_searched {
                all.push(flattener.property(&words_of(&field.name), true));
            }
            let path = type_path(innermost(&field.ty)).unwrap_or_default();
            if path.last().is_some_and(|name| is_plain(name)) {
                continue;
            }
            let Some(nested) = self.model(*scope, &path) else {
                let prefix = format!("{}.", property.name);
                for name in asked.iter().filter(|name| name.starts_with(&prefix)) {
                    all.push(FlatProperty { name: (*name).to_owned(), indexed: property.indexed });
                }
                continue;
            };
            if flattener.enter(nested, property).is_ok() {
                self.add_properties(nested, flattener, asked, all);
                flattener.leave();
            }
        }
    }
}

fn is_plain(type_name: &str) -> bool {
    PLAIN.contains(&type_name) || type_name.starts_with(char::is_lowercase)
}

/// The `T` of an `Option<T>` or a `Vec<T>`.
fn innermost(ty: &Type) -> &Type {
    if let Type::Path(path) = ty
        && let Some(last) =
            path.path.segments.last().filter(|last| last.ident == "Option" || last.ident == "Vec")
        && let PathArguments::AngleBracketed(arguments) = &last.arguments
        && let Some(GenericArgument::Type(inner)) = arguments.args.first()
    {
        return inner;
    }
    ty
}
