//! What wakes the thread of a Linux port, and what that says about the interface's MTU.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

use crate::port::{PortState, Watch};
use crate::{Error, Result};

/// The kernel announces neither new queues nor a ring that has stuck, so they are looked for.
const INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct News {
    /// The kernel's notices about any link in the namespace.
    notices: OwnedFd,
}

impl News {
    pub fn subscribe(port: &str) -> Result<(Self, Watch)> {
        let subscribe = || {
            let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
            let notices = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
            socket::bind(notices.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
            let watch = Watch { events: notices.try_clone()?, interval: Some(INTERVAL) };
            std::io::Result::Ok((Self { notices }, watch))
        };
        subscribe().map_err(|error| Error::os(port, "watch the link", error))
    }

    /// Asking afresh is simpler than reading the notices, and survives their loss.
    pub fn discard(&self) {
        let discard = || socket::recv(self.notices.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        while matches!(discard(), Ok(_) | Err(Errno::ENOBUFS)) {}
    }
}

/// The interface's MTU when it was last read.
#[derive(Default)]
pub(super) struct KnownMtu(Option<usize>);

impl KnownMtu {
    /// Gives the port the interface's MTU, with a warning if that is new and above the pool's.
    pub fn note(&mut self, port: &PortState, mtu: usize) {
        port.set_mtu(mtu);
        let (name, ours) = (&port.name, port.pool.mtu());
        if self.0.replace(mtu) != Some(mtu) && mtu > ours {
            tracing::warn!(
                "{name}: its MTU is {mtu}, and frames over the pool's {ours} will be dropped, \
                 unless they are TCP that has yet to be segmented"
            );
        }
    }
}
