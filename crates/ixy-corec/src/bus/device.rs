//! The seam between the drivers and the hardware.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::Result;

/// A PCI function as a driver sees it. VFIO implements it, and so does the software NIC's adapter.
///
/// Register offsets count bytes into BAR 0. A device that has vanished reads as all ones.
///
/// # Safety
///
/// The device must touch only memory that is mapped with [`map_dma`](Self::map_dma), and only what
/// its descriptor rings and registers have given it. A model that runs on a thread must reach
/// descriptor words and doorbells as atomics, acquiring on a tail and releasing on a done bit.
///
/// It must touch no memory at all after a successful [`reset`](Self::reset), or while bus mastering
/// is off. While a port is open on it, nobody else may program it.
pub unsafe trait Device: Send + Sync + 'static {
    /// What messages call the device, such as `0000:03:00.0`.
    fn name(&self) -> &str;

    /// Reads a register.
    fn read32(&self, offset: u32) -> u32;

    /// Writes a register, after all earlier writes to DMA memory have become visible.
    fn write32(&self, offset: u32, value: u32);

    /// Reads a pair of registers in one access.
    fn read64(&self, offset: u32) -> u64;

    /// Writes a pair of registers in one access.
    fn write64(&self, offset: u32, value: u64);

    /// The mapped register itself, so that ringing it is one store.
    fn doorbell(&self, offset: u32) -> Result<&AtomicU32>;

    /// Reads configuration space.
    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()>;

    /// Writes configuration space.
    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()>;

    /// Lets the device reach page-aligned `memory`, and returns the address that it must use.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until the matching [`unmap_dma`](Self::unmap_dma).
    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64>;

    /// Undoes one [`map_dma`](Self::map_dma). Once every device that mapped the memory has
    /// returned from this call, none of them touches it again.
    fn unmap_dma(&self, address: u64, len: usize);

    /// Turns on MSI-X vectors `0..count`, and returns a non-blocking eventfd for each. They stay
    /// connected over a [`reset`](Self::reset).
    fn interrupts(&self, count: u16) -> Result<Vec<OwnedFd>>;

    /// Resets the function from outside, which stops its DMA whatever state it is in.
    fn reset(&self) -> Result<()>;

    /// Lets `time` pass for the device. A model may skip ahead instead of sleeping.
    fn delay(&self, time: Duration) {
        std::thread::sleep(time);
    }

    /// The time on the clock of a model that is stepped by hand. Its port starts no thread to look
    /// for events and faults, and leaves that to [`PortControl::check`](crate::PortControl::check).
    fn manual_clock(&self) -> Option<Duration> {
        None
    }

    /// The NUMA node that the device hangs on.
    fn numa_node(&self) -> Option<u32> {
        None
    }

    /// A failure that the registers do not show, such as a model's complaint about its driver.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}
