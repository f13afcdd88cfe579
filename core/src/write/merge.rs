//! What a model's put keeps of the entity that it replaces: the properties that it does not know.
//!
//! Structs that NDB stored under dotted names are replaced by nested ones, which keep their unknown
//! fields. A `PolyModel`'s list of classes stays for as long as the variant does.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::catalogue::{CLASS, NdbReader, Schema, own_class};
use crate::values::{
    Annotation, AnyKey, Encoded, Encoder, Error, ErrorKind, Field, Literal, Record, RecordWriter,
    Result, Stored, Type,
};

/// A model's view of an entity, or of a struct that is nested in one.
pub(crate) struct Merge<'a> {
    schema: &'a Schema,
    /// What the names of the struct's fields start with, such as `address.`. Empty for the entity.
    prefix: String,
    /// Timestamps whose old value stays.
    kept: &'a [&'a str],
}

/// A struct in the new value, and the struct in the old value that it replaces.
#[derive(Clone, Copy)]
struct Pair<'e> {
    new: Encoded<'e>,
    old: Option<Encoded<'e>>,
}

/// What the model sees of a struct. Two structs with the same `bytes` look the same to it.
struct KnownPart {
    bytes: Literal,
    /// Whether the struct also has properties that the model does not know.
    has_unknown: bool,
}

/// An old struct that no new one has been paired with yet.
struct Unpaired<'e> {
    old: Encoded<'e>,
    has_unknown: bool,
}

