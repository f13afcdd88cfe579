//! Finds the indexes that serve one branch, or the one index to recommend.
//!
//! An index fits if it ends in the *suffix* (the sorts, the inequality and the projection) and
//! has only equality properties before that. Fitting indexes with the same suffix list their
//! entries in the same order, so together they can cover equalities that none covers alone.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::{Conjunction, Sort, Sorts, Spec};
use crate::values::{
    Column, Direction, Error, IndexDefinition, KEY, Literal, Result, searched_property,
};

/// An index that a branch can read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'q> {
    /// All keys of the kind.
    Keys,
    /// The built-in index of one property.
    BuiltIn(Sort<'q>),
    Composite(&'q IndexDefinition),
}

/// An index, and the values that its leading columns must have.
#[derive(Clone, Debug)]
pub(crate) struct Read<'q> {
    pub(crate) source: Source<'q>,
    pub(crate) prefix: SmallVec<[(Sort<'q>, &'q Literal); 1]>,
}

impl<'q> Read<'q> {
    /// Reads the entries for one value in a property's built-in index.
    fn built_in(name: &'q str, value: &'q Literal) -> Self {
        let column = Sort { name, direction: Direction::Ascending };
        Self { source: Source::BuiltIn(column), prefix: smallvec![(column, value)] }
    }

    /// Whether every entry of this read meets the equality.
    fn covers(&self, (name, value): (&str, &Literal)) -> bool {
        self.prefix.iter().any(|(column, used)| column.name == name && *used == value)
    }

    pub(crate) fn has_ancestor(&self) -> bool {
        matches!(self.source, Source::Composite(index) if index.ancestor)
    }
}

type Reads<'q> = SmallVec<[Read<'q>; 1]>;

/// A composite index that fits a [`Shape`], and the columns that it ends in.
struct Fit<'q> {
    index: &'q IndexDefinition,
    suffix: Sorts<'q>,
}

/// What a branch asks of an index.
#[derive(Clone)]
pub(super) struct Shape<'q> {
    spec: &'q Spec,
    equal: SmallVec<[(&'q str, &'q Literal); 2]>,
    /// The suffix to recommend.
    suffix: Sorts<'q>,
    /// How many leading columns of the suffix an index must have in this very order and direction.
    exact_columns: usize,
    /// The other columns form groups, and this is where each ends. An index may have the columns
    /// of a group in any order and direction.
    group_ends: SmallVec<[usize; 3]>,
}

impl<'q> Shape<'q> {
    pub(super) fn new(spec: &'q Spec, terms: &Conjunction<'q>, order: &[Sort<'q>]) -> Self {
        let mut shape = Self::exact(spec, terms, terms.sorts(order));
        let ranged = terms.range_property();
        // Every index ends in the key, so a range of keys needs no column of its own, unless
        // projected values would come between.
        shape.add_group(ranged.filter(|name| *name != KEY || !spec.projection.is_empty()));
        shape.add_group(spec.distinct.iter().map(|name| &**name));
        shape.add_group(spec.projection.iter().map(|name| &**name));
        // With no suffix, entries are in key order, so an equality on the key needs no column.
        if shape.suffix.is_empty() {
            shape.equal.retain(|(name, _)| *name != KEY);
        }
        shape
    }

    /// A shape that only an index with exactly this suffix fits.
    pub(super) fn exact(spec: &'q Spec, terms: &Conjunction<'q>, suffix: Sorts<'q>) -> Self {
        let equal = terms.equal.clone();
        Self { spec, equal, exact_columns: suffix.len(), suffix, group_ends: SmallVec::new() }
    }

    /// Adds those of `names` that the suffix lacks, as one group.
    fn add_group(&mut self, names: impl IntoIterator<Item = &'q str>) {
        let start = self.suffix.len();
        for name in names {
            if self.suffix.iter().all(|column| column.name != name) {
                self.suffix.push(Sort { name, direction: Direction::Ascending });
            }
        }
        if self.suffix.len() > start {
            self.suffix[start..].sort_unstable();
            self.group_ends.push(self.suffix.len());
        }
    }

    /// The suffix that will be read, and the reads.
    pub(super) fn choose(self, indexes: &'q [IndexDefinition]) -> Result<(Sorts<'q>, Reads<'q>)> {
        if let Some(source) = self.single_built_in_source() {
            return Ok((self.suffix, smallvec![Read { source, prefix: SmallVec::new() }]));
        }

        let fits: SmallVec<[_; 4]> = indexes.iter().filter_map(|index| self.fit(index)).collect();
        let other_suffixes =
            fits.iter().map(|fit| &fit.suffix).filter(|suffix| **suffix != self.suffix);
        let suffixes = std::iter::once(&self.suffix).chain(other_suffixes);
        let plans = suffixes.filter_map(|suffix| {
            let indexes = fits.iter().filter(|fit| fit.suffix == *suffix).map(|fit| fit.index);
            let reads = self.cover(indexes)?;
            Some((suffix, reads))
        });
        // The fewest reads win. A tie goes to the recommended suffix, and then to the one that
        // sorts first, so that the order of `index.yaml` never decides the order of results.
        let best =
            plans.min_by_key(|(suffix, reads)| (reads.len(), **suffix != self.suffix, *suffix));
        match best {
            Some((suffix, reads)) => Ok((suffix.clone(), reads)),
            None => Err(Error::needs_index(self.recommend_among(&fits))),
        }
    }

    /// The key index or the built-in index that serves a branch without equalities, if one does.
    fn single_built_in_source(&self) -> Option<Source<'q>> {
        if !self.equal.is_empty() {
            return None;
        }
        match self.suffix.as_slice() {
            [] => Some(Source::Keys),
            [only] if self.spec.ancestor.is_none() && only.name != KEY => {
                Some(Source::BuiltIn(*only))
            }
            _ => None,
        }
    }

