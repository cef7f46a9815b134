//! The control plane of the Intel X710, XL710 and XXV710.
//!
//! Each step names its source: a function of Intel's `i40e` driver for Linux or of DPDK's, which
//! share their lower layer. The card's other ports may be in use by other drivers, so no card-wide
//! setting is written.

mod admin;
mod contexts;
mod counters;
mod function;
mod interrupts;
mod link;
mod messages;
mod queues;
mod regs;
mod vsi;

use std::sync::Arc;
use std::time::Duration;

use self::admin::Admin;
use self::contexts::Contexts;
use self::counters::Totals;
use self::function::Function;
use self::link::LinkWatch;
use self::messages::{BUFFER_LEN, Capabilities, Command, Opcode, Reply, Status};
use self::vsi::Vsi;
use super::chip::{Arm, Chip, ChipCounters, Setup};
use super::limits::Limits;
use super::registers::{QueueRegister, Registers};
use crate::{Device, Error, ErrorKind, Link, MacAddress, PortConfig, Result, Rss};
use crate::{FlowDirector, FlowRule};

/// A traffic class has at most 64 queues, and a ring at most 8160 slots.
const LIMITS: Limits = Limits { rx_queues: 64, tx_queues: 64, ring_size: 4096 };

/// From `i40e_devids.h`. The X722 sets up RSS in another way, and is left out.
pub(super) fn supports(device_id: u16) -> Option<&'static str> {
    Some(match device_id {
        0x1572 | 0x104e => "X710 SFP+",
        0x1581 | 0x104f => "X710 backplane",
        0x1586 | 0x1589 | 0x15ff => "X710 10GBASE-T",
        0x101f => "X710 5GBASE-T",
        0x0dd2 => "X710 1000BASE-T",
        0x0cf8 => "X710 N3000",
        0x0d58 => "XXV710 N3000",
        0x1583..=0x1585 => "XL710 QSFP+",
        0x1580 | 0x1587 | 0x1588 => "XL710 backplane",
        0x158a => "XXV710 backplane",
        0x158b => "XXV710 SFP28",
        _ => return None,
    })
}

pub(super) fn open(
    device: Arc<dyn Device>,
    device_id: u16,
    config: &PortConfig,
) -> Result<Box<dyn Chip>> {
    LIMITS.check(device.name(), config)?;
    if config.flow_director != FlowDirector::Off {
        return Err(no_flow_director(device.name()));
    }
    let registers = Registers::new(device, regs::GLGEN_RSTAT);
    Ok(Box::new(I40e {
        model: supports(device_id).expect("the port has asked `supports`"),
        admin: Admin::new(registers.clone())?,
        contexts: Contexts::new(&registers, mapped_queues(config))?,
        registers,
        function: Function::default(),
        vsi: Vsi::default(),
        totals: Totals::default(),
        rx_queues: config.rx_queues,
        tx_queues: config.tx_queues,
        loopback: config.loopback,
        link: LinkWatch::default(),
        refused_filters: None,
        arrivals: Arrivals::default(),
        state: State::Stopped,
    }))
}

fn no_flow_director(port: &str) -> Error {
    Error::new(ErrorKind::Unsupported, port, "the X710's driver has no Flow Director")
        .with_remedy("steer with RSS, or use an 82599")
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::DeviceFault | ErrorKind::Exhausted)
}

/// The VSI's queue pairs, which come in powers of two.
fn mapped_queues(config: &PortConfig) -> usize {
    config.rx_queues.max(config.tx_queues).next_power_of_two()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Stopped,
    /// The chip knows addresses of the driver's memory.
    Starting,
    Running,
}

/// Filters that the firmware refused at the start. Meanwhile the port takes every frame.
struct RefusedFilters {
    promiscuous: bool,
    addresses: Vec<MacAddress>,
    next_attempt: Duration,
}

/// What the write-back watchdog saw when it last looked.
#[derive(Default)]
struct Arrivals {
    frames: u64,
    had_grown: bool,
}

struct I40e {
    registers: Registers,
    model: &'static str,
    admin: Admin,
    contexts: Contexts,
    function: Function,
    vsi: Vsi,
    totals: Totals,
    rx_queues: usize,
    tx_queues: usize,
    loopback: bool,
    link: LinkWatch,
    refused_filters: Option<RefusedFilters>,
    arrivals: Arrivals,
    state: State,
}

