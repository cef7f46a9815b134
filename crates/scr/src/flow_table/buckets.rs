//! A hash table of fixed size, from a key's hash to the places of the entries that may have it.
//!
//! A place goes into the first bucket with room, from the one that its hash names. Each bucket
//! counts the places that had to pass it, as in Facebook's F14. So a search knows when to stop, and
//! removals leave no tombstones that would call for a rehash.

use crate::{HugeVec, prefetch};

const LANES: usize = 6;
const LOW_BITS: u64 = 0x0101_0101_0101;
const HIGH_BITS: u64 = LOW_BITS << 7;
/// One in a bucket's count of the places that have passed it.
const PASSED: u64 = 1 << (8 * LANES);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Bucket {
    /// A byte for each lane, which is a tag or else zero, and above those the count.
    control: u64,
    places: [u32; LANES],
}

/// Seven bits of the hash that do not choose the bucket, under a bit that marks the lane as used.
#[inline(always)]
fn tag(hash: u64) -> u64 {
    hash >> 56 | 0x80
}

impl Bucket {
    /// The lanes with the tag of `hash`. Rarely, other used lanes follow the first of them.
    #[inline(always)]
    fn lanes(&self, hash: u64) -> impl Iterator<Item = usize> {
        let difference = self.control ^ (tag(hash) * LOW_BITS);
        let mut matches = difference.wrapping_sub(LOW_BITS) & !difference & HIGH_BITS;
        std::iter::from_fn(move || {
            let lane = (matches != 0).then(|| matches.trailing_zeros() as usize / 8)?;
            matches &= matches - 1;
            Some(lane)
        })
    }

    /// A count that has reached its highest value has lost track, and stays there.
    fn count_is_exact(&self) -> bool {
        self.control.checked_add(PASSED).is_some()
    }
}

#[derive(Clone)]
pub(super) struct Buckets(HugeVec<Bucket>);

impl Buckets {
    /// Memory for `count` buckets, a power of two. It is usable once [`Self::prepare`] has said so.
    pub(super) fn reserve(count: usize) -> Self {
        Self(HugeVec::with_capacity(count))
    }

    /// Clears up to `count` more buckets, and tells whether all are ready.
    pub(super) fn prepare(&mut self, count: usize) -> bool {
        self.0.resize(self.count().min(self.0.len() + count), Bucket::default());
        self.0.len() == self.count()
    }

    pub(super) fn count(&self) -> usize {
        self.0.capacity()
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.0.len() - 1)
    }

    /// The buckets in which to look for `hash`, in order.
    fn path(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let home = self.home(hash);
        (home..self.0.len()).chain(0..home)
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        prefetch::for_read(&self.0[self.home(hash)]);
    }

    /// The first candidate, which is the right one for about 98 in 100 keys that are present.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u64) -> Option<usize> {
        let bucket = &self.0[self.home(hash)];
        Some(*bucket.places.get(bucket.lanes(hash).next()?)? as usize)
    }

    pub(super) fn find(&self, hash: u64, is_match: impl Fn(usize) -> bool) -> Option<usize> {
        for bucket in self.path(hash).map(|at| &self.0[at]) {
            let mut places = bucket.lanes(hash).map(|lane| bucket.places[lane] as usize);
            let found = places.find(|&place| is_match(place));
            if found.is_some() || bucket.control < PASSED {
                return found;
            }
        }
        None
    }

    /// The caller keeps the table from filling.
    pub(super) fn insert(&mut self, hash: u64, place: usize) {
        for at in self.path(hash) {
            let bucket = &mut self.0[at];
            let lane = (!bucket.control & HIGH_BITS).trailing_zeros() as usize / 8;
            if lane < LANES {
                bucket.control |= tag(hash) << (8 * lane);
                bucket.places[lane] = place as u32;
                return;
            }
            if bucket.count_is_exact() {
                bucket.control += PASSED;
            }
        }
    }

    /// Undoes the `insert` with the same arguments.
    pub(super) fn remove(&mut self, hash: u64, place: usize) {
        for at in self.path(hash) {
            let bucket = &mut self.0[at];
            let lane = bucket.lanes(hash).find(|&lane| bucket.places[lane] as usize == place);
            if let Some(lane) = lane {
                bucket.control &= !(0xff << (8 * lane));
                return;
            }
            if bucket.count_is_exact() {
                bucket.control -= PASSED;
            }
        }
    }
}
