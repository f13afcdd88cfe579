//! The changes of one entity that wait for one subscription, as an entity of the store's own.
//!
//! Only a queue's first change can be delivered, which keeps an entity's changes in order. A writer
//! appends to the queue in its transaction. All that a consumer does is a [`QueueStep`]: a function
//! of the stored queue, which needs no transaction, and does nothing if another consumer has been
//! first.

use crate::catalogue::{CHANGES, DUE, QUEUES};
use crate::values::{AnyKey, Error, Result, Stored, Type, Version};

/// The most bytes of a failure's reason that are kept.
const REASON_BYTES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    pub(crate) first: ChangeId,
    /// How many changes it has. It is deleted with the last.
    pub(crate) length: i64,
    /// The first change, if it is small and started the queue. Any other is in
    /// [parts](ChangeId::part).
    pub(crate) inline: Option<Vec<u8>>,
    /// When the first change became the first, in microseconds.
    pub(crate) since: i64,
    /// How many times the first change has been leased.
    pub(crate) attempts: u32,
    pub(crate) state: QueueState,
    /// Why the last attempt failed.
    pub(crate) failure: Option<String>,
}

/// Names one change. No other ever has the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChangeId {
    /// Tells the change's queue from earlier queues of the same entity.
    pub(crate) queue: i64,
    pub(crate) number: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueState {
    Ready,
    /// A consumer has the first change, under a lease with a random id.
    Leased {
        lease: i64,
        until: i64,
    },
    BackingOff {
        until: i64,
    },
    SetAside,
}

/// A part of the index of a subscription's queues. Each is sorted by a time.
#[derive(Clone, Copy)]
pub(crate) enum Section {
    /// By when the lease or the back-off ends.
    Delayed = 0,
    /// By when they became ready. They are due whatever a consumer's clock says.
    Ready = 1,
    SetAside = 2,
}

/// What is done to a queue outside a write of its entity.
#[derive(Clone, Debug)]
pub(crate) enum QueueStep {
    /// Leases the first change if that is due, or sets it aside if it has had its attempts.
    Claim {
        lease: i64,
        now: i64,
        until: i64,
        most_attempts: u32,
    },
    Renew {
        lease: i64,
        until: i64,
    },
    /// Takes the first change off, unless it is leased to another.
    Acknowledge {
        change: ChangeId,
        lease: Option<i64>,
        now: i64,
    },
    /// Ends a lease whose change has failed. Without a time to try again, the change is set aside.
    Fail {
        lease: i64,
        retry_at: Option<i64>,
        reason: String,
    },
    /// Ends a lease whose change was never handed out.
    GiveBack {
        lease: i64,
    },
    /// Makes the lease run out now, whoever holds it.
    EndLease,
    /// Makes a change that was set aside ready, as if it were new.
    Retry {
        change: ChangeId,
    },
}

impl ChangeId {
    /// The key of one of the parts of this change, of the queue at `queue_key`.
    pub(crate) fn part(self, queue_key: &AnyKey, part: usize) -> AnyKey {
        let name = format!("{}:{:x}:{}:{part}", queue_key.id(), self.queue, self.number);
        Queue::entity_of(queue_key).child(CHANGES, name)
    }
}

impl Section {
    /// The value that a queue of this section has in the index.
    pub(crate) fn due(self, subscription: u32, time: i64) -> Vec<u8> {
        let ordered_time = (time ^ i64::MIN).to_be_bytes();
        [&subscription.to_be_bytes()[..], &[self as u8], &ordered_time].concat()
    }

    /// The section and the time in a value that [`due`](Self::due) gave.
    pub(crate) fn of(due: &[u8]) -> Result<(Self, i64)> {
        let [_, _, _, _, section, time @ ..] = <[u8; 13]>::try_from(due).map_err(|_| damaged())?;
        let section = match section {
            0 => Self::Delayed,
            1 => Self::Ready,
            2 => Self::SetAside,
            _ => return Err(damaged()),
        };
        Ok((section, i64::from_be_bytes(time) ^ i64::MIN))
    }
}

impl Queue {
    pub(crate) fn key(entity: &AnyKey, subscription: u32) -> AnyKey {
        entity.child(QUEUES, subscription.to_string())
    }

    /// The key of the entity whose changes a queue has.
    pub(crate) fn entity_of(key: &AnyKey) -> AnyKey {
        key.parent().unwrap_or_else(|| key.clone())
    }

    /// The id of the subscription that a queue, or a part of a change, belongs to.
    pub(crate) fn subscription_of(key: &AnyKey) -> Option<u32> {
        key.id().name()?.split(':').next()?.parse().ok()
    }

    /// A queue that is ready, with `length` changes.
    pub(crate) fn starting_at(first: ChangeId, length: i64, now: i64) -> Self {
        Self {
            first,
            length,
            inline: None,
            since: now,
            attempts: 0,
            state: QueueState::Ready,
            failure: None,
        }
    }

    pub(crate) fn lease(&self) -> Option<i64> {
        match self.state {
            QueueState::Leased { lease, .. } => Some(lease),
            _ => None,
        }
    }

    /// Whether the holder of this lease, which may have run out, can still acknowledge this change.
    pub(crate) fn can_acknowledge(&self, change: ChangeId, lease: Option<i64>) -> bool {
        self.first == change && (self.lease().is_none() || self.lease() == lease)
    }

    fn is_due(&self, now: i64) -> bool {
        match self.state {
            QueueState::Ready => true,
            QueueState::Leased { until, .. } | QueueState::BackingOff { until } => until <= now,
            QueueState::SetAside => false,
        }
    }

