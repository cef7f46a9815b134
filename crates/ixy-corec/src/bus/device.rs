//! The seam between the drivers and the hardware.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// A PCI function as a driver sees it. VFIO implements it, and so does the software NIC's adapter.
///
/// Register offsets count bytes into BAR 0, unless a method takes a `bar`. A device that has
/// vanished reads as all ones. A wrapper should pass on the methods that have defaults too.
///
/// # Safety
///
/// The implementer promises the following.
///
/// - The device touches only memory that is mapped with [`map_dma`](Self::map_dma), and only what
///   its descriptor rings and registers have given it.
/// - It touches no memory at all after a successful [`reset`](Self::reset), or while bus mastering
///   is off.
/// - A model that runs on a thread reaches descriptor words and doorbells as atomics, acquiring on
///   a tail and releasing on a done bit.
/// - While a port is open, safe code has no way to program the device. Either give no handle to
///   such code, or obey only the port's [`Caller`](crate::Caller), as the software NIC does.
/// - A wrapper passes each call on from the thread that made it. What it does meanwhile counts as
///   the driver's doing, so it runs no code there that it does not trust.
///
/// # The caller's duties
///
/// These fall on whoever calls [`map_dma`](Self::map_dma), which is why that method alone is
/// unsafe: a device with no mapping can harm nothing. The drivers of this library keep them.
///
/// - Keep mapped memory allocated until it is unmapped.
/// - Point the device only at memory that nobody else uses, and leave that memory alone until the
///   device has handed it back or has stopped.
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

    /// Reads 1, 2, 4 or 8 aligned bytes of any BAR, in one access.
    ///
    /// # Errors
    ///
    /// The device has no such register. By default it has only the 32 and 64 bits wide ones of BAR 0.
    fn read_bar(&self, bar: u8, offset: u32, bytes: &mut [u8]) -> Result<()> {
        match (bar, bytes.len()) {
            (0, 4) => bytes.copy_from_slice(&self.read32(offset).to_le_bytes()),
            (0, 8) => bytes.copy_from_slice(&self.read64(offset).to_le_bytes()),
            (_, len) => return Err(no_register(self.name(), bar, offset, len)),
        }
        Ok(())
    }

    /// Writes 1, 2, 4 or 8 aligned bytes of any BAR, in one access that is ordered as
    /// [`write32`](Self::write32) is.
    ///
    /// # Errors
    ///
    /// As for [`read_bar`](Self::read_bar).
    fn write_bar(&self, bar: u8, offset: u32, bytes: &[u8]) -> Result<()> {
        match (bar, bytes.try_into(), bytes.try_into()) {
            (0, Ok(word), _) => self.write32(offset, u32::from_le_bytes(word)),
            (0, _, Ok(pair)) => self.write64(offset, u64::from_le_bytes(pair)),
            _ => return Err(no_register(self.name(), bar, offset, bytes.len())),
        }
        Ok(())
    }

    /// Like [`doorbell`](Self::doorbell), for a 16-bit register in any BAR.
    ///
    /// # Errors
    ///
    /// The device has no such register, which is the default, or its BAR cannot be mapped.
    fn doorbell16(&self, bar: u8, offset: u32) -> Result<&AtomicU16> {
        Err(no_register(self.name(), bar, offset, 2))
    }

    /// Reads configuration space.
    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()>;

    /// Writes configuration space.
    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()>;

    /// Lets the device reach page-aligned `memory`, and returns the address that it must use.
    ///
    /// # Safety
    ///
    /// The caller takes on [the duties above](Device#the-callers-duties) until the matching
    /// [`unmap_dma`](Self::unmap_dma).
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

    /// Whether the far end of a model's wire takes no frames for now, so that a transmit queue
    /// which stands still is not stuck.
    fn is_wire_blocked(&self) -> bool {
        false
    }

    /// A failure that the registers do not show, such as a PCIe error, the kernel's request for
    /// the device, or a model's complaint about its driver. It ends the port.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

pub(super) fn no_register(device: &str, bar: u8, offset: u32, len: usize) -> Error {
    let cause = format!("it has no register of {len} bytes at {offset:#x} in BAR {bar}");
    Error::new(ErrorKind::Unsupported, device, cause)
}
