//! memif 2.0: rings in memory that a client shares with a server, as DPDK and VPP speak it.

mod client;
mod message;
mod ring;
mod server;

use std::os::unix::ffi::OsStrExt;

use nix::sys::socket::SockType;

use self::message::{Identity, Message, SECRET_LEN};
use self::ring::Ring;
use super::copying::Rings;
use super::name::{PortName, invalid};
use super::peer::{self, Channel, Protocol, Role, Settings};
use crate::{Pool, Port, PortConfig, Result};

struct Memif {
    role: Role,
    identity: Identity,
    config: PortConfig,
}

pub(crate) fn open(mut name: PortName, pool: &Pool, config: &PortConfig) -> Result<Port> {
    let settings = Settings::parse(&mut name, Role::Server)?;
    let id = name.take("id", "a number", |text| text.to_str()?.parse().ok())?.unwrap_or(0);
    let text = name.take("secret", "a secret", |text| Some(text.as_bytes().to_vec()))?;
    name.finish(&[&Settings::OPTIONS[..], &["id", "secret"]].concat())?;
    let (text, mut secret) = (text.unwrap_or_default(), [0; SECRET_LEN]);
    // DPDK and VPP keep the last byte for a terminator.
    if text.len() >= SECRET_LEN {
        return Err(invalid(&name.label, format_args!("the secret has {} bytes", text.len()))
            .with_remedy(format_args!("choose one of at most {}", SECRET_LEN - 1)));
    }
    secret[..text.len()].copy_from_slice(&text);
    let (role, identity) = (settings.address.role, Identity { id, secret });
    peer::open(
        &name.label,
        settings,
        Memif { role, identity, config: config.clone() },
        pool,
        config,
    )
}

impl Protocol for Memif {
    type Inbound = Ring;
    type Outbound = ring::Sending;
    const NAME: &str = "memif";
    const SOCKET: SockType = SockType::SeqPacket;
    const HAS_CHECKSUMS: bool = false;

    fn greet(&self, channel: &mut Channel) -> Result<Rings<Ring, ring::Sending>> {
        match self.role {
            Role::Server => server::greet(channel, &self.identity, self.config.rx_queues),
            Role::Client => client::greet(channel, &self.identity, &self.config),
        }
    }

    fn dismiss(&self, channel: &Channel, reason: &str) {
        let _ = Message::Disconnect { reason: reason.into() }.send(channel, None);
    }
}
