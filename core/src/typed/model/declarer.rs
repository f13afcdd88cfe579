//! From a model's fields to its [`Schema`].

use std::any::TypeId;
use std::sync::OnceLock;

use super::{AsIs, Codec, Contents, Fields, Model, Stamps, TimeField};
use crate::catalogue::{Declaration, Form, Nesting, ParentRule, Schema};
use crate::values::{Literal, Type};

impl Schema {
    /// The schema of `M`, as yet with only its properties.
    pub fn new<M: Model>() -> Self {
        let mut declared = Declarer::default();
        M::declare(&mut declared);
        let (type_name, properties) = (std::any::type_name::<M>(), declared.properties);
        Self {
            kind: M::KIND,
            type_name,
            properties,
            recursions: declared.recursions,
            indexes: Vec::new(),
            uniques: Vec::new(),
            expires: None,
            parent_rule: ParentRule::default(),
            recompute: |record, out| {
                Contents::write(
                    &mut <M as Contents>::read(record)?,
                    &mut Stamps::recomputing(),
                    out,
                )
            },
            fingerprint: OnceLock::new(),
        }
    }

    /// Names the property, of type `T`, that says when an entity expires.
    #[must_use]
    pub fn expires<T: TimeField>(self, name: &'static str) -> Self {
        Self { expires: Some(name), ..self }
    }
}

/// Makes a derived model known to `manifest!()`.
#[derive(Debug)]
pub struct Registration(pub fn() -> &'static Schema);

inventory::collect!(Registration);

/// Collects the declarations of a model's properties.
#[derive(Debug, Default)]
pub struct Declarer {
    properties: Vec<(String, Declaration)>,
    recursions: Vec<(String, String)>,
    /// The nested types being declared, each with the place of its property.
    outer: Vec<(TypeId, usize)>,
}

impl Declarer {
    /// Declares a field, which only these `variants` of an enum have, or all if none is given.
    pub fn field<C: Codec>(
        &mut self,
        name: &str,
        indexed: bool,
        computed: bool,
        variants: &[&str],
        default: Option<fn() -> C::Field>,
    ) {
        let own = C::declaration();
        let given = default.and_then(|default| Literal::new(|out| C::encode(&default(), out)).ok());
        let default = given.or(own.default);
        let variants = variants.iter().map(|name| (*name).to_owned()).collect();
        let read_as =
            if own.ty == Type::Entity { String::new() } else { element_name::<C::Field>() };
        let (mut name, mut declared) =
            (name.to_owned(), Declaration { indexed, default, variants, computed, read_as, ..own });
        if let Some((_, outer)) = self.outer.last() {
            let (outer_name, outer) = &self.properties[*outer];
            let top = || Nesting {
                top: outer_name.clone(),
                top_default: outer.default.clone(),
                is_in_list: false,
            };
            let nesting = outer.nesting.clone().unwrap_or_else(top);
            declared.nesting = Some(Nesting {
                is_in_list: nesting.is_in_list || outer.form == Form::List,
                ..nesting
            });
            declared.indexed &= outer.indexed;
            declared.computed |= outer.computed;
            declared.variants.clone_from(&outer.variants);
            name = format!("{outer_name}.{name}");
        }
        self.properties.push((name, declared));
        C::declare_inner(self);
    }

    /// Declares the property that names an enum's variant.
    pub fn class(&mut self, name: &str, variants: &[&str]) {
        self.field::<AsIs<String>>(name, true, false, &[], None);
        if let Some((_, declared)) = self.properties.last_mut() {
            *declared = declared.clone().one_of(variants);
        }
    }

    /// Declares the fields of the last property's type. One that holds itself is declared once, so
    /// what it holds of itself is stored but cannot be queried.
    pub fn nested<T: Fields>(&mut self) {
        let (last, name) = (self.properties.len() - 1, |at: usize| self.properties[at].0.clone());
        if let Some((_, outer)) = self.outer.iter().find(|(outer, _)| *outer == TypeId::of::<T>()) {
            self.recursions.push((name(last), name(*outer)));
        } else {
            self.outer.push((TypeId::of::<T>(), last));
            T::declare(self);
            self.outer.pop();
        }
    }
}

/// The name of what a field holds, without paths and containers: `Key Book` for an
/// `Option<Key<models::Book>>`. Nothing rests on it but when the entities are read to check them.
fn element_name<T>() -> String {
    let paths = std::any::type_name::<T>().split(['<', '>', ',', ' ']);
    let names = paths
        .filter_map(|path| path.rsplit("::").next())
        .filter(|it| !matches!(*it, "" | "Option" | "Vec"));
    names.collect::<Vec<_>>().join(" ")
}
