//! The parts that every chip's model works with: registers, DMA, vectors and the way out.

use std::fmt;
use std::time::Duration;

use crate::dma::{Dma, Refusal};
use crate::egress::Egress;
use crate::fault::Faults;
use crate::frame::{Cast, MIN_FRAME};
use crate::interrupts::Vectors;
use crate::offload::Offload;
use crate::quirk::Quirks;
use crate::registers::{Image, Registers};
use crate::steering::Stage;
use crate::transit::Transit;
use crate::{DropCause, Module, Rule, Stats, Violation, pci, steering};

/// One mistake tends to repeat for every frame.
const KEPT_VIOLATIONS: usize = 64;
/// The most that either chip's descriptors can ask to have segmented, with its headers.
const MAX_GATHERED: usize = (1 << 18) + 1024;

/// What one [`Core::send`] put on the wire. Bytes leave out the CRC.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sent {
    pub frames: u64,
    pub bytes: u64,
    pub cast: Cast,
}

/// How the chip is built into its card, and how its driver reaches it.
pub(crate) struct Board {
    pub identity: pci::Identity,
    pub mac_address: [u8; 6],
    pub function: u8,
    pub module: Module,
    pub mapped: bool,
    pub quirks: Quirks,
}

pub(crate) struct Core {
    pub regs: Registers,
    /// The chip's clock: the wire's, and all that was skipped.
    pub now: Duration,
    pub wire_now: Duration,
    pub least_interrupt_interval: Duration,
    pub mac_address: [u8; 6],
    pub function: u8,
    pub device_id: u16,
    pub module: Module,
    pub cable: bool,
    /// Set by the model: what is sent comes back, and the wire is cut off.
    pub loopback: bool,
    /// The driver has the registers mapped, so its reads and the order of its writes are unknown.
    pub mapped: bool,
    pub faults: Faults,
    pub quirks: Quirks,
    pub dma: Dma,
    pub vectors: Vectors,
    pub egress: Egress,
    pub steering: Option<Box<Stage>>,
    pub transit: Transit,
    pub stats: Stats,
    pub violations: Vec<Violation>,
    /// The frame being transmitted is the first `gathered` bytes.
    gathering: Box<[u8]>,
    gathered: usize,
    segment: Vec<u8>,
}

impl Core {
    pub fn new(
        board: Board,
        image: Image,
        egress: Egress,
        steering: Option<&steering::Config>,
    ) -> Self {
        Self {
            regs: Registers::new(image, board.mapped),
            now: Duration::ZERO,
            wire_now: Duration::ZERO,
            mac_address: board.mac_address,
            function: board.function,
            device_id: board.identity.device_id,
            module: board.module,
            cable: true,
            loopback: false,
            mapped: board.mapped,
            least_interrupt_interval: Duration::ZERO,
            faults: Faults::default(),
            quirks: board.quirks,
            dma: Dma::new(),
            vectors: Vectors::new(board.identity.vectors),
            egress,
            steering: steering.map(Stage::new),
            transit: Transit::default(),
            stats: Stats::default(),
            violations: Vec::new(),
            gathering: vec![0; MAX_GATHERED].into(),
            gathered: 0,
            segment: Vec::new(),
        }
    }

    #[cold]
    pub fn violate(&mut self, rule: Rule, detail: fmt::Arguments<'_>) {
        self.stats.violations += 1;
        if self.violations.len() < KEPT_VIOLATIONS {
            self.violations.push(Violation { rule, detail: detail.to_string() });
        }
    }

    /// Sends an MSI-X message, which like any DMA needs bus mastering.
    pub fn raise(&mut self, vector: u16) {
        if self.dma.is_bus_master() && self.vectors.signal(vector) {
            self.stats.interrupts += 1;
        }
    }

    /// Turns a refused access into a violation.
    #[inline]
    fn allowed<T>(&mut self, access: &str, address: u64, result: Result<T, Refusal>) -> Option<T> {
        result.map_err(|refusal| self.refused(access, address, refusal)).ok()
    }

