//! A network interface, known by its index, so that it may be renamed.
#![allow(unsafe_code)]

use std::ffi::c_char;

use nix::errno::Errno;

use super::sys::{Plain, Socket};
use crate::{Error, ErrorKind, Link, MacAddress, Result};

// From `linux/ethtool.h`.
const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_CHANNELS: u32 = 0x3c;

/// Room for the answer to any of those commands.
type EthtoolAnswer = [u32; 64];

pub(super) struct Interface {
    /// The port's name, such as `af_packet:eth0`.
    pub label: String,
    /// The interface's name when the port was opened.
    pub device: String,
    pub index: u32,
    /// Receives nothing. It carries our queries and holds our address filters, which the kernel
    /// therefore undoes however the process ends.
    socket: Socket,
}

impl Interface {
    pub fn open(port: String, name: &str) -> Result<Self> {
        let index =
            nix::net::if_::if_nametoindex(name).ok().filter(|_| name.len() < libc::IFNAMSIZ);
        let index = index.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, &port, "this network namespace has no such interface")
                .with_remedy("`ip link` lists the interfaces")
        })?;
        let socket = Socket::new(libc::AF_PACKET).map_err(|errno| match errno {
            Errno::EPERM => missing_capability(&port, "a raw socket needs CAP_NET_RAW"),
            _ => Error::os(&port, "open a packet socket", errno),
        })?;
        let interface = Self { label: port, device: name.to_owned(), index, socket };
        if ![libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK].contains(&interface.address()?.sa_family) {
            let cause = "the interface does not carry Ethernet frames";
            return Err(Error::new(ErrorKind::Unsupported, &interface.label, cause)
                .with_remedy("use an Ethernet, veth or TAP interface"));
        }
        Ok(interface)
    }

    pub fn error(&self, action: &str, errno: Errno) -> Error {
        match errno {
            Errno::ENODEV | Errno::ENXIO => {
                Error::new(ErrorKind::DeviceGone, &self.label, "the interface has vanished")
                    .with_remedy("open the port again when it is back")
            }
            _ => Error::os(&self.label, action, errno),
        }
    }

    pub fn mac_address(&self) -> Result<MacAddress> {
        let address = self.address()?;
        Ok(MacAddress(std::array::from_fn(|index| address.sa_data[index].to_ne_bytes()[0])))
    }

    fn address(&self) -> Result<libc::sockaddr> {
        // SAFETY: this request fills in this member.
        self.query(libc::SIOCGIFHWADDR).map(|answer| unsafe { answer.ifr_ifru.ifru_hwaddr })
    }

    pub fn mtu(&self) -> Result<usize> {
        // SAFETY: this request fills in this member.
        self.query(libc::SIOCGIFMTU).map(|answer| unsafe { answer.ifr_ifru.ifru_mtu } as usize)
    }

    pub fn has_ipv4_address(&self) -> bool {
        self.query(libc::SIOCGIFADDR).is_ok()
    }

    /// Whether the interface is up and has a carrier.
    pub fn is_running(&self) -> Result<bool> {
        // SAFETY: this request fills in this member.
        let flags = unsafe { self.query(libc::SIOCGIFFLAGS)?.ifr_ifru.ifru_flags };
        Ok(i32::from(flags) & libc::IFF_RUNNING != 0)
    }

    pub fn link(&self) -> Result<Link> {
        let up = self.is_running()?;
        // `struct ethtool_cmd` has the two halves of the speed in its words 3 and 7.
        let half =
            |word: u32| u32::from(u16::from_ne_bytes([0, 1].map(|at| word.to_ne_bytes()[at])));
        let speed = self.ethtool(GET_SETTINGS).map(|words| half(words[7]) << 16 | half(words[3]));
        Ok(Link { up, speed: speed.filter(|&speed| up && speed != 0 && speed != u32::MAX) })
    }

    pub fn driver(&self) -> Option<String> {
        let words = self.ethtool(GET_DRIVER)?;
        let name = words[1..9].iter().flat_map(|word| word.to_ne_bytes());
        Some(name.take_while(|&byte| byte != 0).map(char::from).collect())
    }

    /// The receive and the transmit queues in use.
    pub fn queues(&self) -> (usize, usize) {
        let [.., rx, tx, _other, combined] = match self.ethtool(GET_CHANNELS) {
            Some(words) => *words.first_chunk::<9>().expect("the answer is longer"),
            None => [0; 9],
        };
        ((rx + combined).max(1) as usize, (tx + combined).max(1) as usize)
    }

    /// Adds or removes a wish for frames to `address`, or with `None` for all frames.
    pub fn set_membership(&self, address: Option<MacAddress>, member: bool) -> Result<()> {
        let mut request = libc::packet_mreq::zeroed();
        request.mr_ifindex = self.index as i32;
        request.mr_type = match address {
            None => libc::PACKET_MR_PROMISC,
            Some(MacAddress([first, ..])) if first & 1 == 1 => libc::PACKET_MR_MULTICAST,
            Some(_) => libc::PACKET_MR_UNICAST,
        } as u16;
        if let Some(MacAddress(address)) = address {
            request.mr_alen = address.len() as u16;
            request.mr_address[..address.len()].copy_from_slice(&address);
        }
        let option =
            if member { libc::PACKET_ADD_MEMBERSHIP } else { libc::PACKET_DROP_MEMBERSHIP };
        let result = self.socket.set(libc::SOL_PACKET, option, request);
        result.map_err(|errno| self.error("change the address filter", errno))
    }

    /// The address at which a packet socket gets frames of `protocol`; of none, for zero.
    pub fn packet_address(&self, protocol: u16) -> libc::sockaddr_ll {
        libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: self.index as i32,
            ..Plain::zeroed()
        }
    }

    /// `None` if the driver has no answer.
    fn ethtool(&self, command: u32) -> Option<EthtoolAnswer> {
        let mut answer: EthtoolAnswer = [0; _];
        answer[0] = command;
        let mut request = self.named_request().ok()?;
        request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast::<c_char>();
        self.ioctl(libc::SIOCETHTOOL, &mut request).ok().map(|()| answer)
    }

    fn query(&self, command: libc::c_ulong) -> Result<libc::ifreq> {
        let ask = || {
            let mut request = self.named_request()?;
            self.ioctl(command, &mut request).map(|()| request)
        };
        // A rename between the two calls looks like a removal, but only once.
        ask().or_else(|_| ask()).map_err(|errno| self.error("query the interface", errno))
    }

    fn named_request(&self) -> nix::Result<libc::ifreq> {
        // SAFETY: zero is valid for each of its integers and pointers.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_ifru.ifru_ifindex = self.index as i32;
        self.ioctl(libc::SIOCGIFNAME, &mut request).map(|()| request)
    }

    fn ioctl(&self, command: libc::c_ulong, request: &mut libc::ifreq) -> nix::Result<()> {
        // SAFETY: each command in this file takes an `ifreq`, and the only one that follows a
        // pointer in it gets one to a live `EthtoolAnswer`.
        Errno::result(unsafe { libc::ioctl(self.socket.raw(), command as _, request) }).map(drop)
    }
}

pub(super) fn missing_capability(port: &str, cause: &str) -> Error {
    let needed = cause.split([' ', ',']).filter(|word| word.starts_with("CAP_"));
    let list = needed.map(str::to_lowercase).collect::<Vec<_>>().join(",");
    Error::new(ErrorKind::PermissionDenied, port, cause)
        .with_remedy(format_args!("run as root, or `setcap {list}+ep PROGRAM`"))
}
