//! A bounded map that behaves alike on every replica.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use hashbrown::HashTable;

use crate::key_hasher::KeyHasher;
use crate::program::nanos;

const NONE: u32 = u32::MAX;

#[derive(Clone)]
struct Node<K, V> {
    key: K,
    value: V,
    used: u64,
    newer: u32,
    older: u32,
}

/// A map of bounded size whose entries expire when unused.
///
/// When full it evicts the entry that was used longest ago. Its hash seed is random and shared by
/// its clones, but nothing that can be observed depends on it. Times are those of
/// [`Stamp::time`](crate::Stamp::time). Where the order of eviction does not matter,
/// [`FlowTable`](crate::FlowTable) is faster.
///
/// ```
/// let mut packets = ixy_scr::Table::new(2, std::time::Duration::from_nanos(100));
/// for (source, now) in [("a", 0), ("b", 10), ("a", 20), ("c", 30)] {
///     *packets.entry(source, now, || 0) += 1;
/// }
/// assert_eq!(packets.iter().collect::<Vec<_>>(), [(&"c", &1), (&"a", &2)]);
/// packets.expire(125);
/// assert_eq!(packets.len(), 1);
/// ```
#[derive(Clone)]
pub struct Table<K, V> {
    /// Dense, and linked in order of use.
    nodes: Vec<Node<K, V>>,
    index: HashTable<u32>,
    hasher: KeyHasher,
    newest: u32,
    oldest: u32,
    capacity: usize,
    idle_timeout: u64,
    sweep_at: usize,
    evictions: u64,
}

impl<K: Hash + Eq, V> Table<K, V> {
    /// A table of `capacity` entries (at least 1, at most 2^31), each of which lives until it has
    /// been unused for `idle_timeout`. Memory is taken as it fills.
    pub fn new(capacity: usize, idle_timeout: Duration) -> Self {
        Self {
            nodes: Vec::new(),
            index: HashTable::new(),
            hasher: KeyHasher::random(),
            newest: NONE,
            oldest: NONE,
            capacity: capacity.clamp(1, 1 << 31),
            idle_timeout: nanos(idle_timeout),
            sweep_at: 0,
            evictions: 0,
        }
    }

    /// Uses the entry of `key`. If there is none, or it has expired, `default` makes it.
    #[inline(always)]
    pub fn entry(&mut self, key: K, now: u64, default: impl FnOnce() -> V) -> &mut V {
        if self.is_newest_and_live(&key, now) {
            return self.mark_used(self.newest, now);
        }
        let Some(node) = self.find_by_hash(&key) else {
            let new = Node { key, value: default(), used: now, newer: NONE, older: NONE };
            return self.insert(new);
        };
        if self.has_expired(node, now) {
            self.node(node).value = default();
        }
        self.mark_used(node, now)
    }

    /// Uses the entry of `key`, if there is one that has not expired.
    #[inline(always)]
    pub fn touch(&mut self, key: &K, now: u64) -> Option<&mut V> {
        let node = self.find(key).filter(|&node| !self.has_expired(node, now))?;
        Some(self.mark_used(node, now))
    }

