//! Flow Director's table, which takes its memory from the receive packet buffer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;

use super::flow_hash::{BUCKET_KEY, Fields, SIGNATURE_KEY};
use super::regs::*;
use super::sampler::{Gate, Sampler};
use crate::drivers::intel::limits;
use crate::drivers::intel::registers::{Registers, all_clear, all_set, millis};
use crate::port::RuleKey;
use crate::{ErrorKind, Result};
use crate::{FlowAction, FlowDirector, FlowRule};

/// A queue that is never enabled.
pub const DROP_QUEUE: usize = 127;
const TABLE_KIB: u32 = 64;
/// What a table of that size holds (`ixgbe_add_ethtool_fdir_entry`).
const MAX_RULES: usize = 2046;
/// The table's size; the EtherType as flexible bytes; ten entries to a bucket; an interrupt when
/// 64 are left (`ixgbe_init_fdir_signature_82599`).
const CONTROL: u32 = 1 | 6 << 16 | 10 << 24 | 4 << 28;

pub struct Table {
    mode: FlowDirector,
    rx_queues: usize,
    /// Each rule on the chip, with the number that identifies it there.
    rules: BTreeMap<RuleKey, (FlowAction, u32)>,
    gate: Gate,
}

impl Table {
    pub fn new(mode: FlowDirector, rx_queues: usize) -> Self {
        Self { mode, rx_queues, rules: BTreeMap::new(), gate: Gate::default() }
    }

    pub fn size_kib(&self) -> u32 {
        if self.mode == FlowDirector::Off { 0 } else { TABLE_KIB }
    }

    pub fn is_sampling(&self) -> bool {
        self.mode == FlowDirector::FollowTransmit
    }

    pub fn sampler(&self, registers: &Registers, tx_queue: usize) -> Option<Sampler> {
        let (device, rx_queue) = (registers.device().clone(), tx_queue % self.rx_queues);
        self.is_sampling().then(|| Sampler::new(device, self.gate.clone(), rx_queue))
    }

    /// Closing returns once no sampler is writing.
    pub fn set_gate(&self, open: bool) {
        *self.gate.write().unwrap_or_else(PoisonError::into_inner) = open;
    }

    /// Sets the table up after a reset, once the packet buffer has made room for it.
    pub fn start(&mut self, registers: &Registers, rules: &[FlowRule]) -> Result<()> {
        self.rules.clear();
        match self.mode {
            FlowDirector::Off => Ok(()),
            FlowDirector::FollowTransmit => self.enable(registers, CONTROL),
            FlowDirector::Rules => {
                // ixgbe_init_fdir_perfect_82599; descriptors go on carrying the RSS hash.
                self.enable(
                    registers,
                    CONTROL | FDIRCTRL_PERFECT_MATCH | (DROP_QUEUE as u32) << 8,
                )?;
                // ixgbe_fdir_set_input_mask_82599: a set bit is ignored.
                registers.write(FDIRM, FDIRM_ALL_BUT_PROTOCOL);
                for mask in [FDIRTCPM, FDIRUDPM, FDIRSIP4M, FDIRDIP4M] {
                    registers.write(mask, 0);
                }
                registers.write(FDIRIP6M, u32::MAX);
                self.set_rules(registers, rules)
            }
        }
    }

    /// From `ixgbe_fdir_enable_82599`.
    fn enable(&self, registers: &Registers, control: u32) -> Result<()> {
        registers.write(FDIRHKEY, BUCKET_KEY);
        registers.write(FDIRSKEY, SIGNATURE_KEY);
        registers.write(FDIRCTRL, control);
        let event = "Flow Director to clear its table";
        registers.wait(FDIRCTRL, all_set(FDIRCTRL_INIT_DONE), millis(100), event)?;
        self.set_gate(true);
        Ok(())
    }

    /// Empties the table of samples, none of which ever leaves by itself.
    ///
    /// From `ixgbe_reinit_fdir_tables_82599`.
    pub fn forget_samples(&self, registers: &Registers) -> Result<()> {
        self.set_gate(false);
        finish_command(registers)?;
        registers.write(FDIRFREE, 0);
        // An erratum: the table does not start twice without this pulse.
        registers.set(FDIRCMD, FDIRCMD_CLEARHT)?;
        registers.clear(FDIRCMD, FDIRCMD_CLEARHT)?;
        registers.write(FDIRHASH, 0);
        self.enable(registers, CONTROL)
    }

