//! What a host does with the frames that reach it.

use std::ops::Deref;

use ixy_packet::{Error, Ethernet, Link, Packet, ether_type};

use super::{Host, own_mac};
use crate::net::discovery::Announcement;
use crate::net::hop::Hop;
use crate::net::icmp::{self, Problem};
use crate::net::intake::Intake;
use crate::net::station::{Station, is_routable};
use crate::{Context, Verdict, lock};

impl Host {
    /// The fast checks for the frames of this batch.
    #[inline]
    pub fn intake(&self, cx: &Context) -> Intake {
        Intake::new(own_mac(cx.port(), cx), self.config.promiscuous)
    }

    /// Returns the IP packet in a frame of this batch, if it is the function's to decide about: it is
    /// for the port's Ethernet address, has a sound header, and is for one of the host's addresses or
    /// may be forwarded.
    ///
    /// # Errors
    ///
    /// The verdict on any other frame. ARP, neighbour discovery and packets for link-local addresses
    /// have been answered then.
    pub fn admit<'a>(
        &mut self,
        frame: &'a mut [u8],
        cx: &mut Context,
    ) -> Result<Packet<&'a mut [u8]>, Verdict> {
        let link = Ethernet::parse(&*frame)?;
        let is_multicast = link.is_multicast();
        if !is_multicast && !self.intake(cx).is_addressed(frame) {
            return Err(Verdict::Drop("other_host"));
        }
        if link.vlan().is_some() {
            return Err(Error::NotIp.into());
        }
        if link.ether_type() == Some(ether_type::ARP) {
            return Err(self.hear(Announcement::from_arp(link.payload())?, cx));
        }
        let packet = Packet::parse(frame)?;
        let (source, destination) = (packet.source(), packet.destination());
        if packet.link() != Link::Ethernet {
            Err(Error::NotIp.into())
        } else if !packet.header_checksum_is_valid() {
            Err(Error::BadChecksum.into())
        } else if is_multicast || !is_routable(destination) {
            Err(self.receive_on_link(&packet.view(), cx))
        } else if is_routable(source) {
            Ok(packet)
        } else if self.owns(destination) {
            Err(self.receive(&packet, cx))
        } else {
            Err(Verdict::Drop("bad_source"))
        }
    }

    /// Takes a packet that cannot leave its link.
    fn receive_on_link(&mut self, packet: &Packet<&[u8]>, cx: &mut Context) -> Verdict {
        let station = Station { port: cx.port(), address: packet.destination() };
        if self.config.is_own(station, own_mac(cx.port(), cx)) {
            return self.receive(packet, cx);
        }
        match Announcement::from_icmp(packet) {
            Ok(Some(announcement)) => self.hear(announcement, cx),
            Ok(None) => Verdict::Drop("not_routable"),
            Err(error) => error.into(),
        }
    }

    /// Takes a packet of this batch that is for the host and that the function has no use for.
    ///
    /// It answers a ping, also one in fragments, and takes note of neighbour discovery. It resets a
    /// TCP connection, and reports any other port as unreachable.
    #[cold]
    pub fn receive(
        &mut self,
        packet: &Packet<impl Deref<Target = [u8]>>,
        cx: &mut Context,
    ) -> Verdict {
        if !packet.is_fragment() {
            return match Announcement::from_icmp(&packet.view()) {
                Ok(Some(announcement)) => self.hear(announcement, cx),
                Ok(None) => self.serve(&packet.view(), cx),
                Err(error) => error.into(),
            };
        }
        match self.reassemble(packet, cx).map(Packet::parse) {
            Ok(Ok(whole)) => self.serve(&whole.view(), cx),
            Ok(Err(error)) => error.into(),
            Err(verdict) => verdict,
        }
    }

    /// Takes a fragment of this batch that is for the host, as [`Reassembly::add`] does.
    ///
    /// # Errors
    ///
    /// The verdict on a fragment that completes nothing.
    ///
    /// [`Reassembly::add`]: crate::net::Reassembly::add
    pub fn reassemble(
        &self,
        packet: &Packet<impl Deref<Target = [u8]>>,
        cx: &mut Context,
    ) -> Result<Vec<u8>, Verdict> {
        self.fragments.add(packet, cx)
    }

    fn serve(&mut self, packet: &Packet<&[u8]>, cx: &mut Context) -> Verdict {
        let has_checksum = packet.icmp().is_some() || packet.ports().is_some();
        if has_checksum && !packet.transport_checksum_is_valid() {
            return Error::BadChecksum.into();
        }
        if let Some(reply) = icmp::echo_reply(packet) {
            return self.answer(reply, cx.port(), cx);
        }
        if let Some(reset) = icmp::reset(packet) {
            self.answer(reset, cx.port(), cx);
        } else if packet.icmp().is_none() && packet.tcp().is_none() {
            self.report(Problem::NoListener, packet, cx.port(), cx);
        }
        Verdict::Drop(Problem::NoListener.cause())
    }

    /// Tells the sender of a packet of this batch why it goes no further, within the limits of
    /// [`IcmpErrors`](crate::net::IcmpErrors). Returns the verdict that drops it.
    #[cold]
    pub fn refuse(
        &mut self,
        problem: Problem,
        packet: &Packet<impl Deref<Target = [u8]>>,
        cx: &mut Context,
    ) -> Verdict {
        self.report(problem, &packet.view(), cx.port(), cx);
        Verdict::Drop(problem.cause())
    }

    /// Sends the error about a packet that has come from `port`.
    pub(super) fn report(
        &mut self,
        problem: Problem,
        packet: &Packet<&[u8]>,
        port: usize,
        cx: &mut Context,
    ) {
        let sender = Station { port, address: packet.source() };
        let from = match problem {
            Problem::NoListener => Some(packet.destination()),
            _ => self.config.address_for(sender, own_mac(port, cx)),
        };
        if let Some(from) = from.filter(|_| !self.owns(sender.address))
            && let Some(error) = self.errors.make(problem, packet, from, cx.now())
        {
            self.answer(error, port, cx);
        }
    }

    fn hear(&mut self, heard: Announcement, cx: &mut Context) -> Verdict {
        let (port, mac) = (cx.port(), own_mac(cx.port(), cx));
        let is_asking =
            heard.wanted.is_some_and(|address| self.config.is_own(Station { port, address }, mac));
        if let Some(answer) = is_asking.then(|| heard.answer(mac, true)).flatten() {
            cx.create(port, &answer);
        }
        if !heard.address.is_unspecified() {
            let (station, now) = (Station { port, address: heard.address }, cx.now());
            let released = lock(&self.shared).neighbours.learn(station, heard.mac, is_asking, now);
            let hop = Hop::new(port, &cx.ports()[port], heard.mac);
            self.hops.remove(station);
            for mut held in released {
                hop.address(&mut held.frame);
                cx.create(port, &held.frame);
            }
        }
        if is_asking || heard.wanted.is_none() {
            Verdict::Consume
        } else {
            Verdict::Drop("other_host")
        }
    }
}
