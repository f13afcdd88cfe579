//! A map of bytes in a fixed amount of memory, which forgets what is least used.
//!
//! Items lie end to end in segments that are never freed. When all are full, the oldest segment is
//! reused, and keeps only the items that have been read since it was last written.
//!
//! With an allocation for each item, the same memory would hold a third fewer small entities. And
//! as different threads filled the cache, the allocator would hold on to as much memory again.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::RwLock;
use smallvec::SmallVec;

const MOST_SHARDS: usize = 16;
const SEGMENTS: usize = 64;
const CACHE_LINE: usize = 64;
/// The processor fetches the rest of a longer item by itself.
const PREFETCHED_LINES: usize = 5;
/// The bytes before an item's key: the lengths of its key and value in one `u64`, and then its tag.
const HEADER: usize = 16;
/// About what an item takes of the map of locations, which churn leaves a third full.
const LOCATION_BYTES: usize = 40;

pub(crate) struct Ring {
    shards: Box<[RwLock<Shard>]>,
    hasher: RandomState,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    /// Where each item is, by the hash of its key. If two keys collide, the later replaces the
    /// earlier.
    locations: HashMap<u32, Location>,
    segments: Vec<Vec<u8>>,
    /// The most that a segment may hold, counting [`LOCATION_BYTES`] for each item.
    segment_bytes: usize,
    /// How much of that the current segment has used.
    used_bytes: usize,
    /// How many times writing has moved on to the next segment.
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
        let count = (bytes >> 22).clamp(1, MOST_SHARDS);
        let segment_bytes = (bytes / count / SEGMENTS).min(u32::MAX as usize);
        let shard = |_| Shard { segment_bytes, ..Shard::default() }.into();
        Self { shards: (0..count).map(shard).collect(), hasher: RandomState::default() }
    }

    /// The index of the key's shard, and its hash within that shard.
    #[inline]
    fn place(&self, key: &[u8]) -> (usize, u32) {
        let hash = self.hasher.hash_one(key);
        // This scales the high half of the hash to the number of shards, without a division.
        let index = ((hash >> 32) * self.shards.len() as u64) >> 32;
        (index as usize, hash as u32)
    }

    #[inline]
    fn shard(&self, key: &[u8]) -> (&RwLock<Shard>, u32) {
        let (index, hash) = self.place(key);
        (&self.shards[index], hash)
    }

    /// Calls `read` with the key's value and tag, if the key is there.
    #[inline]
    pub(crate) fn get<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(&[u8], u64) -> Option<T>,
    ) -> Option<T> {
        let (shard, hash) = self.shard(key);
        let shard = shard.read();
        let location = shard.locations.get(&hash)?;
        let segment = &shard.segments[usize::from(location.segment)];
        let item = Item::at(segment, location.offset as usize)?;
        if !location.was_read.load(Relaxed) {
            location.was_read.store(true, Relaxed);
        }
        if item.key == key { read(item.value, item.tag) } else { None }
    }

    /// Brings these keys' items into the processor's cache.
    ///
    /// A get waits for memory twice, and its lock keeps the next get from starting meanwhile. Here
    /// the locks are taken first, so that the waits of all the keys overlap.
    pub(crate) fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let shards: SmallVec<[_; MOST_SHARDS]> = self.shards.iter().map(RwLock::try_read).collect();
        let mut items = SmallVec::<[&[u8]; 32]>::new();
        for key in keys {
            let (index, hash) = self.place(key);
            let Some(shard) = &shards[index] else { continue };
            let Some(location) = shard.locations.get(&hash) else { continue };
            items.push(&shard.segments[usize::from(location.segment)][location.offset as usize..]);
        }
        let lines =
            items.iter().flat_map(|item| item.iter().step_by(CACHE_LINE).take(PREFETCHED_LINES));
        black_box(lines.fold(0, |sum, byte| sum ^ byte));
    }

    /// Says whether the key may have been there.
    pub(crate) fn remove(&self, key: &[u8]) -> bool {
        let (shard, hash) = self.shard(key);
        shard.write().locations.remove(&hash).is_some()
    }

    /// Replaces any value that the key has. If the new value is too large, the old one is only
    /// removed.
    pub(crate) fn insert(&self, key: &[u8], value: &[u8], tag: u64) {
        let (shard, hash) = self.shard(key);
        self.add(&mut shard.write(), hash, Item { key, value, tag });
    }

    /// Adds an item only if its key is absent, and only into room that has never been used.
    pub(crate) fn offer(&self, key: &[u8], value: &[u8], tag: u64) {
        let (shard, hash) = self.shard(key);
        let mut shard = shard.write();
        if shard.advances + 1 < SEGMENTS && !shard.locations.contains_key(&hash) {
            self.add(&mut shard, hash, Item { key, value, tag });
        }
    }

    fn add(&self, shard: &mut Shard, hash: u32, item: Item<'_>) {
        if item.cost() > shard.segment_bytes / 2 {
            shard.locations.remove(&hash);
            return;
        }
        if shard.segments.is_empty() || shard.used_bytes + item.cost() > shard.segment_bytes {
            shard.advance(item.cost(), |key| self.hasher.hash_one(key) as u32);
        }
        let segment = shard.current_segment();
        let bytes = &mut shard.segments[segment];
        let location =
            Location { offset: bytes.len() as u32, segment: segment as u8, was_read: false.into() };
        shard.locations.insert(hash, location);
        shard.used_bytes += item.cost();
        item.append_to(bytes);
    }
}

