//! Runs of frames whose checksums the chip fills in.
//!
//! One pass prepares the frames for as long as their headers have the same shape. They then differ
//! from plain frames only by a constant in each descriptor, and go into the ring by the same loop.
#![allow(unsafe_code)]

use std::slice;

use ixy_packet::{Link, Packet};

use super::format::{Format, Shape};
use super::path::{PADDED_LEN, Path, Run};
use super::tx::TxRing;
use crate::Batch;
use crate::buffer::{ETHERNET_HEADER, Store, flag};

/// Both chips take headers up to these lengths; software finishes the rest.
const LONGEST_LINK_HEADER: usize = ETHERNET_HEADER + 4;
const IPV6_HEADER: usize = 40;
const IPV4_CHECKSUM: usize = 10;

impl TxRing {
    /// Queues rows from `row` on that ask for checksums, and returns how many. That is none if the
    /// first needs more care, or if only one slot is free.
    ///
    /// # Safety
    ///
    /// As for [`queue_plain`](Self::queue_plain), and the row must be live.
    #[inline(never)]
    pub(super) unsafe fn queue_offloaded<F: Format, P: Path>(
        &mut self,
        batch: &mut Batch,
        row: usize,
    ) -> usize {
        if self.free() < 2 {
            return 0;
        }
        let (start, len) = (batch.columns().start[row], batch.columns().len[row]);
        // SAFETY: the row is live, and the batch is borrowed exclusively.
        let Some((shape, len)) = (unsafe { prepare(batch.pool().store(), start, len) }) else {
            return 0;
        };
        let offload = F::offload(shape);
        if let Some(context) = offload.context {
            self.queue_context(context);
        }
        let rows = row..row + self.room_for(batch, row).count;
        // SAFETY: the rows are live. Each loses its request, and perhaps its padding, only if it is
        // among those that are queued. Their lengths have been checked, so all of those are.
        unsafe {
            let (columns, _) = batch.parts_mut();
            columns.len[row] = len;
            let (store, mut count) = (self.slots.pool.store(), 1);
            for (&start, len) in
                columns.start[rows.clone()].iter().zip(&mut columns.len[rows]).skip(1)
            {
                match prepare(store, start, *len) {
                    Some((other, prepared)) if other == shape => *len = prepared,
                    _ => break,
                }
                count += 1;
            }
            let (plain_len, command) = (flag::LENGTH, offload.command);
            let run = Run { count, plain_len, command, ..self.room_for(batch, row) };
            self.queue_run::<F, P>(run)
        }
    }
}

/// Sets a frame's checksum fields as the chips expect them, which does no harm if software finishes
/// it after all. Returns its shape and the length to send, or `None` if no chip can finish it.
///
/// # Safety
///
/// `start` and the length word must be those of a frame of this pool that the caller owns.
#[inline(always)]
unsafe fn prepare(store: &Store, start: u32, len: u32) -> Option<(Shape, u32)> {
    if len & !flag::LENGTH != flag::CHECKSUMS {
        return None;
    }
    // SAFETY: the caller's promise.
    let frame = unsafe {
        let len = (len & flag::LENGTH) as usize;
        slice::from_raw_parts_mut(store.base().as_ptr().add(start as usize), len)
    };
    if !store.within_mtu(frame) {
        return None;
    }
    if let Some(packet) = Packet::plain_ipv4(&mut *frame) {
        return seed(packet);
    }
    seed_any(frame)
}

#[inline(never)]
fn seed_any(frame: &mut [u8]) -> Option<(Shape, u32)> {
    let packet = Packet::parse(frame).ok()?;
    let ip_len = packet.transport_offset()? - packet.network_offset();
    let is_simple = matches!(packet.link(), Link::Ethernet | Link::Vlan)
        && packet.network_offset() <= LONGEST_LINK_HEADER
        && (packet.is_ipv4() || ip_len == IPV6_HEADER);
    if is_simple { seed(packet) } else { None }
}

#[inline(always)]
fn seed(mut packet: Packet<&mut [u8]>) -> Option<(Shape, u32)> {
    let (network, transport) = (packet.network_offset(), packet.transport_offset()?);
    // The chip sums to the end of the frame. Padding can go, since the chip adds it again.
    let end = network + packet.ip_len();
    if end != packet.frame().len() && packet.frame().len() > PADDED_LEN {
        return None;
    }
    let transport_len = match packet.udp() {
        Some(_) => Shape::UDP_LEN,
        None => packet.tcp()?.header_len() as u8,
    };
    if !packet.seed_transport_checksum() {
        return None;
    }
    let is_ipv4 = packet.is_ipv4();
    if is_ipv4 {
        packet.frame_mut()[network + IPV4_CHECKSUM..][..2].fill(0);
    }
    let (link_len, ip_len) = (network as u8, (transport - network) as u8);
    Some((Shape { link_len, ip_len, transport_len, is_ipv4 }, end as u32))
}
