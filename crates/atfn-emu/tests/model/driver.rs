//! The least that drives an 82599, one step at a time, so that a test can get any step wrong.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use atfn_emu::{Chip, Nic, NicBuilder, Rule};

pub const CTRL: u32 = 0x0000;
pub const RDRXCTL: u32 = 0x2F00;
pub const RXCTRL: u32 = 0x3000;
pub const HLREG0: u32 = 0x4240;
pub const LINKS: u32 = 0x42A4;
pub const DMATXCTL: u32 = 0x4A80;
pub const FCTRL: u32 = 0x5080;
pub const SECRXCTRL: u32 = 0x8D00;
pub const RESET: u32 = 1 << 26;

// The first queue's block of registers in each direction, and offsets within it.
pub const RX: u32 = 0x1000;
pub const TX: u32 = 0x6000;
pub const LENGTH: u32 = 0x08;
pub const HEAD: u32 = 0x10;
pub const SRRCTL: u32 = 0x14;
pub const TAIL: u32 = 0x18;
pub const CONTROL: u32 = 0x28;
pub const ENABLE: u32 = 1 << 25;

// Bits of a transmit descriptor's second word.
pub const END: u64 = 1 << 24;
pub const REPORT: u64 = 1 << 27;
/// An advanced data descriptor that asks for a CRC.
pub const DATA: u64 = 3 << 20 | 1 << 25 | 1 << 29;

pub const SLOTS: u32 = 16;
pub const MILLISECOND: Duration = Duration::from_millis(1);
const START: u64 = 0x10_0000;
const BUFFER: u64 = 0x4000;
/// Each ring has a buffer for its descriptors, and one for each slot.
const RING_SPAN: u64 = BUFFER * (SLOTS as u64 + 1);
/// A transmit ring and two receive rings.
const RINGS: u64 = 3;

/// A backplane port, whose link needs no setting up.
pub fn builder() -> NicBuilder {
    Nic::builder(Chip::I82599).device_id(0x10F7).collect()
}

/// A received descriptor, and its buffer's contents.
pub struct Received {
    pub summary: u64,
    pub status: u64,
    pub bytes: Vec<u8>,
}

pub struct Driver {
    pub nic: Nic,
    memory: Box<[AtomicU64]>,
    pub now: Duration,
    next_rx: [u32; 2],
    tx_tail: u32,
    must_be_clean: bool,
}

pub fn rx_ring(queue: u32) -> u64 {
    START + RING_SPAN * u64::from(1 + queue)
}

pub const TX_RING: u64 = START;

fn buffer(ring: u64, slot: u32) -> u64 {
    ring + BUFFER * u64::from(1 + slot)
}

impl Driver {
    /// Memory is mapped, and nothing else is done.
    pub fn attach(builder: NicBuilder) -> Self {
        let nic = builder.build().unwrap();
        let memory: Box<[_]> = (0..RINGS * RING_SPAN / 8).map(|_| AtomicU64::new(0)).collect();
        let bytes = NonNull::slice_from_raw_parts(NonNull::from(&*memory).cast(), 8 * memory.len());
        // SAFETY: the memory is atomics, used by one thread at a time, and `drop` unmaps it.
        unsafe { nic.map_dma(START, bytes) }.unwrap();
        Self { nic, memory, now: Duration::ZERO, next_rx: [0; 2], tx_tail: 0, must_be_clean: true }
    }

    /// Ready for its queues to be started.
    pub fn prepared(builder: NicBuilder) -> Self {
        let driver = Self::attach(builder);
        driver.nic.write_config(4, &[6]);
        driver.nic.write32(RDRXCTL, 2);
        driver.nic.write32(FCTRL, 0x700);
        driver.nic.write32(DMATXCTL, 1);
        driver
    }

    /// Promiscuous, with one queue running in each direction.
    pub fn started(builder: NicBuilder) -> Self {
        let driver = Self::prepared(builder);
        driver.start_rx(0, 1 << 28);
        driver.start_tx(0);
        driver.start_receiver();
        driver
    }

    pub fn new() -> Self {
        Self::started(builder())
    }

    pub fn describe_ring(&self, block: u32, address: u64) {
        self.nic.write64(block, address);
        self.nic.write32(block + LENGTH, 16 * SLOTS);
    }

    pub fn enable(&self, block: u32, options: u32) {
        self.nic.write32(block + CONTROL, ENABLE | options);
        self.nic.skip(MILLISECOND);
    }

