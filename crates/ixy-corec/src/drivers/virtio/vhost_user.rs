//! The front end of a vhost-user socket, whose protocol QEMU documents. Its numbers are in the
//! host's order. Each connection gets new rings that start at zero, so nothing has to be resumed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::socket::SockType;

use super::features::{CSUM, GUEST_CSUM, MQ, VERSION_1};
use super::net::{self, RxRing, TxRing};
use super::virtqueue::{Addresses, Arena, Layout, Virtqueue};
use crate::drivers::copying::{Memory, Rings};
use crate::drivers::name::PortName;
use crate::drivers::peer::{self, Channel, Protocol, Role, Settings};
use crate::{Error, ErrorKind, Pool, Port, PortConfig, Result};

const GET_FEATURES: u32 = 1;
const SET_FEATURES: u32 = 2;
const SET_OWNER: u32 = 3;
const SET_MEM_TABLE: u32 = 5;
const SET_VRING_NUM: u32 = 8;
const SET_VRING_ADDR: u32 = 9;
const SET_VRING_BASE: u32 = 10;
const SET_VRING_KICK: u32 = 12;
const SET_VRING_CALL: u32 = 13;
const GET_PROTOCOL_FEATURES: u32 = 15;
const SET_PROTOCOL_FEATURES: u32 = 16;
const GET_QUEUE_NUM: u32 = 17;
const SET_VRING_ENABLE: u32 = 18;

// In a message's flags.
const VERSION: u32 = 1;
const REPLY: u32 = 1 << 2;

/// A feature bit: the back end has protocol features, and its rings start disabled.
const PROTOCOL_FEATURES: u64 = 1 << 30;
/// A protocol feature: the back end tells how many queues it has.
const PROTOCOL_MQ: u64 = 1 << 0;

/// Where the memory is said to lie, as a guest's and as ours. The peer learns no real address.
const ADDRESS: u64 = 1 << 32;

struct VhostUser {
    pairs: usize,
    rx: Layout,
    tx: Layout,
}

pub(crate) fn open(mut name: PortName, pool: &Pool, config: &PortConfig) -> Result<Port> {
    let settings = Settings::parse(&mut name, Role::Client)?;
    name.finish(&Settings::OPTIONS)?;
    let [rx, tx] = [config.rx_ring_size, config.tx_ring_size].map(|slots| net::layout(slots, pool));
    peer::open(&name.label, settings, VhostUser { pairs: config.rx_queues, rx, tx }, pool, config)
}

impl Protocol for VhostUser {
    type Inbound = RxRing;
    type Outbound = TxRing;
    const NAME: &str = "virtio-net over vhost-user";
    const SOCKET: SockType = SockType::Stream;
    const HAS_CHECKSUMS: bool = true;

    fn greet(&self, channel: &mut Channel) -> Result<Rings<RxRing, TxRing>> {
        let (features, pairs) = (self.negotiate(channel)?, self.pairs);
        // One region holds everything, since a back end may take no more than eight.
        let len = pairs * (self.rx.len() + self.tx.len());
        let (memory, file) = Memory::create(channel.port, len)?;
        let table = [halves(1, 0), ADDRESS, len as u64, ADDRESS, 0];
        tell(channel, SET_MEM_TABLE, &table, Some(file.as_fd()))?;

        let mut arena = Arena::new(memory, ADDRESS);
        let mut rings = Rings { inbound: Vec::new(), outbound: Vec::new() };
        for pair in 0..pairs as u32 {
            let (rx, tx) = (arena.queue(self.rx), arena.queue(self.tx));
            RxRing::fill(&rx, features);
            let (kick, interrupt) = start_ring(channel, 2 * pair, &rx)?;
            rings.inbound.push((RxRing::new(rx, channel.doorbell(kick), features), interrupt));
            let (kick, _) = start_ring(channel, 2 * pair + 1, &tx)?;
            rings.outbound.push(TxRing::new(tx, channel.doorbell(kick), features));
        }
        if features & PROTOCOL_FEATURES != 0 {
            for ring in 0..2 * pairs as u32 {
                tell(channel, SET_VRING_ENABLE, &[halves(ring, 1)], None)?;
            }
        }
        // The answer shows that the back end has accepted all that came before.
        ask(channel, GET_FEATURES).map(|_| rings)
    }
}

