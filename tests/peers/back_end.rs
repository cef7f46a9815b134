//! A vhost-user back end, written from QEMU's description of the protocol.

use std::fs::File;

use crate::rig::Far;
use crate::socket::{Memory, Socket, number, signal};

pub const CHECKSUMS: u64 = 0b11;
pub const FEATURES: u64 = 1 << 32 | 1 << 30 | 1 << 22;
const HEADER: usize = 12;

#[derive(Default)]
pub struct Ring {
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    pub kick: Option<File>,
    call: Option<File>,
    enabled: bool,
    /// How many buffers have been taken, and how many given back.
    taken: u16,
    returned: u16,
}

pub struct BackEnd {
    pub socket: Socket,
    pub memory: Memory,
    pub rings: Vec<Ring>,
    pub features: u64,
}

impl BackEnd {
    /// Offers `features` and two pairs of rings. `None` if the front end hangs up.
    pub fn greet(socket: Socket, features: u64) -> Option<Self> {
        let (mut memory, mut base, mut accepted) = (None, 0, None);
        let mut rings: Vec<_> = (0..4).map(|_| Ring::default()).collect();
        loop {
            let (header, file) = socket.receive(12)?;
            let (request, len) = (number(&header[..4]), number(&header[8..]) as usize);
            let body = if len == 0 { vec![0; 8] } else { socket.receive(len)?.0 };
            let word = |index: usize| number(&body[8 * index..][..8]);
            let reply = |value: u64| {
                let message = [&header[..4], &[5, 0, 0, 0, 8, 0, 0, 0], &value.to_le_bytes()];
                socket.send(&message.concat(), &[]);
            };
            let ring = &mut rings[usize::from(body[0]) % 4];
            match request {
                1 => reply(features),
                2 => accepted = Some(word(0)),
                3 | 16 => {}
                5 => (memory, base) = (file.map(Memory), word(1)),
                8 => ring.size = (word(0) >> 32) as u16,
                9 => {
                    [ring.descriptors, ring.used, ring.available] =
                        [1, 2, 3].map(|at| word(at) - base)
                }
                10 => assert_eq!(word(0) >> 32, 0),
                12 => ring.kick = file,
                13 => ring.call = file,
                15 => reply(1),
                17 => reply(2),
                18 => ring.enabled = true,
                _ => panic!("request {request}"),
            }
            if let (1, Some(features)) = (request, accepted) {
                assert_eq!(base, 1 << 32, "`buffer` takes this for granted");
                rings.retain(|ring| ring.enabled);
                return Some(Self { socket, memory: memory.unwrap(), rings, features });
            }
        }
    }

    /// The next available descriptor, with its buffer's offset and length.
    pub fn buffer(&mut self, ring: usize) -> Option<(u32, u64, usize)> {
        let (memory, ring) = (&self.memory, &mut self.rings[ring]);
        if memory.number(ring.available + 2, 2) as u16 == ring.taken {
            return None;
        }
        let id = memory.number(ring.available + 4 + 2 * u64::from(ring.taken % ring.size), 2);
        ring.taken = ring.taken.wrapping_add(1);
        let descriptor = memory.read(ring.descriptors + 16 * id, 12);
        Some((id as u32, number(&descriptor[..8]) - (1 << 32), number(&descriptor[8..]) as usize))
    }

    pub fn give_back(&mut self, ring: usize, id: u32, len: u32) {
        let (memory, ring) = (&self.memory, &mut self.rings[ring]);
        let entry = ring.used + 4 + 8 * u64::from(ring.returned % ring.size);
        memory.write(entry, &[id, len].map(u32::to_le_bytes).concat());
        ring.returned = ring.returned.wrapping_add(1);
        memory.publish(ring.used + 2, ring.returned);
        if memory.number(ring.available, 2) & 1 == 0 {
            signal(ring.call.as_ref().unwrap());
        }
    }

    pub fn deliver(&mut self, pair: usize, header: [u8; HEADER], frame: &[u8]) -> bool {
        let Some((id, offset, len)) = self.buffer(2 * pair) else { return false };
        assert!(HEADER + frame.len() <= len);
        self.memory.write(offset, &[&header, frame].concat());
        self.give_back(2 * pair, id, (HEADER + frame.len()) as u32);
        true
    }

    /// A header and its frame.
    pub fn collect(&mut self, pair: usize) -> Option<(Vec<u8>, Vec<u8>)> {
        let (id, offset, len) = self.buffer(2 * pair + 1)?;
        let mut header = self.memory.read(offset, len);
        self.give_back(2 * pair + 1, id, 0);
        let frame = header.split_off(HEADER);
        Some((header, frame))
    }
}

impl Far for BackEnd {
    fn try_send(&mut self, queue: usize, frame: &[u8]) -> bool {
        self.deliver(queue, [0; HEADER], frame)
    }

    fn try_receive(&mut self, queue: usize) -> Option<Vec<u8>> {
        self.collect(queue).map(|(_, frame)| frame)
    }
}
