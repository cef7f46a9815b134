//! The hardware seam, over the software NIC.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use atfn_emu::Nic;

use crate::{Caller, Device, Error, ErrorKind, Result};

/// Device addresses start above 4 GiB, so that a driver that loses their upper half is caught.
const FIRST_ADDRESS: u64 = 1 << 32;
/// Mappings are aligned to this, with at least a byte unmapped between them.
const ALIGNMENT: u64 = 2 << 20;

pub(super) struct Adapter {
    pub name: String,
    pub model: Nic,
    pub in_background: AtomicBool,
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
            by_hand: OnceLock::new(),
            nanoseconds: AtomicU64::new(0),
            next_address: AtomicU64::new(FIRST_ADDRESS),
            wire_error: OnceLock::new(),
        }
    }

    /// Runs `call` on the handle that the present caller is entitled to. A port reserves the model
    /// with its first call, and gets `None` if another port has it. Anybody else gets the ordinary
    /// handle, whose writes the model ignores while a port is open.
    fn serve<T>(&self, call: impl FnOnce(Option<&Nic>) -> T) -> T {
        Caller::with(|caller| match caller {
            Some(port) => call(port.hold(self, || self.model.reserve()).as_deref()),
            None => call(Some(&self.model)),
        })
    }

    fn try_serve<T>(&self, call: impl FnOnce(&Nic) -> Result<T>) -> Result<T> {
        self.serve(|model| call(model.ok_or_else(|| self.in_use())?))
    }

    /// Like `try_serve`, for a call of the model that cannot say that it was refused.
    fn program(&self, call: impl FnOnce(&Nic)) -> Result<()> {
        self.try_serve(|model| {
            call(model);
            if model.is_locked_out() { Err(self.in_use()) } else { Ok(()) }
        })
    }

    fn in_use(&self) -> Error {
        Error::new(ErrorKind::InUse, &self.name, "it is open already")
            .with_remedy("drop the port's queues and handles to close it")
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
// has put there, and it accesses descriptors and doorbells as atomics. While a port is open the
// model obeys only the handle that the port holds, and its wires never run as the port's `Caller`.
unsafe impl Device for Adapter {
    fn name(&self) -> &str {
        &self.name
    }

    fn read32(&self, offset: u32) -> u32 {
        self.serve(|model| model.map_or(!0, |model| model.read32(offset)))
    }

    fn write32(&self, offset: u32, value: u32) {
        self.serve(|model| model.map(|model| model.write32(offset, value)));
    }

    fn read64(&self, offset: u32) -> u64 {
        self.serve(|model| model.map_or(!0, |model| model.read64(offset)))
    }

    fn write64(&self, offset: u32, value: u64) {
        self.serve(|model| model.map(|model| model.write64(offset, value)));
    }

    fn doorbell(&self, offset: u32) -> Result<&AtomicU32> {
        let register = self.try_serve(|model| {
            model.registers().get(offset as usize / 4).map(NonNull::from).ok_or_else(|| {
                let cause = format!("no register at {offset:#x}");
                Error::new(ErrorKind::InvalidInput, &self.name, cause)
            })
        })?;
        // SAFETY: the registers of every handle live as long as the NIC, which `self` keeps alive.
        Ok(unsafe { register.as_ref() })
    }

    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> Result<()> {
        self.try_serve(|model| {
            model.read_config(offset, bytes);
            Ok(())
        })
    }

    fn write_config(&self, offset: u16, bytes: &[u8]) -> Result<()> {
        self.program(|model| model.write_config(offset, bytes))
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<u64> {
        let span = (memory.len() as u64 + 1).next_multiple_of(ALIGNMENT);
        let address = self.next_address.fetch_add(span, Ordering::Relaxed);
        self.try_serve(|model| {
            // SAFETY: our caller keeps the memory allocated until `unmap_dma`.
            let mapped = unsafe { model.map_dma(address, memory) };
            mapped.map(|()| address).map_err(|error| Error::os(&self.name, "map memory", error))
        })
    }

    fn unmap_dma(&self, address: u64, len: usize) {
        self.serve(|model| model.map(|model| model.unmap_dma(address, len)));
    }

    fn interrupts(&self, count: u16) -> Result<Vec<OwnedFd>> {
        self.try_serve(|model| {
            let interrupts = model.interrupts(count);
            interrupts.map_err(|error| Error::os(&self.name, "turn on interrupts", error))
        })
    }

    fn reset(&self) -> Result<()> {
        self.program(Nic::reset)
    }

    fn delay(&self, time: Duration) {
        // This calls the sink.
        Caller::with(|_| self.model.skip(time));
    }

    fn manual_clock(&self) -> Option<Duration> {
        let by_hand = self.by_hand.get_or_init(|| !self.in_background.load(Ordering::Relaxed));
        by_hand.then(|| self.now())
    }

    fn is_wire_blocked(&self) -> bool {
        self.model.is_held_up_by_sink()
    }

    fn check(&self) -> Result<()> {
        let Some(violation) = self.model.violations().into_iter().next() else { return Ok(()) };
        let cause = format!("the driver broke a rule of the chip: {violation}");
        Err(Error::new(ErrorKind::DeviceFault, &self.name, cause))
    }
}
