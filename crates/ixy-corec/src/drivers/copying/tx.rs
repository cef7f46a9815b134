//! Transmit queues that outlive the rings behind them.
//!
//! Each ring has a lock, since the other side may offer fewer rings than there are queues. No
//! system call is made under it. A frame counts as sent once the other side has taken it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use ixy_packet::{Packet, Segments, protocol};

use super::rings::{ChecksumRequest, Outbound};
use crate::buffer::ETHERNET_HEADER;
use crate::port::{PortState, TxBackend, cause};
use crate::{Batch, FrameMut, Result};

const IGNORED_AFTER: Duration = Duration::from_secs(2);
const TWO_VLAN_TAGS: usize = 8;
// Where each header has its checksum.
const TCP_CHECKSUM: u16 = 16;
const UDP_CHECKSUM: u16 = 6;

/// Whether a frame was put in the ring. An error is the cause for dropping it.
type Pushed = Result<bool, &'static str>;

/// What to count when a slot has been taken.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Zero in all but the last slot of a frame.
    len: u32,
    queue: u16,
}

/// A ring, and our own account of it.
struct Lane<O> {
    ring: O,
    position: u16,
    /// The free slots as last seen, less those filled since.
    room: usize,
    /// The slots before `position` that are not yet counted as sent.
    in_flight: usize,
    records: Box<[Record]>,
    is_corrupt: bool,
    /// The oldest slot in flight, and since when it has been that.
    oldest: Option<(u16, Instant)>,
    /// Where a segment of a coalesced frame is put together.
    segment: Vec<u8>,
}

impl<O: Outbound> Lane<O> {
    fn new(ring: O) -> Self {
        let records = vec![Record::default(); ring.size()].into();
        let (is_corrupt, oldest, segment) = Default::default();
        Self { ring, position: 0, room: 0, in_flight: 0, records, is_corrupt, oldest, segment }
    }

    #[inline(always)]
    fn record(&mut self, position: u16) -> &mut Record {
        let mask = self.records.len() - 1;
        &mut self.records[usize::from(position) & mask]
    }

    /// Looks how far the other side has come, and counts what it has taken.
    #[inline(never)]
    fn refresh(&mut self, port: &PortState) {
        let size = self.records.len();
        let room = self.ring.room(self.position).filter(|&room| room <= size);
        self.is_corrupt |= room.is_none();
        self.room = if self.is_corrupt { 0 } else { room.unwrap_or(0) };
        let (mut queue, mut packets, mut bytes) = (0, 0, 0);
        while self.in_flight > size - self.room {
            let record = *self.record(self.position.wrapping_sub(self.in_flight as u16));
            if record.queue != queue {
                port.tx[usize::from(queue)].add(packets, bytes);
                (queue, packets, bytes) = (record.queue, 0, 0);
            }
            packets += usize::from(record.len > 0);
            bytes += record.len as usize;
            self.in_flight -= 1;
        }
        if packets > 0 {
            port.tx[usize::from(queue)].add(packets, bytes);
        }
    }

    /// Whether the other side has left the same frame waiting at every call for a long time.
    fn is_ignored(&mut self) -> bool {
        let slot = self.position.wrapping_sub(self.in_flight as u16);
        let known = self.oldest.filter(|&(oldest, _)| oldest == slot);
        self.oldest = (self.in_flight > 0).then(|| known.unwrap_or((slot, Instant::now())));
        self.oldest.is_some_and(|(_, since)| since.elapsed() > IGNORED_AFTER)
    }

    /// The frames that the other side has not taken.
    fn unsent(&mut self) -> u64 {
        let position = self.position;
        let slots = 1..=self.in_flight as u16;
        slots.filter(|&back| self.record(position.wrapping_sub(back)).len > 0).count() as u64
    }

