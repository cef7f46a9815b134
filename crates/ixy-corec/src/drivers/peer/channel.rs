//! The connection to one peer. Every wait on it has a deadline, and ends when the port closes.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::event::Event;
use crate::drivers::copying::Doorbell;
use crate::port::Bell;
use crate::{Error, ErrorKind, Result};

/// For the whole handshake.
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Channel<'a> {
    /// What messages call the port.
    pub port: &'a str,
    /// It does not block.
    socket: OwnedFd,
    closing: &'a Bell,
    deadline: Instant,
    doorbells: Vec<Arc<Event>>,
}

impl<'a> Channel<'a> {
    pub(super) fn new(port: &'a str, socket: OwnedFd, closing: &'a Bell) -> Self {
        Self { port, socket, closing, deadline: Instant::now() + DEADLINE, doorbells: Vec::new() }
    }

    /// The error for a peer that breaks the protocol.
    pub fn violation(&self, what: impl Display) -> Error {
        Error::new(ErrorKind::DeviceFault, self.port, format_args!("the peer is refused: {what}"))
    }

    /// Sends a message, which is short enough for the kernel to take it whole or not at all.
    pub fn send(&self, message: &[u8], file: Option<BorrowedFd>) -> Result<()> {
        let files = file.map(|file| [file.as_raw_fd()]);
        let control = files.as_ref().map(|files| ControlMessage::ScmRights(files));
        let (socket, parts) = (self.socket.as_raw_fd(), [IoSlice::new(message)]);
        let send =
            || sendmsg::<()>(socket, &parts, control.as_slice(), MsgFlags::MSG_NOSIGNAL, None);
        self.retry(PollFlags::POLLOUT, send).map(drop)
    }

    /// Receives one or more bytes, and the first file that came with them.
    pub fn receive(&self, message: &mut [u8]) -> Result<(usize, Option<OwnedFd>)> {
        match self.retry(PollFlags::POLLIN, || receive(self.socket.as_fd(), message))? {
            (0, _) => Err(self.gone()),
            received => Ok(received),
        }
    }

    fn gone(&self) -> Error {
        Error::new(ErrorKind::DeviceGone, self.port, "the peer has hung up")
    }

    fn retry<T>(&self, ready: PollFlags, mut call: impl FnMut() -> nix::Result<T>) -> Result<T> {
        loop {
            match call() {
                Ok(value) => return Ok(value),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(Errno::EPIPE | Errno::ECONNRESET) => return Err(self.gone()),
                Err(errno) => return Err(Error::os(self.port, "talk to the peer", errno)),
            }
            let Some(left) = self.deadline.checked_duration_since(Instant::now()) else {
                let cause = format!("the peer has not finished its handshake in {DEADLINE:?}");
                return Err(Error::new(ErrorKind::TimedOut, self.port, cause)
                    .with_remedy("check that it speaks this protocol, and serves nobody else"));
            };
            let closing = PollFd::new(self.closing.as_fd(), PollFlags::POLLIN);
            let mut descriptors = [closing, PollFd::new(self.socket.as_fd(), ready)];
            let _ = ppoll(&mut descriptors, Some(left.into()), None);
            if descriptors[0].any() == Some(true) {
                return Err(self.gone());
            }
        }
    }

    /// A new eventfd to pass to the peer, which starts with this count.
    pub fn new_event(&self, count: u32) -> Result<OwnedFd> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let event = EventFd::from_value_and_flags(count, flags);
        event.map(OwnedFd::from).map_err(|errno| Error::os(self.port, "make an eventfd", errno))
    }

    /// Makes a doorbell of an eventfd that the peer has too. It goes dead with the channel.
    pub fn doorbell(&mut self, event: OwnedFd) -> Arc<dyn Doorbell> {
        let event = Arc::new(Event::new(event));
        self.doorbells.push(event.clone());
        event
    }

    pub(super) fn check_doorbells(&self) -> Result<()> {
        match self.doorbells.iter().any(|doorbell| doorbell.is_jammed()) {
            true => Err(self.violation("it has filled the counter of an eventfd")),
            false => Ok(()),
        }
    }

    pub(super) fn close_doorbells(&self) {
        self.doorbells.iter().for_each(|doorbell| doorbell.close());
    }
}

impl AsFd for Channel<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Channel<'_> {
    fn drop(&mut self) {
        self.close_doorbells();
    }
}

/// The kernel closes all files but the one that there is room for. `nix` would leak that one when
/// a peer sends several.
fn receive(socket: BorrowedFd, message: &mut [u8]) -> nix::Result<(usize, Option<OwnedFd>)> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        file: libc::c_int,
    }
    const LEN: usize = size_of::<libc::cmsghdr>() + size_of::<libc::c_int>();

    // SAFETY: zero is valid for each integer and pointer of both.
    let (mut control, mut header): (Control, libc::msghdr) = unsafe { std::mem::zeroed() };
    let mut part = libc::iovec { iov_base: message.as_mut_ptr().cast(), iov_len: message.len() };
    (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
    (header.msg_control, header.msg_controllen) = ((&raw mut control).cast(), LEN as _);
    // SAFETY: the header points to `message` and `control`, with their lengths.
    let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) };
    let len = Errno::result(len)? as usize;
    let libc::cmsghdr { cmsg_level, cmsg_type, cmsg_len, .. } = control.header;
    let has_file =
        (cmsg_level, cmsg_type, cmsg_len) == (libc::SOL_SOCKET, libc::SCM_RIGHTS, LEN as _);
    // SAFETY: the kernel has just opened this descriptor for us.
    Ok((len, has_file.then(|| unsafe { OwnedFd::from_raw_fd(control.file) })))
}
