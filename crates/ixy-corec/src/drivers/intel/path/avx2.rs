//! Eight descriptors at a time.
//!
//! Other threads read descriptors while they are written, and Rust has no
//! atomic vectors. So those accesses are assembly, in which each aligned word is atomic, each load
//! acquires and each store releases.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Path, Portable, RX_MIN_LEN, Refill, Run, TX_MIN_LEN, first_row, statuses};
use crate::drivers::intel::format::{Descriptor, Format, RX_DONE, RX_END_OF_PACKET};

const GROUP: usize = 8;

pub(crate) struct Avx2;

impl Path for Avx2 {
    const GROUP: usize = GROUP;

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn ready(descriptors: *const Descriptor, limit: usize) -> usize {
        let mut count = 0;
        // SAFETY: every access is to the first `limit` descriptors.
        unsafe {
            while count + GROUP <= limit && all_ready(descriptors.add(count)) {
                count += GROUP;
            }
            if count == limit {
                count
            } else {
                count + Portable::ready(descriptors.add(count), limit - count)
            }
        }
    }

    /// It has the instructions from its caller: a function that names them cannot be forced inline.
    #[inline(always)]
    unsafe fn take<F: Format>(run: Run, refill: Refill) -> bool {
        let whole = run.count / GROUP * GROUP;
        // SAFETY: the caller promises the instructions. The groups and the remainder are within the
        // run, which the caller owns.
        unsafe {
            let (mut slot, mut suspect) = (0, _mm256_setzero_si256());
            while slot < whole {
                let group = take_group::<F>(run.after(slot), refill.after(slot));
                suspect = _mm256_or_si256(suspect, group);
                slot += GROUP;
            }
            let suspect = _mm256_testz_si256(suspect, suspect) == 0;
            suspect
                | (whole < run.count && take_remainder::<F>(run.after(whole), refill.after(whole)))
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn fill<F: Format>(run: Run) -> usize {
        let mut slot = 0;
        // SAFETY: the groups and the remainder are within the run, which the caller owns.
        unsafe {
            while slot + GROUP <= run.count && fill_group::<F>(run.after(slot)) {
                slot += GROUP;
            }
            if slot < run.count { slot + fill_remainder::<F>(run.after(slot)) } else { slot }
        }
    }
}

/// Out of line, like its sibling, to leave the registers to the vector loop.
///
/// # Safety
///
/// As for [`Path::take`].
#[inline(never)]
unsafe fn take_remainder<F: Format>(run: Run, refill: Refill) -> bool {
    // SAFETY: the caller's promise.
    unsafe { Portable::take::<F>(run, refill) }
}

/// # Safety
///
/// As for [`Path::fill`].
#[inline(never)]
unsafe fn fill_remainder<F: Format>(run: Run) -> usize {
    // SAFETY: the caller's promise.
    unsafe { Portable::fill::<F>(run) }
}

/// # Safety
///
/// A group of descriptors must be readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn all_ready(descriptors: *const Descriptor) -> bool {
    let common: __m256i;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "vmovdqu {common}, [{at}]",
            "vpand {common}, {common}, [{at} + 32]",
            "vpand {common}, {common}, [{at} + 64]",
            "vpand {common}, {common}, [{at} + 96]",
            common = out(ymm_reg) common,
            at = in(reg) descriptors,
            options(nostack, preserves_flags),
        );
    }
    let done = RX_DONE.cast_signed();
    _mm256_testc_si256(common, _mm256_setr_epi64x(0, done, 0, done)) != 0
}

/// Returns a non-zero lane for each suspect frame.
///
/// # Safety
///
/// As for [`Path::take`], for one group.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn take_group<F: Format>(run: Run, refill: Refill) -> __m256i {
    // SAFETY: the caller's promise. Nobody else writes a claimed slot, so loads can be plain.
    unsafe {
        let pairs = run.descriptors.cast::<__m256i>();
        let quarters =
            transpose([load(pairs), load(pairs.add(1)), load(pairs.add(2)), load(pairs.add(3))]);
        let len = and(_mm256_srlv_epi32(quarters[3], splat(F::RX_LEN_SHIFT)), F::RX_LEN_MASK);
        let status = transmute::<[u32; GROUP], __m256i>(statuses::<F, GROUP>(transmute::<
            [__m256i; 4],
            [[u32; GROUP]; 4],
        >(quarters)));
        let faults = _mm256_xor_si256(quarters[2], splat(RX_END_OF_PACKET));
        let faults = and(faults, RX_END_OF_PACKET | F::RX_ERRORS);

        let (buffers, fresh) = (load(run.shadow), load(refill.buffers));
        store(run.shadow, fresh);
        let zero = _mm256_setzero_si256();
        write_group(
            run.descriptors,
            descriptors(run.pool_address, evens_then_odds(fresh), zero, zero),
        );

        store(first_row!(run, start), buffers);
        store(first_row!(run, len), in_order(len));
        store(first_row!(run, notes.buffer), buffers);
        store(first_row!(run, notes.status), in_order(status));
        store(first_row!(run, notes.hash), in_order(quarters[1]));
        let first_id = _mm256_set1_epi64x(refill.first_id.cast_signed());
        let ids = first_row!(run, notes.id);
        store(ids, _mm256_add_epi64(first_id, _mm256_setr_epi64x(0, 1, 2, 3)));
        store(ids.add(4), _mm256_add_epi64(first_id, _mm256_setr_epi64x(4, 5, 6, 7)));

        _mm256_or_si256(faults, outside(len, RX_MIN_LEN, run.plain_len))
    }
}

