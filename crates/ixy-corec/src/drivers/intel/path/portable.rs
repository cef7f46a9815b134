//! One descriptor at a time. The vector paths leave their remainders to it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Path, RX_MIN_LEN, Refill, Run, TX_MIN_LEN, first_row};
use crate::drivers::intel::format::{Descriptor, Format, RX_DONE, RX_END_OF_PACKET};

pub(crate) struct Portable;

impl Path for Portable {
    const GROUP: usize = 1;

    #[inline(always)]
    unsafe fn ready(descriptors: *const Descriptor, limit: usize) -> usize {
        let mut count = 0;
        // SAFETY: `count` is below `limit`.
        while count < limit && unsafe { &*descriptors.add(count) }[1].load(Acquire) & RX_DONE != 0 {
            count += 1;
        }
        count
    }

    #[inline(always)]
    unsafe fn take<F: Format>(run: Run, refill: Refill) -> bool {
        let mut suspect = false;
        for slot in 0..run.count {
            // SAFETY: the slot and its row are within the run, which the caller owns.
            unsafe {
                let descriptor = &*run.descriptors.add(slot);
                let [first, second] = [descriptor[0].load(Relaxed), descriptor[1].load(Relaxed)];
                let quarters = [first, first >> 32, second, second >> 32].map(|bits| bits as u32);
                let len = quarters[3] >> F::RX_LEN_SHIFT & F::RX_LEN_MASK;
                suspect |= quarters[2] & (RX_END_OF_PACKET | F::RX_ERRORS) != RX_END_OF_PACKET;
                suspect |= len.wrapping_sub(RX_MIN_LEN) > run.plain_len - RX_MIN_LEN;

                let fresh = *refill.buffers.add(slot);
                let buffer = run.shadow.add(slot).replace(fresh);
                descriptor[0].store(run.pool_address + u64::from(fresh), Relaxed);
                descriptor[1].store(0, Relaxed);

                *first_row!(run, start).add(slot) = buffer;
                *first_row!(run, len).add(slot) = len;
                *first_row!(run, notes.buffer).add(slot) = buffer;
                *first_row!(run, notes.status).add(slot) = F::rx_status(quarters);
                *first_row!(run, notes.hash).add(slot) = quarters[1];
                *first_row!(run, notes.id).add(slot) = refill.first_id.wrapping_add(slot as u64);
            }
        }
        suspect
    }

    #[inline(always)]
    unsafe fn fill<F: Format>(run: Run) -> usize {
        for slot in 0..run.count {
            // SAFETY: the slot and its row are within the run, which the caller owns.
            unsafe {
                let len = *first_row!(run, len).add(slot);
                if len.wrapping_sub(TX_MIN_LEN) > run.plain_len - TX_MIN_LEN {
                    return slot;
                }
                let descriptor = &*run.descriptors.add(slot);
                let start = *first_row!(run, start).add(slot);
                descriptor[0].store(run.pool_address + u64::from(start), Relaxed);
                descriptor[1].store(F::tx_command(len) | run.command, Relaxed);
                *run.shadow.add(slot) = *first_row!(run, notes.buffer).add(slot);
            }
        }
        run.count
    }
}
