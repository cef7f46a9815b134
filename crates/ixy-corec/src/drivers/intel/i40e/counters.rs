//! Adding up the statistics registers, which never clear and which wrap at 32 or 48 bits.

use std::collections::BTreeMap;

use super::function::Function;
use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::{ChipCounters, Tally};
use crate::drivers::intel::registers::Registers;

#[derive(Clone, Default)]
pub struct Totals {
    tally: Tally,
    /// Each register's last value since the start.
    last: BTreeMap<u32, u64>,
    /// Good frames that the port saw.
    arrived: u64,
    /// Those that passed the address filters, whether or not a queue took them.
    pub accepted: u64,
    rx_bytes_with_crc: u64,
    tx_frames: u64,
    tx_bytes_with_crc: u64,
}

impl Totals {
    /// Makes the next reading a baseline.
    pub fn restart(&mut self) {
        self.last.clear();
    }

    /// From `i40e_read_stats_registers` and `i40e_update_vsi_stats`.
    pub fn collect(
        &mut self,
        registers: &Registers,
        function: &Function,
        set: usize,
    ) -> Result<()> {
        // i40e_stat_update_32, i40e_stat_update_48
        let mut growth = |bits: u32, offsets: &[u32]| -> Result<u64> {
            let mut sum = 0;
            for &offset in offsets {
                let now = match bits {
                    32 => registers.read(offset)?.into(),
                    _ => registers.read64(offset)?,
                };
                let before = self.last.insert(offset, now).unwrap_or(now);
                sum += now.wrapping_sub(before) & ((1 << bits) - 1);
            }
            Ok(sum)
        };
        let (port, tally) = (function.port, &mut self.tally);

        // Each minuend is read first, so that traffic cannot make a difference too large.
        self.arrived += growth(48, &[glprt_uprc(port), glprt_mprc(port), glprt_bprc(port)])?;
        self.rx_bytes_with_crc += growth(48, &[glv_gorc(set)])?;
        self.accepted += growth(48, &[glv_uprc(set), glv_mprc(set), glv_bprc(set)])?;
        tally.rx_missed += growth(32, &[glprt_rdpc(port)])?;
        let explained = self.accepted + tally.rx_missed;
        tally.rx_filtered = tally.rx_filtered.max(self.arrived.saturating_sub(explained));
        Tally::raise_without_crc(&mut tally.rx_bytes, self.rx_bytes_with_crc, self.accepted);

        tally.rx_ring_full += growth(32, &[glv_rdpc(set)])?;
        // Too long for the MAC, or for the queue.
        tally.rx_oversize += growth(32, &[glprt_roc(port), gl_rxerr1_of_pf(function.number)])?;
        let errors = [glprt_crcerrs, glprt_rlec, glprt_ruc, glprt_rfc, glprt_rjc];
        tally.rx_error += growth(32, &errors.map(|register| register(port)))?;

        self.tx_bytes_with_crc += growth(48, &[glprt_gotc(port)])?;
        self.tx_frames += growth(48, &[glprt_uptc(port), glprt_mptc(port), glprt_bptc(port)])?;
        Tally::raise_without_crc(&mut tally.tx_bytes, self.tx_bytes_with_crc, self.tx_frames);
        tally.tx_link_down += growth(32, &[glprt_tdold(port)])?;
        Ok(())
    }

    pub fn report(&self) -> ChipCounters {
        self.tally.report()
    }
}
