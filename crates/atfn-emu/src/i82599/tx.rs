//! A transmit queue, with legacy, advanced and context descriptors.

use super::counters::Counters;
use super::queues::{Direction, Queue};
use super::regs::*;
use crate::core::Core;
use crate::frame::{MIN_FRAME, Transport};
use crate::offload::{Offload, Segmentation};
use crate::ring::Ring;
use crate::{DropCause, Rule};

// The second word of a descriptor.
const TYPE: u64 = 0xF << 20;
const TYPE_CONTEXT: u64 = 2 << 20;
const TYPE_DATA: u64 = 3 << 20;
const END_OF_PACKET: u64 = 1 << 24;
const INSERT_CRC: u64 = 1 << 25;
const LEGACY_CHECKSUM: u64 = 1 << 26;
const REPORT_STATUS: u64 = 1 << 27;
const ADVANCED: u64 = 1 << 29;
const INSERT_VLAN: u64 = 1 << 30;
const SEGMENT: u64 = 1 << 31;
const DONE: u64 = 1 << 32;
const CONTEXT_INDEX_SHIFT: u32 = 36;
const IP_CHECKSUM: u64 = 1 << 40;
const TRANSPORT_CHECKSUM: u64 = 1 << 41;
const OFFLOADS: u64 = IP_CHECKSUM | TRANSPORT_CHECKSUM | SEGMENT | INSERT_VLAN;
const PAYLOAD_SHIFT: u32 = 46;

const SHORTEST: usize = 17;
const LONGEST: usize = 15872;

pub struct TxQueue {
    ring: Ring,
    number: u16,
    contexts: [Option<[u64; 2]>; 2],
    /// TXDCTL.WTHRESH. Above 0, RS is ignored and all descriptors are written back in batches.
    threshold: usize,
    /// Where the head is written, in place of descriptors.
    head_address: Option<u64>,
    /// The finished descriptors that are to be written back.
    finished: Vec<u32>,
    /// Whether any were, since this was last taken.
    pub wrote_back: bool,
}

impl Queue for TxQueue {
    const DIRECTION: Direction = Direction::Tx;

    fn start(core: &mut Core, number: u16, ring: Ring) -> Option<Self> {
        let block = tx_block(number);
        if core.regs.get(DMATXCTL) & DMATXCTL_ENABLE == 0 {
            let detail = format_args!("Tx queue {number} was enabled before DMATXCTL.TE");
            core.violate(Rule::Sequence, detail);
            return None;
        }
        let write_back = core.regs.get_pair(block + TDWBAL);
        let head_address = (write_back & 1 != 0).then_some(write_back & !3);
        if let Some(address) = head_address.filter(|address| !address.is_multiple_of(16)) {
            core.violate(
                Rule::RingLayout,
                format_args!(
                    "Tx queue {number}: head write-back at {address:#x} needs 16-byte alignment"
                ),
            );
            return None;
        }
        let threshold = (core.regs.get(block + CONTROL) >> 16 & 0x7F) as usize;
        let (contexts, finished) = ([None; 2], Vec::new());
        Some(Self { ring, number, contexts, threshold, head_address, finished, wrote_back: false })
    }

    #[inline]
    fn ring(&mut self) -> &mut Ring {
        &mut self.ring
    }
}

impl TxQueue {
    /// Sends every whole frame up to the tail. `None` if a violation has hung the queue.
    #[inline]
    pub fn drain(&mut self, core: &mut Core, counters: &mut Counters) -> Option<()> {
        self.ring.follow_tail(core, core.regs.doorbell(tx_block(self.number) + TAIL));
        let (mut next, mut first, mut whole) = (self.ring.head, None, self.finished.len());
        core.begin_frame();
        while next != self.ring.tail {
            let descriptor @ [buffer, command] = core.load_descriptor(self.ring.address(next))?;
            let len = command as u16 as usize;
            let is_context = command & (ADVANCED | TYPE) == ADVANCED | TYPE_CONTEXT;
            if is_context && first.is_none() {
                self.contexts[(command >> CONTEXT_INDEX_SHIFT & 1) as usize] = Some(descriptor);
            } else if len > 0 && (command & ADVANCED == 0 || command & TYPE == TYPE_DATA) {
                core.gather(buffer, len)?;
                first.get_or_insert(command);
            } else {
                let queue = self.number;
                core.violate(
                    Rule::Descriptor,
                    format_args!(
                        "Tx queue {queue}: descriptor {next} ({command:#x}) holds no data"
                    ),
                );
                return None;
            }
            if self.threshold > 0 || (!is_context && command & REPORT_STATUS != 0) {
                self.finished.push(next);
            }
            next = self.ring.after(next);
            if let Some(first) = first.take_if(|_| command & END_OF_PACKET != 0) {
                self.send(core, counters, first);
                core.begin_frame();
                self.ring.head = next;
                if self.finished.len() >= self.threshold.max(1) {
                    self.write_back(core)?;
                }
                whole = self.finished.len();
            }
        }
        // The tail may stop in the middle of a frame, which is then read again.
        self.finished.truncate(whole);
        Some(())
    }

