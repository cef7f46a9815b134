//! The SFP+ module's identification memory, behind the I²C pins in I2CCTL.

use crate::Module;

const CLOCK_IN: u32 = 1;
const CLOCK_OUT: u32 = 1 << 1;
const DATA_IN: u32 = 1 << 2;
const DATA_OUT: u32 = 1 << 3;
pub const BUS_IDLE: u32 = CLOCK_IN | CLOCK_OUT | DATA_IN | DATA_OUT;

const WRITE_ADDRESS: u8 = 0xA0;
const READ_ADDRESS: u8 = 0xA1;

/// What the byte on the bus is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Address,
    Offset,
    Answer,
}

pub struct Sfp {
    module: Module,
    /// Whether it has finished starting up.
    pub is_ready: bool,
    phase: Phase,
    /// Rising clock edges within the byte; the ninth carries the acknowledgement.
    clocks: u8,
    byte: u8,
    offset: u8,
    pulls_data_low: bool,
}

impl Sfp {
    pub fn new(module: Module) -> Self {
        Self {
            module,
            is_ready: true,
            phase: Phase::Idle,
            clocks: 0,
            byte: 0,
            offset: 0,
            pulls_data_low: false,
        }
    }

    pub fn is_selected(&self) -> bool {
        self.phase == Phase::Offset
    }

    fn answers(&self) -> bool {
        self.is_ready && self.module != Module::Absent
    }

    /// The fields of SFF-8472 that drivers read.
    fn memory(&self) -> u8 {
        match (self.offset, self.module) {
            (0x00, _) => 0x03,                     // an SFP
            (0x03, Module::Fibre) => 0x10,         // 10GBASE-SR
            (0x03, Module::GigabitFibre) => 0x08,  // no kind of Ethernet: InfiniBand 1X SX
            (0x06, Module::GigabitFibre) => 0x01,  // 1000BASE-SX
            (0x06, Module::GigabitCopper) => 0x08, // 1000BASE-T
            (0x08, Module::DirectAttach) => 0x04,  // passive cable
            (0x26, _) => 0x1B,                     // the vendor: 00:1B:21, Intel
            (0x27, _) => 0x21,
            _ => 0,
        }
    }

    /// Follows a write of I2CCTL, and returns what the register then reads.
    pub fn drive(&mut self, old: u32, value: u32) -> u32 {
        let (clock, data) = (value & CLOCK_OUT != 0, value & DATA_OUT != 0);
        match (old & CLOCK_OUT != 0, clock) {
            (true, true) if (old ^ value) & DATA_OUT != 0 => {
                self.phase = if data { Phase::Idle } else { Phase::Address };
                (self.clocks, self.pulls_data_low) = (0, false);
            }
            _ if self.phase == Phase::Idle => {}
            (false, true) => self.rise(data),
            (true, false) => self.fall(),
            _ => {}
        }
        let clock_in = if clock { CLOCK_IN } else { 0 };
        let data_in = if data && !self.pulls_data_low { DATA_IN } else { 0 };
        value & (CLOCK_OUT | DATA_OUT) | clock_in | data_in
    }

    fn rise(&mut self, data: bool) {
        self.clocks += 1;
        if self.clocks <= 8 {
            self.byte = self.byte << 1 | u8::from(data);
        } else if self.phase == Phase::Answer && data {
            self.phase = Phase::Idle;
        }
    }

    fn fall(&mut self) {
        if self.clocks == 9 {
            self.clocks = 0;
            (self.phase, self.offset) = match (self.phase, self.byte) {
                _ if !self.answers() => (Phase::Idle, 0),
                (Phase::Address, WRITE_ADDRESS) => (Phase::Offset, self.offset),
                (Phase::Address, READ_ADDRESS) => (Phase::Answer, self.offset),
                (Phase::Answer, _) => (Phase::Answer, self.offset.wrapping_add(1)),
                (Phase::Offset, offset) => (Phase::Idle, offset),
                _ => (Phase::Idle, self.offset),
            };
        }
        self.pulls_data_low = match (self.phase, self.clocks) {
            (Phase::Address, 8) => self.answers() && self.byte | 1 == READ_ADDRESS,
            (Phase::Offset, 8) => true,
            (Phase::Answer, bit @ 0..8) => self.memory() << bit & 0x80 == 0,
            _ => false,
        };
    }
}
