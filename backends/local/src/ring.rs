//! A map of bytes in a fixed amount of memory, which forgets what is least used.
//!
//! A cache of separate allocations holds a third fewer small entities and, as threads take turns to
//! fill it, leaves the allocator holding as much again. So items lie end to end in segments that are
//! never freed. When all are full the oldest is used again, keeping the items that have been read
//! since its last turn.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::RwLock;

const SEGMENTS: usize = 64;
/// The lengths of an item's key and value, and its tag.
const HEADER: usize = 16;

pub(crate) struct Ring {
    shards: Box<[RwLock<Shard>]>,
    hasher: RandomState,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    /// By a hash of its key, where each item is. Of two keys with one hash it has the later.
    locations: HashMap<u32, Location>,
    segments: Vec<Vec<u8>>,
    segment_bytes: usize,
    /// How often it has moved on to another segment.
    advances: usize,
}

struct Location {
    offset: u32,
    segment: u8,
    was_read: AtomicBool,
}

struct Item<'a> {
    key: &'a [u8],
    value: &'a [u8],
    tag: u64,
}

impl Ring {
    pub(crate) fn new(bytes: usize) -> Self {
        let count = (bytes >> 22).clamp(1, 16);
        // The rest is for the locations.
        let segment_bytes = (bytes / count / 8 * 7 / SEGMENTS).min(u32::MAX as usize);
        let shard = |_| Shard { segment_bytes, ..Shard::default() }.into();
        Self { shards: (0..count).map(shard).collect(), hasher: RandomState::default() }
    }

    #[inline]
    fn shard(&self, key: &[u8]) -> (&RwLock<Shard>, u32) {
        let hash = self.hasher.hash_one(key);
        (&self.shards[(((hash >> 32) * self.shards.len() as u64) >> 32) as usize], hash as u32)
    }

    /// Shows `read` the key's value and tag.
    #[inline]
    pub(crate) fn get<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(&[u8], u64) -> Option<T>,
    ) -> Option<T> {
        let (shard, hash) = self.shard(key);
        let shard = shard.read();
        let location = shard.locations.get(&hash)?;
        let item =
            Item::at(&shard.segments[usize::from(location.segment)], location.offset as usize)?;
        if !location.was_read.load(Relaxed) {
            location.was_read.store(true, Relaxed);
        }
        (item.key == key).then(|| read(item.value, item.tag))?
    }

    /// Says whether the key may have been there.
    pub(crate) fn remove(&self, key: &[u8]) -> bool {
        let (shard, hash) = self.shard(key);
        shard.write().locations.remove(&hash).is_some()
    }

    /// Replaces any value that the key has. It adds none that is too large, nor one that is not
    /// `is_wanted` once that would push others out.
    pub(crate) fn insert(&self, key: &[u8], value: &[u8], tag: u64, is_wanted: bool) {
        let ((shard, hash), size) = (self.shard(key), HEADER + key.len() + value.len());
        let shard = &mut *shard.write();
        if size > shard.segment_bytes / 2 || !(is_wanted || shard.advances + 1 < SEGMENTS) {
            shard.locations.remove(&hash);
            return;
        }
        if shard
            .segments
            .get(shard.advances % SEGMENTS)
            .is_none_or(|it| it.len() + size > shard.segment_bytes)
        {
            shard.advance(size, |key| self.hasher.hash_one(key) as u32);
        }
        let segment = shard.advances % SEGMENTS;
        let bytes = &mut shard.segments[segment];
        shard.locations.insert(
            hash,
            Location { offset: bytes.len() as u32, segment: segment as u8, was_read: false.into() },
        );
        let lengths = (key.len() as u64) << 32 | value.len() as u64;
        for part in [[lengths, tag].map(u64::to_le_bytes).as_flattened(), key, value] {
            bytes.extend_from_slice(part);
        }
    }
}

impl Shard {
    /// Moves on to the next segment, and leaves at least `room` in it.
    fn advance(&mut self, room: usize, hash: impl Fn(&[u8]) -> u32) {
        self.advances += usize::from(!self.segments.is_empty());
        if self.advances < SEGMENTS {
            return self.segments.push(Vec::with_capacity(self.segment_bytes));
        }
        let segment = self.advances % SEGMENTS;
        let (bytes, mut offset, mut kept) = (&mut self.segments[segment], 0, 0);
        // Were all of it kept, each insert would take a turn.
        let most = self.segment_bytes - room.max(self.segment_bytes / 8);
        while let Some(item) = Item::at(bytes, offset) {
            let (hash, size) = (hash(item.key), HEADER + item.key.len() + item.value.len());
            let is_here = |location: &&mut Location| {
                (usize::from(location.segment), location.offset as usize) == (segment, offset)
            };
            if let Some(location) = self.locations.get_mut(&hash).filter(is_here) {
                if std::mem::take(location.was_read.get_mut()) && kept + size <= most {
                    bytes.copy_within(offset..offset + size, kept);
                    (location.offset, kept) = (kept as u32, kept + size);
                } else {
                    self.locations.remove(&hash);
                }
            }
            offset += size;
        }
        bytes.truncate(kept);
    }
}

impl<'a> Item<'a> {
    #[inline]
    fn at(segment: &'a [u8], offset: usize) -> Option<Self> {
        let (lengths, rest) = segment.get(offset..)?.split_first_chunk()?;
        let ((tag, rest), lengths) = (rest.split_first_chunk()?, u64::from_le_bytes(*lengths));
        let (key, rest) = rest.split_at_checked((lengths >> 32) as usize)?;
        Some(Self {
            key,
            value: rest.get(..lengths as u32 as usize)?,
            tag: u64::from_le_bytes(*tag),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 256 << 10;

    fn get(ring: &Ring, key: &[u8]) -> Option<(Vec<u8>, u64)> {
        ring.get(key, |value, tag| Some((value.to_vec(), tag)))
    }

    #[test]
    fn it_gives_the_last_value_or_none_and_keeps_to_its_size() {
        let (ring, mut model, mut hits) = (Ring::new(BYTES), HashMap::default(), 0);
        let mut random = fastrand::Rng::with_seed(1);
        for tag in 0..200_000 {
            let key = random.u32(..2_000).to_string().into_bytes();
            match random.u8(..8) {
                0 => drop((ring.remove(&key), model.remove(&key))),
                1..4 => {
                    let longest = if random.u8(..50) == 0 { 5_000 } else { 300 };
                    let value = vec![tag as u8; random.usize(..longest)];
                    ring.insert(&key, &value, tag, random.u8(..8) > 0);
                    model.insert(key, (value, tag));
                }
                _ => {
                    let found = get(&ring, &key);
                    assert!(found.is_none() || found.as_ref() == model.get(&key));
                    hits += usize::from(found.is_some());
                }
            }
        }
        assert!(hits > 20_000, "{hits}");
        assert!(ring.shards[0].read().segments.iter().map(Vec::capacity).sum::<usize>() <= BYTES);
    }

    #[test]
    fn what_is_read_outlasts_what_is_not() {
        let ring = Ring::new(BYTES);
        ["read", "unread"].iter().for_each(|key| ring.insert(key.as_bytes(), b"value", 0, true));
        for number in 0..20_000u32 {
            ring.insert(&number.to_le_bytes(), &[0; 100], 0, true);
            assert!(get(&ring, b"read").is_some());
        }
        assert_eq!(get(&ring, b"unread"), None);
        ring.insert(b"unwanted", b"value", 0, false);
        assert_eq!(get(&ring, b"unwanted"), None);
    }
}
