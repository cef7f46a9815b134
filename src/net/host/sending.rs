//! How a host gets a packet to its next hop.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ixy_packet::{Ethernet, Packet, Resize};

use super::{Host, own_mac};
use crate::net::discovery::Announcement;
use crate::net::hop::Hop;
use crate::net::icmp::Problem;
use crate::net::neighbours::Hold;
use crate::net::station::{Station, link_local};
use crate::net::waiting::Held;
use crate::{Context, FrameMut, Verdict, lock};

const QUEUE_FULL: &str = "neighbour_queue_full";
/// No ICMP error quotes more of a frame than this.
const LONGEST_QUOTE: usize = 1280;

impl Host {
    /// The way to a neighbour, if its Ethernet address is known. This asks nobody for it.
    #[inline(always)]
    pub fn hop(&mut self, to: Station, cx: &Context) -> Option<Hop> {
        self.hops.get(to).or_else(|| self.find_hop(to, cx))
    }

    #[cold]
    fn find_hop(&mut self, to: Station, cx: &Context) -> Option<Hop> {
        let fixed = self.config.neighbours.get(&to).copied();
        let mac = fixed.or_else(|| lock(&self.shared).neighbours.get(to))?;
        let hop = Hop::new(to.port, cx.ports().get(to.port)?, mac);
        self.hops.insert(to, hop);
        Some(hop)
    }

    /// Sends the IP packet in a frame of this batch to a neighbour, and returns the frame's verdict.
    ///
    /// If the neighbour is known and the packet fits the link, only the Ethernet addresses change.
    /// The rest is as with [`send_copy`](Self::send_copy). A packet from one of the host's own
    /// addresses has no original.
    #[inline]
    pub fn send(&mut self, frame: &mut FrameMut<'_>, to: Station, cx: &mut Context) -> Verdict {
        let mut packet = match Packet::parse(&mut frame[..]) {
            Ok(packet) => packet,
            Err(error) => return error.into(),
        };
        if let Some(verdict) = self.hop(to, cx).and_then(|hop| hop.carry(&mut packet)) {
            return verdict;
        }
        let is_own = self.owns(packet.source());
        match frame.finish_offloads() {
            Ok(()) => self.send_copy(frame, (!is_own).then_some(frame), to, cx),
            Err(error) => error.into(),
        }
    }

    /// Sends a copy of a frame to a neighbour. Returns the verdict for the frame that it came of.
    ///
    /// The copy waits while the neighbour is asked for its Ethernet address, three times a second
    /// apart. A packet over the port's MTU is fragmented, or refused if a router must not do that.
    ///
    /// `original` is the frame as it arrived in this batch, whose sender is told of a failure. Without
    /// one the host is the packet's source, and may fragment it in any case.
    #[cold]
    pub fn send_copy(
        &mut self,
        frame: &[u8],
        original: Option<&[u8]>,
        to: Station,
        cx: &mut Context,
    ) -> Verdict {
        // The runner ends the run with an error that names the missing port.
        let Some(port) = cx.ports().get(to.port) else { return Verdict::Send(to.port) };
        let (mtu, may_fragment) = (port.mtu(), original.is_none());
        let packet = match Packet::parse(frame) {
            Ok(packet) => packet,
            Err(error) => return error.into(),
        };
        if packet.ip_len() > mtu
            && !may_fragment
            && packet.ipv4().is_none_or(|ip| ip.dont_fragment())
        {
            let original = original.and_then(|original| Packet::parse_lax(original).ok());
            return self.refuse(Problem::TooBig { mtu }, &original.unwrap_or(packet), cx);
        }
        let mut origin = original.map(|frame| &frame[..frame.len().min(LONGEST_QUOTE)]);
        let sender =
            origin.and_then(|start| Packet::parse_lax(start).ok()).unwrap_or(packet).source();
        let (mut parts, mut refused) = (0, 0);
        let split = split(&packet, mtu, |part| {
            parts += 1;
            refused += usize::from(!self.deliver(part, origin.take(), sender, to, cx));
        });
        match split {
            Err(cause) => Verdict::Drop(cause),
            Ok(()) if refused == parts => Verdict::Drop(QUEUE_FULL),
            Ok(()) => {
                cx.lose(QUEUE_FULL, refused);
                Verdict::Consume
            }
        }
    }

