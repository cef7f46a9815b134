//! Adding up the statistics registers, which clear when they are read.

use super::flow_director::DROP_QUEUE;
use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::{ChipCounters, Tally};
use crate::drivers::intel::registers::Registers;

/// The set of queue statistics that all of the port's queues count in.
const QUEUE_SET: usize = 0;
/// The set of the queue to which flow rules send what they drop.
const DROP_SET: usize = 1;

/// Maps the queues to their statistics, and discards what has been counted so far.
pub fn prepare(registers: &Registers) -> Result<()> {
    // ixgbe_reset_qstat_mappings
    (0..32).for_each(|word| registers.write(rqsmr(word), 0));
    registers.write(rqsmr(DROP_QUEUE / 4), (DROP_SET as u32) << (DROP_QUEUE % 4 * 8));
    Totals::default().collect(registers)
}

#[derive(Default)]
pub struct Totals {
    tally: Tally,
    /// Every frame that the MAC saw.
    arrived: u64,
    /// Good frames that passed the address filters. An erratum includes those that were missed
    /// afterwards, which is what makes the difference the filtered ones.
    accepted: u64,
    dropped_by_rules: u64,
    tx_frames: u64,
    tx_bytes_with_crc: u64,
}

impl Totals {
    /// From `ixgbe_read_stats_registers`.
    pub fn collect(&mut self, registers: &Registers) -> Result<()> {
        let read = |offset| registers.read(offset).map(u64::from);
        // 36 bits; reading the high half clears both.
        let read_bytes = |low| Ok::<_, crate::Error>(read(low)? | (read(low + 4)? & 0xf) << 32);
        let tally = &mut self.tally;

        // Each minuend is read first, so that traffic cannot make a difference too large.
        self.arrived += read(TPR)?;
        self.accepted += read(GPRC)?;
        tally.rx_oversize += read(ROC)?;
        for errors in [CRCERRS, RLEC, RUC, RFC, RJC] {
            tally.rx_error += read(errors)?;
        }
        let explained = self.accepted + tally.rx_oversize + tally.rx_error;
        self.dropped_by_rules += read(qprdc(DROP_SET))?;
        let filtered = self.arrived.saturating_sub(explained) + self.dropped_by_rules;
        tally.rx_filtered = tally.rx_filtered.max(filtered);

        tally.rx_missed += read(mpc(0))?;
        tally.rx_ring_full += read(qprdc(QUEUE_SET))?;
        tally.rx_bytes += read_bytes(qbrc_l(QUEUE_SET))?;

        self.tx_bytes_with_crc += read_bytes(GOTCL)?;
        self.tx_frames += read(GPTC)?;
        Tally::raise_without_crc(&mut tally.tx_bytes, self.tx_bytes_with_crc, self.tx_frames);
        Ok(())
    }

    pub fn report(&self) -> ChipCounters {
        self.tally.report()
    }
}
