//! Paths to properties inside nested entities, and masks, which are lists of those.

use kinstore::limits;

use crate::failure::{Failure, Result};
use crate::proto;
use crate::proto::value::ValueType;
use crate::values::Properties;

/// The names of the nested entities that lead to a property, and its own.
pub(super) struct Path {
    outer: Vec<String>,
    name: String,
}

pub(super) struct Mask(Vec<Path>);

impl Path {
    /// Dots separate the names. A dot or a backslash within a name follows a backslash.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut path = Self { outer: Vec::new(), name: String::new() };
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '.' => path.outer.push(std::mem::take(&mut path.name)),
                '\\' => path.name.push(characters.next().unwrap_or('\\')),
                plain => path.name.push(plain),
            }
        }
        if path.outer.len() > limits::NESTING || path.names().any(String::is_empty) {
            return Err(Failure::invalid(format_args!(
                "the path {text:?} has an empty name, or is too deep"
            )));
        }
        Ok(path)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.outer.iter().chain([&self.name])
    }

    pub(super) fn take(&self, mut properties: &mut Properties) -> Option<proto::Value> {
        for name in &self.outer {
            let Some(ValueType::EntityValue(nested)) = &mut properties.get_mut(name)?.value_type
            else {
                return None;
            };
            properties = &mut nested.properties;
        }
        properties.remove(&self.name)
    }

    /// Whatever is on the way and is not a nested entity becomes an empty one.
    pub(super) fn set(&self, properties: &mut Properties, value: proto::Value) {
        set(properties, &self.outer, &self.name, value);
    }

    /// Sets the value, and leaves each nested entity on the way unindexed if it is unindexed in
    /// `source`.
    fn set_like(&self, properties: &mut Properties, value: proto::Value, source: &Properties) {
        self.set(properties, value);
        copy_exclusions(&self.outer, source, properties);
    }
}

fn set(properties: &mut Properties, outer: &[String], name: &str, value: proto::Value) {
    let Some((first, rest)) = outer.split_first() else {
        properties.insert(name.to_owned(), value);
        return;
    };
    let holder = properties.entry(first.clone()).or_default();
    let mut nested = match holder.value_type.take() {
        Some(ValueType::EntityValue(nested)) => nested,
        _ => {
            holder.meaning = 0;
            proto::Entity::default()
        }
    };
    set(&mut nested.properties, rest, name, value);
    holder.value_type = Some(ValueType::EntityValue(nested));
}

fn copy_exclusions(outer: &[String], from: &Properties, to: &mut Properties) {
    if let Some((first, rest)) = outer.split_first()
        && let Some(source) = from.get(first)
        && let Some(holder) = to.get_mut(first)
    {
        holder.exclude_from_indexes |= source.exclude_from_indexes;
        if let (Some(ValueType::EntityValue(from)), Some(ValueType::EntityValue(to))) =
            (&source.value_type, &mut holder.value_type)
        {
            copy_exclusions(rest, &from.properties, &mut to.properties);
        }
    }
}

impl Mask {
    pub(super) fn new(mask: Option<&proto::PropertyMask>) -> Result<Option<Self>> {
        let Some(mask) = mask else { return Ok(None) };
        let mut paths =
            mask.paths.iter().map(|path| Path::parse(path)).collect::<Result<Vec<_>>>()?;
        // A path within another adds nothing to it.
        paths.sort_by(|a, b| a.names().cmp(b.names()));
        paths.dedup_by(|inner, outer| inner.names().take(outer.outer.len() + 1).eq(outer.names()));
        Ok(Some(Self(paths)))
    }

    /// What a read gives. Without a mask, that is everything.
    pub(super) fn select(mask: Option<&Self>, properties: Properties) -> Properties {
        match mask {
            Some(mask) => mask.merge(Properties::new(), properties),
            None => properties,
        }
    }

    /// What a write leaves: `old`, with each of the mask's properties as it is in `new`, or absent
    /// if that lacks it.
    pub(super) fn merge(&self, mut old: Properties, mut new: Properties) -> Properties {
        for path in &self.0 {
            match path.take(&mut new) {
                Some(value) => path.set_like(&mut old, value, &new),
                None => {
                    path.take(&mut old);
                }
            }
        }
        old
    }
}
