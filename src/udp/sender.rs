//! Builds datagrams, whole or in fragments, and hands them to the port.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{io, thread};

use etherparse::{
    EtherType, Ethernet2Header, IpFragOffset, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header,
    UdpHeader,
};

use super::routes::{Hop, KernelRoutes, MAX_PEERS};
use super::{BURST, discovery, linux_interface};
use crate::{Batch, MacAddress, Pool, PortControl, Result, TxQueue};

const HOP_LIMIT: u8 = 64;
/// How long a send waits for room in the transmit queue.
const SEND_DEADLINE: Duration = Duration::from_secs(1);

enum NextHops {
    Kernel(KernelRoutes),
    /// The address that each peer's last datagram came from.
    Heard {
        own: MacAddress,
        peers: HashMap<IpAddr, MacAddress>,
    },
}

pub(super) struct Sender {
    tx: TxQueue,
    batch: Batch,
    address: SocketAddr,
    next_hops: NextHops,
    /// Tells the fragments of one datagram from those of the next.
    identification: u32,
    scratch: Vec<u8>,
}

impl Sender {
    pub fn new(tx: TxQueue, port: &PortControl, address: SocketAddr, pool: &Pool) -> Result<Self> {
        let next_hops = if let Some(interface) = linux_interface(port.name()) {
            NextHops::Kernel(KernelRoutes::open(interface, address)?)
        } else {
            if let IpAddr::V6(address) = address.ip() {
                port.add_address(discovery::solicited_group(address))?;
            }
            NextHops::Heard { own: port.mac_address(), peers: HashMap::new() }
        };
        let (batch, identification) = (pool.batch(BURST), RandomState::new().hash_one(()) as u32);
        Ok(Self { tx, batch, address, next_hops, identification, scratch: Vec::new() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn heard_from(&mut self, peer: IpAddr, mac: MacAddress) {
        if let NextHops::Heard { peers, .. } = &mut self.next_hops {
            if peers.len() >= MAX_PEERS {
                peers.clear();
            }
            peers.insert(peer, mac);
        }
    }

    /// Answers the frame if it asks for our address and no kernel does so, and says whether it did.
    pub fn answer_discovery(&mut self, frame: &[u8]) -> io::Result<bool> {
        let NextHops::Heard { own, .. } = self.next_hops else { return Ok(false) };
        let Some(answer) = discovery::answer(frame, self.address.ip(), own) else {
            return Ok(false);
        };
        self.batch.push_bytes(&answer).map_err(io::Error::other)?;
        self.flush().map(|()| true)
    }

    pub fn send(&mut self, payload: &[u8], to: SocketAddr) -> io::Result<()> {
        let hop = self.hop(payload.len(), to)?;
        if let Some(hop) = hop.filter(|hop| self.fits(hop, payload.len())) {
            return self.send_whole(hop, payload.len(), to, |out| out.copy_from_slice(payload));
        }
        self.send_slowly(hop, payload, to)
    }

    pub fn send_with(
        &mut self,
        len: usize,
        to: SocketAddr,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let hop = self.hop(len, to)?;
        if let Some(hop) = hop.filter(|hop| self.fits(hop, len)) {
            return self.send_whole(hop, len, to, fill);
        }
        let mut payload = std::mem::take(&mut self.scratch);
        payload.clear();
        payload.resize(len, 0);
        fill(&mut payload);
        let result = self.send_slowly(hop, &payload, to);
        self.scratch = payload;
        result
    }

    /// Checks the datagram and finds its hop. `None` means that the kernel must send it.
    fn hop(&mut self, len: usize, to: SocketAddr) -> io::Result<Option<Hop>> {
        let refuse = |kind, cause: String| Err(io::Error::new(kind, format!("{to}: {cause}")));
        let counted_header = if to.is_ipv4() { Ipv4Header::MIN_LEN } else { 0 };
        let longest = usize::from(u16::MAX) - counted_header - UdpHeader::LEN;
        if to.is_ipv4() != self.address.is_ipv4() {
            return refuse(
                io::ErrorKind::InvalidInput,
                format!("not of the family of {}", self.address),
            );
        }
        if len > longest {
            return refuse(
                io::ErrorKind::InvalidInput,
                format!("{len} bytes exceed UDP's {longest}"),
            );
        }
        let mtu = self.batch.pool().mtu();
        match &mut self.next_hops {
            NextHops::Kernel(routes) => {
                Ok(routes.hop(to.ip()).map(|hop| Hop { mtu: hop.mtu.min(mtu), ..hop }))
            }
            NextHops::Heard { own, peers } => match peers.get(&to.ip()) {
                Some(&destination) => Ok(Some(Hop { source: *own, destination, mtu })),
                None => refuse(io::ErrorKind::HostUnreachable, "it has sent us nothing yet".into()),
            },
        }
    }

    fn ip_header_len(&self) -> usize {
        if self.address.is_ipv4() { Ipv4Header::MIN_LEN } else { Ipv6Header::LEN }
    }

    fn fits(&self, hop: &Hop, len: usize) -> bool {
        self.ip_header_len() + UdpHeader::LEN + len <= hop.mtu
    }

    fn udp_header(&self, len: usize, to: SocketAddr) -> UdpHeader {
        let (source_port, destination_port) = (self.address.port(), to.port());
        UdpHeader {
            source_port,
            destination_port,
            length: (UdpHeader::LEN + len) as u16,
            checksum: 0,
        }
    }

    fn send_whole(
        &mut self,
        hop: Hop,
        len: usize,
        to: SocketAddr,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let udp = self.udp_header(len, to).to_bytes();
        // A `fill` that panicked has left its frame behind.
        self.batch.clear();
        self.push_packet(hop, to.ip(), None, udp.len() + len, |body| {
            body[..udp.len()].copy_from_slice(&udp);
            fill(&mut body[udp.len()..]);
        })?;
        self.flush()
    }

    /// Sends in fragments, or without a hop through the kernel.
    fn send_slowly(&mut self, hop: Option<Hop>, payload: &[u8], to: SocketAddr) -> io::Result<()> {
        let hop = match (hop, &self.next_hops) {
            (Some(hop), _) => hop,
            (None, NextHops::Kernel(routes)) => {
                return routes.socket.send_to(payload, to).map(drop);
            }
            (None, NextHops::Heard { .. }) => unreachable!("an unknown peer has been refused"),
        };
        let mut udp = self.udp_header(payload.len(), to);
        let checksum = match (self.address.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                udp.calc_checksum_ipv4_raw(from.octets(), to.octets(), payload)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                udp.calc_checksum_ipv6_raw(from.octets(), to.octets(), payload)
            }
            _ => unreachable!("another family has been refused"),
        };
        udp.checksum = checksum.map_err(io::Error::other)?;
        let (udp, total) = (udp.to_bytes(), UdpHeader::LEN + payload.len());
        let extension = if to.is_ipv4() { 0 } else { Ipv6FragmentHeader::LEN };
        let step = (hop.mtu - self.ip_header_len() - extension) & !7;
        self.identification = self.identification.wrapping_add(1);
        self.batch.clear();
        for start in (0..total).step_by(step) {
            let end = total.min(start + step);
            let offset = IpFragOffset::try_new((start / 8) as u16).map_err(io::Error::other)?;
            let fragment =
                Ipv6FragmentHeader::new(IpNumber::UDP, offset, end < total, self.identification);
            self.push_packet(hop, to.ip(), Some(fragment), end - start, |body| {
                let (header, rest) = body.split_at_mut(udp.len().saturating_sub(start));
                header.copy_from_slice(&udp[..header.len()]);
                rest.copy_from_slice(&payload[start.saturating_sub(udp.len())..end - udp.len()]);
            })?;
            if end == total || self.batch.len() == BURST {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Adds a frame whose IP packet carries `len` bytes. `fragment` also describes one of IPv4.
    fn push_packet(
        &mut self,
        hop: Hop,
        to: IpAddr,
        fragment: Option<Ipv6FragmentHeader>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let mut headers =
            io::Cursor::new([0; Ethernet2Header::LEN + Ipv6Header::LEN + Ipv6FragmentHeader::LEN]);
        let ether_type = if to.is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 };
        Ethernet2Header { source: hop.source.0, destination: hop.destination.0, ether_type }
            .write(&mut headers)?;
        match (self.address.ip(), to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let ip = Ipv4Header::new(
                    len as u16,
                    HOP_LIMIT,
                    IpNumber::UDP,
                    from.octets(),
                    to.octets(),
                );
                let mut ip = ip.map_err(io::Error::other)?;
                if let Some(fragment) = &fragment {
                    (ip.dont_fragment, ip.more_fragments) = (false, fragment.more_fragments);
                    (ip.identification, ip.fragment_offset) =
                        (fragment.identification as u16, fragment.fragment_offset);
                }
                ip.write(&mut headers)?;
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (next_header, len) = match fragment {
                    Some(_) => (IpNumber::IPV6_FRAGMENTATION_HEADER, Ipv6FragmentHeader::LEN + len),
                    None => (IpNumber::UDP, len),
                };
                let (source, destination, payload_length) =
                    (from.octets(), to.octets(), len as u16);
                Ipv6Header {
                    source,
                    destination,
                    next_header,
                    payload_length,
                    hop_limit: HOP_LIMIT,
                    ..Default::default()
                }
                .write(&mut headers)?;
                if let Some(fragment) = &fragment {
                    // RFC 8200, 4.5. `etherparse` 0.19 puts the offset and the flag in other bits.
                    let mut header = fragment.to_bytes();
                    let place =
                        fragment.fragment_offset.value() << 3 | u16::from(fragment.more_fragments);
                    header[2..4].copy_from_slice(&place.to_be_bytes());
                    headers.write_all(&header)?;
                }
            }
            _ => unreachable!("another family has been refused"),
        }
        let headers = &headers.get_ref()[..headers.position() as usize];
        let mut frame = self.batch.push_zeroed(headers.len() + len).map_err(io::Error::other)?;
        frame[..headers.len()].copy_from_slice(headers);
        fill(&mut frame[headers.len()..]);
        if fragment.is_none() {
            frame.request_checksums();
        }
        Ok(())
    }

    /// Empties the batch, into the transmit queue if that can be done in time.
    fn flush(&mut self) -> io::Result<()> {
        let mut full_since = None;
        loop {
            let result = self.tx.send(&mut self.batch).map_err(io::Error::other);
            if result.is_err() || self.batch.is_empty() {
                self.batch.clear();
                return result.map(drop);
            }
            if full_since.get_or_insert_with(Instant::now).elapsed() > SEND_DEADLINE {
                self.batch.clear();
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the transmit queue stays full",
                ));
            }
            thread::yield_now();
        }
    }

    pub fn reclaim(&mut self) -> io::Result<()> {
        self.tx.reclaim(&mut self.batch).map(drop).map_err(io::Error::other)
    }
}
