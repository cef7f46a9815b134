mod admission;
mod transition;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::{Config, Delivery, Flow, Packet, Release, Route, Steering};

const RSS_QUEUE: u8 = 0;

const fn micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// The first 65,536 are between one pair of hosts.
fn ends(number: u32) -> (SocketAddr, SocketAddr) {
    let client = Ipv4Addr::from_bits(0x0A01_0000 + (number >> 16));
    ((client, number as u16).into(), ([10, 0, 0, 1], 5001).into())
}

fn flow(number: u32) -> Flow {
    let (client, server) = ends(number);
    Flow::tcp(client, server)
}

fn data(flow: Flow) -> Packet {
    Packet::data(flow, 501)
}

/// A handshake from outside, whose last packet gets `id` on the RSS queue.
fn connect<P>(steering: &mut Steering<P>, now: Duration, flow: Flow, id: u64) {
    steering.delivered(now, &Packet::syn(flow, 100), RSS_QUEUE, id.wrapping_sub(1));
    steering.transmitted(now, &Packet::syn_ack(flow.reversed(), 500, 101), RSS_QUEUE);
    steering.delivered(now, &data(flow), RSS_QUEUE, id);
}

fn send<P>(steering: &mut Steering<P>, now: Duration, flow: Flow, core: u8) {
    steering.transmitted(now, &data(flow.reversed()), core);
}

fn has_entry<P>(steering: &Steering<P>, flow: Flow) -> bool {
    steering.route(&data(flow), u8::MAX) != Route::Queue(u8::MAX)
}

/// The packets that go on now, with their queues.
fn advance(steering: &mut Steering<u32>, now: Duration) -> Vec<(u8, u32)> {
    let mut released = Vec::new();
    steering.advance(now, |queue, &payload| {
        released.push((queue, payload));
        Delivery::Queued { id: payload.into() }
    });
    released
}