    /// Changes only what differs, so that the flows of the other rules are not disturbed.
    pub fn set_rules(&mut self, registers: &Registers, rules: &[FlowRule]) -> Result<()> {
        let wanted = self.check(registers, rules)?;
        let stale = self.rules.extract_if(.., |flow, _| !wanted.contains_key(flow));
        for (flow, (_, number)) in stale {
            remove(registers, &flow, number)?;
        }
        let taken: BTreeSet<_> = self.rules.values().map(|&(_, number)| number).collect();
        let mut unused = (0..).filter(|number| !taken.contains(number));
        for (flow, action) in wanted {
            let number = match self.rules.get(&flow) {
                Some(&(current, _)) if current == action => continue,
                Some(&(_, number)) => number,
                None => unused.next().expect("the numbers have no end"),
            };
            add(registers, &flow, action, number)?;
            self.rules.insert(flow, (action, number));
        }
        Ok(())
    }

    /// Of two rules for one flow, the later holds.
    fn check(
        &self,
        registers: &Registers,
        rules: &[FlowRule],
    ) -> Result<BTreeMap<RuleKey, FlowAction>> {
        if self.mode != FlowDirector::Rules {
            return Err(registers
                .error(ErrorKind::InvalidInput, "the port was not opened for flow rules")
                .with_remedy("set `flow_director` to `FlowDirector::Rules` in its configuration"));
        }
        for rule in rules {
            if let FlowAction::Queue(queue) = rule.action
                && queue >= self.rx_queues
            {
                return Err(limits::no_such_queue(
                    registers.name(),
                    "a flow rule",
                    queue,
                    self.rx_queues,
                ));
            }
        }
        let wanted: BTreeMap<_, _> = rules.iter().map(|rule| (rule.flow, rule.action)).collect();
        if wanted.len() > MAX_RULES {
            return Err(registers
                .error(
                    ErrorKind::Exhausted,
                    format_args!("cannot hold {} flow rules", wanted.len()),
                )
                .with_remedy(format_args!("give at most {MAX_RULES}")));
        }
        Ok(wanted)
    }
}

/// From `ixgbe_fdir_write_perfect_filter_82599`.
fn add(registers: &Registers, flow: &RuleKey, action: FlowAction, number: u32) -> Result<()> {
    let fields = Fields::of_rule(flow);
    (0..3).for_each(|word| registers.write(fdirsipv6(word), 0));
    registers.write(FDIRIPSA, u32::from_le_bytes(flow.source.ip().octets()));
    registers.write(FDIRIPDA, u32::from_le_bytes(flow.destination.ip().octets()));
    registers
        .write(FDIRPORT, u32::from(fields.destination_port) << 16 | u32::from(fields.source_port));
    registers.write(FDIRVLAN, 0);
    let target = match action {
        FlowAction::Queue(queue) => (queue as u32) << 16,
        FlowAction::Drop => (DROP_QUEUE as u32) << 16 | FDIRCMD_DROP,
    };
    command(registers, flow, number, FDIRCMD_ADD | fields.flow_type << 5 | target)
}

/// From `ixgbe_fdir_erase_perfect_filter_82599`.
fn remove(registers: &Registers, flow: &RuleKey, number: u32) -> Result<()> {
    command(registers, flow, number, FDIRCMD_QUERY)?;
    if registers.any(FDIRCMD, FDIRCMD_FILTER_VALID)? {
        command(registers, flow, number, FDIRCMD_REMOVE)?;
    }
    Ok(())
}

fn command(registers: &Registers, flow: &RuleKey, number: u32, command: u32) -> Result<()> {
    registers.write(FDIRHASH, number << 16 | Fields::of_rule(flow).rule_bucket());
    registers.flush()?;
    registers.write(FDIRCMD, command);
    finish_command(registers)
}

/// From `ixgbe_fdir_check_cmd_complete`.
fn finish_command(registers: &Registers) -> Result<()> {
    registers.wait(FDIRCMD, all_clear(FDIRCMD_PENDING), millis(10), "a Flow Director command")
}