impl Shard {
    fn current_segment(&self) -> usize {
        self.advances % SEGMENTS
    }

    /// Moves on to the next segment, and leaves at least `room` in it.
    fn advance(&mut self, room: usize, hash: impl Fn(&[u8]) -> u32) {
        if !self.segments.is_empty() {
            self.advances += 1;
        }
        self.used_bytes = 0;
        if self.advances < SEGMENTS {
            self.segments.push(Vec::with_capacity(self.segment_bytes));
        } else {
            // At least an eighth is freed, or else every insert might have to advance again.
            let most_kept = self.segment_bytes - room.max(self.segment_bytes / 8);
            self.compact(most_kept, hash);
        }
    }

    /// Moves the current segment's items that have been read to its front, up to `most_kept` bytes
    /// of them, and forgets the others.
    fn compact(&mut self, most_kept: usize, hash: impl Fn(&[u8]) -> u32) {
        let segment = self.current_segment();
        let bytes = &mut self.segments[segment];
        let mut offset = 0;
        let mut kept = 0;
        while let Some(item) = Item::at(bytes, offset) {
            let hash = hash(item.key);
            let size = item.size();
            let cost = item.cost();
            // An item that was removed or replaced is still in the segment, but nothing points to
            // it.
            if let Some(location) = self.locations.get_mut(&hash)
                && usize::from(location.segment) == segment
                && location.offset as usize == offset
            {
                let was_read = std::mem::take(location.was_read.get_mut());
                if was_read && self.used_bytes + cost <= most_kept {
                    bytes.copy_within(offset..offset + size, kept);
                    location.offset = kept as u32;
                    kept += size;
                    self.used_bytes += cost;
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
        let (tag, rest) = rest.split_first_chunk()?;
        let lengths = u64::from_le_bytes(*lengths);
        let key_length = (lengths >> 32) as usize;
        let value_length = lengths as u32 as usize;
        let (key, rest) = rest.split_at_checked(key_length)?;
        let value = rest.get(..value_length)?;
        Some(Self { key, value, tag: u64::from_le_bytes(*tag) })
    }

    fn size(&self) -> usize {
        HEADER + self.key.len() + self.value.len()
    }

    fn cost(&self) -> usize {
        self.size() + LOCATION_BYTES
    }

    fn append_to(&self, segment: &mut Vec<u8>) {
        let lengths = (self.key.len() as u64) << 32 | self.value.len() as u64;
        segment.extend_from_slice(&lengths.to_le_bytes());
        segment.extend_from_slice(&self.tag.to_le_bytes());
        segment.extend_from_slice(self.key);
        segment.extend_from_slice(self.value);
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
        let ring = Ring::new(BYTES);
        let mut model = HashMap::default();
        let mut hits = 0;
        let mut random = fastrand::Rng::with_seed(1);
        for tag in 0..200_000 {
            let key = random.u32(..2_000).to_string().into_bytes();
            match random.u8(..8) {
                0 => {
                    ring.remove(&key);
                    model.remove(&key);
                }
                1..4 => {
                    let longest = if random.u8(..50) == 0 { 5_000 } else { 300 };
                    let value = vec![tag as u8; random.usize(..longest)];
                    if random.u8(..8) > 0 {
                        ring.insert(&key, &value, tag);
                    } else {
                        ring.remove(&key);
                        ring.offer(&key, &value, tag);
                    }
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
    fn the_locations_of_tiny_items_count_towards_its_size() {
        let ring = Ring::new(BYTES);
        for number in 0..100_000_u32 {
            ring.insert(&number.to_le_bytes(), &[], 0);
        }
        let shard = ring.shards[0].read();
        let items: usize = shard.segments.iter().map(Vec::len).sum();
        let locations = shard.locations.capacity() * size_of::<(u32, Location)>();
        assert!(items + locations <= BYTES, "{items} and {locations}");
    }

    #[test]
    fn what_is_read_outlasts_what_is_not() {
        let ring = Ring::new(BYTES);
        ring.insert(b"read", b"value", 0);
        ring.insert(b"unread", b"value", 0);
        for number in 0..20_000u32 {
            ring.insert(&number.to_le_bytes(), &[0; 100], 0);
            assert!(get(&ring, b"read").is_some());
        }
        assert_eq!(get(&ring, b"unread"), None);
        ring.offer(b"unwanted", b"value", 0);
        assert_eq!(get(&ring, b"unwanted"), None);
    }
}
