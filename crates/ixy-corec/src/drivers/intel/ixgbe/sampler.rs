//! Flow Director's transmit-sampled mode, which is the driver's work (`ixgbe_atr`).

use std::net::IpAddr;
use std::sync::{Arc, RwLock};

use ixy_packet::tcp_flags::{FIN, SYN};
use ixy_packet::{Link, Packet, ether_type};

use super::flow_hash::{Fields, TYPE_IPV6, TYPE_TCP};
use super::regs::*;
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
    let packet = Packet::parse(frame).ok()?;
    let is_classified =
        matches!(packet.link(), Link::Ethernet | Link::Vlan) && !packet.is_fragment();
    let flags = packet.tcp().filter(|_| is_classified)?.flags();
    if flags & FIN != 0 || (flags & SYN == 0 && !is_due) {
        return None;
    }
    let folded = |address| match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            (0..4).fold(0, |folded, word| folded ^ (address.to_bits() >> (32 * word)) as u32)
        }
    };
    // The chip takes the first type field and the first tag as they stand.
    let field = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
    let (destination_port, source_port) = packet.ports()?;
    Some(Fields {
        flow_type: if packet.is_ipv4() { TYPE_TCP } else { TYPE_TCP | TYPE_IPV6 },
        vlan: if field(12) == ether_type::VLAN { field(14) } else { 0 },
        addresses: folded(packet.source()) ^ folded(packet.destination()),
        source_port,
        destination_port,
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
