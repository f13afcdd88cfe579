//! An entity's values by property name, as indexes and filters see them.

use std::borrow::Cow;
use std::sync::OnceLock;

use crate::catalogue::{CLASS, Index, Indexes, Nesting, Reading, is_among};
use crate::values::{
    Buffer, Decompressor, Direction, Encoded, Error, Literal, Record, Result, Type,
    each_stored_term, limits, ordered, searched_property, too_deep,
};

/// Every property, with the indexed ones of nested entities under their dotted names.
pub(crate) struct Leaves<'a> {
    record: Record<'a>,
    /// In the order of their names.
    all: Vec<Leaf<'a>>,
    decompressed: Decompressed,
}

/// Holds each list that has been decompressed, so that its values can be borrowed as stored ones
/// are.
#[derive(Default)]
struct Decompressed(OnceLock<Box<(Literal, Decompressed)>>);

impl Decompressed {
    fn keep(&self, list: Literal) -> Encoded<'_> {
        let mut end = self;
        while let Some(link) = end.0.get() {
            end = &link.1;
        }
        let (kept, _) = &**end.0.get_or_init(|| Box::new((list, Self::default())));
        kept.get()
    }
}

struct Leaf<'a> {
    name: Cow<'a, [u8]>,
    value: Encoded<'a>,
    indexed: bool,
}

impl<'a> Leaves<'a> {
    pub(crate) fn of(record: Record<'a>) -> Result<Self> {
        let mut leaves = Self {
            record: record.clone(),
            all: Vec::with_capacity(8),
            decompressed: Decompressed::default(),
        };
        for field in record {
            let field = field?;
            let leaf = Leaf { name: field.name.into(), value: field.value, indexed: field.indexed };
            leaves.add(leaf, 0)?;
        }
        leaves.all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(leaves)
    }