    #[inline(always)]
    fn push(&mut self, frame: &[u8], checksum: Option<ChecksumRequest>, record: Record) -> Pushed {
        if self.room == 0 {
            return Ok(false);
        }
        let slots = self.ring.push(self.position, self.room, frame, checksum)?;
        if slots != 1 {
            std::hint::cold_path();
            if slots == 0 {
                return Ok(false);
            }
            for offset in 0..slots as u16 - 1 {
                *self.record(self.position.wrapping_add(offset)) = Record { len: 0, ..record };
            }
        }
        self.position = self.position.wrapping_add(slots as u16);
        *self.record(self.position.wrapping_sub(1)) = record;
        self.room -= slots;
        self.in_flight += slots;
        Ok(true)
    }

    /// Pushes a frame that has requests or an odd length, or that found no room at first.
    #[inline(never)]
    fn push_with_care(&mut self, port: &PortState, frame: &mut FrameMut, queue: u16) -> Pushed {
        if let Some(size) = frame.segment_size() {
            return self.push_segments(port, frame, size, queue);
        }
        check_len(port, frame)?;
        if self.room == 0 {
            self.refresh(port);
            if self.room == 0 {
                return Ok(false);
            }
        }
        let checksum = if frame.checksums_requested() { self.prepare(port, frame) } else { None };
        let record = Record { len: frame.len() as u32, queue };
        Ok(self.push(frame, checksum, record)? || {
            self.refresh(port);
            self.push(frame, checksum, record)?
        })
    }

    /// Finishes the frame's checksums, except one that can be left to the other side.
    fn prepare(&self, port: &PortState, frame: &mut FrameMut) -> Option<ChecksumRequest> {
        let request = self.ring.finishes_checksums().then(|| seed_checksum(frame)).flatten();
        if request.is_none() {
            port.fill_checksums(frame);
        }
        request
    }

    fn push_segments(&mut self, port: &PortState, frame: &[u8], size: usize, queue: u16) -> Pushed {
        let segments = Segments::new(frame, size).ok_or(cause::TX_MALFORMED)?;
        let count = segments.count();
        self.refresh(port);
        if self.room < count.min(self.records.len()) {
            return Ok(false);
        }
        let mut segment = std::mem::take(&mut self.segment);
        let pushed = (0..count).try_for_each(|index| {
            segment.resize(segments.frame_len(index), 0);
            segments.write(index, &mut segment);
            check_len(port, &segment)?;
            let record = Record { len: segment.len() as u32, queue };
            self.push(&segment, None, record)?.then_some(()).ok_or(cause::TX_PARTIAL)?;
            // What follows is one more frame, whether it is sent or dropped.
            port.add_extra_segments(usize::from(index + 1 < count));
            Ok(())
        });
        self.segment = segment;
        pushed.map(|()| true)
    }
}

/// Readies a TCP or UDP packet for the other side to finish.
fn seed_checksum(frame: &mut FrameMut) -> Option<ChecksumRequest> {
    let mut packet = Packet::parse(&mut frame[..]).ok()?;
    let field = match packet.protocol() {
        protocol::TCP => TCP_CHECKSUM,
        protocol::UDP => UDP_CHECKSUM,
        _ => return None,
    };
    let (start, end) = (packet.transport_offset()?, packet.network_offset() + packet.ip_len());
    packet.fill_header_checksum();
    packet.seed_transport_checksum().then_some(())?;
    // The other side would sum the padding too.
    frame.truncate(end);
    Some((start as u16, field))
}

fn check_len(port: &PortState, frame: &[u8]) -> Result<(), &'static str> {
    // A device's MTU may be below the pool's.
    let longest = port.mtu() + ETHERNET_HEADER + TWO_VLAN_TAGS;
    match frame.len() {
        ..ETHERNET_HEADER => Err(cause::TX_MALFORMED),
        len if len > longest || !port.pool.store().within_mtu(frame) => Err(cause::TX_OVERSIZE),
        _ => Ok(()),
    }
}

type Place<O> = Mutex<Option<Lane<O>>>;

/// The rings behind all transmit queues of a port.
pub(super) struct Lanes<O> {
    port: Arc<PortState>,
    /// One for each queue. The first `used` have a ring.
    lanes: Box<[CachePadded<Place<O>>]>,
    used: AtomicUsize,
}

