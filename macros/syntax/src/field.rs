//! One field, and the rules among its own attributes.

use darling::error::Accumulator;
use darling::util::Callable;
use syn::{Expr, Ident, Path, Type, Visibility};

use crate::attributes::{OnDelete, OnField};
use crate::{at, constant, habits, stored_name};

/// A field, which is stored as a property.
#[derive(Clone)]
pub struct Field {
    /// The name of the field.
    pub ident: Ident,
    /// Its visibility.
    pub vis: Visibility,
    /// The name of its constant: `AUTHOR` for `author`.
    pub constant: Ident,
    /// The stored name of the property.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Whether queries can use it.
    pub indexed: bool,
    /// Whether its words are indexed, for `matches`.
    pub is_searched: bool,
    /// Whether it is stored as JSON.
    pub is_serde: bool,
    /// The adapter that it is stored through.
    pub adapter: Option<Path>,
    /// Whether its entity expires at the time that it holds.
    pub expires: bool,
    /// What a delete of the entity that it refers to does, if it is a reference.
    pub on_delete: Option<OnDelete>,
    /// When it is given the time of a write, if ever.
    pub auto_now: Option<AutoNow>,
    /// The value that it is read as from an entity that lacks the property.
    pub default: Option<Expr>,
    /// The function that gives its value before each write.
    pub computed: Option<Callable>,
    /// The function that may refuse its value.
    pub validate: Option<Callable>,
    pub(crate) is_unique: bool,
}

/// When a field is given the time of a write.
#[derive(Clone, Copy, Debug)]
pub enum AutoNow {
    /// `auto_now_add`
    OnCreate,
    /// `auto_now`
    OnEveryWrite,
}

impl Field {
    /// Reads a field and its attributes. Returns `None` for a `skip` field.
    pub(crate) fn parse(
        ident: &Ident,
        declared: &syn::Field,
        errors: &mut Accumulator,
    ) -> Option<Self> {
        let on: OnField = habits::read_on_field(&declared.attrs, errors);
        for message in conflicts(&on) {
            errors.push(at(ident, message));
        }
        if on.skip.is_present() {
            return None;
        }
        let auto_now = if on.auto_now_add.is_present() {
            Some(AutoNow::OnCreate)
        } else if on.auto_now.is_present() {
            Some(AutoNow::OnEveryWrite)
        } else {
            None
        };
        Some(Self {
            ident: ident.clone(),
            vis: declared.vis.clone(),
            constant: constant(ident),
            name: errors.handle(stored_name(on.rename.as_ref(), ident)).unwrap_or_default(),
            ty: declared.ty.clone(),
            indexed: on.indexed.map_or(!on.serde.is_present(), |indexed| *indexed),
            is_searched: on.search.is_present(),
            is_serde: on.serde.is_present(),
            adapter: on.with,
            on_delete: on.on_delete,
            expires: on.expires.is_present(),
            auto_now,
            default: on.default.map(|default| default.0),
            computed: on.computed,
            validate: on.validate,
            is_unique: on.unique.is_present(),
        })
    }
}

/// A message for each combination of attributes that makes no sense.
fn conflicts(on: &OnField) -> Vec<&'static str> {
    let indexed = on.indexed.as_deref().copied();
    let is_auto_now = on.auto_now_add.is_present() || on.auto_now.is_present();
    let needs_plain_value = on.unique.is_present() || on.expires.is_present() || is_auto_now;
    let has_storage_attribute = needs_plain_value
        || indexed.is_some()
        || on.search.is_present()
        || on.computed.is_some()
        || on.serde.is_present()
        || on.on_delete.is_some()
        || on.with.is_some()
        || on.rename.is_some()
        || on.default.is_some()
        || on.validate.is_some();
    let value_sources =
        [on.auto_now_add.is_present(), on.auto_now.is_present(), on.computed.is_some()];

    let mut messages = Vec::new();
    if value_sources.into_iter().filter(|is_set| *is_set).count() > 1 {
        messages.push(
            "choose one: `auto_now_add` is set once, `auto_now` on every write, and `computed` by a function",
        );
    }
    if on.skip.is_present() && has_storage_attribute {
        messages.push("a `skip` field is not stored, so it takes no other attribute");
    }
    if on.serde.is_present() && (needs_plain_value || indexed == Some(true)) {
        messages.push(
            "a `serde` field is stored as opaque JSON, so it cannot be indexed, unique or a time",
        );
    }
    if on.serde.is_present() && on.search.is_present() {
        messages.push("a `serde` field is stored as opaque JSON, so it cannot be searched");
    }
    if on.with.is_some() && (on.serde.is_present() || is_auto_now) {
        messages.push("`with` says how the field is stored, so it goes with neither `serde` nor an automatic time");
    }
    if on.on_delete.is_some() && (indexed == Some(false) || on.serde.is_present()) {
        messages.push("`on_delete` needs the field's index, to find what refers to an entity");
    }
    if on.on_delete.is_some() && on.default.is_some() {
        messages.push("a reference takes no `default`, which could be deleted; use an `Option`");
    }
    if on.on_delete == Some(OnDelete::SetNone) && on.computed.is_some() {
        messages.push("`set_none` cannot clear a `computed` field");
    }
    if on.expires.is_present() && indexed == Some(false) {
        messages.push("`expires` needs its index, to sweep by");
    }
    if on.expires.is_present() && on.default.is_some() {
        messages.push(
            "only a stored time expires an entity, so this takes no `default`; use an `Option<Timestamp>`",
        );
    }
    messages
}
