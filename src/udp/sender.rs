//! Builds datagrams, whole or in fragments, and hands them to the port.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{io, thread};

use etherparse::{Ethernet2Header, Ipv4Header, UdpHeader};
use ixy_packet::{IpHeader, Packet, protocol};

use super::routes::{Hop, KernelRoutes, MAX_PEERS};
use super::{BURST, linux_interface};
use crate::net::discovery::{Announcement, solicited_group};
use crate::{Batch, MacAddress, Pool, PortControl, Result, TxQueue};

/// How long a send waits for room in the transmit queue.
const SEND_DEADLINE: Duration = Duration::from_secs(1);

enum NextHops {
    Kernel(KernelRoutes),
    /// Without routes, the way to a peer is the station that its last datagram came from. The table
    /// of `earlier` peers gives way when that of the later ones is full.
    Heard {
        own: MacAddress,
        peers: HashMap<IpAddr, MacAddress>,
        earlier: HashMap<IpAddr, MacAddress>,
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
                port.add_address(solicited_group(address).0)?;
            }
            NextHops::Heard {
                own: port.mac_address(),
                peers: HashMap::new(),
                earlier: HashMap::new(),
            }
        };
        let (batch, identification) = (pool.batch(BURST), RandomState::new().hash_one(()) as u32);
        Ok(Self { tx, batch, address, next_hops, identification, scratch: Vec::new() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn heard_from(&mut self, peer: IpAddr, mac: MacAddress) {
        if let NextHops::Heard { peers, earlier, .. } = &mut self.next_hops {
            if peers.len() >= MAX_PEERS {
                *earlier = std::mem::take(peers);
            }
            peers.insert(peer, mac);
        }
    }

    /// The socket that holds our address on a Linux interface.
    pub fn socket(&self) -> Option<&UdpSocket> {
        match &self.next_hops {
            NextHops::Kernel(routes) => Some(&routes.socket),
            NextHops::Heard { .. } => None,
        }
    }

    /// Answers a question for our address unless a kernel does so, and says whether it did.
    pub fn answer(&mut self, question: &Announcement) -> io::Result<bool> {
        let NextHops::Heard { own, .. } = self.next_hops else { return Ok(false) };
        let Some(answer) = question.answer(own, false) else { return Ok(false) };
        self.batch.push_bytes(&answer).map_err(io::Error::other)?;
        self.flush().map(|()| true)
    }

    pub fn send(&mut self, payload: &[u8], to: SocketAddr) -> io::Result<()> {
        self.send_with(payload.len(), to, |out| out.copy_from_slice(payload))
    }

    pub fn send_with(
        &mut self,
        len: usize,
        to: SocketAddr,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let hop = self.hop(len, to)?;
        let mut ip = IpHeader::new(self.address.ip(), to.ip(), protocol::UDP);
        let (ip_len, ports) =
            (ip.header_len() + UdpHeader::LEN + len, (self.address.port(), to.port()));
        // A `fill` that panicked has left its frame behind.
        self.batch.clear();
        if let Some(hop) = hop.filter(|hop| ip_len <= hop.mtu) {
            let frame = self.batch.push_zeroed(Ethernet2Header::LEN + ip_len);
            let mut frame = frame.map_err(io::Error::other)?;
            fill(write_headers(&mut frame, hop, &ip, ports)?);
            frame.request_checksums();
            return self.flush();
        }
        let mut frame = std::mem::take(&mut self.scratch);
        frame.clear();
        frame.resize(Ethernet2Header::LEN + ip_len, 0);
        let result = if let Some(hop) = hop {
            self.identification = self.identification.wrapping_add(1);
            ip.identification = Some(self.identification as u16);
            fill(write_headers(&mut frame, hop, &ip, ports)?);
            self.send_fragments(&mut frame, hop.mtu)
        } else {
            fill(&mut frame[..len]);
            let socket = self.socket().expect("without a kernel, an unknown peer has been refused");
            socket.send_to(&frame[..len], to).map(drop)
        };
        self.scratch = frame;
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
            NextHops::Heard { own, peers, earlier } => match peers
                .get(&to.ip())
                .or_else(|| earlier.get(&to.ip()))
            {
                Some(&destination) => Ok(Some(Hop { source: *own, destination, mtu })),
                None => refuse(io::ErrorKind::HostUnreachable, "it has sent us nothing yet".into()),
            },
        }
    }

    fn send_fragments(&mut self, frame: &mut [u8], mtu: usize) -> io::Result<()> {
        let mut packet = Packet::parse(frame).map_err(io::Error::other)?;
        packet.fill_transport_checksum();
        let mut result = Ok(());
        let split = packet.split(mtu, self.identification, |fragment| {
            if result.is_ok() {
                result = self.queue(fragment);
            }
        });
        split.map_err(io::Error::other).and(result)?;
        self.flush()
    }

    fn queue(&mut self, frame: &[u8]) -> io::Result<()> {
        if self.batch.len() == BURST {
            self.flush()?;
        }
        self.batch.push_bytes(frame).map(drop).map_err(io::Error::other)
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

/// Begins a frame with the headers of a datagram that fills it, and returns the payload's place.
fn write_headers<'a>(
    frame: &'a mut [u8],
    hop: Hop,
    ip: &IpHeader,
    (source_port, destination_port): (u16, u16),
) -> io::Result<&'a mut [u8]> {
    let (link, packet) = frame.split_at_mut(Ethernet2Header::LEN);
    let (source, destination, ether_type) =
        (hop.source.0, hop.destination.0, ip.ether_type().into());
    link.copy_from_slice(&Ethernet2Header { source, destination, ether_type }.to_bytes());
    ip.write(packet).map_err(io::Error::other)?;
    let datagram = &mut packet[ip.header_len()..];
    let udp =
        UdpHeader { source_port, destination_port, length: datagram.len() as u16, checksum: 0 };
    let (header, payload) = datagram.split_at_mut(UdpHeader::LEN);
    header.copy_from_slice(&udp.to_bytes());
    Ok(payload)
}
