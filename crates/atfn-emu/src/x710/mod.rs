//! The Intel X710, and its siblings XL710 and XXV710, as one PCI function of a four-port card.
//!
//! It is written from the `i40e` drivers of Linux and DPDK, without a datasheet. Flow Director
//! filters, control-packet filters and bandwidth limits are accepted and have no effect.

mod admin;
mod counters;
mod filters;
mod firmware;
mod flaky;
mod hmc;
mod identity;
mod interrupts;
mod link;
mod lldp;
mod malicious;
mod nvm;
mod opcodes;
mod queues;
mod registers;
mod rx;
mod steering;
mod switch;
#[cfg(test)]
mod tests;
mod tx;

use std::time::Duration;

use self::admin::AdminQueue;
use self::counters::Counters;
use self::firmware::Firmware;
use self::hmc::Hmc;
use self::identity::{Api, CRC_LEN, Share};
use self::interrupts::{Cause, Interrupts};
use self::queues::Queues;
use self::registers::*;
use self::rx::RxQueue;
use self::tx::TxQueue;
use crate::core::Core;
use crate::frame::Frame;
use crate::model::Model;
use crate::route::Route;
use crate::{AdminCommand, DropCause, Fault, Quirk, Rule, pci};

const PFSWR: u32 = 1;
const PXE_MODE: u32 = 1;
const SET_QDIS: u32 = 1 << 30;
const CLEAR_QDIS: u32 = 1 << 31;
const RESET_TIME: Duration = Duration::from_micros(500);
const CARD_RESET_TIME: Duration = Duration::from_millis(5);
// GLGEN_RSTAT.
const DEVICE_IN_RESET: u32 = 2;
const GLOBAL_RESET: u32 = 2 << 2;

pub(crate) struct X710 {
    firmware: Firmware,
    admin: AdminQueue,
    hmc: Hmc,
    rx: Queues<RxQueue>,
    tx: Queues<TxQueue>,
    /// The Tx queues whose flag in `GLLAN_TXPRE_QDIS` is set.
    pre_disabled: u128,
    interrupts: Interrupts,
    counters: Counters,
    resets_until: Option<Duration>,
}

impl X710 {
    /// A software reset. What DPDK's register list marks as reset only with the core stays.
    fn reset_function(&mut self, core: &mut Core) {
        self.forget_memory(core);
        core.faults.on_reset();
        self.firmware.reset_function(core);
        let time = core.quirks.time(Quirk::SlowReset, 10..=150).unwrap_or(RESET_TIME);
        self.resets_until = Some(core.now + time);
    }

    /// Stages [`Fault::CardReset`]: an interrupt, and then everything is as at power-on.
    fn reset_card(&mut self, core: &mut Core) {
        interrupts::signal(core, interrupts::GRST);
        self.interrupts.advance(core, |_, _| {});
        let causes = core.regs.get(PFINT_ICR0);
        core.regs.clear();
        core.faults.on_reset();
        core.loopback = false;
        *self = Self { resets_until: Some(core.now + CARD_RESET_TIME), ..Self::new(core) };
        core.regs.set(PFINT_ICR0, causes);
        core.regs.set(GLGEN_RSTAT, GLOBAL_RESET | DEVICE_IN_RESET);
    }

    #[inline]
    fn follow_resets(&mut self, core: &mut Core) {
        if core.faults.has(Fault::CardReset) {
            self.reset_card(core);
        }
        if self.resets_until.is_some_and(|until| until <= core.now) {
            // An endless reset is looked at again and again, until its fault is cleared.
            self.resets_until = core.faults.has(Fault::EndlessReset).then(|| core.now + RESET_TIME);
            if self.resets_until.is_none() {
                core.regs.set(PFGEN_CTRL, 0);
                core.regs.switch(GLGEN_RSTAT, DEVICE_IN_RESET, false);
            }
        }
    }

    fn switch_rx_queue(&mut self, core: &mut Core, queue: u16, old: u32, value: u32) {
        if let Some(run) = self.rx.request(core, queue, old, value) {
            let next = run.then(|| RxQueue::start(core, &self.hmc, queue)).flatten();
            self.rx.switch(core, queue, next);
        }
    }

