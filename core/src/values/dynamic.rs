//! The properties of an entity that has no model, with all that Datastore can say about them.

use std::collections::BTreeMap;

use super::error::Result;
use crate::values::{
    AnyKey, Encoded, Encoder, KEY, Record, RecordWriter, Type, Value, check_name, limits, too_deep,
};

/// The properties of an entity that has no model: named values, each indexed or not.
///
/// It stands wherever a model does, as in `Entity<Dynamic>` and `Query<Dynamic>`. Putting one
/// replaces the whole entity.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dynamic {
    properties: BTreeMap<String, Property>,
    nested_key: Option<Box<AnyKey>>,
}

/// What Datastore keeps beside a value, or beside one element of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Annotation {
    /// A number by which Google's clients tell a special type, such as 22 for compressed bytes. It
    /// is 0 for none.
    pub meaning: i32,
    /// Whether the value is left out of indexes.
    pub exclude_from_indexes: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Property {
    pub(super) value: Value,
    /// For a list, whether any of its elements may be indexed.
    indexed: bool,
    meaning: i32,
    /// One for each element of a list, or none if they would say no more than `indexed` does.
    elements: Box<[Annotation]>,
}

impl Dynamic {
    /// No properties.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value of a property.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.properties.get(name).map(|property| &property.value)
    }

    /// Sets an indexed property.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.insert(name.into(), value.into(), true);
        self
    }

    /// Sets a property that no query filters or sorts by.
    pub fn set_unindexed(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.insert(name.into(), value.into(), false);
        self
    }

    /// Sets a property with its annotation and, if it is a list, those of its elements in order.
    /// An element past the end of `elements` has the default one. Excluding a list excludes all of
    /// it.
    pub fn set_annotated(
        &mut self,
        name: impl Into<String>,
        value: impl Into<Value>,
        annotation: Annotation,
        elements: &[Annotation],
    ) -> &mut Self {
        self.properties.insert(name.into(), Property::new(value.into(), annotation, elements));
        self
    }

    /// The annotation of a property. As in Datastore, a list is never excluded: its elements are.
    pub fn annotation(&self, name: &str) -> Annotation {
        self.properties.get(name).map(Property::annotation).unwrap_or_default()
    }

    /// The annotation of one element of a list, counted from 0.
    pub fn element_annotation(&self, name: &str, position: usize) -> Annotation {
        let property = self.properties.get(name);
        property.map(|property| property.element_annotation(position)).unwrap_or_default()
    }

    /// The key that this entity has when it is nested in another. The last id is 0 if the key is
    /// incomplete.
    pub fn nested_key(&self) -> Option<&AnyKey> {
        self.nested_key.as_deref()
    }

    /// Sets the [nested key](Self::nested_key). It is stored only where this entity is nested in
    /// another, and is not indexed.
    pub fn set_nested_key(&mut self, key: Option<AnyKey>) -> &mut Self {
        self.nested_key = key.map(Box::new);
        self
    }

    /// Removes a property, and returns its value.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.properties.remove(name).map(|property| property.value)
    }

    /// Each property's name and value, and whether any of it is indexed, in the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value, bool)> {
        self.properties().map(|(name, property)| (name, &property.value, property.indexed))
    }

    pub(super) fn properties(&self) -> impl ExactSizeIterator<Item = (&str, &Property)> {
        self.properties.iter().map(|(name, property)| (name.as_str(), property))
    }

    /// Sets a property, and says whether its name is new.
    pub(crate) fn insert(&mut self, name: String, value: Value, indexed: bool) -> bool {
        let property = Property { value, indexed, meaning: 0, elements: Box::default() };
        self.properties.insert(name, property).is_none()
    }

    pub(crate) fn encode(&self, out: &mut RecordWriter<'_>) -> Result<()> {
        if let Some(key) = self.nested_key()
            && out.is_nested()
        {
            key.check_nested()?;
            out.property(KEY.as_bytes(), false).raw(Type::Key, key.as_bytes());
        }
        for (name, property) in self.properties() {
            check_name("a property's name", name.as_bytes())?;
            let out = out.property(name.as_bytes(), property.indexed);
            property.encode(out).map_err(|error| error.in_property(name))?;
        }
        Ok(())
    }

    pub(crate) fn decode(record: Record<'_>) -> Result<Self> {
        Self::decode_nested(record, 0)
    }

    pub(super) fn decode_nested(record: Record<'_>, depth: usize) -> Result<Self> {
        if depth > limits::NESTING {
            return Err(too_deep());
        }
        let mut entity = Self::new();
        for field in record {
            let field = field?;
            if depth > 0 && field.name == KEY.as_bytes() {
                entity.set_nested_key(Some(field.value.key()?));
                continue;
            }
            let property = Property::decode(field.value, field.indexed, depth)?;
            entity.properties.insert(field.name()?.to_owned(), property);
        }
        Ok(entity)
    }
}

impl Property {
    /// Annotations that say the same are kept in one form, so that equal properties compare equal.
    fn new(value: Value, annotation: Annotation, elements: &[Annotation]) -> Self {
        let mut indexed = !annotation.exclude_from_indexes;
        let mut elements = elements.to_vec();
        let length = if let Value::List(items) = &value { items.len() } else { 0 };
        if !elements.is_empty() {
            elements.resize(length, Annotation::default());
        }
        if !elements.is_empty() && elements.iter().all(|element| element.exclude_from_indexes) {
            indexed = false;
        }
        // An unindexed list excludes all its elements, so they need no marks of their own.
        if !indexed {
            for element in &mut elements {
                element.exclude_from_indexes = false;
            }
        }
        if elements.iter().all(|element| *element == Annotation::default()) {
            elements.clear();
        }
        Self { value, indexed, meaning: annotation.meaning, elements: elements.into() }
    }

    pub(super) fn annotation(&self) -> Annotation {
        let is_list = matches!(self.value, Value::List(_));
        Annotation { meaning: self.meaning, exclude_from_indexes: !self.indexed && !is_list }
    }

    pub(super) fn element_annotation(&self, position: usize) -> Annotation {
        let mut annotation = self.elements.get(position).copied().unwrap_or_default();
        annotation.exclude_from_indexes |= !self.indexed;
        annotation
    }

    fn encode(&self, out: Encoder<'_>) -> Result<()> {
        let out = out.annotated(self.annotation());
        match &self.value {
            Value::List(items) if !self.elements.is_empty() => {
                let annotated = items.iter().zip(&self.elements);
                out.list(annotated, |(item, annotation), out| {
                    item.encode_element(out.annotated(*annotation))
                })
            }
            value => value.encode(out),
        }
    }

    fn decode(value: Encoded<'_>, indexed: bool, depth: usize) -> Result<Self> {
        let annotation = Annotation { exclude_from_indexes: !indexed, ..value.annotation() };
        let annotations = || value.elements().flatten().map(Encoded::annotation);
        let mut elements = Vec::new();
        if value.ty() == Type::List && annotations().any(|element| element != Annotation::default())
        {
            elements.extend(annotations());
        }
        Ok(Self::new(Value::decode_nested(value, depth)?, annotation, &elements))
    }
}

/// Whether an empty list is indexed does not count. It has no effect, and Datastore cannot say it.
impl PartialEq for Property {
    fn eq(&self, other: &Self) -> bool {
        let is_empty_list = matches!(&self.value, Value::List(items) if items.is_empty());
        self.value == other.value
            && self.meaning == other.meaning
            && self.elements == other.elements
            && (self.indexed == other.indexed || is_empty_list)
    }
}
