//! The NAT on the test bench with two workers, and the frames around it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::time::Duration;

use etherparse::{ArpEthIpv4Packet, ArpOperation, IpHeaders, PacketBuilder, PacketBuilderStep};
use ixy_nf::packet::Packet;
use ixy_nf::packet::tcp_flags::{ACK, FIN, RST, SYN};
use ixy_nf::scr::log::{self, Controller};
use ixy_nf::{Runner, TestBench, scr};

use crate::nat::{INSIDE, Nat, Network, OUTSIDE, Timeouts, Translator};

pub const OWN: Ipv4Addr = Ipv4Addr::new(192, 168, 0, 1);
pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
pub const ALICE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 168, 0, 2), 5000);
pub const BOB: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 168, 0, 3), 5000);
pub const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 7), 80);
pub const STRANGER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 8), 81);

pub fn public(port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(PUBLIC, port)
}

pub fn mac(host: Ipv4Addr) -> [u8; 6] {
    [2, 0, 0, 0, 1, host.octets()[3]]
}

/// An IP packet that the site puts in a frame.
fn ip(from: Ipv4Addr, to: Ipv4Addr) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ipv4(from.octets(), to.octets(), 64)
}

fn written<E: std::fmt::Debug>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Vec<u8> {
    let mut packet = Vec::new();
    write(&mut packet).unwrap();
    packet
}

pub fn udp_with(from: SocketAddrV4, to: SocketAddrV4, data: &[u8]) -> Vec<u8> {
    written(|out| ip(*from.ip(), *to.ip()).udp(from.port(), to.port()).write(out, data))
}

pub fn udp(from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
    udp_with(from, to, b"hello")
}

pub fn tcp(from: SocketAddrV4, to: SocketAddrV4, flags: u8) -> Vec<u8> {
    let mut header = etherparse::TcpHeader::new(from.port(), to.port(), 1, 1000);
    [header.syn, header.ack, header.fin, header.rst] =
        [SYN, ACK, FIN, RST].map(|it| flags & it != 0);
    written(|out| ip(*from.ip(), *to.ip()).tcp_header(header).write(out, &[]))
}

/// The port is the identifier.
pub fn ping(from: SocketAddrV4, to: Ipv4Addr) -> Vec<u8> {
    written(|out| ip(*from.ip(), to).icmpv4_echo_request(from.port(), 1).write(out, b"hello"))
}

pub fn pong(from: Ipv4Addr, to: SocketAddrV4) -> Vec<u8> {
    written(|out| ip(from, *to.ip()).icmpv4_echo_reply(to.port(), 1).write(out, b"hello"))
}

/// "Fragmentation needed", from `reporter` to the sender of `offender`.
pub fn error(reporter: Ipv4Addr, offender: &[u8]) -> Vec<u8> {
    let sender = Packet::parse_ip(offender).unwrap().ipv4().unwrap().source();
    written(|out| ip(reporter, sender).icmpv4_raw(3, 4, [0, 0, 5, 0]).write(out, offender))
}

pub fn with_ttl(mut packet: Vec<u8>, ttl: u8) -> Vec<u8> {
    Packet::parse_ip(&mut packet[..]).unwrap().set_hop_limit(ttl);
    packet
}

/// The packet one hop later.
pub fn routed(packet: Vec<u8>) -> Vec<u8> {
    with_ttl(packet, 63)
}

pub struct Site {
    pub bench: TestBench<Translator>,
    pub state: Controller<Nat>,
}

impl Site {
    /// It knows no neighbour.
    pub fn unacquainted(pool: RangeInclusive<u16>) -> Self {
        let network =
            Network { inside: OWN, public: PUBLIC, gateway: Some(GATEWAY), is_replayed: false };
        let mut config = scr::Config::default();
        // Hours pass in these tests.
        config.tick_interval = Duration::from_secs(5);
        let (mut replicas, state) =
            log::replicate(Nat::new(pool, Timeouts::default()), 2, &config).unwrap();
        let (settings, mut make) =
            (Runner::builder().ports(["emu:82599"; 2]).workers(2), Translator::factory(network));
        Self { bench: TestBench::with(settings, |_| make(replicas.remove(0))).unwrap(), state }
    }