/// Writes nothing and returns false if a frame of the group needs care.
///
/// # Safety
///
/// As for [`Path::fill`], for one group.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn fill_group<F: Format>(run: Run) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let len = evens_then_odds(load(first_row!(run, len)));
        let irregular = outside(len, TX_MIN_LEN, run.plain_len);
        if _mm256_testz_si256(irregular, irregular) == 0 {
            return false;
        }
        let command = splat(F::TX_COMMAND | run.command as u32);
        let third = if F::TX_LEN_TWICE { _mm256_or_si256(command, len) } else { command };
        let fourth = _mm256_sllv_epi32(len, splat(F::TX_LEN_SHIFT));
        let fourth = _mm256_or_si256(fourth, splat((run.command >> 32) as u32));
        let start = evens_then_odds(load(first_row!(run, start)));
        write_group(run.descriptors, descriptors(run.pool_address, start, third, fourth));
        store(run.shadow, load(first_row!(run, notes.buffer)));
    }
    true
}

/// # Safety
///
/// The caller owns this group of descriptors. Other threads may be reading them.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn write_group(descriptors: *const Descriptor, [a, b, c, d]: [__m256i; 4]) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "vmovdqu [{at}], {a}",
            "vmovdqu [{at} + 32], {b}",
            "vmovdqu [{at} + 64], {c}",
            "vmovdqu [{at} + 96], {d}",
            at = in(reg) descriptors,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            c = in(ymm_reg) c,
            d = in(ymm_reg) d,
            options(nostack, preserves_flags),
        );
    }
}

/// From four pairs of descriptors to their four quarters, the even descriptors' first.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose([a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
    let (first_ab, first_cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
    let (second_ab, second_cd) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(first_ab, first_cd),
        _mm256_unpackhi_epi64(first_ab, first_cd),
        _mm256_unpacklo_epi64(second_ab, second_cd),
        _mm256_unpackhi_epi64(second_ab, second_cd),
    ]
}

/// Four pairs of descriptors, from lanes that have the even descriptors' first.
#[inline]
#[target_feature(enable = "avx2")]
fn descriptors(base: u64, offsets: __m256i, third: __m256i, fourth: __m256i) -> [__m256i; 4] {
    let (base, zero) = (_mm256_set1_epi64x(base.cast_signed()), _mm256_setzero_si256());
    let early = _mm256_add_epi64(base, _mm256_unpacklo_epi32(offsets, zero));
    let late = _mm256_add_epi64(base, _mm256_unpackhi_epi32(offsets, zero));
    let early_second = _mm256_unpacklo_epi32(third, fourth);
    let late_second = _mm256_unpackhi_epi32(third, fourth);
    [
        _mm256_unpacklo_epi64(early, early_second),
        _mm256_unpackhi_epi64(early, early_second),
        _mm256_unpacklo_epi64(late, late_second),
        _mm256_unpackhi_epi64(late, late_second),
    ]
}

#[inline]
#[target_feature(enable = "avx2")]
fn evens_then_odds(lanes: __m256i) -> __m256i {
    _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))
}

/// Undoes [`evens_then_odds`].
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(lanes: __m256i) -> __m256i {
    _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
}

/// Non-zero in each lane that is not within `min..=max`.
#[inline]
#[target_feature(enable = "avx2")]
fn outside(lanes: __m256i, min: u32, max: u32) -> __m256i {
    _mm256_xor_si256(lanes, _mm256_min_epu32(_mm256_max_epu32(lanes, splat(min)), splat(max)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn and(lanes: __m256i, mask: u32) -> __m256i {
    _mm256_and_si256(lanes, splat(mask))
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat(value: u32) -> __m256i {
    _mm256_set1_epi32(value.cast_signed())
}

/// # Safety
///
/// 32 bytes must be readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load<T>(from: *const T) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe { _mm256_loadu_si256(from.cast()) }
}

/// # Safety
///
/// 32 bytes must be writable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store<T>(to: *mut T, lanes: __m256i) {
    // SAFETY: the caller's promise.
    unsafe { _mm256_storeu_si256(to.cast(), lanes) }
}
