//! Flow Director's transmit-sampled mode, which is the driver's work (`ixgbe_atr`).

use std::sync::{Arc, RwLock};

use super::flow_hash::{Fields, TYPE_IPV6, TYPE_TCP};
use super::regs::*;
use crate::offload::{Headers, IpVersion, Transport};
use crate::port::TxBackend;
use crate::{Batch, Device, Result};

const SAMPLE_EVERY: u32 = 20;

/// Whether the chip's table can take entries. It is written while the table is being emptied.
pub type Gate = Arc<RwLock<bool>>;

/// Watches one transmit queue, and points the replies of its connections at a receive queue.
pub(super) struct Sampler {
    device: Arc<dyn Device>,
    gate: Gate,
    rx_queue: u32,
    since_sample: u32,
}

impl Sampler {
    pub(super) fn new(device: Arc<dyn Device>, gate: Gate, rx_queue: usize) -> Self {
        Self { device, gate, rx_queue: rx_queue as u32, since_sample: 0 }
    }

    /// Wraps a queue, so that ports in other modes pay nothing.
    pub fn watching(self, queue: Box<dyn TxBackend>) -> Box<dyn TxBackend> {
        Box::new(Sampled { sampler: self, queue })
    }

    /// Never waits.
    fn observe(&mut self, frame: &[u8]) {
        self.since_sample = self.since_sample.saturating_add(1);
        let Some(reply) = reply_to(frame, self.since_sample >= SAMPLE_EVERY) else { return };
        let Ok(open) = self.gate.try_read() else { return };
        if *open {
            self.since_sample = 0;
            // One write, so that queues need no lock (`ixgbe_fdir_add_signature_filter_82599`).
            let command = FDIRCMD_ADD | reply.flow_type << 5 | self.rx_queue << 16;
            let hash = reply.signature_and_bucket();
            self.device.write64(FDIRHASH, u64::from(command) << 32 | u64::from(hash));
        }
    }
}

struct Sampled {
    sampler: Sampler,
    queue: Box<dyn TxBackend>,
}

impl TxBackend for Sampled {
    /// Samples first, so that no reply can come before its entry.
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        batch.iter().for_each(|frame| self.sampler.observe(&frame));
        self.queue.send(batch)
    }

    fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        self.queue.reclaim(batch)
    }
}

/// What the answer to a TCP frame will look like, if the frame is to be sampled.
fn reply_to(frame: &[u8], is_due: bool) -> Option<Fields> {
    const FIN: u8 = 1 << 0;
    const SYN: u8 = 1 << 1;
    let Headers { ip, l3, l4, .. } =
        Headers::locate(frame).filter(|headers| headers.transport == Some(Transport::Tcp))?;
    let flags = frame[l4 + 13];
    if flags & FIN != 0 || (flags & SYN == 0 && !is_due) {
        return None;
    }
    let (flow_type, addresses) = match ip {
        IpVersion::V4 => (TYPE_TCP, &frame[l3 + 12..l3 + 20]),
        IpVersion::V6 => (TYPE_TCP | TYPE_IPV6, &frame[l3 + 8..l3 + 40]),
    };
    let words = addresses.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
    let field = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
    Some(Fields {
        flow_type,
        vlan: if field(12) == 0x8100 { field(14) } else { 0 },
        addresses: words.fold(0, |folded, word| folded ^ word),
        source_port: field(l4 + 2),
        destination_port: field(l4),
        flexible: field(12),
    })
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, PacketBuilderStep, TcpHeader, VlanId};

    use super::*;

    type Step = PacketBuilderStep<TcpHeader>;

    /// The reverse of the flow whose hashes are checked against Linux's.
    fn frame(flags: fn(Step) -> Step) -> Vec<u8> {
        let tcp = PacketBuilder::ethernet2([2; 6], [4; 6])
            .single_vlan(VlanId::try_new(7).unwrap())
            .ipv4([161, 142, 100, 80], [66, 9, 149, 187], 64)
            .tcp(1766, 2794, 0, 1000);
        let mut bytes = Vec::new();
        flags(tcp).write(&mut bytes, &[]).unwrap();
        bytes
    }

    #[test]
    fn a_syn_is_always_sampled_and_a_fin_never() {
        let reply = reply_to(&frame(Step::syn), false).unwrap();
        assert_eq!(reply.signature_and_bucket(), 0x1c8e_1c92);
        assert_eq!(reply_to(&frame(Step::psh), false), None);
        assert_eq!(reply_to(&frame(Step::psh), true), Some(reply));
        assert_eq!(reply_to(&frame(Step::fin), true), None);
    }

    #[test]
    fn a_frame_that_is_cut_short_is_not_sampled() {
        let whole = frame(Step::syn);
        assert!((0..whole.len()).all(|len| reply_to(&whole[..len], true).is_none()));
    }
}