    fn switch_tx_queue(&mut self, core: &mut Core, queue: u16, old: u32, value: u32) {
        let Some(run) = self.tx.request(core, queue, old, value) else { return };
        let pre_disabled = self.pre_disabled >> queue & 1 != 0;
        if !run && !pre_disabled && !core.mapped {
            let detail = format_args!("Tx queue {queue} was stopped without GLLAN_TXPRE_QDIS");
            core.violate(Rule::Sequence, detail);
        }
        let switch = &self.firmware.switch;
        let next = run.then(|| TxQueue::start(core, &self.hmc, switch, queue, pre_disabled));
        self.tx.switch(core, queue, next.flatten());
    }

    /// Answers a write to `GLLAN_TXPRE_QDIS`, which numbers the queues of the whole card.
    fn pre_disable(&mut self, core: &mut Core, block: u16, value: u32) {
        core.regs.set(GLLAN_TXPRE_QDIS.at(block), value & !(SET_QDIS | CLEAR_QDIS));
        let absolute = 128 * block + (value % 128) as u16;
        let queue = absolute.wrapping_sub(Share(core.function).first_queue());
        match value & (SET_QDIS | CLEAR_QDIS) {
            0 => {}
            _ if queue >= QUEUES => {
                let detail = format_args!("the card's Tx queue {absolute} is another function's");
                core.violate(Rule::Sibling, detail);
            }
            CLEAR_QDIS => self.pre_disabled &= !(1 << queue),
            _ => self.pre_disabled |= 1 << queue,
        }
    }

    fn write_array(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        if let Some(vector) = interrupts::vector_of(offset) {
            self.interrupts.control(core, vector, old, value);
        } else if let Some(queue) = QRX_TAIL.index_of(offset) {
            self.rx.get_mut(queue).into_iter().for_each(|queue| queue.follow_tail(core));
        } else if let Some(queue) = QTX_TAIL.index_of(offset) {
            if self.tx.get(queue).is_none() {
                refuse_early_tail(core, queue);
            }
        } else if let Some(queue) = QRX_ENA.index_of(offset) {
            self.switch_rx_queue(core, queue, old, value);
        } else if let Some(queue) = QTX_ENA.index_of(offset) {
            self.switch_tx_queue(core, queue, old, value);
        } else if let Some(block) = GLLAN_TXPRE_QDIS.index_of(offset) {
            self.pre_disable(core, block, value);
        } else if PFQF_HKEY.index_of(offset).is_some() {
            self.firmware.steering.key_changed();
        } else if offset == PF_AQT.at(admin::COMMANDS) {
            self.admin.notice(core);
        } else if is_receive_control(offset)
            && Api::of(core) >= Api::RECEIVE_CONTROL
            && !self.firmware.has_refused_register
        {
            let detail = format_args!("register {offset:#x} is to be written by command 0x0207");
            core.violate(Rule::Register, detail);
        } else if Share(core.function).constants().iter().any(|&(at, _)| at == offset) {
            core.regs.set(offset, old);
            core.violate(Rule::Register, format_args!("register {offset:#x} is read-only"));
        }
    }
}

fn refuse_early_tail(core: &mut Core, queue: u16) {
    if core.regs.get(QTX_TAIL.at(queue)) != 0 {
        let detail = format_args!("Tx queue {queue}: the tail moved while QENA_STAT was clear");
        core.violate(Rule::EarlyTail, detail);
    }
}

/// Reports a write that is not this function's to make, and says whether it takes effect.
fn permits_write(core: &mut Core, offset: u32, value: u32) -> bool {
    match check_write(core.function, offset, value) {
        Ok(()) => return true,
        // DPDK, whose registers are mapped, takes the whole card for its own.
        Err(Trespass::CardWide { .. }) if core.mapped => return true,
        Err(Trespass::CardWide { name }) => {
            let detail = format_args!("{name} at {offset:#x} is shared by all ports of the card");
            core.violate(Rule::Sibling, detail);
        }
        Err(Trespass::Sibling { name, index }) => {
            core.violate(Rule::Sibling, format_args!("{name}[{index}] is another function's"));
        }
        Err(Trespass::Reserved { name, bits }) => {
            let detail = format_args!("{name} at {offset:#x} has no bits {bits:#x}");
            core.violate(Rule::Register, detail);
        }
    }
    false
}

impl Model for X710 {
    const PCI: pci::Identity =
        pci::Identity { device_id: 0x1572, bar_len: 8 << 20, msix_bar: 3, vectors: VECTORS };