impl<O: Outbound> Lanes<O> {
    pub fn new(port: &Arc<PortState>) -> Self {
        let lanes = port.tx.iter().map(|_| CachePadded::default()).collect();
        Self { port: port.clone(), lanes, used: AtomicUsize::new(1) }
    }

    #[inline]
    fn lock(&self, lane: usize) -> MutexGuard<'_, Option<Lane<O>>> {
        self.lanes[lane].lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn of_queue(&self, queue: usize) -> MutexGuard<'_, Option<Lane<O>>> {
        let used = self.used.load(Relaxed);
        self.lock(if queue < used { queue } else { queue % used })
    }

    pub fn attach(&self, rings: Vec<O>) {
        self.used.store(rings.len().clamp(1, self.lanes.len()), Relaxed);
        for (lane, ring) in (0..self.lanes.len()).zip(rings) {
            *self.lock(lane) = Some(Lane::new(ring));
        }
    }

    /// Takes the rings away, and counts the frames that are still in them under `cause`.
    pub fn remove(&self, cause: &'static str) {
        for lane in 0..self.lanes.len() {
            let lane = self.lock(lane).take();
            if let Some(mut lane) = lane {
                lane.refresh(&self.port);
                self.port.drop_tx(cause, lane.unsent());
            }
        }
    }

    /// A ring from which the other side takes nothing. Call it after each regular refresh.
    pub fn ignored(&self) -> Option<usize> {
        let is_ignored = |&lane: &usize| self.lock(lane).as_mut().is_some_and(Lane::is_ignored);
        (0..self.lanes.len()).filter(is_ignored).min()
    }

    /// Brings the counters up to date. Returns the slots in use, or `None` if a ring is corrupt.
    pub fn refresh(&self) -> Option<usize> {
        let mut in_flight = Some(0);
        for lane in 0..self.lanes.len() {
            if let Some(lane) = &mut *self.lock(lane) {
                lane.refresh(&self.port);
                in_flight = in_flight.filter(|_| !lane.is_corrupt).map(|sum| sum + lane.in_flight);
            }
        }
        in_flight
    }
}

pub(super) struct Sender<O> {
    pub lanes: Arc<Lanes<O>>,
    pub number: u16,
}

impl<O: Outbound> TxBackend for Sender<O> {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        let (port, queue, offered) = (&*self.lanes.port, self.number, batch.len());
        port.health.check()?;
        let mut guard = self.lanes.of_queue(queue.into());
        let Some(lane) = guard.as_mut().filter(|_| port.link().up) else {
            port.drop_tx(cause::TX_LINK_DOWN, offered as u64);
            batch.clear();
            return Ok(offered);
        };
        if lane.room < offered {
            lane.refresh(port);
        }
        let (start, plain) = (lane.position, ETHERNET_HEADER..=port.mtu() + ETHERNET_HEADER);
        for offset in 0..offered.min(lane.room) as u16 {
            lane.ring.prefetch(start.wrapping_add(offset));
        }
        let mut taken = 0;
        for mut frame in batch.iter_mut() {
            // A coalesced frame always requests its checksums.
            let is_plain = plain.contains(&frame.len()) && !frame.checksums_requested();
            let record = Record { len: frame.len() as u32, queue };
            if !is_plain || !matches!(lane.push(&frame, None, record), Ok(true)) {
                match lane.push_with_care(port, &mut frame, queue) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(cause) => port.drop_tx(cause, 1),
                }
            }
            taken += 1;
        }
        // Freeing first gives the copies time to reach the cache before the barrier in `publish`.
        batch.discard_rows(0, taken);
        let doorbell = if lane.position == start { None } else { lane.ring.publish(lane.position) };
        drop(guard);
        if let Some(doorbell) = doorbell {
            doorbell.ring();
        }
        Ok(taken)
    }

    fn reclaim(&mut self, _: &mut Batch) -> Result<usize> {
        let port = &*self.lanes.port;
        port.health.check()?;
        let mut lane = self.lanes.of_queue(self.number.into());
        Ok(lane.as_mut().filter(|lane| lane.in_flight > 0).map_or(0, |lane| {
            lane.refresh(port);
            lane.in_flight
        }))
    }
}
