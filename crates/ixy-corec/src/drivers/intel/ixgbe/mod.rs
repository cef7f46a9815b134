//! The control plane of the Intel 82599 (X520).
//!
//! Each step names its source: a function of Intel's `ixgbe` driver for Linux or of DPDK's, which
//! share their lower layer, or a part of TinyNF, which quotes the datasheet.

mod counters;
mod eeprom;
mod filters;
mod flow_director;
mod flow_hash;
mod interrupts;
mod link;
mod module;
mod phy;
mod queues;
mod regs;
mod reset;
mod sampler;
mod semaphore;

use std::sync::Arc;
use std::time::Duration;

use self::counters::Totals;
use self::link::{Media, Medium};
use super::chip::{Arm, Chip, ChipCounters, Setup};
use super::limits::Limits;
use super::registers::{QueueRegister, Registers};
use crate::FlowRule;
use crate::port::TxBackend;
use crate::{Device, Link, MacAddress, PortConfig, Result, Rss};

/// RSS reaches 16 queues, and one traffic class has 64 transmit queues.
const LIMITS: Limits = Limits { rx_queues: 16, tx_queues: 64, ring_size: 8192 };

/// From `ixgbe_get_media_type_82599`. The QSFP and LS boards, with their own wiring, are left out.
fn model(device_id: u16) -> Option<(&'static str, Media)> {
    Some(match device_id {
        0x10fb | 0x1507 | 0x1529 | 0x154a | 0x154d | 0x1557 => ("82599 SFP+", Media::Cage),
        0x151c => ("82599 10GBASE-T", Media::Copper),
        0x10f9 => ("82599 CX4", Media::Fixed),
        0x10f7 | 0x10f8 | 0x10fc | 0x1514 | 0x1517 | 0x152a => ("82599 backplane", Media::Fixed),
        _ => return None,
    })
}

pub(super) fn supports(device_id: u16) -> Option<&'static str> {
    model(device_id).map(|(name, _)| name)
}

pub(super) fn open(
    device: Arc<dyn Device>,
    device_id: u16,
    config: &PortConfig,
) -> Result<Box<dyn Chip>> {
    let (model, media) = model(device_id).expect("the port has asked `supports`");
    LIMITS.check(device.name(), config)?;
    Ok(Box::new(Ixgbe {
        registers: Registers::new(device, regs::STATUS),
        model,
        medium: Medium::new(media, config.loopback),
        mac_address: MacAddress::default(),
        rx_queues: config.rx_queues,
        tx_queues: config.tx_queues,
        flows: flow_director::Table::new(config.flow_director, config.rx_queues),
        totals: Totals::default(),
        running: false,
    }))
}

struct Ixgbe {
    registers: Registers,
    model: &'static str,
    medium: Medium,
    mac_address: MacAddress,
    rx_queues: usize,
    tx_queues: usize,
    flows: flow_director::Table,
    totals: Totals,
    running: bool,
}

impl Ixgbe {
    /// The causes that raise vector 0.
    fn events(&self) -> u32 {
        let module = if self.medium.has_cage() { regs::EICR_MODULE_CHANGED } else { 0 };
        let table = if self.flows.is_sampling() { regs::EICR_FLOW_TABLE_FULL } else { 0 };
        regs::EICR_LSC | regs::EICR_ECC | module | table
    }
}

impl Chip for Ixgbe {
    fn start(&mut self, setup: &Setup) -> Result<()> {
        let registers = &self.registers;
        if std::mem::take(&mut self.running) {
            self.totals.collect(registers)?;
        }
        self.flows.set_gate(false);
        reset::reset(registers)?;
        eeprom::validate(registers)?;
        self.mac_address = filters::own_address(registers)?;
        // ixgbe_start_hw_generic; ixgbe_get_hw_control tells the firmware that a driver is here.
        registers.set(regs::CTRL_EXT, regs::CTRL_EXT_NS_DIS | regs::CTRL_EXT_DRV_LOAD)?;
        counters::prepare(registers)?;
        self.running = true;

        queues::configure_mac(registers, setup)?;
        filters::prepare(registers)?;
        filters::set_addresses(registers, setup.config.promiscuous, &setup.addresses)?;
        if let Some(rss) = setup.rss() {
            filters::set_rss(registers, &rss, self.rx_queues)?;
        }
        queues::start_transmit(registers, setup)?;
        queues::start_receive(registers, setup, self.flows.size_kib())?;
        self.flows.start(registers, &setup.flow_rules)?;
        interrupts::configure(registers, self.rx_queues, self.events());
        self.medium.bring_up(registers)?;
        queues::set_receiving(registers, true)
    }

    fn stop_receiving(&mut self) -> Result<()> {
        queues::set_receiving(&self.registers, false)
    }