    /// Sends or holds a frame that fits its link. False if there is no room to hold it.
    fn deliver(
        &mut self,
        frame: &[u8],
        origin: Option<&[u8]>,
        sender: IpAddr,
        to: Station,
        cx: &mut Context,
    ) -> bool {
        let mut frame = frame.to_vec();
        // The answer must not come between the look-up and the holding, so one lock covers both.
        let mut shared = lock(&self.shared);
        if let Some(mac) =
            self.config.neighbours.get(&to).copied().or_else(|| shared.neighbours.get(to))
        {
            drop(shared);
            Hop::new(to.port, &cx.ports()[to.port], mac).address(&mut frame);
            cx.create(to.port, &frame);
            return true;
        }
        let origin = origin.map(|start| (cx.port(), start.to_vec()));
        let held = Held { frame, next_hop: to.address, origin, since: cx.now() };
        let (hold, evicted) = shared.neighbours.hold(to.port, held, sender);
        drop(shared);
        cx.lose(QUEUE_FULL, evicted);
        if matches!(hold, Hold::Ask) {
            self.ask(to, cx);
        }
        !matches!(hold, Hold::Full)
    }

    /// Sends an answer that has its Ethernet destination already.
    pub(super) fn answer(&self, mut frame: Vec<u8>, port: usize, cx: &mut Context) -> Verdict {
        let mut send = || {
            Ethernet::parse(&mut frame[..])?.set_source(own_mac(port, cx));
            split(&Packet::parse(&frame[..])?, cx.ports()[port].mtu(), |part| cx.create(port, part))
        };
        send().map_or_else(Verdict::Drop, |()| Verdict::Consume)
    }

    /// Tells the links of the host's addresses unasked, by gratuitous ARP and unsolicited neighbour
    /// advertisements. Switches then know its ports, and neighbours replace an old Ethernet address.
    pub fn announce(&self, cx: &mut Context) {
        for &Station { port, address } in &self.config.addresses {
            let (mac, wanted) = (own_mac(port, cx), Some(address));
            let frame = if address.is_ipv4() {
                Announcement { mac, address, wanted }.question()
            } else {
                Announcement { mac, address: Ipv6Addr::UNSPECIFIED.into(), wanted }
                    .answer(mac, true)
            };
            frame.into_iter().for_each(|frame| cx.create(port, &frame));
        }
    }

    pub(super) fn ask(&self, station: Station, cx: &mut Context) {
        let mac = own_mac(station.port, cx);
        let address = match station.address {
            // With no address of its own it asks as a probe does (RFC 5227), which hosts answer.
            IpAddr::V4(_) => {
                self.config.address_for(station, mac).unwrap_or(Ipv4Addr::UNSPECIFIED.into())
            }
            IpAddr::V6(_) => link_local(mac).into(),
        };
        if let Some(question) =
            (Announcement { mac, address, wanted: Some(station.address) }).question()
        {
            cx.create(station.port, &question);
        }
    }
}

/// As [`Packet::split`], with an identification that nobody can predict (RFC 7739).
fn split(packet: &Packet<&[u8]>, mtu: usize, emit: impl FnMut(&[u8])) -> Result<(), &'static str> {
    let random = RandomState::new().hash_one(());
    // A packet with DF was not meant to be fragmented, so its identification may be a constant.
    if packet.ip_len() > mtu && packet.ipv4().is_some_and(|ip| ip.dont_fragment()) {
        let mut numbered = Packet::parse(packet.frame().to_vec())?;
        numbered.set_identification(random as u16)?;
        return Ok(numbered.split(mtu, 0, emit)?);
    }
    Ok(packet.split(mtu, random as u32, emit)?)
}
