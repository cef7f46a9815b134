//! A receive queue. The descriptor is `i40e_16byte_rx_desc` or its 32-byte extension.

use super::hmc::{Field, Hmc};
use super::identity::CRC_LEN;
use super::registers::{GLLAN_RCTL_0, QRX_TAIL};
use super::{PXE_MODE, queues};
use crate::core::Core;
use crate::frame::{Cast, Frame, Network, Transport};
use crate::ring::Ring;
use crate::{DropCause, Fault, Rule};

// The context.
const HEAD: Field = Field(0, 13);
const QLEN: Field = Field(89, 13);
const DBUFF: Field = Field(102, 7);
const DTYPE: Field = Field(114, 2);
const DSIZE: Field = Field(116, 1);
const CRCSTRIP: Field = Field(117, 1);
const L2TSEL: Field = Field(119, 1);
const RXMAX: Field = Field(174, 14);
const PREFENA: Field = Field(201, 1);

// The second word of a descriptor that is written back.
const DD: u64 = 1;
const EOF: u64 = 1 << 1;
const L2TAG1P: u64 = 1 << 2;
const L3L4P: u64 = 1 << 3;
const CRCP: u64 = 1 << 4;
const UMBCAST_SHIFT: u32 = 9;
const FLTSTAT_RSS: u64 = 3 << 12;
const IPV6EXADD: u64 = 1 << 15;
const RXE: u64 = 1 << 19;
const IPE: u64 = 1 << 22;
const L4E: u64 = 1 << 23;
const PPRS: u64 = 1 << 26;
const PTYPE_SHIFT: u32 = 30;
const LENGTH_SHIFT: u32 = 38;
const LENGTH: u64 = 0x3FFF << LENGTH_SHIFT;
/// In the third word.
const L2TAG2P: u64 = 1;

/// The chip fetches descriptors in groups of this many, and so ignores the tail's low bits.
const FETCH_GROUP: u32 = 8;
/// It writes them back in groups of this many, or when the queue's interrupt fires.
const WRITE_GROUP: u32 = 4;
const MAX_BUFFERS: usize = 5;

pub(super) struct RxQueue {
    number: u16,
    ring: Ring,
    buffer_len: usize,
    /// The longest frame, with its CRC.
    max_frame: usize,
    long_descriptors: bool,
    keeps_crc: bool,
    tag_in_first_word: bool,
    /// Finished descriptors that are not yet written back. They end at the head.
    held: [[u64; 3]; WRITE_GROUP as usize],
    held_len: u32,
}

impl RxQueue {
    /// Reads the queue's context, unless something about it is a violation.
    pub fn start(core: &mut Core, hmc: &Hmc, number: u16) -> Option<Self> {
        let context = hmc.rx_context(core, number)?;
        let buffer_len = context.get(DBUFF) as usize * 128;
        let max_frame = context.get(RXMAX) as usize;
        let flaws = [
            (core.regs.get(GLLAN_RCTL_0) & PXE_MODE != 0, "the card is still in PXE mode"),
            (context.has(HEAD), "its context's head is not 0"),
            (buffer_len < 1024, "its buffers are shorter than 1024 bytes"),
            (max_frame > MAX_BUFFERS * buffer_len, "its longest frame needs more than 5 buffers"),
            (context.has(DTYPE), "header splitting is not modelled"),
            (!context.has(PREFENA), "its context's PREFENA is clear"),
        ];
        if let Some((_, flaw)) = flaws.iter().find(|(found, _)| *found) {
            core.violate(Rule::Sequence, format_args!("Rx queue {number} cannot start: {flaw}"));
            return None;
        }
        let long_descriptors = context.has(DSIZE);
        let bytes = if long_descriptors { 32 } else { 16 };
        Some(Self {
            number,
            ring: queues::ring(core, "Rx", number, context.ring_base(), context.get(QLEN), bytes)?,
            buffer_len,
            max_frame,
            long_descriptors,
            keeps_crc: !context.has(CRCSTRIP),
            tag_in_first_word: context.has(L2TSEL),
            held: Default::default(),
            held_len: 0,
        })
    }

    #[inline]
    pub fn follow_tail(&mut self, core: &mut Core) {
        let tail = core.regs.doorbell(QRX_TAIL.at(self.number));
        self.ring.follow_tail(core, tail & !(FETCH_GROUP - 1));
    }

