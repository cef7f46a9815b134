//! The table for state that is looked up for every packet.
//!
//! Entries lie side by side in one array, and a small index of their hashes points into it. Expiry
//! and eviction walk the array and never the index, so neither depends on the hash's secret seed.

mod buckets;
mod guesses;
mod index;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use crate::key_hasher::KeyHasher;
use crate::program::nanos;
use crate::{HugeVec, prefetch};
use guesses::Guesses;
use index::Index;

/// The entries among which a full table chooses one to evict.
const CANDIDATES: usize = 8;
/// One call of `expire` stops after so many live entries, or so many expired ones.
const SWEEP_LIVE: usize = 4096;
const SWEEP_EXPIRED: usize = 16_384;
/// Entries of this size in all stay in a core's first cache, where asking ahead only costs time.
const CACHED_BYTES: usize = 16 << 10;
const CACHE_LINE: usize = 64;
/// A table that has never had more entries takes no huge page, and no addresses for its capacity.
const FIRST_ENTRIES: usize = 256;

/// A value in a [`FlowTable`], with its deadline.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expiring<V> {
    /// The value.
    pub value: V,
    /// The time from which the entry counts as absent.
    pub expires: u64,
}

/// Aligned so that an entry spans no more cache lines than it must.
#[derive(Clone)]
#[repr(align(32))]
struct Entry<K, V> {
    key: K,
    state: Expiring<V>,
}

/// A map of bounded size for millions of flows, whose entries expire.
///
/// - An entry is its key, its value and an 8-byte deadline, rounded up to 32 bytes: one cache line
///   for a [`Flow`](crate::packet::Flow) with 16 bytes of state. The index adds 11 to 26 bytes.
/// - Memory is on huge pages and is taken as the table fills. No insert waits for a rehash.
/// - [`prefetch`](Self::prefetch) overlaps the cache misses of a whole batch.
/// - The hash has a secret seed, so senders cannot choose keys that collide. Nothing that can be
///   observed depends on the seed: tables that get the same calls evict and expire alike.
/// - A full table looks at eight entries and evicts the one that would expire first.
///   [`Table`](crate::Table) is slower, but evicts in exact order of use.
///
/// Times are nanoseconds on any clock that does not go back, such as
/// [`Stamp::time`](crate::Stamp::time).
///
/// ```
/// use std::time::Duration;
///
/// let mut packets = ixy_scr::FlowTable::new(1_000_000, Duration::from_nanos(100));
/// let (batch, now) = (["a", "b", "a"], 0);
/// packets.prefetch(batch);
/// for source in batch {
///     *packets.entry(source, now, || 0) += 1;
/// }
/// assert_eq!(packets.peek(&"a", 99), Some(&2));
/// assert_eq!(packets.peek(&"a", 100), None);
/// ```
#[derive(Clone)]
pub struct FlowTable<K, V> {
    entries: HugeVec<Entry<K, V>>,
    capacity: usize,
    index: Index,
    hasher: KeyHasher,
    idle_timeout: u64,
    guesses: Guesses,
    /// The place that was found last, and whether it was also found the time before.
    recent: usize,
    in_train: bool,
    evict_at: usize,
    evictions: u64,
    sweep_at: usize,
    /// The time of the last call of `expire`.
    swept: Option<u64>,
}

impl<K: Hash + Eq, V> FlowTable<K, V> {
    /// A table of `capacity` entries (at least 1, at most 2^31). [`entry`](Self::entry) and
    /// [`touch`](Self::touch) keep one alive for `idle_timeout`.
    pub fn new(capacity: usize, idle_timeout: Duration) -> Self {
        let capacity = capacity.clamp(1, 1 << 31);
        Self {
            entries: HugeVec::with_capacity(capacity.min(FIRST_ENTRIES)),
            capacity,
            index: Index::new(),
            hasher: KeyHasher::random(),
            // Deadlines that all saturated would no longer tell which entry to evict.
            idle_timeout: nanos(idle_timeout).min(u64::MAX / 2),
            guesses: Guesses::new(),
            recent: 0,
            in_train: false,
            evict_at: 0,
            evictions: 0,
            sweep_at: 0,
            swept: None,
        }
    }

