//! One port at a time on each device.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::{Caller, Device};
use crate::{Error, ErrorKind, Result};

/// The addresses of the devices and doorbells in use, each with the port that uses it. A doorbell
/// has the same address through any wrapper, so it gives a device away that is opened twice.
static IN_USE: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A device that belongs to one port, until the last of the port's rings and mappings has gone.
pub(crate) struct Exclusive {
    caller: Arc<Caller>,
    device: Arc<dyn Device>,
}

impl Exclusive {
    /// The handle through which a driver must make all its calls.
    pub fn claim(device: Arc<dyn Device>) -> Result<Arc<dyn Device>> {
        let exclusive = Self { caller: Caller::new(), device };
        exclusive.occupy(&*exclusive.device)?;
        Ok(Arc::new(exclusive))
    }

    fn port(&self) -> usize {
        Arc::as_ptr(&self.caller).addr()
    }

    fn occupy<'a, T: ?Sized>(&self, part: &'a T) -> Result<&'a T> {
        let address = ptr::from_ref(part).addr();
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        if *in_use.entry(address).or_insert(self.port()) == self.port() {
            return Ok(part);
        }
        drop(in_use);
        Err(Error::new(ErrorKind::InUse, self.name(), "it is open already")
            .with_remedy("drop the port's queues and handles to close it"))
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, port| *port != self.port());
    }
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($argument: $kind),*) -> $result {
            self.caller.enter(|| self.device.$method($($argument),*))
        }
    )*};
}

// SAFETY: every call goes, on its own thread, to a device that keeps the contract, and only a
// driver gets this handle.
unsafe impl Device for Exclusive {
    pass_on! {
        name() -> &str;
        read32(offset: u32) -> u32;
        write32(offset: u32, value: u32) -> ();
        read64(offset: u32) -> u64;
        write64(offset: u32, value: u64) -> ();
        read_bar(bar: u8, offset: u32, bytes: &mut [u8]) -> Result<()>;
        write_bar(bar: u8, offset: u32, bytes: &[u8]) -> Result<()>;
        read_config(offset: u16, bytes: &mut [u8]) -> Result<()>;
        write_config(offset: u16, bytes: &[u8]) -> Result<()>;
        unmap_dma(address: u64, len: usize) -> ();
        interrupts(count: u16) -> Result<Vec<OwnedFd>>;
        reset() -> Result<()>;
        delay(time: Duration) -> ();
        manual_clock() -> Option<Duration>;
        numa_node() -> Option<u32>;
        is_wire_blocked() -> bool;
        check() -> Result<()>;
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        self.occupy(self.caller.enter(|| self.device.doorbell(offset))?)
    }

    fn doorbell16(&self, bar: u8, offset: u32) -> Result<&AtomicU16> {
        self.occupy(self.caller.enter(|| self.device.doorbell16(bar, offset))?)
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64> {
        // SAFETY: our caller has taken on the same duties.
        self.caller.enter(|| unsafe { self.device.map_dma(memory) })
    }
}
