//! One field, and the rules among its own attributes.

use darling::FromAttributes;
use darling::error::Accumulator;
use darling::util::Callable;
use syn::{Expr, Ident, Type};

use crate::attributes::OnField;
use crate::{at, constant, stored_name};

/// A field, which is stored as a property.
#[derive(Clone)]
pub struct Field {
    /// The name of the field.
    pub ident: Ident,
    /// The name of its constant: `AUTHOR` for `author`.
    pub constant: Ident,
    /// The stored name of the property.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Whether queries can use it.
    pub indexed: bool,
    /// Whether it is stored as JSON.
    pub is_serde: bool,
    /// Whether its entity expires at the time that it holds.
    pub expires: bool,
    /// When it is given the time of a write, if ever.
    pub stamp: Option<Stamp>,
    /// What it is read as where it is not stored.
    pub default: Option<Expr>,
    /// The function that gives its value before each write.
    pub computed: Option<Callable>,
    /// The function that may refuse its value.
    pub validate: Option<Callable>,
    pub(crate) is_unique: bool,
}

/// When a field is given the time of a write.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    /// `auto_now_add`
    OnCreate,
    /// `auto_now`
    OnEveryWrite,
}

impl Field {
    /// There is none for a field that is skipped.
    pub(crate) fn parse(
        ident: &Ident,
        declared: &syn::Field,
        errors: &mut Accumulator,
    ) -> Option<Self> {
        let on = errors.handle(OnField::from_attributes(&declared.attrs)).unwrap_or_default();
        errors.extend(conflicts(&on).into_iter().map(|message| at(ident, message)));
        let on_create = on.auto_now_add.is_present().then_some(Stamp::OnCreate);
        (!on.skip.is_present()).then(|| Self {
            ident: ident.clone(),
            constant: constant(ident),
            name: errors.handle(stored_name(on.rename.as_ref(), ident)).unwrap_or_default(),
            ty: declared.ty.clone(),
            indexed: on.indexed.map_or(!on.serde.is_present(), |indexed| *indexed),
            is_serde: on.serde.is_present(),
            expires: on.expires.is_present(),
            stamp: on_create.or(on.auto_now.is_present().then_some(Stamp::OnEveryWrite)),
            default: on.default.map(|default| default.0),
            computed: on.computed,
            validate: on.validate,
            is_unique: on.unique.is_present(),
        })
    }
}

fn conflicts(on: &OnField) -> Vec<&'static str> {
    let indexed = on.indexed.as_deref().copied();
    let sources = [on.auto_now_add.is_present(), on.auto_now.is_present(), on.computed.is_some()];
    let needs_plain_value =
        on.unique.is_present() || on.expires.is_present() || sources[0] || sources[1];
    let says_more = needs_plain_value || sources[2] || indexed.is_some() || on.serde.is_present();
    let says_more =
        says_more || on.rename.is_some() || on.default.is_some() || on.validate.is_some();
    let rules = [
        (
            sources.into_iter().filter(|is_set| *is_set).count() > 1,
            "choose one: `auto_now_add` is set once, `auto_now` on every write, and `computed` by a function",
        ),
        (
            on.skip.is_present() && says_more,
            "a `skip` field is not stored, so it takes no other attribute",
        ),
        (
            on.serde.is_present() && (needs_plain_value || indexed == Some(true)),
            "a `serde` field is stored as opaque JSON, so it cannot be indexed, unique or a time",
        ),
        (
            on.expires.is_present() && indexed == Some(false),
            "`expires` needs its index, to sweep by",
        ),
        (
            on.expires.is_present() && on.default.is_some(),
            "only a stored time expires an entity, so this takes no `default`; use an `Option<Timestamp>`",
        ),
    ];
    rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, message)| message).collect()
}