    /// Writes a frame to its buffers, with its tag in the descriptor if `strip_tag`.
    #[inline]
    pub fn deliver(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        hash: Option<u32>,
        strip_tag: bool,
    ) -> Result<(), DropCause> {
        if frame.bytes.len() + CRC_LEN > self.max_frame && !core.faults.has(Fault::NoFrameLimit) {
            return Err(DropCause::Oversize);
        }
        let mut words = [u64::from(hash.unwrap_or(0)) << 32, status(frame), 0];
        words[1] |= if hash.is_some() { FLTSTAT_RSS } else { 0 };
        let tag = frame.vlan.filter(|_| strip_tag);
        if tag.is_none() && !self.keeps_crc {
            return self.fill(core, frame.bytes, words);
        }

        let mut bytes = frame.bytes.to_vec();
        if let Some(tag) = tag {
            bytes = frame.without_vlan().concat();
            if self.tag_in_first_word {
                words[0] |= u64::from(tag) << 16;
                words[1] |= L2TAG1P;
            } else {
                words[2] = u64::from(tag) << 48 | L2TAG2P;
            }
        }
        if self.keeps_crc {
            bytes.extend(crc32fast::hash(frame.bytes).to_le_bytes());
            words[1] |= CRCP;
        }
        self.fill(core, &bytes, words)
    }

    /// `last` is the write-back of the frame's last descriptor, but for its length.
    #[inline]
    fn fill(&mut self, core: &mut Core, bytes: &[u8], last: [u64; 3]) -> Result<(), DropCause> {
        if self.room() < bytes.len() {
            self.follow_tail(core);
            if self.room() < bytes.len() {
                return Err(DropCause::NoDescriptor);
            }
        }
        let mut rest = bytes;
        while rest.len() > self.buffer_len {
            let (part, after) = rest.split_at(self.buffer_len);
            self.write_buffer(core, part).ok_or(DropCause::RxDma)?;
            self.finish(core, [0, DD | (part.len() as u64) << LENGTH_SHIFT, 0]);
            rest = after;
        }
        self.write_buffer(core, rest).ok_or(DropCause::RxDma)?;
        let status = last[1] | (rest.len() as u64) << LENGTH_SHIFT;
        let status = match core.faults.take_rx() {
            None => status,
            Some(Fault::ImpossibleLength) => status | LENGTH,
            Some(Fault::ZeroLength) => status & !LENGTH,
            Some(Fault::MissingEndOfPacket) => status & !EOF,
            Some(_) => status | RXE,
        };
        self.finish(core, [last[0], status, last[2]]);
        Ok(())
    }

    /// The bytes that the buffers up to the tail can take.
    #[inline]
    fn room(&self) -> usize {
        self.ring.owned() as usize * self.buffer_len
    }

    #[inline]
    fn write_buffer(&mut self, core: &mut Core, bytes: &[u8]) -> Option<()> {
        let [buffer, header] = core.load_descriptor(self.ring.address(self.ring.head))?;
        if header & DD != 0 {
            let detail = format_args!(
                "Rx queue {}: descriptor {} was handed over with DD still set",
                self.number, self.ring.head
            );
            core.violate(Rule::Descriptor, detail);
            return None;
        }
        core.dma_write(buffer, bytes)
    }

    /// Moves the head past a descriptor that will be written back as `words`.
    #[inline]
    fn finish(&mut self, core: &mut Core, words: [u64; 3]) {
        self.held[self.held_len as usize] = words;
        self.held_len += 1;
        self.ring.head = self.ring.after(self.ring.head);
        if self.ring.head.is_multiple_of(WRITE_GROUP) {
            self.write_back(core);
        }
    }

    #[inline]
    pub fn write_back(&mut self, core: &mut Core) {
        let held = std::mem::take(&mut self.held_len);
        // A group never straddles the ring's end.
        let end = if self.ring.head == 0 { self.ring.len } else { self.ring.head };
        for (index, &[first, second, third]) in (end - held..end).zip(&self.held) {
            let address = self.ring.address(index);
            if self.long_descriptors {
                core.store_descriptor(address + 16, [third, 0]);
            }
            core.store_descriptor(address, [first, second]);
        }
    }
}

/// The status, error bits and packet type of a frame's last descriptor.
#[inline]
fn status(frame: &Frame<'_>) -> u64 {
    let cast: u64 = match frame.cast() {
        Cast::Unicast => 0,
        Cast::Multicast => 1,
        Cast::Broadcast => 2,
    };
    let mut status = DD | EOF | cast << UMBCAST_SHIFT;
    // The numbers of Linux's `i40e_ptype_lookup`.
    let fragment_type = match frame.network {
        Network::Other => return status | 1 << PTYPE_SHIFT,
        Network::Ipv4 => 22,
        Network::Ipv6 => 88,
    };
    let packet_type: u64 = fragment_type
        + match frame.transport {
            None if frame.is_fragment => 0,
            None => 1,
            Some(Transport::Udp) => 2,
            Some(Transport::Tcp) => 4,
            Some(Transport::Sctp) => 5,
        };
    status |= L3L4P | packet_type << PTYPE_SHIFT;
    if frame.ip_checksum_ok() == Some(false) {
        status |= IPE;
    }
    match frame.transport_checksum_ok() {
        Some(false) => status | L4E,
        None if frame.transport.is_some() && !frame.omits_udp_checksum() => {
            // Both bits tell Linux that the transport checksum was not checked.
            status
                | if frame.network == Network::Ipv6 && frame.has_options { IPV6EXADD } else { PPRS }
        }
        _ => status,
    }
}
