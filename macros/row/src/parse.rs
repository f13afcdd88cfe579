//! Reads a struct's `#[row]` attributes, and reports all their mistakes together.

use darling::{
    Error, FromDeriveInput, FromField, FromMeta, Result, error::Accumulator, util::Flag,
};
use syn::{Data, DeriveInput, Fields, Ident, LitStr, Path, Type, ext::IdentExt};

/// A struct that is known to map onto a row.
pub(crate) struct Mapping<'a> {
    pub(crate) input: &'a DeriveInput,
    /// The path of the client crate.
    pub(crate) client: Path,
    pub(crate) fields: Vec<Field<'a>>,
}

pub(crate) struct Field<'a> {
    pub(crate) ident: &'a Ident,
    pub(crate) ty: &'a Type,
    pub(crate) role: Role,
}

#[derive(PartialEq)]
pub(crate) enum Role {
    PartitionKey,
    RowKey,
    Column { name: String, default: bool },
    Skipped,
}

#[derive(Default, FromDeriveInput)]
#[darling(attributes(row), default)]
struct StructOptions {
    rename_all: Case,
    #[darling(rename = "crate")]
    client: Option<Path>,
}

#[derive(FromField)]
#[darling(attributes(row))]
struct FieldOptions {
    partition_key: Flag,
    row_key: Flag,
    skip: Flag,
    default: Flag,
    rename: Option<LitStr>,
}

#[derive(Clone, Copy, Default)]
enum Case {
    #[default]
    Pascal,
    Camel,
    Snake,
    ScreamingSnake,
}

impl FromMeta for Case {
    fn from_string(name: &str) -> Result<Self> {
        match name {
            "PascalCase" => Ok(Self::Pascal),
            "camelCase" => Ok(Self::Camel),
            "snake_case" => Ok(Self::Snake),
            "SCREAMING_SNAKE_CASE" => Ok(Self::ScreamingSnake),
            _ => Err(Error::custom(
                "expected PascalCase, camelCase, snake_case or SCREAMING_SNAKE_CASE",
            )),
        }
    }
}

impl Case {
    fn apply(self, field: &str) -> String {
        let mut words = field.split('_').filter(|word| !word.is_empty());
        match self {
            Self::Pascal => words.map(capitalize).collect(),
            Self::Camel => {
                let mut name = words.next().unwrap_or_default().to_owned();
                name.extend(words.map(capitalize));
                name
            }
            Self::Snake => field.to_owned(),
            Self::ScreamingSnake => field.to_uppercase(),
        }
    }
}

fn capitalize(word: &str) -> String {
    let mut letters = word.chars();
    match letters.next() {
        Some(first) => first.to_uppercase().chain(letters).collect(),
        None => String::new(),
    }
}

impl<'a> Mapping<'a> {
    pub(crate) fn of(input: &'a DeriveInput) -> Result<Self> {
        let Data::Struct(syn::DataStruct { fields: Fields::Named(named), .. }) = &input.data else {
            let why = "TableRow needs a struct with named fields";
            return Err(Error::custom(why).with_span(&input.ident));
        };
        let mut errors = Error::accumulator();
        let options = errors.handle(StructOptions::from_derive_input(input)).unwrap_or_default();
        let mut fields = Vec::new();
        for field in &named.named {
            let Some(ident) = &field.ident else { continue };
            let role = FieldOptions::from_field(field)
                .and_then(|field_options| field_options.role(ident, options.rename_all));
            if let Some(role) = errors.handle(role) {
                fields.push(Field { ident, ty: &field.ty, role });
            }
        }
        check_distinct(&fields, &mut errors);
        // A field with a faulty attribute may have been meant as a key, so a missing key is only
        // reported when every field was read.
        if fields.len() == named.named.len() {
            check_keys(&input.ident, &fields, &mut errors);
        }
        let client = options.client.unwrap_or_else(|| syn::parse_quote!(::kinstore_azure_tables));
        errors.finish_with(Self { input, client, fields })
    }
}

impl FieldOptions {
    fn role(self, ident: &Ident, case: Case) -> Result<Role> {
        let default = self.default.is_present();
        let has_column_option = default || self.rename.is_some();
        let chosen = [
            self.partition_key.is_present(),
            self.row_key.is_present(),
            self.skip.is_present(),
            has_column_option,
        ];
        if chosen.into_iter().filter(|is_chosen| *is_chosen).count() > 1 {
            let why = "`partition_key`, `row_key` and `skip` each go with no other option";
            return Err(Error::custom(why).with_span(ident));
        }
        if self.partition_key.is_present() {
            return Ok(Role::PartitionKey);
        }
        if self.row_key.is_present() {
            return Ok(Role::RowKey);
        }
        if self.skip.is_present() {
            return Ok(Role::Skipped);
        }
        let name = match &self.rename {
            Some(name) => name.value(),
            None => case.apply(&ident.unraw().to_string()),
        };
        let span = self.rename.as_ref().map_or(ident.span(), LitStr::span);
        check_name(&name).map_err(|why| syn::Error::new(span, why))?;
        Ok(Role::Column { name, default })
    }
}

fn check_name(name: &str) -> std::result::Result<(), String> {
    let why = match name {
        "PartitionKey" => "is reserved; mark the field `#[row(partition_key)]`",
        "RowKey" => "is reserved; mark the field `#[row(row_key)]`",
        "Timestamp" => "is the service's own; read it with `stored.row().timestamp()`",
        _ if name.encode_utf16().count() > 255 => "is longer than 255 UTF-16 units",
        _ if is_identifier(name) => return Ok(()),
        _ => "must be letters, digits and underscores, not starting with a digit",
    };
    Err(format!("the column name `{name}` {why}"))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c == '_' || c.is_alphabetic())
        && name.chars().all(|c| c == '_' || c.is_alphanumeric())
}

impl Role {
    /// The name that the service knows the field by.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::PartitionKey => Some("PartitionKey"),
            Self::RowKey => Some("RowKey"),
            Self::Column { name, .. } => Some(name),
            Self::Skipped => None,
        }
    }
}

fn check_distinct(fields: &[Field<'_>], errors: &mut Accumulator) {
    for (index, field) in fields.iter().enumerate() {
        if let Some(name) = field.role.name()
            && let Some(first) =
                fields[..index].iter().find(|other| other.role.name() == Some(name))
        {
            let why = format!("`{name}` is already mapped to the field `{}`", first.ident);
            errors.push(Error::custom(why).with_span(field.ident));
        }
    }
}

fn check_keys(ident: &Ident, fields: &[Field<'_>], errors: &mut Accumulator) {
    for (key, attribute) in [(Role::PartitionKey, "partition_key"), (Role::RowKey, "row_key")] {
        if !fields.iter().any(|field| field.role == key) {
            let why = format!("one field must be marked `#[row({attribute})]`");
            errors.push(Error::custom(why).with_span(ident));
        }
    }
}
