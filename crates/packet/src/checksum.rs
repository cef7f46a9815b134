//! The Internet checksum (RFC 1071), for headers that [`Packet`](crate::Packet) does not know.

use crate::bytes::{read, write};

/// The checksum of `bytes`. It is zero if they hold their own, and that is right.
///
/// ```
/// assert_eq!(ixy_packet::checksum::of(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), 0x220d);
/// ```
#[inline]
pub fn of(bytes: &[u8]) -> u16 {
    u16::from_be_bytes(Sum::of(bytes).checksum())
}

/// A ones' complement sum. It is kept in the processor's byte order, which gives the same bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sum(u32);

impl Sum {
    /// `bytes` must begin at an even offset of what the checksum covers.
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<4>();
        let word = |bytes: &[u8; 4]| u64::from(u32::from_ne_bytes(*bytes));
        let last = match *rest {
            [a] => [a, 0, 0, 0],
            [a, b] => [a, b, 0, 0],
            [a, b, c] => [a, b, c, 0],
            _ => [0; 4],
        };
        // This loop vectorises, and cannot overflow below 16 GiB.
        let wide = words.iter().map(word).fold(word(&last), u64::wrapping_add);
        Self(wide as u32).plus(Self((wide >> 32) as u32))
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let (sum, carry) = self.0.overflowing_add(other.0);
        Self(sum + u32::from(carry))
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        self.plus(Self(!other.0))
    }

    #[inline(always)]
    pub fn folded(self) -> [u8; 2] {
        ((self.0.wrapping_add(self.0.rotate_left(16)) >> 16) as u16).to_ne_bytes()
    }

    #[inline(always)]
    pub fn checksum(self) -> [u8; 2] {
        (!u16::from_ne_bytes(self.folded())).to_ne_bytes()
    }

    /// Adjusts the checksum at `at` for a sum that has grown by this much (RFC 1624, equation 3).
    #[inline(always)]
    pub fn apply(self, bytes: &mut [u8], at: usize) {
        let old = Self((!u16::from_ne_bytes(read(bytes, at))).into());
        write(bytes, at, old.plus(self).checksum());
    }
}

/// Overwrites a field of whole 16-bit words, and returns what that adds to the sum over it.
#[inline(always)]
pub(crate) fn replace<const N: usize>(bytes: &mut [u8], at: usize, new: [u8; N]) -> Sum {
    let old: [u8; N] = read(bytes, at);
    write(bytes, at, new);
    Sum::of(&new).minus(Sum::of(&old))
}