    #[cold]
    fn refused(&mut self, access: &str, address: u64, refusal: Refusal) {
        let (rule, why) = match refusal {
            Refusal::BusMasterOff => (Rule::BusMasterOff, "bus mastering is off"),
            Refusal::Unmapped => (Rule::UnmappedDma, "not all of it is mapped"),
            Refusal::ReadOnly => (Rule::UnmappedDma, "it is mapped for reading only"),
            Refusal::Misaligned => (Rule::RingLayout, "it is misaligned"),
        };
        self.violate(rule, format_args!("the chip cannot {access} at {address:#x}: {why}"));
    }

    pub fn dma_read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        let result = self.dma.read(address, into);
        self.allowed("read a buffer", address, result)
    }

    #[inline]
    pub fn dma_write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        let result = self.dma.write(address, bytes);
        self.allowed("write a buffer", address, result)
    }

    #[inline]
    pub fn load_descriptor(&mut self, address: u64) -> Option<[u64; 2]> {
        let result = self.dma.load_descriptor(address);
        self.allowed("read a descriptor", address, result)
    }

    #[inline]
    pub fn store_descriptor(&mut self, address: u64, words: [u64; 2]) -> Option<()> {
        let result = self.dma.store_descriptor(address, words);
        self.allowed("write a descriptor", address, result)
    }

    #[inline]
    pub fn store_u64(&mut self, address: u64, value: u64) -> Option<()> {
        let result = self.dma.store_u64(address, value);
        self.allowed("write a descriptor", address, result)
    }

    pub fn store_u32(&mut self, address: u64, value: u32) -> Option<()> {
        let result = self.dma.store_u32(address, value);
        self.allowed("write back", address, result)
    }

    #[inline]
    pub fn begin_frame(&mut self) {
        self.gathered = 0;
    }

    /// Appends a transmit buffer to the frame.
    #[inline]
    pub fn gather(&mut self, address: u64, len: usize) -> Option<()> {
        let Some(room) = self.gathering.get_mut(self.gathered..self.gathered + len) else {
            self.violate(Rule::FrameLength, format_args!("a Tx frame runs on past 256 KiB"));
            return None;
        };
        self.gathered += len;
        let result = self.dma.read(address, room);
        self.allowed("read a Tx buffer", address, result)
    }

    #[inline]
    pub fn gathered(&self) -> usize {
        self.gathered
    }

    /// Counts a frame that the model refuses to send.
    pub fn drop_frame(&mut self, cause: DropCause) {
        self.stats.count_drop(cause);
    }

    /// Sends the gathered frame. Every transmitted frame passes here, with its queue.
    #[inline(always)]
    pub fn send(&mut self, queue: u16, offload: &Offload) -> Sent {
        if let Some(stage) = &mut self.steering {
            stage.transmitted(self.wire_now, &self.gathering[..self.gathered], queue);
        }
        if !offload.is_none() || self.gathered < MIN_FRAME {
            return self.finish_and_send(queue, offload);
        }
        let frame = &self.gathering[..self.gathered];
        self.egress.send_or_loop(frame, queue, self.wire_now, self.loopback, &mut self.stats);
        Sent { frames: 1, bytes: frame.len() as u64, cast: Cast::of(frame) }
    }

    fn finish_and_send(&mut self, queue: u16, offload: &Offload) -> Sent {
        let frame = &self.gathering[..self.gathered];
        let mut sent = Sent { cast: Cast::of(frame), ..Sent::default() };
        if let Err(why) = offload.check(frame) {
            self.violate(Rule::Descriptor, format_args!("Tx queue {queue}: {why}"));
            self.drop_frame(DropCause::BadTransmit);
            return sent;
        }
        offload.apply(frame, &mut self.segment, |frame| {
            frame.resize(frame.len().max(MIN_FRAME), 0);
            sent.frames += 1;
            sent.bytes += frame.len() as u64;
            self.egress.send_or_loop(frame, queue, self.wire_now, self.loopback, &mut self.stats);
        });
        sent
    }
}
