//! The loops that move frames between descriptors and batches, once for each instruction set.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

#[cfg(target_arch = "x86_64")]
pub(super) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(super) use avx512::Avx512;
pub(super) use portable::Portable;

use super::format::{Descriptor, Format};
use crate::buffer::{Columns, ETHERNET_HEADER};

/// The shortest frame that either chip sends; a shorter one stops an X710's queue.
pub(super) const TX_MIN_LEN: u32 = 17;
/// Both chips pad a shorter frame with zeros to this length.
pub(super) const PADDED_LEN: usize = 60;
pub(super) const RX_MIN_LEN: u32 = ETHERNET_HEADER as u32;

/// Adjacent slots of a ring, and as many adjacent rows of a batch.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub descriptors: *const Descriptor,
    /// The buffer in each slot, since a write-back overwrites its address.
    pub shadow: *mut u32,
    pub columns: *mut Columns,
    pub row: usize,
    pub count: usize,
    /// Where the device sees the pool.
    pub pool_address: u64,
    /// The longest frame that is within the MTU whatever it holds.
    pub plain_len: u32,
    /// More bits for the second word of each transmit descriptor.
    pub command: u64,
}

/// What a receive puts into a run.
#[derive(Clone, Copy)]
pub(super) struct Refill {
    /// A free buffer for each slot.
    pub buffers: *const u32,
    pub first_id: u64,
}

/// Every path gives the same results. Each function needs the path's instruction set.
pub(super) trait Path: 'static {
    /// The fewest descriptors that it handles at once.
    const GROUP: usize;

    /// The length of the unbroken run of written-back descriptors, at most `limit`.
    ///
    /// # Safety
    ///
    /// `limit` descriptors must be readable. Others may be writing them.
    unsafe fn ready(descriptors: *const Descriptor, limit: usize) -> usize;

    /// Moves the slots' frames into the rows and refills the slots. Returns whether a frame has an
    /// error, no end mark, or a length outside `RX_MIN_LEN..=plain_len`. Such a row is not valid.
    ///
    /// # Safety
    ///
    /// The caller must own the slots and the rows, which must exist, as must the buffers' names.
    unsafe fn take<F: Format>(run: Run, refill: Refill) -> bool;

    /// Writes the rows' frames into the slots, up to the first whose length word is outside
    /// `TX_MIN_LEN..=plain_len`, and returns how many it wrote. Asks for no write-back.
    ///
    /// # Safety
    ///
    /// The caller must own the slots and the rows, which must exist.
    unsafe fn fill<F: Format>(run: Run) -> usize;
}

#[cfg(target_arch = "x86_64")]
impl Run {
    /// What is left after the first `count`.
    #[inline(always)]
    pub fn after(self, count: usize) -> Self {
        Self {
            descriptors: self.descriptors.wrapping_add(count),
            shadow: self.shadow.wrapping_add(count),
            row: self.row + count,
            count: self.count - count,
            ..self
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Refill {
    #[inline(always)]
    fn after(self, count: usize) -> Self {
        let first_id = self.first_id.wrapping_add(count as u64);
        Self { buffers: self.buffers.wrapping_add(count), first_id }
    }
}

/// The status words of a group of descriptors, from their four quarters.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn statuses<F: Format, const GROUP: usize>([a, b, c, d]: [[u32; GROUP]; 4]) -> [u32; GROUP] {
    let mut statuses = [0; GROUP];
    for (lane, status) in statuses.iter_mut().enumerate() {
        *status = F::rx_status([a[lane], b[lane], c[lane], d[lane]]);
    }
    statuses
}

/// A pointer to the run's first row in one column.
macro_rules! first_row {
    ($run:expr, $($field:ident).+) => {
        $crate::drivers::intel::path::element(&raw mut (*$run.columns).$($field).+).add($run.row)
    };
}
use first_row;

#[inline(always)]
fn element<T, const N: usize>(array: *mut [T; N]) -> *mut T {
    array.cast()
}
