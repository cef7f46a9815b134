//! From the inside: judge each frame, take the batch's sequence numbers, and encrypt.

use std::ops::RangeInclusive;

use ixy_nf::net::{IcmpErrors, Problem};
use ixy_nf::packet::{Error, Resize};
use ixy_nf::{Batch, Context, FrameMut, Result, Verdict};

use super::database::Database;
use super::path_mtu;
use super::policy::{Action, Direction};
use super::tunnel::{Inner, Tunnel};
use super::wire::{self, OUTSIDE};

/// What the first pass has decided about a frame.
#[derive(Debug, Clone, Copy)]
enum Step {
    Bypass,
    Drop(&'static str),
    /// The outer packet is fragmented if it is longer than `mtu`.
    Encrypt {
        tunnel: usize,
        inner: Inner,
        mtu: usize,
    },
}

pub struct Outbound {
    steps: Vec<Step>,
    /// For each tunnel, the frames of this batch that need a number, and then their numbers.
    wanted: Vec<u32>,
    numbers: Vec<Option<RangeInclusive<u32>>>,
    errors: IcmpErrors,
}

impl Outbound {
    pub fn new(database: &Database) -> Self {
        let tunnels = database.tunnels.len();
        let (wanted, numbers) = (vec![0; tunnels], vec![None; tunnels]);
        Self { steps: Vec::new(), wanted, numbers, errors: IcmpErrors::default() }
    }

    pub fn handle(
        &mut self,
        database: &Database,
        batch: &mut Batch,
        cx: &mut Context,
    ) -> Result<()> {
        let port_mtu = wire::mtu(OUTSIDE, cx);
        self.steps.clear();
        for frame in batch.iter() {
            let step = self.judge(database, &frame, port_mtu, cx).unwrap_or_else(Step::Drop);
            self.steps.push(step);
        }
        for step in &self.steps {
            if let Step::Encrypt { tunnel, .. } = *step
                && let count @ 1.. = std::mem::take(&mut self.wanted[tunnel])
            {
                self.numbers[tunnel] = Some(database.take_numbers(tunnel, count)?);
            }
        }

        let mut steps = self.steps.iter();
        cx.dispatch(batch, |frame, cx| match *steps.next().expect("each frame has its step") {
            Step::Drop(cause) => Verdict::Drop(cause),
            Step::Bypass => {
                cx.count("bypassed", 1);
                Verdict::Send(OUTSIDE)
            }
            Step::Encrypt { tunnel, inner, mtu } => {
                let Some(sequence) = self.numbers[tunnel].as_mut().and_then(Iterator::next) else {
                    return Verdict::Drop("key_exhausted");
                };
                let iv = (database.epoch, sequence);
                encrypt(frame, &database.tunnels[tunnel].keys, inner, iv, mtu, cx)
                    .inspect(|_| cx.count("encrypted", 1))
                    .unwrap_or_else(|error| Verdict::Drop(error.cause()))
            }
        });
        Ok(())
    }

    #[inline]
    fn judge(
        &mut self,
        database: &Database,
        frame: &[u8],
        port_mtu: usize,
        cx: &mut Context,
    ) -> Result<Step, &'static str> {
        let Some(packet) = wire::parse(frame)? else { return Ok(Step::Bypass) };
        let tunnel = match database.policy.decide(&packet, Direction::Outbound) {
            Action::Protect(tunnel) => tunnel,
            Action::Bypass => return Ok(Step::Bypass),
            Action::Discard(cause) => return Err(cause),
        };
        let (live, mut inner) = (&database.tunnels[tunnel], Inner::of(&packet));
        let mtu = live.path_mtu.get().min(port_mtu);
        let longest = live.keys.longest_inner(mtu);
        if inner.len > longest && !inner.may_fragment {
            // A link must carry IPv6 packets of the least MTU, in pieces if need be.
            let longest = if inner.is_ipv4 { longest } else { longest.max(path_mtu::least(false)) };
            if inner.len > longest {
                // The gateway has no inside address, so it speaks in the destination's name.
                let problem = Problem::TooBig { mtu: longest };
                self.errors.send(problem, &packet, packet.destination(), cx);
                return Err(problem.cause());
            }
            inner.may_fragment = true;
        }
        self.wanted[tunnel] += 1;
        Ok(Step::Encrypt { tunnel, inner, mtu })
    }
}

#[inline]
fn encrypt(
    frame: &mut FrameMut<'_>,
    tunnel: &Tunnel,
    inner: Inner,
    (epoch, sequence): (u32, u32),
    mtu: usize,
    cx: &mut Context,
) -> Result<Verdict, Error> {
    frame.finish_offloads()?;
    frame.truncate(inner.link_len + inner.len);
    let (front, back) = tunnel.room(inner.len);
    if front + inner.len + back > mtu {
        let mut whole = [&vec![0; front], &frame[..], &vec![0; back]].concat();
        tunnel.wrap(&mut whole, inner, epoch, sequence)?;
        return wire::send_instead(&whole, mtu, sequence, cx);
    }
    frame.grow_back(back).map_err(|_| Error::TooBig)?;
    frame.prepend(front)?;
    tunnel.wrap(frame, inner, epoch, sequence)?;
    Ok(Verdict::Send(OUTSIDE))
}
