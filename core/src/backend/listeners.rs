//! Waking the tasks that wait for a write.
//!
//! A [`Listener`] waits for the writes to one [`Topic`]. A backend keeps its listeners in
//! [`Listeners`], and wakes them once a commit is visible. Kinds and keys are compared by their
//! hashes, so a listener may be woken in vain. It is never told what was written: it reads the
//! store again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use crate::values::AnyKey;

/// The most hashes of scopes in one notice.
const NOTICE_SCOPES: usize = 300;

/// The entities of one kind or of all, within one *scope* or in the whole store. A scope is a
/// namespace, or a key with its descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Topic {
    kind: Option<u32>,
    scope: Option<u32>,
}

impl Topic {
    pub(crate) fn new(kind: Option<&str>, scope: Option<&[u8]>) -> Self {
        Self { kind: kind.map(|kind| hash(kind.as_bytes())), scope: scope.map(hash) }
    }
}

/// The listeners of one open backend.
#[derive(Debug, Default)]
pub struct Listeners {
    by_kind: Mutex<HashMap<Option<u32>, ByScope>>,
    hears_every_write: AtomicBool,
}

/// Each channel holds how many times its topic has been woken.
type ByScope = HashMap<Option<u32>, watch::Sender<u64>>;

/// Waits for the writes to one topic, until it is dropped.
#[derive(Debug)]
pub struct Listener {
    listeners: Arc<Listeners>,
    topic: Topic,
    wakes: watch::Receiver<u64>,
}

/// What a commit has written, in a few kilobytes, for the listeners of another process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// For each kind, its scopes. `None` means that they were too many to list.
    kinds: BTreeMap<u32, Option<BTreeSet<u32>>>,
    #[serde(skip)]
    scopes_listed: usize,
}

impl Listeners {
    /// Adds a listener.
    pub fn add(self: &Arc<Self>, topic: Topic) -> Listener {
        let mut by_kind = self.by_kind.lock();
        let by_scope = by_kind.entry(topic.kind).or_default();
        let sender = by_scope.entry(topic.scope).or_default();
        Listener { listeners: self.clone(), topic, wakes: sender.subscribe() }
    }

    /// Says whether the backend hears of every write to the store. While it does not, as at first,
    /// listeners poll.
    pub fn set_hears_every_write(&self, hears: bool) {
        let heard = self.hears_every_write.swap(hears, Ordering::SeqCst);
        if heard != hears {
            self.wake_all();
        }
    }

    /// What was last [set](Self::set_hears_every_write).
    pub fn hears_every_write(&self) -> bool {
        self.hears_every_write.load(Ordering::SeqCst)
    }

    /// The hashes of the kinds that have listeners, as [`Notice::kinds`] gives them. `None` is
    /// every kind.
    pub fn kinds(&self) -> Vec<Option<u32>> {
        self.by_kind.lock().keys().copied().collect()
    }

    /// Wakes the listeners that the writes of these keys concern.
    pub fn wake_for<'a>(&self, keys: impl IntoIterator<Item = &'a AnyKey>) {
        let by_kind = self.by_kind.lock();
        if by_kind.is_empty() {
            return;
        }
        for key in keys {
            let Some(kind) = kind_of(key) else { continue };
            for by_scope in listeners_of(&by_kind, kind) {
                wake_scopes(by_scope, scopes_of(key));
            }
        }
    }

    /// Wakes the listeners that a commit concerns.
    pub fn wake(&self, notice: &Notice) {
        let by_kind = self.by_kind.lock();
        for (kind, scopes) in &notice.kinds {
            for by_scope in listeners_of(&by_kind, *kind) {
                match scopes {
                    Some(scopes) => wake_scopes(by_scope, scopes.iter().copied()),
                    None => by_scope.values().for_each(wake),
                }
            }
        }
    }

    /// Wakes every listener: when the catalogue has changed, or the store is closed.
    pub fn wake_all(&self) {
        self.by_kind.lock().values().flat_map(ByScope::values).for_each(wake);
    }
}

impl Listener {
    /// How many times the listener has been woken. Take this count before reading the store.
    pub(crate) fn wakes(&self) -> u64 {
        *self.wakes.borrow()
    }

    /// Returns once the listener has been woken more than `wakes` times.
    pub(crate) async fn woken_after(&self, wakes: u64) {
        // The sender lasts as long as any of its listeners.
        self.wakes.clone().wait_for(|now| *now != wakes).await.ok();
    }

