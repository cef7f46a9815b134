//! Sends through a packet socket, leaving checksums and segmentation to the kernel or the device.
//!
//! There is no transmit ring: the kernel copies either way, and `sendmmsg` reports on each frame.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use nix::errno::Errno;

use super::virtio::VirtioHeader;
use crate::buffer::ETHERNET_HEADER;
use crate::drivers::linux::attachment::Attachment;
use crate::drivers::linux::cause;
use crate::drivers::linux::sys::Socket;
use crate::offload::Headers;
use crate::port::TxBackend;
use crate::{Batch, FrameMut, Pool, Result};

/// Room for frames on their way to the wire. The kernel caps it at `net.core.wmem_max`.
const SEND_BUFFER: u32 = 4 << 20;

pub(super) struct PacketTx {
    state: Arc<Attachment>,
    number: usize,
    socket: Socket,
    /// What the kernel is to do with each frame of the batch, or why it cannot be sent.
    requests: Vec<Result<VirtioHeader, &'static str>>,
}

impl PacketTx {
    pub fn open(state: &Arc<Attachment>, number: usize) -> Result<Self> {
        let open = || {
            let socket = Socket::new(libc::AF_PACKET)?;
            socket.set(libc::SOL_PACKET, libc::PACKET_VNET_HDR, 1_u32)?;
            socket.set(libc::SOL_SOCKET, libc::SO_SNDBUF, SEND_BUFFER)?;
            socket.bind(state.interface.packet_address(0)).map(|()| socket)
        };
        let socket =
            open().map_err(|errno| state.interface.error("open a transmit queue", errno))?;
        Ok(Self { state: state.clone(), number, socket, requests: Vec::new() })
    }

    /// Sends the frames from row `first` up to one that is unfit, and says how many left.
    fn send_run(&self, batch: &Batch, first: usize) -> nix::Result<usize> {
        let mut parts = [MaybeUninit::<[libc::iovec; 2]>::uninit(); Batch::CAPACITY];
        let mut messages = [MaybeUninit::<libc::mmsghdr>::uninit(); Batch::CAPACITY];
        let mut count = 0;
        for (frame, request) in batch.iter().zip(&self.requests).skip(first) {
            let Ok(request) = request else { break };
            let part = |start: *const u8, iov_len| libc::iovec { iov_base: start as _, iov_len };
            let header = part(std::ptr::from_ref(request).cast(), VirtioHeader::LEN);
            let parts = parts[count].write([header, part(frame.as_ptr(), frame.len())]);
            // SAFETY: zero is valid for each of its integers and pointers.
            let message = messages[count].write(unsafe { std::mem::zeroed() });
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (parts.as_mut_ptr(), 2);
            count += 1;
        }
        // SAFETY: `count` messages are initialised. They point to requests and frames that stay
        // borrowed, and that the kernel only reads.
        let sent = unsafe {
            libc::sendmmsg(self.socket.raw(), messages.as_mut_ptr().cast(), count as _, 0)
        };
        Errno::result(sent).map(|sent| sent as usize)
    }
}

fn request(pool: &Pool, frame: &mut FrameMut) -> Result<VirtioHeader, &'static str> {
    let fits =
        |frame: &[u8]| pool.store().within_mtu(frame).then_some(()).ok_or(cause::TX_OVERSIZE);
    if frame.len() < ETHERNET_HEADER {
        return Err(cause::TX_MALFORMED);
    }
    if !frame.checksums_requested() {
        return fits(frame).map(|()| VirtioHeader::default());
    }
    let headers = Headers::locate(frame).inspect(|headers| headers.finish_ip_checksum(frame));
    let Some(headers @ Headers { transport: Some(transport), .. }) = headers else {
        if frame.segment_size().is_some() {
            return Err(cause::TX_MALFORMED);
        }
        return fits(frame).map(|()| VirtioHeader::default());
    };
    // The kernel would sum the padding too.
    frame.truncate(headers.end);
    let segment_size = frame.segment_size().filter(|&size| headers.payload + size < headers.end);
    fits(&frame[..segment_size.map_or(headers.end, |size| headers.payload + size)])?;
    headers.seed_transport_checksum(frame);
    Ok(VirtioHeader::request(&headers, transport, segment_size.map(|size| size as u16)))
}

impl TxBackend for PacketTx {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        // Without a carrier the kernel drops frames and reports success.
        let link_up = self.state.can_send()?;
        self.requests.clear();
        self.requests.extend(batch.iter_mut().map(|mut frame| match link_up {
            true => request(&self.state.pool, &mut frame),
            false => Err(cause::TX_LINK_DOWN),
        }));
        let mut taken = 0;
        while let Some(&request) = self.requests.get(taken) {
            let cause = match request.map(|_| self.send_run(batch, taken)) {
                Ok(Ok(sent)) => {
                    let bytes = batch.iter().skip(taken).take(sent).map(|frame| frame.len()).sum();
                    self.state.tx[self.number].add(sent, bytes);
                    taken += sent;
                    continue;
                }
                Ok(Err(Errno::EAGAIN | Errno::EINTR)) => break,
                Ok(Err(Errno::ENETDOWN | Errno::ENXIO)) => cause::TX_LINK_DOWN,
                Ok(Err(Errno::EMSGSIZE)) => cause::TX_OVERSIZE,
                Ok(Err(Errno::EINVAL)) => cause::TX_MALFORMED,
                Ok(Err(_)) => cause::TX_KERNEL,
                Err(cause) => cause,
            };
            self.state.drop_tx(cause, 1);
            taken += 1;
        }
        batch.discard_rows(0, taken);
        Ok(taken)
    }

    fn reclaim(&mut self, _: &mut Batch) -> Result<usize> {
        self.state.health.check().map(|()| 0)
    }
}
