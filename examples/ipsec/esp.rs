//! ESP (RFC 4303) with AES-GCM and a 16-byte tag (RFC 4106).
//!
//! ```text
//! | SPI 4 | sequence 4 | IV 8 | payload | padding | its length 1 | next header 1 | tag 16 |
//! ```

use super::cipher::{Cipher, TAG_LEN};

pub const HEADER_LEN: usize = 16;
/// The SPI and the sequence number, which are authenticated but not encrypted.
const CLEAR_LEN: usize = 8;

/// The bytes that follow a payload of this length.
#[inline]
pub fn trailer_len(payload: usize) -> usize {
    (payload + 2).next_multiple_of(4) - payload + TAG_LEN
}

/// The longest payload that fits into an ESP packet of `room` bytes.
#[inline]
pub fn longest_payload(room: usize) -> usize {
    (room.saturating_sub(HEADER_LEN + TAG_LEN) / 4 * 4).saturating_sub(2)
}

/// The SPI and the sequence number.
pub fn identify(packet: &[u8]) -> Option<(u32, u32)> {
    let words = u64::from_be_bytes(*packet.first_chunk()?);
    Some(((words >> 32) as u32, words as u32))
}

/// One direction of a tunnel. It has no `Debug`, so that no log can show its key.
pub struct Association {
    pub spi: u32,
    cipher: Cipher,
    salt: [u8; 4],
}

impl Association {
    /// `material` is a key of 16 or 32 bytes, and 4 of salt.
    pub fn new(spi: u32, material: &[u8]) -> Option<Self> {
        let (key, &salt) = material.split_last_chunk()?;
        Some(Self { spi, cipher: Cipher::new(key)?, salt })
    }

    /// Names the key without giving it away: a tag under the IV of sequence number zero, which no
    /// packet has.
    pub fn fingerprint(&self) -> u64 {
        let mut tag = [0; TAG_LEN];
        self.cipher.encrypt(self.nonce(&[0; 8]), &[], &mut [], &mut tag);
        u128::from_be_bytes(tag) as u64
    }

    /// Makes an ESP packet of `payload_len` bytes that have [`HEADER_LEN`] before them and
    /// [`trailer_len`] behind. The IV is `epoch` and `sequence`, which must not come together twice.
    #[inline]
    pub fn seal(
        &self,
        packet: &mut [u8],
        payload_len: usize,
        next_header: u8,
        epoch: u32,
        sequence: u32,
    ) {
        let (header, rest) = packet.split_at_mut(HEADER_LEN);
        let words = [self.spi, sequence, epoch, sequence].map(u32::to_be_bytes);
        header.copy_from_slice(words.as_flattened());
        let (text, tag) = rest.split_last_chunk_mut().expect("it has a trailer");
        let (padding, end) = text[payload_len..].split_last_chunk_mut().expect("it has a trailer");
        padding.copy_from_slice(&[1, 2, 3][..padding.len()]);
        *end = [padding.len() as u8, next_header];
        self.cipher.encrypt(self.nonce(&header[CLEAR_LEN..]), &header[..CLEAR_LEN], text, tag);
    }

    /// Decrypts in place. Returns the length of the payload, which starts at [`HEADER_LEN`], and
    /// its protocol; or the cause to drop the packet under.
    pub fn open(&self, packet: &mut [u8]) -> Result<(usize, u8), &'static str> {
        let (header, rest) = packet.split_at_mut_checked(HEADER_LEN).ok_or("truncated")?;
        let (text, &mut tag) = rest.split_last_chunk_mut::<TAG_LEN>().ok_or("truncated")?;
        let (clear, iv) = header.split_at(CLEAR_LEN);
        if !self.cipher.decrypt(self.nonce(iv), clear, text, tag) {
            return Err("forged");
        }
        let (padded, &[padding, next_header]) = text.split_last_chunk().ok_or("malformed")?;
        Ok((padded.len().checked_sub(padding.into()).ok_or("malformed")?, next_header))
    }

    #[inline]
    fn nonce(&self, iv: &[u8]) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.salt);
        nonce[4..].copy_from_slice(iv);
        nonce
    }
}
