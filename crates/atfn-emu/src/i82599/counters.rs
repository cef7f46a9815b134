//! The statistics registers, which clear when they are read.

use std::collections::HashMap;
use std::mem::take;

use super::regs::*;
use crate::DropCause;
use crate::core::{Core, Sent};
use crate::frame::{Cast, Frame};
use crate::quirk::KINDS_OF_DAMAGE;

const CRC: u64 = 4;
const RQSMR: u32 = 0x02300;
const TQSM: u32 = 0x08600;

/// The good frames of one direction.
#[derive(Default)]
struct Traffic {
    packets: u64,
    bytes: u64,
    /// By [`Cast`].
    casts: [u64; 3],
    /// Of up to 64, 127, 255, 511 and 1023 bytes, and longer.
    sizes: [u64; 6],
}

impl Traffic {
    #[inline]
    fn add(&mut self, frames: u64, bytes: u64, wire_len: u64, cast: Cast) {
        self.packets += frames;
        self.bytes += bytes;
        self.casts[cast as usize] += frames;
        self.sizes[if wire_len <= 64 { 0 } else { (wire_len.ilog2() as usize - 5).min(5) }] +=
            frames;
    }
}

/// One of the 16 sets of counters that queues are mapped to.
#[derive(Default)]
struct QueueSet {
    rx_packets: u64,
    rx_bytes: u64,
    rx_dropped: u64,
    tx_packets: u64,
    tx_bytes: u64,
}

#[derive(Default)]
pub struct Counters {
    rx: Traffic,
    tx: Traffic,
    total_rx_packets: u64,
    total_rx_bytes: u64,
    total_tx_packets: u64,
    dma_rx_packets: u64,
    dma_tx_packets: u64,
    missed: u64,
    oversize: u64,
    damaged: [u64; KINDS_OF_DAMAGE],
    sets: [QueueSet; 16],
    /// The top bits of 36-bit counters, kept when the low word was read.
    latched: HashMap<u32, u32>,
}

impl Counters {
    #[inline]
    fn set_of(&mut self, core: &Core, map: u32, queue: u16) -> &mut QueueSet {
        let entries = core.regs.get(map + u32::from(queue & !3));
        &mut self.sets[(entries >> (8 * (queue % 4)) & 0xF) as usize]
    }

    /// `missed`: the frame was lost in the packet buffer, not at its queue.
    #[inline(always)]
    pub fn received(
        &mut self,
        core: &Core,
        frame: &Frame<'_>,
        queue: u16,
        outcome: Result<(), DropCause>,
        missed: bool,
    ) {
        let wire_len = frame.bytes.len() as u64 + CRC;
        let stripped = core.regs.get(HLREG0) & HLREG0_STRIP_CRC != 0;
        let len = if stripped { wire_len - CRC } else { wire_len };
        self.total_rx_packets += 1;
        self.total_rx_bytes += wire_len;
        match outcome {
            Ok(()) => {
                self.dma_rx_packets += 1;
                let set = self.set_of(core, RQSMR, queue);
                set.rx_packets += 1;
                set.rx_bytes += len;
            }
            Err(DropCause::Filtered) => return,
            Err(DropCause::Oversize) => return self.oversize += 1,
            Err(_) if missed => self.missed += 1,
            Err(_) => self.set_of(core, RQSMR, queue).rx_dropped += 1,
        }
        // An erratum: missed frames count as good ones too.
        self.rx.add(1, len, wire_len, frame.cast());
    }

    pub fn received_damaged(&mut self, kind: usize) {
        self.total_rx_packets += 1;
        self.damaged[kind] += 1;
    }

    #[inline]
    pub fn sent(&mut self, core: &Core, queue: u16, sent: Sent) {
        let Sent { frames, bytes, cast } = sent;
        let len = if frames > 1 { bytes / frames } else { bytes };
        self.tx.add(frames, bytes + CRC * frames, len + CRC, cast);
        self.total_tx_packets += frames;
        self.dma_tx_packets += frames;
        let set = self.set_of(core, TQSM, queue);
        set.tx_packets += frames;
        set.tx_bytes += bytes;
    }