impl VhostUser {
    /// Settles the features.
    fn negotiate(&self, channel: &Channel) -> Result<u64> {
        tell(channel, SET_OWNER, &[], None)?;
        let offered = ask(channel, GET_FEATURES)?;
        let refuse = |cause: String, remedy| {
            Err(Error::new(ErrorKind::Unsupported, channel.port, cause).with_remedy(remedy))
        };
        if offered & VERSION_1 == 0 {
            return refuse("the back end has only legacy virtio".into(), "use one with virtio 1.0");
        }
        let mut most = 1;
        if offered & PROTOCOL_FEATURES != 0 {
            let protocol = ask(channel, GET_PROTOCOL_FEATURES)? & PROTOCOL_MQ;
            tell(channel, SET_PROTOCOL_FEATURES, &[protocol], None)?;
            if protocol != 0 && offered & MQ != 0 {
                most = ask(channel, GET_QUEUE_NUM)?;
            }
        }
        if self.pairs as u64 > most {
            let cause = format!("the back end has {most} queues, not {}", self.pairs);
            return refuse(cause, "give it more, or let the workers share fewer");
        }
        let several = if self.pairs > 1 { MQ } else { 0 };
        let features = offered & (VERSION_1 | PROTOCOL_FEATURES | CSUM | GUEST_CSUM | several);
        tell(channel, SET_FEATURES, &[features], None).map(|()| features)
    }
}

/// Describes a ring, and returns the eventfds for its kicks and for its interrupts.
fn start_ring(channel: &Channel, ring: u32, queue: &Virtqueue) -> Result<(OwnedFd, OwnedFd)> {
    // The first kick is there from the start: the port's thread must not write to a shared eventfd.
    let (kick, interrupt) = (channel.new_event(1)?, channel.new_event(0)?);
    let Addresses { descriptors, available, used } = queue.addresses();
    tell(channel, SET_VRING_CALL, &[ring.into()], Some(interrupt.as_fd()))?;
    tell(channel, SET_VRING_NUM, &[halves(ring, queue.layout.slots as u32)], None)?;
    tell(channel, SET_VRING_BASE, &[halves(ring, 0)], None)?;
    tell(channel, SET_VRING_ADDR, &[halves(ring, 0), descriptors, used, available, 0], None)?;
    tell(channel, SET_VRING_KICK, &[ring.into()], Some(kick.as_fd()))?;
    Ok((kick, interrupt))
}

/// Two 32-bit fields as one word of a payload.
fn halves(first: u32, second: u32) -> u64 {
    let (low, high) =
        if cfg!(target_endian = "little") { (first, second) } else { (second, first) };
    u64::from(high) << 32 | u64::from(low)
}

fn header(request: u32, flags: u32, words: usize) -> Vec<u8> {
    [request, flags, 8 * words as u32].map(u32::to_ne_bytes).concat()
}

fn tell(channel: &Channel, request: u32, payload: &[u64], file: Option<BorrowedFd>) -> Result<()> {
    let mut message = header(request, VERSION, payload.len());
    message.extend(payload.iter().flat_map(|word| word.to_ne_bytes()));
    channel.send(&message, file)
}

/// Sends a request whose answer is one number.
fn ask(channel: &Channel, request: u32) -> Result<u64> {
    tell(channel, request, &[], None)?;
    let (mut reply, mut filled) = ([0; 20], 0);
    while filled < reply.len() {
        filled += channel.receive(&mut reply[filled..])?.0;
    }
    let number = reply.strip_prefix(&header(request, VERSION | REPLY, 1)[..]);
    let number = number.and_then(|bytes| bytes.try_into().ok()).map(u64::from_ne_bytes);
    number.ok_or_else(|| channel.violation("its answer is not that of a vhost-user back end"))
}
