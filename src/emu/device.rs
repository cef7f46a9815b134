//! The hardware seam, over the software NIC.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use atfn_emu::Nic;

use crate::{Device, Error, ErrorKind, Result};

/// Device addresses start above 4 GiB, so that a driver that loses their upper half is caught.
const FIRST_ADDRESS: u64 = 1 << 32;
/// Mappings are aligned to this, with at least a byte unmapped between them.
const ALIGNMENT: u64 = 2 << 20;

pub(super) struct Adapter {
    pub name: String,
    pub model: Nic,
    pub in_background: AtomicBool,
    /// Held while a port is being opened.
    pub opening: Mutex<()>,
    mappings: AtomicU32,
    /// Whether it was stepped by hand when a driver first asked. The answer must not change.
    by_hand: OnceLock<bool>,
    nanoseconds: AtomicU64,
    next_address: AtomicU64,
    wire_error: OnceLock<Error>,
}

impl Adapter {
    pub fn new(name: &str, model: Nic) -> Self {
        Self {
            name: name.to_owned(),
            model,
            in_background: AtomicBool::new(false),
            opening: Mutex::new(()),
            mappings: AtomicU32::new(0),
            by_hand: OnceLock::new(),
            nanoseconds: AtomicU64::new(0),
            next_address: AtomicU64::new(FIRST_ADDRESS),
            wire_error: OnceLock::new(),
        }
    }

    /// A port keeps its pool mapped until its last handle has gone and the NIC has stopped.
    pub fn has_port(&self) -> bool {
        self.mappings.load(Ordering::Acquire) > 0
    }

    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Ordering::Relaxed))
    }

    pub fn step_to(&self, now: Duration) -> bool {
        self.nanoseconds.store(now.as_nanos().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
        self.model.step(now)
    }

    /// The first failure of the source or the sink, from then on.
    pub fn check_wires(&self) -> Result<()> {
        if let Some(error) = self.model.take_wire_error() {
            self.wire_error.get_or_init(|| Error::new(ErrorKind::Io, &self.name, error));
        }
        self.wire_error.get().cloned().map_or(Ok(()), Err)
    }
}

// SAFETY: the model reaches memory only through its DMA map, which holds exactly what `map_dma`
// has put there, and it accesses descriptors and doorbells as atomics.
unsafe impl Device for Adapter {
    fn name(&self) -> &str {
        &self.name
    }

    fn read32(&self, offset: u32) -> u32 {
        self.model.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.model.write32(offset, value);
    }

    fn read64(&self, offset: u32) -> u64 {
        self.model.read64(offset)
    }

    fn write64(&self, offset: u32, value: u64) {
        self.model.write64(offset, value);
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        self.model.registers().get(offset as usize / 4).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, &self.name, format!("no register at {offset:#x}"))
        })
    }

    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()> {
        self.model.read_config(offset, bytes);
        Ok(())
    }

    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()> {
        self.model.write_config(offset, bytes);
        Ok(())
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64> {
        let span = (memory.len() as u64 + 1).next_multiple_of(ALIGNMENT);
        let address = self.next_address.fetch_add(span, Ordering::Relaxed);
        // SAFETY: our caller keeps the memory allocated until `unmap_dma`.
        let mapped = unsafe { self.model.map_dma(address, memory) };
        mapped.map_err(|error| Error::os(&self.name, "map memory", error))?;
        self.mappings.fetch_add(1, Ordering::Relaxed);
        Ok(address)
    }

    fn unmap_dma(&self, address: u64, len: usize) {
        self.model.unmap_dma(address, len);
        self.mappings.fetch_sub(1, Ordering::Release);
    }

    fn interrupts(&self, count: u16) -> Result<Vec<OwnedFd>> {
        let interrupts = self.model.interrupts(count);
        interrupts.map_err(|error| Error::os(&self.name, "turn on interrupts", error))
    }

    fn reset(&self) -> Result<()> {
        self.model.reset();
        Ok(())
    }

    fn delay(&self, time: Duration) {
        self.model.skip(time);
    }

    fn manual_clock(&self) -> Option<Duration> {
        let by_hand = self.by_hand.get_or_init(|| !self.in_background.load(Ordering::Relaxed));
        by_hand.then(|| self.now())
    }

    fn check(&self) -> Result<()> {
        let Some(violation) = self.model.violations().into_iter().next() else { return Ok(()) };
        let cause = format!("the driver broke a rule of the chip: {violation}");
        Err(Error::new(ErrorKind::DeviceFault, &self.name, cause))
    }
}
