//! What a model's put keeps of the entity that it replaces: the properties that it does not know.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::catalogue::{CLASS, Schema};
use crate::values::{
    AnyKey, Encoded, Encoder, Error, ErrorKind, Literal, Record, RecordWriter, Result, Stored, Type,
};

/// A model's view of an entity, or of a struct that is nested in one.
pub(crate) struct Merge<'a> {
    schema: &'a Schema,
    /// The dotted name of the struct's property with a dot, or nothing for the entity.
    prefix: String,
    /// Timestamps whose old value stays.
    kept: &'a [&'a str],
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
        Stored::encode(key, new.version(), |out| self.merge_record(new.record(), old.record(), out))
    }

    /// Whether there is certainly nothing to keep.
    fn has_nothing_to_keep(&self, new: Record<'_>, old: Record<'_>) -> bool {
        fn names(record: Record<'_>) -> impl Iterator<Item = Option<&[u8]>> {
            record.map(|field| field.ok().map(|field| field.name))
        }
        let is_flat =
            self.schema.properties.iter().all(|(_, declared)| declared.ty != Type::Entity);
        is_flat && self.kept.is_empty() && names(new).eq(names(old))
    }

    /// Writes `new`, and what is kept of `old`.
    fn merge_record(
        &self,
        new: Record<'_>,
        old: Record<'_>,
        out: &mut RecordWriter<'_>,
    ) -> Result<()> {
        let class = CLASS.as_bytes();
        let changes_variant =
            self.prefix.is_empty() && new.clone().find(class)? != old.clone().find(class)?;
        let mut old: Vec<_> = old.collect::<Result<_>>()?;
        for field in new {
            let field = field?;
            let (name, out) = (field.name()?, out.property(field.name, field.indexed));
            match old.iter().position(|it| it.name == field.name).map(|at| old.remove(at).value) {
                Some(old) if self.kept.contains(&name) && old.ty() == Type::Timestamp => {
                    out.copy(old)
                }
                Some(old) if has_structs(old) && has_structs(field.value) => {
                    self.nested(name)
                        .merge_structs(field.value, old, out)
                        .map_err(|it| it.in_property(name))?;
                }
                _ => out.copy(field.value),
            }
        }
        for field in old {
            if !(changes_variant && self.knows(field.name()?)) {
                out.property(field.name, field.indexed).copy(field.value);
            }
        }
        Ok(())
    }

    fn merge_structs(&self, new: Encoded<'_>, old: Encoded<'_>, out: Encoder<'_>) -> Result<()> {
        let merge = |(new, old): (Encoded<'_>, Option<Encoded<'_>>), out: Encoder<'_>| match old {
            Some(old) => out.entity(|out| self.merge_record(new.entity()?, old.entity()?, out)),
            None => {
                out.copy(new);
                Ok(())
            }
        };
        let olds: Vec<_> = old.elements().collect::<Result<_>>()?;
        let news: Vec<_> = new.elements().collect::<Result<_>>()?;
        let pairs = self.pair_elements(&news, &olds)?;
        match pairs[..] {
            [only] if new.ty() != Type::List => merge(only, out),
            _ => out.list(pairs, merge),
        }
    }

    /// Gives each new struct the old one that it was. An unchanged one is found wherever it has
    /// moved, and a changed one only if the list kept its length and the struct its place.
    fn pair_elements<'e>(
        &self,
        news: &[Encoded<'e>],
        olds: &[Encoded<'e>],
    ) -> Result<Vec<(Encoded<'e>, Option<Encoded<'e>>)>> {
        if let ([new], [old]) = (news, olds) {
            return Ok(vec![(*new, Some(*old))]);
        }
        let known = |value: &Encoded<'e>| {
            let mut has_unknown = false;
            let part = Literal::new(|out| self.write_known_part(*value, &mut has_unknown, out))?;
            Ok((part, has_unknown))
        };
        let new_parts = news.iter().map(known).collect::<Result<Vec<_>>>()?;
        let mut pairs: Vec<_> = news.iter().map(|new| (*new, None)).collect();
        let (mut places, mut unclaimed) = (HashMap::<_, VecDeque<_>>::default(), Vec::new());
        for (at, old) in olds.iter().enumerate() {
            let (part, has_unknown) = known(old)?;
            if new_parts.get(at).is_some_and(|(new, _)| *new == part) {
                pairs[at].1 = Some(*old);
                unclaimed.push(None);
            } else {
                places.entry(part).or_default().push_back(at);
                unclaimed.push(Some((*old, has_unknown)));
            }
        }
        for ((_, old), (part, _)) in pairs.iter_mut().zip(&new_parts) {
            *old = old.or_else(|| Some(unclaimed[places.get_mut(part)?.pop_front()?].take()?.0));
        }
        if news.len() == olds.len() {
            for ((_, old), here) in pairs.iter_mut().zip(&mut unclaimed) {
                *old = old.or_else(|| Some(here.take()?.0));
            }
        }
        if pairs.iter().any(|(_, old)| old.is_none())
            && unclaimed.iter().flatten().any(|(_, has_unknown)| *has_unknown)
        {
            return Err(Error::new(
                ErrorKind::Incompatible,
                "its elements have properties that this model lacks, and those cannot be kept \
                 when one write both changes an element and adds, removes or moves others; make two writes",
            ));
        }
        Ok(pairs)
    }

    /// Writes what the model sees of a value, in a form that depends on nothing else.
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
                        self.nested(name).write_known_part(
                            field.value,
                            has_unknown,
                            out.property(field.name, true),
                        )?;
                    } else {
                        *has_unknown = true;
                    }
                }
                Ok(())
            }),
            _ => {
                out.copy(value);
                Ok(())
            }
        }
    }

    fn nested(&self, name: &str) -> Self {
        let name = self.prefix.clone() + name;
        let outer = self.schema.recursions.iter().find(|(inner, _)| *inner == name);
        let prefix = format!("{}.", outer.map_or(&name, |(_, outer)| outer));
        Self { schema: self.schema, prefix, kept: &[] }
    }

    fn knows(&self, name: &str) -> bool {
        self.schema.properties.iter().any(|(it, _)| it.strip_prefix(&self.prefix) == Some(name))
    }
}

/// Whether it is a nested entity, or a list of some.
fn has_structs(value: Encoded<'_>) -> bool {
    let mut elements = value.elements().peekable();
    elements.peek().is_some() && elements.all(|it| it.is_ok_and(|it| it.ty() == Type::Entity))
}
