//! Reading an entity that NDB wrote as the one that a model would have written.
//!
//! | Declared | NDB stores |
//! |---|---|
//! | a struct | its fields under dotted names, such as `home.city` |
//! | a list of structs | the same, each a list with an element for each struct |
//! | text or bytes | perhaps compressed bytes |
//! | a `serde` field | JSON as bytes, a list of those, or null |
//! | an enum's class | a list of classes, which ends in the entity's own |
//! | a list | null, if it is from before the property was repeated |
//!
//! Nothing stored is changed. Callers come here only for an entity that does not read as it is, so
//! other entities pay nothing. Whatever has none of these forms is copied, for the caller to judge.

use super::declaration::{CLASS, Declaration, Form, own_class};
use super::kind::Kind;
use super::schema::Schema;
use crate::values::{
    Decompressor, Encoded, Encoder, Error, Field, Record, RecordWriter, Result, Type,
};

/// How zlib's output starts at the level that NDB uses. No UTF-8 text starts like this.
const ZLIB_HEADER: &[u8] = b"\x78\x9c";

/// Converts one entity from NDB's forms to the declared ones.
pub(crate) struct NdbReader<'d> {
    /// The declared properties, by their dotted names.
    declarations: Vec<(&'d str, &'d Declaration)>,
    /// As [`Schema::recursions`].
    recursions: &'d [(String, String)],
    decompressor: Decompressor,
}

impl<'d> NdbReader<'d> {
    pub(crate) fn of_schema(schema: &'d Schema) -> Self {
        let declarations =
            schema.properties.iter().map(|(name, declared)| (name.as_str(), declared));
        Self {
            declarations: declarations.collect(),
            recursions: &schema.recursions,
            decompressor: Decompressor::new(),
        }
    }

    pub(crate) fn of_kind(kind: &'d Kind) -> Self {
        let declarations = kind.properties.iter().map(|(name, declared)| (name.as_str(), declared));
        Self {
            declarations: declarations.collect(),
            recursions: &[],
            decompressor: Decompressor::new(),
        }
    }

    /// The bytes of the converted record.
    pub(crate) fn convert(mut self, entity: Record<'_>) -> Result<Vec<u8>> {
        let fields: Vec<_> = entity.collect::<Result<_>>()?;
        let mut bytes = Vec::new();
        self.write_struct("", &fields, &mut RecordWriter::new(&mut bytes))?;
        Ok(bytes)
    }

