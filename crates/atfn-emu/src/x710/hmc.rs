//! The host memory cache: queue contexts, which live in the driver's memory.
//!
//! The layouts are those of `i40e_lan_hmc.c`.

use std::collections::BTreeMap;

use super::registers::*;
use crate::Rule;
use crate::core::Core;

const SDCMD_WRITE: u32 = 1 << 31;
const VALID: u64 = 1;
const DIRECT: u64 = 1 << 1;
const BASE_UNIT: u64 = 512;
const PAGE: u64 = 4096;
const SEGMENT: u64 = 512 * PAGE;

/// The segment descriptors, which map the function's private address space to host memory.
#[derive(Debug, Default)]
pub(super) struct Hmc(BTreeMap<u64, u64>);

impl Hmc {
    /// Answers a write to `PFHMC_SDCMD`.
    pub fn command(&mut self, core: &mut Core, value: u32) {
        if value & SDCMD_WRITE != 0 {
            let [low, high] = [PFHMC_SDDATALOW, PFHMC_SDDATAHIGH].map(|at| core.regs.get(at));
            self.0.insert((value & 0xFFF).into(), u64::from(high) << 32 | u64::from(low));
            core.regs.set(PFHMC_SDCMD, value & !SDCMD_WRITE);
        }
    }

    pub fn rx_context(&self, core: &mut Core, queue: u16) -> Option<Context<RX_CONTEXT_LEN>> {
        self.fetch(core, "Rx", [GLHMC_LANRXBASE, GLHMC_LANRXCNT], queue)
    }

    pub fn tx_context(&self, core: &mut Core, queue: u16) -> Option<Context<TX_CONTEXT_LEN>> {
        self.fetch(core, "Tx", [GLHMC_LANTXBASE, GLHMC_LANTXCNT], queue)
    }

    fn fetch<const LEN: usize>(
        &self,
        core: &mut Core,
        label: &str,
        place: [Array; 2],
        queue: u16,
    ) -> Option<Context<LEN>> {
        let [base, count] = place.map(|array| u64::from(core.regs.get(array.at(core.function))));
        let private = base * BASE_UNIT + u64::from(queue) * LEN as u64;
        let Some(address) = self.translate(core, private).filter(|_| u64::from(queue) < count)
        else {
            let detail = format_args!(
                "{label} queue {queue} has no context: the HMC has {count} objects, and needs a \
                 valid segment for address {private:#x}"
            );
            core.violate(Rule::Sequence, detail);
            return None;
        };
        let mut context = [0; LEN];
        core.dma_read(address, &mut context)?;
        Some(Context(context))
    }

    fn translate(&self, core: &mut Core, private: u64) -> Option<u64> {
        let segment = *self.0.get(&(private / SEGMENT)).filter(|&entry| entry & VALID != 0)?;
        let (start, within) = (segment & !(PAGE - 1), private % SEGMENT);
        if segment & DIRECT != 0 {
            return start.checked_add(within);
        }
        let mut entry = [0; 8];
        core.dma_read(start + within / PAGE * 8, &mut entry)?;
        let page = u64::from_le_bytes(entry);
        (page & VALID != 0).then_some(page & !(PAGE - 1) | (within % PAGE))
    }
}

/// A field's first bit and width.
#[derive(Debug, Clone, Copy)]
pub(super) struct Field(pub usize, pub usize);

/// The ring's address in units of 128 bytes, in both kinds of context.
const RING_BASE: Field = Field(32, 57);

pub(super) struct Context<const LEN: usize>([u8; LEN]);

impl<const LEN: usize> Context<LEN> {
    pub fn get(&self, Field(first, width): Field) -> u64 {
        let bit = |at: usize| u64::from(self.0[at / 8] >> (at % 8) & 1);
        (0..width).fold(0, |value, index| value | bit(first + index) << index)
    }

    pub fn has(&self, field: Field) -> bool {
        self.get(field) != 0
    }

    pub fn ring_base(&self) -> u64 {
        self.get(RING_BASE) << 7
    }
}
