//! From the inside: judge each frame, take the batch's sequence numbers, and encrypt.

use std::ops::RangeInclusive;

use ixy_nf::net::{IcmpErrors, Problem};
use ixy_nf::packet::{Error, Packet, Resize};
use ixy_nf::{Batch, Context, FrameMut, Result, Verdict};

use super::database::Database;
use super::path_mtu;
use super::policy::{Action, Direction};
use super::tunnel::Inner;
use super::wire::{self, OUTSIDE};

/// What the first pass has decided about a frame.
#[derive(Debug, Clone, Copy)]
enum Step {
    Bypass,
    Drop(&'static str),
    Encrypt(Job),
}

#[derive(Debug, Clone, Copy)]
struct Job {
    tunnel: usize,
    inner: Inner,
    /// The MTU, if the outer packet is longer and so must be fragmented.
    split_at: Option<usize>,
}

pub struct Outbound {
    steps: Vec<Step>,
    /// For each tunnel, the frames of this batch that need a number, and then their numbers.
    wanted: Vec<u32>,
    numbers: Vec<Option<RangeInclusive<u32>>>,
    /// The tunnels that this batch goes into.
    in_use: Vec<usize>,
    errors: IcmpErrors,
}

impl Outbound {
    pub fn new(database: &Database) -> Self {
        let tunnels = database.tunnels.len();
        let (wanted, numbers) = (vec![0; tunnels], vec![None; tunnels]);
        let (steps, in_use, errors) = Default::default();
        Self { steps, wanted, numbers, in_use, errors }
    }

    pub fn handle(
        &mut self,
        database: &Database,
        batch: &mut Batch,
        cx: &mut Context,
    ) -> Result<()> {
        let port_mtu = wire::mtu(OUTSIDE, cx);
        self.steps.clear();
        for mut frame in batch.iter_mut() {
            // The commonest layout gets a copy of the code in which every offset is a constant.
            match Packet::plain_ipv4(&frame[..]) {
                Some(packet) => {
                    let step = self.judge(database, &packet, port_mtu, cx);
                    self.note(database, step, &mut frame);
                }
                None => self.take_any(database, &mut frame, port_mtu, cx),
            }
        }
        for tunnel in self.in_use.drain(..) {
            let count = std::mem::take(&mut self.wanted[tunnel]);
            self.numbers[tunnel] = Some(database.take_numbers(tunnel, count)?);
        }

        let (mut steps, mut encrypted) = (self.steps.iter(), 0);
        cx.dispatch(batch, |frame, cx| match *steps.next().expect("each frame has its step") {
            Step::Drop(cause) => Verdict::Drop(cause),
            Step::Bypass => {
                cx.count("bypassed", 1);
                Verdict::Send(OUTSIDE)
            }
            Step::Encrypt(job) => {
                let Some(sequence) = self.numbers[job.tunnel].as_mut().and_then(Iterator::next)
                else {
                    return Verdict::Drop("key_exhausted");
                };
                encrypt(frame, database, job, sequence, cx)
                    .inspect(|_| encrypted += 1)
                    .unwrap_or_else(|error| Verdict::Drop(error.cause()))
            }
        });
        if encrypted > 0 {
            cx.count("encrypted", encrypted);
        }
        Ok(())
    }

    #[inline(never)]
    fn take_any(
        &mut self,
        database: &Database,
        frame: &mut FrameMut<'_>,
        port_mtu: usize,
        cx: &mut Context,
    ) {
        let step = match wire::parse(frame) {
            Ok(Some(packet)) => self.judge(database, &packet, port_mtu, cx),
            Ok(None) => Step::Bypass,
            Err(error) => Step::Drop(error.cause()),
        };
        self.note(database, step, frame);
    }

    /// A frame gets its room in this pass, so that the cipher never waits for those stores.
    #[inline(always)]
    fn note(&mut self, database: &Database, step: Step, frame: &mut FrameMut<'_>) {
        let Step::Encrypt(job) = step else { return self.steps.push(step) };
        if let Err(error) = make_room(frame, database, job) {
            return self.steps.push(Step::Drop(error.cause()));
        }
        if self.wanted[job.tunnel] == 0 {
            self.in_use.push(job.tunnel);
        }
        self.wanted[job.tunnel] += 1;
        self.steps.push(Step::Encrypt(job));
    }

    #[inline(always)]
    fn judge(
        &mut self,
        database: &Database,
        packet: &Packet<&[u8]>,
        port_mtu: usize,
        cx: &mut Context,
    ) -> Step {
        let tunnel = match database.policy.decide(packet, Direction::Outbound) {
            Action::Protect(tunnel) => tunnel,
            Action::Bypass => return Step::Bypass,
            Action::Discard(cause) => return Step::Drop(cause),
        };
        let (live, mut inner) = (&database.tunnels[tunnel], Inner::of(packet));
        let mtu = live.path_mtu.get().min(port_mtu);
        let longest = live.keys.longest_inner(mtu);
        if inner.len > longest && !inner.may_fragment {
            // A link must carry IPv6 packets of the least MTU, in pieces if need be.
            let longest = if inner.is_ipv4 { longest } else { longest.max(path_mtu::least(false)) };
            if inner.len > longest {
                // The gateway has no inside address, so it speaks in the destination's name.
                let problem = Problem::TooBig { mtu: longest };
                self.errors.send(problem, packet, packet.destination(), cx);
                return Step::Drop(problem.cause());
            }
            inner.may_fragment = true;
        }
        Step::Encrypt(Job { tunnel, inner, split_at: (inner.len > longest).then_some(mtu) })
    }
}

#[inline(always)]
fn make_room(frame: &mut FrameMut<'_>, database: &Database, job: Job) -> Result<(), Error> {
    frame.finish_offloads()?;
    frame.truncate(job.inner.link_len + job.inner.len);
    if job.split_at.is_none() {
        let (front, back) = database.tunnels[job.tunnel].keys.room(job.inner.len);
        frame.grow_back(back).map_err(|_| Error::TooBig)?;
        frame.prepend(front)?;
    }
    Ok(())
}

#[inline]
fn encrypt(
    frame: &mut [u8],
    database: &Database,
    Job { tunnel, inner, split_at }: Job,
    sequence: u32,
    cx: &mut Context,
) -> Result<Verdict, Error> {
    let tunnel = &database.tunnels[tunnel].keys;
    let Some(mtu) = split_at else {
        return tunnel
            .wrap(frame, inner, database.epoch, sequence)
            .map(|()| Verdict::Send(OUTSIDE));
    };
    let (front, back) = tunnel.room(inner.len);
    let mut whole = [&vec![0; front], &*frame, &vec![0; back]].concat();
    tunnel.wrap(&mut whole, inner, database.epoch, sequence)?;
    wire::send_instead(&whole, mtu, sequence, cx)
}
