//! A subscription, as the catalogue lists it. [The rule](crate::write) records its changes.

use serde::{Deserialize, Serialize};

use super::contents::Catalogue;
use super::format::Unknown;
use super::index::{Index, IndexClass, IndexState};
use super::kind::Kind;
use crate::values::{Column, Direction, Error, ErrorKind, Result, did_you_mean};

/// The kind of the queues. Each entity that has changes waiting has one for each subscription.
pub(crate) const QUEUES: &str = "__queue__";
/// The kind of the parts of those changes that are not in their queue itself.
pub(crate) const CHANGES: &str = "__change__";
/// The one indexed property of a queue, which says when it is to be delivered.
pub(crate) const DUE: &str = "__due__";

/// Writes record their changes while it is building or ready. It is ready once no writer can be
/// unaware of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: u32,
    pub(crate) name: String,
    pub(crate) state: IndexState,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Kind {
    /// Those of its subscriptions that record changes.
    pub(crate) fn subscribers(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.iter().filter(|subscription| subscription.state != IndexState::Dropping)
    }
}

impl Index {
    /// Whether it lists every namespace's entities as if they were in the default one.
    pub(crate) fn spans_namespaces(&self) -> bool {
        self.dynamic_property() == Some(DUE)
    }
}

impl Catalogue {
    /// A kind's subscription of this name. If there is none, it adds one as building.
    pub(crate) fn add_subscription(&mut self, kind_name: &str, name: &str) -> Subscription {
        let kind = self.add_kind(kind_name);
        kind.pruning = None;
        if let Some(known) = kind.subscribers().find(|known| known.name == name) {
            return known.clone();
        }
        self.add_kind(CHANGES);
        let due = [Column::new(DUE, Direction::Ascending)];
        self.add_index(QUEUES, None, IndexClass::BuiltIn, &due, IndexState::Ready);
        let kind = self.advance(kind_name);
        kind.subscribed_at = kind.generation;
        let subscription = Subscription {
            id: kind.generation.0,
            name: name.to_owned(),
            state: IndexState::Building,
            unknown: Unknown::new(),
        };
        kind.subscriptions.push(subscription.clone());
        subscription
    }

    pub(crate) fn mark_subscribed(&mut self, id: u32) {
        for subscription in self.kinds.values_mut().flat_map(|kind| &mut kind.subscriptions) {
            if subscription.id == id && subscription.state == IndexState::Building {
                subscription.state = IndexState::Ready;
            }
        }
    }

    /// Stops a subscription recording. It returns the id of each subscription of this name,
    /// including any that is being dropped already.
    pub(crate) fn begin_unsubscribing(&mut self, kind_name: &str, name: &str) -> Result<Vec<u32>> {
        let is_named = |subscription: &Subscription| subscription.name == name;
        let subscriptions = &self.user_kind(kind_name)?.subscriptions;
        let named = subscriptions.iter().filter(|subscription| is_named(subscription));
        let ids: Vec<_> = named.map(|subscription| subscription.id).collect();
        if ids.is_empty() {
            return Err(self.no_subscription(kind_name, name));
        }
        let kind = self.advance(kind_name);
        kind.subscribed_at = kind.generation;
        for subscription in
            kind.subscriptions.iter_mut().filter(|subscription| is_named(subscription))
        {
            subscription.state = IndexState::Dropping;
        }
        Ok(ids)
    }

    /// The id of a subscription that records changes.
    pub(crate) fn subscription_id(&self, kind_name: &str, name: &str) -> Result<u32> {
        match self.user_kind(kind_name)?.subscribers().find(|known| known.name == name) {
            Some(subscription) => Ok(subscription.id),
            None => Err(self.no_subscription(kind_name, name)),
        }
    }

    fn no_subscription(&self, kind_name: &str, name: &str) -> Error {
        let known = self.kinds.get(kind_name).into_iter().flat_map(Kind::subscribers);
        let hint = did_you_mean(name, known.map(|subscription| subscription.name.as_str()));
        Error::new(ErrorKind::NotFound, format!("`{kind_name}` has no subscription {name:?}{hint}"))
    }

    /// The index of all the queues. After a repair it is the newer of two.
    pub(crate) fn index_of_queues(&self) -> Result<&Index> {
        let indexes = self.kinds.get(QUEUES).into_iter().flat_map(|kind| kind.indexes.iter());
        let mut ready = indexes.filter(|index| index.state == IndexState::Ready);
        ready
            .next_back()
            .ok_or_else(|| Error::corrupt("the catalogue, which lacks the index of the queues,"))
    }
}
