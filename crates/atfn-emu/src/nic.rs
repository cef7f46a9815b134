//! The handle to a software NIC.

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, mem, thread};

use crate::dma::Window;
use crate::engine::{Function, Machine};
use crate::fault::Faults;
use crate::registers::Image;
use crate::{Chip, Fault, NicBuilder, RegisterWrite, SourceStatus, Stats, Violation, steering};

/// A software NIC: one PCI function, which moves only when it is [stepped](Self::step).
///
/// Clones are handles to the same NIC, so one thread can step it while others drive it.
#[derive(Clone)]
pub struct Nic(Arc<Shared>);

struct Shared {
    chip: Chip,
    image: Image,
    machine: Mutex<Box<dyn Machine>>,
    /// Callers blocked on `machine`. A thread that steps in a loop would never let them in.
    blocked: AtomicUsize,
}

impl Nic {
    /// Starts on the settings of a NIC.
    pub fn builder(chip: Chip) -> NicBuilder {
        NicBuilder::new(chip)
    }

    pub(crate) fn new(chip: Chip, image: Image, machine: Box<dyn Machine>) -> Self {
        Self(Arc::new(Shared { chip, image, machine: machine.into(), blocked: 0.into() }))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Box<dyn Machine>> {
        self.0.machine.try_lock().unwrap_or_else(|_| {
            self.0.blocked.fetch_add(1, Relaxed);
            // A wire that panicked must not keep memory from being unmapped.
            let machine = self.0.machine.lock().unwrap_or_else(PoisonError::into_inner);
            self.0.blocked.fetch_sub(1, Relaxed);
            machine
        })
    }

    /// The chip that this NIC models.
    pub fn chip(&self) -> Chip {
        self.0.chip
    }
}

/// The PCI function, as a driver sees it.
impl Nic {
    /// Reads the register at a byte offset into BAR 0.
    pub fn read32(&self, offset: u32) -> u32 {
        self.lock().read(offset)
    }

    /// Writes a register.
    pub fn write32(&self, offset: u32, value: u32) {
        self.lock().write(offset, value);
    }

    /// Reads two registers, the low one first, with no step between them.
    pub fn read64(&self, offset: u32) -> u64 {
        let mut machine = self.lock();
        u64::from(machine.read(offset)) | u64::from(machine.read(offset.wrapping_add(4))) << 32
    }

    /// Writes two registers, the low one first, with no step between them.
    pub fn write64(&self, offset: u32, value: u64) {
        let mut machine = self.lock();
        machine.write(offset, value as u32);
        machine.write(offset.wrapping_add(4), (value >> 32) as u32);
    }

    /// BAR 0 as page-aligned memory. A releasing store to a tail register here rings its doorbell.
    pub fn registers(&self) -> &[AtomicU32] {
        self.0.image.words()
    }

    /// Reads configuration space, which has 4 KiB and all ones beyond.
    pub fn read_config(&self, offset: u16, bytes: &mut [u8]) {
        self.lock().function().read_config(offset, bytes);
    }

    /// Writes configuration space. DMA and interrupts need bus mastering to be turned on here.
    pub fn write_config(&self, offset: u16, bytes: &[u8]) {
        self.lock().write_config(offset, bytes);
    }

    /// Lets the NIC reach `memory` at `address`.
    ///
    /// # Errors
    ///
    /// Fails if the range is empty or overlaps one that is mapped.
    ///
    /// # Safety
    ///
    /// The memory must stay valid for reads and writes until it is unmapped. While the NIC owns a
    /// descriptor, others may reach that only as 64-bit atomics, and must leave its buffer alone.
    #[allow(unsafe_code)]
    pub unsafe fn map_dma(&self, address: u64, memory: NonNull<[u8]>) -> io::Result<()> {
        // SAFETY: the caller's promise.
        let window =
            unsafe { Window::new(address, memory.len() as u64, memory.as_ptr().cast(), true) };
        self.lock().function().core.dma.map(window)
    }

    /// Unmaps a range of addresses. The NIC does not touch it once this has returned.
    pub fn unmap_dma(&self, address: u64, len: usize) {
        self.lock().function().core.dma.unmap(address, len as u64);
    }

    /// Replaces all mappings by one in which addresses are this process's own, and turns bus
    /// mastering on: what DPDK's drivers expect when they run in the same process.
    ///
    /// # Safety
    ///
    /// Every address that the driver gives to the NIC must meet the terms of
    /// [`map_dma`](Self::map_dma). Only those in the first page are refused.
    #[allow(unsafe_code)]
    pub unsafe fn map_identity(&self) {
        const FIRST: usize = 4096;
        let host = ptr::with_exposed_provenance_mut(FIRST);
        // SAFETY: the caller's promise.
        let window = unsafe { Window::new(FIRST as u64, (usize::MAX - FIRST) as u64, host, true) };
        let mut machine = self.lock();
        let function = machine.function();
        function.core.dma.unmap(0, u64::MAX);
        function.core.dma.map(window).expect("nothing is mapped");
        function.config.enable_bus_master();
        function.follow_bus_master();
    }

