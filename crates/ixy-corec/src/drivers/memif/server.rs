//! The server's half of the handshake, in which it checks all that the client brings.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use super::message::{Identity, Limits, MODE_ETHERNET, Message, RingPlace, VERSION};
use super::ring::{MAX_LOG2_SIZE, Ring, Sending};
use crate::Result;
use crate::drivers::copying::{Memory, Rings};
use crate::drivers::peer::{Channel, Role};

const MAX_REGIONS: usize = 256;
const MAX_RINGS_TO_CLIENT: usize = 256;
/// For all regions together. Pages that we touch first are charged to us.
const MAX_MEMORY: u64 = 4 << 30;

pub(super) fn greet(
    channel: &mut Channel,
    identity: &Identity,
    rx_queues: usize,
) -> Result<Rings<Ring, Sending>> {
    let limits = Limits {
        oldest_version: VERSION,
        newest_version: VERSION,
        last_region: MAX_REGIONS as u16 - 1,
        last_ring_to_client: MAX_RINGS_TO_CLIENT as u16 - 1,
        last_ring_to_server: rx_queues as u16 - 1,
        log2_ring_size: MAX_LOG2_SIZE,
    };
    Message::Hello(limits).send(channel, None)?;
    admit(Message::receive(channel)?.0, identity).map_err(|why| channel.violation(why))?;
    let mut offer = Offer::default();
    loop {
        Message::Ack.send(channel, None)?;
        let added = match Message::receive(channel)? {
            (Message::AddRegion { index, size }, Some(file)) => offer.add_region(index, size, file),
            (Message::AddRing(place), Some(event)) => offer.add_ring(place, event, rx_queues),
            (Message::Connect, _) => break,
            _ => Err("it has sent a message out of turn, or without its file"),
        };
        added.map_err(|why| channel.violation(why))?;
    }
    let rings = offer.into_rings(channel).map_err(|why| channel.violation(why))?;
    Message::Connected.send(channel, None).map(|()| rings)
}

fn admit(first: Message, own: &Identity) -> Result<(), &'static str> {
    let Message::Init { version, mode, identity } = first else {
        return Err("it has not introduced itself");
    };
    // Every byte is compared, so that the time does not tell how many were right.
    let difference = own.secret.iter().zip(identity.secret).fold(0, |bits, (a, b)| bits | a ^ b);
    match () {
        () if version != VERSION => Err("it does not speak memif 2.0"),
        () if identity.id != own.id => Err("it asks for another id"),
        () if own.secret[0] != 0 && difference != 0 => Err("its secret is wrong"),
        () if mode != MODE_ETHERNET => Err("its mode is not Ethernet"),
        () => Ok(()),
    }
}

/// What the client has brought so far.
#[derive(Default)]
struct Offer {
    regions: Vec<Memory>,
    bytes: u64,
    to_server: Vec<(RingPlace, OwnedFd)>,
    to_client: Vec<(RingPlace, OwnedFd)>,
}

impl Offer {
    fn add_region(&mut self, index: u16, size: u64, file: OwnedFd) -> Result<(), &'static str> {
        self.bytes = self.bytes.saturating_add(size);
        if usize::from(index) != self.regions.len() || self.regions.len() == MAX_REGIONS {
            return Err("its regions are out of order, or too many");
        } else if self.bytes > MAX_MEMORY {
            return Err("it brings more than 4 GiB of memory");
        }
        self.regions.push(Memory::adopt(file, size as usize)?);
        Ok(())
    }

    fn add_ring(
        &mut self,
        place: RingPlace,
        event: OwnedFd,
        rx_queues: usize,
    ) -> Result<(), &'static str> {
        let (rings, most) = match place.to_server {
            true => (&mut self.to_server, rx_queues),
            false => (&mut self.to_client, MAX_RINGS_TO_CLIENT),
        };
        // A write to any other kind of file could block for good, or raise a signal.
        let kind = std::fs::read_link(format!("/proc/self/fd/{}", event.as_raw_fd()));
        if usize::from(place.index) != rings.len() || rings.len() == most {
            return Err("its rings are out of order, or more than there are queues");
        } else if !kind.is_ok_and(|kind| kind.as_os_str() == "anon_inode:[eventfd]") {
            return Err("its interrupt is not an eventfd, according to /proc");
        }
        rings.push((place, event));
        Ok(())
    }

    fn into_rings(self, channel: &mut Channel) -> Result<Rings<Ring, Sending>, &'static str> {
        if self.to_server.is_empty() || self.to_client.is_empty() {
            return Err("it has no ring for one direction");
        }
        let regions: Arc<[Memory]> = self.regions.into();
        let ring = |place| {
            let ring = Ring::at(&regions, place, Role::Server).filter(Ring::has_cookie);
            ring.ok_or("one of its rings is malformed, or outside its memory")
        };
        let mut rings = Rings { inbound: Vec::new(), outbound: Vec::new() };
        for (place, event) in self.to_server {
            rings.inbound.push((ring(place)?.start_receiving(), event));
        }
        for (place, event) in self.to_client {
            rings.outbound.push(Sending { ring: ring(place)?, doorbell: channel.doorbell(event) });
        }
        Ok(rings)
    }
}