    /// Whether finished descriptors wait for more, or for the timer of the queue's vector.
    #[inline]
    pub fn holds_back(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn write_back(&mut self, core: &mut Core) -> Option<()> {
        match self.head_address {
            Some(address) => core.store_u32(address, self.ring.head)?,
            None => {
                for &index in &self.finished {
                    core.store_u64(self.ring.address(index) + 8, DONE)?;
                }
            }
        }
        self.finished.clear();
        self.wrote_back = true;
        Some(())
    }

    /// Sends the gathered frame as its first descriptor's `command` says.
    #[inline]
    fn send(&self, core: &mut Core, counters: &mut Counters, command: u64) {
        const PLAIN: u64 = ADVANCED | INSERT_CRC;
        const DECIDING: u64 = PLAIN | OFFLOADS | !0 << PAYLOAD_SHIFT;
        let len = core.gathered();
        if command & DECIDING == PLAIN | (len as u64) << PAYLOAD_SHIFT
            && (MIN_FRAME..=LONGEST).contains(&len)
            && core.regs.get(HLREG0) & HLREG0_TX_CRC != 0
        {
            let sent = core.send(self.number, &Offload::default());
            counters.sent(core, self.number, sent);
        } else {
            self.send_unusual(core, counters, command);
        }
    }

    #[inline(never)]
    fn send_unusual(&self, core: &mut Core, counters: &mut Counters, command: u64) {
        match self.check(core, command) {
            Ok(offload) => {
                let sent = core.send(self.number, &offload);
                counters.sent(core, self.number, sent);
            }
            Err((rule, why)) => {
                let (queue, len) = (self.number, core.gathered());
                core.violate(rule, format_args!("Tx queue {queue}: a frame of {len} bytes {why}"));
                core.drop_frame(DropCause::BadTransmit);
            }
        }
    }

    #[inline]
    fn check(&self, core: &Core, command: u64) -> Result<Offload, (Rule, &'static str)> {
        let (len, mac) = (core.gathered(), core.regs.get(HLREG0));
        let offload = self.offload(command).map_err(|why| (Rule::Descriptor, why))?;
        let (headers, longest) =
            offload.segment.map_or((0, len), |cut| (cut.header_len, cut.header_len + cut.mss));
        if len < SHORTEST || longest > LONGEST {
            Err((Rule::FrameLength, "is outside the limits of 17 and 15,872"))
        } else if len < MIN_FRAME && mac & HLREG0_TX_PAD == 0 {
            Err((Rule::FrameLength, "is a runt, since HLREG0.TXPADEN is off"))
        } else if command & INSERT_CRC == 0 || mac & HLREG0_TX_CRC == 0 {
            Err((Rule::Descriptor, "gets no CRC, which needs IFCS and HLREG0.TXCRCEN"))
        } else if command & ADVANCED != 0 && (command >> PAYLOAD_SHIFT) as usize + headers != len {
            Err((Rule::Descriptor, "has another length in PAYLEN"))
        } else {
            Ok(offload)
        }
    }

    #[inline]
    fn offload(&self, command: u64) -> Result<Offload, &'static str> {
        let has = |bits| command & bits != 0;
        if !has(ADVANCED) {
            if has(LEGACY_CHECKSUM) {
                return Err("asks for a legacy checksum, which is not modelled");
            }
            let vlan = has(INSERT_VLAN).then_some((command >> 48) as u16);
            return Ok(Offload { vlan, ..Offload::default() });
        }
        if !has(OFFLOADS) {
            return Ok(Offload::default());
        }
        let context = self.contexts[(command >> CONTEXT_INDEX_SHIFT & 1) as usize];
        let [lengths, options] = context.ok_or("asks for an offload, but has no context")?;
        let (mac_len, ip_len) = ((lengths >> 9 & 0x7F) as usize, (lengths & 0x1FF) as usize);
        let transport = match options >> 11 & 3 {
            _ if !has(TRANSPORT_CHECKSUM) => None,
            0 => Some(Transport::Udp),
            1 => Some(Transport::Tcp),
            2 => Some(Transport::Sctp),
            _ => return Err("asks for a transport checksum of a reserved type"),
        };
        const CONTEXT_IS_IPV4: u64 = 1 << 10;
        if has(IP_CHECKSUM) && options & CONTEXT_IS_IPV4 == 0 {
            return Err("asks for an IPv4 checksum, but its context says IPv6");
        }
        Ok(Offload {
            mac_len,
            ip_len,
            ipv4_checksum: has(IP_CHECKSUM),
            transport,
            segment: has(SEGMENT).then_some(Segmentation {
                header_len: mac_len + ip_len + (options >> 40 & 0xFF) as usize,
                mss: (options >> 48) as usize,
            }),
            vlan: has(INSERT_VLAN).then_some((lengths >> 16) as u16),
        })
    }
}
