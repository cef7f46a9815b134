//! Turns what a packet socket receives back into the frames of the wire.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::mapped::{Arrival, Coalesced, MappedRing, OVERHEAD, Position};
use super::steering::Steering;
use crate::buffer::{ETHERNET_HEADER, Entry, Received};
use crate::drivers::linux::attachment::Attachment;
use crate::drivers::linux::cause;
use crate::drivers::linux::waiter::Waiter;
use crate::drivers::listed::Source;
use crate::offload::{Headers, Segments, finish_partial_checksum};
use crate::ring::Cursor;
use crate::{Batch, PortConfig, Result};

const ADDRESSES: usize = 12;
/// The receipt of an item that is not the last of its unit. The others' is their ring's number.
const UNIT_GOES_ON: u32 = u32::MAX;

/// Its cursor has a [`Position`] for each ring, and then one word for a frame whose segments are
/// partly listed: the next of them, above the frame's ring.
pub(super) struct PacketSource {
    state: Arc<Attachment>,
    rings: Vec<Arc<MappedRing>>,
    steering: Option<Arc<Steering>>,
    waiter: Waiter,
    /// The user takes coalesced frames and unfinished checksums.
    coalesced: bool,
}

pub(super) struct Item {
    offset: usize,
    ring: u8,
    ends_unit: bool,
    plan: Plan,
}

/// What becomes of a frame.
#[derive(Clone, Copy)]
enum Plan {
    Copy,
    /// It stays coalesced, in this large buffer, which the item owns.
    Large(u32),
    /// The item is one of its segments.
    Segment(u16),
}

impl PacketSource {
    pub fn new(
        state: &Arc<Attachment>,
        queue: usize,
        rings: &[Arc<MappedRing>],
        config: &PortConfig,
        steering: Option<Arc<Steering>>,
    ) -> Result<Self> {
        let waiter = Waiter::new(state, queue)?;
        let (state, rings) = (state.clone(), rings.to_vec());
        Ok(Self { state, rings, steering, waiter, coalesced: config.coalesced })
    }

    fn cutting_word(&self) -> usize {
        self.rings.len() * Position::WORDS
    }

    /// The ring with the oldest frame. One that the ladder has left is read to its end first.
    fn oldest(&self, cursor: &Cursor) -> usize {
        let Some(current) = self.steering.as_deref().map(Steering::rung) else { return 0 };
        let is_pending = |&ring: &usize| self.rings[ring].is_pending(&Position::load(cursor, ring));
        (0..self.rings.len()).filter(|&ring| ring != current).find(is_pending).unwrap_or(current)
    }

    fn plan(&self, frame: &Coalesced, batch: &mut Batch) -> Plan {
        match self.coalesced {
            true if frame.len <= self.state.pool.store().small_len() => Plan::Copy,
            true => batch.cache().take_one(frame.len).map_or(Plan::Segment(0), Plan::Large),
            false => Plan::Segment(0),
        }
    }

    /// Why the frame cannot be delivered, if it cannot.
    fn refusal(&self, frame: &Arrival) -> Option<&'static str> {
        let longest = match frame.work.segment_size() {
            _ if frame.truncated => return Some(cause::RX_OVERSIZE),
            _ if frame.bytes.len() < ETHERNET_HEADER => return Some(cause::RX_ERROR),
            None => frame.bytes,
            Some(_) => {
                let is_plain =
                    Headers::locate(frame.bytes).is_some_and(|own| frame.work.concerns(&own));
                let Some(segments) = segments(frame).filter(|_| is_plain) else {
                    return Some(cause::RX_OFFLOAD);
                };
                &frame.bytes[..segments.frame_len(0)]
            }
        };
        (!self.state.pool.store().within_mtu(longest)).then_some(cause::RX_OVERSIZE)
    }

    /// Adds what `plan` makes of the frame to the batch. `None` means that there was no buffer.
    ///
    /// # Safety
    ///
    /// A large buffer in the plan was taken for this frame's length, and the caller gives it up.
    unsafe fn deliver(
        &self,
        frame: &Arrival,
        plan: Plan,
        notes: Received,
        batch: &mut Batch,
    ) -> Option<()> {
        // An unfinished checksum means that the frame has not been on a wire.
        let checked = frame.checksum_valid || frame.work.partial_checksum().is_some();
        let notes = Received { checked, ..notes };
        match plan {
            Plan::Copy => return self.copy(frame, notes, batch),
            Plan::Large(buffer) => {
                let (row, len) = (batch.len(), tag_len(frame) + frame.bytes.len());
                let notes = Received { segment_size: frame.work.segment_size(), ..notes };
                let entry = Entry::new(self.state.pool.store(), buffer, len).received(notes);
                // SAFETY: the caller's promise.
                unsafe { batch.adopt(entry) };
                fill(frame, &mut batch.get_mut(row)?, |out| out.copy_from_slice(frame.bytes));
            }
            Plan::Segment(index) => {
                // The lister may have allowed for more segments than there are.
                let has_it = |segments: &Segments| usize::from(index) < segments.count();
                if let Some(segments) = segments(frame).filter(has_it) {
                    let len = tag_len(frame) + segments.frame_len(index.into());
                    let mut segment = batch.push_received(len, notes)?;
                    fill(frame, &mut segment, |out| _ = segments.write(index.into(), out));
                }
            }
        }
        Some(())
    }

    /// Copies the frame, and finishes its checksum unless the user has asked to do without.
    fn copy(&self, frame: &Arrival, notes: Received, batch: &mut Batch) -> Option<()> {
        let partial = frame.work.partial_checksum();
        let is_plain = || Headers::locate(frame.bytes).is_some_and(|own| frame.work.concerns(&own));
        let unfinished = self.coalesced && partial.is_some() && is_plain();
        let notes = Received { unfinished, segment_size: frame.work.segment_size(), ..notes };
        let mut copy = batch.push_received(tag_len(frame) + frame.bytes.len(), notes)?;
        fill(frame, &mut copy, |out| {
            out.copy_from_slice(frame.bytes);
            if let Some((start, offset)) = partial.filter(|_| !unfinished) {
                finish_partial_checksum(out, start, offset);
            }
        });
        Some(())
    }

    #[cold]
    fn reject(&self, cause: &'static str, frame: &Arrival) {
        self.state.drop_rx(cause, 1);
        if frame.work.segment_size().is_some() {
            let name = &self.state.interface.device;
            self.state.advise(|| {
                format!(
                    "dropping coalesced frames that are tunnelled or too long ({cause}); \
                     run `ethtool -K {name} gro off lro off`, or `ethtool -K PEER tx off` on the \
                     other end of a veth pair"
                )
            });
        }
    }
}