    /// Looks at an entry without using it. One that has expired is seen until it is removed.
    #[inline]
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.find(key).map(|node| &self.nodes[node as usize].value)
    }

    /// Removes an entry.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.find(key).map(|node| self.remove_node(node).1)
    }

    /// Removes the entry that was used longest ago, if it has expired.
    pub fn pop_expired(&mut self, now: u64) -> Option<(K, V)> {
        (self.oldest != NONE && self.has_expired(self.oldest, now))
            .then(|| self.remove_node(self.oldest))
    }

    /// Removes all entries that have expired.
    pub fn expire(&mut self, now: u64) {
        while self.pop_expired(now).is_some() {}
    }

    /// Visits up to `count` entries, going on from the last sweep, and removes those that `keep`
    /// refuses. This serves entries with deadlines of their own.
    pub fn sweep(&mut self, count: usize, mut keep: impl FnMut(&K, &V) -> bool) {
        for _ in 0..count.min(self.len()) {
            // Downwards, because a removal moves the last node into the gap.
            self.sweep_at = self.sweep_at.wrapping_sub(1).min(self.len() - 1);
            let node = &self.nodes[self.sweep_at];
            if !keep(&node.key, &node.value) {
                self.remove_node(self.sweep_at as u32);
            }
        }
    }

    #[inline]
    fn has_expired(&self, node: u32, now: u64) -> bool {
        now.saturating_sub(self.nodes[node as usize].used) >= self.idle_timeout
    }

    #[inline]
    fn node(&mut self, node: u32) -> &mut Node<K, V> {
        &mut self.nodes[node as usize]
    }

    #[inline(always)]
    fn find(&self, key: &K) -> Option<u32> {
        // Packets come in trains, and those need no hashing.
        if self.nodes.get(self.newest as usize)?.key == *key {
            return Some(self.newest);
        }
        self.find_by_hash(key)
    }

    /// A train's whole path, which then shares no branch with the others.
    #[inline(always)]
    fn is_newest_and_live(&self, key: &K, now: u64) -> bool {
        self.nodes.get(self.newest as usize).is_some_and(|node| node.key == *key)
            && !self.has_expired(self.newest, now)
    }

    #[inline(always)]
    fn find_by_hash(&self, key: &K) -> Option<u32> {
        let is_match = |&node: &u32| self.nodes[node as usize].key == *key;
        self.index.find(self.hasher.hash(key), is_match).copied()
    }

    #[inline(always)]
    fn mark_used(&mut self, node: u32, now: u64) -> &mut V {
        if node != self.newest {
            self.make_newest(node);
        }
        let node = self.node(node);
        node.used = now;
        &mut node.value
    }

    fn make_newest(&mut self, node: u32) {
        self.unlink(node);
        self.link_as_newest(node);
    }

    fn insert(&mut self, new: Node<K, V>) -> &mut V {
        let hash = self.hasher.hash(&new.key);
        let node = if self.len() == self.capacity {
            let oldest = self.oldest;
            self.evictions += u64::from(!self.has_expired(oldest, new.used));
            self.unlink(oldest);
            self.reindex(oldest, None);
            *self.node(oldest) = new;
            oldest
        } else {
            if self.len() == self.nodes.capacity() {
                self.nodes.reserve_exact(self.len().clamp(1, self.capacity - self.len()));
            }
            self.nodes.push(new);
            self.len() as u32 - 1
        };
        let rehash = |&node: &u32| self.hasher.hash(&self.nodes[node as usize].key);
        self.index.insert_unique(hash, node, rehash);
        self.link_as_newest(node);
        &mut self.node(node).value
    }

    fn remove_node(&mut self, node: u32) -> (K, V) {
        self.unlink(node);
        self.reindex(node, None);
        let last = self.len() as u32 - 1;
        if node != last {
            self.reindex(last, Some(node));
        }
        let Node { key, value, .. } = self.nodes.swap_remove(node as usize);
        if let Some(&Node { newer, older, .. }) = self.nodes.get(node as usize) {
            self.join(newer, node);
            self.join(node, older);
        }
        (key, value)
    }

    /// Makes the index entry of `node` point `to` another place, or removes it.
    fn reindex(&mut self, node: u32, to: Option<u32>) {
        let hash = self.hasher.hash(&self.nodes[node as usize].key);
        if let Ok(mut entry) = self.index.find_entry(hash, |&other| other == node) {
            match to {
                Some(to) => *entry.get_mut() = to,
                None => drop(entry.remove()),
            }
        }
    }

    /// Makes two nodes neighbours. `NONE` stands for an end of the list.
    #[inline]
    fn join(&mut self, newer: u32, older: u32) {
        match newer {
            NONE => self.newest = older,
            _ => self.node(newer).older = older,
        }
        match older {
            NONE => self.oldest = newer,
            _ => self.node(older).newer = newer,
        }
    }

    #[inline]
    fn unlink(&mut self, node: u32) {
        let Node { newer, older, .. } = *self.node(node);
        self.join(newer, older);
    }

    #[inline]
    fn link_as_newest(&mut self, node: u32) {
        self.join(node, self.newest);
        self.join(NONE, node);
    }
}

impl<K, V> Table<K, V> {
    /// The number of entries, counting those that have expired but are not yet removed.
    #[inline]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The most entries that the table holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many entries were pushed out before they expired.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// The entries, from the one used last to the one used longest ago.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.nodes_by_use().map(|node| (&node.key, &node.value))
    }

    fn nodes_by_use(&self) -> impl Iterator<Item = &Node<K, V>> {
        let node = |index: u32| self.nodes.get(index as usize);
        std::iter::successors(node(self.newest), move |newer| node(newer.older))
    }
}

/// Tables are equal if they hold the same entries, used in the same order at the same times.
impl<K: PartialEq, V: PartialEq> PartialEq for Table<K, V> {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.nodes_by_use().zip(other.nodes_by_use());
        self.len() == other.len()
            && pairs.all(|(a, b)| (&a.key, &a.value, a.used) == (&b.key, &b.value, b.used))
    }
}

impl<K: Eq, V: Eq> Eq for Table<K, V> {}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Table<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