    /// Starts to fetch the entries of a batch from memory, all at once. Call it before looking them
    /// up one by one, best in the same order. It changes no result, and does not even read `keys`
    /// while the table is small.
    #[inline]
    pub fn prefetch(&self, keys: impl IntoIterator<Item: Borrow<K>>) {
        if size_of_val(&*self.entries) <= CACHED_BYTES {
            return;
        }
        let (buckets, entries) = (&self.index.buckets, &*self.entries);
        let (mut keys, mut hashes, mut done) = (keys.into_iter(), [0; 32], 0);
        loop {
            let mut count = 0;
            for (hash, key) in hashes.iter_mut().zip(&mut keys) {
                *hash = self.hasher.hash(key.borrow());
                buckets.prefetch(*hash);
                count += 1;
            }
            for &hash in &hashes[..count] {
                let place = buckets.guess(hash);
                self.guesses.set(done, place);
                done += 1;
                if let Some(entry) = place.and_then(|place| entries.get(place)) {
                    for offset in (0..size_of_val(entry)).step_by(CACHE_LINE) {
                        prefetch::address(std::ptr::from_ref(entry).wrapping_byte_add(offset));
                    }
                }
            }
            if count < hashes.len() {
                return self.guesses.offer(done);
            }
        }
    }

    /// The values that the last [`prefetch`](Self::prefetch) has asked for, so that the memory which
    /// they lead to can be asked for in turn. This too is only a hint: a few may be those of other keys.
    #[inline]
    pub fn prefetched(&self) -> impl Iterator<Item = &V> {
        self.guesses.untaken().filter_map(|place| Some(&self.entries.get(place)?.state.value))
    }

    /// Uses the entry of `key`. If there is none, or it has expired, `default` makes it.
    #[inline(always)]
    pub fn entry(&mut self, key: K, now: u64, default: impl FnOnce() -> V) -> &mut V {
        let expires = now.saturating_add(self.idle_timeout);
        let Some(place) = self.guess(&key) else {
            // The tuple is a copy made here. Otherwise the key would be kept in memory on every path.
            return self.entry_by_search((key, now, expires), default);
        };
        self.renew(place, now, expires, default)
    }

    #[cold]
    #[inline(never)]
    fn entry_by_search(
        &mut self,
        (key, now, expires): (K, u64, u64),
        default: impl FnOnce() -> V,
    ) -> &mut V {
        match self.search(&key) {
            Some(place) => self.renew(place, now, expires, default),
            None => self.add(key, Expiring { value: default(), expires }, now),
        }
    }

    #[inline(always)]
    fn renew(
        &mut self,
        place: usize,
        now: u64,
        expires: u64,
        default: impl FnOnce() -> V,
    ) -> &mut V {
        let state = &mut self.entries[place].state;
        if now >= state.expires {
            std::hint::cold_path();
            state.value = default();
        }
        state.expires = expires;
        &mut state.value
    }

    /// Uses the entry of `key`, if there is one that has not expired.
    #[inline(always)]
    pub fn touch(&mut self, key: &K, now: u64) -> Option<&mut V> {
        let expires = now.saturating_add(self.idle_timeout);
        let state = self.get_mut(key, now)?;
        state.expires = expires;
        Some(&mut state.value)
    }

    /// Looks at an entry that has not expired, without keeping it alive.
    #[inline(always)]
    pub fn peek(&self, key: &K, now: u64) -> Option<&V> {
        let state = &self.entries[self.find(key)?].state;
        (now < state.expires).then_some(&state.value)
    }

    /// An entry that has not expired, for callers that set its deadline themselves.
    #[inline(always)]
    pub fn get_mut(&mut self, key: &K, now: u64) -> Option<&mut Expiring<V>> {
        let place = self.guess(key).or_else(|| self.search(key))?;
        Some(&mut self.entries[place].state).filter(|state| now < state.expires)
    }

    /// Adds or replaces an entry, with a deadline of its own.
    pub fn insert(&mut self, key: K, value: V, now: u64, expires: u64) {
        let state = Expiring { value, expires };
        match self.find(&key) {
            Some(place) => self.entries[place].state = state,
            None => _ = self.add(key, state, now),
        }
    }

    /// Evicts no live entry to make room: tells whether there is some, after removing an expired
    /// entry from a full table if it finds one among eight.
    pub fn make_room(&mut self, now: u64) -> bool {
        if self.len() == self.capacity() {
            let place = self.next_to_evict();
            if now >= self.entries[place].state.expires {
                self.remove_at(place);
            }
        }
        self.len() < self.capacity()
    }

