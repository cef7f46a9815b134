//! Sends frames to the kernel, and leaves it their checksums and segmentation where it can.

use std::io::IoSlice;
use std::sync::Arc;

use arrayvec::ArrayVec;
use ixy_packet::{Packet, Segments};
use nix::errno::Errno;

use super::header::{Transport, VirtioHeader};
use crate::buffer::ETHERNET_HEADER;
use crate::drivers::linux::cause;
use crate::port::{PortState, TxBackend};
use crate::{Batch, FrameMut, Result};

/// A header and its frame.
pub(crate) type Message<'a> = [IoSlice<'a>; 2];

/// Where a transmit queue's messages go.
pub(crate) trait Outlet: Send + 'static {
    /// False while the link is down, and an error once the port has failed.
    fn can_send(&self) -> Result<bool>;

    /// Says how many of the messages have left, or why the first has not.
    fn send(&self, messages: &[Message]) -> nix::Result<usize>;
}

pub(crate) struct Transmitter<O> {
    port: Arc<PortState>,
    queue: usize,
    outlet: O,
    /// For each frame of the batch.
    requests: Vec<Request>,
    segment: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Request {
    Send(VirtioHeader),
    /// It is coalesced in a way that the kernel cannot undo.
    Cut,
    Drop(&'static str),
}

impl<O: Outlet> Transmitter<O> {
    pub fn boxed(port: &Arc<PortState>, queue: usize, outlet: O) -> Box<dyn TxBackend> {
        Box::new(Self { port: port.clone(), queue, outlet, requests: vec![], segment: vec![] })
    }

    /// Sends and counts the frames from row `first` up to one that needs other treatment.
    fn send_run(&self, batch: &Batch, first: usize) -> nix::Result<usize> {
        let rows = batch.iter().zip(&self.requests).skip(first);
        let messages = rows.map_while(|(frame, request)| match request {
            Request::Send(header) => Some([IoSlice::new(&header.0), IoSlice::new(frame.bytes())]),
            _ => None,
        });
        let messages: ArrayVec<_, { Batch::CAPACITY }> = messages.collect();
        let sent = self.outlet.send(&messages)?;
        let bytes = messages[..sent].iter().map(|[_, frame]| frame.len()).sum();
        self.port.tx[self.queue].add(sent, bytes);
        Ok(sent)
    }

    /// Sends and counts the segments of one frame, each with a call of its own.
    #[cold]
    fn send_segments(&mut self, batch: &Batch, row: usize) -> nix::Result<usize> {
        let frame = batch.get(row).ok_or(Errno::EINVAL)?;
        let segments = frame.segment_size().and_then(|size| Segments::new(&frame, size));
        let segments = segments.ok_or(Errno::EINVAL)?;
        for index in 0..segments.count() {
            self.segment.resize(segments.frame_len(index), 0);
            segments.write(index, &mut self.segment);
            let message = [&[0; VirtioHeader::LEN], &self.segment[..]].map(IoSlice::new);
            match self.outlet.send(&[message]) {
                // The caller cannot try again with a frame of which a part has left.
                Err(Errno::EAGAIN | Errno::EINTR) if index > 0 => return Err(Errno::ENOBUFS),
                sent => sent?,
            };
            self.port.tx[self.queue].add(1, self.segment.len());
            // What follows is one more frame, whether it is sent or dropped.
            self.port.add_extra_segments(usize::from(index + 1 < segments.count()));
        }
        Ok(1)
    }
}

fn request(port: &PortState, frame: &mut FrameMut) -> Request {
    if frame.len() < ETHERNET_HEADER {
        return Request::Drop(cause::TX_MALFORMED);
    }
    let as_it_is = (Request::Send(VirtioHeader::default()), frame.len());
    let prepared = match frame.segment_size() {
        None if !frame.checksums_requested() => Some(as_it_is),
        None => leave_to_the_kernel(frame, None).or_else(|| {
            port.fill_checksums(frame);
            Some(as_it_is)
        }),
        Some(size) => leave_to_the_kernel(frame, Some(size))
            .or_else(|| Some((Request::Cut, Segments::new(frame, size)?.frame_len(0)))),
    };
    let Some((request, longest)) = prepared else { return Request::Drop(cause::TX_MALFORMED) };
    let fits = port.pool.store().within_mtu(&frame[..longest]);
    if fits { request } else { Request::Drop(cause::TX_OVERSIZE) }
}

/// Prepares a frame that the kernel can finish. Also returns the length of its longest segment.
fn leave_to_the_kernel(frame: &mut FrameMut, size: Option<usize>) -> Option<(Request, usize)> {
    let mut packet = Packet::parse(&mut frame[..]).ok()?;
    let transport = Transport::of_plain(&packet.view())?;
    packet.fill_header_checksum();
    packet.seed_transport_checksum().then_some(())?;
    // The kernel would sum the padding too.
    let end = packet.network_offset() + packet.ip_len();
    frame.truncate(end);
    let size = size.filter(|&size| transport.end + size < end);
    let longest = size.map_or(end, |size| transport.end + size);
    Some((Request::Send(VirtioHeader::request(transport, size)), longest))
}

impl<O: Outlet> TxBackend for Transmitter<O> {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        // Without a carrier the kernel drops frames and reports success.
        let link_up = self.outlet.can_send()?;
        self.requests.clear();
        self.requests.extend(batch.iter_mut().map(|mut frame| match link_up {
            true => request(&self.port, &mut frame),
            false => Request::Drop(cause::TX_LINK_DOWN),
        }));
        let mut taken = 0;
        while let Some(&request) = self.requests.get(taken) {
            let outcome = match request {
                Request::Send(_) => Ok(match self.send_run(batch, taken) {
                    // Linux takes coalesced UDP from version 6.2 on, and only so many segments.
                    Err(Errno::EINVAL) => self.send_segments(batch, taken),
                    sent => sent,
                }),
                Request::Cut => Ok(self.send_segments(batch, taken)),
                Request::Drop(cause) => Err(cause),
            };
            let cause = match outcome {
                Ok(Ok(sent)) => {
                    taken += sent;
                    continue;
                }
                Ok(Err(Errno::EAGAIN | Errno::EINTR)) => break,
                Ok(Err(Errno::ENETDOWN | Errno::ENXIO | Errno::EIO | Errno::EBADFD)) => {
                    cause::TX_LINK_DOWN
                }
                Ok(Err(Errno::EMSGSIZE)) => cause::TX_OVERSIZE,
                Ok(Err(Errno::EINVAL)) => cause::TX_MALFORMED,
                Ok(Err(_)) => cause::TX_KERNEL,
                Err(cause) => cause,
            };
            self.port.drop_tx(cause, 1);
            taken += 1;
        }
        batch.discard_rows(0, taken);
        Ok(taken)
    }

    fn reclaim(&mut self, _: &mut Batch) -> Result<usize> {
        self.port.health.check().map(|()| 0)
    }
}