fn segments<'a>(frame: &Arrival<'a>) -> Option<Segments<'a>> {
    Segments::new(frame.bytes, frame.work.segment_size()?.into())
}

fn tag_len(frame: &Arrival) -> usize {
    frame.tag.map_or(0, |tag| tag.len())
}

/// Has `write` produce the untagged frame, and puts the tag back in.
fn fill(frame: &Arrival, out: &mut [u8], write: impl FnOnce(&mut [u8])) {
    write(&mut out[tag_len(frame)..]);
    if let Some(tag) = frame.tag {
        out.copy_within(tag.len()..tag.len() + ADDRESSES, 0);
        out[ADDRESSES..][..tag.len()].copy_from_slice(&tag);
    }
}

impl Source for PacketSource {
    type Item = Item;
    const COPIES: bool = true;

    fn cursor_words(&self) -> usize {
        self.cutting_word() + 1
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        let waiting = self.rings.iter().enumerate().flat_map(|(number, ring)| {
            let mut position = Position::load(cursor, number);
            std::iter::from_fn(move || {
                ring.peek(&position).map(|place| ring.advance(&mut position, place))
            })
        });
        waiting.take(limit).count()
    }

    fn is_filling(&self, cursor: &Cursor) -> bool {
        let mut rings = self.rings.iter().enumerate();
        rings.any(|(number, ring)| ring.is_pending(&Position::load(cursor, number)))
    }

    fn next(&self, cursor: &Cursor, batch: &mut Batch) -> Option<Item> {
        let cutting = cursor.get(self.cutting_word());
        let segment = (cutting >> u8::BITS) as u16;
        let number = if segment > 0 { usize::from(cutting as u8) } else { self.oldest(cursor) };
        let (ring, mut position) = (&self.rings[number], Position::load(cursor, number));
        let place = ring.peek(&position)?;
        // An older frame may have landed on another ring since we looked.
        if segment == 0 && self.oldest(cursor) != number {
            return None;
        }
        let coalesced = ring.peek_coalesced(place.offset);
        let plan = match &coalesced {
            None => Plan::Copy,
            Some(_) if segment > 0 => Plan::Segment(segment),
            Some(frame) => self.plan(frame, batch),
        };
        let item = |ends_unit| Item { offset: place.offset, ring: number as u8, ends_unit, plan };
        if matches!(plan, Plan::Segment(_))
            && coalesced.is_some_and(|all| segment < all.segments - 1)
        {
            cursor.set(self.cutting_word(), u64::from(segment + 1) << u8::BITS | number as u64);
            return Some(item(false));
        }
        cursor.set(self.cutting_word(), 0);
        ring.advance(&mut position, place);
        position.store(cursor, number);
        Some(item(place.following == 0))
    }

    unsafe fn forget(&self, item: Item, batch: &mut Batch) {
        if let Plan::Large(buffer) = item.plan {
            // SAFETY: the item owns the buffer, which is of the batch's pool.
            unsafe { batch.cache().give_one(buffer) };
        }
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) -> u32 {
        let receipt = if item.ends_unit { item.ring.into() } else { UNIT_GOES_ON };
        // SAFETY: the item has not been released, and so neither has its unit.
        let frame = unsafe { self.rings[usize::from(item.ring)].arrival(item.offset) };
        // The kernel has counted the frame that left a gap, for which no buffer was taken.
        let Some(frame) = frame else { return receipt };
        let is_first = !matches!(item.plan, Plan::Segment(1..));
        if let Some(steering) = self.steering.as_ref().filter(|_| is_first) {
            steering.note(item.ring.into(), OVERHEAD + frame.bytes.len());
        }
        if let Some(cause) = self.refusal(&frame) {
            if is_first {
                self.reject(cause, &frame);
            }
            // SAFETY: the caller's promises.
            unsafe { self.forget(item, batch) };
            return receipt;
        }
        // SAFETY: the claim was won, so `next` has read the length of this very frame.
        if unsafe { self.deliver(&frame, item.plan, notes, batch) }.is_none() {
            // Only a stop takes an item without a buffer in hand.
            self.state.drop_rx(cause::RX_STOPPED, 1);
        }
        receipt
    }

    fn release(&self, receipt: u32) {
        if receipt != UNIT_GOES_ON {
            self.rings[receipt as usize].release();
        }
    }

    fn tend(&self, _: &mut Batch, found_frames: bool) {
        if found_frames && self.steering.as_deref().is_some_and(Steering::is_due) {
            self.state.attention.ring();
        }
    }

    fn arm(&self) -> Result<bool> {
        self.waiter.arm(&self.state, self.rings.iter().map(|ring| &ring.socket)).map(|()| true)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}
