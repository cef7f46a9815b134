//! Turns what the kernel hands over back into the frames of the wire.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use ixy_packet::{Packet, Segments};

use super::cut::{Cut, Glimpse, LONGEST_PACKET, VLAN_TAG};
use super::header::{Transport, VirtioHeader};
use crate::buffer::{ETHERNET_HEADER, Entry, Received};
use crate::drivers::linux::cause;
use crate::offload::finish_partial_checksum;
use crate::port::PortState;
use crate::ring::Cursor;
use crate::{Batch, PortConfig};

const ADDRESSES: usize = 12;

// Its words of a cursor: the next segment of a frame that is partly listed, and that frame's cut.
const NEXT_SEGMENT: usize = 0;
const CUT: usize = 1;

/// A frame as the kernel left it.
pub(crate) struct Arrival<'a> {
    pub bytes: &'a [u8],
    work: VirtioHeader,
    /// The outer VLAN tag, if the kernel has taken it out of the bytes.
    pub tag: Option<[u8; VLAN_TAG]>,
    pub checksum_valid: bool,
    /// Why a part of it is missing.
    pub loss: Option<&'static str>,
}

impl<'a> Arrival<'a> {
    /// The frame in `message`, behind its header.
    #[inline]
    pub fn of(message: &'a [u8]) -> Self {
        let (work, bytes) = message.split_first_chunk().unwrap_or((&[0; VirtioHeader::LEN], &[]));
        let work = VirtioHeader(*work);
        Self { bytes, work, tag: None, checksum_valid: work.vouches_for_checksum(), loss: None }
    }

    fn tag_len(&self) -> usize {
        self.tag.map_or(0, |tag| tag.len())
    }

    /// Has `write` produce the untagged frame, and puts the tag back in.
    #[inline]
    fn fill(&self, out: &mut [u8], write: impl FnOnce(&mut [u8])) {
        write(&mut out[self.tag_len()..]);
        if let Some(tag) = self.tag {
            out.copy_within(tag.len()..tag.len() + ADDRESSES, 0);
            out[ADDRESSES..][..tag.len()].copy_from_slice(&tag);
        }
    }

    fn segments(&self, size: usize) -> Option<Segments<'a>> {
        match self.work.subject(&Packet::parse_lax(self.bytes).ok()?)? {
            (_, Some(tunnel)) => Segments::in_tunnel(self.bytes, tunnel, size),
            (_, None) => Segments::new(self.bytes, size),
        }
    }
}

/// What one id stands for: a frame, or a part of a coalesced one.
pub(crate) struct Plan(Option<Run>);

struct Run {
    segments: Range<u32>,
    size: u16,
    /// Where several segments stay coalesced. The plan owns it.
    buffer: Option<u32>,
}

impl Plan {
    /// Whether it is the first for its frame.
    pub fn is_first(&self) -> bool {
        self.0.as_ref().is_none_or(|run| run.segments.start == 0)
    }

    /// # Safety
    ///
    /// The batch is of the pool for which the plan was made.
    pub unsafe fn forget(self, batch: &mut Batch) {
        if let Some(buffer) = self.0.and_then(|run| run.buffer) {
            // SAFETY: the plan owns the buffer, which is of the batch's pool.
            unsafe { batch.cache().give_one(buffer) };
        }
    }
}

pub(crate) struct Unpacker {
    port: Arc<PortState>,
    /// The user takes coalesced frames and unfinished checksums.
    coalesced: bool,
}

impl Unpacker {
    /// It has this many words at the start of its source's cursors.
    pub const WORDS: usize = 2;

    pub fn new(port: &Arc<PortState>, config: &PortConfig) -> Self {
        Self { port: port.clone(), coalesced: config.coalesced }
    }

    /// Whether the frame at the cursor is partly listed.
    #[inline]
    pub fn is_cutting(cursor: &Cursor) -> bool {
        cursor.get(NEXT_SEGMENT) > 0
    }

    /// Plans the next part of the frame at the cursor. The source moves on once it is not cutting.
    #[inline]
    pub fn plan(&self, frame: Glimpse, cursor: &Cursor, batch: &mut Batch) -> Plan {
        let first = cursor.get(NEXT_SEGMENT) as u32;
        let cut = match first {
            0 => Cut::of(frame, self.port.pool.store()),
            _ => Some(Cut::from_word(cursor.get(CUT))),
        };
        Plan(cut.map(|cut| {
            let most = (cut.segments - first).min(cut.per_run.into());
            let buffer = (self.coalesced && most > 1)
                .then(|| batch.cache().take_one(VLAN_TAG + frame.len.min(LONGEST_PACKET)))
                .flatten();
            let end = first + buffer.map_or(1, |_| most);
            cursor.set(NEXT_SEGMENT, if end < cut.segments { end.into() } else { 0 });
            cursor.set(CUT, cut.to_word());
            Run { segments: first..end, size: cut.size, buffer }
        }))
    }

