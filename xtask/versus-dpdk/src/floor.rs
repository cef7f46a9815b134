//! A scalar loop with no pool, no sharing and no checks, for scale.
//!
//! It sends each frame from its receive buffer, and gives that straight back to the NIC. Only this
//! benchmark allows that, whose NIC always transmits before it receives again.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use ixy_nf::emu::{Chip, Nic, NicBuilder, SoftNic};
use ixy_nf::{Device, Port};

use crate::bench::{Case, Driver, TOUCHED};

/// Our driver brings the chip up; the loop then uses its rings behind its back.
pub struct Floor {
    rx: *const [AtomicU64; 2],
    tx: *const [AtomicU64; 2],
    /// Each slot's buffer, as the device and as we see it.
    buffers: Vec<(u64, *mut u8)>,
    tails: [*const AtomicU32; 2],
    next: usize,
    case: Case,
    _port: Port,
    nic: SoftNic,
}

impl Floor {
    pub fn open(case: &Case, builder: NicBuilder) -> Result<Self> {
        let (pool, config) = crate::ours::settings(case)?;
        let nic = SoftNic::new("floor", builder.build()?);
        let spy = Arc::new(Spy { device: nic.device(), seen: Mutex::default() });
        let port = ixy_nf::open_device(spy.clone(), &pool, &config)?;
        let seen = spy.seen.lock().unwrap();
        let &[(rx_tail, rx), (tx_tail, tx), ..] = &seen.tails[..] else {
            bail!("the driver did not set up two rings");
        };
        let [pool, rx, tx] = [rx - 1, rx, tx].map(|index| seen.memory[index]);
        let rx = rx.start as *const [AtomicU64; 2];
        let buffers = (0..case.ring_size).map(|slot| {
            // SAFETY: this is the receive ring, which the port keeps alive.
            let address = unsafe { &*rx.add(slot) }[0].load(Relaxed);
            (address, (pool.start + (address - pool.address) as usize) as *mut u8)
        });
        Ok(Self {
            rx,
            tx: tx.start as *const _,
            buffers: buffers.collect(),
            tails: [rx_tail, tx_tail].map(|address| address as *const AtomicU32),
            next: 0,
            case: *case,
            _port: port,
            nic,
        })
    }

    #[inline(always)]
    fn forward_with(&mut self, frames: usize, command: impl Fn(u64) -> u64) -> usize {
        // SAFETY: these are the port's doorbells, which it keeps alive.
        let [rx_tail, tx_tail] = self.tails.map(|tail| unsafe { &*tail });
        let (mask, burst, buffers) = (self.buffers.len() - 1, self.case.asked(), &self.buffers[..]);
        let (mut next, mut forwarded) = (self.next, 0);
        while forwarded < frames {
            let mut count = 0;
            while count < burst {
                let (address, bytes) = buffers[next];
                // SAFETY: the slot is within both rings, and a done slot's buffer is ours.
                unsafe {
                    let (rx, tx) = (&*self.rx.add(next), &*self.tx.add(next));
                    let status = rx[1].load(Acquire);
                    if status & 1 == 0 {
                        break;
                    }
                    *bytes.add(TOUCHED) = (*bytes.add(TOUCHED)).wrapping_add(1);
                    rx[0].store(address, Relaxed);
                    rx[1].store(0, Relaxed);
                    tx[0].store(address, Relaxed);
                    tx[1].store(command(status), Relaxed);
                }
                (next, count) = ((next + 1) & mask, count + 1);
            }
            if count == 0 {
                break;
            }
            tx_tail.store(next as u32, Release);
            rx_tail.store((next.wrapping_sub(1) & mask) as u32, Release);
            forwarded += count;
        }
        self.next = next;
        forwarded
    }
}

impl Driver for Floor {
    fn nic(&self) -> &Nic {
        self.nic.model()
    }

    /// Each closure makes a transmit descriptor's second word from a received one's.
    fn forward(&mut self, frames: usize) -> Result<usize> {
        Ok(if self.case.chip == Chip::I82599 {
            self.forward_with(frames, |status| {
                0x2330_0000 | ((status >> 32 & 0xffff) * (1 << 46 | 1))
            })
        } else {
            self.forward_with(frames, |status| 0x50 | (status >> 38 & 0x3fff) << 34)
        })
    }
}

/// Notes what the driver maps, in order.
struct Spy {
    device: Arc<dyn Device>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    memory: Vec<Mapped>,
    /// Each doorbell's address, and the memory mapped just before it: its ring. The pool comes
    /// before those.
    tails: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Mapped {
    start: usize,
    address: u64,
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($argument: $kind),*) -> $result {
            self.device.$method($($argument),*)
        }
    )*};
}

// SAFETY: every call goes to a device that keeps the contract.
unsafe impl Device for Spy {
    pass_on! {
        name() -> &str;
        read32(offset: u32) -> u32;
        write32(offset: u32, value: u32) -> ();
        read64(offset: u32) -> u64;
        write64(offset: u32, value: u64) -> ();
        read_config(offset: u16, bytes: &mut [u8]) -> ixy_nf::Result<()>;
        write_config(offset: u16, bytes: &[u8]) -> ixy_nf::Result<()>;
        unmap_dma(address: u64, len: usize) -> ();
        interrupts(count: u16) -> ixy_nf::Result<Vec<OwnedFd>>;
        reset() -> ixy_nf::Result<()>;
        delay(time: Duration) -> ();
        manual_clock() -> Option<Duration>;
    }

    fn doorbell(&self, offset: u32) -> ixy_nf::Result<&AtomicU32> {
        let seen = &mut *self.seen.lock().unwrap();
        let doorbell = self.device.doorbell(offset)?;
        let address = doorbell.as_ptr().expose_provenance();
        // The driver asks for the first one once before it has a ring.
        seen.tails.retain(|tail| tail.0 != address);
        seen.tails.push((address, seen.memory.len().saturating_sub(1)));
        Ok(doorbell)
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> ixy_nf::Result<u64> {
        // SAFETY: the caller's promise.
        let address = unsafe { self.device.map_dma(memory) }?;
        let start = memory.as_ptr().expose_provenance();
        self.seen.lock().unwrap().memory.push(Mapped { start, address });
        Ok(address)
    }
}
