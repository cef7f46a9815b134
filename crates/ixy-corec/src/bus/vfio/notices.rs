//! What the kernel tells the holder of a device: that it wants it back, or that PCIe has failed.

use std::fs::File;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use vfio_bindings::bindings::vfio::{VFIO_PCI_ERR_IRQ_INDEX, VFIO_PCI_REQ_IRQ_INDEX};

use super::sys;
use crate::{Error, ErrorKind, Result};

pub struct Notices {
    /// Never read, so that a request stands until the device is closed.
    request: EventFd,
    error: EventFd,
}

impl Notices {
    pub fn subscribe(device: &File) -> nix::Result<Self> {
        let subscribe = |index| -> nix::Result<_> {
            let event = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?;
            // A conventional PCI device reports no errors, and the kernel refuses to count them.
            if sys::interrupt_count(device, index).is_ok_and(|count| count > 0) {
                sys::set_interrupts(device, index, &[event.as_fd()])?;
            }
            Ok(event)
        };
        Ok(Self {
            request: subscribe(VFIO_PCI_REQ_IRQ_INDEX)?,
            error: subscribe(VFIO_PCI_ERR_IRQ_INDEX)?,
        })
    }

    /// Fails once for each PCIe error, and for good after a request.
    pub fn check(&self, device: &str) -> Result<()> {
        let request = PollFd::new(self.request.as_fd(), PollFlags::POLLIN);
        if poll(&mut [request], PollTimeout::ZERO) == Ok(1) {
            let cause = "the kernel wants the device back, to unbind or remove it";
            return Err(Error::new(ErrorKind::DeviceGone, device, cause)
                .with_remedy("it waits until the port's queues and handles have been dropped"));
        }
        if self.error.read().is_ok() {
            let cause = "the kernel reports an uncorrectable PCIe error";
            return Err(Error::new(ErrorKind::DeviceFault, device, cause)
                .with_remedy("see `dmesg`, check the card's slot, and reset the port"));
        }
        Ok(())
    }
}
