//! The state machine: it moves time, register accesses and frames between a model and the world.

use std::time::Duration;

use crate::core::Core;
use crate::frame::Frame;
use crate::ingress::{Ingress, WhenFull};
use crate::model::{Model, Route};
use crate::pci::ConfigSpace;
use crate::steering::Stage;
use crate::{DropCause, Fault, RegisterWrite, Rule};

/// The most frames that one step receives, so that transmit and register accesses get their turn.
const STEP_FRAMES: usize = 256;

/// A PCI function, but for its chip's model.
pub(crate) struct Function {
    pub core: Core,
    pub config: ConfigSpace,
    pub ingress: Ingress,
    pub trace: Option<Vec<RegisterWrite>>,
    /// Bus mastering was on and has been turned off, which is how a kernel stops a device whose
    /// driver died. Never having turned it on is a violation instead.
    pub halted: bool,
}

impl Function {
    fn has_vanished(&self) -> bool {
        self.core.faults.has(Fault::Vanish)
    }

    fn record<M: Model>(&mut self, offset: u32, value: u32) {
        if let Some(trace) = &mut self.trace {
            let command = M::posted_command(&mut self.core, offset, value);
            trace.push(RegisterWrite { time: self.core.now, offset, value, command });
        }
    }

    /// Whether an access reaches a register.
    fn decodes(&mut self, offset: u32) -> bool {
        let exists = self.core.regs.contains(offset);
        if !exists {
            let detail = format_args!("register {offset:#x} is misaligned or outside BAR 0");
            self.core.violate(Rule::Register, detail);
        }
        exists && !self.has_vanished()
    }

    pub fn read_config(&self, offset: u16, bytes: &mut [u8]) {
        if self.has_vanished() { bytes.fill(0xFF) } else { self.config.read(offset, bytes) }
    }

    /// Applies the command register.
    pub fn follow_bus_master(&mut self) {
        let on = self.config.is_bus_master();
        self.halted = !on && (self.halted || self.core.dma.is_bus_master());
        self.core.dma.set_bus_master(on);
    }
}

/// An [`Engine`] of any chip.
pub(crate) trait Machine: Send {
    fn function(&mut self) -> &mut Function;
    fn read(&mut self, offset: u32) -> u32;
    fn write(&mut self, offset: u32, value: u32);
    fn write_config(&mut self, offset: u16, bytes: &[u8]);
    fn reset(&mut self);
    fn step(&mut self, now: Duration) -> bool;
    fn skip(&mut self, delay: Duration);
    fn next_deadline(&self) -> Option<Duration>;
    fn receive_now(&mut self, frames: usize) -> usize;
    fn transmit_now(&mut self) -> usize;
    fn finished(&mut self, queue: usize, next_id: u64);
    /// Whether the source would be asked for a frame in the next step.
    fn wants_frames(&self) -> bool;
}

pub(crate) struct Engine<M> {
    function: Function,
    model: M,
    /// Empty unless the driver has the registers mapped.
    watched: Vec<u32>,
}

impl<M: Model> Engine<M> {
    pub fn new(mut function: Function) -> Self {
        let watched = if function.core.mapped { M::watched() } else { Vec::new() };
        Self { model: M::new(&mut function.core), function, watched }
    }

    /// The second front end: finds what the driver has stored into the image.
    fn scan(&mut self) {
        for &offset in &self.watched {
            if let Some((old, value)) = self.function.core.regs.take_change(offset) {
                self.function.record::<M>(offset, value);
                self.model.write(&mut self.function.core, offset, old, value);
            }
        }
    }

    fn advance(&mut self) {
        if !self.function.has_vanished() {
            self.model.advance(&mut self.function.core);
        }
    }

    fn does_dma(&self) -> bool {
        !self.function.halted && !self.function.has_vanished()
    }

    fn hears_the_wire(&self) -> bool {
        let Function { core, ingress, .. } = &self.function;
        self.does_dma() && !ingress.paused && !core.loopback && self.model.is_receiving(core)
    }

    /// Returns how many frames were sent.
    fn transmit(&mut self) -> usize {
        if !self.does_dma() || self.function.core.faults.has(Fault::StuckTransmit) {
            return 0;
        }
        let core = &mut self.function.core;
        let gone = |core: &Core| core.stats.tx_packets + core.stats.dropped(DropCause::SinkFailed);
        let before = gone(core);
        self.model.transmit(core);
        if !core.egress.looped.is_empty() {
            let mut looped = std::mem::take(&mut core.egress.looped);
            looped.offer(usize::MAX, |frame| {
                if self.model.is_receiving(core) {
                    return arrive(&mut self.model, core, frame, WhenFull::Drop);
                }
                core.stats.count_drop(DropCause::ReceiverOff);
                true
            });
            core.egress.looped = looped;
        }
        (gone(core) - before) as usize
    }

