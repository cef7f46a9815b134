//! A transmit queue. The descriptors are `i40e_tx_desc` and `i40e_tx_context_desc`.

use super::counters::Counters;
use super::hmc::{Field, Hmc};
use super::identity::{CRC_LEN, MAX_FRAME};
use super::registers::{QTX_CTL, QTX_HEAD, QTX_TAIL};
use super::switch::Switch;
use super::{malicious, queues};
use crate::core::Core;
use crate::frame::Transport;
use crate::offload::{Offload, Segmentation};
use crate::ring::Ring;
use crate::{DropCause, Fault, Quirk, Rule};

// The context.
const NEW_CONTEXT: Field = Field(30, 1);
const HEAD_WB_ENA: Field = Field(160, 1);
const QLEN: Field = Field(161, 13);
const HEAD_WB_ADDR: Field = Field(192, 64);
const RDYLIST: Field = Field(980, 10);

const QTX_CTL_PF_QUEUE: u32 = 2;

// A descriptor's second word.
const DTYPE: u64 = 0xF;
const DATA: u64 = 0;
const CONTEXT: u64 = 1;
const FILTER_PROGRAM: u64 = 8;
const DONE: u64 = 0xF;
const EOP: u64 = 1 << 4;
const RS: u64 = 1 << 5;
const ICRC: u64 = 1 << 6;
const IL2TAG1: u64 = 1 << 7;
const DUMMY: u64 = 1 << 8;
/// Every command bit that asks for a change to the frame.
const OFFLOADS: u64 = IL2TAG1 | 0x3 << 9 | 0x3 << 12;
const CONTEXT_TSO: u64 = 1 << 4;
/// In a context descriptor's first word.
const TUNNEL_PARAMETERS: u64 = 0xFF_FFFF;

const MIN_FRAME: usize = 17;
const MAX_BUFFERS: usize = 8;
const MSS: std::ops::RangeInclusive<usize> = 64..=9674;

fn bits(word: u64, first: u32, width: u32) -> usize {
    (word >> first & ((1 << width) - 1)) as usize
}

/// Why no frame came of the descriptors at the head.
enum Stall {
    /// The tail stands before the frame's end.
    Incomplete,
    /// The chip takes the driver for malicious.
    Malicious(Rule, &'static str),
    /// A DMA access was refused, or the event was asked for; there is no more to report.
    Halted,
}

/// One frame's descriptors, with its bytes gathered.
struct Gathered {
    /// The second words of its first data descriptor, of its last, and of its TSO context if any.
    first: u64,
    last: u64,
    tso: Option<u64>,
    last_index: u32,
    buffers: usize,
}

pub(super) struct TxQueue {
    pub number: u16,
    ring: Ring,
    /// Where the head is written, in place of marking descriptors as done.
    head_address: Option<u64>,
    /// A malicious-driver event has stopped it, until it is disabled.
    stopped: bool,
}

impl TxQueue {
    /// Reads the queue's context, unless something about it is a violation.
    pub fn start(
        core: &mut Core,
        hmc: &Hmc,
        switch: &Switch,
        number: u16,
        pre_disabled: bool,
    ) -> Option<Self> {
        let context = hmc.tx_context(core, number)?;
        let owner = u32::from(core.function) << 2 | QTX_CTL_PF_QUEUE;
        let flaws = [
            (pre_disabled, "its flag in GLLAN_TXPRE_QDIS is set"),
            (core.regs.get(QTX_CTL.at(number)) != owner, "QTX_CTL does not give it to this PF"),
            (core.regs.get(QTX_HEAD.at(number)) != 0, "QTX_HEAD is not 0"),
            (!context.has(NEW_CONTEXT), "its context is not marked as new"),
            (!switch.has_queue_set(context.get(RDYLIST) as u16), "its queue set is no VSI's"),
        ];
        if let Some((_, flaw)) = flaws.iter().find(|(found, _)| *found) {
            core.violate(Rule::Sequence, format_args!("Tx queue {number} cannot start: {flaw}"));
            return None;
        }
        // Neither Linux nor DPDK clears the tail of a queue that they start again.
        core.regs.set(QTX_TAIL.at(number), 0);
        Some(Self {
            number,
            ring: queues::ring(core, "Tx", number, context.ring_base(), context.get(QLEN), 16)?,
            head_address: context.has(HEAD_WB_ENA).then(|| context.get(HEAD_WB_ADDR)),
            stopped: false,
        })
    }

    /// Sends every whole frame up to the tail. Returns whether there was one.
    #[inline]
    pub fn transmit(&mut self, core: &mut Core, counters: &mut Counters, link_up: bool) -> bool {
        let tail = core.regs.doorbell(QTX_TAIL.at(self.number));
        if tail == self.ring.head && tail == self.ring.tail || self.stopped {
            return false;
        }
        self.ring.follow_tail(core, tail);
        let start = self.ring.head;
        let mut next =
            if core.faults.has(Fault::MaliciousTransmit) { Err(Stall::Halted) } else { Ok(()) };
        while next.is_ok() && self.ring.head != self.ring.tail {
            next = self.send_frame(core, counters, link_up);
        }
        if let Err(Stall::Malicious(rule, why)) = next {
            let (queue, head) = (self.number, self.ring.head);
            core.violate(rule, format_args!("Tx queue {queue} stops at descriptor {head}: {why}"));
        }
        if let Err(Stall::Malicious(..) | Stall::Halted) = next {
            self.stopped = true;
            core.drop_frame(DropCause::BadTransmit);
            counters.count_transmit_error();
            malicious::report(core, self.number);
        }
        if !core.quirks.has(Quirk::StaleHead) {
            core.regs.set(QTX_HEAD.at(self.number), self.ring.head);
        }
        self.ring.head != start
    }