    /// Adds what `plan` makes of the frame to the batch, which has room, or counts it as dropped.
    ///
    /// # Safety
    ///
    /// The plan is this unpacker's, and the batch is of the port's pool.
    #[inline]
    pub unsafe fn take(&self, frame: &Arrival, mut plan: Plan, notes: Received, batch: &mut Batch) {
        let notes = Received { checked: frame.checksum_valid, ..notes };
        let outcome = match (frame.loss, &mut plan.0) {
            (Some(cause), _) => Err(cause),
            (None, None) => self.copy(frame, notes, batch),
            // SAFETY: the caller's promises.
            (None, Some(run)) => unsafe { self.cut(frame, run, notes, batch) },
        };
        match outcome {
            Err(cause) if plan.is_first() || cause == cause::RX_STOPPED => {
                self.reject(cause, frame)
            }
            _ => {}
        }
        // SAFETY: the caller's promises.
        unsafe { plan.forget(batch) };
    }

    /// Copies the frame, and finishes its checksum unless the user has asked to do without.
    #[inline]
    fn copy(
        &self,
        frame: &Arrival,
        notes: Received,
        batch: &mut Batch,
    ) -> Result<(), &'static str> {
        let Arrival { bytes, work, .. } = *frame;
        if let Some(size) = work.segment_size() {
            return Err(frame.segments(size).map_or(cause::RX_OFFLOAD, |_| cause::RX_OVERSIZE));
        } else if bytes.len() < ETHERNET_HEADER {
            return Err(cause::RX_ERROR);
        } else if !self.port.pool.store().within_mtu(bytes) {
            return Err(cause::RX_OVERSIZE);
        }
        let partial = work.partial_checksum();
        let plain = || Transport::of_plain(&Packet::parse(bytes).ok()?);
        let unfinished =
            self.coalesced && partial.is_some() && plain().is_some_and(|own| work.concerns(&own));
        // Only a stop takes an item without a buffer in hand.
        let copy =
            batch.push_received(frame.tag_len() + bytes.len(), Received { unfinished, ..notes });
        frame.fill(&mut copy.ok_or(cause::RX_STOPPED)?, |out| {
            out.copy_from_slice(bytes);
            if let Some((start, offset)) = partial.filter(|_| !unfinished) {
                finish_partial_checksum(out, start, offset);
            }
        });
        Ok(())
    }

    /// # Safety
    ///
    /// The run's buffer and the batch are of the port's pool.
    unsafe fn cut(
        &self,
        frame: &Arrival,
        run: &mut Run,
        notes: Received,
        batch: &mut Batch,
    ) -> Result<(), &'static str> {
        let store = self.port.pool.store();
        let segments = frame.segments(run.size.into()).ok_or(cause::RX_OFFLOAD)?;
        if !store.within_mtu(&frame.bytes[..segments.frame_len(0)]) {
            return Err(cause::RX_OVERSIZE);
        }
        // There are fewer than were listed if the frame is longer than its IP packet.
        let wanted = run.segments.start as usize..segments.count().min(run.segments.end as usize);
        if wanted.is_empty() {
            return Ok(());
        }
        let Some(buffer) = run.buffer else {
            let len = frame.tag_len() + segments.frame_len(wanted.start);
            let mut segment = batch.push_received(len, notes).ok_or(cause::RX_STOPPED)?;
            frame.fill(&mut segment, |out| _ = segments.write(wanted.start, out));
            return Ok(());
        };
        let (len, size) = segments.run_layout(wanted.clone()).ok_or(cause::RX_OFFLOAD)?;
        let (len, row) = (frame.tag_len() + len, batch.len());
        if len > store.extent(buffer).end - buffer as usize {
            return Err(cause::RX_OVERSIZE);
        }
        let notes = Received { segment_size: Some(size as u16), ..notes };
        run.buffer = None;
        // SAFETY: the run has given the buffer up, and the frame lies within it.
        unsafe { batch.adopt(Entry::new(store, buffer, len).received(notes)) };
        if let Some(mut coalesced) = batch.get_mut(row) {
            frame.fill(&mut coalesced, |out| segments.write_run(wanted, out));
        }
        Ok(())
    }

    #[cold]
    fn reject(&self, cause: &'static str, frame: &Arrival) {
        self.port.drop_rx(cause, 1);
        let remedy = match (cause, frame.loss) {
            (cause::RX_STOPPED, _) => return,
            (cause::RX_RING_FULL, _) => "raise `net.core.rmem_max`, or grant CAP_NET_ADMIN",
            (_, Some(_)) => "raise the option `block`",
            (cause::RX_OVERSIZE, None) => "raise the MTU",
            _ => {
                "run `ethtool -K INTERFACE gro off lro off`, or `tx off` on a veth pair's other end"
            }
        };
        if frame.work.segment_size().is_some() {
            self.port.advise(|| format!("dropping coalesced frames ({cause}); {remedy}"));
        }
    }
}
