//! Reading a message, and the descriptors that come with it.
#![allow(unsafe_code)]

use std::io::{self, IoSliceMut, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use super::message::{HEADER_LEN, Header};

pub const MAX_DESCRIPTORS: usize = 16;

/// `None` if the client has hung up. Bytes that start no command are returned as they are.
pub fn receive(mut stream: &UnixStream) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
    let mut message = vec![0; HEADER_LEN];
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut parts = [IoSliceMut::new(&mut message)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let received = recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
    let mut descriptors = Vec::new();
    for control in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just opened these for this process, and told nobody else.
            descriptors.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    let len = received.bytes;
    if len == 0 {
        return Ok(None);
    }
    stream.read_exact(&mut message[len..])?;
    if let Some(header) = Header::parse(&message) {
        message.resize(header.len, 0);
        stream.read_exact(&mut message[HEADER_LEN..])?;
    }
    Ok(Some((message, descriptors)))
}