    #[inline]
    fn send_frame(
        &mut self,
        core: &mut Core,
        counters: &mut Counters,
        link_up: bool,
    ) -> Result<(), Stall> {
        let frame = self.gather(core)?;
        // A dummy frame only tells Flow Director what a filter is to match.
        if frame.first & DUMMY == 0 {
            let offload = frame.check(core.gathered())?;
            if link_up {
                counters.count_sent(core.send(self.number, &offload));
            } else {
                core.drop_frame(DropCause::LinkDown);
                counters.count_link_down();
            }
        }
        self.ring.head = self.ring.after(frame.last_index);
        if frame.last & RS != 0 {
            match self.head_address {
                Some(_) => self.write_back(core),
                None => _ = core.store_u64(self.ring.address(frame.last_index) + 8, DONE),
            }
        }
        Ok(())
    }

    #[inline]
    fn gather(&self, core: &mut Core) -> Result<Gathered, Stall> {
        let malformed = |why| Err(Stall::Malicious(Rule::Descriptor, why));
        let mut frame = Gathered { first: 0, last: 0, tso: None, last_index: 0, buffers: 0 };
        let mut index = self.ring.head;
        core.begin_frame();
        while index != self.ring.tail {
            let [address, word] =
                core.load_descriptor(self.ring.address(index)).ok_or(Stall::Halted)?;
            match word & DTYPE {
                DATA if bits(word, 34, 14) == 0 => return malformed("a buffer is empty"),
                DATA => {
                    core.gather(address, bits(word, 34, 14)).ok_or(Stall::Halted)?;
                    if frame.buffers == 0 {
                        frame.first = word;
                    }
                    frame.buffers += 1;
                    if word & EOP != 0 {
                        return Ok(Gathered { last: word, last_index: index, ..frame });
                    }
                }
                _ if frame.buffers > 0 => return malformed("a frame's buffers are interrupted"),
                CONTEXT if address & TUNNEL_PARAMETERS != 0 => {
                    return malformed("offloads for tunnels are not modelled");
                }
                CONTEXT => frame.tso = (word & CONTEXT_TSO != 0).then_some(word),
                FILTER_PROGRAM => {}
                DONE => return malformed("a descriptor was not rewritten since it was sent"),
                _ => return malformed("a descriptor is of no known type"),
            }
            index = self.ring.after(index);
        }
        Err(Stall::Incomplete)
    }

    /// Writes the head to memory, if the context asks for that.
    pub fn write_back(&self, core: &mut Core) {
        if let Some(address) = self.head_address {
            core.store_u32(address, self.ring.head);
        }
    }
}

impl Gathered {
    /// The offloads of a frame of `len` bytes that the chip is willing to send.
    #[inline]
    fn check(&self, len: usize) -> Result<Offload, Stall> {
        let refuse = |rule, why| Err(Stall::Malicious(rule, why));
        if self.first & self.last & ICRC == 0 {
            return refuse(Rule::Descriptor, "a data descriptor lacks ICRC");
        }
        if len < MIN_FRAME {
            return refuse(Rule::FrameLength, "the frame is shorter than 17 bytes");
        }
        let Some(context) = self.tso else {
            if len + CRC_LEN > MAX_FRAME {
                return refuse(Rule::FrameLength, "the frame is longer than 9724 bytes");
            }
            if self.buffers > MAX_BUFFERS {
                return refuse(Rule::Descriptor, "the frame has more than 8 buffers");
            }
            return Ok(if self.first & OFFLOADS == 0 {
                Offload::default()
            } else {
                self.offload()
            });
        };
        let offload = self.offload();
        let header_len = offload.mac_len + offload.ip_len + 4 * bits(self.first, 30, 4);
        let mss = bits(context, 50, 14);
        if !MSS.contains(&mss) {
            return refuse(Rule::Descriptor, "the segment size is outside 64 to 9674");
        }
        if header_len + bits(context, 30, 18) != len {
            return refuse(Rule::Descriptor, "the buffers do not add up to the TSO length");
        }
        Ok(Offload { segment: Some(Segmentation { header_len, mss }), ..offload })
    }

    fn offload(&self) -> Offload {
        const IPV4_WITH_CHECKSUM: usize = 3;
        let word = self.first;
        let transports = [None, Some(Transport::Tcp), Some(Transport::Sctp), Some(Transport::Udp)];
        Offload {
            mac_len: 2 * bits(word, 16, 7),
            ip_len: 4 * bits(word, 23, 7),
            ipv4_checksum: bits(word, 9, 2) == IPV4_WITH_CHECKSUM,
            transport: transports[bits(word, 12, 2)],
            segment: None,
            vlan: (word & IL2TAG1 != 0).then_some((word >> 48) as u16),
        }
    }
}
