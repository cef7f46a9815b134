//! Well-formed frames, built by etherparse.

use std::net::IpAddr;

use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
    TcpOptionElement,
};
use proptest::collection::vec;
use proptest::prelude::*;

pub const MACS: [u8; 12] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Udp,
    Echo,
}

#[derive(Debug, Clone)]
pub struct Sample {
    pub tags: usize,
    pub is_ipv4: bool,
    /// IPv4 options, or IPv6 extension headers.
    pub has_options: bool,
    pub addresses: [[u8; 16]; 2],
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub identification: u16,
    pub transport: Transport,
    pub ports: [u16; 2],
    pub sequence: u32,
    pub payload: Vec<u8>,
}

pub fn samples() -> impl Strategy<Value = Sample> {
    let transport = prop::sample::select(&[Transport::Tcp, Transport::Udp, Transport::Echo][..]);
    let shape = (0..3usize, any::<[bool; 2]>(), transport, vec(any::<u8>(), 0..300));
    (shape, any::<([[u8; 16]; 2], [u8; 2], [u16; 3], u32)>()).prop_map(|(shape, fields)| {
        let (tags, [is_ipv4, has_options], transport, payload) = shape;
        let (addresses, [traffic_class, hop_limit], [identification, from, to], sequence) = fields;
        Sample {
            tags,
            is_ipv4,
            has_options,
            addresses,
            traffic_class,
            hop_limit,
            identification,
            transport,
            ports: [from, to],
            sequence,
            payload,
        }
    })
}

impl Sample {
    pub fn simple(is_ipv4: bool, transport: Transport, payload_len: usize) -> Self {
        Self {
            tags: 0,
            is_ipv4,
            has_options: false,
            addresses: [[10; 16], [20; 16]],
            traffic_class: 0,
            hop_limit: 64,
            identification: 7,
            transport,
            ports: [1000, 2000],
            sequence: u32::MAX - 100,
            payload: (0..payload_len).map(|index| (index % 251) as u8).collect(),
        }
    }

    pub fn address(&self, end: usize) -> IpAddr {
        let bytes = self.addresses[end];
        if self.is_ipv4 { (*bytes.first_chunk::<4>().unwrap()).into() } else { bytes.into() }
    }

    fn ip_headers(&self) -> IpHeaders {
        if self.is_ipv4 {
            let [from, to] = self.addresses.map(|address| *address.first_chunk().unwrap());
            let mut header = Ipv4Header::new(0, self.hop_limit, IpNumber(0), from, to).unwrap();
            header.dscp = (self.traffic_class >> 2).try_into().unwrap();
            header.ecn = (self.traffic_class & 3).try_into().unwrap();
            (header.identification, header.dont_fragment) = (self.identification, false);
            if self.has_options {
                // A route record, which only the first fragment keeps, and a router alert.
                header.options = [7, 7, 4, 0, 0, 0, 0, 1, 148, 4, 0, 0].into();
            }
            return IpHeaders::Ipv4(header, Default::default());
        }
        let [source, destination] = self.addresses;
        let (traffic_class, hop_limit) = (self.traffic_class, self.hop_limit);
        let header =
            Ipv6Header { traffic_class, hop_limit, source, destination, ..Default::default() };
        let padding = |len| Ipv6RawExtHeader::new_raw(IpNumber(0), &[0; 14][..len]).ok();
        let extensions = Ipv6Extensions {
            hop_by_hop_options: padding(6).filter(|_| self.has_options),
            destination_options: padding(14).filter(|_| self.has_options),
            ..Default::default()
        };
        IpHeaders::Ipv6(header, extensions)
    }

    pub fn ip_packet(&self) -> Vec<u8> {
        let (ip, [from, to], mut out) = (PacketBuilder::ip(self.ip_headers()), self.ports, vec![]);
        let options = [TcpOptionElement::Noop, TcpOptionElement::Timestamp(1, 2)];
        match self.transport {
            Transport::Tcp => {
                let tcp = ip.tcp(from, to, self.sequence, 512).ack(9).options(&options).unwrap();
                tcp.write(&mut out, &self.payload)
            }
            Transport::Udp => ip.udp(from, to).write(&mut out, &self.payload),
            Transport::Echo if self.is_ipv4 => {
                ip.icmpv4_echo_request(from, to).write(&mut out, &self.payload)
            }
            Transport::Echo => ip.icmpv6_echo_request(from, to).write(&mut out, &self.payload),
        }
        .unwrap();
        out
    }

    pub fn link_header(&self) -> Vec<u8> {
        let ether_type = if self.is_ipv4 { [0x08, 0] } else { [0x86, 0xdd] };
        [&MACS[..], &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6][8 - 4 * self.tags..], &ether_type].concat()
    }

    pub fn frame(&self) -> Vec<u8> {
        [self.link_header(), self.ip_packet()].concat()
    }

    /// An ICMP error that quotes the first `len` bytes of the packet.
    pub fn error(&self, len: usize) -> Vec<u8> {
        let (mut quote, mut out) = (self.ip_packet(), self.link_header());
        quote.truncate(len);
        if self.is_ipv4 {
            let ip = PacketBuilder::ipv4([1; 4], [2; 4], 9);
            ip.icmpv4_raw(3, 4, [0, 0, 5, 0]).write(&mut out, &quote).unwrap();
        } else {
            let ip = PacketBuilder::ipv6([1; 16], [2; 16], 9);
            ip.icmpv6_raw(2, 0, [0, 0, 5, 0]).write(&mut out, &quote).unwrap();
        }
        out
    }
}
