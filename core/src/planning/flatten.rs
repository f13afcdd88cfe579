//! How the fields of nested structs become a model's properties.
//!
//! The derived code walks a model's types, and the build script walks its source text. Both use
//! [`Flattener`], so they agree on each property's name and on whether it is indexed.

/// The nested structs that a walk over a model's fields is inside. `T` tells their types apart.
#[derive(Debug)]
pub struct Flattener<T> {
    /// Outermost first, each with the property that holds it.
    outer: Vec<(T, FlatProperty)>,
}

/// A field, as a property of the whole model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlatProperty {
    /// The names of the fields that lead to it, joined by dots.
    pub name: String,
    /// Whether the field, and every field that leads to it, is indexed.
    pub indexed: bool,
}

impl<T: PartialEq> Flattener<T> {
    /// A field of the innermost struct, or else of the model.
    pub fn property(&self, name: &str, indexed: bool) -> FlatProperty {
        match self.holder() {
            Some(holder) => FlatProperty {
                name: format!("{}.{name}", holder.name),
                indexed: indexed && holder.indexed,
            },
            None => FlatProperty { name: name.to_owned(), indexed },
        }
    }

    /// The property that holds the innermost struct.
    pub fn holder(&self) -> Option<&FlatProperty> {
        self.outer.last().map(|(_, holder)| holder)
    }

    /// Goes into the struct that a property holds.
    ///
    /// A recursive struct is entered only once, so its inner copies cannot be queried. Trying to
    /// enter it again returns `Err` with the name of the property that holds the outer copy.
    pub fn enter(&mut self, struct_type: T, holder: FlatProperty) -> Result<(), String> {
        if let Some((_, outer)) = self.outer.iter().find(|(outer, _)| *outer == struct_type) {
            return Err(outer.name.clone());
        }
        self.outer.push((struct_type, holder));
        Ok(())
    }

    /// Leaves the innermost struct.
    pub fn leave(&mut self) {
        self.outer.pop();
    }
}

impl<T> Default for Flattener<T> {
    fn default() -> Self {
        Self { outer: Vec::new() }
    }
}
