//! Sixteen descriptors at a time, with the same use of assembly as the AVX2 path.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Avx2, Path, RX_MIN_LEN, Refill, Run, TX_MIN_LEN, first_row, statuses};
use crate::drivers::intel::format::{Descriptor, Format, RX_DONE, RX_END_OF_PACKET};

const GROUP: usize = 16;

pub(crate) struct Avx512;

impl Avx512 {
    /// Processors from before VBMI2 lower their clock for 512-bit instructions.
    pub fn is_worthwhile() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
    }
}

impl Path for Avx512 {
    const GROUP: usize = Avx2::GROUP;

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn ready(descriptors: *const Descriptor, limit: usize) -> usize {
        let mut count = 0;
        // SAFETY: every access is to the first `limit` descriptors.
        unsafe {
            while count + GROUP <= limit && all_ready(descriptors.add(count)) {
                count += GROUP;
            }
            count + Avx2::ready(descriptors.add(count), limit - count)
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn take<F: Format>(run: Run, refill: Refill) -> bool {
        let (mut slot, mut suspect) = (0, 0);
        // SAFETY: the groups and the remainder are within the run, which the caller owns.
        unsafe {
            while slot + GROUP <= run.count {
                suspect |= take_group::<F>(run.after(slot), refill.after(slot));
                slot += GROUP;
            }
            (slot < run.count && Avx2::take::<F>(run.after(slot), refill.after(slot)))
                | (suspect != 0)
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn fill<F: Format>(run: Run) -> usize {
        let mut slot = 0;
        // SAFETY: the groups and the remainder are within the run, which the caller owns.
        unsafe {
            while slot + GROUP <= run.count && fill_group::<F>(run.after(slot)) {
                slot += GROUP;
            }
            if slot < run.count { slot + Avx2::fill::<F>(run.after(slot)) } else { slot }
        }
    }
}

/// # Safety
///
/// A group of descriptors must be readable.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn all_ready(descriptors: *const Descriptor) -> bool {
    const SECOND_WORDS: u8 = 0b1010_1010;
    let common: __m512i;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "vmovdqu64 {common}, [{at}]",
            "vpandq {common}, {common}, [{at} + 64]",
            "vpandq {common}, {common}, [{at} + 128]",
            "vpandq {common}, {common}, [{at} + 192]",
            common = out(zmm_reg) common,
            at = in(reg) descriptors,
            options(nostack, preserves_flags),
        );
    }
    _mm512_testn_epi64_mask(common, _mm512_set1_epi64(RX_DONE.cast_signed())) & SECOND_WORDS == 0
}

/// Returns a bit for each suspect frame.
///
/// # Safety
///
/// As for [`Path::take`], for one group.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn take_group<F: Format>(run: Run, refill: Refill) -> u16 {
    // SAFETY: the caller's promise. Nobody else writes a claimed slot, so loads can be plain.
    unsafe {
        let lines = run.descriptors.cast::<__m512i>();
        let quarters =
            transpose([load(lines), load(lines.add(1)), load(lines.add(2)), load(lines.add(3))]);
        let len = and(_mm512_srlv_epi32(quarters[3], splat(F::RX_LEN_SHIFT)), F::RX_LEN_MASK);
        let status = transmute::<[u32; GROUP], __m512i>(statuses::<F, GROUP>(transmute::<
            [__m512i; 4],
            [[u32; GROUP]; 4],
        >(quarters)));
        let marks = and(quarters[2], RX_END_OF_PACKET | F::RX_ERRORS);

        let (buffers, fresh) = (load(run.shadow), load(refill.buffers));
        store(run.shadow, fresh);
        let zero = _mm512_setzero_si512();
        write_group(run.descriptors, descriptors(run.pool_address, dealt(fresh), zero, zero));

        store(first_row!(run, start), buffers);
        store(first_row!(run, len), dealt(len));
        store(first_row!(run, notes.buffer), buffers);
        store(first_row!(run, notes.status), dealt(status));
        store(first_row!(run, notes.hash), dealt(quarters[1]));
        let first_id = _mm512_set1_epi64(refill.first_id.cast_signed());
        let early = _mm512_add_epi64(first_id, _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7));
        store(first_row!(run, notes.id), early);
        store(first_row!(run, notes.id).add(8), _mm512_add_epi64(early, _mm512_set1_epi64(8)));

