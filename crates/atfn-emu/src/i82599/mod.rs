//! The software 82599.

mod counters;
mod eeprom;
mod filter;
mod flow_director;
mod interrupts;
mod link;
mod queues;
mod regs;
mod rx;
mod sfp;
mod tx;

use std::mem::take;
use std::time::Duration;

use self::counters::Counters;
use self::eeprom::Eeprom;
use self::filter::{Filter, MRQC_MODE, MRQC_MODE_RSS};
use self::flow_director::{FlowDirector, NEARLY_FULL};
use self::interrupts::{Interrupts, LINK_CHANGE, VECTORS};
use self::link::Link;
use self::queues::{Direction, Queue, Queues, bits};
use self::regs::*;
use self::rx::RxQueue;
use self::tx::TxQueue;
use crate::core::Core;
use crate::frame::Frame;
use crate::model::Model;
use crate::ring::Ring;
use crate::route::Route;
use crate::{DropCause, Fault, Quirk, Rule, pci};

/// From the start of a reset until its bit clears, and until the EEPROM is read and DMA is ready.
const RESET_TIME: Duration = Duration::from_micros(3);
const LOAD_TIME: Duration = Duration::from_millis(2);

/// The pins, the semaphores and the link, which a reset through CTRL leaves alone.
const KEPT_OVER_RESET: [u32; 8] = [ESDP, I2CCTL, EEC, SWSM, SW_FW_SYNC, AUTOC, AUTOC2, LINKS];

pub(crate) struct I82599 {
    eeprom: Eeprom,
    link: Link,
    mac: Mac,
}

/// All that a reset through CTRL ends.
struct Mac {
    rx: Queues<RxQueue>,
    tx: Queues<TxQueue>,
    filter: Filter,
    flow_director: FlowDirector,
    interrupts: Interrupts,
    counters: Counters,
    /// The queues that have received since interrupts were last looked at.
    received: u128,
    /// A full queue without SRRCTL.DROP_EN, whose frame holds up all those behind it.
    blocking: Option<u16>,
    /// When a transmit queue's held-back descriptors are written.
    write_back_at: Option<Duration>,
    reset_ends_at: Option<Duration>,
    loaded_at: Option<Duration>,
}

impl Mac {
    fn new(core: &mut Core) -> Self {
        core.loopback = false;
        core.steering.iter_mut().for_each(|stage| stage.reset(&mut core.stats));
        let defaults = [
            (STATUS, STATUS_MASTER_ENABLED | u32::from(core.function & 1) << 2),
            (HLREG0, HLREG0_TX_CRC | HLREG0_STRIP_CRC | HLREG0_TX_PAD),
            (MAXFRS, 1518 << 16),
            (RXPBSIZE, 512 << 10),
            (VLNCTRL, 0x8100),
            (DMATXCTL, 0x8100 << 16),
            (SECTXCTRL, SEC_OFFLOAD_OFF),
            (SECRXCTRL, SEC_OFFLOAD_OFF),
            (SECTXSTAT, SEC_NO_IPSEC),
            (SECRXSTAT, SEC_NO_IPSEC),
            (FWSM, FWSM_VALID),
        ];
        for (offset, value) in defaults {
            core.regs.set(offset, value);
        }
        for queue in 0..QUEUES {
            core.regs.set(rx_block(queue) + SRRCTL, 0x402); // legacy descriptors, 2 KiB
            core.regs.set(rx_block(queue) + DCA_RXCTRL, 0xB200);
        }
        copy_to_aliases(core);
        Self {
            rx: Queues::new(),
            tx: Queues::new(),
            filter: Filter::default(),
            flow_director: FlowDirector::default(),
            interrupts: Interrupts::new(),
            counters: Counters::default(),
            received: 0,
            blocking: None,
            write_back_at: None,
            reset_ends_at: None,
            loaded_at: None,
        }
    }
}

fn copy_to_aliases(core: &mut Core) {
    for (old, own) in aliases() {
        core.regs.set(old, core.regs.get(own));
    }
}

