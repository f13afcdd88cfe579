//! What a store's models declare of a kind, for tools that turn text into values.

use super::handle::Database;
use crate::catalogue::{Declaration, Domain, Form};
use crate::values::{Result, Type};

/// One property that a model has declared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeclaredProperty {
    /// Its stored name, dotted if it is nested.
    pub name: String,
    /// The type of its value, or of each element.
    pub ty: DeclaredType,
    /// Whether it is a list, or is inside a list of structs.
    pub is_list: bool,
    /// Whether a model cannot read an entity without it.
    pub is_required: bool,
    /// Whether it is indexed.
    pub indexed: bool,
}

/// The type of a declared property. Each but `Decimal` is the [`Value`](crate::Value) of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum DeclaredType {
    Bool,
    Integer,
    Float,
    /// A string in the sortable form of a decimal number.
    Decimal,
    Timestamp,
    String,
    Bytes,
    Key,
    GeoPoint,
    Entity,
}

impl Database {
    /// The properties that models have declared of a kind, in the order of their names.
    pub async fn declared_properties(&self, kind: &str) -> Result<Vec<DeclaredProperty>> {
        let catalogue = self.store.latest_catalogue().await?;
        let declarations = catalogue.kinds.get(kind).into_iter().flat_map(|kind| &kind.properties);
        Ok(declarations.filter_map(|(name, declared)| describe(name, declared)).collect())
    }
}

fn describe(name: &str, declared: &Declaration) -> Option<DeclaredProperty> {
    let ty = match declared.ty {
        Type::Bool => DeclaredType::Bool,
        Type::Integer => DeclaredType::Integer,
        Type::Float => DeclaredType::Float,
        Type::String if declared.domain == Some(Domain::Decimal) => DeclaredType::Decimal,
        Type::Timestamp => DeclaredType::Timestamp,
        Type::String => DeclaredType::String,
        Type::Bytes => DeclaredType::Bytes,
        Type::Key => DeclaredType::Key,
        Type::GeoPoint => DeclaredType::GeoPoint,
        Type::Entity => DeclaredType::Entity,
        // No model declares these.
        Type::Null | Type::List => return None,
    };
    let is_in_list = declared.nesting.as_ref().is_some_and(|nesting| nesting.is_in_list);
    Some(DeclaredProperty {
        name: name.to_owned(),
        ty,
        is_list: declared.form == Form::List || is_in_list,
        is_required: declared.is_needed()
            && declared.variants.is_empty()
            && declared.nesting.is_none(),
        indexed: declared.indexed,
    })
}
