//! A veth pair, with the port under test on one end.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use ixy_nf::{Batch, Frame, Pool, PortConfig, PortControl, Result, RxQueue, TxQueue};

use crate::support::netns::{self, DEADLINE, Namespace, pattern};
use crate::support::{example, isolated, isolated_as_root, wait_until};

pub const VXLAN_HEADER: usize = 8;

/// Makes a test for each way to open an interface. `body` takes the port's name.
macro_rules! on_each_kind {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            #[test]
            fn v2() {
                crate::rig::with_rights("af_packet:eth0", super::$body);
            }
            #[test]
            fn v3() {
                crate::rig::with_rights("af_packet:eth0,batching=blocks", super::$body);
            }
            #[test]
            fn adaptive() {
                crate::rig::with_rights("af_packet:eth0,batching=adaptive", super::$body);
            }
            #[test]
            fn xdp() {
                crate::rig::with_rights("af_xdp:eth0", super::$body);
            }
        }
    )*};
}
pub(crate) use on_each_kind;

pub fn with_rights(name: &str, test: impl FnOnce(&str)) {
    if name.starts_with("af_xdp") {
        isolated_as_root(|| test(name));
    } else {
        isolated(|| test(name));
    }
}

/// Two namespaces, joined by the `eth0` of each.
pub struct Pair {
    pub near: Namespace,
    pub far: Namespace,
}

impl Pair {
    /// Without addresses, so that the kernel sends nothing.
    pub fn silent(link_options: &str) -> Self {
        let (near, far) = (Namespace::new(), Namespace::new());
        near.veth_with("eth0", &far, "eth0", link_options);
        Self { near, far }
    }

    /// `near` is host 1, and `far` is host 2.
    pub fn addressed(link_options: &str) -> Self {
        let pair = Self::silent(link_options);
        pair.near.add_addresses("eth0", 1);
        pair.far.add_addresses("eth0", 2);
        pair
    }

    /// The port under test, and a plain one at the far end.
    pub fn ends(&self, name: &str) -> (End, End) {
        (End::open(&self.near, name), End::open(&self.far, "af_packet:eth0"))
    }

    /// Gives the far end a VXLAN tunnel to this UDP port of the near one. Returns an address in it.
    pub fn tunnel_from_far(&self, port: u16) -> IpAddr {
        self.far
            .run(&format!("ip link add tunnel up type vxlan id 1 remote 192.0.2.1 dstport {port}"));
        self.far.run("ip address add 198.51.100.2/24 dev tunnel");
        self.far.run("ip neighbour add 198.51.100.1 lladdr 02:00:00:00:00:01 dev tunnel");
        [198, 51, 100, 1].into()
    }

    /// A socket at the far end, connected to this port of `address`.
    pub fn client(&self, address: IpAddr, port: u16) -> UdpSocket {
        let socket = self.far.udp_socket(address).unwrap();
        socket.connect(SocketAddr::new(address, port)).unwrap();
        socket
    }
}

pub fn pool() -> Pool {
    Pool::builder().buffers(2048).large_buffers(4).build().unwrap()
}

pub fn config(change: impl FnOnce(&mut PortConfig)) -> PortConfig {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size) = (64, 64);
    change(&mut config);
    config
}

/// An open port with its first queues.
pub struct End {
    pub pool: Pool,
    pub control: PortControl,
    pub rx: RxQueue,
    pub tx: TxQueue,
    pub batch: Batch,
}

impl End {
    pub fn open(namespace: &Namespace, name: &str) -> Self {
        Self::try_open(namespace, name, &pool(), &config(|_| ())).unwrap()
    }

    pub fn try_open(
        namespace: &Namespace,
        name: &str,
        pool: &Pool,
        config: &PortConfig,
    ) -> Result<Self> {
        let mut port = namespace.enter(|| ixy_nf::open(name, pool, config))?;
        let (control, rx, tx) = (port.control(), port.rx_queue(0)?, port.tx_queue(0)?);
        Ok(Self { pool: pool.clone(), control, rx, tx, batch: pool.batch(32) })
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.batch.push_bytes(frame).unwrap();
        self.flush();
    }

