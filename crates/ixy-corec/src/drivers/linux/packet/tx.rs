//! Sends through a packet socket.
//!
//! There is no transmit ring: the kernel copies either way, and `sendmmsg` reports on each frame.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrayvec::ArrayVec;
use nix::errno::Errno;

use crate::drivers::linux::attachment::Attachment;
use crate::drivers::linux::sys::Socket;
use crate::drivers::linux::vnet::{Message, Outlet, Transmitter};
use crate::port::TxBackend;
use crate::{Batch, Result};

/// Room for frames on their way to the wire. The kernel caps it at `net.core.wmem_max`.
const SEND_BUFFER: u32 = 4 << 20;

struct PacketOutlet {
    state: Arc<Attachment>,
    socket: Socket,
}

pub(super) fn open(state: &Arc<Attachment>, queue: usize) -> Result<Box<dyn TxBackend>> {
    let open = || {
        let socket = Socket::new(libc::AF_PACKET)?;
        socket.set(libc::SOL_PACKET, libc::PACKET_VNET_HDR, 1_u32)?;
        socket.set(libc::SOL_SOCKET, libc::SO_SNDBUF, SEND_BUFFER)?;
        socket.bind(state.interface.packet_address(0)).map(|()| socket)
    };
    let socket = open().map_err(|errno| state.interface.error("open a transmit queue", errno))?;
    Ok(Transmitter::boxed(&state.port, queue, PacketOutlet { state: state.clone(), socket }))
}

impl Outlet for PacketOutlet {
    fn can_send(&self) -> Result<bool> {
        self.state.can_send()
    }

    fn send(&self, messages: &[Message]) -> nix::Result<usize> {
        let header = |parts: &Message| {
            // SAFETY: zero is valid for each of its integers and pointers.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            header.msg_hdr.msg_iov = parts.as_ptr().cast_mut().cast();
            header.msg_hdr.msg_iovlen = parts.len() as _;
            header
        };
        let mut headers: ArrayVec<_, { Batch::CAPACITY }> = messages.iter().map(header).collect();
        let count = headers.len() as _;
        // SAFETY: an `IoSlice` is laid out as an `iovec`. The messages stay borrowed, and the kernel
        // only reads them.
        let sent = unsafe { libc::sendmmsg(self.socket.raw(), headers.as_mut_ptr(), count, 0) };
        Errno::result(sent).map(|sent| sent as usize)
    }
}