    fn stop(&mut self) -> Result<()> {
        let registers = &self.registers;
        self.flows.set_gate(false);
        let halted = reset::halt(registers).and_then(|idle| match idle {
            true => Ok(()),
            false => Err(registers.fault("the chip does not finish its DMA")),
        });
        if std::mem::take(&mut self.running) {
            self.totals.collect(registers)?;
            self.medium.shut_down(registers)?;
            // ixgbe_release_hw_control
            registers.clear(regs::CTRL_EXT, regs::CTRL_EXT_DRV_LOAD)?;
        }
        halted
    }

    fn rx_tail(&self, queue: usize) -> u32 {
        regs::rdt(queue)
    }

    fn tx_tail(&self, queue: usize) -> u32 {
        regs::tdt(queue)
    }

    fn tx_head(&mut self, queue: usize) -> Option<usize> {
        self.registers.read(regs::tdh(queue)).ok().map(|head| head as usize & 0xffff)
    }

    fn strands_frames(&self) -> bool {
        true
    }

    fn arm(&self, queue: usize) -> Arm {
        interrupts::arm(queue)
    }

    fn service(&mut self, now: Duration) -> Result<()> {
        if !self.running {
            return Ok(());
        }
        let registers = &self.registers;
        let causes = interrupts::take_events(registers, self.events())?;
        if causes & regs::EICR_ECC != 0 {
            return Err(registers.fault("the chip reports an uncorrectable error in its memory"));
        }
        // ixgbe_sfp_detection_subtask
        if causes & regs::EICR_MODULE_CHANGED != 0 {
            self.medium.forget_module();
        }
        self.medium.search(registers, now)?;
        if causes & regs::EICR_FLOW_TABLE_FULL != 0 {
            self.flows.forget_samples(registers)?;
        }
        self.totals.collect(registers)
    }

    fn warnings(&self) -> u64 {
        self.medium.failed_searches
    }

    fn mac_address(&self) -> MacAddress {
        self.mac_address
    }

    fn link(&mut self) -> Result<Link> {
        if self.running { self.medium.link(&self.registers) } else { Ok(Link::default()) }
    }

    fn counters(&mut self) -> Result<ChipCounters> {
        if self.running {
            self.totals.collect(&self.registers)?;
        }
        Ok(self.totals.report())
    }

    fn set_filters(&mut self, promiscuous: bool, addresses: &[MacAddress]) -> Result<()> {
        filters::set_addresses(&self.registers, promiscuous, addresses)
    }

    fn set_rss(&mut self, rss: &Rss) -> Result<()> {
        filters::set_rss(&self.registers, rss, self.rx_queues)
    }

    fn set_flow_rules(&mut self, rules: &[FlowRule]) -> Result<()> {
        self.flows.set_rules(&self.registers, rules)
    }

    fn wrap_tx_queue(&self, number: usize, queue: Box<dyn TxBackend>) -> Box<dyn TxBackend> {
        match self.flows.sampler(&self.registers, number) {
            Some(sampler) => sampler.watching(queue),
            None => queue,
        }
    }

    fn has_flow_rules(&self) -> bool {
        true
    }

    fn registers(&mut self) -> Vec<(String, u32)> {
        use regs::*;
        let general = [
            ("CTRL", CTRL),
            ("STATUS", STATUS),
            ("CTRL_EXT", CTRL_EXT),
            ("ESDP", ESDP),
            ("EEC", EEC),
            ("FWSM", FWSM),
            ("GSSR", GSSR),
            ("EIMS", EIMS),
            ("GPIE", GPIE),
            ("AUTOC", AUTOC),
            ("AUTOC2", AUTOC2),
            ("LINKS", LINKS),
            ("HLREG0", HLREG0),
            ("MAXFRS", MAXFRS),
            ("FCTRL", FCTRL),
            ("MRQC", MRQC),
            ("FDIRCTRL", FDIRCTRL),
            ("RXCTRL", RXCTRL),
            ("RDRXCTL", RDRXCTL),
            ("SECRXSTAT", SECRXSTAT),
            ("DMATXCTL", DMATXCTL),
        ];
        let receive: [QueueRegister; _] =
            [("RXDCTL", rxdctl), ("SRRCTL", srrctl), ("RDH", rdh), ("RDT", rdt)];
        let transmit: [QueueRegister; _] = [("TXDCTL", txdctl), ("TDH", tdh), ("TDT", tdt)];
        let mut dump = self.registers.dump(&general);
        dump.extend(self.registers.dump_queues(self.rx_queues, &receive));
        dump.extend(self.registers.dump_queues(self.tx_queues, &transmit));
        dump
    }

    fn describe(&self) -> String {
        format!("Intel {}, {}", self.model, self.medium)
    }
}
