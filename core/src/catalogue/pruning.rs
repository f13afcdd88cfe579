//! The two changes of a prune: marking kinds and indexes, and removing those that stayed unused.

use std::collections::BTreeSet;

use super::contents::Catalogue;
use super::format::Feature;
use super::generation::Generation;
use super::index::IndexRef;
use super::kind::Kind;

impl Catalogue {
    /// Marks these indexes, and the kinds of those that are key indexes. It returns the mark.
    pub(crate) fn mark_for_pruning(&mut self, candidates: &BTreeSet<IndexRef>) -> Generation {
        self.require(Feature::Pruning);
        let mark = self.generation.advance();
        self.narrow_where(|kind| {
            let mut is_marked = candidates.contains(&kind.keys());
            if is_marked {
                kind.pruning = Some(mark);
            }
            for index in kind.indexes.iter_mut() {
                if candidates.contains(&index.reference) {
                    index.pruning = Some(mark);
                    is_marked = true;
                }
            }
            is_marked
        });
        mark
    }

    /// Removes what still has the mark and is empty, takes the mark off the rest, and counts what
    /// it removed.
    pub(crate) fn remove_marked(&mut self, mark: Generation, empty: &BTreeSet<IndexRef>) -> u64 {
        let before = self.size();
        self.kinds.retain(|_, kind| {
            if kind.pruning != Some(mark) {
                return true;
            }
            kind.pruning = None;
            !empty.contains(&kind.keys()) || !kind.subscriptions.is_empty()
        });
        self.narrow_where(|kind| {
            let count = kind.indexes.len();
            kind.indexes.retain(|index| {
                if index.pruning != Some(mark) {
                    return true;
                }
                index.pruning = None;
                !empty.contains(&index.reference)
            });
            kind.indexes.len() < count
        });
        let names: BTreeSet<_> = self.kinds.keys().cloned().collect();
        for kind in self.kinds.values_mut() {
            kind.referrers.retain(|name| names.contains(name));
        }
        self.pruned = self.generation.advance();
        (before - self.size()) as u64
    }

    /// Changes each kind, and narrows the kinds for which `change` returns true.
    fn narrow_where(&mut self, change: impl Fn(&mut Kind) -> bool) {
        let mut changed = Vec::new();
        for (name, kind) in &mut self.kinds {
            if change(kind) {
                changed.push(name.clone());
            }
        }
        for name in changed {
            self.narrow(&name);
        }
    }
}
