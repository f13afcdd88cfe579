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
        let capitalize = |word: &str| {
            let mut letters = word.chars();
            letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
        };
        let mut words = field.split('_').filter(|word| !word.is_empty());
        match self {
            Self::Pascal => words.map(capitalize).collect::<Vec<String>>().concat(),
            Self::Camel => {
                words.next().map(str::to_owned).into_iter().chain(words.map(capitalize)).collect()
            }
            Self::Snake => field.to_owned(),
            Self::ScreamingSnake => field.to_uppercase(),
        }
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
                .and_then(|field| field.role(ident, options.rename_all));
            fields.extend(errors.handle(role).map(|role| Field { ident, ty: &field.ty, role }));
        }
        check_distinct(&fields, &mut errors);
        // A field with a faulty attribute may have been meant as a key.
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
        let is_column = default || self.rename.is_some();
        let flags = [self.partition_key, self.row_key, self.skip].map(|flag| flag.is_present());
        match (flags, is_column) {
            ([true, false, false], false) => Ok(Role::PartitionKey),
            ([false, true, false], false) => Ok(Role::RowKey),
            ([false, false, true], false) => Ok(Role::Skipped),
            ([false, false, false], _) => {
                let (name, span) = match self.rename {
                    Some(name) => (name.value(), name.span()),
                    None => (case.apply(&ident.unraw().to_string()), ident.span()),
                };
                check_name(&name).map_err(|why| syn::Error::new(span, why))?;
                Ok(Role::Column { name, default })
            }
            _ => {
                let why = "`partition_key`, `row_key` and `skip` each go with no other option";
                Err(Error::custom(why).with_span(ident))
            }
        }
    }
}

fn check_name(name: &str) -> std::result::Result<(), String> {
    let why = match name {
        "PartitionKey" => "is reserved; mark the field `#[row(partition_key)]`",
        "RowKey" => "is reserved; mark the field `#[row(row_key)]`",
        "Timestamp" => "is the service's own; read it with `stored.row().timestamp()`",
        _ if name.encode_utf16().count() > 255 => "is longer than 255 UTF-16 units",
        _ if name.starts_with(|c: char| c == '_' || c.is_alphabetic())
            && name.chars().all(|c| c == '_' || c.is_alphanumeric()) =>
        {
            return Ok(());
        }
        _ => "must be letters, digits and underscores, not starting with a digit",
    };
    Err(format!("the column name `{name}` {why}"))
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
            && let Some(first) = fields[..index].iter().find(|f| f.role.name() == Some(name))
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