    pub(crate) fn encode(&self, key: &AnyKey, version: Version) -> Result<Stored> {
        let subscription = Self::subscription_of(key).ok_or_else(damaged)?;
        let due = match self.state {
            QueueState::Ready => Section::Ready.due(subscription, self.since),
            QueueState::Leased { until, .. } | QueueState::BackingOff { until } => {
                Section::Delayed.due(subscription, until)
            }
            QueueState::SetAside => Section::SetAside.due(subscription, self.since),
        };
        Stored::encode(key, version, |out| {
            out.property(DUE.as_bytes(), true).raw(Type::Bytes, &due);
            let numbers = [
                ("id", Some(self.first.queue)),
                ("first", Some(self.first.number)),
                ("length", Some(self.length)),
                ("since", Some(self.since)),
                ("attempts", Some(self.attempts.into())),
                ("lease", self.lease()),
            ];
            for (name, number) in numbers {
                if let Some(number) = number {
                    out.property(name.as_bytes(), false).number(Type::Integer, number);
                }
            }
            if let Some(failure) = &self.failure {
                out.property(b"failure", false).raw(Type::String, failure.as_bytes());
            }
            if let Some(change) = &self.inline {
                out.property(b"change", false).raw(Type::Bytes, change);
            }
            Ok(())
        })
    }

    pub(crate) fn decode(stored: &Stored) -> Result<Self> {
        let mut queue = Self::starting_at(ChangeId { queue: 0, number: 0 }, 0, 0);
        let mut due = &[][..];
        let mut lease = None;
        for field in stored.record() {
            let field = field?;
            let number = || field.value.number(Type::Integer);
            match field.name()? {
                DUE => due = field.value.payload(),
                "id" => queue.first.queue = number()?,
                "first" => queue.first.number = number()?,
                "length" => queue.length = number()?,
                "since" => queue.since = number()?,
                "attempts" => queue.attempts = number()?.try_into().map_err(|_| damaged())?,
                "lease" => lease = Some(number()?),
                "failure" => queue.failure = Some(field.value.str()?.to_owned()),
                "change" => queue.inline = Some(field.value.payload().to_vec()),
                _ => {}
            }
        }
        let (section, until) = Section::of(due)?;
        queue.state = match section {
            Section::Delayed if let Some(lease) = lease => QueueState::Leased { lease, until },
            Section::Delayed => QueueState::BackingOff { until },
            Section::Ready => QueueState::Ready,
            Section::SetAside => QueueState::SetAside,
        };
        if queue.length < 1 || queue.first.number.checked_add(queue.length).is_none() {
            return Err(damaged());
        }
        Ok(queue)
    }
}

impl QueueStep {
    /// What to store in place of a queue.
    pub(super) fn applied_to(
        &self,
        key: &AnyKey,
        current: Option<&Stored>,
        version: Version,
    ) -> Result<Option<Stored>> {
        let Some(current) = current else { return Ok(None) };
        let before = Queue::decode(current).map_err(|error| error.with_key(key))?;
        match self.next(before.clone()) {
            Some(after) if after == before => Ok(Some(current.clone())),
            Some(after) => after.encode(key, version).map(Some),
            None => Ok(None),
        }
    }

    /// The queue after this step, or `None` once its last change has been acknowledged.
    fn next(&self, mut queue: Queue) -> Option<Queue> {
        let held = queue.lease();
        match *self {
            Self::Claim { lease, now, until, most_attempts } if queue.is_due(now) => {
                if held.is_some() {
                    queue.failure = Some("its lease ran out".to_owned());
                }
                // A first claim is made ahead of need, so its process may have ended without
                // handing it out.
                let may_be_undelivered = held.is_some() && queue.attempts == 1;
                if queue.attempts < most_attempts || may_be_undelivered {
                    queue.attempts += 1;
                    queue.state = QueueState::Leased { lease, until };
                } else {
                    queue.state = QueueState::SetAside;
                }
            }
            Self::Renew { lease, until } if held == Some(lease) => {
                queue.state = QueueState::Leased { lease, until }
            }
            Self::Acknowledge { change, lease, now } if queue.can_acknowledge(change, lease) => {
                if queue.length <= 1 {
                    return None;
                }
                let second = ChangeId { number: change.number + 1, ..change };
                return Some(Queue::starting_at(second, queue.length - 1, now));
            }
            Self::Fail { lease, retry_at, ref reason } if held == Some(lease) => {
                queue.state = match retry_at {
                    Some(until) => QueueState::BackingOff { until },
                    None => QueueState::SetAside,
                };
                queue.failure = Some(reason[..reason.floor_char_boundary(REASON_BYTES)].to_owned());
            }
            Self::GiveBack { lease } if held == Some(lease) => {
                queue.attempts = queue.attempts.saturating_sub(1);
                queue.state = if queue.attempts == 0 {
                    QueueState::Ready
                } else {
                    QueueState::BackingOff { until: i64::MIN }
                };
            }
            Self::EndLease if let Some(lease) = held => {
                queue.state = QueueState::Leased { lease, until: i64::MIN }
            }
            Self::Retry { change }
                if queue.first == change && queue.state == QueueState::SetAside =>
            {
                queue.attempts = 0;
                queue.state = QueueState::Ready;
            }
            _ => {}
        }
        Some(queue)
    }
}

fn damaged() -> Error {
    Error::corrupt("a subscription's queue")
}