    fn release_held(&mut self) -> usize {
        let does_dma = self.does_dma();
        let release = |stage: &mut Stage, core: &mut Core| {
            let receiving = does_dma && self.model.is_receiving(core);
            stage.release(&mut self.model, core, receiving)
        };
        Stage::with(&mut self.function.core, release).unwrap_or(0)
    }

    /// Returns how many frames were delivered or dropped.
    fn receive(&mut self, limit: usize, now: Option<Duration>) -> usize {
        let released = self.release_held();
        if !self.hears_the_wire() {
            self.function.ingress.rest();
            return released;
        }
        let Function { core, ingress, .. } = &mut self.function;
        released
            + ingress.offer(limit, now, |frame, full| arrive(&mut self.model, core, frame, full))
    }
}

/// The receive pipeline, which every frame of every chip passes. Returns false if the frame has to
/// wait and be offered again.
#[inline]
fn arrive<M: Model>(model: &mut M, core: &mut Core, bytes: &[u8], when_full: WhenFull) -> bool {
    if core.steering.is_some() {
        let steer =
            |stage: &mut Stage, core: &mut Core| stage.arrive(model, core, bytes, when_full);
        return Stage::with(core, steer) == Some(true);
    }
    let frame = Frame::parse(bytes);
    let route = model.classify(core, &frame);
    conclude(model, core, &frame, route, when_full) != Fate::Waiting
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    Dropped,
    Waiting,
}

/// The end of the pipeline: delivers or drops a frame, and counts it.
#[inline(always)]
pub(crate) fn conclude<M: Model>(
    model: &mut M,
    core: &mut Core,
    frame: &Frame<'_>,
    route: Result<Route, DropCause>,
    when_full: WhenFull,
) -> Fate {
    let queue = route.and_then(|route| model.deliver(core, frame, route).map(|()| route.queue));
    match queue {
        Ok(queue) => core.stats.count_received(queue, frame.bytes.len()),
        Err(DropCause::NoDescriptor) if when_full == WhenFull::Wait => return Fate::Waiting,
        Err(cause) => core.stats.count_drop(cause),
    }
    model.count(core, frame, route.ok(), queue.map(drop));
    if queue.is_ok() { Fate::Delivered } else { Fate::Dropped }
}

impl<M: Model> Machine for Engine<M> {
    fn function(&mut self) -> &mut Function {
        &mut self.function
    }

    fn read(&mut self, offset: u32) -> u32 {
        if !self.function.decodes(offset) {
            return !0;
        }
        self.advance();
        self.model.read(&mut self.function.core, offset)
    }

    fn write(&mut self, offset: u32, value: u32) {
        if self.function.decodes(offset) {
            self.function.record::<M>(offset, value);
            let core = &mut self.function.core;
            let old = core.regs.get(offset);
            core.regs.set(offset, value);
            self.model.write(core, offset, old, value);
            self.advance();
        }
    }

    fn write_config(&mut self, offset: u16, bytes: &[u8]) {
        if !self.function.has_vanished() {
            let reset = self.function.config.write(offset, bytes);
            self.function.follow_bus_master();
            if reset {
                self.reset();
            }
        }
    }

    fn reset(&mut self) {
        self.function.halted = false;
        let core = &mut self.function.core;
        core.regs.clear();
        core.faults.on_reset();
        core.loopback = false;
        self.model = M::new(core);
    }

    fn step(&mut self, now: Duration) -> bool {
        self.scan();
        let core = &mut self.function.core;
        let passed = now.saturating_sub(core.wire_now);
        core.wire_now += passed;
        core.now += passed;
        let now = core.wire_now;
        let moved = self.transmit() + self.receive(STEP_FRAMES, Some(now));
        self.advance();
        moved > 0
    }

    fn skip(&mut self, delay: Duration) {
        self.scan();
        self.function.core.now += delay;
        self.transmit();
        self.advance();
    }

    fn next_deadline(&self) -> Option<Duration> {
        let Function { core, ingress, .. } = &self.function;
        let timer = self.model.next_deadline().filter(|_| !self.function.has_vanished());
        let timer = timer.map(|at| at.saturating_sub(core.now - core.wire_now));
        let held = core.steering.as_ref().and_then(|stage| stage.next_deadline());
        timer.into_iter().chain(held).chain(ingress.next_deadline()).min()
    }

    fn receive_now(&mut self, frames: usize) -> usize {
        let before = self.function.core.stats.rx_packets;
        self.receive(frames, None);
        if self.does_dma() {
            self.model.write_back_now(&mut self.function.core);
        }
        self.advance();
        (self.function.core.stats.rx_packets - before) as usize
    }

    fn transmit_now(&mut self) -> usize {
        let frames = self.transmit();
        self.advance();
        frames
    }

    fn finished(&mut self, queue: usize, next_id: u64) {
        if let Some(stage) = &mut self.function.core.steering {
            stage.finished(&mut self.model, queue, next_id);
        }
    }

    fn wants_frames(&self) -> bool {
        self.hears_the_wire() && self.function.ingress.wants_frames()
    }
}
