//! Turns what a packet socket receives back into the frames of the wire.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::mapped::{Arrival, Cursor, MappedRing, OVERHEAD};
use super::steering::Steering;
use crate::buffer::{ETHERNET_HEADER, Entry, Received};
use crate::drivers::linux::cause;
use crate::drivers::linux::queue::Source;
use crate::drivers::linux::state::Watched;
use crate::drivers::linux::sys::Socket;
use crate::offload::{Headers, Segments, finish_partial_checksum};
use crate::{Batch, PortConfig};

const ADDRESSES: usize = 12;

pub(super) struct PacketSource {
    state: Arc<Watched>,
    rings: Vec<Arc<MappedRing>>,
    /// The user takes coalesced frames and unfinished checksums.
    coalesced: bool,
}

pub(super) struct Reader {
    cursors: Vec<Cursor>,
    /// The ring of a frame whose segments are partly listed, and the next of them.
    cutting: Option<(usize, u16)>,
    steering: Option<Steering>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Item {
    offset: usize,
    ring: u8,
    ends_unit: bool,
    plan: Plan,
}

/// What becomes of a frame.
#[derive(Clone, Copy, Default)]
enum Plan {
    #[default]
    Copy,
    /// It stays coalesced, in this large buffer, which the item owns.
    Large(u32),
    /// The item is one of its segments.
    Segment(u16),
    Oversize,
    Unusable,
}

impl PacketSource {
    pub fn new(
        state: &Arc<Watched>,
        rings: &[Arc<MappedRing>],
        config: &PortConfig,
        steering: Option<Steering>,
    ) -> (Self, Reader) {
        let reader =
            Reader { cursors: vec![Cursor::default(); rings.len()], cutting: None, steering };
        let (state, rings) = (state.clone(), rings.to_vec());
        (Self { state, rings, coalesced: config.coalesced }, reader)
    }

    /// The ring with the oldest frame. One that the ladder has left is read to its end first.
    fn oldest(&self, reader: &Reader) -> usize {
        let Some(steering) = &reader.steering else { return 0 };
        let current = steering.ladder.rung();
        let is_pending = |&ring: &usize| self.rings[ring].is_pending(&reader.cursors[ring]);
        (0..self.rings.len()).filter(|&ring| ring != current).find(is_pending).unwrap_or(current)
    }

