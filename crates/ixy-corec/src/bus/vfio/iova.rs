//! Choosing I/O virtual addresses.
//!
//! They are never the memory's own virtual addresses, which lie beyond a 39-bit IOMMU.

use std::ops::{Range, RangeInclusive};

use crate::memory;

const HUGEPAGE: u64 = memory::HUGEPAGE as u64;
const GIGANTIC_PAGE: u64 = memory::GIGANTIC_PAGE as u64;

/// Where searches start. Below 4 GiB lie the windows that firmware reserves, which the next device
/// to join may bring with it, so that is the second choice. Address 0 is never mapped.
const FLOORS: [u64; 2] = [1 << 32, HUGEPAGE];

/// The lowest address for `len` bytes within `valid` and clear of `taken`, both in rising order.
///
/// An unmapped page follows each mapping, so a device that overruns one faults.
pub fn choose(
    len: u64,
    page: u64,
    valid: &[RangeInclusive<u64>],
    taken: impl Iterator<Item = Range<u64>> + Clone,
) -> Option<u64> {
    // Hugepages stay huge in the IOMMU only if both of their addresses are aligned.
    let alignment = [GIGANTIC_PAGE, HUGEPAGE].into_iter().find(|&size| len >= size).unwrap_or(page);
    let within = |floor: u64, range: &RangeInclusive<u64>| {
        let mut start = floor.max(*range.start()).checked_next_multiple_of(alignment)?;
        for other in taken.clone() {
            if start.checked_add(len)? >= other.start && start <= other.end {
                start = other.end.checked_add(page)?.checked_next_multiple_of(alignment)?;
            }
        }
        range.contains(&start.checked_add(len.checked_sub(1)?)?).then_some(start)
    };
    FLOORS.into_iter().find_map(|floor| valid.iter().find_map(|range| within(floor, range)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;
    const LOW: u64 = 1 << 32;
    const INTEL_39_BITS: [RangeInclusive<u64>; 2] = [0..=0xfedf_ffff, 0xfef0_0000..=(1 << 39) - 1];

    fn place(len: u64, valid: &[RangeInclusive<u64>], taken: &[(u64, u64)]) -> Option<u64> {
        choose(len, PAGE, valid, taken.iter().map(|&(start, len)| start..start + len))
    }

    #[test]
    fn mappings_are_low_aligned_and_a_page_apart() {
        assert_eq!(place(PAGE, &INTEL_39_BITS, &[]), Some(LOW));
        assert_eq!(place(PAGE, &INTEL_39_BITS, &[(LOW, PAGE)]), Some(LOW + 2 * PAGE));
        assert_eq!(place(HUGEPAGE, &INTEL_39_BITS, &[(LOW, PAGE)]), Some(LOW + HUGEPAGE));
    }

    #[test]
    fn addresses_suit_pages_of_every_size() {
        for page in [16 << 10, 64 << 10] {
            let taken = std::iter::once(LOW..LOW + page);
            assert_eq!(choose(page, page, &INTEL_39_BITS, taken), Some(LOW + 2 * page));
        }
        let place = place(2 * GIGANTIC_PAGE, &INTEL_39_BITS, &[(LOW, PAGE)]);
        assert_eq!(place, Some(LOW + GIGANTIC_PAGE));
    }

    #[test]
    fn a_gap_is_used_if_it_is_wide_enough() {
        let taken = [(LOW, PAGE), (LOW + 4 * PAGE, PAGE)];
        assert_eq!(place(PAGE, &INTEL_39_BITS, &taken), Some(LOW + 2 * PAGE));
        assert_eq!(place(2 * PAGE, &INTEL_39_BITS, &taken), Some(LOW + 6 * PAGE));
    }

    #[test]
    fn no_mapping_spans_a_hole() {
        let valid = [0..=LOW + HUGEPAGE - 1, 2 * LOW..=4 * LOW];
        assert_eq!(place(HUGEPAGE, &valid, &[]), Some(LOW));
        assert_eq!(place(2 * HUGEPAGE, &valid, &[]), Some(2 * LOW));
    }

    #[test]
    fn a_32_bit_iommu_serves_what_fits() {
        let valid = [0..=LOW - 1];
        assert_eq!(place(PAGE, &valid, &[]), Some(HUGEPAGE));
        assert_eq!(place(LOW, &valid, &[]), None);
        assert_eq!(place(u64::MAX, &[0..=u64::MAX], &[]), None);
    }
}