    /// The index and its suffix, if it fits.
    fn fit(&self, index: &'q IndexDefinition) -> Option<Fit<'q>> {
        if self.spec.kind.as_deref() != Some(&index.kind)
            || (index.ancestor && self.spec.ancestor.is_none())
            || index.is_redundant()
        {
            return None;
        }
        let columns = index.columns();
        let prefix_length = columns.len().checked_sub(self.suffix.len())?;
        let (prefix, suffix) = columns.split_at(prefix_length);
        let suffix: Sorts<'q> = suffix.iter().map(sort_of).collect();
        let has_equality =
            |column: &Column| self.equal.iter().any(|(name, _)| *name == column.name);
        if prefix.iter().all(has_equality) && self.accepts_suffix(&suffix) {
            Some(Fit { index, suffix })
        } else {
            None
        }
    }

    /// Whether a suffix of the right length has the exact columns, and then each group's.
    fn accepts_suffix(&self, suffix: &[Sort<'_>]) -> bool {
        let mut start = self.exact_columns;
        if suffix[..start] != self.suffix[..start] {
            return false;
        }
        for &end in &self.group_ends {
            let group = &suffix[start..end];
            let is_in_group =
                |wanted: &Sort<'_>| group.iter().any(|column| column.name == wanted.name);
            if !self.suffix[start..end].iter().all(is_in_group) {
                return false;
            }
            start = end;
        }
        true
    }

    /// Picks reads until every equality and the ancestor are covered, each time taking the read
    /// that covers the most. Returns `None` if these indexes cannot cover them all.
    fn cover(
        &self,
        indexes: impl Iterator<Item = &'q IndexDefinition> + Clone,
    ) -> Option<Reads<'q>> {
        let mut uncovered = self.equal.clone();
        // With no suffix, entries are in key order, and the ancestor is just a range of them.
        let mut needs_ancestor = self.spec.ancestor.is_some() && !self.suffix.is_empty();
        let mut reads = Reads::new();
        while reads.is_empty() || needs_ancestor || !uncovered.is_empty() {
            let composite = indexes.clone().map(|index| self.read(index, &uncovered));
            // A built-in index lists equal values in key order, so it serves only an empty suffix.
            let built_in = match uncovered.first() {
                Some(&(name, value)) if self.suffix.is_empty() => Some(Read::built_in(name, value)),
                _ => None,
            };
            let gain = |read: &Read<'_>| {
                let equalities =
                    uncovered.iter().filter(|equality| read.covers(**equality)).count();
                equalities + usize::from(needs_ancestor && read.has_ancestor())
            };
            let useful =
                composite.chain(built_in).filter(|read| reads.is_empty() || gain(read) > 0);
            // Of reads that are equally good this takes the first, and `max_by_key` would not.
            let best = useful.min_by_key(|read| Reverse((gain(read), read.has_ancestor())))?;
            uncovered.retain(|equality| !best.covers(*equality));
            if best.has_ancestor() {
                needs_ancestor = false;
            }
            reads.push(best);
        }
        Some(reads)
    }

    /// Reads a fitting index. Where a property has several equalities, it takes an uncovered one.
    fn read(&self, index: &'q IndexDefinition, uncovered: &[(&'q str, &'q Literal)]) -> Read<'q> {
        let columns = index.columns();
        let prefix = columns[..columns.len() - self.suffix.len()].iter().filter_map(|column| {
            let equality =
                uncovered.iter().chain(&self.equal).find(|(name, _)| *name == column.name);
            equality.map(|(_, value)| (sort_of(column), *value))
        });
        Read { source: Source::Composite(index), prefix: prefix.collect() }
    }

    /// The next index to add to those that fit.
    ///
    /// A text has thousands of terms, and an index has an entry for each combination of its
    /// columns' values. So each searched property gets an index of its own, and the other
    /// equalities share one.
    fn recommend_among(&self, fits: &[Fit<'q>]) -> IndexDefinition {
        let indexes = fits.iter().filter(|fit| fit.suffix == self.suffix).map(|fit| fit.index);
        for (name, _) in &self.equal {
            let mut part = self.clone();
            part.equal.retain(|(other, _)| searched_property(other) == searched_property(name));
            let fitting = indexes.clone().filter(|index| part.fit(index).is_some());
            if part.cover(fitting).is_none() {
                return part.recommend();
            }
        }
        self.recommend()
    }

    /// The index that App Engine's development server would write.
    fn recommend(&self) -> IndexDefinition {
        let equal =
            self.equal.iter().map(|(name, _)| Sort { name, direction: Direction::Ascending });
        let mut columns: Vec<_> = equal.collect();
        columns.sort_unstable();
        columns.dedup();
        columns.extend(&self.suffix);
        let column = |sort: Sort<'_>| Column::new(sort.name.to_owned(), sort.direction);
        IndexDefinition {
            kind: self.spec.kind.as_deref().unwrap_or_default().to_owned(),
            ancestor: self.spec.ancestor.is_some(),
            properties: columns.into_iter().map(column).collect(),
        }
    }
}

fn sort_of(column: &Column) -> Sort<'_> {
    Sort { name: &column.name, direction: column.direction }
}
