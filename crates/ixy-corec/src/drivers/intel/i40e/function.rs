//! This PCI function's place on the card, and resetting it without touching its siblings.

use super::regs::*;
use crate::drivers::intel::registers::{Registers, all_clear, all_set, micros, millis};
use crate::{ErrorKind, Result};

const MAX_FUNCTIONS: u32 = 16;
const MAX_VECTORS: u32 = 129;
const MAX_QUEUES: u32 = 1536;

#[derive(Debug, Clone, Copy, Default)]
pub struct Function {
    pub number: usize,
    pub port: usize,
    /// The card's number for this function's queue 0.
    pub first_queue: u32,
    queues: usize,
}

impl Function {
    /// From `i40e_pf_reset`.
    pub fn reset(registers: &Registers) -> Result<Self> {
        wait_for_card(registers)?;
        wait_for_function(registers)?;
        let function = Self::identify(registers)?;
        function.quiesce(registers)?;
        software_reset(registers)?;
        // A sibling's driver may have reset the whole card meanwhile.
        wait_for_card(registers)?;
        // i40e_check_recovery_mode
        if registers.any(GL_FWSTS, FWSTS_RECOVERY)? {
            return Err(registers
                .error(ErrorKind::DeviceFault, "the firmware is in recovery mode")
                .with_remedy("reinstall it with the vendor's update tool"));
        }
        Ok(function)
    }

    /// From `i40e_init_shared_code`.
    fn identify(registers: &Registers) -> Result<Self> {
        let number_bits = if registers.any(GLPCI_CAPSUP, CAPSUP_ARI_EN)? { 0xff } else { 0x7 };
        let number = registers.read(PF_FUNC_RID)? & number_bits;
        let port = registers.read(PFGEN_PORTNUM)? as usize & 3;
        let allocation = registers.read(PFLAN_QALLOC)?;
        let (first, last) = (allocation & 0x7ff, allocation >> 16 & 0x7ff);
        let has_queues = allocation & QALLOC_VALID != 0 && (first..MAX_QUEUES).contains(&last);
        if number >= MAX_FUNCTIONS || !has_queues {
            let cause = format_args!("the card gives function {number} no queues");
            return Err(registers
                .error(ErrorKind::DeviceFault, cause)
                .with_remedy("enable the port in the card's settings"));
        }
        let queues = (last - first + 1) as usize;
        Ok(Self { number: number as usize, port, first_queue: first, queues })
    }

    /// Stops whatever an earlier driver left running (`i40e_clear_hw`).
    fn quiesce(&self, registers: &Registers) -> Result<()> {
        let vectors = (registers.read(GLPCI_CNF2)? >> 2 & 0x7ff).min(MAX_VECTORS) as usize;
        registers.write(PFINT_ICR0_ENA, 0);
        registers.write(PFINT_LNKLST0, END_OF_LIST);
        for index in 0..vectors.saturating_sub(2) {
            registers.write(pfint_dyn_ctln(index), DYN_CTL_KEEP_INTERVALS);
            registers.write(pfint_lnklstn(index), END_OF_LIST);
        }
        (0..self.queues).for_each(|queue| self.announce_transmit(registers, queue, false));
        registers.settle(micros(400))?;
        for queue in 0..self.queues {
            for register in [qint_tqctl, qtx_ena, qint_rqctl, qrx_ena] {
                registers.write(register(queue), 0);
            }
        }
        registers.settle(micros(50))
    }

    /// Warns the scheduler, which the whole card shares, that a transmit queue is to be switched.
    ///
    /// From `i40e_pre_tx_queue_cfg`.
    pub fn announce_transmit(&self, registers: &Registers, queue: usize, on: bool) {
        let absolute = self.first_queue + queue as u32;
        let action = if on { QDIS_CLEAR } else { QDIS_SET };
        registers.write(gllan_txpre_qdis(absolute as usize / 128), (absolute % 128) | action);
    }
}

pub fn software_reset(registers: &Registers) -> Result<()> {
    registers.set(PFGEN_CTRL, PFGEN_CTRL_PFSWR)?;
    wait_for_function(registers)
}

fn wait_for_function(registers: &Registers) -> Result<()> {
    let event = "the function's reset to end";
    // i40e_pf_loop_reset
    registers.wait(PFGEN_CTRL, all_clear(PFGEN_CTRL_PFSWR), millis(10_000), event)
}

fn wait_for_card(registers: &Registers) -> Result<()> {
    registers.wait(
        GLGEN_RSTAT,
        all_clear(RSTAT_DEVSTATE),
        millis(16_000),
        "the card's reset to end",
    )?;
    let event = "the firmware to load its settings";
    registers.wait(GLNVM_ULD, all_set(ULD_CORE_AND_GLOBAL_DONE), millis(10_000), event)
}
