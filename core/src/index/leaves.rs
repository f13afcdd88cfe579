//! An entity's values by property name, as indexes and filters see them.

use std::borrow::Cow;

use crate::catalogue::{CLASS, Reading, is_among};
use crate::values::{Encoded, Error, Literal, Record, Result, Type, limits, too_deep};

/// Every property, with the indexed ones of nested entities under their dotted names.
pub(crate) struct Leaves<'a>(Vec<Leaf<'a>>);

struct Leaf<'a> {
    name: Cow<'a, [u8]>,
    value: Encoded<'a>,
    indexed: bool,
}

impl<'a> Leaves<'a> {
    pub(crate) fn of(record: Record<'a>) -> Result<Self> {
        let mut leaves = Self(Vec::with_capacity(8));
        for field in record {
            let field = field?;
            leaves.add(
                Leaf { name: field.name.into(), value: field.value, indexed: field.indexed },
                0,
            )?;
        }
        leaves.0.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(leaves)
    }

    fn add(&mut self, leaf: Leaf<'a>, depth: usize) -> Result<()> {
        if leaf.indexed && matches!(leaf.value.ty(), Type::List | Type::Entity) {
            for element in leaf.value.elements() {
                match element? {
                    nested if nested.ty() == Type::Entity => {
                        self.add_nested(&leaf.name, nested, depth)?
                    }
                    _ => {}
                }
            }
        }
        self.0.push(leaf);
        Ok(())
    }

    fn add_nested(&mut self, outer: &[u8], nested: Encoded<'a>, depth: usize) -> Result<()> {
        if depth == limits::NESTING {
            return Err(too_deep());
        }
        for field in nested.entity()? {
            let field = field?;
            if !field.indexed {
                continue;
            }
            let name = [outer, b".", field.name].concat();
            if name.len() > limits::NAME_BYTES || self.0.len() > limits::INDEX_ENTRIES {
                let message =
                    "it nests too many indexed values, or too long a name; make it unindexed";
                return Err(Error::invalid(message).in_property(&String::from_utf8_lossy(outer)));
            }
            self.add(Leaf { name: name.into(), value: field.value, indexed: true }, depth + 1)?;
        }
        Ok(())
    }

    /// The names of the properties that are marked as indexed and have a value to index.
    pub(crate) fn marked(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let has_value = |leaf: &Leaf<'_>| leaf.value.elements().flatten().any(is_scalar);
        let leaves = self.0.iter().filter(move |leaf| leaf.indexed && has_value(leaf));
        leaves.map(|leaf| String::from_utf8_lossy(&leaf.name))
    }

    /// The values that an index holds for a property.
    pub(crate) fn values<'r>(
        &'r self,
        name: &str,
        reading: &'r Reading,
    ) -> impl Iterator<Item = Result<Encoded<'r>>> + use<'a, 'r> {
        let first = |name| self.named(name).first().map(|leaf| leaf.value);
        let reading = match reading {
            Reading::InVariants(variants, inner) if is_among(variants, first(CLASS)) => inner,
            other => other,
        };
        let (marked, declared, nested) = match reading {
            Reading::InVariants(..) => (&[][..], None, Vec::new()),
            Reading::AsMarked => (self.named(name), None, Vec::new()),
            Reading::Declared(default) => {
                (&[][..], first(name).or(default.as_ref().map(Literal::get)), Vec::new())
            }
            Reading::Nested(default, at) => {
                let or_default =
                    |value: Option<_>| value.or(default.as_ref().map(Literal::get)).map(Ok);
                let found = at.find(name, first(&at.top));
                (
                    &[][..],
                    None,
                    found.map_or_else(
                        |error| vec![Err(error)],
                        |all| all.into_iter().filter_map(or_default).collect(),
                    ),
                )
            }
        };
        let marked = marked.iter().filter(|leaf| leaf.indexed).map(|leaf| leaf.value);
        let elements = |value: Result<Encoded<'r>>| {
            let (value, error) = (value.as_ref().ok().copied(), value.err());
            value.into_iter().flat_map(Encoded::elements).chain(error.map(Err))
        };
        let values = marked.chain(declared).map(Ok).chain(nested).flat_map(elements);
        values.filter(|value| value.as_ref().map_or(true, |it| is_scalar(*it)))
    }

    fn named(&self, name: &str) -> &[Leaf<'a>] {
        let from = &self.0[self.0.partition_point(|leaf| *leaf.name < *name.as_bytes())..];
        &from[..from.iter().take_while(|leaf| *leaf.name == *name.as_bytes()).count()]
    }
}

fn is_scalar(value: Encoded<'_>) -> bool {
    value.ty() != Type::Entity
}