impl I40e {
    /// From `i40e_probe`, up to the switch's set-up.
    fn greet_firmware(&mut self) -> Result<Capabilities> {
        let admin = &mut self.admin;
        admin.start()?;
        // i40e_aq_clear_pxe_mode; EEXIST means that a sibling has done it.
        admin.request(&Command::new(Opcode::CLEAR_PXE).with(0, &[2]), Status::EEXIST)?;
        self.registers.write(regs::GLLAN_RCTL_0, regs::RCTL_PXE_MODE);
        // i40e_send_version, which tells the management controller that a driver is here.
        let name = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));
        admin.advise(
            &Command::new(Opcode::DRIVER_VERSION).with(0, &[0xff; 3]).sending(name.as_bytes()),
        )?;
        link::stop_lldp(admin)?;
        admin.ask(&Command::new(Opcode::CAPABILITIES).receiving(BUFFER_LEN), Reply::capabilities)
    }

    /// A card that is split into many functions gives each less than the chip can do.
    fn check_share(&self, share: &Capabilities, config: &PortConfig) -> Result<()> {
        let pairs = share.rx_queues.min(share.tx_queues).checked_ilog2().map_or(0, |log| 1 << log);
        let reached_by_rss = 1 << share.rss_entry_bits.min(6);
        let rx_queues = pairs.min(reached_by_rss).min(share.vectors.saturating_sub(1));
        Limits { rx_queues, tx_queues: pairs, ..LIMITS }.check(self.registers.name(), config)
    }

    /// Goes promiscuous if the firmware refuses, as Linux does (`i40e_aqc_add_filters`).
    fn set_first_filters(&mut self, promiscuous: bool, addresses: &[MacAddress]) -> Result<()> {
        let refusal = match self.set_filters(promiscuous, addresses) {
            Err(error) if is_refusal(&error) => error,
            outcome => return outcome,
        };
        self.admin.warn(refusal.with_remedy("taking every frame until that works"));
        let (addresses, next_attempt) = (addresses.to_vec(), Duration::ZERO);
        self.refused_filters = Some(RefusedFilters { promiscuous, addresses, next_attempt });
        match self.vsi.set_promiscuous(&mut self.admin, true) {
            Err(error) if is_refusal(&error) => Ok(()),
            outcome => outcome,
        }
    }

    fn try_refused_filters(&mut self, now: Duration) -> Result<()> {
        let is_ready = self.admin.is_ready()?;
        let refused = self.refused_filters.as_mut().filter(|it| is_ready && now >= it.next_attempt);
        if let Some(RefusedFilters { promiscuous, addresses, next_attempt }) = refused {
            *next_attempt = now + Duration::from_secs(1);
            // A lasting fault shows in the other checks too.
            if self.vsi.set_filters(&mut self.admin, *promiscuous, addresses).is_ok() {
                self.refused_filters = None;
            }
        }
        Ok(())
    }

    /// Has every queue write back once when frames have stopped coming, in case its last event was
    /// lost. Linux's watchdog does so for queues that stand still (`i40e_detect_recover_hung`).
    fn watch_write_backs(&mut self) {
        let frames = self.totals.accepted;
        let has_grown = frames != self.arrivals.frames;
        if self.arrivals.had_grown && !has_grown {
            (0..self.rx_queues).for_each(|it| interrupts::force_write_back(&self.registers, it));
        }
        self.arrivals = Arrivals { frames, had_grown: has_grown };
    }

    fn collect(&mut self) -> Result<()> {
        if self.state != State::Running {
            return Ok(());
        }
        let mut totals = self.totals.clone();
        totals.collect(&self.registers, &self.function, self.vsi.counter_set)?;
        // A reset of the whole card zeroes the registers, which would look like a wrap.
        self.admin.check_alive()?;
        self.totals = totals;
        Ok(())
    }
}

impl Chip for I40e {
    fn start(&mut self, setup: &Setup) -> Result<()> {
        let config = &setup.config;
        self.collect()?;
        self.state = State::Stopped;
        self.admin.forget();
        self.function = Function::reset(&self.registers)?;
        self.state = State::Starting;
        let capabilities = self.greet_firmware()?;
        self.check_share(&capabilities, config)?;

        self.vsi = Vsi::configure(&mut self.admin, &capabilities, mapped_queues(config))?;
        self.contexts.install(&self.registers, self.function.number, self.vsi.queue_set, setup)?;
        self.vsi.set_rss(&mut self.admin, setup.rss().as_ref(), self.rx_queues)?;
        self.set_first_filters(config.promiscuous, &setup.addresses)?;
        // Otherwise the switch drops 802.1ad frames (DPDK `eth_i40e_dev_init`).
        self.registers.clear(regs::PRT_L2TAGSEN, regs::PRT_L2TAGSEN_S_TAG)?;
        interrupts::configure(&self.registers, &self.function, self.rx_queues)?;
        self.link = LinkWatch::bring_up(&mut self.admin, self.loopback)?;

        self.totals.restart();
        self.state = State::Running;
        self.collect()?;
        queues::start(&self.registers, &self.function, setup)
    }

    fn stop_receiving(&mut self) -> Result<()> {
        queues::stop_receive(&self.registers, self.rx_queues)
    }