    /// The counter whose low word is at `offset`, and whether it has a high word.
    fn find(&mut self, offset: u32) -> Option<(&mut u64, bool)> {
        let index = |first: u32, stride: u32| ((offset - first) / stride) as usize;
        Some(match (offset, offset % 0x40) {
            (0x02F50, _) => (&mut self.dma_rx_packets, false), // RXDGPC
            (0x03FA0, _) => (&mut self.missed, false),         // MPC[0]
            (0x04000, _) => (&mut self.damaged[0], false),     // CRCERRS
            (0x04040, _) => (&mut self.damaged[1], false),     // RLEC
            (0x040A4, _) => (&mut self.damaged[2], false),     // RUC
            (0x040A8, _) => (&mut self.damaged[3], false),     // RFC
            (0x040B0, _) => (&mut self.damaged[4], false),     // RJC
            (0x0405C..=0x04070, _) => (&mut self.rx.sizes[index(0x0405C, 4)], false), // PRC64…
            (0x04074, _) => (&mut self.rx.packets, false),     // GPRC
            (0x04078, _) => (&mut self.rx.casts[Cast::Broadcast as usize], false), // BPRC
            (0x0407C, _) => (&mut self.rx.casts[Cast::Multicast as usize], false), // MPRC
            (0x04080, _) => (&mut self.tx.packets, false),     // GPTC
            (0x04088, _) => (&mut self.rx.bytes, true),        // GORC
            (0x04090, _) => (&mut self.tx.bytes, true),        // GOTC
            (0x040AC, _) => (&mut self.oversize, false),       // ROC
            (0x040C0, _) => (&mut self.total_rx_bytes, true),  // TOR
            (0x040D0, _) => (&mut self.total_rx_packets, false), // TPR
            (0x040D4, _) => (&mut self.total_tx_packets, false), // TPT
            (0x040D8..=0x040EC, _) => (&mut self.tx.sizes[index(0x040D8, 4)], false), // PTC64…
            (0x040F0, _) => (&mut self.tx.casts[Cast::Multicast as usize], false), // MPTC
            (0x040F4, _) => (&mut self.tx.casts[Cast::Broadcast as usize], false), // BPTC
            (0x087A0, _) => (&mut self.dma_tx_packets, false), // TXDGPC
            // QPRC, QBRC, QPRDC, QPTC at both its addresses, and QBTC.
            (0x01000..0x01400, 0x30) => (&mut self.sets[index(0x01000, 0x40)].rx_packets, false),
            (0x01000..0x01400, 0x34) => (&mut self.sets[index(0x01000, 0x40)].rx_bytes, true),
            (0x01400..0x01800, 0x30) => (&mut self.sets[index(0x01400, 0x40)].rx_dropped, false),
            (0x06000..0x06400, 0x30) => (&mut self.sets[index(0x06000, 0x40)].tx_packets, false),
            (0x08680..0x086C0, _) => (&mut self.sets[index(0x08680, 4)].tx_packets, false),
            (0x08700..0x08780, _) if offset.is_multiple_of(8) => {
                (&mut self.sets[index(0x08700, 8)].tx_bytes, true)
            }
            _ => return None,
        })
    }

    /// Counters stick at their largest value.
    pub fn read(&mut self, offset: u32) -> Option<u32> {
        let Some((counter, is_wide)) = self.find(offset) else {
            return self.latched.remove(&offset);
        };
        let count = take(counter).min(if is_wide { (1 << 36) - 1 } else { u32::MAX.into() });
        if is_wide {
            self.latched.insert(offset + 4, (count >> 32) as u32);
        }
        Some(count as u32)
    }
}
