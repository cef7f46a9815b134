//! Three questions for the kernel's routing tables, and notice of their changes (`rtnetlink(7)`).

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

use crate::MacAddress;

const MESSAGE_HEADER: usize = 16;
/// The size of `struct rtmsg`, and of `struct ndmsg`.
const SHORT_HEADER: usize = 12;
const LINK_HEADER: usize = 16;
const RTAX_MTU: u16 = 2;
const RTA_VIA: u16 = 18;

pub(super) struct Netlink {
    questions: OwnedFd,
    notices: OwnedFd,
}

pub(super) struct Route {
    pub interface: u32,
    pub next_hop: IpAddr,
    pub mtu: Option<usize>,
}

impl Netlink {
    pub fn open() -> nix::Result<Self> {
        let open = |groups: i32| -> nix::Result<_> {
            let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket::socket(family, SockType::Raw, flags, protocol)?;
            socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups as u32)).map(|()| socket)
        };
        let routes = libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV6_ROUTE;
        Ok(Self {
            questions: open(0)?,
            notices: open(routes | libc::RTMGRP_NEIGH | libc::RTMGRP_LINK)?,
        })
    }

    /// Whether a link, route or neighbour has changed since the last call.
    pub fn has_changed(&self) -> bool {
        let discard = || socket::recv(self.notices.as_raw_fd(), &mut [0], MsgFlags::empty());
        std::iter::from_fn(|| matches!(discard(), Ok(_) | Err(Errno::ENOBUFS)).then_some(()))
            .count()
            > 0
    }

    /// The unicast route that a packet would take.
    pub fn route(&self, source: IpAddr, destination: IpAddr) -> Option<Route> {
        let (family, to) = encode(destination);
        let mut header = [0; SHORT_HEADER];
        header[..3].copy_from_slice(&[family, to.len() as u8 * 8, to.len() as u8 * 8]);
        let wanted = [(libc::RTA_DST, &to[..]), (libc::RTA_SRC, &encode(source).1)];
        let answer = self.ask(libc::RTM_GETROUTE, &header, &wanted)?;
        let (&[.., kind, _, _, _, _], attributes) = answer.split_first_chunk::<SHORT_HEADER>()?;
        // A gateway of the other family comes with its family in front.
        let via = || find(attributes, RTA_VIA)?.get(2..);
        let gateway = find(attributes, libc::RTA_GATEWAY).or_else(via);
        let mtu = find(attributes, libc::RTA_METRICS).and_then(|metrics| number(metrics, RTAX_MTU));
        let route = Route {
            interface: number(attributes, libc::RTA_OIF)?,
            next_hop: gateway.map_or(Some(destination), decode)?,
            mtu: mtu.map(|mtu| mtu as usize),
        };
        (kind == libc::RTN_UNICAST).then_some(route)
    }

    /// A neighbour's address, and whether the kernel wants to confirm it when it is next used.
    pub fn neighbour(&self, interface: u32, address: IpAddr) -> Option<(MacAddress, bool)> {
        let (family, address) = encode(address);
        let header = [[family, 0, 0, 0], interface.to_ne_bytes(), [0; 4]].concat();
        let answer = self.ask(libc::RTM_GETNEIGH, &header, &[(libc::NDA_DST, &address)])?;
        let (&[.., low, high, _, _], attributes) = answer.split_first_chunk::<SHORT_HEADER>()?;
        let mac = MacAddress(find(attributes, libc::NDA_LLADDR)?.try_into().ok()?);
        Some((mac, u16::from_ne_bytes([low, high]) == libc::NUD_STALE))
    }

    /// An interface's address and MTU.
    pub fn link(&self, interface: u32) -> Option<(MacAddress, usize)> {
        let header = [[0; 4], interface.to_ne_bytes(), [0; 4], [0; 4]].concat();
        let answer = self.ask(libc::RTM_GETLINK, &header, &[])?;
        let attributes = answer.get(LINK_HEADER..)?;
        let mac = MacAddress(find(attributes, libc::IFLA_ADDRESS)?.try_into().ok()?);
        Some((mac, number(attributes, libc::IFLA_MTU)? as usize))
    }

    /// The body of the answer, which the kernel queues before `send` returns; `None` for an error.
    fn ask(&self, kind: u16, header: &[u8], attributes: &[(u16, &[u8])]) -> Option<Vec<u8>> {
        let mut message = [&[0; MESSAGE_HEADER], header].concat();
        for (kind, value) in attributes {
            // Addresses need no padding.
            message.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
            message.extend(*value);
        }
        let len = message.len() as u32;
        message[..4].copy_from_slice(&len.to_ne_bytes());
        let kind_and_flags = [kind, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
        message[4..8].copy_from_slice(kind_and_flags.as_flattened());
        socket::send(self.questions.as_raw_fd(), &message, MsgFlags::empty()).ok()?;

        let mut answer = [0; 4096];
        let len = socket::recv(self.questions.as_raw_fd(), &mut answer, MsgFlags::empty()).ok()?;
        let is_error = answer[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes();
        answer.get(MESSAGE_HEADER..len).filter(|_| !is_error).map(<[u8]>::to_vec)
    }
}

fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..len)?;
        if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}

fn number(attributes: &[u8], wanted: u16) -> Option<u32> {
    find(attributes, wanted)?.try_into().ok().map(u32::from_ne_bytes)
}

fn encode(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().into()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().into()),
    }
}

fn decode(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
