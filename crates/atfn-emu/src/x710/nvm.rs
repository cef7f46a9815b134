//! The NVM's shadow RAM, with the words that Linux's `i40e_nvm.c` looks at.

use super::identity::Api;
use super::registers::{GLNVM_SRCTL, GLNVM_SRDATA};
use crate::core::Core;

pub(super) const WORDS: usize = 2048;
pub(super) const SRCTL_DONE: u32 = 1 << 31;
const SRCTL_START: u32 = 1 << 30;
const CHECKSUM_WORD: usize = 0x3F;
const CHECKSUM_BASE: u16 = 0xBABA;

/// The two modules that the checksum leaves out hold only zeros.
pub(super) fn word(api: Api, address: usize) -> u16 {
    let words = [
        (0x00, 1 << 6),                     // the signature of a valid bank
        (0x17, 0x100),                      // boot configuration
        (0x18, api.release() << 12 | 0x01), // version
        (0x19, 0xF),                        // no port wakes on LAN
        (0x1B, 0xFFFF),                     // no vendor's version block
        (0x2D, 0x0710),                     // image id
        (0x2E, 0x8000),
        (0x2F, 0x400),   // vital product data
        (0x3E, 0x600),   // PCIe auto-load
        (0x48, 0x200),   // the firmware's settings
        (0x22B, 2),      // within them, the way to LLDP's
        (0x22E, 0x3333), // the agent is enabled on every port
    ];
    if address == CHECKSUM_WORD {
        return words.iter().fold(CHECKSUM_BASE, |rest, &(_, word)| rest.wrapping_sub(word));
    }
    words.iter().find(|&&(at, _)| at == address).map_or(0, |&(_, word)| word)
}

/// Answers a write to `GLNVM_SRCTL`.
pub(super) fn control(core: &mut Core, value: u32) {
    if value & SRCTL_START != 0 {
        let word = word(Api::of(core), (value >> 14 & 0x7FFF) as usize);
        core.regs.set(GLNVM_SRDATA, u32::from(word) << 16);
    }
    core.regs.set(GLNVM_SRCTL, value & !SRCTL_START | SRCTL_DONE);
}