    fn new(core: &mut Core) -> Self {
        // A sound NVM loads Flow Director's key; Linux writes one if it finds none.
        let power_on = [
            (GLLAN_RCTL_0, PXE_MODE),
            (GLNVM_SRCTL, nvm::SRCTL_DONE),
            (GLQF_HKEY, 710),
            (PRT_L2TAGSEN, firmware::S_TAG),
        ];
        for (offset, value) in Share(core.function).constants().into_iter().chain(power_on) {
            core.regs.set(offset, value);
        }
        let mut chip = Self {
            firmware: Firmware::new(core),
            admin: AdminQueue::default(),
            hmc: Hmc::default(),
            rx: Queues::new("Rx", QRX_ENA),
            tx: Queues::new("Tx", QTX_ENA),
            pre_disabled: u128::MAX,
            interrupts: Interrupts::default(),
            counters: Counters::default(),
            resets_until: None,
        };
        chip.advance(core);
        chip
    }

    fn leave_used(&mut self, core: &mut Core) {
        self.firmware.link.leave_used(core);
        (self.firmware.double_vlan, self.firmware.has_second_class) = (true, true);
        core.regs.set(PRTQF_CTL_0, steering::SYMMETRIC);
    }

    /// What belongs to the port outlives this reset too, so the next driver finds it.
    fn reset(&mut self, core: &mut Core) {
        let kept = [PRTQF_CTL_0, PRT_L2TAGSEN].map(|offset| (offset, core.regs.get(offset)));
        core.regs.clear();
        let mut firmware = std::mem::replace(self, Self::new(core)).firmware;
        firmware.reset_function(core);
        firmware.steering.key_changed();
        firmware.link.publish(core);
        self.firmware = firmware;
        kept.into_iter().for_each(|(offset, value)| core.regs.set(offset, value));
    }

    fn watched() -> Vec<u32> {
        let events = [GL_MDET_TX, PF_MDET_TX, GL_MDET_RX, PF_MDET_RX];
        let singles = [PFGEN_CTRL, GLNVM_SRCTL, GLLAN_RCTL_0, PFHMC_SDCMD, PFINT_DYN_CTL0];
        let arrays = [
            PF_AQT.first(1),
            PFQF_HKEY.first(PFQF_HKEY.len),
            PFINT_DYN_CTLN.first(VECTORS - 1),
            GLLAN_TXPRE_QDIS.first(GLLAN_TXPRE_QDIS.len),
            QRX_ENA.first(QUEUES),
            QTX_ENA.first(QUEUES),
        ];
        singles.into_iter().chain(events).chain(arrays.into_iter().flatten()).collect()
    }

    fn forget_memory(&mut self, core: &mut Core) {
        let admin = [PF_AQBAL, PF_AQBAH, PF_AQLEN, PF_AQH, PF_AQT].map(|array| array.first(2));
        let queues = [QRX_ENA, QTX_ENA, QTX_TAIL].map(|array| array.first(QUEUES));
        let [first, second, third] = PFINT_ITRN;
        let vectors = [first, second, third, PFINT_DYN_CTLN, PFINT_LNKLSTN]
            .map(|array| array.first(VECTORS - 1));
        let arrays = admin.into_iter().chain(queues).chain(vectors).flatten();
        let others = PFINT_ITR0.first(3).chain([PFINT_DYN_CTL0, PFINT_LNKLST0]);
        arrays.chain(others).for_each(|offset| core.regs.set(offset, 0));
        self.hmc = Hmc::default();
        self.rx = Queues::new("Rx", QRX_ENA);
        self.tx = Queues::new("Tx", QTX_ENA);
        self.interrupts = Interrupts::default();
    }

    fn read(&mut self, core: &mut Core, offset: u32) -> u32 {
        let value = core.regs.get(offset);
        if offset == PFINT_ICR0 {
            core.regs.set(offset, 0);
        }
        value
    }

    fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        if !permits_write(core, offset, value) {
            return core.regs.set(offset, old);
        }
        // The driver cannot have known of a card reset, so its writes are merely lost.
        if core.regs.get(GLGEN_RSTAT) & DEVICE_IN_RESET != 0 && offset != GLGEN_RSTAT {
            return core.regs.set(offset, old);
        }
        if self.resets_until.is_some() && offset != PFGEN_CTRL && !core.mapped {
            let detail = format_args!("register {offset:#x} was written during a reset");
            core.violate(Rule::Sequence, detail);
            return core.regs.set(offset, old);
        }
        match offset {
            PFGEN_CTRL if value & PFSWR != 0 => self.reset_function(core),
            PFGEN_CTRL => core.regs.set(offset, old),
            GLNVM_SRCTL => nvm::control(core, value),
            PFHMC_SDCMD => self.hmc.command(core, value),
            GLLAN_RCTL_0 => core.regs.set(offset, old & !value),
            GL_MDET_TX | PF_MDET_TX | GL_MDET_RX | PF_MDET_RX => {
                malicious::clear(core, offset, old, value);
            }
            _ => self.write_array(core, offset, old, value),
        }
    }

    fn posted_command(core: &mut Core, offset: u32, value: u32) -> Option<AdminCommand> {
        let is_tail = offset == PF_AQT.at(admin::COMMANDS);
        let command = is_tail.then(|| admin::posted(core, value))??;
        Some(AdminCommand { opcode: command.opcode, parameters: command.parameters })
    }

    fn advance(&mut self, core: &mut Core) {
        self.follow_resets(core);
        let in_use = self.rx.any_running();
        self.admin.advance(core, |core, command| self.firmware.take(core, command, in_use));
        self.firmware.link.advance(core);
        let link_up = self.firmware.link.carries(core);
        if let Some(sent) = self.firmware.lldp.advance(core, link_up) {
            self.counters.count_firmware_frame(sent);
        }
        self.counters.publish(core, self.firmware.switch.main.statistics_index());
        malicious::follow_faults(core);

        // A kernel stops the device of a driver that died by ending its bus mastering.
        let does_dma = core.dma.is_bus_master();
        self.rx.advance(core, |core, stopped, _| {
            stopped.filter(|_| does_dma).into_iter().for_each(|mut queue| queue.write_back(core));
        });
        self.tx.advance(core, |core, _, started| {
            started.into_iter().for_each(|queue| refuse_early_tail(core, queue.number));
        });
        self.rx.for_each(|queue| queue.follow_tail(core));
        self.interrupts.advance(core, |core, cause| match cause {
            _ if !does_dma => {}
            Cause::Rx(queue) => self.rx.get_mut(queue).into_iter().for_each(|q| q.write_back(core)),
            Cause::Tx(queue) => self.tx.get(queue).into_iter().for_each(|q| q.write_back(core)),
        });
    }

    fn next_deadline(&self) -> Option<Duration> {
        let deadlines = [
            self.resets_until,
            self.admin.next_deadline(),
            self.firmware.link.next_deadline(),
            self.rx.next_deadline(),
            self.tx.next_deadline(),
            self.interrupts.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    fn is_receiving(&self, core: &Core) -> bool {
        self.firmware.link.carries(core) && self.rx.any_running()
    }

    #[inline]
    fn classify(&mut self, core: &mut Core, frame: &Frame<'_>) -> Result<Route, DropCause> {
        let firmware = &mut self.firmware;
        if frame.bytes.len() + CRC_LEN > firmware.link.max_frame
            && !core.faults.has(Fault::NoFrameLimit)
        {
            return Err(DropCause::Oversize);
        }
        if firmware.withholds(core, frame) || !firmware.switch.main.filters.accept(frame) {
            return Err(DropCause::Filtered);
        }
        let (hash, entry) = firmware.steering.look_up(core, frame).unzip();
        let queue = firmware.switch.main.queue(entry.unwrap_or(0), firmware.class_of(frame));
        Ok(Route { queue, hash, directed: false })
    }

    #[inline]
    fn deliver(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Route,
    ) -> Result<(), DropCause> {
        let queue = self.rx.get_mut(route.queue).ok_or(DropCause::QueueDisabled)?;
        let hash = route.hash.map(|(hash, _)| hash);
        let strips_tags = self.firmware.switch.main.strips_tags(self.firmware.double_vlan);
        queue.deliver(core, frame, hash, strips_tags)?;
        self.interrupts.note(core, Cause::Rx(route.queue));
        Ok(())
    }

    #[inline]
    fn count(
        &mut self,
        _core: &mut Core,
        frame: &Frame<'_>,
        route: Option<Route>,
        outcome: Result<(), DropCause>,
    ) {
        self.counters.count_arrival(frame, route.is_some(), outcome);
    }

    fn count_damaged(&mut self, kind: usize) {
        self.counters.count_damaged(kind);
    }

    fn write_back_now(&mut self, core: &mut Core) {
        self.rx.for_each(|queue| queue.write_back(core));
    }

    fn transmit(&mut self, core: &mut Core) {
        let link_up = self.firmware.link.carries(core);
        self.tx.for_each(|queue| {
            if queue.transmit(core, &mut self.counters, link_up) {
                self.interrupts.note(core, Cause::Tx(queue.number));
            }
        });
    }
}
