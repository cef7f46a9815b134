//! `struct ifreq`, through which an interface is queried and changed.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;

use crate::MacAddress;

/// The ioctls that take a request and follow no pointer in it.
#[derive(Clone, Copy)]
pub(super) enum Command {
    GetIndex,
    GetName,
    GetFlags,
    SetFlags,
    GetMtu,
    SetMtu,
    GetHardwareAddress,
    GetIpv4Address,
    AttachTun,
    DescribeTun,
}

/// All of its bytes are initialised, so any member of its union may be read.
#[derive(Clone, Copy)]
pub(super) struct Request(libc::ifreq);

impl Request {
    pub fn empty() -> Self {
        // SAFETY: zero is valid for each of its integers and pointers.
        Self(unsafe { std::mem::zeroed() })
    }

    /// `None` if no interface can have this name.
    pub fn named(name: &str) -> Option<Self> {
        let mut request = Self::empty();
        for (field, byte) in request.0.ifr_name.iter_mut().zip(name.bytes()) {
            *field = byte as c_char;
        }
        ((1..libc::IFNAMSIZ).contains(&name.len()) && !name.contains('\0')).then_some(request)
    }

    /// With an index or an MTU.
    pub fn with_number(mut self, number: usize) -> Self {
        self.0.ifr_ifru.ifru_ifindex = number as i32;
        self
    }

    pub fn with_flags(mut self, flags: i32) -> Self {
        self.0.ifr_ifru.ifru_flags = flags as i16;
        self
    }

    /// Returns the answer.
    pub fn submit(mut self, to: impl AsFd, command: Command) -> nix::Result<Self> {
        let command: libc::Ioctl = match command {
            Command::GetIndex => libc::SIOCGIFINDEX as _,
            Command::GetName => libc::SIOCGIFNAME as _,
            Command::GetFlags => libc::SIOCGIFFLAGS as _,
            Command::SetFlags => libc::SIOCSIFFLAGS as _,
            Command::GetMtu => libc::SIOCGIFMTU as _,
            Command::SetMtu => libc::SIOCSIFMTU as _,
            Command::GetHardwareAddress => libc::SIOCGIFHWADDR as _,
            Command::GetIpv4Address => libc::SIOCGIFADDR as _,
            Command::AttachTun => libc::TUNSETIFF,
            Command::DescribeTun => libc::TUNGETIFF,
        };
        // SAFETY: each of these commands reads and writes an `ifreq`, and nothing else.
        Errno::result(unsafe { libc::ioctl(to.as_fd().as_raw_fd(), command, &raw mut self.0) })?;
        Ok(self)
    }

    /// # Safety
    ///
    /// `words` starts with an ethtool command that only reads, and has room for its answer.
    pub unsafe fn ethtool(mut self, socket: impl AsFd, words: &mut [u32]) -> nix::Result<()> {
        self.0.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
        let socket = socket.as_fd().as_raw_fd();
        // SAFETY: the kernel writes the answer to `words`, which has room by the caller's promise.
        Errno::result(unsafe { libc::ioctl(socket, libc::SIOCETHTOOL as _, &raw mut self.0) })?;
        Ok(())
    }

    pub fn name(&self) -> String {
        let bytes = self.0.ifr_name.map(|byte| byte.to_ne_bytes()[0]);
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }

    pub fn number(&self) -> usize {
        // SAFETY: the union is initialised, and any bytes make an integer.
        unsafe { self.0.ifr_ifru.ifru_ifindex as usize }
    }

    pub fn flags(&self) -> i32 {
        // SAFETY: as for `number`.
        unsafe { self.0.ifr_ifru.ifru_flags.into() }
    }

    /// The hardware address. `None` if the interface's packets have no Ethernet header.
    pub fn mac_address(&self) -> Option<MacAddress> {
        // SAFETY: the union is initialised, and a `sockaddr` consists of integers.
        let address = unsafe { self.0.ifr_ifru.ifru_hwaddr };
        let bytes = std::array::from_fn(|index| address.sa_data[index].to_ne_bytes()[0]);
        let is_ethernet = [libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK].contains(&address.sa_family);
        is_ethernet.then_some(MacAddress(bytes))
    }
}