    fn plan(&self, frame: &Arrival, batch: &mut Batch) -> Plan {
        let store = self.state.pool.store();
        if frame.truncated {
            return Plan::Oversize;
        }
        if frame.work.segment_size().is_none() {
            return match frame.bytes.len() {
                ..ETHERNET_HEADER => Plan::Unusable,
                _ if store.within_mtu(frame.bytes) => Plan::Copy,
                _ => Plan::Oversize,
            };
        }
        let is_plain =
            Headers::locate(frame.bytes).is_some_and(|headers| frame.work.concerns(&headers));
        let Some(segments) = segments(frame).filter(|_| is_plain) else { return Plan::Unusable };
        if !store.within_mtu(&frame.bytes[..segments.frame_len(0)]) {
            return Plan::Oversize;
        }
        let len = tag_len(frame) + frame.bytes.len();
        match self.coalesced {
            true if len <= store.small_len() => Plan::Copy,
            true => batch.cache().take_one(len).map_or(Plan::Segment(0), Plan::Large),
            false => Plan::Segment(0),
        }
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
            self.state.advice.get_or_init(|| {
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
    type Reader = Reader;
    type Item = Item;
    const COPIES: bool = true;

    fn next(&self, reader: &mut Reader, batch: &mut Batch) -> Option<Item> {
        let cutting = reader.cutting.take();
        let number = cutting.map_or_else(|| self.oldest(reader), |(ring, _)| ring);
        let ring = &self.rings[number];
        let place = ring.peek(&reader.cursors[number])?;
        // An older frame may have landed on another ring since we looked.
        if cutting.is_none() && self.oldest(reader) != number {
            return None;
        }
        // SAFETY: a unit is released with its last item, which is not listed yet.
        let frame = unsafe { ring.arrival(place.offset) };
        let plan = match (cutting, &frame) {
            (Some((_, segment)), _) => Plan::Segment(segment),
            (None, Some(frame)) => self.plan(frame, batch),
            (None, None) => Plan::Unusable,
        };
        let mut item = Item { offset: place.offset, ring: number as u8, ends_unit: false, plan };
        if let (Plan::Segment(index), Some(frame)) = (plan, &frame)
            && segments(frame).is_some_and(|all| usize::from(index) + 1 < all.count())
        {
            reader.cutting = Some((number, index + 1));
            return Some(item);
        }
        if let (Some(steering), Some(frame)) = (&mut reader.steering, &frame) {
            steering.ladder.note(OVERHEAD + frame.bytes.len());
        }
        ring.advance(&mut reader.cursors[number], place);
        item.ends_unit = place.following == 0;
        Some(item)
    }

    fn tend(&self, reader: &mut Reader, _: &mut Batch, listed: usize) {
        // With frames on two of the rungs that were left, their order would be unknown.
        let is_settled = |steering: &Steering| {
            !steering.is_changing() && self.oldest(reader) == steering.ladder.rung()
        };
        if listed > 0
            && reader.steering.as_ref().is_some_and(is_settled)
            && let Some(steering) = &mut reader.steering
        {
            steering.update();
        }
    }

    fn backlog(&self, reader: &Reader, limit: usize) -> usize {
        let waiting = self.rings.iter().zip(&reader.cursors).flat_map(|(ring, cursor)| {
            let mut cursor = *cursor;
            std::iter::from_fn(move || {
                ring.peek(&cursor).map(|place| ring.advance(&mut cursor, place))
            })
        });
        waiting.take(limit).count()
    }

    fn is_filling(&self, reader: &Reader) -> bool {
        self.rings.iter().zip(&reader.cursors).any(|(ring, cursor)| ring.is_pending(cursor))
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) {
        // SAFETY: the item has not been released, and so neither has its unit.
        let frame = unsafe { self.rings[usize::from(item.ring)].arrival(item.offset) };
        // The kernel has counted the frame that left a gap.
        let Some(frame) = frame else { return };
        // An unfinished checksum means that the frame has not been on a wire.
        let checked = frame.checksum_valid || frame.work.partial_checksum().is_some();
        let notes = Received { checked, ..notes };
        let added = match item.plan {
            Plan::Copy => self.copy(&frame, notes, batch),
            Plan::Large(buffer) => {
                let (row, len) = (batch.len(), tag_len(&frame) + frame.bytes.len());
                let notes = Received { segment_size: frame.work.segment_size(), ..notes };
                let entry = Entry::new(self.state.pool.store(), buffer, len).received(notes);
                // SAFETY: the buffer was taken for this length, and the item is taken only once.
                unsafe { batch.adopt(entry) };
                let copy = batch.get_mut(row);
                copy.map(|mut copy| fill(&frame, &mut copy, |out| out.copy_from_slice(frame.bytes)))
            }
            Plan::Segment(index) => segments(&frame).and_then(|segments| {
                let len = tag_len(&frame) + segments.frame_len(index.into());
                let mut segment = batch.push_received(len, notes)?;
                fill(&frame, &mut segment, |out| _ = segments.write(index.into(), out));
                Some(())
            }),
            Plan::Oversize => return self.reject(cause::RX_OVERSIZE, &frame),
            Plan::Unusable if frame.bytes.len() < ETHERNET_HEADER => {
                return self.reject(cause::RX_ERROR, &frame);
            }
            Plan::Unusable => return self.reject(cause::RX_OFFLOAD, &frame),
        };
        // Only a stop takes an item without a buffer in hand.
        if added.is_none() {
            self.state.drop_rx(cause::RX_STOPPED, 1);
        }
    }

    fn release(&self, item: Item) {
        if item.ends_unit {
            self.rings[usize::from(item.ring)].release();
        }
    }

    fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.rings.iter().map(|ring| &ring.socket)
    }
}
