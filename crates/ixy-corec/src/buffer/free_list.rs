//! The buffers that nobody owns: a lock-free stack (Treiber, 1986) whose nodes are blocks.
//!
//! Every change is one compare-and-swap, so a thread that is frozen anywhere delays no other. That
//! also holds for taking part of a block, so the rest is never out of sight.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU32, AtomicU64};

/// Buffers move between rings, caches and the pool this many at a time.
pub(crate) const BLOCK: usize = 32;
/// The most buffers that a list can have.
const CAPACITY: usize = 1 << NODE_BITS;

const LEN_BITS: u32 = 6;
const NODE_BITS: u32 = 21;
/// The bits of `top` that name a block and its length. A length of zero is the stack's bottom.
const PLACE: u64 = (1 << (LEN_BITS + NODE_BITS)) - 1;

pub(super) struct FreeList {
    /// The place of the top block, below a count of changes. The count fails the swap of a thread
    /// that has read a block which was taken and given back meanwhile.
    top: CachePadded<AtomicU64>,
    /// One for each buffer. A block lives in the node of its first buffer, which is taken last.
    nodes: Box<[Node]>,
    first: u32,
    stride: u32,
}

/// Atomic, because a thread that is about to lose its swap may still be reading it.
#[derive(Default)]
struct Node {
    /// The place of the block below.
    below: AtomicU32,
    buffers: [AtomicU32; BLOCK],
}

impl FreeList {
    /// An empty list for `count` buffers, named `first`, `first + stride` and so on.
    pub fn new(count: usize, first: u32, stride: u32) -> Self {
        assert!(count <= CAPACITY);
        let nodes = (0..count).map(|_| Node::default()).collect();
        Self { top: CachePadded::default(), nodes, first, stride }
    }

    /// Adds from one buffer to a block of them, which the caller owns.
    pub fn push(&self, buffers: &[u32]) {
        assert!(buffers.len() <= BLOCK);
        let number = (buffers[0] - self.first) / self.stride;
        let node = &self.nodes[number as usize];
        node.buffers.iter().zip(buffers).for_each(|(slot, &buffer)| slot.store(buffer, Relaxed));
        let place = u64::from(number) << LEN_BITS | buffers.len() as u64;
        let _ = self.top.fetch_update(Release, Relaxed, |top| {
            node.below.store((top & PLACE) as u32, Relaxed);
            Some(changed(top, place))
        });
    }

    /// Fills `out` as far as the top block goes, and says how far. Zero means that none is free.
    pub fn pop(&self, out: &mut [u32]) -> usize {
        let mut taken = 0;
        // Releasing, so that these loads come before the stores of the node's next owner.
        let _ = self.top.fetch_update(AcqRel, Acquire, |top| {
            let len = (top & ((1 << LEN_BITS) - 1)) as usize;
            taken = len.min(out.len());
            if taken == 0 {
                return None;
            }
            let node = &self.nodes[((top & PLACE) >> LEN_BITS) as usize];
            for (buffer, slot) in out.iter_mut().zip(&node.buffers[len - taken..len]) {
                *buffer = slot.load(Relaxed);
            }
            let rest = match taken == len {
                true => u64::from(node.below.load(Relaxed)),
                false => (top & PLACE) - taken as u64,
            };
            Some(changed(top, rest))
        });
        taken
    }
}

fn changed(top: u64, place: u64) -> u64 {
    (top | PLACE).wrapping_add(1) | place
}

#[cfg(all(test, loom))]
mod loom_tests {
    use std::rc::Rc;

    use loom::cell::Cell;
    use loom::thread;

    use super::FreeList;
    use crate::sync::model;

    /// A list, and what its buffers hold, on which loom reports two owners as a race.
    struct Pool(FreeList, Vec<Cell<u32>>);

    impl Pool {
        fn new(blocks: &[&[u32]]) -> Rc<Self> {
            let count = blocks.concat().len();
            let list = FreeList::new(count, 0, 1);
            blocks.iter().for_each(|block| list.push(block));
            Rc::new(Self(list, (0..count).map(|_| Cell::new(0)).collect()))
        }

        fn take(&self, count: usize) -> Vec<u32> {
            let mut buffers = vec![0; count];
            let taken = self.0.pop(&mut buffers);
            buffers.truncate(taken);
            buffers.iter().for_each(|&buffer| self.1[buffer as usize].set(1));
            buffers
        }

        fn assert_whole(&self, mut held: Vec<u32>) {
            for _ in 0..=self.1.len() {
                held.extend(self.take(2));
            }
            held.sort_unstable();
            assert_eq!(held, (0..self.1.len() as u32).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_block_that_went_and_came_back_does_not_fool_a_slow_thread() {
        model(3, || {
            let pool = Pool::new(&[&[0], &[1], &[2]]);
            let other = pool.clone();
            let slow = thread::spawn(move || other.take(1));
            let (first, second) = (pool.take(1), pool.take(1));
            pool.0.push(&first);
            pool.assert_whole([second, slow.join().unwrap()].concat());
        });
    }

    #[test]
    fn taking_one_buffer_hides_no_other() {
        model(3, || {
            let pool = Pool::new(&[&[0, 1, 2]]);
            let other = pool.clone();
            let thread = thread::spawn(move || other.0.push(&other.take(1)));
            let held = [pool.take(1), pool.take(1)].concat();
            assert_eq!(held.len(), 2, "the pool looked empty");
            thread.join().unwrap();
            pool.assert_whole(held);
        });
    }
}