    pub fn flush(&mut self) {
        wait_until("the frames have left", || {
            self.tx.send(&mut self.batch).unwrap();
            self.tx.reclaim(&mut self.batch).unwrap() == 0 && self.batch.is_empty()
        });
    }

    /// Sleeps on the queue's descriptor until there is a frame.
    #[track_caller]
    pub fn receive(&self) -> Frame {
        let (mut batch, start) = (self.pool.batch(1), Instant::now());
        while self.rx.recv(&mut batch).unwrap() == 0 {
            assert!(self.rx.wait(DEADLINE).unwrap() && start.elapsed() < DEADLINE, "no frame came");
        }
        batch.pop().unwrap()
    }

    /// Checks that a sleep on the descriptor comes to last its time, as on an idle link it must.
    pub fn expect_idle(&self) {
        wait_until("the descriptor is quiet", || !self.rx.wait(Duration::from_millis(5)).unwrap());
    }
}

/// A numbered frame of an experimental EtherType, which the kernel ignores.
pub fn frame(number: u32, len: usize) -> Vec<u8> {
    let header = [&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5][..], &number.to_be_bytes()];
    [&header.concat()[..], &pattern(len - 18)].concat()
}

pub fn number_of(frame: &[u8]) -> u32 {
    u32::from_be_bytes(frame[14..18].try_into().unwrap())
}

/// `frame` with these tags, the outer first. Each has its type in its upper half.
pub fn tagged(frame: &[u8], tags: &[u32]) -> Vec<u8> {
    let tags = tags.iter().flat_map(|tag| tag.to_be_bytes());
    frame[..12].iter().copied().chain(tags).chain(frame[12..].iter().copied()).collect()
}

/// `frame` with `bytes` written over it at an offset.
pub fn patched(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

/// A broadcast frame from host 2 to host 1.
pub fn udp_frame(ipv6: bool, source_port: u16, port: u16, payload: &[u8]) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [0xff; 6]);
    let ip = match [2, 1].map(if ipv6 { netns::ipv6 } else { netns::ipv4 }) {
        [IpAddr::V4(from), IpAddr::V4(to)] => ethernet.ipv4(from.octets(), to.octets(), 9),
        [IpAddr::V6(from), IpAddr::V6(to)] => ethernet.ipv6(from.octets(), to.octets(), 9),
        _ => unreachable!(),
    };
    let mut frame = Vec::new();
    ip.udp(source_port, port).write(&mut frame, payload).unwrap();
    frame
}

/// The payload of a UDP frame, whose checksum must be right.
pub fn checked_payload(frame: &[u8]) -> Vec<u8> {
    let packet = etherparse::PacketHeaders::from_ethernet_slice(frame).unwrap();
    let (udp, payload) = (packet.transport.unwrap().udp().unwrap(), packet.payload.slice());
    let expected = match packet.net.unwrap() {
        etherparse::NetHeaders::Ipv4(ip, _) => udp.calc_checksum_ipv4(&ip, payload),
        etherparse::NetHeaders::Ipv6(ip, _) => udp.calc_checksum_ipv6(&ip, payload),
        other => panic!("{other:?}"),
    };
    assert_eq!(Ok(udp.checksum), expected);
    payload.to_vec()
}

/// An example that runs inside `namespace`, behind the words of `wrapper`.
pub fn example_in(namespace: &Namespace, wrapper: &str, name: &str, arguments: &str) -> Command {
    let mut command = namespace.command("env");
    command.env_remove("RUST_LOG").args(wrapper.split_whitespace());
    command.arg(example(name).get_program()).args(arguments.split_whitespace());
    command
}
