//! The messages on the socket: 128 bytes each, a type and then packed fields in the host's order.

use std::os::fd::{BorrowedFd, OwnedFd};

use crate::drivers::peer::Channel;
use crate::{Error, ErrorKind, Result};

/// The major version, above the minor one.
pub(super) const VERSION: u16 = 0x0200;
pub(super) const SECRET_LEN: usize = 24;
pub(super) const MODE_ETHERNET: u8 = 0;
const LEN: usize = 128;
const NAME_LEN: usize = 32;
const REASON_LEN: usize = 96;
const OWN_NAME: &[u8] = b"ixy-nf";

const ACK: u16 = 1;
const HELLO: u16 = 2;
const INIT: u16 = 3;
const ADD_REGION: u16 = 4;
const ADD_RING: u16 = 5;
const CONNECT: u16 = 6;
const CONNECTED: u16 = 7;
const DISCONNECT: u16 = 8;

/// Which of a server's interfaces a client wants.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub id: u32,
    /// Filled up with zeros. A server whose secret is empty asks for none.
    pub secret: [u8; SECRET_LEN],
}

/// What a server allows. Each `last_` is the highest index, and so one less than a count.
pub(super) struct Limits {
    pub oldest_version: u16,
    pub newest_version: u16,
    pub last_region: u16,
    pub last_ring_to_client: u16,
    pub last_ring_to_server: u16,
    pub log2_ring_size: u8,
}

#[derive(Clone, Copy)]
pub(super) struct RingPlace {
    pub to_server: bool,
    pub index: u16,
    pub region: u16,
    pub offset: u32,
    pub log2_size: u8,
    /// Bytes in front of each frame, which neither DPDK nor VPP uses.
    pub private_header: u16,
}

pub(super) enum Message {
    Ack,
    Hello(Limits),
    Init {
        version: u16,
        mode: u8,
        identity: Identity,
    },
    /// Comes with the region's file.
    AddRegion {
        index: u16,
        size: u64,
    },
    /// Comes with the eventfd on which the ring's sender interrupts its receiver.
    AddRing(RingPlace),
    Connect,
    Connected,
    Disconnect {
        reason: String,
    },
}

impl Message {
    pub fn send(&self, channel: &Channel, file: Option<BorrowedFd>) -> Result<()> {
        let mut bytes = self.encode();
        bytes.resize(LEN, 0);
        channel.send(&bytes, file)
    }

    /// The next message and its file. A [`Disconnect`](Self::Disconnect) becomes an error.
    pub fn receive(channel: &Channel) -> Result<(Self, Option<OwnedFd>)> {
        // One byte more shows a message that is too long.
        let mut bytes = [0; LEN + 1];
        let (len, file) = channel.receive(&mut bytes)?;
        match Self::decode(&bytes[..len]) {
            Some(Self::Disconnect { reason }) => Err(refusal(channel.port, &reason)),
            Some(message) => Ok((message, file)),
            None => Err(channel.violation("it has sent something that is no memif message")),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let half = u16::to_ne_bytes;
        let name = &text_field::<NAME_LEN>(OWN_NAME)[..];
        match self {
            Self::Ack => half(ACK).into(),
            Self::Hello(limits) => [
                &half(HELLO),
                name,
                &half(limits.oldest_version),
                &half(limits.newest_version),
                &half(limits.last_region),
                &half(limits.last_ring_to_client),
                &half(limits.last_ring_to_server),
                &[limits.log2_ring_size],
            ]
            .concat(),
            Self::Init { version, mode, identity: Identity { id, secret } } => {
                [&half(INIT)[..], &half(*version), &id.to_ne_bytes(), &[*mode], secret, name]
                    .concat()
            }
            Self::AddRegion { index, size } => {
                [&half(ADD_REGION)[..], &half(*index), &size.to_ne_bytes()].concat()
            }
            Self::AddRing(place) => [
                &half(ADD_RING)[..],
                &half(place.to_server.into()),
                &half(place.index),
                &half(place.region),
                &place.offset.to_ne_bytes(),
                &[place.log2_size],
                &half(place.private_header),
            ]
            .concat(),
            Self::Connect => [&half(CONNECT), name].concat(),
            Self::Connected => [&half(CONNECTED), name].concat(),
            Self::Disconnect { reason } => {
                let (code, reason) = ([0; 4], text_field::<REASON_LEN>(reason.as_bytes()));
                [&half(DISCONNECT)[..], &code, &reason].concat()
            }
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = &mut Fields((bytes.len() == LEN).then_some(bytes)?);
        Some(match fields.half()? {
            ACK => Self::Ack,
            HELLO => {
                let _name = fields.next::<NAME_LEN>()?;
                Self::Hello(Limits {
                    oldest_version: fields.half()?,
                    newest_version: fields.half()?,
                    last_region: fields.half()?,
                    last_ring_to_client: fields.half()?,
                    last_ring_to_server: fields.half()?,
                    log2_ring_size: fields.byte()?,
                })
            }
            INIT => {
                let (version, id, mode) = (fields.half()?, fields.word()?, fields.byte()?);
                let mut secret = fields.next::<SECRET_LEN>()?;
                let len = text_of(&secret).len();
                secret[len..].fill(0);
                Self::Init { version, mode, identity: Identity { id, secret } }
            }
            ADD_REGION => {
                Self::AddRegion { index: fields.half()?, size: u64::from_ne_bytes(fields.next()?) }
            }
            ADD_RING => Self::AddRing(RingPlace {
                to_server: fields.half()? & 1 != 0,
                index: fields.half()?,
                region: fields.half()?,
                offset: fields.word()?,
                log2_size: fields.byte()?,
                private_header: fields.half()?,
            }),
            CONNECT => Self::Connect,
            CONNECTED => Self::Connected,
            DISCONNECT => {
                let (_code, reason) = (fields.word()?, fields.next::<REASON_LEN>()?);
                Self::Disconnect { reason: String::from_utf8_lossy(text_of(&reason)).into() }
            }
            _ => return None,
        })
    }
}

fn refusal(port: &str, reason: &str) -> Error {
    let cause = format!("the peer has ended the handshake, saying {reason:?}");
    // The protocol has no error codes, and every implementation uses this word.
    if reason.to_lowercase().contains("secret") {
        Error::new(ErrorKind::PermissionDenied, port, cause)
            .with_remedy("give both sides the same `secret`")
    } else {
        Error::new(ErrorKind::DeviceFault, port, cause)
            .with_remedy("check that it has no other peer, and the same `id` and number of queues")
    }
}

/// Cuts `text` so that a zero always follows it.
fn text_field<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| text.get(at).copied().filter(|_| at < N - 1).unwrap_or(0))
}

fn text_of(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or(field)
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn next<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.next().map(u8::from_ne_bytes)
    }

    fn half(&mut self) -> Option<u16> {
        self.next().map(u16::from_ne_bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.next().map(u32::from_ne_bytes)
    }
}
