//! AES-GCM, from the fastest crate that this processor can run. Neither needs a C compiler.

use aes_gcm::{AeadInOut, Aes128Gcm, Aes256Gcm, KeyInit};
use graviola::aead::AesGcm;

pub const TAG_LEN: usize = 16;

type Nonce = [u8; 12];
type Tag = [u8; TAG_LEN];

pub enum Cipher {
    /// It needs instructions that x86 processors have had since about 2014, or Arm's for AES.
    Fast(Box<AesGcm>),
    Portable128(Box<Aes128Gcm>),
    Portable256(Box<Aes256Gcm>),
}

impl Cipher {
    /// `None` unless the key has 16 or 32 bytes.
    pub fn new(key: &[u8]) -> Option<Self> {
        if graviola::util::is_cpu_supported() && matches!(key.len(), 16 | 32) {
            return Some(Self::Fast(Box::new(AesGcm::new(key))));
        }
        Self::portable(key)
    }

    fn portable(key: &[u8]) -> Option<Self> {
        Some(match key.len() {
            16 => Self::Portable128(Box::new(Aes128Gcm::new_from_slice(key).ok()?)),
            _ => Self::Portable256(Box::new(Aes256Gcm::new_from_slice(key).ok()?)),
        })
    }

    /// Encrypts `text` in place. The tag also covers `clear`.
    #[inline]
    pub fn encrypt(&self, nonce: Nonce, clear: &[u8], text: &mut [u8], tag: &mut Tag) {
        let result = match self {
            Self::Fast(aes) => return aes.encrypt(&nonce, clear, text, tag),
            Self::Portable128(aes) => aes.encrypt_inout_detached(&nonce.into(), clear, text.into()),
            Self::Portable256(aes) => aes.encrypt_inout_detached(&nonce.into(), clear, text.into()),
        };
        *tag = result.expect("a frame is far below GCM's limit of 64 GiB").into();
    }

    /// Decrypts `text` in place. Returns whether it and `clear` are authentic.
    #[inline]
    #[must_use]
    pub fn decrypt(&self, nonce: Nonce, clear: &[u8], text: &mut [u8], tag: Tag) -> bool {
        match self {
            Self::Fast(aes) => aes.decrypt(&nonce, clear, text, &tag).is_ok(),
            Self::Portable128(aes) => {
                aes.decrypt_inout_detached(&nonce.into(), clear, text.into(), &tag.into()).is_ok()
            }
            Self::Portable256(aes) => {
                aes.decrypt_inout_detached(&nonce.into(), clear, text.into(), &tag.into()).is_ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_processors_understand_each_other() {
        for (key_len, len) in [(16, 0), (16, 52), (16, 1400), (32, 0), (32, 129), (32, 9000)] {
            let key: Vec<u8> = (0..key_len).collect();
            let ciphers = [Cipher::new(&key).unwrap(), Cipher::portable(&key).unwrap()];
            let sealed = ciphers.each_ref().map(|cipher| {
                let (mut text, mut tag) = (vec![7; len], [0; TAG_LEN]);
                cipher.encrypt([1; 12], b"header", &mut text, &mut tag);
                (text, tag)
            });
            assert_eq!(sealed[0], sealed[1]);
            for (cipher, (mut text, tag)) in ciphers.iter().zip(sealed) {
                assert!(!cipher.decrypt([1; 12], b"forged", &mut text.clone(), tag));
                assert!(cipher.decrypt([1; 12], b"header", &mut text, tag));
                assert_eq!(text, vec![7; len]);
            }
        }
        assert!(Cipher::new(&[0; 24]).is_none());
    }
}
