//! Reading and rewriting packet headers. Nothing here panics, whatever the bytes are.
//!
//! [`Packet::parse`] walks a frame's headers once: VLAN tags, MPLS, PPPoE, IPv4 with its options and
//! IPv6 with its extension headers. The [`Packet`] then reads the fields that both IP versions
//! have, and hands out views of the rest. If its bytes are mutable, it also has setters, which
//! adjust every checksum over the field (RFC 1624), so a checksum that was wrong stays wrong.
//!
//! ```
//! use std::net::Ipv4Addr;
//!
//! use ixy_packet::Packet;
//!
//! # let mut frame = Vec::new();
//! # etherparse::PacketBuilder::ethernet2([2; 6], [4; 6])
//! #     .ipv4([10, 0, 0, 2], [192, 0, 2, 9], 64).udp(5000, 53).write(&mut frame, b"query").unwrap();
//! let mut packet = Packet::parse(&mut frame[..])?;
//! assert_eq!(packet.ports(), Some((5000, 53)));
//! packet.set_source(Ipv4Addr::new(203, 0, 113, 1))?;
//! packet.set_source_port(40_000)?;
//! assert!(packet.header_checksum_is_valid() && packet.transport_checksum_is_valid());
//! # Ok::<(), ixy_packet::Error>(())
//! ```
//!
//! # Speed
//!
//! [`Packet::plain_ipv4`] and [`Packet::plain_ipv6`] accept only the commonest layout. Every offset
//! is then a constant, and the calls that follow compile to single loads and stores. A function
//! tries one of them first, and leaves the other frames to [`Packet::parse`].
#![forbid(unsafe_code)]

mod bytes;
pub mod checksum;
mod edit;
mod encapsulation;
mod error;
mod ethernet;
mod fragment;
mod icmp;
mod ip;
mod layout;
mod numbers;
mod packet;
mod prefix;
mod segments;
mod sums;
mod tcp;
mod toeplitz;
mod tunnel;
mod udp;

pub use encapsulation::{Resize, Vxlan, pop_ip, pop_vlan, push_ip, push_vlan};
pub use error::Error;
pub use ethernet::Ethernet;
pub use fragment::Fragment;
pub use icmp::{Icmp, IcmpKind};
pub use ip::{Ecn, IpHeader, Ipv4, Ipv6};
pub use layout::Link;
pub use numbers::{ether_type, protocol};
pub use packet::Packet;
pub use prefix::{Prefix, PrefixError};
pub use segments::Segments;
pub use tcp::{Tcp, TcpOption, tcp_flags};
pub use toeplitz::toeplitz;
pub use tunnel::Tunnel;
pub use udp::Udp;
