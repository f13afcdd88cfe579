//! Finding the indexes and constraints that read a kind's properties as a program does.

use super::declaration::Declaration;
use super::index::{Index, IndexClass, IndexState, Reading};
use super::kind::Kind;
use super::schema::Schema;
use super::unique::Unique;
use crate::values::{Column, Direction, IndexDefinition, KEY, searched_property};

/// What is declared of one kind: by this program's model, and failing that by the store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Declarations<'a> {
    pub(crate) schema: Option<&'a Schema>,
    pub(crate) kind: Option<&'a Kind>,
}

impl<'a> Declarations<'a> {
    pub(crate) fn get(self, name: &str) -> Option<&'a Declaration> {
        let own = self.schema.and_then(|schema| schema.declaration(name));
        own.or_else(|| self.kind?.properties.get(name))
    }

    /// How an index reads a property, given its declaration.
    pub(crate) fn reading(self, name: &str) -> Reading {
        if let Some(property) = searched_property(name)
            && let Some(tokenizer) = self.tokenizer(property)
        {
            return Reading::Words(tokenizer.to_owned(), self.reading(property).into());
        }
        let Some(Declaration { default, nesting, variants, .. }) = self.get(name) else {
            return Reading::AsMarked;
        };
        let reading = match nesting {
            Some(nesting) => Reading::Nested(default.clone(), nesting.clone()),
            None => Reading::Declared(default.clone()),
        };
        if variants.is_empty() {
            reading
        } else {
            Reading::InVariants(variants.clone(), reading.into())
        }
    }

    /// Like [`reading`](Self::reading), except that a value which its entity marks as unindexed
    /// counts too.
    pub(crate) fn reading_of_all(self, name: &str) -> Reading {
        match self.reading(name) {
            Reading::AsMarked if !name.contains('.') => Reading::Declared(None),
            reading => reading,
        }
    }

    /// Whether an index can hold this property: it is not declared as unindexed.
    pub(crate) fn is_indexable(self, name: &str) -> bool {
        match searched_property(name) {
            Some(property) => self.tokenizer(property).is_some(),
            None => name == KEY || self.get(name).is_none_or(|declared| declared.indexed),
        }
    }

    /// The version of the tokenizer that a property is searched by, if it is searched.
    fn tokenizer(self, property: &str) -> Option<&'a str> {
        self.get(property)?.search.as_deref()
    }

    /// Whether an index can hold all of these columns.
    pub(crate) fn allow(self, columns: &[Column]) -> bool {
        columns.iter().all(|column| self.is_indexable(&column.name))
    }

    /// The index with these columns that reads them as they are declared.
    pub(crate) fn index<'c>(
        self,
        class: IndexClass,
        columns: impl ExactSizeIterator<Item = (&'c str, Direction)> + Clone,
    ) -> Option<&'a Index> {
        let is_same = |(stored, reading): &(Column, Reading), name: &str, direction| {
            stored.name == name && stored.direction == direction && *reading == self.reading(name)
        };
        let (first_column, _) = columns.clone().next()?;
        self.kind?.indexes.starting_with(first_column).find(|index| {
            let mut pairs = index.columns.iter().zip(columns.clone());
            index.reference.class == class
                && index.columns.len() == columns.len()
                && index.state != IndexState::Dropping
                && pairs.all(|(stored, (name, direction))| is_same(stored, name, direction))
        })
    }

    pub(crate) fn composite(self, definition: &IndexDefinition) -> Option<&'a Index> {
        let class = IndexClass::of(definition.ancestor, definition.columns());
        self.index(
            class,
            definition.columns().iter().map(|column| (&*column.name, column.direction)),
        )
    }

    /// The unique constraint on these properties that reads them as they are declared.
    pub(crate) fn unique(self, within_parent: bool, names: &[&str]) -> Option<&'a Unique> {
        let is_current = |(name, reading): &(String, Reading)| *reading == self.reading(name);
        self.kind?.uniques.iter().find(|unique| {
            unique.within_parent == within_parent
                && unique.names().eq(names.iter().copied())
                && unique.properties.iter().all(is_current)
        })
    }

    pub(crate) fn built_in(self, name: &str) -> Option<&'a Index> {
        self.index(IndexClass::BuiltIn, std::iter::once((name, Direction::Ascending)))
    }
}
