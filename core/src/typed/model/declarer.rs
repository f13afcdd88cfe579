//! From a model's fields to its [`Schema`].

use std::any::TypeId;
use std::sync::OnceLock;

use super::{
    AsIs, Codec, Contents, Fields, IntegerField, Model, TextField, TimeField, WriteContext,
};
use crate::catalogue::{Declaration, Form, Nesting, ParentRule, Schema};
use crate::planning::{FlatProperty, Flattener};
use crate::values::{Literal, Type, tokenizer_version, words_of};

impl Schema {
    /// The schema of `M`, as yet with only its properties.
    pub fn new<M: Model>() -> Self {
        let mut declared = Declarer::default();
        M::declare(&mut declared);

        Self {
            kind: M::KIND,
            type_name: std::any::type_name::<M>(),
            properties: declared.properties,
            recursions: declared.recursions,
            words: declared.words,
            maps: declared.maps,
            indexes: Vec::new(),
            uniques: Vec::new(),
            aggregates: Vec::new(),
            references: Vec::new(),
            expires: None,
            parent_rule: ParentRule::default(),
            recompute: |record, out| {
                let mut model = <M as Contents>::read(record)?;
                Contents::write(&mut model, &mut WriteContext::recomputing(), out)
            },
            fingerprint: OnceLock::new(),
        }
    }

    /// Adds an aggregate that also adds up a property, of type `T`.
    #[must_use]
    pub fn sum_by<T: IntegerField>(
        mut self,
        by: &'static [&'static str],
        sum: &'static str,
    ) -> Self {
        self.aggregates.push((by, Some(sum)));
        self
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
    words: Vec<String>,
    maps: Vec<String>,
    flattener: Flattener<TypeId>,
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
        let property = self.flattener.property(name, indexed);
        let mut declared = C::declaration();
        declared.indexed = property.indexed;
        declared.computed = computed;
        declared.variants = variants.iter().map(|name| (*name).to_owned()).collect();
        if let Some(default) = default
            && let Ok(literal) = Literal::new(|out| C::encode(&default(), out))
        {
            declared.default = Some(literal);
        }
        declared.read_as =
            if declared.ty == Type::Entity { String::new() } else { element_name::<C::Field>() };
        if let Some((holder_name, holder)) = self.holder() {
            declared.nesting = Some(nesting_inside(holder_name, holder));
            declared.computed |= holder.computed;
            declared.variants.clone_from(&holder.variants);
        }
        self.properties.push((property.name, declared));
        C::declare_inner(self);
    }

    /// Has the words of the last field indexed, unless it is inside an unindexed struct.
    pub fn search<T: TextField>(&mut self) {
        if self.flattener.holder().is_none_or(|holder| holder.indexed)
            && let Some((name, declared)) = self.properties.last_mut()
        {
            declared.search = Some(tokenizer_version());
            self.words.push(words_of(name));
        }
    }

    /// Declares the property that names an enum's variant.
    pub fn class(&mut self, name: &str, variants: &[&str]) {
        self.field::<AsIs<String>>(name, true, false, &[], None);
        if let Some((_, declared)) = self.properties.last_mut() {
            *declared = declared.clone().one_of(variants);
        }
    }

    /// Declares the fields of the last property's type.
    pub fn nested<T: Fields>(&mut self) {
        let Some((name, declared)) = self.properties.last() else { return };
        let holder = FlatProperty { name: name.clone(), indexed: declared.indexed };
        if let Err(outer) = self.flattener.enter(TypeId::of::<T>(), holder) {
            self.recursions.push((name.clone(), outer));
            return;
        }
        T::declare(self);
        self.flattener.leave();
    }

    /// Says that the struct whose fields are being declared is an entry of a map.
    pub(super) fn map_entry(&mut self) {
        self.maps.extend(self.flattener.holder().map(|holder| holder.name.clone()));
    }

    /// The property that holds the struct whose fields are being declared.
    fn holder(&self) -> Option<&(String, Declaration)> {
        let holder = self.flattener.holder()?;
        self.properties.iter().rfind(|(name, _)| *name == holder.name)
    }
}

/// Where the fields are of a struct that this property holds.
fn nesting_inside(name: &str, holder: &Declaration) -> Nesting {
    let top =
        || Nesting { top: name.to_owned(), top_default: holder.default.clone(), is_in_list: false };
    let mut nesting = holder.nesting.clone().unwrap_or_else(top);
    nesting.is_in_list |= holder.form == Form::List;
    nesting
}

/// The name of what a field holds, without paths and containers: `Key Book` for an
/// `Option<Key<models::Book>>`. It only decides whether an open reads the entities to check them.
fn element_name<T>() -> String {
    let paths = std::any::type_name::<T>().split(['<', '>', ',', ' ']);
    let names = paths
        .filter_map(|path| path.rsplit("::").next())
        .filter(|it| !matches!(*it, "" | "Option" | "Vec" | "BTreeSet"));
    names.collect::<Vec<_>>().join(" ")
}
