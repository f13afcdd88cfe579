//! Tests of a record for what only entities from Datastore have, and no model writes: meanings,
//! compressed values, dotted names and the like.

use crate::values::{Annotation, AnyKey, Encoded, Field, KEY, Record, Type, limits};

impl Record<'_> {
    /// Whether the record has something that format 1 has no bytes for: a meaning, an element that
    /// is excluded from an indexed list, a nested entity's key, or a negative id.
    pub(crate) fn exceeds_format_1(self) -> bool {
        self.has_any(0, &|name, value| {
            name == KEY.as_bytes()
                || value.annotation() != Annotation::default()
                || (value.ty() == Type::Key && has_negative_id(value))
        })
    }

    /// Whether a property at any depth has a dot in its own name.
    pub(crate) fn has_dotted_names(self) -> bool {
        self.has_any(0, &|name, _| name.contains(&b'.'))
    }

    /// Whether a value at any depth is compressed.
    pub(crate) fn has_compressed_values(self) -> bool {
        self.has_any(0, &|_, value| value.is_compressed())
    }

    /// Whether it has a property such as `home.city`, given `home`.
    pub(crate) fn has_names_under(self, outer: &str) -> bool {
        self.flatten().any(|field| field.name_under(outer).is_some())
    }

    /// Tests each property and each element, with the property's name. Damage is left for the code
    /// that reads the values to report.
    fn has_any(self, depth: usize, test: &impl Fn(&[u8], Encoded<'_>) -> bool) -> bool {
        let passes = |name: &[u8], value: Encoded<'_>| {
            let is_nested = value.ty() == Type::Entity && depth < limits::NESTING;
            test(name, value) || (is_nested && Record(value.payload()).has_any(depth + 1, test))
        };
        self.flatten().any(|Field { name, value, .. }| {
            let is_list = value.ty() == Type::List;
            passes(name, value)
                || (is_list && value.elements().flatten().any(|element| passes(name, element)))
        })
    }
}

impl<'a> Field<'a> {
    /// What is left of its name after `outer` and a dot: `city`, of `home.city` under `home`.
    pub(crate) fn name_under(&self, outer: &str) -> Option<&'a [u8]> {
        self.name.strip_prefix(outer.as_bytes())?.strip_prefix(b".")
    }
}

fn has_negative_id(key: Encoded<'_>) -> bool {
    AnyKey::from_stored(key.payload()).has_negative_id()
}
