//! A split virtqueue (2.7) whose descriptors each have a buffer of their own for good.
//!
//! A descriptor that comes back in the used ring is put in the same slot of the available ring. So
//! there is no free list for a device to corrupt: one that repeats a number only garbles its own
//! frames.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, fence};

use crate::drivers::copying::{Memory, View, store_if_changed};

/// In a descriptor's flags.
pub(super) const NEXT: u32 = 1;
pub(super) const DEVICE_WRITES: u32 = 2;
/// In the available ring's flags.
const NO_INTERRUPT: u16 = 1;
/// In the used ring's flags.
const NO_NOTIFY: u16 = 1;

// Offsets in both rings.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

const CACHE_LINE: usize = 64;
/// Processors fetch cache lines in pairs.
const ALIGNMENT: usize = 2 * CACHE_LINE;

/// The sizes of a queue's parts, which follow each other in memory.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// A power of two.
    pub slots: usize,
    /// The bytes of a buffer. They start a cache line, which a header may precede.
    pub capacity: usize,
}

impl Layout {
    fn available(self) -> usize {
        (16 * self.slots).next_multiple_of(ALIGNMENT)
    }

    /// Each ring ends with a word for event indices.
    fn used(self) -> usize {
        (self.available() + ENTRIES + 2 * self.slots + 2).next_multiple_of(ALIGNMENT)
    }

    fn buffers(self) -> usize {
        (self.used() + ENTRIES + 8 * self.slots + 2).next_multiple_of(ALIGNMENT)
    }

    /// An odd number of lines, so that short frames use every cache set.
    fn stride(self) -> usize {
        ((1 + self.capacity.div_ceil(CACHE_LINE)) | 1) * CACHE_LINE
    }

    pub fn len(self) -> usize {
        (self.buffers() + self.slots * self.stride()).next_multiple_of(4096)
    }
}

/// Where the device sees the three parts of a queue.
#[derive(Clone, Copy)]
pub(super) struct Addresses {
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
}

/// Deals queues out of one block of memory.
pub(super) struct Arena {
    memory: Memory,
    /// Where the device sees the block.
    address: u64,
    taken: usize,
}

impl Arena {
    pub fn new(memory: Memory, address: u64) -> Self {
        Self { memory, address, taken: 0 }
    }

    /// A queue that asks for no interrupts, with every descriptor in its available ring and none
    /// published. The block must have room for it.
    pub fn queue(&mut self, layout: Layout) -> Virtqueue {
        let queue = (self.memory.part(self.taken, layout.len()))
            .and_then(|memory| Virtqueue::new(memory, self.address + self.taken as u64, layout))
            .expect("the block was sized for its queues");
        self.taken += layout.len();
        queue.set_interrupts(false);
        (0..layout.slots as u16).for_each(|id| queue.offer(id, id));
        queue
    }
}

pub(super) struct Virtqueue {
    pub memory: Memory,
    pub layout: Layout,
    address: u64,
    first_buffer: usize,
    stride: usize,
    /// The address in two halves, the length, and the flags below the next descriptor's number.
    descriptors: View<[AtomicU32; 4]>,
    available_flags: View<AtomicU16>,
    available_index: View<AtomicU16>,
    available: View<AtomicU16>,
    used_flags: View<AtomicU16>,
    used_index: View<AtomicU16>,
    /// A descriptor's number, and how much the device has written.
    used: View<[AtomicU32; 2]>,
}

impl Virtqueue {
    fn new(memory: Memory, address: u64, layout: Layout) -> Option<Self> {
        Some(Self {
            descriptors: memory.view(0, layout.slots)?,
            available_flags: memory.view(layout.available() + FLAGS, 1)?,
            available_index: memory.view(layout.available() + INDEX, 1)?,
            available: memory.view(layout.available() + ENTRIES, layout.slots)?,
            used_flags: memory.view(layout.used() + FLAGS, 1)?,
            used_index: memory.view(layout.used() + INDEX, 1)?,
            used: memory.view(layout.used() + ENTRIES, layout.slots)?,
            first_buffer: layout.buffers() + CACHE_LINE,
            stride: layout.stride(),
            memory,
            layout,
            address,
        })
    }

    pub fn addresses(&self) -> Addresses {
        Addresses {
            descriptors: self.address,
            available: self.address + self.layout.available() as u64,
            used: self.address + self.layout.used() as u64,
        }
    }

    /// The offset in `memory` of a descriptor's buffer.
    #[inline(always)]
    pub fn buffer(&self, id: u16) -> usize {
        self.first_buffer + usize::from(id) * self.stride
    }

    /// Points a descriptor at `len` bytes, from `header` bytes in front of its buffer.
    pub fn describe(&self, id: u16, header: usize, len: usize, flags: u32) {
        let address = self.address + (self.buffer(id) - header) as u64;
        let words = [address as u32, (address >> 32) as u32, len as u32, flags];
        for (word, value) in self.descriptors.at(id).iter().zip(words) {
            word.store(value.to_le(), Relaxed);
        }
    }

    #[inline(always)]
    pub fn set_len(&self, id: u16, len: usize) {
        store_if_changed(&self.descriptors.at(id)[2], (len as u32).to_le());
    }

    /// Puts a descriptor in the available ring. With a device that keeps the order it is there
    /// already, and the ring stays in both sides' caches.
    #[inline(always)]
    pub fn offer(&self, position: u16, id: u16) {
        let entry = self.available.at(position);
        if entry.load(Relaxed) != id.to_le() {
            entry.store(id.to_le(), Relaxed);
        }
    }

    /// The descriptor at a position of the available ring, which the device could have changed.
    #[inline(always)]
    pub fn offered(&self, position: u16) -> u16 {
        u16::from_le(self.available.at(position).load(Relaxed)) & (self.layout.slots - 1) as u16
    }

    #[inline(always)]
    pub fn publish(&self, position: u16) {
        self.available_index.store(position.to_le(), Release);
    }

    /// Follows `publish`. Without the fence, each side could miss the other's last store (2.7.13.4).
    #[inline(always)]
    pub fn wants_kick(&self) -> bool {
        fence(SeqCst);
        u16::from_le(self.used_flags.load(Relaxed)) & NO_NOTIFY == 0
    }

    #[inline(always)]
    pub fn used_index(&self) -> u16 {
        u16::from_le(self.used_index.load(Acquire))
    }

    /// The descriptor and the length at a position of the used ring, if there is such a descriptor.
    #[inline(always)]
    pub fn used(&self, position: u16) -> Option<(u16, u32)> {
        let [id, len] = self.used.at(position);
        let (id, len) = (u32::from_le(id.load(Relaxed)), u32::from_le(len.load(Relaxed)));
        ((id as usize) < self.layout.slots).then_some((id as u16, len))
    }

    pub fn set_interrupts(&self, on: bool) {
        self.available_flags.store(if on { 0 } else { NO_INTERRUPT.to_le() }, Relaxed);
    }
}
