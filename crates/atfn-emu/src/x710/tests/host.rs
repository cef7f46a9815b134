//! Just enough of a driver, with every step open to a test that wants to get it wrong.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use etherparse::PacketBuilder;

use crate::{Chip, Nic, NicBuilder, Rule};

// Places in DMA memory.
pub const COMMANDS: u64 = 0x1000;
pub const EVENTS: u64 = 0x2000;
pub const COMMAND_BUFFER: u64 = 0x3000;
pub const RX_RING: u64 = 0x4000;
pub const TX_RING: u64 = 0x6000;
pub const HEAD: u64 = 0x7000;
pub const TX_CONTEXTS: u64 = 0x8000;
pub const RX_CONTEXTS: u64 = TX_CONTEXTS + 512;
pub const TX_BUFFER: u64 = 0x1_0000;
pub const RX_BUFFERS: u64 = 0x2_0000;
const MEMORY_LEN: usize = 0x4_0000;

pub const RING: u64 = 64;
pub const ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 7];
/// Flags of a command whose buffer the firmware writes, and of one whose buffer it reads.
pub const OUT: u16 = 0x1000;
pub const IN: u16 = 0x1400;

/// A context's fields, as first bit, width and value. A later one overrides an earlier one.
pub type Fields<'a> = &'a [(u64, u64, u64)];

pub struct Host {
    pub nic: Nic,
    memory: Vec<AtomicU64>,
    now: Duration,
    mapped: bool,
    pub function: u32,
    pub vsi: [u8; 2],
    pub properties: Vec<u8>,
}

impl Host {
    /// Function 1 with its admin queue and HMC running, out of PXE mode.
    pub fn new() -> Self {
        Self::with(|nic| nic, false)
    }

    pub fn with(settings: impl FnOnce(NicBuilder) -> NicBuilder, mapped: bool) -> Self {
        let mut host = Self::in_pxe_mode(settings, mapped);
        assert_eq!(host.command(0x0110, &[2]).0, 0);
        host
    }

    pub fn in_pxe_mode(settings: impl FnOnce(NicBuilder) -> NicBuilder, mapped: bool) -> Self {
        let builder = settings(Nic::builder(Chip::X710).function(1).mac_address(ADDRESS).collect());
        let nic = if mapped { builder.mapped_registers() } else { builder }.build().unwrap();
        let memory: Vec<_> = (0..MEMORY_LEN / 8).map(|_| AtomicU64::new(0)).collect();
        let bytes = NonNull::slice_from_raw_parts(NonNull::from(&*memory).cast(), MEMORY_LEN);
        // SAFETY: the memory lives as long as the NIC, which only runs when this thread calls it.
        unsafe { nic.map_dma(0, bytes) }.unwrap();
        nic.write_config(4, &[6]);
        let function = nic.read32(0x9_C000);
        let now = Duration::ZERO;
        let mut host = Self { nic, memory, now, mapped, function, vsi: [0; 2], properties: vec![] };
        host.start();
        host
    }

    /// Everything that a reset undoes.
    pub fn start(&mut self) {
        for (offset, value) in [
            (0x8_0000, COMMANDS as u32),
            (0x8_0200, 1 << 31 | 8),
            (0x8_0080, EVENTS as u32),
            (0x8_0280, 1 << 31 | 8),
            (0x8_0480, 7),
            (0xC_0100, TX_CONTEXTS as u32 | 512 << 2 | 0b11),
            (0xC_0000, 1 << 31),
            (0xC_6300 + 4 * self.function, 4),
            (0xC_6400 + 4 * self.function, 1),
            (0xC_6500 + 4 * self.function, 4),
        ] {
            self.write(offset, value);
        }
        let config = self.exchange(0x0200, OUT, &[], &[0; 512]).2;
        self.vsi = [config[18], config[19]];
        self.properties = self.exchange(0x0212, OUT, &self.vsi.clone(), &[0; 128]).2;
    }

