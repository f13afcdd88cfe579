//! Subscriptions, as a rule: each write appends its change to its entity's [queue](super::queue).
//!
//! The queue and the change are children of the entity, and so in its entity group. A change has
//! the entity before and after, which may be more than one entity can hold. So it is stored in
//! parts.

use xxhash_rust::xxh3::xxh3_64;

use super::queue::{ChangeId, Queue};
use super::rule::{Edit, Effect, Overlay, Rule};
use crate::catalogue::{Expiry, Kind, Subscription, live};
use crate::values::{AnyKey, Error, Record, RecordWriter, Result, Stored, Type, Version, limits};

/// A change of up to this many bytes lies in the queue itself, if it starts the queue.
const INLINE_BYTES: usize = 4 << 10;
/// Each part of a change has this many bytes, but for the last, which has fewer.
const PART_BYTES: usize = 900_000;
/// The most parts of a change.
pub(crate) const MOST_PARTS: usize = 2 * limits::ENTITY_BYTES / PART_BYTES + 1;

/// What one write did to an entity.
pub(crate) struct RecordedChange {
    /// In microseconds.
    pub(crate) time: i64,
    pub(crate) before: Option<Image>,
    pub(crate) after: Option<Image>,
}

/// An entity as it was at some time.
pub(crate) struct Image {
    pub(crate) stored: Stored,
    /// How many of its kind's migrations it had been through.
    pub(crate) migrations: usize,
}

impl RecordedChange {
    /// A hash of the entity's versions before and after. Versions do not recur, so no other change
    /// of the entity has the same two.
    fn version(&self) -> Version {
        let version_bytes = |image: &Option<Image>| match image {
            Some(image) => image.stored.version().0.to_le_bytes(),
            None => [0; 8],
        };
        let both = [version_bytes(&self.before), version_bytes(&self.after)];
        Version(xxh3_64(both.as_flattened()))
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut out = RecordWriter::new(&mut bytes);
        out.property(b"time", false).number(Type::Timestamp, self.time);
        for (name, image) in [("before", &self.before), ("after", &self.after)] {
            let Some(Image { stored, migrations }) = image else { continue };
            out.property(name.as_bytes(), false).raw(Type::Bytes, stored.as_bytes());
            if *migrations > 0 {
                out.property(format!("{name}.migrations").as_bytes(), false)
                    .number(Type::Integer, *migrations as i64);
            }
        }
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let image = |name: &str, count_name: &str| -> Result<Option<Image>> {
            let Some(entity) = Record(bytes).find(name.as_bytes())? else { return Ok(None) };
            let migrations = match Record(bytes).find(count_name.as_bytes())? {
                Some(count) => count.number(Type::Integer)?.try_into().map_err(|_| damaged())?,
                None => 0,
            };
            Ok(Some(Image {
                stored: Stored::from_bytes(entity.payload())?.to_shared(),
                migrations,
            }))
        };
        Ok(Self {
            time: Self::time_in(bytes)?,
            before: image("before", "before.migrations")?,
            after: image("after", "after.migrations")?,
        })
    }

    /// The time of an encoded change, of which the first part is enough.
    pub(crate) fn time_in(bytes: &[u8]) -> Result<i64> {
        Record(bytes).find(b"time")?.ok_or_else(damaged)?.number(Type::Timestamp)
    }
}

impl Stored {
    /// The bytes of a part of a change, and whether it is the last.
    pub(crate) fn as_part(&self) -> Result<(&[u8], bool)> {
        let bytes = self.record().find(b"bytes")?.ok_or_else(damaged)?.payload();
        Ok((bytes, bytes.len() < PART_BYTES))
    }
}

impl Rule for Subscription {
    fn effect(&self, edit: &Edit, expiry: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>> {
        let Edit { key, old, new } = edit;
        if old == new {
            return Ok(None);
        }
        let has_expired = old.is_some() && live(expiry, key, old.as_ref()).is_none();
        Ok(Some(Box::new(Append {
            queue: Queue::key(key, self.id),
            edit: edit.clone(),
            has_expired,
        })))
    }

    fn can_refuse(&self) -> bool {
        false
    }
}

struct Append {
    queue: AnyKey,
    edit: Edit,
    /// Whether the old entity had expired, and not been swept yet.
    has_expired: bool,
}

impl Effect for Append {
    fn keys_to_read(&self, overlay: &Overlay) -> Vec<AnyKey> {
        let bookmark = overlay.catalogue.kind_of(&self.edit.key).and_then(Kind::running_bookmark);
        bookmark.into_iter().chain([self.queue.clone()]).collect()
    }

    fn apply(&self, overlay: &mut Overlay) -> Result<()> {
        let Edit { key, old, new } = &self.edit;
        let Some(kind) = overlay.catalogue.kind_of(key) else { return Ok(()) };
        // While migrations run only they store entities, so a new entity has been through them all.
        let after = new.clone().map(|stored| Image { stored, migrations: kind.migrations.len() });
        let migrations = migrations_of(key, kind, overlay)?;
        let before = old.clone().map(|stored| Image { stored, migrations });
        let time = overlay.now;
        if self.has_expired && after.is_some() {
            // It is as if the sweep had been first.
            self.append(&RecordedChange { time, before, after: None }, overlay)?;
            return self.append(&RecordedChange { time, before: None, after }, overlay);
        }
        self.append(&RecordedChange { time, before, after }, overlay)
    }
}

impl Append {
    fn append(&self, change: &RecordedChange, overlay: &mut Overlay) -> Result<()> {
        let version = change.version();
        let mut queue = match overlay.get(&self.queue) {
            Some(stored) => Queue::decode(stored)?,
            None => {
                let first = ChangeId { queue: version.0.cast_signed(), number: 0 };
                Queue::starting_at(first, 0, change.time)
            }
        };
        let bytes = change.encode();
        if queue.length == 0 && bytes.len() <= INLINE_BYTES {
            queue.inline = Some(bytes);
        } else {
            let id = ChangeId { number: queue.first.number + queue.length, ..queue.first };
            // The last part must be short to mark the end, so it may be empty.
            for (number, start) in (0..=bytes.len()).step_by(PART_BYTES).enumerate() {
                let end = bytes.len().min(start + PART_BYTES);
                let key = id.part(&self.queue, number);
                let part = Stored::encode(&key, version, |out| {
                    out.property(b"bytes", false).raw(Type::Bytes, &bytes[start..end]);
                    Ok(())
                })?;
                overlay.set(&key, Some(part));
            }
        }
        queue.length += 1;
        overlay.set(&self.queue, Some(queue.encode(&self.queue, version)?));
        Ok(())
    }
}

/// How many migrations a stored entity has been through. Running ones have had the keys before
/// their bookmark.
fn migrations_of(key: &AnyKey, kind: &Kind, overlay: &Overlay) -> Result<usize> {
    let bookmark = kind.running_bookmark().and_then(|place| overlay.get(&place));
    let is_migrated = match bookmark {
        Some(bookmark) => *key.as_bytes() < *bookmark.first_key_to_migrate()?,
        None => false,
    };
    let not_yet = if is_migrated { 0 } else { kind.running_migrations().count() };
    Ok(kind.migrations.len() - not_yet)
}

fn damaged() -> Error {
    Error::corrupt("a subscription's change")
}
