//! The Internet checksum, and SCTP's CRC.

/// A ones' complement sum. It is kept in little-endian order, which gives the same two bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sum(u128);

impl Sum {
    /// Adds bytes that start at an even offset of the summed data.
    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<8>();
        let rest = match bytes.last_chunk() {
            Some(last) => u64::from_le_bytes(*last) >> 8 >> (56 - 8 * rest.len()),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let add = |sum, word: &[u8; 8]| sum + u128::from(u64::from_le_bytes(*word));
        Self(words.iter().fold(self.0 + u128::from(rest), add))
    }

    /// Adds a length or a protocol number.
    #[inline]
    pub fn number(self, number: usize) -> Self {
        Self(self.0 + u128::from((number as u32).swap_bytes()))
    }

    /// Whether a right checksum was among the summed bytes.
    #[inline]
    pub fn is_right(self) -> bool {
        self.finish() == [0; 2]
    }

    /// What goes into the checksum field.
    #[inline]
    pub fn finish(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u64).overflowing_add((self.0 >> 64) as u64);
        let sum = sum + u64::from(carry);
        // Adding a word to its own rotation leaves the sum of its halves, with carry, on top.
        let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
        let sum = (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16;
        (!sum).to_le_bytes()
    }
}

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0x82F6_3B78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_agree_with_etherparse_at_every_length() {
        let bytes: Vec<u8> = (0..200u32).map(|index| (255 - index * index % 7) as u8).collect();
        for len in 0..bytes.len() {
            let theirs = etherparse::checksum::Sum16BitWords::new().add_slice(&bytes[..len]);
            let ours = Sum::default().bytes(&bytes[..len]);
            assert_eq!(ours.finish(), theirs.ones_complement().to_ne_bytes(), "{len} bytes");
        }
    }

    #[test]
    fn crc32c_gives_its_check_value() {
        assert_eq!(crc32c(b"123456789"), 0xE306_9283);
    }
}
