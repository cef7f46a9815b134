//! A device that shows the driver register values that the model would not, or not soon.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ixy_nf::{Device, Result};

pub trait Tamper: Send + Sync + 'static {
    /// What the driver gets for the register at `offset`, which holds `value`.
    fn read(&self, offset: u32, value: u64) -> u64;

    /// Whether the driver's writes and resets are lost, as those of a process that was killed.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// What the kernel has to say about the device.
    fn notice(&self) -> Result<()> {
        Ok(())
    }

    /// The memory that the device now finds at `address`, if any.
    fn mapped(&self, _address: u64, _memory: Option<NonNull<[u8]>>) {}
}

impl<F: Fn(u32, u64) -> u64 + Send + Sync + 'static> Tamper for F {
    fn read(&self, offset: u32, value: u64) -> u64 {
        self(offset, value)
    }
}

pub struct Tampered<T>(pub Arc<dyn Device>, pub T);

// SAFETY: DMA is the inner device's. A test that lies about whether it goes on runs the model on the
// driver's thread, where it reaches only what is mapped.
unsafe impl<T: Tamper> Device for Tampered<T> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn read32(&self, offset: u32) -> u32 {
        self.1.read(offset, self.0.read32(offset).into()) as u32
    }

    fn write32(&self, offset: u32, value: u32) {
        if !self.1.is_cut_off() {
            self.0.write32(offset, value);
        }
    }

    fn read64(&self, offset: u32) -> u64 {
        self.1.read(offset, self.0.read64(offset))
    }

    fn write64(&self, offset: u32, value: u64) {
        self.0.write64(offset, value);
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        self.0.doorbell(offset)
    }

    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()> {
        self.0.read_config(offset, bytes)
    }

    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()> {
        if self.1.is_cut_off() { Ok(()) } else { self.0.write_config(offset, bytes) }
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64> {
        // SAFETY: the caller's promise.
        let address = unsafe { self.0.map_dma(memory) }?;
        self.1.mapped(address, Some(memory));
        Ok(address)
    }

    fn unmap_dma(&self, address: u64, len: usize) {
        self.1.mapped(address, None);
        self.0.unmap_dma(address, len);
    }

    fn interrupts(&self, count: u16) -> Result<Vec<OwnedFd>> {
        self.0.interrupts(count)
    }

    fn reset(&self) -> Result<()> {
        if self.1.is_cut_off() { Ok(()) } else { self.0.reset() }
    }

    fn delay(&self, time: Duration) {
        self.0.delay(time);
    }

    fn manual_clock(&self) -> Option<Duration> {
        self.0.manual_clock()
    }

    fn check(&self) -> Result<()> {
        self.1.notice()
    }
}
