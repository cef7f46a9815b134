//! The client's half of the handshake, in which it lays out the memory.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::message::{Identity, Limits, MODE_ETHERNET, Message, RingPlace, VERSION};
use super::ring::{Ring, Sending};
use crate::drivers::copying::{Memory, Rings};
use crate::drivers::peer::{Channel, Role};
use crate::{PortConfig, Result};

pub(super) fn greet(
    channel: &mut Channel,
    identity: &Identity,
    config: &PortConfig,
) -> Result<Rings<Ring, Sending>> {
    let limits = match Message::receive(channel)?.0 {
        Message::Hello(it) if (it.oldest_version..=it.newest_version).contains(&VERSION) => it,
        _ => return Err(channel.violation("it does not offer memif 2.0")),
    };
    let (places, len) = lay_out(&limits, config);
    let (memory, file) = Memory::create(channel.port, len)?;
    let regions: Arc<[Memory]> = Arc::new([memory]);
    let init = Message::Init { version: VERSION, mode: MODE_ETHERNET, identity: *identity };
    request(channel, &init, None)?;
    request(channel, &Message::AddRegion { index: 0, size: len as u64 }, Some(file.as_fd()))?;

    let (mut inbound, mut outbound) = (Vec::new(), Vec::new());
    for place in places {
        let ring = Ring::at(&regions, place, Role::Client).expect("the region was made for it");
        ring.format(place.offset);
        let event = channel.new_event(0)?;
        request(channel, &Message::AddRing(place), Some(event.as_fd()))?;
        if place.to_server {
            outbound.push(Sending { ring, doorbell: channel.doorbell(event) });
        } else {
            inbound.push((ring, event));
        }
    }
    Message::Connect.send(channel, None)?;
    let Message::Connected = Message::receive(channel)?.0 else { return Err(out_of_turn(channel)) };
    // DPDK's server clears every index before it answers, so the buffers are offered only now.
    let inbound =
        inbound.into_iter().map(|(ring, event)| (ring.start_receiving(), event)).collect();
    Ok(Rings { inbound, outbound })
}

/// The rings, each followed by its buffers, and the bytes that they take: always under 4 GiB.
///
/// Both directions get a ring for each receive queue, not for each transmit queue: DPDK's server
/// announces 256 rings, and hangs up on a client that brings more than it has queues.
fn lay_out(limits: &Limits, config: &PortConfig) -> (Vec<RingPlace>, usize) {
    let (mut places, mut len) = (Vec::new(), 0);
    let largest = u32::MAX as usize / (2 * config.rx_queues);
    for (to_server, last, slots) in [
        (true, limits.last_ring_to_server, config.tx_ring_size),
        (false, limits.last_ring_to_client, config.rx_ring_size),
    ] {
        let mut log2_size = limits.log2_ring_size.min(slots.ilog2() as u8);
        while Ring::footprint(log2_size) > largest {
            log2_size -= 1;
        }
        for index in 0..=last.min(config.rx_queues as u16 - 1) {
            let offset = len as u32;
            places.push(RingPlace {
                to_server,
                index,
                region: 0,
                offset,
                log2_size,
                private_header: 0,
            });
            len += Ring::footprint(log2_size);
        }
    }
    (places, len)
}

fn request(channel: &Channel, message: &Message, file: Option<BorrowedFd>) -> Result<()> {
    message.send(channel, file)?;
    let Message::Ack = Message::receive(channel)?.0 else { return Err(out_of_turn(channel)) };
    Ok(())
}

fn out_of_turn(channel: &Channel) -> crate::Error {
    channel.violation("it has sent a message out of turn")
}
