//! An entity's values by property name, as indexes and filters see them.

use std::borrow::Cow;

use super::Reading;
use crate::codec::record::{Encoded, Record, Type, too_deep};
use crate::error::{Error, Result};
use crate::limits;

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
        let start = self.0.partition_point(|leaf| *leaf.name < *name.as_bytes());
        let count =
            self.0[start..].iter().take_while(|leaf| *leaf.name == *name.as_bytes()).count();
        let (declared, default) = match reading {
            Reading::AsMarked => (false, None),
            Reading::Declared(default) => (true, default.as_ref().filter(|_| count == 0)),
        };
        let stored =
            self.0[start..start + count].iter().filter(move |leaf| declared || leaf.indexed);
        let values = stored.map(|leaf| leaf.value).chain(default.map(|default| default.get()));
        values
            .flat_map(Encoded::elements)
            .filter(|value| value.as_ref().map_or(true, |it| is_scalar(*it)))
    }
}

fn is_scalar(value: Encoded<'_>) -> bool {
    value.ty() != Type::Entity
}
