//! The test frames: UDP over IPv4, with a stamp in their last bytes, where it is found whatever
//! tags or tunnel headers the frame gains on its way.

use std::net::Ipv4Addr;
use std::time::Duration;

use etherparse::{Ethernet2Header, PacketBuilder};
use ixy_nf::packet::Packet;
use ixy_nf::{Batch, HandlerResult};

const SHORTEST: usize = 60;
const FIRST_PORT: u16 = 32_768;

/// What a test frame says about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this trial's frames from all others.
    pub trial: u32,
    /// Below 2^48.
    pub number: u64,
    pub sent: Duration,
}

impl Stamp {
    /// All the payload that the shortest frame has.
    const LEN: usize = 18;

    /// The last bytes of any frame, as a stamp.
    pub fn read(frame: &[u8]) -> Option<Self> {
        let (trial, rest) = frame.last_chunk::<{ Self::LEN }>()?.split_first_chunk()?;
        Some(Self {
            trial: u32::from_be_bytes(*trial),
            number: u64::from_be_bytes(*rest.first_chunk()?) >> 16,
            sent: Duration::from_nanos(u64::from_be_bytes(*rest.last_chunk()?)),
        })
    }

    fn write(self, frame: &mut [u8]) {
        let at = frame.len() - Self::LEN;
        frame[at..at + 4].copy_from_slice(&self.trial.to_be_bytes());
        frame[at + 4..at + 10].copy_from_slice(&self.number.to_be_bytes()[2..]);
        frame[at + 10..].copy_from_slice(&(self.sent.as_nanos() as u64).to_be_bytes());
    }
}

/// The addresses of the test frames.
#[derive(Debug, Clone, Copy)]
pub struct Path {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
}

/// Makes the test frames. Sizes and flows take turns by the frame's number.
pub struct Probes {
    templates: Vec<Vec<u8>>,
    destination: Ipv4Addr,
    flows: u32,
}

impl Probes {
    pub fn new(path: Path, sizes: &[usize], flows: u32, mtu: usize) -> Result<Self, String> {
        let longest = Ethernet2Header::LEN + mtu;
        let templates = sizes.iter().map(|&size| {
            if !(SHORTEST..=longest).contains(&size) {
                let remedy = format!("choose {SHORTEST} to {longest}, or raise --mtu");
                return Err(format!("a frame cannot have {size} bytes; {remedy}"));
            }
            let mut frame = Vec::new();
            PacketBuilder::ethernet2(path.source_mac, path.destination_mac)
                .ipv4(path.source.octets(), path.destination.octets(), 64)
                .udp(0, 0)
                .write(&mut frame, &vec![0; size - SHORTEST + Stamp::LEN])
                .map_err(|error| error.to_string())?;
            Ok(frame)
        });
        let templates = templates.collect::<Result<_, _>>()?;
        Ok(Self { templates, destination: path.destination, flows })
    }

    pub fn destination(&self) -> Ipv4Addr {
        self.destination
    }

    pub fn flows(&self) -> u32 {
        self.flows
    }

    pub fn push(&self, stamp: Stamp, batch: &mut Batch) -> HandlerResult {
        let template = &self.templates[stamp.number as usize % self.templates.len()];
        let mut frame = batch.push_bytes(template)?;
        let flow = stamp.number % u64::from(self.flows);
        let mut packet = Packet::plain_ipv4(&mut frame[..]).expect("the templates are plain IPv4");
        packet.set_source_port(FIRST_PORT | flow as u16)?;
        packet.set_destination_port(FIRST_PORT | (flow >> 15) as u16)?;
        stamp.write(&mut frame);
        frame.request_checksums();
        Ok(())
    }
}
