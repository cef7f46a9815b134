//! The frames of each round.

use etherparse::PacketBuilder;

/// The frames of one round, which fit one ring.
pub const FRAMES: usize = 8000;
pub const SERVER_PORT: u16 = 80;
/// The flows that are alive at once in [`Mix::Churning`].
pub const LIVE_FLOWS: u32 = 1 << 20;
const HEAVY_TAILED_FLOWS: f64 = 4096.0;
const PAYLOAD: [u8; 6] = [0; 6];

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Elephant,
    /// Zipf's law over 4096 flows, drawn anew for each packet. The largest has 8% of them.
    HeavyTailed,
    /// A million flows, all alike. Every tenth packet begins a new one, and the oldest then ends.
    Churning,
}

impl Mix {
    pub fn name(self) -> &'static str {
        match self {
            Self::Elephant => "one flow",
            Self::HeavyTailed => "heavy-tailed",
            Self::Churning => "churning",
        }
    }
}

/// TCP segments of 60 bytes. Clones give the same ones.
#[derive(Clone)]
pub struct Traffic {
    mix: Mix,
    /// Every third segment goes from the server to the client.
    has_replies: bool,
    random: fastrand::Rng,
    oldest_flow: u32,
}

impl Traffic {
    pub fn new(mix: Mix, has_replies: bool) -> Self {
        Self { mix, has_replies, random: fastrand::Rng::with_seed(1), oldest_flow: 0 }
    }

    pub fn round(&mut self) -> impl Iterator<Item = Vec<u8>> {
        (0..FRAMES).map(|number| {
            let flow = match self.mix {
                Mix::Elephant => 1,
                Mix::HeavyTailed => HEAVY_TAILED_FLOWS.powf(self.random.f64()) as u32,
                Mix::Churning if number % 10 == 0 => {
                    self.oldest_flow += 1;
                    self.oldest_flow + LIVE_FLOWS - 1
                }
                Mix::Churning => self.oldest_flow + self.random.u32(..LIVE_FLOWS),
            };
            segment(flow, number, self.has_replies && number % 3 == 2)
        })
    }
}

pub fn segment(flow: u32, number: usize, is_reply: bool) -> Vec<u8> {
    let client = ((10 << 24 | flow).to_be_bytes(), (flow as u16).wrapping_mul(40_503));
    let server = ([192, 0, 2, 1], SERVER_PORT);
    let (from, to) = if is_reply { (server, client) } else { (client, server) };
    let sequence = (number * PAYLOAD.len()) as u32;
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(from.0, to.0, 64);
    let mut frame = Vec::with_capacity(60);
    let tcp = ip.tcp(from.1, to.1, sequence, u16::MAX).ack(sequence);
    tcp.write(&mut frame, &PAYLOAD).expect("a vector takes any frame");
    frame
}