        _mm512_cmpneq_epi32_mask(marks, splat(RX_END_OF_PACKET))
            | outside(len, RX_MIN_LEN, run.plain_len)
    }
}

/// Writes nothing and returns false if a frame of the group needs care.
///
/// # Safety
///
/// As for [`Path::fill`], for one group.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn fill_group<F: Format>(run: Run) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let len = dealt(load(first_row!(run, len)));
        if outside(len, TX_MIN_LEN, run.plain_len) != 0 {
            return false;
        }
        let command = splat(F::TX_COMMAND | run.command as u32);
        let third = if F::TX_LEN_TWICE { _mm512_or_si512(command, len) } else { command };
        let fourth = _mm512_sllv_epi32(len, splat(F::TX_LEN_SHIFT));
        let fourth = _mm512_or_si512(fourth, splat((run.command >> 32) as u32));
        let start = dealt(load(first_row!(run, start)));
        write_group(run.descriptors, descriptors(run.pool_address, start, third, fourth));
        store(run.shadow, load(first_row!(run, notes.buffer)));
    }
    true
}

/// # Safety
///
/// The caller owns this group of descriptors. Other threads may be reading them.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn write_group(descriptors: *const Descriptor, [a, b, c, d]: [__m512i; 4]) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "vmovdqu64 [{at}], {a}",
            "vmovdqu64 [{at} + 64], {b}",
            "vmovdqu64 [{at} + 128], {c}",
            "vmovdqu64 [{at} + 192], {d}",
            at = in(reg) descriptors,
            a = in(zmm_reg) a,
            b = in(zmm_reg) b,
            c = in(zmm_reg) c,
            d = in(zmm_reg) d,
            options(nostack, preserves_flags),
        );
    }
}

/// From four lines of descriptors to their four quarters, in [`dealt`] order.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let (first_ab, first_cd) = (_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d));
    let (second_ab, second_cd) = (_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d));
    [
        _mm512_unpacklo_epi64(first_ab, first_cd),
        _mm512_unpackhi_epi64(first_ab, first_cd),
        _mm512_unpacklo_epi64(second_ab, second_cd),
        _mm512_unpackhi_epi64(second_ab, second_cd),
    ]
}

/// Four lines of descriptors, from lanes in [`dealt`] order.
#[inline]
#[target_feature(enable = "avx512f")]
fn descriptors(base: u64, offsets: __m512i, third: __m512i, fourth: __m512i) -> [__m512i; 4] {
    let (base, zero) = (_mm512_set1_epi64(base.cast_signed()), _mm512_setzero_si512());
    let early = _mm512_add_epi64(base, _mm512_unpacklo_epi32(offsets, zero));
    let late = _mm512_add_epi64(base, _mm512_unpackhi_epi32(offsets, zero));
    let early_second = _mm512_unpacklo_epi32(third, fourth);
    let late_second = _mm512_unpackhi_epi32(third, fourth);
    [
        _mm512_unpacklo_epi64(early, early_second),
        _mm512_unpackhi_epi64(early, early_second),
        _mm512_unpacklo_epi64(late, late_second),
        _mm512_unpackhi_epi64(late, late_second),
    ]
}

/// Deals the lanes out like cards into four hands. Doing it twice changes nothing.
#[inline]
#[target_feature(enable = "avx512f")]
fn dealt(lanes: __m512i) -> __m512i {
    let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_permutexvar_epi32(order, lanes)
}

/// A bit for each lane that is not within `min..=max`.
#[inline]
#[target_feature(enable = "avx512f")]
fn outside(lanes: __m512i, min: u32, max: u32) -> u16 {
    _mm512_cmpgt_epu32_mask(_mm512_sub_epi32(lanes, splat(min)), splat(max - min))
}

#[inline]
#[target_feature(enable = "avx512f")]
fn and(lanes: __m512i, mask: u32) -> __m512i {
    _mm512_and_si512(lanes, splat(mask))
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(value: u32) -> __m512i {
    _mm512_set1_epi32(value.cast_signed())
}

/// # Safety
///
/// 64 bytes must be readable.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn load<T>(from: *const T) -> __m512i {
    // SAFETY: the caller's promise.
    unsafe { _mm512_loadu_si512(from.cast()) }
}

/// # Safety
///
/// 64 bytes must be writable.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn store<T>(to: *mut T, lanes: __m512i) {
    // SAFETY: the caller's promise.
    unsafe { _mm512_storeu_si512(to.cast(), lanes) }
}
