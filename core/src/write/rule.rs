//! Rules: what the catalogue adds to a write.
//!
//! A rule turns the change of one entity into reads and writes of others, which commit with it. The
//! catalogue lists a kind's rules, so every writer obeys them, and no backend knows of them. A
//! [unique constraint](super::unique) is one, as are an [aggregate](super::aggregate), a
//! [reference](super::reference) and a [subscription](super::subscription).
//!
//! A rule does no reading itself. It names the keys that it needs, so that a whole batch's can be
//! read together.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::total::Total;
use crate::catalogue::{Catalogue, Expiry, Kind};
use crate::values::{AnyKey, Result, Stored};

/// What one mutation does to its entity.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub(crate) key: AnyKey,
    pub(crate) old: Option<Stored>,
    pub(crate) new: Option<Stored>,
}

pub(crate) trait Rule: Sync {
    /// What this adds to an edit, if anything. An error refuses the edit.
    fn effect(&self, edit: &Edit, expiry: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>>;

    /// What this adds for an entity that may have been stored before the rule was, given as an edit
    /// that creates it. Applying the effect a second time must change nothing.
    fn backfill(
        &self,
        edit: &Edit,
        expiry: Option<&Expiry>,
    ) -> Result<Option<Box<dyn Effect + '_>>> {
        self.effect(edit, expiry)
    }

    /// Whether it can refuse an edit. A dry run leaves out the rules that cannot.
    fn can_refuse(&self) -> bool {
        true
    }
}

/// What one rule adds to one edit.
pub(crate) trait Effect: Send + Sync {
    /// The keys that it needs, given what has been read. It is asked until all that it names are
    /// read.
    fn keys_to_read(&self, overlay: &Overlay) -> Vec<AnyKey>;

    /// Adds its writes. An error refuses the edit.
    fn apply(&self, overlay: &mut Overlay) -> Result<()>;
}

impl Kind {
    pub(crate) fn rules(&self) -> impl Iterator<Item = &dyn Rule> {
        let references = self.references.iter().map(|reference| reference as &dyn Rule);
        let uniques = self.uniques.iter().map(|unique| unique as &dyn Rule);
        let aggregates = self.aggregates.iter().map(|aggregate| aggregate as &dyn Rule);
        let subscriptions = self.subscribers().map(|subscription| subscription as &dyn Rule);
        references.chain(uniques).chain(aggregates).chain(subscriptions)
    }

    pub(crate) fn has_rules(&self) -> bool {
        self.rules().next().is_some()
    }
}

/// Entities as they were read, under the writes that have been worked out so far.
pub(crate) struct Overlay {
    pub(crate) read: HashMap<AnyKey, Option<Stored>>,
    pub(crate) written: BTreeMap<AnyKey, Option<Stored>>,
    /// What to add to totals, which are not read.
    pub(crate) added: BTreeMap<AnyKey, Total>,
    pub(crate) expiry: Option<Expiry>,
    pub(crate) catalogue: Arc<Catalogue>,
    /// In microseconds.
    pub(crate) now: i64,
}

impl Overlay {
    pub(crate) fn new(catalogue: &Arc<Catalogue>, now: i64) -> Self {
        Self {
            read: HashMap::default(),
            written: BTreeMap::new(),
            added: BTreeMap::new(),
            expiry: None,
            catalogue: catalogue.clone(),
            now,
        }
    }

    /// The entity of a key that has been read or written.
    pub(crate) fn get(&self, key: &AnyKey) -> Option<&Stored> {
        self.written.get(key).or_else(|| self.read.get(key))?.as_ref()
    }

    pub(crate) fn set(&mut self, key: &AnyKey, stored: Option<Stored>) {
        self.written.insert(key.clone(), stored);
    }

    pub(crate) fn add(&mut self, key: &AnyKey, change: Total) {
        self.added.entry(key.clone()).or_default().add(change);
    }
}
