//! A receive queue, with advanced one-buffer descriptors.

use super::queues::{Direction, Queue};
use super::regs::*;
use crate::core::Core;
use crate::frame::{Frame, Network, Transport};
use crate::ring::Ring;
use crate::route::Route;
use crate::rss::Hashed;
use crate::{DropCause, Fault, Rule};

// The second word of a descriptor that has been written back.
const DONE: u64 = 1;
const END_OF_PACKET: u64 = 1 << 1;
const DIRECTED: u64 = 1 << 2;
const VLAN_STRIPPED: u64 = 1 << 3;
const UDP_CHECKED: u64 = 1 << 4;
const TRANSPORT_CHECKED: u64 = 1 << 5;
const IP_CHECKED: u64 = 1 << 6;
const FRAME_ERROR: u64 = 1 << 29;
const TRANSPORT_ERROR: u64 = 1 << 30;
const IP_ERROR: u64 = 1 << 31;
const LENGTH_SHIFT: u32 = 32;
const LENGTH_MASK: u64 = 0xFFFF << LENGTH_SHIFT;
const VLAN_SHIFT: u32 = 48;

pub struct RxQueue {
    ring: Ring,
    block: u32,
    buffer_len: usize,
}

impl Queue for RxQueue {
    const DIRECTION: Direction = Direction::Rx;

    fn start(core: &mut Core, number: u16, ring: Ring) -> Option<Self> {
        const ADVANCED_ONE_BUFFER: u32 = 1;
        let block = rx_block(number);
        let srrctl = core.regs.get(block + SRRCTL);
        let kilobytes = srrctl & 0x1F;
        if srrctl >> 25 & 7 != ADVANCED_ONE_BUFFER || !(1..=16).contains(&kilobytes) {
            core.violate(
                Rule::Register,
                format_args!(
                    "Rx queue {number}: SRRCTL is {srrctl:#x}; only advanced descriptors \
                     with one buffer of 1 to 16 KiB are modelled"
                ),
            );
            return None;
        }
        Some(Self { ring, block, buffer_len: kilobytes as usize * 1024 })
    }

    #[inline]
    fn ring(&mut self) -> &mut Ring {
        &mut self.ring
    }
}

impl RxQueue {
    #[inline]
    pub fn follow_tail(&mut self, core: &mut Core) {
        self.ring.follow_tail(core, core.regs.doorbell(self.block + TAIL));
    }

    #[inline]
    pub fn has_descriptors(&mut self, core: &mut Core, count: usize) -> bool {
        if (self.ring.owned() as usize) < count {
            self.follow_tail(core);
        }
        self.ring.owned() as usize >= count
    }

    /// Whether a frame that finds no descriptor is dropped, or holds up the packet buffer.
    pub fn drops_when_full(&self, core: &Core) -> bool {
        core.regs.get(self.block + SRRCTL) & SRRCTL_DROP != 0
    }

    #[inline(always)]
    pub fn deliver(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Route,
    ) -> Result<(), DropCause> {
        let flags = END_OF_PACKET | if route.directed { DIRECTED } else { 0 };
        let last = [summary(core, frame, route), flags | checksum_status(frame)];
        let keeps_crc = core.regs.get(HLREG0) & HLREG0_STRIP_CRC == 0;
        if frame.vlan.is_some() || keeps_crc || frame.bytes.len() > self.buffer_len {
            return self.deliver_in_pieces(core, frame, keeps_crc, last);
        }
        if !self.has_descriptors(core, 1) {
            return Err(DropCause::NoDescriptor);
        }
        self.fill(core, &[frame.bytes], last).ok_or(DropCause::RxDma)
    }

    #[inline(never)]
    fn deliver_in_pieces(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        keeps_crc: bool,
        mut last: [u64; 2],
    ) -> Result<(), DropCause> {
        let strips = core.regs.get(self.block + CONTROL) & RXDCTL_STRIP_VLAN != 0;
        let [front, back] = match frame.vlan {
            Some(tag) if strips => {
                last[1] |= VLAN_STRIPPED | u64::from(tag) << VLAN_SHIFT;
                frame.without_vlan()
            }
            _ => [frame.bytes, &[]],
        };
        let crc = keeps_crc.then(|| crc32fast::hash(frame.bytes).to_le_bytes());
        let pieces = [front, back, crc.as_slice().as_flattened()];
        let len: usize = pieces.iter().map(|piece| piece.len()).sum();
        if !self.has_descriptors(core, len.div_ceil(self.buffer_len)) {
            return Err(DropCause::NoDescriptor);
        }
        self.scatter(core, pieces, last).ok_or(DropCause::RxDma)
    }

