//! Work that makes later reads cheaper. It has a thread of its own, and changes no row.
//!
//! - Once commits pause, the engine [tidies](Engine::tidy) its files.
//! - Once a scan has stepped over many deleted rows, the engine [purges](Engine::purge) them.
//! - Once many gets have missed the cache, it is *warmed*: its unused room is filled with entities.
//!   A scan reads those for a tenth of what their gets would cost.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use kinstore_core::Result;
use kinstore_core::backend::IndexClass;
use parking_lot::{Condvar, Mutex};

use crate::engine::Engine;
use crate::state::Shared;

/// How long without a commit counts as a pause.
const PAUSE: Duration = Duration::from_millis(200);
/// After a purge, the next one waits this many times as long as it took.
const REST_PER_PURGE: u32 = 10;
/// A program that reads fewer entities than this would not gain from a warm cache.
const MISSES_BEFORE_WARMING: u32 = 1_000;

/// How the rest of the store calls on the thread.
#[derive(Default)]
pub(crate) struct Upkeep {
    agenda: Mutex<Agenda>,
    changed: Condvar,
    misses: AtomicU32,
}

#[derive(Default)]
struct Agenda {
    tidy_at: Option<Instant>,
    wants_purge: bool,
    /// Until then, a call for a purge is ignored.
    rests_until: Option<Instant>,
    wants_warming: bool,
    is_stopped: bool,
}

enum Chore {
    Tidy,
    Purge,
    Warm,
}

impl Upkeep {
    pub(crate) fn note_commit(&self) {
        let earlier = self.agenda.lock().tidy_at.replace(Instant::now() + PAUSE);
        if earlier.is_none() {
            self.changed.notify_one();
        }
    }

    /// Counts a get that the cache could not serve.
    pub(crate) fn note_miss(&self) {
        if self.misses.load(Ordering::Relaxed) < MISSES_BEFORE_WARMING
            && self.misses.fetch_add(1, Ordering::Relaxed) + 1 == MISSES_BEFORE_WARMING
        {
            self.agenda.lock().wants_warming = true;
            self.changed.notify_one();
        }
    }

    pub(crate) fn ask_for_purge(&self) {
        let mut agenda = self.agenda.lock();
        if agenda.rests_until.is_none_or(|end| end <= Instant::now()) {
            agenda.wants_purge = true;
            self.changed.notify_one();
        }
    }

    pub(crate) fn stop(&self) {
        self.agenda.lock().is_stopped = true;
        self.changed.notify_one();
    }

    /// Waits until a chore is due, or the store is closed.
    fn next_chore(&self) -> Option<Chore> {
        let mut agenda = self.agenda.lock();
        while !agenda.is_stopped {
            if std::mem::take(&mut agenda.wants_warming) {
                return Some(Chore::Warm);
            }
            if std::mem::take(&mut agenda.wants_purge) {
                return Some(Chore::Purge);
            }
            match agenda.tidy_at {
                Some(due) if due <= Instant::now() => {
                    agenda.tidy_at = None;
                    return Some(Chore::Tidy);
                }
                Some(due) => drop(self.changed.wait_until(&mut agenda, due)),
                None => self.changed.wait(&mut agenda),
            }
        }
        None
    }
}

/// The work of the thread.
pub(crate) fn serve(engine: &dyn Engine, shared: &Shared) {
    // The last program may have ended before it had a pause.
    shared.upkeep.note_commit();
    while let Some(chore) = shared.upkeep.next_chore() {
        let outcome = match chore {
            Chore::Tidy => tidy(engine, &shared.upkeep),
            Chore::Purge => purge(engine, &shared.upkeep),
            Chore::Warm => warm(shared),
        };
        if let Err(error) = outcome
            && !shared.stopping.load(Ordering::Relaxed)
        {
            tracing::warn!(%error, "the store's upkeep failed");
        }
    }
}

fn tidy(engine: &dyn Engine, upkeep: &Upkeep) -> Result<()> {
    if engine.tidy()? {
        // It goes on at once, unless a commit has put it off meanwhile.
        upkeep.agenda.lock().tidy_at.get_or_insert_with(Instant::now);
    }
    Ok(())
}

/// An open stream keeps deleted rows alive, and scans then call for purges without end. So each is
/// followed by a rest.
fn purge(engine: &dyn Engine, upkeep: &Upkeep) -> Result<()> {
    let started = Instant::now();
    let outcome = engine.purge();
    let mut agenda = upkeep.agenda.lock();
    agenda.wants_purge = false;
    agenda.rests_until = Some(Instant::now() + started.elapsed() * REST_PER_PURGE);
    outcome
}

/// Offers the cache the store's first entities, up to the cache's own size.
pub(crate) fn warm(shared: &Shared) -> Result<()> {
    let catalogue = shared.state()?.catalogue.clone();
    let kinds = catalogue.indexes().filter(|(_, index)| index.class == IndexClass::Keys);
    let mut bytes_left = shared.caches.bytes;
    for (_, kind) in kinds {
        let mut start = Vec::new();
        while bytes_left > 0 {
            // Each page is of the latest state, so that no snapshot is held for long.
            let rows = shared.state()?.offer_to_cache(kind, &start)?;
            bytes_left = bytes_left.saturating_sub(rows.as_bytes().len());
            let Some(last) = rows.last_before_more() else { break };
            start = [last.entry, &[0]].concat();
        }
    }
    Ok(())
}