    /// From `i40e_down` and `i40e_remove`. A step that fails does not keep the others from running.
    fn stop(&mut self) -> Result<()> {
        if self.state == State::Stopped {
            return Ok(());
        }
        let mut result = Ok(());
        if self.state == State::Running {
            result = queues::stop_transmit(&self.registers, &self.function, self.tx_queues)
                .and(self.stop_receiving())
                .and(self.collect());
        }
        self.state = State::Stopped;
        interrupts::disable(&self.registers, self.rx_queues);
        if self.loopback && self.admin.is_usable() {
            result = result.and(link::set_loopback(&mut self.admin, false));
        }
        self.admin.stop();
        // Only a reset makes the chip forget the contexts' address (`i40e_dev_close`).
        result.and(function::software_reset(&self.registers))
    }

    fn rx_tail(&self, queue: usize) -> u32 {
        regs::qrx_tail(queue)
    }

    fn tx_tail(&self, queue: usize) -> u32 {
        regs::qtx_tail(queue)
    }

    /// Neither Linux nor DPDK ever reads QTX_HEAD.
    fn tx_head(&mut self, _queue: usize) -> Option<usize> {
        None
    }

    fn strands_frames(&self) -> bool {
        false
    }

    fn arm(&self, queue: usize) -> Arm {
        Arm::Vector(interrupts::vector_control(queue))
    }

    fn service(&mut self, now: Duration) -> Result<()> {
        if self.state != State::Running {
            return Ok(());
        }
        for trouble in interrupts::take_causes(&self.registers, &self.function)? {
            self.admin.warn(trouble);
        }
        interrupts::enable_events(&self.registers);
        self.link.poll_if_due(now);
        self.collect()?;
        self.watch_write_backs();
        self.try_refused_filters(now)
    }

    fn warnings(&self) -> u64 {
        self.admin.warnings
    }

    fn mac_address(&self) -> MacAddress {
        self.vsi.own_address
    }

    fn link(&mut self) -> Result<Link> {
        if self.state != State::Running {
            return Ok(Link::default());
        }
        self.link.refresh(&mut self.admin)?;
        Ok(self.link.link())
    }

    fn counters(&mut self) -> Result<ChipCounters> {
        self.collect()?;
        Ok(self.totals.report())
    }

    fn set_filters(&mut self, promiscuous: bool, addresses: &[MacAddress]) -> Result<()> {
        self.vsi.set_filters(&mut self.admin, promiscuous, addresses)?;
        self.refused_filters = None;
        Ok(())
    }

    fn set_rss(&mut self, rss: &Rss) -> Result<()> {
        self.vsi.set_rss(&mut self.admin, Some(rss), self.rx_queues)
    }

    fn set_flow_rules(&mut self, _rules: &[FlowRule]) -> Result<()> {
        Err(no_flow_director(self.registers.name()))
    }

    fn registers(&mut self) -> Vec<(String, u32)> {
        use regs::*;
        let general = [
            ("GLGEN_RSTAT", GLGEN_RSTAT),
            ("GLNVM_ULD", GLNVM_ULD),
            ("GL_FWSTS", GL_FWSTS),
            ("GLLAN_RCTL_0", GLLAN_RCTL_0),
            ("PF_FUNC_RID", PF_FUNC_RID),
            ("PFGEN_PORTNUM", PFGEN_PORTNUM),
            ("PFLAN_QALLOC", PFLAN_QALLOC),
            ("PF_ATQLEN", pf_aqlen(0)),
            ("PF_ATQH", pf_aqh(0)),
            ("PF_ATQT", pf_aqt(0)),
            ("PF_ARQLEN", pf_aqlen(1)),
            ("PF_ARQH", pf_aqh(1)),
            ("PFHMC_ERRORINFO", PFHMC_ERRORINFO),
            ("PFHMC_ERRORDATA", PFHMC_ERRORDATA),
            ("PFINT_ICR0_ENA", PFINT_ICR0_ENA),
            ("GL_MDET_TX", GL_MDET_TX),
            ("GL_MDET_RX", GL_MDET_RX),
        ];
        let receive: [QueueRegister; _] = [
            ("QRX_ENA", qrx_ena),
            ("QRX_TAIL", qrx_tail),
            ("QINT_RQCTL", qint_rqctl),
            ("PFINT_DYN_CTLN", pfint_dyn_ctln),
        ];
        let transmit: [QueueRegister; _] =
            [("QTX_ENA", qtx_ena), ("QTX_HEAD", qtx_head), ("QTX_TAIL", qtx_tail)];
        let mut dump = self.registers.dump(&general);
        dump.extend(self.registers.dump_queues(self.rx_queues, &receive));
        dump.extend(self.registers.dump_queues(self.tx_queues, &transmit));
        dump
    }

    fn describe(&self) -> String {
        format!("Intel {}, {}, {}", self.model, self.admin.firmware(), self.link.medium())
    }
}

impl Drop for I40e {
    /// The firmware must be done with the admin queue and the contexts before they are unmapped.
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::warn!("{error}");
        }
    }
}
