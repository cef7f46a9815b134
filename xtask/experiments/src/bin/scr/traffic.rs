//! The frames of a round.

use etherparse::PacketBuilder;

use crate::rig::{FRAMES, Source};

pub const SERVER_PORT: u16 = 80;
const FLOWS: f64 = 4096.0;
const PAYLOAD: [u8; 6] = [0; 6];

#[derive(Clone, Copy)]
pub enum Mix {
    Elephant,
    /// Zipf's law over 4096 flows, drawn anew for each packet. The largest has 8% of them.
    HeavyTailed,
}

/// TCP segments of 60 bytes. With `replies`, every third goes from the server to the client.
pub fn frames(mix: Mix, replies: bool) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let frame = |number: usize| {
        let flow = match mix {
            Mix::Elephant => 1,
            Mix::HeavyTailed => FLOWS.powf(random.f64()) as u16,
        };
        let [high, low] = flow.to_be_bytes();
        let (client, server) =
            (([10, 0, high, low], flow.wrapping_mul(40_503)), ([192, 0, 2, 1], SERVER_PORT));
        let (from, to) =
            if replies && number % 3 == 2 { (server, client) } else { (client, server) };
        let sequence = (number * PAYLOAD.len()) as u32;
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(from.0, to.0, 64);
        let mut frame = Vec::new();
        let tcp = ip.tcp(from.1, to.1, sequence, u16::MAX).ack(sequence);
        tcp.write(&mut frame, &PAYLOAD).expect("a vector takes any frame");
        frame
    };
    (0..FRAMES).map(frame).collect()
}

pub fn source(frames: &[Vec<u8>]) -> Source<'_> {
    Box::new(|nic| frames.iter().inspect(|frame| nic.model().inject(frame)).count())
}
