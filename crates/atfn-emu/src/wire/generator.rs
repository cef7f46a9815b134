use std::io;
use std::ops::{Range, RangeInclusive};

use etherparse::PacketBuilder;

use super::{Error, Next, Source};

const DESTINATION_MAC: Range<usize> = 0..6;
const IP_CHECKSUM: Range<usize> = 24..26;
const SOURCE_ADDRESS: Range<usize> = 26..30;
const SOURCE_PORT: Range<usize> = 34..36;
const UDP_CHECKSUM: Range<usize> = 40..42;
const SEQUENCE: Range<usize> = 42..50;

const FIRST_ADDRESS: u32 = u32::from_be_bytes([10, 0, 0, 1]);
const FIRST_PORT: u32 = 10_000;
const PORTS: u32 = 50_000;
const DISCARD_PORT: u16 = 9;

/// Numbered UDP/IPv4 frames with valid checksums, spread over flows in turn.
///
/// Flow `i` goes from 10.0.0.1 + `i`, port 10000 + `i` % 50000, to 192.0.2.1, port 9. The payload
/// begins with the frame's number, big-endian in 64 bits.
///
/// ```
/// use atfn_emu::wire::{Generator, Next, Source};
///
/// let mut generator = Generator::new(60)?.with_flows(4).with_count(1);
/// let Next::Frame(frame) = generator.next_frame()? else { panic!("no frame") };
/// assert_eq!((frame.len(), Generator::sequence_of(frame)), (60, Some(0)));
/// assert_eq!(generator.next_frame()?, Next::Ended);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Generator {
    frame: Vec<u8>,
    /// The one's-complement sums of the fields that never change.
    ip_sum: u64,
    udp_sum: u64,
    flows: u32,
    flow: u32,
    sequence: u64,
    count: Option<u64>,
}

impl Generator {
    /// The frame lengths that can be generated, without the frame check sequence.
    pub const FRAME_LENS: RangeInclusive<usize> = super::error::GENERATED_LENS;

    /// The most flows that a generator has addresses for.
    pub const MAX_FLOWS: u32 = (1 << 24) - 2;

    /// An endless generator of frames of `frame_len` bytes, in 256 flows.
    ///
    /// # Errors
    ///
    /// If `frame_len` is outside [`Generator::FRAME_LENS`].
    pub fn new(frame_len: usize) -> Result<Self, Error> {
        if !Self::FRAME_LENS.contains(&frame_len) {
            return Err(Error::FrameLen(frame_len));
        }
        let payload: Vec<u8> = (SEQUENCE.start..frame_len)
            .map(|offset| if SEQUENCE.contains(&offset) { 0 } else { offset as u8 })
            .collect();
        let mut frame = Vec::with_capacity(frame_len);
        PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2])
            .ipv4([0; 4], [192, 0, 2, 1], 64)
            .udp(0, DISCARD_PORT)
            .write(&mut frame, &payload)
            .map_err(|_| Error::FrameLen(frame_len))?;
        let sum_behind = |at: Range<usize>| {
            u64::from(!u16::from_be_bytes([frame[at.start], frame[at.start + 1]]))
        };
        let (ip_sum, udp_sum) = (sum_behind(IP_CHECKSUM), sum_behind(UDP_CHECKSUM));
        Ok(Self { frame, ip_sum, udp_sum, flows: 256, flow: 0, sequence: 0, count: None })
    }

    /// Sets the number of flows, brought within 1 to [`Generator::MAX_FLOWS`].
    #[must_use]
    pub fn with_flows(self, flows: u32) -> Self {
        Self { flows: flows.clamp(1, Self::MAX_FLOWS), flow: 0, ..self }
    }

    /// Ends the generator after `count` frames.
    #[must_use]
    pub fn with_count(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Sets the destination MAC address, which is 02:00:00:00:00:02 otherwise.
    #[must_use]
    pub fn with_destination(mut self, address: [u8; 6]) -> Self {
        self.frame[DESTINATION_MAC].copy_from_slice(&address);
        self
    }

    /// The number in a generated frame, or `None` if the frame is too short to have one.
    pub fn sequence_of(frame: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(frame.get(SEQUENCE)?.try_into().ok()?))
    }
}

impl Source for Generator {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        if self.count.is_some_and(|count| self.sequence >= count) {
            return Ok(Next::Ended);
        }
        let address = FIRST_ADDRESS + self.flow;
        let port = FIRST_PORT + self.flow % PORTS;
        let ip_sum = self.ip_sum + u64::from(address);
        let udp_sum = self.udp_sum
            + u64::from(address + port)
            + (self.sequence >> 32)
            + (self.sequence & 0xffff_ffff);
        // In UDP a checksum of zero means that there is none.
        let udp_checksum = match checksum(udp_sum) {
            0 => 0xffff,
            other => other,
        };

        let head = &mut self.frame[..SEQUENCE.end];
        head[IP_CHECKSUM].copy_from_slice(&checksum(ip_sum).to_be_bytes());
        head[SOURCE_ADDRESS].copy_from_slice(&address.to_be_bytes());
        head[SOURCE_PORT].copy_from_slice(&(port as u16).to_be_bytes());
        head[UDP_CHECKSUM].copy_from_slice(&udp_checksum.to_be_bytes());
        head[SEQUENCE].copy_from_slice(&self.sequence.to_be_bytes());

        self.sequence += 1;
        self.flow = if self.flow + 1 == self.flows { 0 } else { self.flow + 1 };
        Ok(Next::Frame(&self.frame))
    }

    fn is_endless(&self) -> bool {
        self.count.is_none()
    }

    fn progress(&self) -> Option<f64> {
        self.count.map(|count| if count == 0 { 1.0 } else { self.sequence as f64 / count as f64 })
    }
}

/// The Internet checksum of words that add up to `sum`, which is not zero.
fn checksum(sum: u64) -> u16 {
    !((sum - 1) % 0xffff + 1) as u16
}
