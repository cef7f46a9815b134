//! Lists and takes the frames in the rings of one receive queue.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::mapped::{MappedRing, OVERHEAD, Position};
use super::rings::Rings;
use super::steering::Steering;
use crate::buffer::Received;
use crate::drivers::linux::site::Site;
use crate::drivers::linux::vnet::{Plan, Unpacker};
use crate::drivers::linux::waiter::Waiter;
use crate::drivers::listed::Source;
use crate::ring::Cursor;
use crate::{Batch, Result};

/// The receipt of an item that is not the last of its unit. The others' is their ring's number.
const UNIT_GOES_ON: u32 = u32::MAX;
/// In a receipt: the frame was too long for its slot.
const OVERFLOWED: u32 = 1 << 8;

/// After the unpacker's words, a cursor has the ring of a frame that is partly listed, and then a
/// [`Position`] for each ring.
const CUTTING_RING: usize = Unpacker::WORDS;

fn position_word(ring: usize) -> usize {
    CUTTING_RING + 1 + ring * Position::WORDS
}

pub(super) struct PacketSource {
    port: Arc<Rings>,
    queue: usize,
    /// A replacement has the number after these.
    originals: Vec<Arc<MappedRing>>,
    unpacker: Unpacker,
    waiter: Waiter,
}

pub(super) struct Item {
    offset: usize,
    /// Its number among the frames that were too long for their slots.
    overflowed: Option<u64>,
    ring: u8,
    ends_unit: bool,
    plan: Plan,
}

impl PacketSource {
    pub fn new(port: &Arc<Rings>, queue: usize, site: &Site) -> Self {
        Self {
            port: port.clone(),
            queue,
            originals: port.originals_of(queue).to_vec(),
            unpacker: Unpacker::new(&site.port, &site.config),
            waiter: site.waiter(queue),
        }
    }

    #[inline]
    fn rings(&self) -> impl Iterator<Item = &Arc<MappedRing>> {
        self.originals.iter().chain(self.port.replacement_of(self.queue))
    }

    #[inline]
    fn ring(&self, number: usize) -> Option<&Arc<MappedRing>> {
        self.originals.get(number).or_else(|| self.port.replacement_of(self.queue))
    }

    /// The ring with the oldest frame. One that gets no more frames is read to its end first.
    #[inline]
    fn oldest(&self, cursor: &Cursor) -> usize {
        let current = match (self.port.replacement_of(self.queue), &self.port.steering) {
            (Some(_), _) => self.originals.len(),
            (None, Some(steering)) => steering.rung(),
            (None, None) => return 0,
        };
        let is_left_over = |&ring: &usize| {
            ring != current
                && self.originals[ring].is_pending(&Position::load(cursor, position_word(ring)))
        };
        (0..self.originals.len()).find(is_left_over).unwrap_or(current)
    }
}

impl Source for PacketSource {
    type Item = Item;
    const COPIES: bool = true;

    fn cursor_words(&self) -> usize {
        position_word(self.originals.len() + 1)
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        let waiting = self.rings().enumerate().flat_map(|(number, ring)| {
            let mut position = Position::load(cursor, position_word(number));
            std::iter::from_fn(move || {
                ring.peek(&position).map(|place| ring.advance(&mut position, place))
            })
        });
        waiting.take(limit).count()
    }

    fn is_filling(&self, cursor: &Cursor) -> bool {
        let mut rings = self.rings().enumerate();
        rings.any(|(number, ring)| ring.is_pending(&Position::load(cursor, position_word(number))))
    }

    fn next(&self, cursor: &Cursor, batch: &mut Batch) -> Option<Item> {
        let is_cutting = Unpacker::is_cutting(cursor);
        let number =
            if is_cutting { cursor.get(CUTTING_RING) as usize } else { self.oldest(cursor) };
        let (ring, mut position) =
            (self.ring(number)?, Position::load(cursor, position_word(number)));
        let place = ring.peek(&position)?;
        // An older frame may have landed on another ring since we looked.
        if !is_cutting && self.oldest(cursor) != number {
            return None;
        }
        let (frame, has_overflowed) = ring.glimpse(place.offset);
        let overflowed = has_overflowed.then_some(position.overflowed);
        if overflowed.is_some_and(|overflowed| !ring.fetch(overflowed)) {
            return None;
        }
        let plan = self.unpacker.plan(frame, cursor, batch);
        let is_finished = !Unpacker::is_cutting(cursor);
        if is_finished {
            ring.advance(&mut position, place);
            position.overflowed += u64::from(has_overflowed);
            position.store(cursor, position_word(number));
        } else {
            cursor.set(CUTTING_RING, number as u64);
        }
        let ends_unit = is_finished && place.following == 0;
        Some(Item { offset: place.offset, overflowed, ring: number as u8, ends_unit, plan })
    }

    unsafe fn forget(&self, item: Item, batch: &mut Batch) {
        // SAFETY: the plan is from `next`, and the batch of the port's pool.
        unsafe { item.plan.forget(batch) };
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) -> u32 {
        let Item { offset, overflowed, ring, ends_unit, plan } = item;
        // SAFETY: the item has not been released, and so neither has its unit.
        let arrival =
            self.ring(ring.into()).and_then(|it| unsafe { it.arrival(offset, overflowed) });
        // The kernel has counted a frame that left a gap, and nothing was planned for it.
        if let Some((frame, stamp)) = arrival {
            if let Some(steering) = self.port.steering.as_ref().filter(|_| plan.is_first()) {
                steering.note(ring.into(), OVERHEAD + frame.bytes.len());
            }
            let arrival = notes.arrival.map(|now| self.port.arrival_time(stamp, now));
            // SAFETY: the plan is from `next`, and the batch of the port's pool.
            unsafe { self.unpacker.take(&frame, plan, Received { arrival, ..notes }, batch) };
        }
        if ends_unit {
            u32::from(ring) | overflowed.map_or(0, |_| OVERFLOWED)
        } else {
            UNIT_GOES_ON
        }
    }

    fn release(&self, receipt: u32) {
        if receipt != UNIT_GOES_ON
            && let Some(ring) = self.ring((receipt & !OVERFLOWED) as usize)
        {
            ring.release(receipt & OVERFLOWED != 0);
        }
    }

    fn tend(&self, _: &mut Batch, found_frames: bool) {
        if found_frames && self.port.steering.as_ref().is_some_and(Steering::is_due) {
            self.port.state.attention.ring();
        }
    }

    fn arm(&self) -> Result<bool> {
        self.waiter.arm(&self.port.state, self.rings().map(|ring| &ring.socket)).map(|()| true)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}
