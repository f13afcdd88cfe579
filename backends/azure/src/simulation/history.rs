//! Every state that the table has held of each document: the truth that answers are held against.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kinstore_core::AnyKey;

use crate::names;
use crate::service::Cells;

/// What a document's note says: which write it is, and its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    pub(super) write: u64,
    pub(super) rank: u64,
}

impl Label {
    pub(super) fn note(self) -> String {
        format!("<label {} {} >", self.write, self.rank)
    }

    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let (_, rest) = text.split_once("<label ")?;
        let mut numbers = rest.split(' ').map_while(|word| word.parse().ok());
        Some(Self { write: numbers.next()?, rank: numbers.next()? })
    }
}

/// A state, or none for an absent document, and the moments at which it may have been current. A
/// marked row changes at some moment between its mark and its replacement, so these can overlap.
pub(super) struct State {
    pub(super) label: Option<Label>,
    moments: RangeInclusive<u64>,
}

#[derive(Default)]
pub(super) struct History {
    moment: u64,
    pub(super) states: BTreeMap<AnyKey, Vec<State>>,
    marked_at: BTreeMap<AnyKey, u64>,
}

impl History {
    pub(super) fn now(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    /// Notes what an entity's row now holds.
    pub(super) fn note(&mut self, row_key: &str, cells: Option<&Cells>) {
        let key = AnyKey::from_bytes(&names::bytes_of(row_key).unwrap()).unwrap();
        let now = self.now();
        let since = self.marked_at.remove(&key).unwrap_or(now);
        if cells.is_some_and(is_marked) {
            self.marked_at.insert(key, since);
            return;
        }
        let parts = cells.into_iter().flat_map(|cells| [&cells.data, &cells.tail]).flatten();
        let label = Label::read(&parts.flatten().copied().collect::<Vec<_>>());
        let states = self
            .states
            .entry(key)
            .or_insert_with(|| vec![State { label: None, moments: 0..=u64::MAX }]);
        if let Some(last) = states.last_mut().filter(|last| last.label != label) {
            last.moments = *last.moments.start()..=now;
            states.push(State { label, moments: since..=u64::MAX });
        }
    }

    /// What a document may have been at some moment of a span.
    pub(super) fn during(&self, key: &AnyKey, span: &RangeInclusive<u64>) -> Vec<Option<Label>> {
        let overlaps = |state: &&State| {
            state.moments.start() <= span.end() && span.start() <= state.moments.end()
        };
        let Some(states) = self.states.get(key) else { return vec![None] };
        states.iter().filter(overlaps).map(|state| state.label).collect()
    }
}

pub(super) fn is_marked(cells: &Cells) -> bool {
    cells.mark.as_ref().is_some_and(|mark| mark != "null")
}
