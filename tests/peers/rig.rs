//! A port under test, and a peer for it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use ixy_nf::{Batch, Frame, Pool, Port, PortConfig, PortControl, Result, RxQueue, TxQueue};
use nix::sys::socket::SockType;
use tempfile::TempDir;

use crate::back_end::{self, BackEnd};
use crate::socket::Socket;
use crate::support::netns::pattern;
use crate::support::{DEADLINE, wait_until};

/// The other end of a port's link.
pub trait Far: Send {
    fn try_send(&mut self, queue: usize, frame: &[u8]) -> bool;

    fn try_receive(&mut self, queue: usize) -> Option<Vec<u8>>;

    #[track_caller]
    fn send(&mut self, frame: &[u8]) {
        wait_until("the peer has room", || self.try_send(0, frame));
    }

    #[track_caller]
    fn receive(&mut self) -> Vec<u8> {
        let mut frame = None;
        wait_until("the peer gets a frame", || {
            frame = self.try_receive(0);
            frame.is_some()
        });
        frame.unwrap()
    }
}

/// A socket's place, and what the port under test is on it.
pub struct Rig {
    pub path: PathBuf,
    kind: &'static str,
    role: &'static str,
    _folder: TempDir,
}

impl Rig {
    pub fn new(kind: &'static str, role: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("peer.sock"), kind, role, _folder: folder }
    }

    pub fn name(&self) -> String {
        format!("{}:{},role={}", self.kind, self.path.display(), self.role)
    }

    pub fn near(&self) -> End {
        End::open(&self.name(), 1500, &config(|_| ())).unwrap()
    }

    /// The port under test, and a peer to which it is connected.
    pub fn ends(&self) -> (End, Box<dyn Far>) {
        let near = self.near();
        let far = self.far(&near);
        (near, far)
    }

    /// A new peer for `near`, which takes frames of any MTU.
    pub fn far(&self, near: &End) -> Box<dyn Far> {
        near.wait_for_link(false);
        if self.kind == "virtio_user" {
            return Box::new(self.back_end(near, back_end::FEATURES));
        }
        let role = if self.role == "server" { "client" } else { "server" };
        let queues = config(|config| (config.rx_queues, config.tx_queues) = (near.rx.len(), 2));
        let name = format!("memif:{},role={role}", self.path.display());
        let far = End::open(&name, 9216, &queues).unwrap();
        [near, &far].iter().for_each(|end| end.wait_for_link(true));
        Box::new(far)
    }

    pub fn back_end(&self, near: &End, features: u64) -> BackEnd {
        let back_end = BackEnd::greet(self.connection(), features).unwrap();
        near.wait_for_link(true);
        back_end
    }

    /// A connection to a virtio_user port.
    pub fn connection(&self) -> Socket {
        if self.role == "server" {
            return Socket::connect(&self.path, SockType::Stream);
        }
        let socket = Socket::listen(&self.path, SockType::Stream).accept();
        std::fs::remove_file(&self.path).unwrap();
        socket
    }
}

pub fn config(change: impl FnOnce(&mut PortConfig)) -> PortConfig {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size) = (64, 64);
    change(&mut config);
    config
}

/// An open port with a pool of its own.
pub struct End {
    pub pool: Pool,
    pub control: PortControl,
    pub rx: Vec<RxQueue>,
    pub tx: Vec<TxQueue>,
    pub batch: Batch,
}

impl End {
    pub fn open(name: &str, mtu: usize, config: &PortConfig) -> Result<Self> {
        Self::open_with(mtu, config, |pool| ixy_nf::open(name, pool, config))
    }

    pub fn open_with(
        mtu: usize,
        config: &PortConfig,
        open: impl FnOnce(&Pool) -> Result<Port>,
    ) -> Result<Self> {
        let pool = Pool::builder().mtu(mtu).buffers(1024).build()?;
        let mut port = open(&pool)?;
        let rx = (0..config.rx_queues).map(|queue| port.rx_queue(queue)).collect::<Result<_>>()?;
        let tx = (0..config.tx_queues).map(|queue| port.tx_queue(queue)).collect::<Result<_>>()?;
        Ok(Self { control: port.control(), rx, tx, batch: pool.batch(32), pool })
    }

    #[track_caller]
    pub fn wait_for_link(&self, up: bool) {
        wait_until("the link follows the peer", || self.control.link().unwrap().up == up);
    }

    /// Sleeps on the queue's descriptor until there is a frame.
    #[track_caller]
    pub fn frame(&self) -> Frame {
        let (rx, mut batch, start) = (&self.rx[0], self.pool.batch(1), Instant::now());
        while rx.recv(&mut batch).unwrap() == 0 {
            assert!(rx.wait(DEADLINE).unwrap() && start.elapsed() < DEADLINE, "no frame came");
        }
        batch.pop().unwrap()
    }

    /// Checks that a sleep on the descriptor comes to last its time, as on an idle link it must.
    pub fn expect_idle(&self) {
        let sleep = || self.rx[0].wait(Duration::from_millis(5)).unwrap();
        wait_until("the descriptor is quiet", || !sleep());
    }

    pub fn rx_dropped(&self) -> Vec<(&'static str, u64)> {
        self.control.counters().rx_dropped.iter().collect()
    }

    pub fn tx_dropped(&self) -> Vec<(&'static str, u64)> {
        self.control.counters().tx_dropped.iter().collect()
    }
}

impl Far for End {
    fn try_send(&mut self, queue: usize, frame: &[u8]) -> bool {
        self.batch.push_bytes(frame).unwrap();
        let sent = self.tx[queue].send(&mut self.batch).unwrap();
        self.batch.clear();
        sent == 1
    }

    fn try_receive(&mut self, queue: usize) -> Option<Vec<u8>> {
        let mut batch = self.pool.batch(1);
        self.rx[queue].recv(&mut batch).unwrap();
        batch.pop().map(|frame| frame.to_vec())
    }
}

/// A numbered frame of an experimental EtherType, for 02:00:00:00:00:01.
pub fn frame(number: u32, len: usize) -> Vec<u8> {
    let header = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5];
    [&header[..], &number.to_be_bytes(), &pattern(len - 18)].concat()
}

pub fn number_of(frame: &[u8]) -> u32 {
    u32::from_be_bytes(frame[14..18].try_into().unwrap())
}

/// A UDP datagram over IPv4, whose checksum lies at 40.
pub fn udp_frame() -> Vec<u8> {
    let mut frame = Vec::new();
    let ip =
        etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9);
    ip.udp(7, 9).write(&mut frame, &pattern(333)).unwrap();
    frame
}