    fn add(&mut self, leaf: Leaf<'a>, depth: usize) -> Result<()> {
        if leaf.indexed && matches!(leaf.value.ty(), Type::List | Type::Entity) {
            for element in leaf.value.elements() {
                let element = element?;
                if element.ty() == Type::Entity && !is_excluded(element) {
                    self.add_nested(&leaf.name, element, depth)?;
                }
            }
        }
        self.all.push(leaf);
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
            if name.len() > limits::NAME_BYTES || self.all.len() > limits::INDEX_ENTRIES {
                let message =
                    "it nests too many indexed values, or too long a name; make it unindexed";
                return Err(Error::bad_input(message).in_property(&String::from_utf8_lossy(outer)));
            }
            self.add(Leaf { name: name.into(), value: field.value, indexed: true }, depth + 1)?;
        }
        Ok(())
    }

    /// Those of a kind's indexes that could list this entity, in the order of their ids.
    pub(crate) fn among<'i>(&self, indexes: &'i Indexes) -> impl Iterator<Item = &'i Index> {
        indexes.for_properties(self.all.iter().map(|leaf| &*leaf.name))
    }

    /// The names of the properties that are marked as indexed and have a value to index.
    pub(crate) fn marked(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let has_value = |leaf: &Leaf<'_>| {
            leaf.value.elements().flatten().any(|value| is_scalar(value) && !is_excluded(value))
        };
        let leaves = self.all.iter().filter(move |leaf| leaf.indexed && has_value(leaf));
        leaves.map(|leaf| String::from_utf8_lossy(&leaf.name))
    }

    /// The values that an index holds for a property.
    pub(crate) fn values<'r>(
        &'r self,
        name: &str,
        reading: &'r Reading,
    ) -> impl Iterator<Item = Result<Encoded<'r>>> + use<'a, 'r> {
        let reading = match reading {
            Reading::InVariants(variants, inner) if is_among(variants, self.first(CLASS)) => inner,
            other => other,
        };
        // At most one of these three is filled. Chaining them gives every reading the same type of
        // iterator, without a box.
        let mut marked: &[Leaf<'_>] = &[];
        let mut declared = None;
        let mut nested = Vec::new();
        match reading {
            // The entity is of another variant.
            Reading::InVariants(..) => {}
            // Terms are not stored in the entity. `terms` makes them.
            Reading::Words(..) => {}
            Reading::AsMarked => marked = self.named(name),
            Reading::Declared(default) => {
                let value = self.first(name).or(default.as_ref().map(Literal::get));
                declared = match value {
                    Some(value) if value.holds_compressed() => {
                        Some(self.decompress(name, &[value]))
                    }
                    value => value.map(Ok),
                };
            }
            Reading::Nested(default, nesting) => {
                nested = match self.nested_values(name, default.as_ref(), nesting) {
                    Ok(values) => values.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                };
            }
        }
        let heeds_marks = !marked.is_empty();
        let marked = marked.iter().filter(|leaf| leaf.indexed).map(|leaf| Ok(leaf.value));
        let values = marked.chain(declared).chain(nested);
        values.flat_map(elements_or_error).filter(move |element| match element {
            Ok(value) => is_scalar(*value) && !(heeds_marks && is_excluded(*value)),
            Err(_) => true,
        })
    }

    /// A nested property's value in each struct that should have it.
    fn nested_values<'r>(
        &'r self,
        name: &str,
        default: Option<&'r Literal>,
        nesting: &'r Nesting,
    ) -> Result<Vec<Encoded<'r>>> {
        let found = nesting.find(name, self.record.clone())?.into_iter();
        let values: Vec<_> =
            found.filter_map(|value| value.or(default.map(Literal::get))).collect();
        if values.iter().any(|value| value.holds_compressed()) {
            return Ok(vec![self.decompress(name, &values)?]);
        }
        Ok(values)
    }

    /// The elements of these values as one list, with the contents of those that are compressed.
    #[cold]
    fn decompress(&self, name: &str, values: &[Encoded<'_>]) -> Result<Encoded<'_>> {
        let list = Decompressor::elements_of(values).map_err(|error| error.in_property(name))?;
        Ok(self.decompressed.keep(list))
    }

    /// The search terms of the texts that a reading gives, as an index has them. Some may repeat.
    pub(crate) fn terms(
        &self,
        name: &str,
        texts: &Reading,
        direction: Direction,
    ) -> Result<Vec<Buffer>> {
        let mut terms = Vec::new();
        for value in self.values(searched_property(name).unwrap_or(name), texts) {
            let value = value?;
            if value.ty() == Type::String {
                each_stored_term(value.str()?, |term| {
                    let term = Encoded::new(Type::String, term.as_bytes());
                    terms.push(ordered::encode(term, direction));
                });
            }
        }
        terms.into_iter().collect()
    }

    /// The value of the first leaf with this name.
    fn first(&self, name: &str) -> Option<Encoded<'a>> {
        self.named(name).first().map(|leaf| leaf.value)
    }

    /// Every leaf with this name. A list of nested entities gives several.
    fn named(&self, name: &str) -> &[Leaf<'a>] {
        let name = name.as_bytes();
        let start = self.all.partition_point(|leaf| *leaf.name < *name);
        let count = self.all[start..].iter().take_while(|leaf| *leaf.name == *name).count();
        &self.all[start..start + count]
    }
}

/// The elements of a value, or the error as the only item.
fn elements_or_error(value: Result<Encoded<'_>>) -> impl Iterator<Item = Result<Encoded<'_>>> {
    let (value, error) = match value {
        Ok(value) => (Some(value), None),
        Err(error) => (None, Some(Err(error))),
    };
    value.into_iter().flat_map(Encoded::elements).chain(error)
}

fn is_scalar(value: Encoded<'_>) -> bool {
    value.ty() != Type::Entity
}

/// Whether it is an element that its list leaves out of indexes.
fn is_excluded(element: Encoded<'_>) -> bool {
    element.annotation().exclude_from_indexes
}
