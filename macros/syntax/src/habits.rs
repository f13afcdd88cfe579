//! Attributes that SQL's mappers have, each with what does that job here.

use darling::error::Accumulator;
use darling::{Error, FromAttributes};
use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token};

use crate::at;

/// Some spellings of an attribute, and the message for them.
type Habit = (&'static [&'static str], &'static str);

const ANYWHERE: [Habit; 7] = [
    (
        &["id", "key", "pk", "primary", "primary_key", "auto", "auto_increment", "autoincrement"],
        "the id is no field: it is in the entity's key. Remove the field, and read `entity.key().id()`. \
         `insert` draws an id, and `insert_at(&Model::key(id), ..)` takes yours",
    ),
    (&["table", "table_name"], "a table is a kind: put `#[model(kind = \"Name\")]` on the type"),
    (
        &["column", "column_name"],
        "a column is a property: name it with `#[model(rename = \"name\")]`",
    ),
    (
        &["foreign_key", "references", "belongs_to", "has_one"],
        "a foreign key is a field of type `Key<Other>` with `#[model(on_delete = cascade)]`, `restrict` or `set_none`",
    ),
    (
        &["has_many", "many_to_many", "relation"],
        "give the other model a `Key<..>` of this one, or a list of them, and filter by that",
    ),
    (&["nullable", "null", "not_null"], "a field can be null exactly if it is an `Option`"),
    (
        &["created_at", "updated_at", "timestamps"],
        "put `auto_now_add` or `auto_now` on a `Timestamp` field",
    ),
];

const ON_A_FIELD: Habit = (
    &["index"],
    "each field is indexed unless it has `indexed = false`, and the build adds the composite indexes that queries need",
);

/// Reads the attributes of a type.
pub(crate) fn read<T: FromAttributes + Default>(
    attributes: &[Attribute],
    errors: &mut Accumulator,
) -> T {
    read_or_advise(&ANYWHERE, attributes, errors)
}

/// Reads the attributes of a field.
pub(crate) fn read_on_field<T: FromAttributes + Default>(
    attributes: &[Attribute],
    errors: &mut Accumulator,
) -> T {
    read_or_advise(&[&ANYWHERE[..], &[ON_A_FIELD]].concat(), attributes, errors)
}

/// Reads the attributes, unless some are habits. The errors then have only the advice for those.
fn read_or_advise<T: FromAttributes + Default>(
    habits: &[Habit],
    attributes: &[Attribute],
    errors: &mut Accumulator,
) -> T {
    let advice: Vec<_> = items(attributes).filter_map(|item| advise(habits, &item)).collect();
    if advice.is_empty() {
        return errors.handle(T::from_attributes(attributes)).unwrap_or_default();
    }
    errors.extend(advice);
    T::default()
}

/// What is inside each `#[model(..)]`.
fn items(attributes: &[Attribute]) -> impl Iterator<Item = Meta> {
    let own = attributes.iter().filter(|attribute| attribute.path().is_ident("model"));
    let lists = own
        .filter_map(|it| it.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok());
    lists.flatten()
}

fn advise(habits: &[Habit], item: &Meta) -> Option<Error> {
    let path = item.path();
    let (_, message) =
        habits.iter().find(|(names, _)| names.iter().any(|name| path.is_ident(name)))?;
    Some(at(path, message))
}
