#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::Duration;

use super::{Error, Next, Sink, Source};

/// The largest MTU of a TAP interface, with an Ethernet header and a VLAN tag.
const MAX_FRAME_LEN: usize = 65_535 + 18;

/// A Linux TAP interface: the host's network stack at the other end of the wire.
///
/// Give one clone to the NIC as its source and another as its sink. An interface that this opened
/// first starts down and without an address, and disappears with the last clone. Frames sent while
/// it is down show in its `rx_dropped` counter.
#[derive(Debug, Clone)]
pub struct Tap {
    name: String,
    file: Arc<File>,
    frame: Vec<u8>,
}

impl Tap {
    /// Attaches to the TAP interface `name`, creating it if there is none.
    ///
    /// # Errors
    ///
    /// If the name is not valid or is in use, or the process may not create interfaces.
    pub fn open(name: &str) -> Result<Self, Error> {
        let file = attach(name).map_err(|cause| Error::Tap { name: name.into(), cause })?;
        Ok(Self { name: name.into(), file: Arc::new(file), frame: vec![0; MAX_FRAME_LEN] })
    }

    fn error(&self, cause: io::Error) -> io::Error {
        Error::Tap { name: self.name.clone(), cause }.into()
    }
}

fn attach(name: &str) -> io::Result<File> {
    // The kernel would invent a name in place of an empty one or a `%d`.
    if name.is_empty() || name.len() >= libc::IFNAMSIZ || name.contains(['\0', '%']) {
        let rule = "a name has 1 to 15 bytes, none of them '%'";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, rule));
    }
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;

    // SAFETY: `ifreq` is plain data, for which all zeros is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which outlives the call.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

impl Source for Tap {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        match (&*self.file).read(&mut self.frame) {
            Ok(len) => Ok(Next::Frame(&self.frame[..len])),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(Next::Pending),
            Err(cause) => Err(self.error(cause)),
        }
    }

    fn is_endless(&self) -> bool {
        true
    }

    fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
}

impl Sink for Tap {
    fn send(&mut self, frame: &[u8], _now: Duration) -> io::Result<()> {
        match (&*self.file).write(frame) {
            // EIO: the interface is down, and has counted the frame as dropped.
            Err(cause) if cause.raw_os_error() != Some(libc::EIO) => Err(self.error(cause)),
            _ => Ok(()),
        }
    }
}