    pub(crate) fn hears_every_write(&self) -> bool {
        self.listeners.hears_every_write()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut by_kind = self.listeners.by_kind.lock();
        // Drop the receiver under the lock. Otherwise two listeners that end together could each
        // see the other's receiver, and neither would remove the channel.
        self.wakes = watch::channel(0).1;
        let Some(by_scope) = by_kind.get_mut(&self.topic.kind) else { return };
        if by_scope.get(&self.topic.scope).is_some_and(watch::Sender::is_closed) {
            by_scope.remove(&self.topic.scope);
        }
        if by_scope.is_empty() {
            by_kind.remove(&self.topic.kind);
        }
    }
}

impl Notice {
    /// Adds an entity that the commit writes.
    pub fn add(&mut self, key: &AnyKey) {
        let Some(kind) = kind_of(key) else { return };
        let listed = self.kinds.entry(kind).or_insert_with(|| Some(BTreeSet::new()));
        let Some(scopes) = listed else { return };
        for scope in scopes_of(key) {
            if scopes.insert(scope) {
                self.scopes_listed += 1;
            }
        }
        if self.scopes_listed > NOTICE_SCOPES {
            *listed = None;
        }
    }

    /// The hashes of the kinds that it writes. They are the same in every release.
    pub fn kinds(&self) -> impl Iterator<Item = u32> {
        self.kinds.keys().copied()
    }
}

/// The hash of the key's kind, or `None` for the store's own entities, which nobody listens for.
fn kind_of(key: &AnyKey) -> Option<u32> {
    let kind = key.kind();
    (!crate::values::is_reserved(&kind)).then(|| hash(kind.as_bytes()))
}

/// The hashes of the scopes that a key is in: its namespace, itself and each of its ancestors.
fn scopes_of(key: &AnyKey) -> impl Iterator<Item = u32> {
    [key.namespace_prefix(), key.as_bytes()].into_iter().chain(key.ancestors()).map(hash)
}

/// The listeners of a kind, and those of every kind.
fn listeners_of(
    by_kind: &HashMap<Option<u32>, ByScope>,
    kind: u32,
) -> impl Iterator<Item = &ByScope> {
    [Some(kind), None].into_iter().filter_map(|kind| by_kind.get(&kind))
}

/// Wakes the listeners of each of these scopes, and those of the whole store.
fn wake_scopes(by_scope: &ByScope, scopes: impl Iterator<Item = u32>) {
    for scope in scopes.map(Some).chain([None]) {
        if let Some(sender) = by_scope.get(&scope) {
            wake(sender);
        }
    }
}

fn wake(sender: &watch::Sender<u64>) {
    sender.send_modify(|wakes| *wakes += 1);
}

fn hash(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_wakes_only_its_kind_and_its_scopes() {
        let book = AnyKey::new("Book", 1);
        let note = book.child("Note", 1);
        let other_book = AnyKey::new("Book", 2);
        let topics = [
            (Some("Note"), Some(book.as_bytes()), true),
            (Some("Note"), Some(note.as_bytes()), true),
            (Some("Note"), Some(book.namespace_prefix()), true),
            (Some("Note"), None, true),
            (None, Some(book.as_bytes()), true),
            (Some("Note"), Some(other_book.as_bytes()), false),
            (Some("Note"), Some(b"tenant\0"), false),
            (Some("Book"), Some(book.as_bytes()), false),
        ];
        let mut notice = Notice::default();
        notice.add(&note);
        for (kind, scope, is_woken) in topics {
            let listeners = Arc::<Listeners>::default();
            let listener = listeners.add(Topic::new(kind, scope));
            listeners.wake_for([&note]);
            listeners.wake(&notice);
            assert_eq!(listener.wakes(), 2 * u64::from(is_woken), "{kind:?} {scope:?}");
            drop(listener);
            assert_eq!(listeners.kinds(), []);
        }
    }

    #[test]
    fn a_large_notice_stays_short_and_wakes_its_whole_kind() {
        let mut notice = Notice::default();
        for id in 1..10_000 {
            notice.add(&AnyKey::new("Note", id));
        }
        assert!(serde_json::to_string(&notice).unwrap().len() < 100);
        let listeners = Arc::<Listeners>::default();
        let listener = listeners.add(Topic::new(Some("Note"), Some(b"any")));
        listeners.wake(&notice);
        assert_eq!(listener.wakes(), 1);
    }
}