    /// Buffers hold 2 KiB.
    pub fn start_rx(&self, queue: u32, srrctl: u32) {
        let block = RX + 0x40 * queue;
        (0..SLOTS).for_each(|slot| self.refill(queue, slot));
        self.describe_ring(block, rx_ring(queue));
        self.nic.write32(block + SRRCTL, 1 << 25 | 2 | srrctl);
        self.enable(block, 0);
        self.ring(block, SLOTS - 1);
    }

    pub fn start_tx(&self, options: u32) {
        self.describe_ring(TX, TX_RING);
        self.enable(TX, options);
    }

    pub fn start_receiver(&self) {
        self.nic.write32(SECRXCTRL, 3);
        self.nic.write32(RXCTRL, 1);
        self.nic.write32(SECRXCTRL, 1);
    }

    pub fn set_bits(&self, offset: u32, bits: u32) {
        self.nic.write32(offset, self.nic.read32(offset) | bits);
    }

    /// A store to the mapped tail.
    pub fn ring(&self, block: u32, tail: u32) {
        self.nic.registers()[(block + TAIL) as usize / 4].store(tail, Release);
    }

    pub fn step(&self) -> bool {
        self.nic.step(self.now)
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        while self.step() {}
    }

    pub fn word(&self, address: u64) -> &AtomicU64 {
        &self.memory[(address - START) as usize / 8]
    }

    pub fn set_descriptor(&self, ring: u64, slot: u32, words: [u64; 2]) {
        for (word, at) in words.into_iter().zip([0, 8]) {
            self.word(ring + 16 * u64::from(slot) + at).store(word, Release);
        }
    }

    pub fn descriptor(&self, ring: u64, slot: u32) -> [u64; 2] {
        [0, 8].map(|at| self.word(ring + 16 * u64::from(slot) + at).load(Acquire))
    }

    fn refill(&self, queue: u32, slot: u32) {
        self.set_descriptor(rx_ring(queue), slot, [buffer(rx_ring(queue), slot), 0]);
    }

    /// Takes the next descriptor if it is done, and gives its slot back.
    pub fn take(&mut self, queue: u32) -> Option<Received> {
        let (ring, slot) = (rx_ring(queue), self.next_rx[queue as usize]);
        let [summary, status] = self.descriptor(ring, slot);
        if status & 1 == 0 {
            return None;
        }
        let words = (buffer(ring, slot)..).step_by(8).map(|at| self.word(at).load(Acquire));
        let len = usize::from((status >> 32) as u16).min(2048);
        let bytes = words.flat_map(u64::to_le_bytes).take(len).collect();
        self.refill(queue, slot);
        self.ring(RX + 0x40 * queue, slot);
        self.next_rx[queue as usize] = (slot + 1) % SLOTS;
        Some(Received { summary, status, bytes })
    }

    pub fn receive(&mut self, frame: &[u8]) -> Option<Received> {
        self.nic.inject(frame);
        self.step();
        self.take(0)
    }

    pub fn push_descriptor(&mut self, words: [u64; 2]) {
        self.set_descriptor(TX_RING, self.tx_tail, words);
        self.tx_tail = (self.tx_tail + 1) % SLOTS;
        self.ring(TX, self.tx_tail);
    }

    /// Queues one buffer; its length is added to `command`.
    pub fn push(&mut self, bytes: &[u8], command: u64) {
        let address = buffer(TX_RING, self.tx_tail);
        for (chunk, at) in bytes.chunks(8).zip((address..).step_by(8)) {
            let word = chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            self.word(at).store(word, Release);
        }
        self.push_descriptor([address, command | bytes.len() as u64]);
    }

    /// Sends a whole frame, and returns what left.
    pub fn send(&mut self, frame: &[u8], options: u64) -> Vec<Vec<u8>> {
        self.push(frame, DATA | END | options | (frame.len() as u64) << 46);
        self.step();
        self.nic.take_transmitted()
    }

    pub fn is_sent(&self, slot: u32) -> bool {
        self.descriptor(TX_RING, slot)[1] >> 32 & 1 != 0
    }

    /// Ends a test that was to break exactly this rule, once. Others must break none.
    #[track_caller]
    pub fn broke(mut self, rule: Rule) {
        let violations = self.nic.violations();
        assert!(matches!(&violations[..], [only] if only.rule == rule), "{violations:#?}");
        self.must_be_clean = false;
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.nic.unmap_dma(0, usize::MAX);
        if self.must_be_clean && !std::thread::panicking() {
            assert_eq!(self.nic.violations(), []);
        }
    }
}