    /// Spreads the pieces of a frame over as many buffers as it takes.
    fn scatter(&mut self, core: &mut Core, mut rest: [&[u8]; 3], last: [u64; 2]) -> Option<()> {
        loop {
            let mut room = self.buffer_len;
            let pieces = rest.each_mut().map(|piece| {
                let (now, later) = piece.split_at(room.min(piece.len()));
                (*piece, room) = (later, room - now.len());
                now
            });
            if rest.iter().all(|piece| piece.is_empty()) {
                return self.fill(core, &pieces, last);
            }
            self.fill(core, &pieces, [0; 2])?;
        }
    }

    /// Fills the buffer at the head, and overwrites its descriptor.
    #[inline(always)]
    fn fill(&mut self, core: &mut Core, pieces: &[&[u8]], words: [u64; 2]) -> Option<()> {
        let descriptor = self.ring.address(self.ring.head);
        let [buffer, _] = core.load_descriptor(descriptor)?;
        let mut len = 0;
        for piece in pieces {
            core.dma_write(buffer.wrapping_add(len), piece)?;
            len += piece.len() as u64;
        }
        let mut status = words[1] | DONE | len << LENGTH_SHIFT;
        if status & END_OF_PACKET != 0 {
            match core.faults.take_rx() {
                Some(Fault::ImpossibleLength) => status |= LENGTH_MASK,
                Some(Fault::ZeroLength) => status &= !LENGTH_MASK,
                Some(Fault::MissingEndOfPacket) => status &= !END_OF_PACKET,
                Some(Fault::ErrorBits) => status |= FRAME_ERROR,
                _ => {}
            }
        }
        core.store_descriptor(descriptor, [words[0], status])?;
        self.ring.head = self.ring.after(self.ring.head);
        Some(())
    }
}

/// The first word: RSS type, packet type and hash.
#[inline(always)]
fn summary(core: &Core, frame: &Frame<'_>, route: Route) -> u64 {
    let network = match frame.network {
        Network::Ipv4 => 0x10,
        Network::Ipv6 => 0x40,
        Network::Other => return 0,
    };
    let transport = match frame.transport {
        Some(Transport::Tcp) => 0x100,
        Some(Transport::Udp) => 0x200,
        Some(Transport::Sctp) => 0x400,
        None => 0,
    };
    let packet_type = network | network << u8::from(frame.has_options) | transport;
    let Some((hash, hashed)) = route.hash else { return packet_type };
    let rss_type = match (frame.network, hashed, frame.transport) {
        (Network::Ipv4, Hashed::Addresses, _) => 2,
        (Network::Ipv4, _, Some(Transport::Tcp)) => 1,
        (Network::Ipv4, ..) => 7,
        (_, Hashed::Addresses, _) => 5,
        (_, _, Some(Transport::Tcp)) => 3,
        _ => 8,
    };
    let reported = core.regs.get(RXCSUM) & RXCSUM_REPORT_HASH != 0;
    packet_type | rss_type | if reported { u64::from(hash) << 32 } else { 0 }
}

#[inline(always)]
fn checksum_status(frame: &Frame<'_>) -> u64 {
    let bits = |ok, checked, error| match ok {
        Some(true) => checked,
        Some(false) => checked | error,
        None => 0,
    };
    // An erratum: UDP that has no checksum is marked as having a bad one.
    let transport_ok =
        if frame.omits_udp_checksum() { Some(false) } else { frame.transport_checksum_ok() };
    let udp = if frame.transport == Some(Transport::Udp) { UDP_CHECKED } else { 0 };
    bits(frame.ip_checksum_ok(), IP_CHECKED, IP_ERROR)
        | bits(transport_ok, TRANSPORT_CHECKED | udp, TRANSPORT_ERROR)
}
