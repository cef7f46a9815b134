//! The handle to a software NIC.

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{fmt, io, mem};

use crate::dma::Window;
use crate::engine::{Function, Machine};
use crate::fault::Faults;
use crate::housing::{Courier, Housing, Locked, WirePanic};
use crate::registers::Image;
use crate::{Chip, Fault, RegisterWrite, SourceStatus, Stats, Violation, steering};

/// The most frames that one step receives, so that transmit and register accesses get their turn.
const STEP_FRAMES: usize = 256;

/// A software NIC: one PCI function, which moves only when it is [stepped](Self::step).
///
/// Clones are handles to the same NIC, so one thread can step it while others drive it.
///
/// Its source and sink are called without any lock held, so they may call this or another NIC. A
/// panic in one ends that wire as an error does, and then goes on in the caller of
/// [`step`](Self::step), [`receive_now`](Self::receive_now), [`transmit_now`](Self::transmit_now)
/// or [`flush`](Self::flush).
#[derive(Clone)]
pub struct Nic {
    reservation: Option<Arc<Reservation>>,
    shared: Arc<Shared>,
}

struct Shared {
    chip: Chip,
    /// The registers, unless `public` is in use and the NIC is not reserved.
    private: Image,
    /// What handles without a reservation get. They may keep it, and store to it at any time.
    public: Image,
    housing: Arc<Housing>,
    _courier: Option<Courier>,
}

impl Shared {
    fn choose_image(&self, function: &mut Function) {
        if function.is_reserved {
            function.core.regs.move_to(&self.private, Some(&self.public));
        } else {
            function.core.regs.move_to(&self.public, None);
        }
    }

    fn set_reserved(&self, function: &mut Function, is_reserved: bool) {
        function.is_reserved = is_reserved;
        if function.core.regs.uses(&self.public) {
            self.choose_image(function);
        }
    }
}

struct Reservation(Arc<Shared>);

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut machine = self.0.housing.lock();
        machine.function().core.dma.unmap(0, u64::MAX);
        self.0.set_reserved(machine.function(), false);
    }
}

impl Nic {
    /// `machine` runs on the first of the `images`.
    pub(crate) fn new(
        chip: Chip,
        [private, public]: [Image; 2],
        machine: Box<dyn Machine>,
        sink_may_block: bool,
    ) -> io::Result<Self> {
        let housing = Housing::new(machine);
        let _courier = sink_may_block.then(|| Courier::start(&housing)).transpose()?;
        let shared = Shared { chip, private, public, housing, _courier };
        Ok(Self { reservation: None, shared: Arc::new(shared) })
    }

    pub(crate) fn housing(&self) -> &Housing {
        &self.shared.housing
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.housing().lock()
    }

    /// The lock for a driver's access.
    fn access(&self) -> Locked<'_> {
        let mut machine = self.lock();
        if self.reservation.is_some() {
            machine.leave_bus_if_vanished();
        }
        machine
    }

    /// The lock for a change to the function, unless another handle has reserved that.
    pub(crate) fn program(&self) -> io::Result<Locked<'_>> {
        const REFUSAL: &str = "a driver has the software NIC open, and nobody else may program it";
        let mut machine = self.access();
        let function = machine.function();
        if self.reservation.is_some() || !function.is_reserved {
            return Ok(machine);
        }
        function.core.stats.refused_writes += 1;
        let is_first = function.core.stats.refused_writes == 1;
        drop(machine);
        if is_first {
            tracing::warn!("{REFUSAL}; close its port first");
        }
        Err(io::Error::new(io::ErrorKind::ResourceBusy, REFUSAL))
    }

    /// Gives a handle that, with its clones, alone can program the NIC until it is dropped. Returns
    /// `None` if there is one already.
    ///
    /// The NIC first stops its rings, turns bus mastering off and drops all mappings, as a kernel
    /// would before it hands a card over. Through other handles it can still be read, stepped, fed
    /// and given faults, while their writes, resets and mappings are ignored and counted in
    /// [`Stats::refused_writes`]. The handle's own mappings end with it.
    pub fn reserve(&self) -> Option<Self> {
        let mut machine = self.lock();
        if machine.function().is_reserved {
            return None;
        }
        // First, so that no store can come between the forgetting and the reservation.
        self.shared.set_reserved(machine.function(), true);
        machine.forget_memory();
        let reservation = Some(Arc::new(Reservation(self.shared.clone())));
        Some(Self { reservation, shared: self.shared.clone() })
    }

    /// Whether another handle has [reserved](Self::reserve) the NIC.
    pub fn is_locked_out(&self) -> bool {
        self.reservation.is_none() && self.lock().function().is_reserved
    }

    /// The chip that this NIC models.
    pub fn chip(&self) -> Chip {
        self.shared.chip
    }
}

