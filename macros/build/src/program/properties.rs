//! Which properties a model has, with those of its nested structs under their dotted names.

use kinstore_syntax::{CLASS, Field};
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
        self.add_properties(&mut vec![model], "", true, asked, &mut properties);
        check(
            &properties.iter().map(|(name, indexed)| (name.as_str(), *indexed)).collect::<Vec<_>>(),
        )
    }

    /// `outer` ends with the struct whose fields these are.
    fn add_properties(
        &self,
        outer: &mut Vec<usize>,
        prefix: &str,
        indexed: bool,
        asked: &[&str],
        all: &mut Vec<(String, bool)>,
    ) {
        let Some((model, scope)) = outer.last().map(|at| &self.models[*at]) else { return };
        all.extend(
            model.variants.iter().any(|it| it.names.is_some()).then(|| (CLASS.to_owned(), true)),
        );
        for field @ Field { name, ty, .. } in &model.fields {
            let (prefix, indexed) = (format!("{prefix}{name}."), indexed && field.indexed);
            all.push((prefix[..prefix.len() - 1].to_owned(), indexed));
            let path = type_path(innermost(ty)).unwrap_or_default();
            let is_plain = path
                .last()
                .is_some_and(|it| PLAIN.contains(&&**it) || it.starts_with(char::is_lowercase));
            match self.model(*scope, &path) {
                _ if is_plain => {}
                Some(nested) if outer.contains(&nested) => {}
                Some(nested) => {
                    outer.push(nested);
                    self.add_properties(outer, &prefix, indexed, asked, all);
                    outer.pop();
                }
                None => all.extend(
                    asked
                        .iter()
                        .filter(|it| it.starts_with(&prefix))
                        .map(|it| ((*it).to_owned(), indexed)),
                ),
            }
        }
    }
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