    /// The declaration of the field `name`, in the struct whose declared names start with `prefix`.
    fn declaration(&self, prefix: &str, name: &str) -> Option<&'d Declaration> {
        let mut declarations = self.declarations.iter();
        let &(_, declared) =
            declarations.find(|(dotted, _)| dotted.strip_prefix(prefix) == Some(name))?;
        // The field must be this struct's own, and not that of a struct inside it.
        let is_own =
            if prefix.is_empty() { declared.nesting.is_none() } else { !name.contains('.') };
        is_own.then_some(declared)
    }

    /// What the declared names start with inside a field. A recursive struct has its fields
    /// declared only where it first occurs, so an inner occurrence takes that prefix.
    fn prefix_inside(&self, prefix: &str, name: &str) -> String {
        let dotted = format!("{prefix}{name}");
        let outer = self.recursions.iter().find(|(inner, _)| *inner == dotted);
        format!("{}.", outer.map_or(&dotted, |(_, outer)| outer))
    }

    /// Writes the fields of the entity, or of the struct whose declared names start with `prefix`.
    fn write_struct(
        &mut self,
        prefix: &str,
        fields: &[Field<'_>],
        out: &mut RecordWriter<'_>,
    ) -> Result<()> {
        let mut flat_structs: Vec<FlatStruct<'_, 'd>> = Vec::new();
        for field in fields {
            let name = field.name()?;
            if let Some(declared) = self.declaration(prefix, name) {
                let out = out.property(field.name, field.indexed);
                let written = self.write_property(prefix, name, declared, field.value, out);
                written.map_err(|error| error.in_property(name))?;
            } else if let Some((holder, declared)) = self.holder_of(prefix, name, fields) {
                let inner = Field { name: &field.name[holder.len() + 1..], ..*field };
                match flat_structs.iter_mut().find(|flat| flat.name == holder) {
                    Some(flat) => flat.fields.push(inner),
                    None => flat_structs.push(FlatStruct {
                        name: holder,
                        declared,
                        fields: vec![inner],
                    }),
                }
            } else {
                out.property(field.name, field.indexed).copy(field.value);
            }
        }
        for flat in flat_structs {
            let out = out.property(flat.name.as_bytes(), true);
            self.write_flat_struct(prefix, &flat, out)
                .map_err(|error| error.in_property(flat.name))?;
        }
        Ok(())
    }

    /// The declared field that a dotted name is part of, such as `home` for `home.city`. There is
    /// none if `home` is also stored under its own name.
    fn holder_of<'n>(
        &self,
        prefix: &str,
        name: &'n str,
        fields: &[Field<'_>],
    ) -> Option<(&'n str, &'d Declaration)> {
        let mut holders = name.match_indices('.').map(|(at, _)| &name[..at]);
        let (holder, declared) =
            holders.find_map(|holder| Some((holder, self.declaration(prefix, holder)?)))?;
        let is_stored = fields.iter().any(|field| field.name == holder.as_bytes());
        (!is_stored).then_some((holder, declared))
    }

    fn write_flat_struct(
        &mut self,
        prefix: &str,
        flat: &FlatStruct<'_, '_>,
        out: Encoder<'_>,
    ) -> Result<()> {
        let prefix = self.prefix_inside(prefix, flat.name);
        if flat.declared.form != Form::List {
            return out.entity(|out| self.write_struct(&prefix, &flat.fields, out));
        }
        out.list(flat.split()?, |fields, out| {
            out.entity(|out| self.write_struct(&prefix, &fields, out))
        })
    }

    fn write_property(
        &mut self,
        prefix: &str,
        name: &str,
        declared: &Declaration,
        value: Encoded<'_>,
        out: Encoder<'_>,
    ) -> Result<()> {
        match value.ty() {
            _ if declared.is_json() => self.write_json(value, out)?,
            Type::Null if declared.reads_null_as_empty() => out.raw(Type::List, &[]),
            Type::List if prefix.is_empty() && name == CLASS && declared.is_class() => {
                out.copy(own_class(value).unwrap_or(value));
            }
            Type::List => out.list(value.elements(), |element, out| {
                let element = element?;
                let is_compressed = element.is_compressed() || value.is_compressed();
                self.write_element(prefix, name, declared, element, is_compressed, out)
            })?,
            _ => self.write_element(prefix, name, declared, value, value.is_compressed(), out)?,
        }
        Ok(())
    }

    fn write_element(
        &mut self,
        prefix: &str,
        name: &str,
        declared: &Declaration,
        value: Encoded<'_>,
        is_compressed: bool,
        out: Encoder<'_>,
    ) -> Result<()> {
        // In a list of structs, NDB does not mark what it compresses, so the header has to tell.
        // Indexes do not look for the header, so this is only for text that is in no index.
        let is_unmarked_text = declared.ty == Type::String
            && !declared.indexed
            && declared.search.is_none()
            && value.payload().starts_with(ZLIB_HEADER);
        match (value.ty(), declared.ty) {
            (Type::Entity, Type::Entity) => {
                let fields: Vec<_> = value.entity()?.collect::<Result<_>>()?;
                let prefix = self.prefix_inside(prefix, name);
                out.annotated(value.annotation())
                    .entity(|out| self.write_struct(&prefix, &fields, out))?;
            }
            (Type::Bytes, Type::Bytes | Type::String) if is_compressed || is_unmarked_text => {
                let contents = self.decompressor.decompress(value.payload())?;
                let is_text = declared.ty == Type::String && str::from_utf8(&contents).is_ok();
                out.raw(if is_text { Type::String } else { Type::Bytes }, &contents);
            }
            _ => out.copy(value),
        }
        Ok(())
    }

    /// Writes a `JsonProperty` as JSON text. A repeated one becomes an array.
    fn write_json(&mut self, value: Encoded<'_>, out: Encoder<'_>) -> Result<()> {
        let mut parts = Vec::new();
        for element in value.elements() {
            let element = element?;
            let bytes = element.payload();
            let is_compressed =
                element.is_compressed() || value.is_compressed() || bytes.starts_with(ZLIB_HEADER);
            parts.push(match element.ty() {
                Type::Null => b"null".to_vec(),
                Type::Bytes if is_compressed => self.decompressor.decompress(bytes)?,
                Type::Bytes => bytes.to_vec(),
                _ => {
                    out.copy(value);
                    return Ok(());
                }
            });
        }
        let mut json = parts.join(&b',');
        if value.ty() == Type::List {
            json = [b"[", &json[..], b"]"].concat();
        }
        if serde_json::from_slice::<serde::de::IgnoredAny>(&json).is_err() {
            return Err(Error::invalid("bytes that are not JSON are stored, such as a pickle"));
        }
        out.raw(Type::String, &json);
        Ok(())
    }
}

/// A struct, or a list of structs, that is stored under dotted names.
struct FlatStruct<'e, 'd> {
    name: &'e str,
    declared: &'d Declaration,
    /// Without the struct's own name in front of theirs.
    fields: Vec<Field<'e>>,
}

impl<'e> FlatStruct<'e, '_> {
    /// The fields of each struct of a list: the first elements of all the stored lists, and so on.
    ///
    /// Where an inner struct is `None` in only some elements, NDB stores shorter lists. Nothing
    /// then says which value belongs to which element, so splitting such lists is an error.
    fn split(&self) -> Result<Vec<Vec<Field<'e>>>> {
        let mut structs: Vec<Vec<Field<'e>>> = Vec::new();
        for (position, field) in self.fields.iter().enumerate() {
            let elements: Vec<_> = field.value.elements().collect::<Result<_>>()?;
            if position == 0 {
                structs.resize(elements.len(), Vec::new());
            } else if elements.len() != structs.len() {
                return Err(self.misaligned(&self.fields[0], field));
            }
            // A null beside dotted names under it is an inner struct that only some elements have.
            let has_null = elements.iter().any(|element| element.ty() == Type::Null);
            let name = field.name()?;
            if has_null
                && let Some(inner) =
                    self.fields.iter().find(|other| other.name_under(name).is_some())
            {
                return Err(self.misaligned(field, inner));
            }
            for (fields, value) in structs.iter_mut().zip(elements) {
                fields.push(Field { value, ..*field });
            }
        }
        Ok(structs)
    }

    fn misaligned(&self, one: &Field<'_>, other: &Field<'_>) -> Error {
        let outer = self.name;
        let one = String::from_utf8_lossy(one.name);
        let other = String::from_utf8_lossy(other.name);
        Error::invalid(format!(
            "the lists `{outer}.{one}` and `{outer}.{other}` do not both have a value for each struct, \
             so nothing says which belong together"
        ))
    }
}
