//! The statistics registers. Reading does not clear them, and they wrap at 48 or 32 bits.

use super::identity::{CRC_LEN, Share};
use crate::DropCause;
use crate::core::{Core, Sent};
use crate::frame::Frame;
use crate::quirk::KINDS_OF_DAMAGE;

/// Counters start this far from wrapping, so that a driver meets the wrap at once.
const BEFORE_WRAP: u64 = 100;
/// `GL_RXERR1` has the physical functions after this many virtual ones.
const VIRTUAL_FUNCTIONS: u32 = 128;

/// Bytes with their CRCs, then unicast, multicast and broadcast frames.
#[derive(Debug, Clone, Copy, Default)]
struct Traffic([u64; 4]);

impl Traffic {
    #[inline]
    fn add(&mut self, Sent { frames, bytes, cast }: Sent) {
        self.0[0] += bytes + frames * CRC_LEN as u64;
        self.0[1 + cast as usize] += frames;
    }
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    port_received: Traffic,
    vsi_received: Traffic,
    port_sent: Traffic,
    vsi_sent: Traffic,
    port_oversize: u64,
    queue_oversize: u64,
    discarded: u64,
    damaged: [u64; KINDS_OF_DAMAGE],
    link_down: u64,
    transmit_errors: u64,
    is_published: bool,
}

impl Counters {
    /// A frame that reached the VSI counts as received, even if it is dropped there.
    #[inline]
    pub fn count_arrival(
        &mut self,
        frame: &Frame<'_>,
        reached_vsi: bool,
        outcome: Result<(), DropCause>,
    ) {
        self.is_published = false;
        let traffic = Sent { frames: 1, bytes: frame.bytes.len() as u64, cast: frame.cast() };
        match (reached_vsi, outcome) {
            (false, Err(DropCause::Oversize)) => return self.port_oversize += 1,
            (false, _) => return self.port_received.add(traffic),
            (true, Ok(())) => {}
            (true, Err(DropCause::Oversize)) => self.queue_oversize += 1,
            (true, Err(_)) => self.discarded += 1,
        }
        self.port_received.add(traffic);
        self.vsi_received.add(traffic);
    }

    #[inline]
    pub fn count_sent(&mut self, sent: Sent) {
        self.is_published = false;
        self.port_sent.add(sent);
        self.vsi_sent.add(sent);
    }

    pub fn count_firmware_frame(&mut self, sent: Sent) {
        self.is_published = false;
        self.port_sent.add(sent);
    }

    pub fn count_damaged(&mut self, kind: usize) {
        self.is_published = false;
        self.damaged[kind] += 1;
    }

    pub fn count_link_down(&mut self) {
        self.is_published = false;
        self.link_down += 1;
    }

    pub fn count_transmit_error(&mut self) {
        self.is_published = false;
        self.transmit_errors += 1;
    }

    /// Brings the register image up to date. `vsi` is the main VSI's statistics index.
    #[inline]
    pub fn publish(&mut self, core: &mut Core, vsi: u16) {
        if !std::mem::replace(&mut self.is_published, true) {
            self.write(core, vsi.into());
        }
    }

    fn write(&self, core: &mut Core, vsi: u32) {
        let port = u32::from(Share(core.function).port());
        let function = VIRTUAL_FUNCTIONS + u32::from(core.function);
        let mut set = |base: u32, index: u32, width: u32, count: u64| {
            let value = count.wrapping_sub(BEFORE_WRAP) & (u64::MAX >> (64 - width));
            core.regs.set(base + 8 * index, value as u32);
            core.regs.set(base + 8 * index + 4, (value >> 32) as u32);
        };
        // GLPRT_ and GLV_ GORC, UPRC, MPRC and BPRC; then GOTC, UPTC, MPTC and BPTC.
        for (bases, index, traffic) in [
            ([0x30_0000, 0x30_05A0, 0x30_05C0, 0x30_05E0], port, self.port_received),
            ([0x35_8000, 0x36_C000, 0x36_CC00, 0x36_D800], vsi, self.vsi_received),
            ([0x30_0680, 0x30_09C0, 0x30_09E0, 0x30_0A00], port, self.port_sent),
            ([0x32_8000, 0x33_C000, 0x33_CC00, 0x33_D800], vsi, self.vsi_sent),
        ] {
            bases.into_iter().zip(traffic.0).for_each(|(base, count)| set(base, index, 48, count));
        }
        // GLPRT_ CRCERRS, RLEC, RUC, RFC and RJC.
        let bases = [0x30_0080, 0x30_00A0, 0x30_0100, 0x30_0560, 0x30_0580];
        bases.into_iter().zip(self.damaged).for_each(|(base, count)| set(base, port, 32, count));
        set(0x30_0120, port, 32, self.port_oversize); // GLPRT_ROC
        set(0x30_0A20, port, 32, self.link_down); // GLPRT_TDOLD
        set(0x31_0000, vsi, 32, self.discarded); // GLV_RDPC
        set(0x31_8000, function, 64, self.queue_oversize + BEFORE_WRAP); // GL_RXERR1 starts at 0
        set(0x34_4000, vsi, 32, self.transmit_errors); // GLV_TEPC
    }
}
