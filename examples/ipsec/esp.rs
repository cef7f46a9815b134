//! ESP (RFC 4303) with AES-GCM and a 16-byte tag (RFC 4106).
//!
//! ```text
//! | SPI 4 | sequence 4 | IV 8 | payload | padding | its length 1 | next header 1 | tag 16 |
//! ```

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};

pub const HEADER_LEN: usize = 16;
/// The SPI and the sequence number, which are authenticated but not encrypted.
const CLEAR_LEN: usize = 8;
const TAG_LEN: usize = 16;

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
    key: LessSafeKey,
    salt: u32,
}

impl Association {
    /// `material` is a key of 16 or 32 bytes, and 4 of salt.
    pub fn new(spi: u32, material: &[u8]) -> Option<Self> {
        let (key, &salt) = material.split_last_chunk()?;
        let cipher = if key.len() == 16 { &AES_128_GCM } else { &AES_256_GCM };
        let key = LessSafeKey::new(UnboundKey::new(cipher, key).ok()?);
        Some(Self { spi, key, salt: u32::from_be_bytes(salt) })
    }

    /// Names the key without giving it away: a tag under the IV of sequence number zero, which no
    /// packet has.
    pub fn fingerprint(&self) -> u64 {
        u128::from_be_bytes(self.encrypt(0, &[], &mut [])) as u64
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
        let words = |high: u32| u64::from(high) << 32 | u64::from(sequence);
        let (clear, iv) = (words(self.spi).to_be_bytes(), words(epoch));
        header[..CLEAR_LEN].copy_from_slice(&clear);
        header[CLEAR_LEN..].copy_from_slice(&iv.to_be_bytes());
        let (text, tag) = rest.split_last_chunk_mut().expect("it has a trailer");
        let (padding, end) = text[payload_len..].split_last_chunk_mut().expect("it has a trailer");
        padding.iter_mut().zip([1, 2, 3]).for_each(|(byte, count)| *byte = count);
        *end = [padding.len() as u8, next_header];
        *tag = self.encrypt(iv, &clear, text);
    }

    #[inline(always)]
    fn encrypt(&self, iv: u64, clear: &[u8], text: &mut [u8]) -> [u8; TAG_LEN] {
        let tag = self.key.seal_in_place_separate_tag(self.nonce(iv), Aad::from(clear), text);
        let tag = tag.expect("a frame is far below GCM's limit of 64 GiB");
        tag.as_ref().try_into().expect("GCM's tag has 16 bytes")
    }

    /// Decrypts in place. Returns the length of the payload, which starts at [`HEADER_LEN`], and
    /// its protocol; or the cause to drop the packet under.
    pub fn open(&self, packet: &mut [u8]) -> Result<(usize, u8), &'static str> {
        let (header, rest) = packet.split_at_mut_checked(HEADER_LEN).ok_or("truncated")?;
        let (text, &mut tag) = rest.split_last_chunk_mut::<TAG_LEN>().ok_or("truncated")?;
        let (clear, &iv) = header.split_last_chunk().ok_or("truncated")?;
        let (nonce, tag) = (self.nonce(u64::from_be_bytes(iv)), Tag::from(tag));
        let text = self.key.open_in_place_separate_tag(nonce, Aad::from(clear), tag, text, 0..);
        let text = text.map_err(|_| "forged")?;
        let (padded, &[padding, next_header]) = text.split_last_chunk().ok_or("malformed")?;
        Ok((padded.len().checked_sub(padding.into()).ok_or("malformed")?, next_header))
    }

    /// The salt and the IV, in the two words that the cipher reads.
    #[inline(always)]
    fn nonce(&self, iv: u64) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&(u64::from(self.salt) << 32 | iv >> 32).to_be_bytes());
        nonce[8..].copy_from_slice(&(iv as u32).to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}