/// The end of a reset: the chip has its address, and can do DMA.
fn load(core: &mut Core) {
    let [a, b, c, d, e, f] = core.mac_address;
    core.regs.set(RAL, u32::from_le_bytes([a, b, c, d]));
    core.regs.set(RAL + 4, u32::from_le_bytes([e, f, 0, 0]) | RAH_VALID);
    copy_to_aliases(core);
    core.regs.switch(EEC, EEC_AUTO_READ_DONE, true);
    core.regs.switch(RDRXCTL, RDRXCTL_DMA_READY, true);
}

fn is_master(core: &Core) -> bool {
    core.regs.get(STATUS) & STATUS_MASTER_ENABLED != 0
}

/// Checks the conditions for setting RXCTRL.RXEN.
fn check_receiver_start(core: &mut Core) {
    if !core.mapped && core.regs.get(SECRXSTAT) & SEC_READY == 0 {
        core.violate(
            Rule::Sequence,
            format_args!("RXCTRL.RXEN was set without SECRXCTRL.RX_DIS, which can hang Rx DMA"),
        );
    }
    let mac_strips = core.regs.get(HLREG0) & HLREG0_STRIP_CRC != 0;
    if mac_strips != (core.regs.get(RDRXCTL) & RDRXCTL_STRIP_CRC != 0) {
        core.violate(Rule::Register, format_args!("HLREG0 and RDRXCTL disagree on CRC stripping"));
    }
}

impl I82599 {
    fn write_ctrl(&mut self, core: &mut Core, value: u32) {
        let resets = value & (CTRL_RESET | CTRL_LINK_RESET);
        if resets == 0 {
            return core.regs.switch(
                STATUS,
                STATUS_MASTER_ENABLED,
                value & CTRL_MASTER_DISABLE == 0,
            );
        }
        let has_queues = self.mac.rx.running().chain(self.mac.tx.running()).next().is_some();
        if has_queues && is_master(core) && !core.mapped {
            core.violate(
                Rule::Sequence,
                format_args!("the chip was reset with queues running and no master disable"),
            );
        }
        core.regs.clear_except(KEPT_OVER_RESET);
        self.link.is_lost = false;
        core.regs.set(CTRL, resets);
        core.regs.switch(EEC, EEC_AUTO_READ_DONE, false);
        core.faults.on_reset();
        if resets & CTRL_LINK_RESET != 0 {
            self.link.reset(core);
        }
        self.mac = Mac {
            reset_ends_at: Some(core.now + RESET_TIME),
            loaded_at: Some(core.now + LOAD_TIME),
            ..Mac::new(core)
        };
    }

    fn advance_reset(&mut self, core: &mut Core) {
        if core.faults.has(Fault::EndlessReset) {
            // With no deadline, so that nobody spins on it.
            self.mac.reset_ends_at = None;
            self.mac.loaded_at = Some(core.now + LOAD_TIME);
        } else if self.mac.reset_ends_at.is_none_or(|at| at <= core.now) {
            self.mac.reset_ends_at = None;
            core.regs.switch(CTRL, CTRL_RESET | CTRL_LINK_RESET, false);
            if self.mac.loaded_at.take_if(|at| *at <= core.now).is_some() {
                load(core);
            }
        }
    }

    fn strand_waiting_frames(&mut self, core: &mut Core) {
        for number in self.mac.tx.running() {
            let tail = core.regs.doorbell(tx_block(number) + TAIL);
            if self.mac.tx.get(number).is_some_and(|queue| queue.ring().head != tail) {
                self.mac.tx.halt(core, number);
            }
        }
    }

    /// Writes back what a transmit queue holds back once its vector's timer has run out, and
    /// raises the queue's cause.
    #[inline]
    fn finish_transmit(&mut self, core: &mut Core, number: u16) -> Option<()> {
        let Mac { tx, interrupts, write_back_at, .. } = &mut self.mac;
        let queue = tx.get(number)?;
        if queue.holds_back() {
            match interrupts.tx_timer(core, number) {
                Some(at) if at <= core.now => queue.write_back(core)?,
                at => *write_back_at = write_back_at.iter().copied().chain(at).min(),
            }
        }
        if take(&mut queue.wrote_back) {
            interrupts.raise_queue(core, Direction::Tx, number);
        }
        Some(())
    }
}

