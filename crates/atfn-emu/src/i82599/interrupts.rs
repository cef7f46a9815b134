//! Interrupt causes, masks and moderation, in MSI-X mode.

use std::time::Duration;

use super::queues::{Direction, bits};
use super::regs::*;
use crate::core::Core;
use crate::interrupts::Throttle;

pub const VECTORS: u16 = 64;
pub const LINK_CHANGE: u32 = 1 << 20;
/// The causes in EICR that are not queues' vectors.
const OTHER: u32 = 0x7FFF_0000;

/// A set of causes.
#[derive(Default)]
struct Causes {
    raised: u64,
    enabled: u64,
    /// Raised or enabled since their last message.
    unsent: u64,
}

impl Causes {
    fn raise(&mut self, bits: u64) {
        self.unsent |= bits & !self.raised;
        self.raised |= bits;
    }

    fn enable(&mut self, bits: u64) {
        self.unsent |= bits & !self.enabled;
        self.enabled |= bits;
    }

    fn due(&self) -> u64 {
        self.raised & self.enabled & self.unsent
    }
}

pub struct Interrupts {
    /// One bit for each vector.
    queues: Causes,
    /// The bits of [`OTHER`], which share one vector.
    other: Causes,
    throttles: [Throttle; VECTORS as usize],
    next: Option<Duration>,
}

/// The vector in a byte of IVAR or IVAR_MISC.
fn allocated(entry: u32) -> Option<u32> {
    (entry & 0x80 != 0).then_some(entry & 0x3F)
}

fn vector_of(core: &Core, direction: Direction, queue: u16) -> Option<u32> {
    let shift = 16 * (queue % 2) + if direction == Direction::Tx { 8 } else { 0 };
    allocated(core.regs.get(IVAR + 4 * u32::from(queue / 2)) >> shift)
}

impl Interrupts {
    pub fn new() -> Self {
        let throttles = [Throttle::default(); VECTORS as usize];
        Self { queues: Causes::default(), other: Causes::default(), throttles, next: None }
    }

    /// Notes that a queue has written descriptors back.
    #[inline]
    pub fn raise_queue(&mut self, core: &Core, direction: Direction, queue: u16) {
        if let Some(vector) = vector_of(core, direction, queue) {
            self.queues.raise(1 << vector);
        }
    }

    pub fn raise_other(&mut self, cause: u32) {
        self.other.raise(cause.into());
    }

    /// When the timer of a transmit queue's vector runs out, if it has a vector.
    pub fn tx_timer(&self, core: &Core, queue: u16) -> Option<Duration> {
        Some(self.throttles[vector_of(core, Direction::Tx, queue)? as usize].deadline())
    }

    pub fn read(&mut self, core: &Core, offset: u32) -> Option<u32> {
        let both = |queues: u64, other: u64| queues as u32 & 0xFFFF | other as u32;
        let half = |bits: u64| (bits >> (8 * (offset & 4))) as u32;
        let raised = both(self.queues.raised, self.other.raised);
        Some(match offset {
            EICR => {
                self.other.raised = 0;
                if core.regs.get(GPIE) & GPIE_READ_CLEARS_OTHER_ONLY == 0 {
                    self.queues.raised &= !0xFFFF;
                }
                raised
            }
            EICS => raised,
            EIMS => both(self.queues.enabled, self.other.enabled),
            _ if offset & !4 == EICS_EX => half(self.queues.raised),
            _ if offset & !4 == EIMS_EX => half(self.queues.enabled),
            _ => return None,
        })
    }

    pub fn write(&mut self, core: &mut Core, offset: u32, value: u32) {
        let (register, queues, other) = match offset & !4 {
            register @ (EICS_EX | EIMS_EX | EIMC_EX) => {
                (register, u64::from(value) << (8 * (offset & 4)), 0)
            }
            _ => (offset, u64::from(value & 0xFFFF), u64::from(value & OTHER)),
        };
        if offset == EIAM {
            core.regs.update(EIAM_EX, |mask| mask & !0xFFFF | value & 0xFFFF);
        }
        for (causes, bits) in [(&mut self.queues, queues), (&mut self.other, other)] {
            match register {
                EICR => causes.raised &= !bits,
                EICS | EICS_EX => causes.raise(bits),
                EIMS | EIMS_EX => causes.enable(bits),
                EIMC | EIMC_EX => causes.enabled &= !bits,
                _ => {}
            }
        }
    }

    #[inline]
    pub fn advance(&mut self, core: &mut Core) {
        self.next = None;
        if self.queues.due() | self.other.due() == 0 || core.regs.get(GPIE) & GPIE_MSIX == 0 {
            return;
        }
        let auto_mask = core.regs.get(GPIE) & GPIE_AUTO_MASK != 0;
        for vector in bits(self.queues.due().into()) {
            if self.send(core, vector.into()) {
                // Only the first 16 causes can be kept from clearing themselves.
                let bit = 1 << vector;
                self.queues.unsent &= !bit;
                self.queues.raised &= !(bit & (u64::from(core.regs.get(EIAC)) | !0xFFFF));
                if auto_mask {
                    self.queues.enabled &= !(bit & core.regs.get_pair(EIAM_EX));
                }
            }
        }
        let due = self.other.due();
        if due != 0
            && let Some(vector) = allocated(core.regs.get(IVAR_MISC) >> 8)
            && self.send(core, vector)
        {
            self.other.unsent &= !due;
            self.other.raised &= !(due & u64::from(core.regs.get(EIAC)));
            if auto_mask {
                self.other.enabled &= !(due & u64::from(core.regs.get(EIAM)));
            }
        }
    }

    /// Sends a vector's message, unless its last one was too recent.
    fn send(&mut self, core: &mut Core, vector: u32) -> bool {
        let throttle = &mut self.throttles[vector as usize];
        if !throttle.ready(core.now) {
            self.next = self.next.into_iter().chain([throttle.deadline()]).min();
            return false;
        }
        let interval = Duration::from_nanos(2048) * (core.regs.get(eitr(vector)) >> 3 & 0x1FF);
        throttle.fired(core.now, interval.max(core.least_interrupt_interval));
        core.raise(vector as u16);
        true
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.next
    }
}