impl<'a> Merge<'a> {
    pub(crate) fn new(schema: &'a Schema, kept: &'a [&'a str]) -> Self {
        Self { schema, prefix: String::new(), kept }
    }

    /// `new`, with what is kept of `old`.
    pub(crate) fn entity(&self, key: &AnyKey, new: &Stored, old: &Stored) -> Result<Stored> {
        if self.has_nothing_to_keep(new.record(), old.record()) {
            return Ok(new.clone());
        }
        let class = old.record().find(CLASS.as_bytes())?;
        let classes = class.filter(|class| self.is_class_list(*class));
        let mut converted = None;
        if old.record().has_dotted_names() {
            // A rewrite may be mending an entity that cannot be converted. Its dotted names are
            // then kept.
            converted = NdbReader::of_schema(self.schema).convert(old.record()).ok();
        }
        let old = converted.as_deref().map_or(old.record(), Record);
        Stored::encode(key, new.version(), |out| self.merge_record(new.record(), old, classes, out))
    }

    /// Whether the value of the property `class` is a `PolyModel`'s list, and the model is an enum.
    fn is_class_list(&self, class: Encoded<'_>) -> bool {
        class.ty() == Type::List && self.schema.declaration(CLASS).is_some_and(|own| own.is_class())
    }

    /// Whether there is certainly nothing to keep.
    fn has_nothing_to_keep(&self, new: Record<'_>, old: Record<'_>) -> bool {
        /// Each name, and whether it is that of a list of classes.
        fn names(record: Record<'_>) -> impl Iterator<Item = Option<(&[u8], bool)>> {
            record.map(|field| {
                let field = field.ok()?;
                Some((field.name, field.value.ty() == Type::List && field.name == CLASS.as_bytes()))
            })
        }
        let is_flat =
            self.schema.properties.iter().all(|(_, declared)| declared.ty != Type::Entity);
        is_flat && self.kept.is_empty() && names(new).eq(names(old))
    }

    /// Writes `new`, and what is kept of `old` and of its list of `classes`.
    fn merge_record(
        &self,
        new: Record<'_>,
        old: Record<'_>,
        classes: Option<Encoded<'_>>,
        out: &mut RecordWriter<'_>,
    ) -> Result<()> {
        let changes_variant = self.changes_variant(new.clone(), old.clone(), classes)?;
        let mut old: Vec<_> = old.collect::<Result<_>>()?;
        for field in new {
            let field = field?;
            let name = field.name()?;
            let out = out.property(field.name, field.indexed);
            let old_value = take_named(&mut old, field.name);
            if name == CLASS
                && !changes_variant
                && let Some(classes) = classes
            {
                out.copy(classes);
                continue;
            }
            match old_value {
                Some(old) if self.kept.contains(&name) && old.ty() == Type::Timestamp => {
                    out.copy(old)
                }
                Some(old) if has_structs(old) && has_structs(field.value) => {
                    let merged = self.nested(name).merge_structs(field.value, old, out);
                    merged.map_err(|error| error.in_property(name))?;
                }
                _ => out.copy(field.value),
            }
        }
        // What is left of `old` is kept, except the fields of an enum's former variant.
        for field in old {
            if changes_variant && self.knows(field.name()?) {
                continue;
            }
            out.property(field.name, field.indexed).copy(field.value);
        }
        Ok(())
    }

    /// Whether `new` is an entity of another variant of an enum model than `old`.
    fn changes_variant(
        &self,
        new: Record<'_>,
        old: Record<'_>,
        classes: Option<Encoded<'_>>,
    ) -> Result<bool> {
        if !self.prefix.is_empty() {
            return Ok(false);
        }
        let stored_class = old.find(CLASS.as_bytes())?;
        let old_class = classes.and_then(own_class).or(stored_class);
        let new_class = new.find(CLASS.as_bytes())?;
        Ok(new_class != old_class)
    }

    /// Writes a struct or a list of structs, each with what is kept of the one that it replaces.
    fn merge_structs(&self, new: Encoded<'_>, old: Encoded<'_>, out: Encoder<'_>) -> Result<()> {
        let merge = |pair: Pair<'_>, out: Encoder<'_>| match pair.old {
            Some(old) => {
                let meaning =
                    Annotation { meaning: old.annotation().meaning, ..Annotation::default() };
                out.annotated(meaning)
                    .entity(|out| self.merge_record(pair.new.entity()?, old.entity()?, None, out))
            }
            None => {
                out.copy(pair.new);
                Ok(())
            }
        };
        let olds: Vec<_> = old.elements().collect::<Result<_>>()?;
        let news: Vec<_> = new.elements().collect::<Result<_>>()?;
        let is_map =
            self.schema.maps.iter().any(|name| self.prefix.strip_suffix('.') == Some(name));
        let pairs =
            if is_map { pair_by_key(&news, &olds)? } else { self.pair_elements(&news, &olds)? };
        match pairs[..] {
            [only] if new.ty() != Type::List => merge(only, out),
            _ => out.list(pairs, merge),
        }
    }

    /// Pairs each new struct with the old one that it replaces. An unchanged struct is found
    /// wherever it has moved. A changed one is found only if it stayed at its index, in a list that
    /// kept its length.
    fn pair_elements<'e>(
        &self,
        news: &[Encoded<'e>],
        olds: &[Encoded<'e>],
    ) -> Result<Vec<Pair<'e>>> {
        if let ([new], [old]) = (news, olds) {
            return Ok(vec![Pair { new: *new, old: Some(*old) }]);
        }
        let new_parts = news.iter().map(|new| self.known_part(*new)).collect::<Result<Vec<_>>>()?;
        let mut pairs: Vec<_> = news.iter().map(|new| Pair { new: *new, old: None }).collect();

        // First the structs that neither changed nor moved. `unpaired` has a place for each old
        // struct, and `indexes_by_part` says where those that look alike are in it.
        let mut unpaired = Vec::new();
        let mut indexes_by_part = HashMap::<Literal, VecDeque<usize>>::default();
        for (at, &old) in olds.iter().enumerate() {
            let part = self.known_part(old)?;
            if new_parts.get(at).is_some_and(|new_part| new_part.bytes == part.bytes) {
                pairs[at].old = Some(old);
                unpaired.push(None);
            } else {
                indexes_by_part.entry(part.bytes).or_default().push_back(at);
                unpaired.push(Some(Unpaired { old, has_unknown: part.has_unknown }));
            }
        }

        // Then those that moved without changing.
        for (pair, part) in pairs.iter_mut().zip(&new_parts) {
            if pair.old.is_none()
                && let Some(indexes) = indexes_by_part.get_mut(&part.bytes)
                && let Some(at) = indexes.pop_front()
            {
                pair.old = unpaired[at].take().map(|moved| moved.old);
            }
        }

        // Then those that changed without moving.
        if news.len() == olds.len() {
            for (pair, at_same_index) in pairs.iter_mut().zip(&mut unpaired) {
                if pair.old.is_none() {
                    pair.old = at_same_index.take().map(|changed| changed.old);
                }
            }
        }

        // If both lists have structs left over, a new one may be an old one that changed and moved.
        if pairs.iter().any(|pair| pair.old.is_none())
            && unpaired.iter().flatten().any(|left_over| left_over.has_unknown)
        {
            return Err(Error::new(
                ErrorKind::Incompatible,
                "its elements have properties that this model lacks, and those cannot be kept \
                 when one write both changes an element and adds, removes or moves others; make two writes",
            ));
        }
        Ok(pairs)
    }

    fn known_part(&self, value: Encoded<'_>) -> Result<KnownPart> {
        let mut has_unknown = false;
        let bytes = Literal::new(|out| self.write_known_part(value, &mut has_unknown, out))?;
        Ok(KnownPart { bytes, has_unknown })
    }

    /// Writes what the model sees of a value in a canonical form: the fields sorted by name, and
    /// all marked as indexed.
    fn write_known_part(
        &self,
        value: Encoded<'_>,
        has_unknown: &mut bool,
        out: Encoder<'_>,
    ) -> Result<()> {
        match value.ty() {
            Type::List => out.list(value.elements(), |element, out| {
                self.write_known_part(element?, has_unknown, out)
            }),
            Type::Entity => out.entity(|out| {
                let mut fields: Vec<_> = value.entity()?.collect::<Result<_>>()?;
                fields.sort_unstable_by_key(|field| field.name);
                for field in fields {
                    let name = field.name()?;
                    if self.knows(name) {
                        let out = out.property(field.name, true);
                        self.nested(name).write_known_part(field.value, has_unknown, out)?;
                    } else {
                        *has_unknown = true;
                    }
                }
                Ok(())
            }),
            _ => {
                out.raw(value.ty(), value.payload());
                Ok(())
            }
        }
    }

    /// The view of the struct in one of this one's properties. A struct that is inside itself has
    /// its fields declared only under the outer property, so it takes that prefix.
    fn nested(&self, name: &str) -> Self {
        let name = self.prefix.clone() + name;
        let outer = self.schema.recursions.iter().find(|(inner, _)| *inner == name);
        let prefix = format!("{}.", outer.map_or(&name, |(_, outer)| outer));
        Self { schema: self.schema, prefix, kept: &[] }
    }

    fn knows(&self, name: &str) -> bool {
        self.schema
            .properties
            .iter()
            .any(|(dotted, _)| dotted.strip_prefix(&self.prefix) == Some(name))
    }
}

/// Removes the field of this name, and returns its value.
fn take_named<'e>(fields: &mut Vec<Field<'e>>, name: &[u8]) -> Option<Encoded<'e>> {
    let at = fields.iter().position(|field| field.name == name)?;
    Some(fields.remove(at).value)
}

/// Pairs each new entry of a map with the old one that has its key.
fn pair_by_key<'e>(news: &[Encoded<'e>], olds: &[Encoded<'e>]) -> Result<Vec<Pair<'e>>> {
    fn key_of(entry: Encoded<'_>) -> Result<Option<&[u8]>> {
        let key = entry.entity()?.find(b"key")?;
        Ok(key.map(Encoded::payload))
    }

    let mut by_key = HashMap::default();
    for &old in olds {
        by_key.insert(key_of(old)?, old);
    }
    let mut pairs = Vec::with_capacity(news.len());
    for &new in news {
        let old = by_key.get(&key_of(new)?).copied();
        pairs.push(Pair { new, old });
    }
    Ok(pairs)
}

/// Whether it is a nested entity, or a list of some.
fn has_structs(value: Encoded<'_>) -> bool {
    let mut elements = value.elements().peekable();
    elements.peek().is_some()
        && elements.all(|element| element.is_ok_and(|value| value.ty() == Type::Entity))
}
