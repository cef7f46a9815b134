//! One PCI function: its registers, configuration space and interrupts.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, AtomicU32};

use nix::sys::eventfd::{EfdFlags, EventFd};
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_BAR5_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX,
};

use super::bar::Bar;
use super::container::Membership;
use super::notices::Notices;
use super::sys;
use crate::bus::device::no_register;
use crate::bus::pci::Function;
use crate::{Device, Error, ErrorKind, Result};

/// Fields drop in order: closing the device, which the mappings also hold open, ends its DMA, and
/// must come before leaving the container.
pub struct VfioDevice {
    bars: Vec<Bar>,
    pub(super) file: File,
    notices: Notices,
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
        let bar = |index| {
            let region = region(index)?;
            match Bar::new(&file, &region) {
                Ok(bar) => Ok(bar),
                // Older kernels refuse to map the MSI-X table, which is never in our chips' BAR 0.
                Err(_) if index != VFIO_PCI_BAR0_REGION_INDEX => Ok(Bar::unmapped(&region)),
                Err(error) => Err(Error::os(&function.address, "map its registers", error)
                    .with_remedy(
                        "look in `dmesg` for a BAR that is unassigned or held by another driver",
                    )),
            }
        };
        let bars = (VFIO_PCI_BAR0_REGION_INDEX..=VFIO_PCI_BAR5_REGION_INDEX).map(bar);
        let bars = bars.collect::<Result<_>>()?;
        let config = region(VFIO_PCI_CONFIG_REGION_INDEX)?;
        let config = config.offset..config.offset + config.size;
        let notices = Notices::subscribe(&file)
            .map_err(|errno| Error::os(&function.address, "listen for its errors", errno))?;
        Ok(Self { bars, file, notices, membership, config, function })
    }

    /// A register's BAR, and its position in the device's file.
    fn locate(&self, bar: u8, offset: u32, len: usize) -> Result<(&Bar, u64)> {
        let found = self.bars.get(usize::from(bar));
        (found.and_then(|bar| Some((bar, bar.position(offset, len)?))))
            .ok_or_else(|| no_register(self.name(), bar, offset, len))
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
// ring of an earlier process is live. Only a driver gets the handle.
unsafe impl Device for VfioDevice {
    fn name(&self) -> &str {
        &self.function.address
    }

    fn read32(&self, offset: u32) -> u32 {
        self.bars[0].read(offset).map_or(u32::MAX, u32::from_le)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.bars[0].write(offset, value.to_le());
    }

    fn read64(&self, offset: u32) -> u64 {
        self.bars[0].read(offset).map_or(u64::MAX, u64::from_le)
    }

    fn write64(&self, offset: u32, value: u64) {
        self.bars[0].write(offset, value.to_le());
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        let register = self.bars[0].register(offset).ok_or_else(|| {
            self.function.error(ErrorKind::DeviceFault, format!("it has no register {offset:#x}"))
        })?;
        // SAFETY: the register is aligned, and mapped for as long as `self` lives.
        Ok(unsafe { AtomicU32::from_ptr(register) })
    }

    fn read_bar(&self, bar: u8, offset: u32, bytes: &mut [u8]) -> Result<()> {
        let (bar, position) = self.locate(bar, offset, bytes.len())?;
        if bar.read_bytes(offset, bytes).is_some() {
            return Ok(());
        }
        (self.file.read_exact_at(bytes, position))
            .map_err(|error| Error::os(self.name(), "read a register", error))
    }

    fn write_bar(&self, bar: u8, offset: u32, bytes: &[u8]) -> Result<()> {
        let (bar, position) = self.locate(bar, offset, bytes.len())?;
        if bar.write_bytes(offset, bytes).is_some() {
            return Ok(());
        }
        (self.file.write_all_at(bytes, position))
            .map_err(|error| Error::os(self.name(), "write a register", error))
    }

    fn doorbell16(&self, bar: u8, offset: u32) -> Result<&AtomicU16> {
        let register = self.locate(bar, offset, 2)?.0.register(offset).ok_or_else(|| {
            self.function.error(ErrorKind::Unsupported, format!("its BAR {bar} cannot be mapped"))
        })?;
        // SAFETY: the register is aligned, and mapped for as long as `self` lives.
        Ok(unsafe { AtomicU16::from_ptr(register) })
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
        let vectors = sys::interrupt_count(&self.file, VFIO_PCI_MSIX_IRQ_INDEX).map_err(failed)?;
        if u32::from(count) > vectors {
            let cause = format!("it has {vectors} MSI-X vectors, and {count} are needed");
            let error = self.function.error(ErrorKind::Unsupported, cause);
            return Err(error.with_remedy("use fewer receive queues"));
        }
        let event = |_| EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC);
        let events = (0..count).map(event).map(|event| event.map(OwnedFd::from));
        let events = events.collect::<nix::Result<Vec<_>>>().map_err(failed)?;
        // Most kernels cannot add vectors while MSI-X is on. This fails if it is already off.
        let _ = sys::set_interrupts(&self.file, VFIO_PCI_MSIX_IRQ_INDEX, &[]);
        if count > 0 {
            let events: Vec<_> = events.iter().map(AsFd::as_fd).collect();
            sys::set_interrupts(&self.file, VFIO_PCI_MSIX_IRQ_INDEX, &events).map_err(failed)?;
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

    fn check(&self) -> Result<()> {
        self.notices.check(self.name())
    }
}
