//! A descriptor ring as the chip sees it: it owns the slots from the head up to the tail.

use crate::Rule;
use crate::core::Core;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ring {
    pub base: u64,
    pub len: u32,
    pub head: u32,
    pub tail: u32,
    descriptor_bytes: u32,
    /// The last tail that was refused, so that one mistake is reported once.
    refused: Option<u32>,
    label: &'static str,
    queue: u16,
}

impl Ring {
    /// An empty ring of `len` descriptors, unless its layout is a violation.
    pub fn new(
        core: &mut Core,
        label: &'static str,
        queue: u16,
        base: u64,
        len: u32,
        descriptor_bytes: u32,
    ) -> Option<Self> {
        if !base.is_multiple_of(128) || len == 0 || !len.is_multiple_of(8) {
            core.violate(
                Rule::RingLayout,
                format_args!(
                    "{label} queue {queue} has {len} descriptors at {base:#x}; \
                     a ring needs a multiple of 8, aligned to 128 bytes"
                ),
            );
            return None;
        }
        Some(Self { base, len, head: 0, tail: 0, descriptor_bytes, refused: None, label, queue })
    }

    /// Takes over the value of the tail register, unless it is a violation.
    #[inline]
    pub fn follow_tail(&mut self, core: &mut Core, tail: u32) {
        if tail < self.len && self.distance(self.head, tail) >= self.owned() {
            self.tail = tail;
        } else if self.refused.replace(tail) != Some(tail) {
            self.refuse(core, tail);
        }
    }

    #[cold]
    fn refuse(&self, core: &mut Core, tail: u32) {
        let Self { label, queue, len, head, tail: old, .. } = *self;
        if tail >= len {
            core.violate(
                Rule::TailOutOfRange,
                format_args!("{label} queue {queue}: tail {tail} is outside its ring of {len}"),
            );
        } else {
            core.violate(
                Rule::TailBackwards,
                format_args!(
                    "{label} queue {queue}: the tail went back from {old} to {tail}, \
                     or overran the head at {head}"
                ),
            );
        }
    }

    /// How many slots lie from `from` up to `to`.
    #[inline]
    pub fn distance(&self, from: u32, to: u32) -> u32 {
        if to >= from { to - from } else { to + self.len - from }
    }

    #[inline]
    pub fn owned(&self) -> u32 {
        self.distance(self.head, self.tail)
    }

    #[inline]
    pub fn address(&self, index: u32) -> u64 {
        self.base.wrapping_add(u64::from(index) * u64::from(self.descriptor_bytes))
    }

    #[inline]
    pub fn after(&self, index: u32) -> u32 {
        if index + 1 == self.len { 0 } else { index + 1 }
    }
}