/// The PCI function, as a driver sees it.
impl Nic {
    /// Reads the register at a byte offset into BAR 0.
    pub fn read32(&self, offset: u32) -> u32 {
        self.access().read(offset)
    }

    /// Writes a register.
    pub fn write32(&self, offset: u32, value: u32) {
        let _ = self.program().map(|mut machine| machine.write(offset, value));
    }

    /// Reads two registers, the low one first, with no step between them.
    pub fn read64(&self, offset: u32) -> u64 {
        let mut machine = self.access();
        u64::from(machine.read(offset)) | u64::from(machine.read(offset.wrapping_add(4))) << 32
    }

    /// Writes two registers, the low one first, with no step between them.
    pub fn write64(&self, offset: u32, value: u64) {
        let Ok(mut machine) = self.program() else { return };
        machine.write(offset, value as u32);
        machine.write(offset.wrapping_add(4), (value >> 32) as u32);
    }

    /// BAR 0 as page-aligned memory. A releasing store to a tail register here rings its doorbell.
    /// The memory lives as long as the NIC does.
    ///
    /// While another handle has [reserved](Self::reserve) the NIC this is a copy, to which stores
    /// have no effect. It shows that driver's doorbells as of this call or the last step.
    pub fn registers(&self) -> &[AtomicU32] {
        let shared = &*self.shared;
        if self.reservation.is_some() {
            return shared.private.words();
        }
        let mut machine = self.lock();
        let function = machine.function();
        if function.is_reserved || !function.core.regs.uses(&shared.public) {
            shared.choose_image(function);
        }
        shared.public.words()
    }

    /// Reads configuration space, which has 4 KiB and all ones beyond.
    pub fn read_config(&self, offset: u16, bytes: &mut [u8]) {
        self.access().function().read_config(offset, bytes);
    }

    /// Writes configuration space. DMA and interrupts need bus mastering to be turned on here.
    pub fn write_config(&self, offset: u16, bytes: &[u8]) {
        let _ = self.program().map(|mut machine| machine.write_config(offset, bytes));
    }

    /// Lets the NIC reach `memory` at `address`.
    ///
    /// # Errors
    ///
    /// Fails if the range is empty or overlaps one that is mapped, or the NIC is another handle's.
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
        self.program()?.function().core.dma.map(window)
    }

    /// Unmaps a range of addresses. The NIC does not touch it once this has returned.
    pub fn unmap_dma(&self, address: u64, len: usize) {
        // A refusal breaks no promise: the reservation has ended the mappings of all others.
        let Ok(mut machine) = self.program() else { return };
        machine.function().core.dma.unmap(address, len as u64);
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
        let Ok(mut machine) = self.program() else { return };
        let function = machine.function();
        function.core.dma.unmap(0, u64::MAX);
        function.core.dma.map(window).expect("nothing is mapped");
        function.set_bus_master(true);
    }

    /// Connects MSI-X vectors `0..count` to new non-blocking eventfds, which outlast resets.
    ///
    /// # Errors
    ///
    /// Fails if the chip has fewer vectors, the process has no descriptors left, or the NIC is
    /// another handle's.
    pub fn interrupts(&self, count: u16) -> io::Result<Vec<OwnedFd>> {
        self.program()?.function().core.vectors.open(count)
    }

    /// Resets the function. As with VFIO, configuration space and DMA mappings stay.
    pub fn reset(&self) {
        let _ = self.program().map(|mut machine| machine.reset());
    }
}

/// Time, which passes in no other way.
impl Nic {
    /// Moves the clock forward to `now`, transmits what is queued, receives up to 256 frames and
    /// runs the chip's timers. Returns whether any frame moved.
    pub fn step(&self, now: Duration) -> bool {
        let (housing, mut panic) = (self.housing(), WirePanic::default());
        housing.let_others_in();
        let mut machine = housing.lock();
        let sent = machine.begin_step(now);
        let machine = housing.dispatch(machine, &mut panic);
        let (mut machine, received) = housing.receive(machine, STEP_FRAMES, true, &mut panic);
        machine.advance();
        drop(housing.dispatch(machine, &mut panic));
        panic.resume();
        sent + received > 0
    }

