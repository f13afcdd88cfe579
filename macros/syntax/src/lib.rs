//! What `#[derive(Model)]` and its attributes say.
//!
//! The derive and the build-time scan both read a model through [`Model::parse`], so they cannot
//! disagree. Every mistake is reported at once, each on the tokens at fault.

mod attributes;
mod check;

use syn::{DeriveInput, Ident, Path, Type, Visibility};

/// A struct that derives `Model`.
#[derive(Clone)]
pub struct Model {
    /// The name of the struct.
    pub ident: Ident,
    /// Its visibility, which its property constants share.
    pub vis: Visibility,
    /// The stored name of the kind.
    pub kind: String,
    /// The model that its entities are under, other than itself.
    pub parent: Option<Path>,
    /// Whether its entities can be under one another.
    pub is_tree: bool,
    /// Its fields, in order.
    pub fields: Vec<Field>,
    /// The indexes that it declares.
    pub indexes: Vec<Index>,
}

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
    /// When it is given the time of a write, if ever.
    pub stamp: Option<Stamp>,
}

/// When a field is given the time of a write.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    /// `auto_now_add`
    OnCreate,
    /// `auto_now`
    OnEveryWrite,
}

/// An `index(..)` attribute.
#[derive(Clone, Debug)]
pub struct Index {
    /// Whether it starts with `ancestor`.
    pub ancestor: bool,
    /// Each column's stored name, and whether it is descending.
    pub columns: Vec<(String, bool)>,
}

impl Model {
    /// The stored name of each property, and whether it is indexed.
    pub fn names(&self) -> Vec<(&str, bool)> {
        self.fields.iter().map(|field| (field.name.as_str(), field.indexed)).collect()
    }

    /// Reads a struct and its `#[model(..)]` attributes.
    pub fn parse(input: &DeriveInput) -> syn::Result<Self> {
        Ok(check::model(input)?)
    }
}