    /// Removes an entry, whether or not it has expired.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.find(key).map(|place| self.remove_at(place).state.value)
    }

    /// Frees the places of expired entries. Call it on every tick: so that it never stalls traffic,
    /// it stops after 4,096 live entries or 16,384 expired ones, and goes on from there next time.
    pub fn expire(&mut self, now: u64) {
        self.expire_with(now, |_, _| {});
    }

    /// Like [`expire`](Self::expire), and hands each entry that it removes to `removed`.
    pub fn expire_with(&mut self, now: u64, mut removed: impl FnMut(K, V)) {
        self.swept = Some(now);
        let (mut live, mut expired) = (0, 0);
        while live < SWEEP_LIVE.min(self.len()) && expired < SWEEP_EXPIRED {
            // Downwards, because a removal moves the last entry into the gap.
            self.sweep_at = self.sweep_at.wrapping_sub(1).min(self.len() - 1);
            if now < self.entries[self.sweep_at].state.expires {
                live += 1;
            } else {
                let entry = self.remove_at(self.sweep_at);
                removed(entry.key, entry.state.value);
                expired += 1;
            }
        }
    }

    /// The key's place, unless it is absent or takes a search.
    ///
    /// A key that was prefetched needs no hashing, and nor do packets in a train of one flow. Looking
    /// for a train only after two packets of it keeps the comparison off the path of mixed traffic.
    #[inline(always)]
    fn guess(&mut self, key: &K) -> Option<usize> {
        if let Some(place) = self.guesses.take()
            && self.has_key(place, key)
        {
            return Some(place);
        }
        if self.in_train && self.has_key(self.recent, key) {
            return Some(self.recent);
        }
        let place = self.first_candidate(key)?;
        (self.recent, self.in_train) = (place, place == self.recent);
        Some(place)
    }

    #[inline(always)]
    fn find(&self, key: &K) -> Option<usize> {
        self.first_candidate(key).or_else(|| self.search(key))
    }

    #[inline(always)]
    fn first_candidate(&self, key: &K) -> Option<usize> {
        self.index.buckets.guess(self.hasher.hash(key)).filter(|&place| self.has_key(place, key))
    }

    #[cold]
    #[inline(never)]
    fn search(&self, key: &K) -> Option<usize> {
        self.index.buckets.find(self.hasher.hash(key), |place| self.has_key(place, key))
    }

    #[inline(always)]
    fn has_key(&self, place: usize, key: &K) -> bool {
        matches!(self.entries.get(place), Some(entry) if entry.key == *key)
    }

    fn hash_at(&self, place: usize) -> u64 {
        self.hasher.hash(&self.entries[place].key)
    }

    #[inline(never)]
    fn add(&mut self, key: K, state: Expiring<V>, now: u64) -> &mut V {
        let mut place = self.len();
        if place < self.capacity() {
            if place == self.entries.capacity() {
                let first =
                    std::mem::replace(&mut self.entries, HugeVec::with_capacity(self.capacity));
                first.move_into(&mut self.entries);
            }
            self.entries.push(Entry { key, state });
        } else {
            place = self.next_to_evict();
            self.evictions += u64::from(now < self.entries[place].state.expires);
            self.index.remove(self.hash_at(place), place);
            self.entries[place] = Entry { key, state };
        }
        self.index.insert(self.hash_at(place), place);
        let Self { entries, capacity, index, hasher, .. } = self;
        index.grow(entries.len(), *capacity, |place| hasher.hash(&entries[place].key));
        &mut entries[place].state.value
    }

    /// The candidates are spread over the array, because neighbours arrived together and may all be
    /// in use.
    fn next_to_evict(&mut self) -> usize {
        let stride = self.len().div_ceil(CANDIDATES);
        self.evict_at = if self.evict_at + 1 < stride { self.evict_at + 1 } else { 0 };
        let candidates = (self.evict_at..self.len()).step_by(stride);
        candidates.min_by_key(|&place| self.entries[place].state.expires).unwrap_or(0)
    }

    fn remove_at(&mut self, place: usize) -> Entry<K, V> {
        self.index.remove(self.hash_at(place), place);
        let last = self.len() - 1;
        if place != last {
            let moved = self.hash_at(last);
            self.index.remove(moved, last);
            self.index.insert(moved, place);
            self.entries.swap(place, last);
        }
        self.entries.pop().expect("there is an entry at the place")
    }
}

impl<K, V> FlowTable<K, V> {
    /// The number of entries, counting those that have expired but are not yet removed.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The most entries that the table holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many entries were pushed out before they expired.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// The entries that had not expired at the last call of [`expire`](Self::expire), in an order
    /// that is the same on every replica.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.unexpired().map(|entry| (&entry.key, &entry.state.value))
    }

    fn unexpired(&self) -> impl Iterator<Item = &Entry<K, V>> {
        self.entries.iter().filter(|entry| self.swept < Some(entry.state.expires))
    }
}

/// Tables are equal if [`iter`](FlowTable::iter) gives the same entries, in any order, and those
/// have the same deadlines.
impl<K: Hash + Eq, V: PartialEq> PartialEq for FlowTable<K, V> {
    fn eq(&self, other: &Self) -> bool {
        let is_in_other = |entry: &Entry<K, V>| {
            let state = other.find(&entry.key).map(|place| &other.entries[place].state);
            state == Some(&entry.state) && other.swept < Some(entry.state.expires)
        };
        self.unexpired().count() == other.unexpired().count() && self.unexpired().all(is_in_other)
    }
}

impl<K: Hash + Eq, V: Eq> Eq for FlowTable<K, V> {}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for FlowTable<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