impl Model for I82599 {
    const PCI: pci::Identity =
        pci::Identity { device_id: 0x10FB, bar_len: 0x8_0000, msix_bar: 4, vectors: VECTORS };

    fn new(core: &mut Core) -> Self {
        let chip = Self { eeprom: Eeprom::new(core), link: Link::new(core), mac: Mac::new(core) };
        load(core);
        chip
    }

    fn leave_used(&mut self, core: &mut Core) {
        self.link.leave_used(core);
    }

    fn reset(&mut self, core: &mut Core) {
        core.regs.clear();
        *self = Self::new(core);
    }

    fn watched() -> Vec<u32> {
        let mut watched = vec![EEC, EERD, I2CCTL, MSCA, AUTOC, HLREG0, SECRXCTRL, SECTXCTRL];
        watched.extend(aliases().flat_map(|(old, own)| [old, own]));
        watched.extend(
            (0..QUEUES)
                .flat_map(|queue| [rx_block(queue), tx_block(queue)].map(|block| block + CONTROL)),
        );
        watched.extend([RXCTRL, FDIRCTRL, FDIRCMD, CTRL]);
        watched
    }

    fn forget_memory(&mut self, core: &mut Core) {
        self.mac.rx.disable_all(core);
        self.mac.tx.disable_all(core);
    }

    fn read(&mut self, core: &mut Core, offset: u32) -> u32 {
        if offset == LINKS {
            self.link.pick_up_crosstalk(core);
        }
        let stored = core.regs.get(offset);
        if offset == SWSM {
            // Reading is what takes this semaphore.
            core.regs.set(SWSM, stored | SWSM_SMBI);
        }
        let Mac { rx, tx, interrupts, counters, flow_director, .. } = &mut self.mac;
        (rx.read(offset).or_else(|| tx.read(offset)))
            .or_else(|| interrupts.read(core, offset))
            .or_else(|| counters.read(offset))
            .or_else(|| flow_director.read(offset))
            .unwrap_or(stored)
    }

    fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        let alias = aliases().find(|&(old, own)| offset == old || offset == own);
        if let Some((old, own)) = alias {
            core.regs.set(old, value);
            core.regs.set(own, value);
        }
        match alias.map_or(offset, |(_, own)| own) {
            CTRL => self.write_ctrl(core, value),
            STATUS | LINKS | SECRXSTAT | SECTXSTAT => core.regs.set(offset, old),
            EEC => self.eeprom.write_eec(core, old, value),
            EERD => self.eeprom.write_eerd(core, value),
            SW_FW_SYNC if core.regs.get(SWSM) & SWSM_SWESMBI == 0 => core.violate(
                Rule::Sequence,
                format_args!("SW_FW_SYNC was written without the semaphore in SWSM"),
            ),
            AUTOC | ESDP | I2CCTL | CORECTL | MSCA => self.link.write(core, offset, old, value),
            MAXFRS if value >> 16 < 1518 => core.violate(
                Rule::Register,
                format_args!("MAXFRS allows {} bytes, and no driver goes under 1518", value >> 16),
            ),
            HLREG0 => core.loopback = value & HLREG0_LOOPBACK != 0,
            RDRXCTL => core.regs.switch(RDRXCTL, RDRXCTL_DMA_READY, old & RDRXCTL_DMA_READY != 0),
            RXCTRL if value & !old & RXCTRL_ENABLE != 0 => check_receiver_start(core),
            SECRXCTRL | SECTXCTRL => {
                core.regs.switch(offset + 4, SEC_READY, value & SEC_PATH_HALTED != 0);
            }
            MRQC if value & MRQC_MODE > MRQC_MODE_RSS => core.violate(
                Rule::Register,
                format_args!("MRQC is {value:#x}; traffic classes and pools are not modelled"),
            ),
            FDIRCTRL => self.mac.flow_director.write_control(core, value),
            FDIRCMD => {
                if self.mac.flow_director.write_command(core, value) {
                    self.mac.interrupts.raise_other(NEARLY_FULL);
                }
            }
            EICR..=EIAM_EX => self.mac.interrupts.write(core, offset, value),
            own if (RSSRK..RSSRK + 4 * RSSRK_WORDS).contains(&own) => self.mac.filter.forget_key(),
            _ => {
                self.mac.rx.write(core, offset, old, value);
                self.mac.tx.write(core, offset, old, value);
            }
        }
    }

    fn advance(&mut self, core: &mut Core) {
        if self.mac.loaded_at.is_some() {
            self.advance_reset(core);
        }
        let Mac { rx, tx, interrupts, received, .. } = &mut self.mac;
        if self.link.advance(core) {
            interrupts.raise_other(LINK_CHANGE);
        }
        rx.advance(core);
        tx.advance(core);
        for number in rx.running() {
            if let Some(queue) = rx.get(number) {
                queue.follow_tail(core);
            }
        }
        for number in bits(take(received)) {
            interrupts.raise_queue(core, Direction::Rx, number);
        }
        interrupts.advance(core);
    }

    fn next_deadline(&self) -> Option<Duration> {
        let Mac { rx, tx, interrupts, write_back_at, reset_ends_at, loaded_at, .. } = &self.mac;
        let parts = [rx.next_deadline(), tx.next_deadline(), interrupts.next_deadline()];
        let own = [self.link.next_deadline(), *write_back_at, *reset_ends_at, *loaded_at];
        parts.into_iter().chain(own).flatten().min()
    }

    #[inline]
    fn is_receiving(&self, core: &Core) -> bool {
        (self.link.up && is_master(core))
            && core.regs.get(RXCTRL) & RXCTRL_ENABLE != 0
            && core.regs.get(SECRXCTRL) & SEC_PATH_HALTED == 0
    }

    #[inline(always)]
    fn classify(&mut self, core: &mut Core, frame: &Frame<'_>) -> Result<Route, DropCause> {
        let by_rss = self.mac.filter.classify(core, frame)?;
        Ok(self.mac.flow_director.steer(core, frame, by_rss))
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Route,
    ) -> Result<(), DropCause> {
        let Mac { rx, blocking, received, .. } = &mut self.mac;
        if let Some(full) = *blocking {
            if rx.get(full).is_some_and(|queue| !queue.has_descriptors(core, 1)) {
                return Err(DropCause::NoDescriptor);
            }
            *blocking = None;
        }
        let queue = rx.get(route.queue).ok_or(DropCause::QueueDisabled)?;
        let outcome = queue.deliver(core, frame, route);
        match outcome {
            Ok(()) => *received |= 1 << route.queue,
            Err(DropCause::RxDma) => rx.halt(core, route.queue),
            Err(_) => {}
        }
        outcome
    }

    #[inline(always)]
    fn count(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Option<Route>,
        outcome: Result<(), DropCause>,
    ) {
        let Mac { rx, blocking, counters, flow_director, .. } = &mut self.mac;
        flow_director.count(route);
        let number = route.unwrap_or_default().queue;
        if outcome == Err(DropCause::NoDescriptor)
            && rx.get(number).is_some_and(|queue| !queue.drops_when_full(core))
        {
            blocking.get_or_insert(number);
        }
        counters.received(core, frame, number, outcome, blocking.is_some());
    }

    fn count_damaged(&mut self, kind: usize) {
        self.mac.counters.received_damaged(kind);
    }

    fn rx_ring(&mut self, queue: u16) -> Option<Ring> {
        (queue < QUEUES).then(|| self.mac.rx.get(queue))?.map(|queue| *queue.ring())
    }

    fn transmit(&mut self, core: &mut Core) {
        self.mac.write_back_at = None;
        if self.link.is_lost && core.quirks.has(Quirk::StrandedTransmit) {
            self.strand_waiting_frames(core);
        }
        // Without a link the chip leaves its transmit rings as they are.
        if !(self.link.up && is_master(core)) || core.regs.get(DMATXCTL) & DMATXCTL_ENABLE == 0 {
            return;
        }
        for number in self.mac.tx.running() {
            let Mac { tx, counters, .. } = &mut self.mac;
            let drained = tx.get(number).and_then(|queue| queue.drain(core, counters));
            if drained.and_then(|()| self.finish_transmit(core, number)).is_none() {
                self.mac.tx.halt(core, number);
            }
        }
    }
}
