//! DPDK's side, through `shim.c`.
#![allow(unsafe_code)]

mod programs;

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ixy_nf::emu::{Chip, Nic, NicBuilder};

pub use self::programs::DpdkProgram;
use crate::bench::{Case, Driver, TOUCHED};

#[derive(Default)]
#[repr(C)]
struct Offloads<'a> {
    rx_checksums: bool,
    tx_checksums: bool,
    rss_key: Option<&'a [u8; 40]>,
}

unsafe extern "C" {
    fn shim_init(core: c_uint, delay: extern "C" fn(c_uint)) -> *const c_char;
    fn shim_open(
        port: &mut *mut c_void,
        device_id: u16,
        registers: *const c_void,
        len: usize,
        ring_size: u16,
        offloads: &Offloads<'_>,
    ) -> *const c_char;
    fn shim_close(port: *mut c_void);
    fn shim_burst_functions(port: *mut c_void, found: &mut [usize; 2]);
    fn shim_poll(port: *mut c_void, times: usize) -> usize;
    fn shim_forward(port: *mut c_void, frames: usize, burst: u16, touched: usize) -> usize;
}

/// The model that DPDK's delays advance. That is how it learns of register writes.
static CURRENT: Mutex<Option<Nic>> = Mutex::new(None);

extern "C" fn delay(microseconds: c_uint) {
    if let Some(nic) = &*CURRENT.lock().unwrap() {
        nic.skip(Duration::from_micros(microseconds.into()));
    }
}

fn outcome(failed_step: *const c_char) -> Result<(), String> {
    if failed_step.is_null() {
        return Ok(());
    }
    // SAFETY: the shim returns string literals.
    Err(format!("DPDK could not {}", unsafe { CStr::from_ptr(failed_step) }.to_string_lossy()))
}

pub struct Dpdk {
    port: *mut c_void,
    nic: Nic,
    burst: u16,
}

impl Dpdk {
    /// One at a time, and always on the same thread, which is pinned to `core`.
    pub fn open(case: &Case, builder: NicBuilder, core: usize) -> Result<Self> {
        Self::with_offloads(case, builder, core, &Offloads::default())
    }

    fn with_offloads(
        case: &Case,
        builder: NicBuilder,
        core: usize,
        offloads: &Offloads<'_>,
    ) -> Result<Self> {
        static STARTED: OnceLock<Result<(), String>> = OnceLock::new();
        // SAFETY: it runs once.
        let started = STARTED.get_or_init(|| outcome(unsafe { shim_init(core as c_uint, delay) }));
        started.clone().map_err(|error| anyhow!(error))?;

        // A backplane 82599, since the I2C bus to a module cannot be followed in a register image.
        let device_id = if case.chip == Chip::I82599 { 0x10f7 } else { 0x1572 };
        let nic = builder.device_id(device_id).mapped_registers().build()?;
        *CURRENT.lock().unwrap() = Some(nic.clone());
        let (registers, mut port) = (nic.registers(), std::ptr::null_mut());
        // SAFETY: DPDK gives the model only addresses in its heaps, which are never unmapped, and
        // the register image lives until the port is closed.
        let opened = outcome(unsafe {
            nic.map_identity();
            let (start, len) = (registers.as_ptr().cast(), size_of_val(registers));
            shim_open(&mut port, device_id, start, len, case.ring_size as u16, offloads)
        });
        if let Err(error) = opened {
            bail!("{error}; the model says {:?}", nic.violations());
        }
        Ok(Self { port, nic, burst: case.asked().min(32) as u16 })
    }

    /// Polls `times` over, and returns how many frames came.
    pub fn poll(&mut self, times: usize) -> Result<usize> {
        // SAFETY: the port is open.
        Ok(unsafe { shim_poll(self.port, times) })
    }

    /// The names of the receive and transmit functions that the driver chose.
    pub fn burst_functions(&self) -> Option<String> {
        let mut addresses = [0; 2];
        // SAFETY: the port is open.
        unsafe { shim_burst_functions(self.port, &mut addresses) };
        let listing = Command::new("nm").arg(std::env::current_exe().ok()?).output().ok()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let symbols = listing.lines().filter_map(|line| {
            let (address, name) = (line.split(' ').next()?, line.rsplit(' ').next()?);
            Some((usize::from_str_radix(address, 16).ok()?, name))
        });
        let (known, _) = symbols.clone().find(|&(_, name)| name == "shim_forward")?;
        let load_address = shim_forward as *const () as usize - known;
        let [rx, tx] =
            addresses.map(|at| symbols.clone().find(|symbol| symbol.0 == at - load_address));
        Some(format!("{}, {}", rx?.1, tx?.1))
    }
}

impl Driver for Dpdk {
    fn nic(&self) -> &Nic {
        &self.nic
    }

    fn forward(&mut self, frames: usize) -> Result<usize> {
        // SAFETY: the port is open, the burst is at most the shim's, and every frame is longer.
        Ok(unsafe { shim_forward(self.port, frames, self.burst, TOUCHED) })
    }
}

impl Drop for Dpdk {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is not used again.
        unsafe { shim_close(self.port) };
    }
}
