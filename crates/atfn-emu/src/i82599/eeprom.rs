//! The EEPROM: its contents, EERD, and the SPI pins in EEC that DPDK uses early in its probe.

use super::regs::{EEC, EEC_AUTO_READ_DONE, EERD};
use crate::Quirk;
use crate::core::Core;

const WORDS: usize = 2048;
const CHECKSUM: usize = 0x3F;

/// What a driver has to copy to CORECTL for each kind of module. The values are made up.
pub const DIRECT_ATTACH_SEQUENCE: [u16; 3] = [0x1A01, 0x2B02, 0x3C03];
pub const FIBRE_SEQUENCE: [u16; 3] = [0x1A11, 0x2B12, 0x3C13];

const SPI_CLOCK: u32 = 1;
const SPI_DESELECT: u32 = 1 << 1;
const SPI_IN: u32 = 1 << 2;
const SPI_OUT: u32 = 1 << 3;
const REQUEST: u32 = 1 << 6;
const GRANT: u32 = 1 << 7;
/// Present, with 16-bit addresses and 64 << 5 words.
const EEC_FIXED: u32 = 1 << 8 | 1 << 10 | 5 << 11;

pub struct Eeprom {
    words: Vec<u16>,
    /// The opcode and address that have been clocked in, and the clocks since selection.
    spi_command: u32,
    spi_clocks: usize,
}

impl Eeprom {
    pub fn new(core: &mut Core) -> Self {
        let mut words = vec![0xFFFF; WORDS];
        let mut put =
            |at: usize, values: &[u16]| words[at..][..values.len()].copy_from_slice(values);
        put(0x00, &[0x0040, 0]); // valid
        put(0x15, &[0x0100, 0]); // board number
        // Capabilities: only Intel's optics. Bit 7 says that the board has no crosstalk.
        put(0x2C, &[0xFFFE ^ u16::from(core.quirks.has(Quirk::Crosstalk)) << 7]);

        let address =
            [0, 2, 4].map(|at| u16::from_le_bytes([0, 1].map(|i| core.mac_address[at + i])));
        put(0x09 + usize::from(core.function & 1), &[0x100]);
        put(0x100, &[3]);
        put(0x101, &address);

        // Firmware, its patch section, and there a version that supports SFP+.
        put(0x0F, &[0x110]);
        put(0x114, &[0x118]);
        put(0x11F, &[6]);

        // For direct attach and optics, on either port: the sequence's address.
        put(0x2B, &[0x120]);
        put(0x120, &[8, 3, 0x130, 4, 0x130, 5, 0x138, 6, 0x138]);
        for (at, sequence) in [(0x130, DIRECT_ATTACH_SEQUENCE), (0x138, FIBRE_SEQUENCE)] {
            put(at, &[3]);
            put(at + 1, &sequence);
        }

        let summed = words[..CHECKSUM].iter().chain(&address);
        words[CHECKSUM] = summed.fold(0xBABA, |rest: u16, &word| rest.wrapping_sub(word));
        core.regs.set(EEC, EEC_FIXED | SPI_DESELECT);
        Self { words, spi_command: 0, spi_clocks: 0 }
    }

    fn word(&self, address: usize) -> u16 {
        self.words[address % WORDS]
    }

    pub fn write_eerd(&self, core: &mut Core, value: u32) {
        const START: u32 = 1;
        const DONE: u32 = 2;
        if value & START != 0 {
            let word = self.word((value >> 2 & 0x3FFF) as usize);
            core.regs.set(EERD, u32::from(word) << 16 | value & 0xFFFC | DONE);
        }
    }

    pub fn write_eec(&mut self, core: &mut Core, old: u32, value: u32) {
        let mut out = old & SPI_OUT != 0;
        if value & SPI_DESELECT != 0 || value & REQUEST == 0 {
            (self.spi_command, self.spi_clocks) = (0, 0);
        } else if value & !old & SPI_CLOCK != 0 {
            out = self.clock(value & SPI_IN != 0);
        }
        let written = value & (SPI_CLOCK | SPI_DESELECT | SPI_IN | REQUEST);
        core.regs.set(EEC, EEC_FIXED | old & EEC_AUTO_READ_DONE | written);
        core.regs.switch(EEC, GRANT, value & REQUEST != 0);
        core.regs.switch(EEC, SPI_OUT, out);
    }

    /// Answers the read command. Any other gets zeros, which as a status mean "ready".
    fn clock(&mut self, input: bool) -> bool {
        const READ: u32 = 3;
        self.spi_clocks += 1;
        let Some(bit) = self.spi_clocks.checked_sub(25) else {
            self.spi_command = self.spi_command << 1 | u32::from(input);
            return false;
        };
        let byte = (self.spi_command & 0xFFFF) as usize + bit / 8;
        self.spi_command >> 16 == READ
            && self.word(byte / 2).to_le_bytes()[byte % 2] << (bit % 8) & 0x80 != 0
    }
}
