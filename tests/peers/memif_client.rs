//! A memif client with two small rings, whose every byte a test can choose.
#![allow(dead_code, reason = "the fuzzer uses a part")]

use std::fs::File;
use std::path::Path;

use nix::sys::memfd::MFdFlags;
use nix::sys::socket::SockType;

use crate::socket::{Memory, Socket, event};

pub const SIZE: u64 = 0x4000;
pub const SLOTS: u16 = 8;
/// The offsets of the rings, and of the first byte that is in neither.
pub const TO_SERVER: u64 = 0;
pub const TO_CLIENT: u64 = 256;
pub const BUFFERS: u32 = 512;
/// Offsets in a ring.
pub const HEAD: u64 = 6;
pub const TAIL: u64 = 64;
pub const NEXT: u16 = 1;

pub fn message(kind: u8, fields: &[u8]) -> Vec<u8> {
    let mut message = [&[kind, 0], fields].concat();
    message.resize(128, 0);
    message
}

/// All that a client says, in order.
pub fn handshake() -> Vec<Vec<u8>> {
    vec![
        message(3, &[0, 2]),
        message(4, &[&[0, 0][..], &SIZE.to_le_bytes()].concat()),
        message(5, &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3]),
        message(5, &[0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 3]),
        message(6, &[]),
    ]
}

pub fn descriptor(flags: u16, region: u16, len: u32, offset: u32) -> Vec<u8> {
    [u32::from(flags) | u32::from(region) << 16, len, offset, 0].map(u32::to_le_bytes).concat()
}

pub struct Client {
    pub socket: Socket,
    pub memory: Memory,
    /// Serves both rings.
    pub event: File,
    head: u16,
}

impl Client {
    /// Connects, and waits for the server's greeting.
    pub fn new(path: &Path, flags: MFdFlags) -> Self {
        let (socket, memory) =
            (Socket::connect(path, SockType::SeqPacket), Memory::new(SIZE, flags));
        for ring in [TO_SERVER, TO_CLIENT] {
            memory.write(ring, &0x3e3_1f20_u32.to_le_bytes());
        }
        assert_eq!(socket.receive(128).unwrap().0[0], 2);
        Self { socket, memory, event: event(), head: 0 }
    }

    pub fn connected(path: &Path) -> Self {
        let client = Self::new(path, MFdFlags::MFD_ALLOW_SEALING);
        handshake().iter().for_each(|message| _ = client.say(message).unwrap());
        client
    }

    /// Sends a message with the file that it needs. Gives the answer's type, or why there is none.
    pub fn say(&self, message: &[u8]) -> Result<u8, String> {
        match message.first() {
            Some(4) => self.socket.send(message, &[&self.memory.0]),
            Some(5) => self.socket.send(message, &[&self.event]),
            _ => self.socket.send(message, &[]),
        }
        self.answer()
    }

    pub fn answer(&self) -> Result<u8, String> {
        let (answer, _) = self.socket.receive(128).ok_or("it hung up")?;
        match answer[0] {
            8 => Err(String::from_utf8_lossy(&answer[6..]).trim_end_matches('\0').into()),
            kind => Ok(kind),
        }
    }

    pub fn describe(&self, ring: u64, position: u16, descriptor: &[u8]) {
        self.memory.write(ring + 128 + 16 * u64::from(position % SLOTS), descriptor);
    }

    /// Publishes these descriptors to the server at once.
    pub fn submit(&mut self, descriptors: &[Vec<u8>]) {
        for descriptor in descriptors {
            self.describe(TO_SERVER, self.head, descriptor);
            self.head = self.head.wrapping_add(1);
        }
        self.memory.publish(TO_SERVER + HEAD, self.head);
        crate::socket::signal(&self.event);
    }
}