    pub fn write(&self, offset: u32, value: u32) {
        if self.mapped { self.ring(offset, value) } else { self.nic.write32(offset, value) }
    }

    /// A store into the image, which the NIC is not called for.
    pub fn ring(&self, offset: u32, value: u32) {
        self.nic.registers()[offset as usize / 4].store(value, Release);
    }

    /// Lets the NIC see what has happened, and then lets time pass.
    pub fn wait(&mut self, microseconds: u64) {
        self.nic.step(self.now);
        self.now += Duration::from_micros(microseconds);
        self.nic.step(self.now);
    }

    fn bytes(&self, address: u64, len: usize) -> &[AtomicU8] {
        // SAFETY: the words are this many bytes, and no other thread reaches them.
        let all = unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), MEMORY_LEN) };
        &all[address as usize..][..len]
    }

    pub fn peek(&self, address: u64, len: usize) -> Vec<u8> {
        self.bytes(address, len).iter().map(|byte| byte.load(Relaxed)).collect()
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) {
        let slots = self.bytes(address, bytes.len()).iter();
        slots.zip(bytes).for_each(|(slot, &byte)| slot.store(byte, Relaxed));
    }

    pub fn word(&self, address: u64) -> u64 {
        self.memory[address as usize / 8].load(Relaxed)
    }

    pub fn set_words(&self, address: u64, words: &[u64]) {
        self.poke(address, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
    }

    /// Puts a command in the ring, and returns its descriptor's address.
    pub fn post(&mut self, opcode: u16, flags: u16, parameters: &[u8], buffer: &[u8]) -> u64 {
        let slot = self.nic.read32(0x8_0400);
        let at = COMMANDS + 32 * u64::from(slot);
        let head = u64::from(flags) | u64::from(opcode) << 16 | (buffer.len() as u64) << 32;
        self.set_words(at, &[head, 0, 0, if buffer.is_empty() { 0 } else { COMMAND_BUFFER << 32 }]);
        self.poke(at + 16, parameters);
        self.poke(COMMAND_BUFFER, buffer);
        self.write(0x8_0400, (slot + 1) % 8);
        at
    }

    /// The return code, parameters and buffer of a command's answer.
    pub fn exchange(
        &mut self,
        opcode: u16,
        flags: u16,
        parameters: &[u8],
        buffer: &[u8],
    ) -> (u16, Vec<u8>, Vec<u8>) {
        let at = self.post(opcode, flags, parameters, buffer);
        self.wait(50);
        assert_eq!(self.nic.read32(0x8_0300), self.nic.read32(0x8_0400));
        let code = (self.word(at) >> 48) as u16;
        assert_eq!(self.word(at) & 0b111, if code == 0 { 0b011 } else { 0b111 });
        (code, self.peek(at + 16, 16), self.peek(COMMAND_BUFFER, buffer.len()))
    }

    pub fn command(&mut self, opcode: u16, parameters: &[u8]) -> (u16, Vec<u8>) {
        let (code, parameters, _) = self.exchange(opcode, 0, parameters, &[]);
        (code, parameters)
    }

    pub fn write_by_firmware(&mut self, offset: u32, value: u32) -> u16 {
        self.command(0x0207, [0, offset, 0, value].map(u32::to_le_bytes).as_flattened()).0
    }

    pub fn update_vsi(&mut self, sections: u8, changes: &[(usize, u8)]) -> u16 {
        let mut properties = self.properties.clone();
        properties[0] = sections;
        changes.iter().for_each(|&(at, byte)| properties[at] = byte);
        self.exchange(0x0211, IN, &self.vsi.clone(), &properties).0
    }

    fn write_context(&self, address: u64, len: usize, fields: Fields<'_>, changes: Fields<'_>) {
        let mut context = vec![0_u8; len];
        for &(first, width, value) in fields.iter().chain(changes) {
            for bit in 0..width {
                let (byte, shift) = (&mut context[(first + bit) as usize / 8], (first + bit) % 8);
                *byte = *byte & !(1 << shift) | ((value >> bit & 1) as u8) << shift;
            }
        }
        self.poke(address, &context);
    }

    /// Starts an Rx queue with 2 KiB buffers and a full ring. All queues share that ring.
    pub fn start_rx(&mut self, queue: u32, changes: Fields<'_>) {
        let stride = if changes.contains(&(116, 1, 1)) { 32 } else { 16 };
        for slot in 0..RING {
            self.set_words(RX_RING + stride * slot, &[RX_BUFFERS + 2048 * slot, 0]);
        }
        let fields = [
            (32, 57, RX_RING / 128),
            (89, 13, RING),
            (102, 7, 2048 / 128),
            (117, 1, 1),
            (119, 1, 1),
            (174, 14, 1522),
            (201, 1, 1),
        ];
        self.write_context(RX_CONTEXTS + 32 * u64::from(queue), 32, &fields, changes);
        self.write(0x12_8000 + 4 * queue, RING as u32 - 1);
        self.write(0x12_0000 + 4 * queue, 1);
        self.wait(50);
    }

    /// Everything that Tx queue 0 needs, but for its enable bit.
    pub fn prepare_tx(&mut self, changes: Fields<'_>) {
        let queue_set = u16::from_le_bytes([self.properties[96], self.properties[97]]).into();
        let fields = [(30, 1, 1), (32, 57, TX_RING / 128), (161, 13, RING), (980, 10, queue_set)];
        self.write_context(TX_CONTEXTS, 128, &fields, changes);
        self.write(0x10_4000, self.function << 2 | 2);
        self.pre_disable(1 << 31);
        self.write(0xE_4000, 0);
    }

    pub fn pre_disable(&self, action: u32) {
        let absolute = self.nic.read32(0x1C_0400) & 0x7FF;
        self.write(0xE_6500 + 4 * (absolute / 128), action | (absolute % 128));
    }

    pub fn start_tx(&mut self, changes: Fields<'_>) {
        self.prepare_tx(changes);
        self.write(0x10_0000, 1);
        self.wait(50);
    }

    /// Puts descriptors behind the tail of Tx queue 0 and rings its doorbell.
    pub fn send(&mut self, descriptors: &[[u64; 2]]) {
        let mut tail = u64::from(self.nic.read32(0x10_8000));
        for descriptor in descriptors {
            self.set_words(TX_RING + 16 * tail, descriptor);
            tail = (tail + 1) % RING;
        }
        self.ring(0x10_8000, tail as u32);
        self.wait(0);
    }

    /// Frames reach the NIC at this instant.
    pub fn arrive(&mut self, frame: &[u8], count: usize) {
        (0..count).for_each(|_| self.nic.inject(frame));
        self.wait(0);
    }

    /// How many 16-byte Rx descriptors show DD.
    pub fn done(&self) -> usize {
        (0..RING).filter(|slot| self.word(RX_RING + 16 * slot + 8) & 1 != 0).count()
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.nic.violations().iter().map(|violation| violation.rule).collect()
    }

    pub fn assert_clean(&self) {
        assert_eq!(self.nic.violations(), []);
    }
}

/// A UDP frame of `len` bytes: the first of the 82599 datasheet's RSS examples.
pub fn udp(destination: [u8; 6], len: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([2; 6], destination)
        .ipv4([66, 9, 149, 187], [161, 142, 100, 80], 64)
        .udp(2794, 1766)
        .write(&mut frame, &(42..len).map(|at| (at % 251) as u8).collect::<Vec<_>>())
        .unwrap();
    frame
}

pub fn tagged(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}

/// A data descriptor with ICRC; `command` adds EOP (1), RS (2) and the offloads.
pub fn data(address: u64, len: usize, command: u64) -> [u64; 2] {
    [address, (len as u64) << 34 | (command | 4) << 4]
}