    pub fn new(pool: RangeInclusive<u16>) -> Self {
        let mut site = Self::unacquainted(pool);
        site.wait(0);
        site
    }

    /// Lets time pass, after which the neighbours ask for the NAT's address.
    pub fn wait(&mut self, seconds: u64) {
        self.bench.advance(Duration::from_secs(seconds)).unwrap();
        for (side, host) in [(INSIDE, *ALICE.ip()), (INSIDE, *BOB.ip()), (OUTSIDE, GATEWAY)] {
            self.introduce(side, host);
            self.bench.sent(side);
        }
    }

    pub fn introduce(&mut self, side: usize, host: Ipv4Addr) {
        let request = ArpEthIpv4Packet {
            operation: ArpOperation::REQUEST,
            sender_mac: mac(host),
            sender_ipv4: host.octets(),
            target_mac: [0; 6],
            target_ipv4: [OWN, PUBLIC][side].octets(),
        };
        let link = PacketBuilder::ethernet2(mac(host), [0xff; 6]);
        self.bench.receive(side, &written(|out| link.arp(request.into()).write(out)));
        self.bench.run().unwrap();
    }

    pub fn frame(&self, side: usize, packet: &[u8]) -> Vec<u8> {
        let sender = [*ALICE.ip(), GATEWAY][side];
        [&self.bench.ports()[side].mac_address().0[..], &mac(sender), &[8, 0], packet].concat()
    }

    /// The IP packets that leave each side after a packet has come from `side`.
    pub fn pass(&mut self, side: usize, packet: &[u8]) -> [Vec<Vec<u8>>; 2] {
        self.bench.receive(side, &self.frame(side, packet));
        self.bench.run().unwrap();
        [INSIDE, OUTSIDE].map(|side| {
            let frames = self.bench.sent(side);
            let packets = frames.iter().filter_map(|frame| Packet::parse(&frame[..]).ok());
            packets.map(|packet| packet.ip_bytes().to_vec()).collect()
        })
    }

    /// The only packet that comes of `packet`, which must leave by the side `to`.
    #[track_caller]
    pub fn only(&mut self, from: usize, packet: &[u8], to: usize) -> Vec<u8> {
        let mut sent = self.pass(from, packet);
        assert_eq!((sent[to].len(), sent[1 - to].len()), (1, 0), "{}", self.bench.report());
        sent[to].remove(0)
    }

    /// The public end of a packet that goes out.
    #[track_caller]
    pub fn out(&mut self, packet: &[u8]) -> SocketAddrV4 {
        let sent = Packet::parse_ip(self.only(INSIDE, packet, OUTSIDE)).unwrap();
        let port = sent.ports().map(|ports| ports.0).or_else(|| sent.icmp()?.echo_identifier());
        SocketAddrV4::new(sent.ipv4().unwrap().source(), port.unwrap())
    }

    pub fn comes_in(&mut self, packet: &[u8]) -> bool {
        self.pass(OUTSIDE, packet)[INSIDE].len() == 1
    }

    /// Opens a TCP connection, and returns its public end.
    pub fn connect(&mut self, client: SocketAddrV4, server: SocketAddrV4) -> SocketAddrV4 {
        let public = self.out(&tcp(client, server, SYN));
        assert!(self.comes_in(&tcp(server, public, SYN | ACK)));
        assert_eq!(self.out(&tcp(client, server, ACK)), public);
        public
    }

    pub fn dropped(&self, cause: &str) -> u64 {
        self.bench.report().dropped.get(cause).copied().unwrap_or(0)
    }
}
