//! Configuration space: an Intel Ethernet function with power management, MSI-X and PCI Express.

pub(crate) const CONFIG_LEN: usize = 4096;
/// The BAR that holds the MSI-X table, and after it the pending bits.
pub(crate) const MSIX_BAR_LEN: usize = 0x4000;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const BARS: usize = 0x10;
const POWER: usize = 0x40;
const MSIX: usize = 0x70;
const EXPRESS: usize = 0xA0;
/// The top bit of this byte of Device Control starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;

/// What differs between the chips.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Identity {
    pub device_id: u16,
    pub bar_len: usize,
    pub msix_bar: u8,
    pub vectors: u16,
}

pub(crate) struct ConfigSpace {
    pub identity: Identity,
    bytes: [u8; CONFIG_LEN],
    writable: [u8; CONFIG_LEN],
}

impl ConfigSpace {
    pub fn new(identity: Identity) -> Self {
        const MEMORY_64: u32 = 4;
        let msix_bar = u32::from(identity.msix_bar);
        let msix_bar_at = BARS + 4 * usize::from(identity.msix_bar);
        // Offset, value and writable bits of each double word.
        let layout = [
            (0x00, 0x8086 | u32::from(identity.device_id) << 16, 0),
            (COMMAND, 0x0010_0000, 0x0546), // has capabilities
            (0x08, 0x0200_0001, 0),         // Ethernet controller, revision 1
            (0x0C, 0, 0xFF),
            (BARS, MEMORY_64, !(identity.bar_len as u32 - 1)),
            (BARS + 4, 0, !0),
            (msix_bar_at, MEMORY_64, !(MSIX_BAR_LEN as u32 - 1)),
            (msix_bar_at + 4, 0, !0),
            (0x2C, 0x8086, 0),
            (0x34, POWER as u32, 0),
            (0x3C, 0, 0xFF),
            (POWER, 0x0003_0001 | (MSIX as u32) << 8, 0),
            (POWER + 4, 0x0008, 0x0003), // leaving D3 resets nothing
            (MSIX, 0x11 | (EXPRESS as u32) << 8 | u32::from(identity.vectors - 1) << 16, 3 << 30),
            (MSIX + 4, msix_bar, 0),
            (MSIX + 8, msix_bar | (MSIX_BAR_LEN as u32 / 2), 0),
            (EXPRESS, 0x0002_0010, 0),     // version 2, endpoint
            (EXPRESS + 4, 0x1000_8002, 0), // function-level reset, 512-byte payloads
            (EXPRESS + 8, 0x2810, 0x7FFF),
            (EXPRESS + 0x0C, 0x0083, 0), // eight lanes at 8 GT/s
            (EXPRESS + 0x10, 0x0083_0000, 0x00C3),
            (EXPRESS + 0x28, 0, 0x001F),
        ];
        let mut space = Self { identity, bytes: [0; CONFIG_LEN], writable: [0; CONFIG_LEN] };
        for (offset, value, writable) in layout {
            space.bytes[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(value));
            space.writable[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(writable));
        }
        space
    }

    pub fn read(&self, offset: u16, into: &mut [u8]) {
        for (at, byte) in (usize::from(offset)..).zip(into) {
            *byte = self.bytes.get(at).copied().unwrap_or(0xFF);
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: u16, bytes: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (usize::from(offset)..CONFIG_LEN).zip(bytes) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == RESET_BYTE && byte & 0x80 != 0;
        }
        reset
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    pub fn set_bus_master(&mut self, on: bool) {
        self.bytes[COMMAND] = self.bytes[COMMAND] & !BUS_MASTER | if on { BUS_MASTER } else { 0 };
    }
}
