//! From the outside: decrypt or judge each frame, then reject the batch's replays.

use std::sync::MutexGuard;

use ixy_nf::packet::{Error, IcmpKind, Packet, Resize, protocol};
use ixy_nf::{Batch, Context, FrameMut, Verdict};

use super::database::Database;
use super::esp;
use super::policy::{Action, Direction};
use super::replay::Window;
use super::wire::{self, INSIDE};

/// What the first pass has found out about a frame.
#[derive(Debug, Clone, Copy)]
enum Step {
    Done(Verdict),
    Decrypted(Decrypted),
}

/// An authentic packet, which may yet be a replay.
#[derive(Debug, Clone, Copy)]
struct Decrypted {
    tunnel: usize,
    sequence: u32,
    len: usize,
}

#[derive(Default)]
pub struct Inbound {
    steps: Vec<Step>,
}

impl Inbound {
    pub fn handle(&mut self, database: &Database, batch: &mut Batch, cx: &mut Context) {
        let mtu = wire::mtu(INSIDE, cx);
        let steps = batch.iter_mut().map(|mut frame| {
            admit(database, &mut frame, mtu, cx)
                .unwrap_or_else(|cause| Step::Done(Verdict::Drop(cause)))
        });
        self.steps.clear();
        self.steps.extend(steps);
        self.reject_replays(database);

        let mut steps = self.steps.iter();
        cx.dispatch(batch, |_, cx| match *steps.next().expect("each frame has its step") {
            Step::Done(verdict) => verdict,
            Step::Decrypted(_) => {
                cx.count("decrypted", 1);
                Verdict::Send(INSIDE)
            }
        });
    }

    fn reject_replays(&mut self, database: &Database) {
        let mut held: Option<(usize, MutexGuard<'_, Window>)> = None;
        for step in &mut self.steps {
            let Step::Decrypted(Decrypted { tunnel, sequence, .. }) = *step else { continue };
            held.take_if(|(other, _)| *other != tunnel);
            let (_, window) =
                held.get_or_insert_with(|| (tunnel, database.tunnels[tunnel].window()));
            if !window.accept(sequence) {
                *step = Step::Done(Verdict::Drop("replayed"));
            }
        }
    }
}

fn admit(
    database: &Database,
    frame: &mut FrameMut<'_>,
    mtu: usize,
    cx: &mut Context,
) -> Result<Step, &'static str> {
    let bypass = |cx: &mut Context| {
        cx.count("bypassed", 1);
        Ok(Step::Done(Verdict::Send(INSIDE)))
    };
    let Some(outer) = wire::parse(frame)? else { return bypass(cx) };
    if outer.protocol() != protocol::ESP || !database.local_addresses.contains(&outer.destination())
    {
        if learn_path_mtu(database, &outer, cx).is_some() {
            return Ok(Step::Done(Verdict::Consume));
        }
        return match database.policy.decide(&outer, Direction::Inbound) {
            Action::Protect(_) => Err("unprotected"),
            Action::Bypass => bypass(cx),
            Action::Discard(cause) => Err(cause),
        };
    }
    if !outer.header_checksum_is_valid() {
        return Err(Error::BadChecksum.cause());
    }
    let verdict = if outer.is_fragment() {
        match database.reassembly.add(&outer, cx) {
            Ok(mut whole) => {
                let decrypted = decrypt(database, &mut whole)?;
                deliver_copy(database, &whole, decrypted, mtu, cx)?
            }
            Err(verdict) => verdict,
        }
    } else {
        match decrypt(database, frame)? {
            decrypted if decrypted.len <= mtu => return Ok(Step::Decrypted(decrypted)),
            decrypted => deliver_copy(database, frame, decrypted, mtu, cx)?,
        }
    };
    Ok(Step::Done(verdict))
}

/// Turns the frame of a whole ESP packet into that of the packet inside, if the rules allow it.
fn decrypt(database: &Database, frame: &mut impl Resize) -> Result<Decrypted, &'static str> {
    let outer = Packet::parse(&frame[..])?;
    let (spi, sequence) = esp::identify(outer.payload()).ok_or(Error::Truncated)?;
    let &tunnel = database.by_inbound_spi.get(&spi).ok_or("unknown_spi")?;
    let (link_len, ecn) = (outer.network_offset(), outer.ecn());
    let end = link_len + outer.ip_len();
    let esp = end - outer.payload().len()..end;
    database.tunnels[tunnel].keys.unwrap(frame, link_len, esp)?;

    let mut inner = Packet::parse(&mut frame[..])?;
    if database.policy.decide(&inner.view(), Direction::Inbound) != Action::Protect(tunnel) {
        return Err("wrong_tunnel");
    }
    inner.inherit_ecn(ecn)?;
    let len = inner.ip_len();
    frame.keep(0, link_len + len);
    Ok(Decrypted { tunnel, sequence, len })
}

/// The way of a packet that came in fragments, or that has to leave in fragments.
#[cold]
fn deliver_copy(
    database: &Database,
    frame: &[u8],
    Decrypted { tunnel, sequence, len }: Decrypted,
    mtu: usize,
    cx: &mut Context,
) -> Result<Verdict, &'static str> {
    if !database.tunnels[tunnel].window().accept(sequence) {
        return Err("replayed");
    }
    if len > mtu && Packet::parse(frame)?.ipv4().is_none_or(|header| header.dont_fragment()) {
        return Err(Error::TooBig.cause());
    }
    let verdict = wire::send_instead(frame, mtu, sequence, cx)?;
    cx.count("decrypted", 1);
    Ok(verdict)
}

/// Takes a router's report that one of our ESP packets was too big. `None` for any other packet.
fn learn_path_mtu(database: &Database, packet: &Packet<&[u8]>, cx: &mut Context) -> Option<()> {
    let icmp = packet.icmp()?;
    let (IcmpKind::TooBig { mtu }, quoted) = (icmp.kind(), icmp.quoted().ok()?) else {
        return None;
    };
    quoted.transport_offset().filter(|_| quoted.protocol() == protocol::ESP)?;
    let (spi, sequence) = esp::identify(quoted.payload())?;
    let tunnel = *database.by_peer_and_outbound_spi.get(&(quoted.destination(), spi))?;
    let (tunnel, mtu) = (&database.tunnels[tunnel], mtu as usize);
    let is_credible = [packet.destination(), quoted.source()] == [tunnel.keys.local; 2]
        && mtu < quoted.ip_len()
        && tunnel.has_sent(sequence)
        && packet.header_checksum_is_valid()
        && packet.transport_checksum_is_valid();
    if is_credible && tunnel.path_mtu.lower(mtu, cx.now()) {
        cx.count("path_mtu_lowered", 1);
    }
    is_credible.then_some(())
}
