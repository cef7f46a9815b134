//! What happens to a frame before and after its decision. Unlike the decision, this happens on one
//! worker only. Each step has a fast path for plain TCP and UDP, and a slow one for everything.

use std::collections::VecDeque;

use ixy_nf::net::{Host, Intake, Problem, Reassembly};
use ixy_nf::packet::protocol::{TCP, UDP};
use ixy_nf::packet::tcp_flags::{ACK, SYN};
use ixy_nf::packet::{Error, Ethernet, Packet};
use ixy_nf::{Batch, Context, FrameMut, Verdict};

use super::network::{Network, Stop};
use super::state::{Decision, Passage, Refusal};

const BROADCAST: [u8; 6] = [0xff; 6];

#[derive(Clone)]
pub struct Worker {
    network: Network,
    host: Host,
    fragments: Reassembly,
    /// The verdicts on the batch's frames that have no event.
    settled: VecDeque<Verdict>,
    /// The datagrams that the batch's fragments have completed.
    reassembled: VecDeque<Vec<u8>>,
}

impl Worker {
    pub fn new(network: Network) -> Self {
        let (fragments, settled, reassembled) = Default::default();
        Self { network, host: network.host(), fragments, settled, reassembled }
    }

    /// The event of each frame.
    #[inline(always)]
    pub fn events(
        &mut self,
        batch: &mut Batch,
        cx: &mut Context,
    ) -> impl Iterator<Item = Option<Passage>> {
        self.settled.clear();
        self.reassembled.clear();
        let (network, intake, side) = (self.network, self.host.intake(cx), cx.port());
        batch.iter_mut().map(
            #[inline(always)]
            move |mut frame| match plain_event(&frame, &network, intake, side) {
                Some(event) => Some(event),
                None => self.event(&mut frame, cx).map_err(|it| self.settled.push_back(it)).ok(),
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn event(&mut self, frame: &mut [u8], cx: &mut Context) -> Result<Passage, Verdict> {
        let packet = self.host.admit(frame, cx)?;
        let (packet, side) = (packet.view(), cx.port());
        if !packet.is_fragment() {
            return self.network.passage(&packet, side).map_err(|it| self.stop(it, &packet, cx));
        }
        self.network.screen(&packet, side).map_err(|it| self.stop(it, &packet, cx))?;
        let frame = self.fragments.add(&packet, cx)?;
        let whole = Packet::parse(&frame[..]).map_err(dropped)?;
        let event = self.network.passage(&whole, side).map_err(|it| self.stop(it, &whole, cx))?;
        self.reassembled.push_back(frame);
        Ok(event)
    }

    fn stop(&mut self, stop: Stop, packet: &Packet<&[u8]>, cx: &mut Context) -> Verdict {
        match stop {
            Stop::Local => self.host.receive(packet, cx),
            Stop::TimeExceeded => self.host.refuse(Problem::TimeExceeded, packet, cx),
            Stop::Drop(cause) => Verdict::Drop(cause),
        }
    }

    #[inline(never)]
    pub fn carry_out(
        &mut self,
        decisions: &[Option<Decision>],
        batch: &mut Batch,
        cx: &mut Context,
    ) {
        let (network, mut decisions) = (self.network, decisions.iter());
        cx.dispatch(
            batch,
            #[inline(always)]
            |frame, cx| {
                let Some(Some(decision)) = decisions.next() else {
                    return self.settled.pop_front().expect("a frame has an event or a verdict");
                };
                match pass_on(frame, *decision, &network, &mut self.host, cx) {
                    Some(verdict) => verdict,
                    None => self.act(frame, *decision, cx).unwrap_or_else(dropped),
                }
            },
        );
    }

    /// This translates a copy, since an ICMP error must quote the packet as it came.
    #[cold]
    #[inline(never)]
    fn act(
        &mut self,
        frame: &mut [u8],
        decision: Decision,
        cx: &mut Context,
    ) -> Result<Verdict, Error> {
        let is_fragment = Packet::parse(&*frame)?.is_fragment();
        let whole = if is_fragment { self.reassembled.pop_front() } else { None };
        let original = Packet::parse(whole.as_deref().unwrap_or(frame))?;
        let Some(next_hop) = self.network.next_hop(original.destination(), decision) else {
            return Ok(self.refuse(&original, decision, cx));
        };
        let mut copy = original.frame().to_vec();
        let mut packet = Packet::parse(&mut copy[..])?;
        if !packet.decrement_hop_limit() {
            return Ok(self.host.refuse(Problem::TimeExceeded, &original, cx));
        }
        if original.icmp().is_some_and(|icmp| icmp.is_error()) {
            self.network.rewrite_error(&mut packet, decision)?;
        } else {
            self.network.rewrite(&mut packet, decision)?;
        }
        if !self.network.is_replayed || self.host.hop(next_hop, cx).is_some() {
            return Ok(self.host.send_copy(&copy, Some(original.frame()), next_hop, cx));
        }
        // No answer to ARP would come.
        let (port, mut link) = (&cx.ports()[next_hop.port], Ethernet::parse(packet.frame_mut())?);
        link.set_destination(BROADCAST);
        link.set_source(port.mac_address().0);
        if is_fragment {
            packet.split(port.mtu(), 0, |part| cx.create(next_hop.port, part))?;
            return Ok(Verdict::Consume);
        }
        frame.copy_from_slice(&copy);
        Ok(Verdict::Send(next_hop.port))
    }

    fn refuse(&mut self, packet: &Packet<&[u8]>, decision: Decision, cx: &mut Context) -> Verdict {
        if matches!(decision, Decision::Refused(Refusal::NoFreePort)) {
            // RFC 5508, REQ-8.
            self.host.refuse(Problem::Prohibited, packet, cx);
            return Verdict::Drop("no_free_port");
        }
        // A reset would end a connection that both ends are opening at once (RFC 5382, REQ-4).
        let is_syn = packet.tcp().is_some_and(|tcp| tcp.flags() & (SYN | ACK) == SYN);
        if !is_syn && self.host.owns(packet.destination()) {
            self.host.receive(packet, cx);
        }
        Verdict::Drop("no_mapping")
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.host.tick(cx);
        self.fragments.tick(cx);
    }

    pub fn finish(&mut self, cx: &mut Context) {
        self.host.finish(cx);
        self.fragments.finish(cx);
    }
}

fn dropped(error: Error) -> Verdict {
    Verdict::Drop(error.cause())
}

#[inline(always)]
fn plain_event(
    frame: &FrameMut<'_>,
    network: &Network,
    intake: Intake,
    side: usize,
) -> Option<Passage> {
    let packet = Packet::plain_ipv4(&frame[..])?;
    if !matches!(packet.protocol(), TCP | UDP) || !intake.passes(&packet, frame.ip_checksum()) {
        return None;
    }
    network.passage(&packet, side).ok()
}

/// Translates an ordinary packet for a known neighbour in place. It leaves any other as it is.
#[inline(always)]
fn pass_on(
    frame: &mut [u8],
    decision: Decision,
    network: &Network,
    host: &mut Host,
    cx: &Context,
) -> Option<Verdict> {
    let mut packet = Packet::plain_ipv4(frame)?;
    let hop = host.hop(network.next_hop(packet.destination(), decision)?, cx)?;
    // Each arm is compiled for one protocol, and so has constant offsets and no further checks.
    match packet.protocol() {
        TCP if packet.tcp().is_some() && hop.fits(&packet) && packet.decrement_hop_limit() => {
            network.rewrite(&mut packet, decision).ok()?;
        }
        UDP if packet.udp().is_some() && hop.fits(&packet) && packet.decrement_hop_limit() => {
            network.rewrite(&mut packet, decision).ok()?;
        }
        _ => return None,
    }
    hop.carry(&mut packet)
}
