//! The Internet checksum, and SCTP's CRC.

/// A ones' complement sum. It is kept in the machine's byte order, which gives the same bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sum(u64);

impl Sum {
    /// Adds bytes that start at an even offset of the summed data.
    #[inline]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<4>();
        self.0 += words.iter().map(|word| u64::from(u32::from_ne_bytes(*word))).sum::<u64>();
        self.0 += u64::from(u32::from_ne_bytes(match *rest {
            [a] => [a, 0, 0, 0],
            [a, b] => [a, b, 0, 0],
            [a, b, c] => [a, b, c, 0],
            _ => [0; 4],
        }));
        self
    }

    /// Adds a length or a protocol number.
    #[inline]
    pub fn number(self, number: usize) -> Self {
        Self(self.0 + u64::from((number as u32).to_be()))
    }

    /// What goes into the checksum field: zeros if a right checksum was among the summed bytes.
    #[inline]
    pub fn finish(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        (!(sum + u16::from(carry))).to_ne_bytes()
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
