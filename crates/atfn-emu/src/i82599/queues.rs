//! Starting and stopping queues, which works the same way in both directions.

use std::time::Duration;

use super::regs::*;
use crate::Rule;
use crate::core::Core;
use crate::ring::Ring;

/// How long the enable bit takes to follow a write.
const SWITCH_TIME: Duration = Duration::from_micros(50);
const DESCRIPTOR_BYTES: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Rx,
    Tx,
}

impl Direction {
    fn label(self) -> &'static str {
        match self {
            Self::Rx => "Rx",
            Self::Tx => "Tx",
        }
    }

    #[inline]
    fn block(self, queue: u16) -> u32 {
        match self {
            Self::Rx => rx_block(queue),
            Self::Tx => tx_block(queue),
        }
    }

    /// The queue whose block holds `offset`, and the offset within it.
    fn decode(self, offset: u32) -> Option<(u16, u32)> {
        let queue = match (self, offset) {
            (Self::Rx, 0x01000..0x02000) => (offset - 0x01000) / 0x40,
            (Self::Rx, 0x0D000..0x0E000) => (offset - 0x0C000) / 0x40,
            (Self::Tx, 0x06000..0x08000) => (offset - 0x06000) / 0x40,
            _ => return None,
        };
        Some((queue as u16, offset % 0x40))
    }
}

/// The positions of the set bits.
#[inline]
pub fn bits(mut set: u128) -> impl Iterator<Item = u16> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as u16);
        set &= set.wrapping_sub(1);
        bit
    })
}

/// A running queue of one direction.
pub trait Queue: Sized {
    const DIRECTION: Direction;

    /// Takes over the queue's settings, unless they are a violation.
    fn start(core: &mut Core, number: u16, ring: Ring) -> Option<Self>;
    fn ring(&mut self) -> &mut Ring;
}

/// An enable bit that has yet to follow a write.
struct Switch {
    queue: u16,
    on: bool,
    at: Duration,
}

pub struct Queues<Q> {
    queues: Vec<Option<Q>>,
    running: u128,
    /// In order of time.
    switches: Vec<Switch>,
}

impl<Q: Queue> Queues<Q> {
    pub fn new() -> Self {
        Self { queues: (0..QUEUES).map(|_| None).collect(), running: 0, switches: Vec::new() }
    }

    #[inline]
    pub fn get(&mut self, queue: u16) -> Option<&mut Q> {
        self.queues[usize::from(queue)].as_mut()
    }

    #[inline]
    pub fn running(&self) -> impl Iterator<Item = u16> + use<Q> {
        bits(self.running)
    }

    /// Ends a queue's DMA. After a violation its enable bit stays set, as in a hung chip.
    pub fn halt(&mut self, core: &mut Core, queue: u16) {
        self.running &= !(1 << queue);
        if let Some(mut stopped) = self.queues[usize::from(queue)].take() {
            core.regs.set(Q::DIRECTION.block(queue) + HEAD, stopped.ring().head);
        }
    }

    pub fn disable_all(&mut self, core: &mut Core) {
        self.switches.clear();
        for queue in 0..QUEUES {
            self.halt(core, queue);
            core.regs.switch(Q::DIRECTION.block(queue) + CONTROL, CONTROL_ENABLE, false);
        }
    }

    /// A running queue's head. It is kept out of the image, where it would share a cache line
    /// with the doorbell.
    pub fn read(&mut self, offset: u32) -> Option<u32> {
        let (queue, _) = Q::DIRECTION.decode(offset).filter(|&(_, register)| register == HEAD)?;
        Some(self.get(queue)?.ring().head)
    }

    pub fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        let Some((queue, register)) = Q::DIRECTION.decode(offset) else { return };
        let label = Q::DIRECTION.label();
        let changed_under_dma = match (register, self.get(queue)) {
            (CONTROL, _) => return self.control(core, queue, old, value),
            (TAIL, Some(running)) => return running.ring().follow_tail(core, value),
            (HEAD, Some(running)) => value != running.ring().head,
            (BASE_LOW | BASE_HIGH | LENGTH, Some(_)) => value != old,
            _ => false,
        };
        if changed_under_dma {
            let detail = format_args!("{label} queue {queue}: {offset:#x} changed while it runs");
            core.violate(Rule::Sequence, detail);
        }
    }

    fn control(&mut self, core: &mut Core, queue: u16, old: u32, value: u32) {
        let (block, label) = (Q::DIRECTION.block(queue), Q::DIRECTION.label());
        let (on, reads_on) = (value & CONTROL_ENABLE != 0, old & CONTROL_ENABLE != 0);
        core.regs
            .set(block + CONTROL, value & !(CONTROL_ENABLE | CONTROL_FLUSH) | old & CONTROL_ENABLE);
        let switch = self.switches.iter().position(|switch| switch.queue == queue);
        if on == switch.map_or(reads_on, |index| self.switches[index].on) {
            return;
        }
        if on && core.regs.get(RDRXCTL) & RDRXCTL_DMA_READY == 0 {
            let detail =
                format_args!("{label} queue {queue} was enabled before the reset had ended");
            core.violate(Rule::Sequence, detail);
        }
        self.halt(core, queue);
        if !on && core.mapped {
            // DPDK rewinds a queue after restarting it, in an order that a scan cannot see.
            core.regs.set(block + HEAD, 0);
            core.regs.set(block + TAIL, 0);
        }
        self.switches.retain(|switch| switch.queue != queue);
        self.switches.push(Switch { queue, on, at: core.now + SWITCH_TIME });
    }

    #[inline]
    pub fn advance(&mut self, core: &mut Core) {
        while self.switches.first().is_some_and(|switch| switch.at <= core.now) {
            let Switch { queue, on, .. } = self.switches.remove(0);
            if on && let Some(started) = Self::start(core, queue) {
                self.queues[usize::from(queue)] = Some(started);
                self.running |= 1 << queue;
            }
            core.regs.switch(Q::DIRECTION.block(queue) + CONTROL, CONTROL_ENABLE, on);
        }
    }

    fn start(core: &mut Core, queue: u16) -> Option<Q> {
        let (block, label) = (Q::DIRECTION.block(queue), Q::DIRECTION.label());
        let [bytes, head, tail] = [LENGTH, HEAD, TAIL].map(|at| core.regs.get(block + at));
        if !bytes.is_multiple_of(128) || bytes >= 1 << 20 || head >= bytes / DESCRIPTOR_BYTES {
            let detail = format_args!("{label} queue {queue} has {bytes} bytes and head {head}");
            core.violate(Rule::RingLayout, detail);
            return None;
        }
        let base = core.regs.get_pair(block + BASE_LOW);
        let mut ring =
            Ring::new(core, label, queue, base, bytes / DESCRIPTOR_BYTES, DESCRIPTOR_BYTES)?;
        (ring.head, ring.tail) = (head, head);
        if tail != head {
            core.regs.set(block + TAIL, head);
            core.violate(
                Rule::EarlyTail,
                format_args!(
                    "{label} queue {queue}: tail {tail} was written before it was enabled"
                ),
            );
        }
        Q::start(core, queue, ring)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.switches.first().map(|switch| switch.at)
    }
}
