//! One PCI function: its registers, configuration space and interrupts.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::eventfd::{EfdFlags, EventFd};
use vfio_bindings::bindings::vfio::{VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX};

use super::container::Membership;
use super::sys;
use crate::bus::barrier;
use crate::bus::pci::Function;
use crate::{Device, Error, ErrorKind, Result};

/// Fields drop in order: closing the device, which the mapping also holds open, ends its DMA, and
/// must come before leaving the container.
pub struct VfioDevice {
    registers: MmapRaw,
    file: File,
    membership: Membership,
    /// Where configuration space lies in `file`.
    config: Range<u64>,
    function: Function,
}

impl VfioDevice {
    pub fn open(function: Function) -> Result<Self> {
        let membership = Membership::join(&function)?;
        let file = membership.open_device()?;
        let region = |index| {
            sys::region(&file, index)
                .map_err(|errno| Error::os(&function.address, "query its regions", errno))
        };
        let (bar, config) =
            (region(VFIO_PCI_BAR0_REGION_INDEX)?, region(VFIO_PCI_CONFIG_REGION_INDEX)?);
        let registers =
            MmapOptions::new().offset(bar.offset).len(bar.size as usize).map_raw(&file).map_err(
                |error| {
                    Error::os(&function.address, "map its registers", error).with_remedy(
                        "look in `dmesg` for a BAR that is unassigned or held by another driver",
                    )
                },
            )?;
        let config = config.offset..config.offset + config.size;
        Ok(Self { registers, file, membership, config, function })
    }

    /// The register at `offset`, if it is aligned and inside the BAR.
    fn register<T>(&self, offset: u32) -> Option<*mut T> {
        let (offset, size) = (offset as usize, size_of::<T>());
        (offset.is_multiple_of(size) && offset + size <= self.registers.len())
            .then(|| self.registers.as_mut_ptr().wrapping_add(offset).cast())
    }

    fn read<T>(&self, offset: u32) -> Option<T> {
        // SAFETY: `register` is aligned and inside the mapping, and `T` is an integer.
        let value = self.register::<T>(offset).map(|register| unsafe { register.read_volatile() });
        barrier::after_device_write();
        value
    }

    fn write<T>(&self, offset: u32, value: T) {
        if let Some(register) = self.register::<T>(offset) {
            barrier::before_register_write();
            // SAFETY: `register` is aligned and inside the mapping.
            unsafe { register.write_volatile(value) };
        }
    }

    fn config_position(&self, offset: u16, len: usize) -> Result<u64> {
        let position = self.config.start + u64::from(offset);
        if position + len as u64 > self.config.end {
            let cause = format!("its configuration space ends before {offset:#x}");
            return Err(self.function.error(ErrorKind::InvalidInput, cause));
        }
        Ok(position)
    }
}

// SAFETY: the IOMMU confines the device to the container's mappings, and the supported chips follow
// only their descriptors and registers. The kernel resets a device before it hands it over, so no
// ring of an earlier process is live.
unsafe impl Device for VfioDevice {
    fn name(&self) -> &str {
        &self.function.address
    }

    fn read32(&self, offset: u32) -> u32 {
        self.read(offset).map_or(u32::MAX, u32::from_le)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.write(offset, value.to_le());
    }

    fn read64(&self, offset: u32) -> u64 {
        self.read(offset).map_or(u64::MAX, u64::from_le)
    }

    fn write64(&self, offset: u32, value: u64) {
        self.write(offset, value.to_le());
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        let register = self.register(offset).ok_or_else(|| {
            self.function.error(ErrorKind::DeviceFault, format!("it has no register {offset:#x}"))
        })?;
        // SAFETY: the register is aligned, and mapped for as long as `self` lives.
        Ok(unsafe { AtomicU32::from_ptr(register) })
    }

    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()> {
        (self.file.read_exact_at(bytes, self.config_position(offset, bytes.len())?))
            .map_err(|error| Error::os(self.name(), "read its configuration space", error))
    }

    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()> {
        (self.file.write_all_at(bytes, self.config_position(offset, bytes.len())?))
            .map_err(|error| Error::os(self.name(), "write its configuration space", error))
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.membership.map(memory) }
    }

    fn unmap_dma(&self, address: u64, _len: usize) {
        self.membership.unmap(address);
    }

    fn interrupts(&self, count: u16) -> Result<Vec<OwnedFd>> {
        let failed = |errno| Error::os(self.name(), &format!("set up {count} interrupts"), errno);
        let vectors = sys::msix_vectors(&self.file).map_err(failed)?;
        if u32::from(count) > vectors {
            let cause = format!("it has {vectors} MSI-X vectors, and {count} are needed");
            let error = self.function.error(ErrorKind::Unsupported, cause);
            return Err(error.with_remedy("use fewer receive queues"));
        }
        let event = |_| EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC);
        let events = (0..count).map(event).map(|event| event.map(OwnedFd::from));
        let events = events.collect::<nix::Result<Vec<_>>>().map_err(failed)?;
        // Most kernels cannot add vectors while MSI-X is on. This fails if it is already off.
        let _ = sys::set_msix(&self.file, &[]);
        if count > 0 {
            sys::set_msix(&self.file, &events).map_err(failed)?;
        }
        Ok(events)
    }

    fn reset(&self) -> Result<()> {
        // The kernel restores configuration space and the MSI-X table afterwards.
        sys::reset(&self.file).map_err(|errno| {
            Error::os(self.name(), "reset it", errno)
                .with_remedy(format!("see {}/reset_method", self.function.path.display()))
        })
    }

    fn numa_node(&self) -> Option<u32> {
        self.function.numa_node
    }
}