    /// Lets `delay` pass for the chip alone, in place of a driver's sleep. It transmits, but
    /// receives nothing from the wire, whose clock stands still.
    pub fn skip(&self, delay: Duration) {
        // The caller is a driver, which a panic of the sink must not interrupt.
        let mut panic = WirePanic::default();
        let mut machine = self.lock();
        machine.skip(delay);
        drop(self.housing().dispatch(machine, &mut panic));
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
        let mut panic = WirePanic::default();
        let mut machine = self.lock();
        let before = machine.function().core.stats.rx_packets;
        let (mut machine, _) = self.housing().receive(machine, frames, false, &mut panic);
        machine.write_back_now();
        machine.advance();
        let delivered = machine.function().core.stats.rx_packets - before;
        drop(machine);
        panic.resume();
        delivered as usize
    }

    /// Transmits all that is queued, and returns how many frames that was.
    pub fn transmit_now(&self) -> usize {
        let mut panic = WirePanic::default();
        let mut machine = self.lock();
        let sent = machine.transmit_now();
        drop(self.housing().dispatch(machine, &mut panic));
        panic.resume();
        sent
    }
}

/// The wire.
impl Nic {
    /// Queues a frame ahead of the source's. It waits for a step and for a free descriptor.
    pub fn inject(&self, frame: &[u8]) {
        self.lock().function().ingress.waiting.push(frame);
    }

    /// The frames transmitted since the last call, given [`collect`](crate::NicBuilder::collect).
    pub fn take_transmitted(&self) -> Vec<Vec<u8>> {
        self.lock().function().core.egress.collected.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Holds back the source and injected frames, or lets them go on. None is lost.
    pub fn pause_source(&self, paused: bool) {
        self.lock().function().ingress.paused = paused;
    }

    /// Tells the source the port's MTU, as [`Source::set_mtu`](crate::wire::Source::set_mtu) does.
    pub fn set_source_mtu(&self, mtu: usize) {
        self.housing().with_source(|source| source.set_mtu(mtu));
    }

    /// How far the source has come.
    pub fn source_status(&self) -> SourceStatus {
        let mut machine = self.lock();
        let Function { core, ingress, .. } = machine.function();
        let holds_frames = core.steering.as_ref().is_some_and(|stage| stage.stats().held > 0);
        match ingress.status {
            SourceStatus::Drained if holds_frames => SourceStatus::Playing { progress: Some(1.0) },
            status => status,
        }
    }

    /// Whether the transmit rings stand still because the sink is a mebibyte behind.
    pub fn is_held_up_by_sink(&self) -> bool {
        self.lock().function().is_held_up_by_sink()
    }

    /// Waits until the sink has taken all that was transmitted, and flushes it. A failure goes to
    /// [`take_wire_error`](Self::take_wire_error). Steps flush too, after 20 ms of silence.
    pub fn flush(&self) {
        let mut panic = WirePanic::default();
        self.housing().flush(&mut panic);
        panic.resume();
    }

    /// The error that ended the sink or the source; each is returned once.
    pub fn take_wire_error(&self) -> Option<io::Error> {
        let mut machine = self.lock();
        let function = machine.function();
        function.core.egress.error.take().or_else(|| function.ingress.error.take())
    }

    /// Plugs the cable in, as it is at first, or pulls it out.
    pub fn set_link(&self, up: bool) {
        self.lock().function().core.cable = up;
        self.skip(Duration::ZERO);
    }
}

/// A-TFN, given [`steering`](crate::NicBuilder::steering).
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
        let mut machine = self.lock();
        let function = machine.function();
        function.core.stats.with_skipped(function.ingress.skipped)
    }

    /// The driver's first 64 mistakes.
    pub fn violations(&self) -> Vec<Violation> {
        self.lock().function().core.violations.clone()
    }

    /// The register writes since the last call, given [`trace`](crate::NicBuilder::trace). Doorbells that were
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
        f.debug_struct("Nic").field("chip", &self.shared.chip).finish_non_exhaustive()
    }
}
