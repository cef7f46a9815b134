//! The four kinds of pcapng block that a capture needs, in this machine's byte order.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::runner::{CapturedFrame, Direction};

mod block {
    pub const SECTION_HEADER: u32 = 0x0a0d_0d0a;
    pub const INTERFACE: u32 = 1;
    pub const STATISTICS: u32 = 5;
    pub const PACKET: u32 = 6;
}

mod option {
    pub const END: u16 = 0;
    pub const COMMENT: u16 = 1;
    pub const INTERFACE_NAME: u16 = 2;
    pub const INTERFACE_TIME_RESOLUTION: u16 = 9;
    pub const PACKET_FLAGS: u16 = 2;
    pub const STATISTICS_DROPPED: u16 = 5;
}

const BYTE_ORDER_MARK: u32 = 0x1a2b_3c4d;
const VERSION: [u16; 2] = [1, 0];
const UNKNOWN_SECTION_LENGTH: i64 = -1;
const LINK_TYPE_ETHERNET: u16 = 1;
/// The longest frame that libpcap reads, which is more than any port delivers.
const SNAP_LENGTH: u32 = 262_144;
/// Times are in units of 10^-9 seconds.
const NANOSECONDS: u8 = 9;
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

/// Whole blocks. The interface of a port has the port's index.
#[derive(Default)]
pub(super) struct Blocks(pub Vec<u8>);

impl Blocks {
    pub fn section_header(&mut self) {
        self.block(block::SECTION_HEADER, |body| {
            body.word(BYTE_ORDER_MARK);
            body.halves(VERSION);
            body.0.extend(UNKNOWN_SECTION_LENGTH.to_ne_bytes());
        });
    }

    pub fn interface(&mut self, name: &str) {
        self.block(block::INTERFACE, |body| {
            body.halves([LINK_TYPE_ETHERNET, 0]);
            body.word(SNAP_LENGTH);
            body.option(option::INTERFACE_NAME, name.as_bytes());
            body.option(option::INTERFACE_TIME_RESOLUTION, &[NANOSECONDS]);
        });
    }

    pub fn packet(&mut self, CapturedFrame { sighting, time, bytes }: &CapturedFrame) {
        self.block(block::PACKET, |body| {
            body.word(sighting.port as u32);
            body.time(*time);
            // The captured length, and that on the wire.
            body.word(bytes.len() as u32);
            body.word(bytes.len() as u32);
            body.padded(bytes);
            let flags = if sighting.direction == Direction::In { INBOUND } else { OUTBOUND };
            body.option(option::PACKET_FLAGS, &flags.to_ne_bytes());
            if let Some(cause) = sighting.cause {
                body.option(option::COMMENT, format!("dropped: {cause}").as_bytes());
            }
        });
    }

    /// `lost` copies of the port's frames are missing from the capture.
    pub fn statistics(&mut self, port: usize, lost: u64) {
        self.block(block::STATISTICS, |body| {
            body.word(port as u32);
            body.time(SystemTime::now());
            body.option(option::STATISTICS_DROPPED, &lost.to_ne_bytes());
        });
    }

    /// A block has its length at both ends.
    fn block(&mut self, kind: u32, write_body: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.word(kind);
        self.word(0);
        write_body(self);
        self.option(option::END, &[]);
        let len = (self.0.len() + size_of::<u32>() - start) as u32;
        self.word(len);
        self.0[start + 4..start + 8].copy_from_slice(&len.to_ne_bytes());
    }

    fn option(&mut self, code: u16, value: &[u8]) {
        let value = &value[..value.len().min(u16::MAX.into())];
        self.halves([code, value.len() as u16]);
        self.padded(value);
    }

    fn time(&mut self, time: SystemTime) {
        let nanoseconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        self.word((nanoseconds >> 32) as u32);
        self.word(nanoseconds as u32);
    }

    fn padded(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }

    fn halves(&mut self, halves: [u16; 2]) {
        self.0.extend(halves.map(u16::to_ne_bytes).as_flattened());
    }

    fn word(&mut self, word: u32) {
        self.0.extend(word.to_ne_bytes());
    }
}
