//! Finds the indexes that serve one branch, or the one index to recommend.
//!
//! An index fits if it ends in the *suffix* (the sorts, the inequality and the projection) and
//! has only equality properties before that. Fitting indexes with the same suffix list their
//! entries in the same order, so together they can cover equalities that none covers alone.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::{Conjunction, Sort, Sorts, Spec};
use crate::values::{Column, Direction, Error, IndexDefinition, KEY, Literal, Result};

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

impl Read<'_> {
    pub(crate) fn has_ancestor(&self) -> bool {
        matches!(self.source, Source::Composite(index) if index.ancestor)
    }
}

type Reads<'q> = SmallVec<[Read<'q>; 1]>;

/// What a branch asks of an index.
pub(super) struct Shape<'q> {
    spec: &'q Spec,
    equal: SmallVec<[(&'q str, &'q Literal); 2]>,
    /// The suffix to recommend.
    suffix: Sorts<'q>,
    /// How many columns of the suffix must be as they stand. The rest may go either way.
    exact_columns: usize,
    /// Where each later group of columns ends. Within a group, any order will do.
    group_ends: SmallVec<[usize; 3]>,
}

impl<'q> Shape<'q> {
    pub(super) fn new(spec: &'q Spec, terms: &Conjunction<'q>, order: &[Sort<'q>]) -> Self {
        let mut shape = Self::exact(spec, terms, terms.sorts(order));
        let ranged = terms.ranged();
        // Every index ends in the key, so a range of keys needs no column of its own, unless
        // projected values would come between.
        shape.add_group(ranged.filter(|name| *name != KEY || !spec.projection.is_empty()));
        shape.add_group(spec.distinct.iter().map(|name| &**name));
        shape.add_group(spec.projection.iter().map(|name| &**name));
        if shape.suffix.is_empty() {
            shape.equal.retain(|(name, _)| *name != KEY);
        }
        shape
    }

    /// A shape that only this very suffix will serve.
    pub(super) fn exact(spec: &'q Spec, terms: &Conjunction<'q>, suffix: Sorts<'q>) -> Self {
        let equal = terms.equal.clone();
        Self { spec, equal, exact_columns: suffix.len(), suffix, group_ends: SmallVec::new() }
    }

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
        let ancestor = self.spec.ancestor.is_some();
        let built_in = match self.suffix.as_slice() {
            _ if !self.equal.is_empty() => None,
            [] => Some(Source::Keys),
            [only] if !ancestor && only.name != KEY => Some(Source::BuiltIn(*only)),
            _ => None,
        };
        if let Some(source) = built_in {
            return Ok((self.suffix, smallvec![Read { source, prefix: SmallVec::new() }]));
        }

        let fitting: SmallVec<[_; 4]> = indexes.iter().filter_map(|it| self.fit(it)).collect();
        // The recommended suffix wins a tie, and then the least, so that the order of the
        // manifest never decides the order of results.
        let others = fitting.iter().map(|(_, suffix)| suffix).filter(|it| **it != self.suffix);
        let plans = std::iter::once(&self.suffix).chain(others).filter_map(|suffix| {
            let same = fitting.iter().filter(|(_, other)| other == suffix);
            Some((suffix, self.cover(same.map(|(index, _)| *index))?))
        });
        match plans.min_by_key(|(suffix, reads)| (reads.len(), **suffix != self.suffix, *suffix)) {
            Some((suffix, reads)) => Ok((suffix.clone(), reads)),
            None => Err(Error::needs_index(self.recommend())),
        }
    }

    /// The index and its suffix, if it fits.
    fn fit(&self, index: &'q IndexDefinition) -> Option<(&'q IndexDefinition, Sorts<'q>)> {
        if self.spec.kind.as_deref() != Some(&index.kind)
            || (index.ancestor && self.spec.ancestor.is_none())
            || index.is_redundant()
        {
            return None;
        }
        let columns = index.columns();
        let (prefix, suffix) = columns.split_at(columns.len().checked_sub(self.suffix.len())?);
        let suffix: Sorts<'q> = suffix.iter().map(sort_of).collect();
        let starts = std::iter::once(&self.exact_columns).chain(&self.group_ends);
        let fits = suffix[..self.exact_columns] == self.suffix[..self.exact_columns]
            && prefix.iter().all(|column| self.equal.iter().any(|(name, _)| *name == column.name))
            && starts.zip(&self.group_ends).all(|(&start, &end)| {
                let has = |name| suffix[start..end].iter().any(|column| column.name == name);
                self.suffix[start..end].iter().all(|column| has(column.name))
            });
        fits.then_some((index, suffix))
    }

    /// Picks reads until every equality and the ancestor are covered, the widest first.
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
            let built_in =
                uncovered.first().filter(|_| self.suffix.is_empty()).map(|&(name, value)| {
                    let column = Sort { name, direction: Direction::Ascending };
                    Read { source: Source::BuiltIn(column), prefix: smallvec![(column, value)] }
                });
            let covers = |read: &Read<'_>, (name, value): (&str, &Literal)| {
                read.prefix.iter().any(|(column, used)| column.name == name && *used == value)
            };
            let gain = |read: &Read<'_>| {
                let equalities =
                    uncovered.iter().filter(|equality| covers(read, **equality)).count();
                equalities + usize::from(needs_ancestor && read.has_ancestor())
            };
            let useful =
                composite.chain(built_in).filter(|read| reads.is_empty() || gain(read) > 0);
            let best = useful.min_by_key(|read| Reverse((gain(read), read.has_ancestor())))?;
            uncovered.retain(|equality| !covers(&best, *equality));
            needs_ancestor &= !best.has_ancestor();
            reads.push(best);
        }
        Some(reads)
    }

    /// Reads a fitting index, with values that are still `uncovered` where there is a choice.
    fn read(&self, index: &'q IndexDefinition, uncovered: &[(&'q str, &'q Literal)]) -> Read<'q> {
        let columns = index.columns();
        let prefix = columns[..columns.len() - self.suffix.len()].iter().filter_map(|column| {
            let equality =
                uncovered.iter().chain(&self.equal).find(|(name, _)| *name == column.name);
            equality.map(|(_, value)| (sort_of(column), *value))
        });
        Read { source: Source::Composite(index), prefix: prefix.collect() }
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
