//! Packet buffers, and the receive and transmit queues.

use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::{CRC_LEN, RingLayout, Setup};
use crate::drivers::intel::registers::{Registers, all_set, millis};

const STANDARD_FRAME: usize = 1518;
const TRAFFIC_CLASSES: usize = 8;
const RX_BUFFER_KIB: u32 = 512;
const TX_BUFFER_KIB: u32 = 160;
const LARGEST_FRAME_KIB: u32 = 10;
/// Fetch when fewer than 32 descriptors are on the chip and 1 is ready. A write-back threshold of
/// 0 makes the chip obey RS.
const TX_THRESHOLDS: u32 = 32 | 1 << 8;

fn ring_bytes(ring: &RingLayout) -> u32 {
    ring.size as u32 * 16
}

/// From `ixgbe_dev_rx_init` and `ixgbe_dev_tx_init`.
pub fn configure_mac(registers: &Registers, setup: &Setup) -> Result<()> {
    let loopback = if setup.config.loopback { HLREG0_LPBK } else { 0 };
    // Without JUMBOEN the limit is fixed, and leaves no room for a second VLAN tag.
    let framing = HLREG0_TXCRCEN | HLREG0_TXPADEN | HLREG0_RXCRCSTRP | HLREG0_JUMBOEN;
    registers.update(HLREG0, HLREG0_LPBK, framing | loopback)?;
    // Never under the standard size (`ixgbe_set_rx_buffer_len`); the queues enforce a smaller MTU.
    registers.write(MAXFRS, ((setup.max_frame + CRC_LEN).max(STANDARD_FRAME) as u32) << 16);
    // Pause frames are neither sent, obeyed nor delivered (`ixgbe_fc_enable_generic`).
    registers.write(MFLCN, MFLCN_DPF);
    registers.write(FCCFG, 0);
    Ok(())
}

pub fn start_transmit(registers: &Registers, setup: &Setup) -> Result<()> {
    // One class gets the whole buffer (`ixgbe_set_rxpba_generic`, `ixgbe_setup_mtqc`).
    registers.set(RTTDCS, RTTDCS_ARBDIS)?;
    for class in 0..TRAFFIC_CLASSES {
        let size = if class == 0 { TX_BUFFER_KIB } else { 0 };
        registers.write(txpbsize(class), size << 10);
        registers.write(txpbthresh(class), size.saturating_sub(LARGEST_FRAME_KIB));
    }
    registers.write(MTQC, 0);
    // No limit on outstanding requests (TinyNF `ixgbe_device_init`).
    registers.write(DTXMXSZRQ, 0xfff);
    registers.clear(RTTDCS, RTTDCS_ARBDIS)?;
    // Before any queue is enabled (`ixgbe_configure_tx`).
    registers.set(DMATXCTL, DMATXCTL_TE)?;

    for (queue, ring) in setup.tx_rings.iter().enumerate() {
        // ixgbe_configure_tx_ring; enabling DMA may have enabled queue 0.
        registers.write(txdctl(queue), 0);
        registers.flush()?;
        registers.write_address(tdbal(queue), tdbah(queue), ring.address);
        registers.write(tdlen(queue), ring_bytes(ring));
        registers.write_address(tdwbal(queue), tdwbah(queue), 0);
        registers.write(tdh(queue), 0);
        registers.write(tdt(queue), 0);
        // No rate limit, and write-backs in order (`ixgbe_start_hw_gen2`).
        registers.write(RTTDQSEL, queue as u32);
        registers.write(RTTBCNRC, 0);
        registers.clear(dca_txctrl(queue), DCA_TXCTRL_RELAXED_WRITES)?;
        registers.write(txdctl(queue), TX_THRESHOLDS | QUEUE_ENABLE);
        let event = format_args!("transmit queue {queue} to start");
        registers.wait(txdctl(queue), all_set(QUEUE_ENABLE), millis(100), event)?;
    }
    Ok(())
}

/// `reserved_kib` of the packet buffer are left to Flow Director.
pub fn start_receive(registers: &Registers, setup: &Setup, reserved_kib: u32) -> Result<()> {
    // ixgbe_set_rxpba_generic
    for class in 0..TRAFFIC_CLASSES {
        let size = if class == 0 { RX_BUFFER_KIB - reserved_kib } else { 0 };
        registers.write(rxpbsize(class), size << 10);
    }
    // No header is split off, but Linux says that this must be set (`ixgbe_setup_psrtype`).
    registers.write(PSRTYPE, PSRTYPE_HEADERS);
    // ixgbe_setup_rdrxctl
    registers.set(RSCDBU, RSCDBU_RSCACKDIS)?;
    registers.update(RDRXCTL, RDRXCTL_RSCFRSTSIZE, RDRXCTL_CRCSTRIP | RDRXCTL_MUST_SET)?;
    // No coalescing (`ixgbe_configure_rx`), and no parsing of NFS (`ixgbe_set_rsc`).
    registers.set(RFCTL, RFCTL_RSC_DIS | RFCTL_NFS_DIS)?;
    // Descriptors carry the RSS hash in place of a raw checksum (`ixgbe_setup_mrqc`).
    registers.set(RXCSUM, RXCSUM_PCSD)?;

    for (queue, ring) in setup.rx_rings.iter().enumerate() {
        // ixgbe_configure_rx_ring
        registers.write(rxdctl(queue), 0);
        registers.write_address(rdbal(queue), rdbah(queue), ring.address);
        registers.write(rdlen(queue), ring_bytes(ring));
        registers.write(rdh(queue), 0);
        registers.write(rdt(queue), 0);
        // Without DROP_EN one full queue holds up all others. The header size is the default.
        let sizes = (setup.buffer_len >> 10) as u32 | 4 << 8;
        registers.write(srrctl(queue), sizes | SRRCTL_ADV_ONEBUF | SRRCTL_DROP_EN);
        // Bit 12 corrupts payloads on some machines (TinyNF `ixgbe_device_set_input`); relaxed
        // ordering lets a descriptor overtake its frame (`ixgbe_start_hw_gen2`).
        registers.clear(dca_rxctrl(queue), DCA_RXCTRL_MUST_CLEAR | DCA_RXCTRL_RELAXED_WRITES)?;
        // The tail counts only once the queue is on (`ixgbe_dev_rx_queue_start`).
        registers.write(rxdctl(queue), QUEUE_ENABLE);
        let event = format_args!("receive queue {queue} to start");
        registers.wait(rxdctl(queue), all_set(QUEUE_ENABLE), millis(100), event)?;
        registers.write(rdt(queue), ring.size as u32 - 1);
    }
    Ok(())
}

/// Switches the receiver while the security block holds frames back, since a frame that meets the
/// switch can hang receive DMA (`ixgbe_enable_rx_dma_82599`).
pub fn set_receiving(registers: &Registers, on: bool) -> Result<()> {
    registers.set(SECRXCTRL, SECRXCTRL_RX_DIS)?;
    // Intel's drivers also go on when the block does not report that it is empty.
    if !registers.poll(millis(40), || registers.any(SECRXSTAT, SECRXSTAT_RDY))? {
        tracing::debug!(port = registers.name(), "the receive path did not drain");
    }
    if !on {
        // Time for a full packet buffer to reach the descriptors.
        registers.settle(millis(1))?;
    }
    registers.update(RXCTRL, RXCTRL_RXEN, if on { RXCTRL_RXEN } else { 0 })?;
    registers.clear(SECRXCTRL, SECRXCTRL_RX_DIS)?;
    registers.flush()
}