    /// Connects MSI-X vectors `0..count` to new non-blocking eventfds, which outlast resets.
    ///
    /// # Errors
    ///
    /// Fails if the chip has fewer vectors, or the process no descriptors left.
    pub fn interrupts(&self, count: u16) -> io::Result<Vec<OwnedFd>> {
        self.lock().function().core.vectors.open(count)
    }

    /// Resets the function. As with VFIO, configuration space and DMA mappings stay.
    pub fn reset(&self) {
        self.lock().reset();
    }
}

/// Time, which passes in no other way.
impl Nic {
    /// Moves the clock forward to `now`, transmits what is queued, receives up to 256 frames and
    /// runs the chip's timers. Returns whether any frame moved.
    pub fn step(&self, now: Duration) -> bool {
        while self.0.blocked.load(Relaxed) > 0 {
            thread::yield_now();
        }
        self.lock().step(now)
    }

    /// Lets `delay` pass for the chip alone, in place of a driver's sleep. It transmits, but
    /// receives nothing from the wire, whose clock stands still.
    pub fn skip(&self, delay: Duration) {
        self.lock().skip(delay);
    }

    /// The `now` at which a timer runs out or a source with a rate has its next frame. Doorbells
    /// give no notice.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.lock().next_deadline()
    }

    /// Receives `frames` frames whatever the rate, and writes their descriptors back at once.
    /// Returns how many were delivered: fewer if frames or descriptors ran out, or some were
    /// filtered.
    pub fn receive_now(&self, frames: usize) -> usize {
        self.lock().receive_now(frames)
    }

    /// Transmits all that is queued, and returns how many frames that was.
    pub fn transmit_now(&self) -> usize {
        self.lock().transmit_now()
    }
}

/// The wire.
impl Nic {
    /// Queues a frame ahead of the source's. It waits for a step and for a free descriptor.
    pub fn inject(&self, frame: &[u8]) {
        self.lock().function().ingress.waiting.push(frame);
    }

    /// The frames transmitted since the last call, given [`NicBuilder::collect`].
    pub fn take_transmitted(&self) -> Vec<Vec<u8>> {
        self.lock().function().core.egress.collected.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Holds back the source and injected frames, or lets them go on. None is lost.
    pub fn pause_source(&self, paused: bool) {
        self.lock().function().ingress.paused = paused;
    }

    /// How far the source has come.
    pub fn source_status(&self) -> SourceStatus {
        let mut machine = self.lock();
        let Function { core, ingress, .. } = machine.function();
        let holds_frames = core.steering.as_ref().is_some_and(|stage| stage.stats().held > 0);
        match ingress.status() {
            SourceStatus::Drained if holds_frames => SourceStatus::Playing { progress: Some(1.0) },
            status => status,
        }
    }

    /// Flushes the sink. A failure goes to [`take_wire_error`](Self::take_wire_error).
    pub fn flush(&self) {
        self.lock().function().core.egress.flush();
    }

    /// The error that ended the sink or the source; each is returned once.
    pub fn take_wire_error(&self) -> Option<io::Error> {
        let mut machine = self.lock();
        let function = machine.function();
        function.core.egress.error.take().or_else(|| function.ingress.error.take())
    }

    /// Plugs the cable in, as it is at first, or pulls it out.
    pub fn set_link(&self, up: bool) {
        let mut machine = self.lock();
        machine.function().core.cable = up;
        machine.skip(Duration::ZERO);
    }
}

/// A-TFN, given [`NicBuilder::steering`].
impl Nic {
    /// Reports that the worker of a receive queue has handled every slot before `next_id`, which
    /// lets [`OnDrain`](steering::Release::OnDrain) release frames in the next step.
    ///
    /// Ids grow by one a slot, and equal its index in the ring modulo the ring's size: pass a claim's
    /// end. Make the first report before the second receive.
    pub fn finished(&self, queue: usize, next_id: u64) {
        self.lock().finished(queue, next_id);
    }

    /// What the engine has done since the last reset.
    pub fn steering_stats(&self) -> Option<steering::Stats> {
        self.lock().function().core.steering.as_ref().map(|stage| stage.stats())
    }
}

/// What the NIC saw, and misbehaviour on request.
impl Nic {
    /// What has happened to the frames so far.
    pub fn stats(&self) -> Stats {
        self.lock().function().core.stats.clone()
    }

    /// The driver's first 64 mistakes.
    pub fn violations(&self) -> Vec<Violation> {
        self.lock().function().core.violations.clone()
    }

    /// The register writes since the last call, given [`NicBuilder::trace`]. Doorbells that were
    /// rung through [`registers`](Self::registers) are not among them.
    pub fn take_trace(&self) -> Vec<RegisterWrite> {
        self.lock().function().trace.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Makes the NIC misbehave. Faults of single frames queue up, one for each of the next frames.
    pub fn inject_fault(&self, fault: Fault) {
        self.lock().function().core.faults.add(fault);
    }

    /// Ends all misbehaviour.
    pub fn clear_faults(&self) {
        self.lock().function().core.faults = Faults::default();
    }
}

impl fmt::Debug for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nic").field("chip", &self.0.chip).finish_non_exhaustive()
    }
}
