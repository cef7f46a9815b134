//! The state machine: it moves time, register accesses and frames between a model and the world.

use std::time::Duration;

use crate::core::Core;
use crate::ingress::{Draw, Ingress, WhenFull};
use crate::model::Model;
use crate::pci::ConfigSpace;
use crate::pipeline::{arrive, end_transit};
use crate::steering::Stage;
use crate::{DropCause, Fault, Quirk, RegisterWrite, Rule};

/// With this many bytes waiting for a slow sink, the transmit rings stand still as on a paused link.
const BACKLOG: usize = 1 << 20;
/// The limit while a driver waits, which it does for its last frames to leave, taking no real time.
const BACKLOG_IN_DELAY: usize = 32 << 20;

/// A PCI function, but for its chip's model.
pub(crate) struct Function {
    pub core: Core,
    pub config: ConfigSpace,
    pub ingress: Ingress,
    pub trace: Option<Vec<RegisterWrite>>,
    /// Bus mastering was on and has been turned off, which is how a kernel stops a device whose
    /// driver died. Never having turned it on is a violation instead.
    pub halted: bool,
    /// One handle alone may program the function.
    pub is_reserved: bool,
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

    pub fn set_bus_master(&mut self, on: bool) {
        self.config.set_bus_master(on);
        self.follow_bus_master();
    }

    pub fn is_held_up_by_sink(&self) -> bool {
        self.core.egress.backlog() >= BACKLOG
    }

    /// Applies the command register.
    fn follow_bus_master(&mut self) {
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
    /// Makes the function forget every ring, mapping and address that it was given.
    fn forget_memory(&mut self);
    /// A driver that has met a vanished function may have programmed half of an address. Like a
    /// card that was plugged in again, the function then does no DMA until it is started anew.
    fn leave_bus_if_vanished(&mut self);
    /// Moves the clock and transmits. Returns how many frames were sent.
    fn begin_step(&mut self, now: Duration) -> usize;
    /// Receives up to `limit` frames that wait inside, and lends the source for the rest. Returns
    /// how many were delivered or dropped.
    fn receive_waiting(&mut self, limit: usize, paced: bool) -> (usize, Option<Draw>);
    /// Takes a frame of the source. Returns false if it has to wait.
    fn arrive(&mut self, frame: &[u8], when_full: WhenFull) -> bool;
    fn write_back_now(&mut self);
    /// Runs the chip's timers.
    fn advance(&mut self);
    fn skip(&mut self, delay: Duration);
    fn next_deadline(&self) -> Option<Duration>;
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
        let mut model = M::new(&mut function.core);
        if function.core.quirks.has(Quirk::Leftovers) {
            model.leave_used(&mut function.core);
        }
        Self { model, function, watched }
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

    fn does_dma(&self) -> bool {
        !self.function.halted && !self.function.has_vanished()
    }

    fn hears_the_wire(&self) -> bool {
        let Function { core, ingress, .. } = &self.function;
        self.does_dma() && !ingress.paused && !core.loopback && self.model.is_receiving(core)
    }

    /// Returns how many frames were sent.
    fn transmit(&mut self, backlog: usize) -> usize {
        let does_dma = self.does_dma();
        let core = &mut self.function.core;
        if !does_dma || core.faults.has(Fault::StuckTransmit) || core.egress.backlog() >= backlog {
            return 0;
        }
        let before = core.egress.sent;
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
        (core.egress.sent - before) as usize
    }

    fn end_transit(&mut self, now: Duration) -> usize {
        let receiving = self.does_dma() && self.model.is_receiving(&self.function.core);
        end_transit(&mut self.model, &mut self.function.core, now, receiving)
    }

    fn release_held(&mut self) -> usize {
        let does_dma = self.does_dma();
        let release = |stage: &mut Stage, core: &mut Core| {
            let receiving = does_dma && self.model.is_receiving(core);
            stage.release(&mut self.model, core, receiving)
        };
        Stage::with(&mut self.function.core, release).unwrap_or(0)
    }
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
        core.faults.on_reset();
        core.loopback = false;
        self.model.reset(core);
    }

    fn forget_memory(&mut self) {
        self.scan();
        self.function.set_bus_master(false);
        self.function.core.dma.unmap(0, u64::MAX);
        self.model.forget_memory(&mut self.function.core);
    }

    fn leave_bus_if_vanished(&mut self) {
        if self.function.has_vanished() && self.function.config.is_bus_master() {
            self.function.set_bus_master(false);
            self.model.forget_memory(&mut self.function.core);
        }
    }

    fn begin_step(&mut self, now: Duration) -> usize {
        self.scan();
        let core = &mut self.function.core;
        let passed = now.saturating_sub(core.wire_now);
        core.wire_now += passed;
        core.now += passed;
        core.egress.flush_if_silent(core.wire_now);
        self.transmit(BACKLOG)
    }

    fn receive_waiting(&mut self, limit: usize, paced: bool) -> (usize, Option<Draw>) {
        let released = self.release_held() + self.end_transit(self.function.core.wire_now);
        if !self.hears_the_wire() {
            self.function.ingress.rest();
            return (released, None);
        }
        let Function { core, ingress, .. } = &mut self.function;
        let take = |frame: &[u8]| arrive(&mut self.model, core, frame, WhenFull::Wait);
        let queued = ingress.waiting.offer(limit, take);
        (released + queued, ingress.lend(limit - queued, paced.then_some(core.wire_now)))
    }

    fn arrive(&mut self, frame: &[u8], when_full: WhenFull) -> bool {
        // The chip may have been stopped since the source was asked.
        let is_taken = self.hears_the_wire()
            && arrive(&mut self.model, &mut self.function.core, frame, when_full);
        if !is_taken {
            self.function.ingress.waiting.push(frame);
        }
        is_taken
    }

    fn write_back_now(&mut self) {
        self.end_transit(Duration::MAX);
        if self.does_dma() {
            self.model.write_back_now(&mut self.function.core);
        }
    }

    fn advance(&mut self) {
        if !self.function.has_vanished() {
            self.model.advance(&mut self.function.core);
        }
    }

    fn skip(&mut self, delay: Duration) {
        self.scan();
        self.function.core.now += delay;
        self.transmit(BACKLOG_IN_DELAY);
        self.advance();
    }

    fn next_deadline(&self) -> Option<Duration> {
        let Function { core, ingress, .. } = &self.function;
        let timer = self.model.next_deadline().filter(|_| !self.function.has_vanished());
        let timer = timer.map(|at| at.saturating_sub(core.now - core.wire_now));
        let held = core.steering.as_ref().and_then(|stage| stage.next_deadline());
        timer
            .into_iter()
            .chain(held.or(core.transit.next_deadline()))
            .chain(ingress.next_deadline())
            .min()
    }

    fn transmit_now(&mut self) -> usize {
        let frames = self.transmit(BACKLOG);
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
