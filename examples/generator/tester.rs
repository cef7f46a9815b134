//! The handler: it sends on every tick, and measures what it is handed.

use std::fmt;
use std::sync::mpsc::Sender;
use std::time::Duration;

use ixy_nf::emu::wire::CaptureReader;
use ixy_nf::net::{Host, HostConfig, Station};
use ixy_nf::packet::{Ethernet, ether_type};
use ixy_nf::{Batch, Context, Handler, HandlerResult, Verdict};

use super::preamble::{Preamble, Step};
use super::schedule::{Pace, Schedule};
use super::search::Search;
use super::traffic::{Probes, Stamp};
use super::trial::{Meter, Trial};

/// A generator has fallen behind if it ends a trial later than its schedule by this share of it,
/// and by more than `JITTER`.
const SLACK: f64 = 0.01;
const JITTER: Duration = Duration::from_millis(1);

/// What to send.
pub enum Load {
    Probes(Probes),
    /// A capture, at the plan's pace.
    PacedCapture(CaptureReader),
    /// A capture, with its own gaps.
    TimedCapture(CaptureReader),
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub pace: Pace,
    /// A trial sends for this long or this many frames, whichever is less.
    pub duration: Duration,
    pub count: u64,
    /// Then it waits this long for frames that are missing.
    pub linger: Duration,
    /// Go on with other rates, up to that of `pace`.
    pub search: bool,
    /// Send learning frames this long before each trial.
    pub learning: Option<Duration>,
    /// The device's rest between trials.
    pub pause: Duration,
}

/// A trial in progress. Its times are since its `start`.
struct Attempt {
    id: u32,
    rate: f64,
    start: Duration,
    schedule: Schedule,
    /// When the next frame is due.
    due: Duration,
    sent: u64,
    received: u64,
    sending_ended: Option<Duration>,
    meter: Meter,
}

pub struct Tester {
    plan: Plan,
    load: Load,
    search: Search,
    /// The rate of the trial that follows the preamble.
    next_rate: Option<f64>,
    preamble: Preamble,
    /// What learning frames have in place of a trial's id.
    learning_id: u32,
    /// The probes' destination, on the last port.
    receiver: Option<Host>,
    attempt: Option<Attempt>,
    outgoing: Option<Batch>,
    /// The capture's frame that is due next, and the timestamp of its first.
    waiting: Option<Vec<u8>>,
    capture_start: Option<Duration>,
    results: Sender<Trial>,
}

impl Tester {
    /// The most frames sent between two looks at the receive queues.
    pub const BURST: usize = 32;

    pub fn new(plan: Plan, load: Load, results: Sender<Trial>) -> Self {
        Self {
            plan,
            load,
            search: Search::new(plan.pace.rate),
            next_rate: Some(plan.pace.rate),
            preamble: Preamble::default(),
            learning_id: fastrand::u32(1..),
            receiver: None,
            attempt: None,
            outgoing: None,
            waiting: None,
            capture_start: None,
            results,
        }
    }

    fn receiver(&mut self, cx: &Context) -> Option<&mut Host> {
        let Load::Probes(probes) = &self.load else { return None };
        let station = Station { port: cx.ports().len() - 1, address: probes.destination().into() };
        Some(self.receiver.get_or_insert_with(|| Host::new(HostConfig::new([station]))))
    }

    /// A router under test asks for the destination's MAC address. Returns whether `frame` did.
    fn answer_arp(&mut self, frame: &mut [u8], cx: &mut Context) -> bool {
        Ethernet::parse(&*frame).is_ok_and(|link| link.ether_type() == Some(ether_type::ARP))
            && self.receiver(cx).and_then(|host| host.admit(frame, cx).err())
                == Some(Verdict::Consume)
    }

    /// The announcement shows a switch where the destination is, and the probe makes a router ask.
    fn send_learning_frames(&mut self, now: Duration, cx: &mut Context) -> HandlerResult {
        self.receiver(cx).into_iter().for_each(|host| host.announce(cx));
        if let Load::Probes(probes) = &self.load {
            let outgoing = self.outgoing.get_or_insert_with(|| cx.pool().batch(Self::BURST));
            probes.push(Stamp { trial: self.learning_id, number: 0, sent: now }, outgoing)?;
            cx.send(0, outgoing);
        }
        Ok(())
    }

    fn is_learning(&self, frame: &[u8]) -> bool {
        Stamp::read(frame).is_some_and(|stamp| stamp.trial == self.learning_id)
    }

    fn begin(&mut self, rate: f64, now: Duration) {
        self.next_rate = None;
        self.attempt = Some(Attempt {
            id: fastrand::u32(..),
            rate,
            start: now,
            schedule: Schedule::new(Pace { rate, ..self.plan.pace }, fastrand::u64(..)),
            due: Duration::ZERO,
            sent: 0,
            received: 0,
            sending_ended: None,
            meter: Meter::new(if let Load::Probes(probes) = &self.load {
                probes.flows()
            } else {
                1
            }),
        });
    }

    fn send_what_is_due(&mut self, now: Duration, cx: &mut Context) -> HandlerResult {
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        let elapsed = now - attempt.start;
        let is_timed = matches!(self.load, Load::TimedCapture(_));
        let outgoing = self.outgoing.get_or_insert_with(|| cx.pool().batch(Self::BURST));
        let mut is_over = false;
        for _ in 0..Self::BURST {
            if let Load::PacedCapture(capture) | Load::TimedCapture(capture) = &mut self.load
                && self.waiting.is_none()
            {
                let Some(record) = capture.next_record()? else {
                    is_over = true;
                    break;
                };
                if is_timed {
                    let first = *self.capture_start.get_or_insert(record.timestamp);
                    attempt.due = attempt.due.max(record.timestamp.saturating_sub(first));
                }
                self.waiting = Some(record.frame.to_vec());
            }
            is_over = attempt.sent >= self.plan.count || attempt.due >= self.plan.duration;
            if is_over || attempt.due > elapsed {
                break;
            }
            if let Some(frame) = self.waiting.take() {
                cx.create(0, &frame);
            } else if let Load::Probes(probes) = &self.load {
                let stamp = Stamp { trial: attempt.id, number: attempt.sent, sent: now };
                probes.push(stamp, outgoing)?;
            }
            attempt.sent += 1;
            if !is_timed {
                attempt.schedule.advance();
                attempt.due = attempt.schedule.due();
            }
        }
        if !outgoing.is_empty() {
            cx.send(0, outgoing);
        }
        if is_over || elapsed > with_slack(self.plan.duration) {
            attempt.sending_ended = Some(elapsed);
        }
        Ok(())
    }

    /// Reports the trial in progress, and picks the next rate.
    fn conclude(&mut self, now: Duration, interrupted: bool) {
        let Some(attempt) = self.attempt.take() else { return };
        let time = attempt.sending_ended.unwrap_or(now - attempt.start);
        let trial = Trial {
            rate: (!matches!(self.load, Load::TimedCapture(_))).then_some(attempt.rate),
            seconds: time.as_secs_f64(),
            sent: attempt.sent,
            received: attempt.received,
            lost: attempt.sent.saturating_sub(attempt.received),
            kept_up: time <= with_slack(attempt.due),
            interrupted,
            quality: attempt.meter.quality(),
        };
        if self.plan.search {
            tracing::info!("at {:.0} pps: lost {} of {}", attempt.rate, trial.lost, trial.sent);
            self.next_rate = self.search.after(attempt.rate, trial.passed());
            self.preamble = Preamble::after(now + self.plan.pause);
        }
        // Nobody listens if the program is already on its way out.
        let _ = self.results.send(trial);
    }
}

fn with_slack(time: Duration) -> Duration {
    time.saturating_add(time.mul_f64(SLACK).max(JITTER))
}

impl Handler for Tester {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let now = cx.now();
        cx.dispatch(batch, |frame, cx| {
            let is_ours = match (&self.load, &mut self.attempt) {
                (Load::Probes(_), Some(attempt))
                    if let Some(stamp) = Stamp::read(frame)
                        && stamp.trial == attempt.id
                        && stamp.number < attempt.sent =>
                {
                    attempt.received += u64::from(attempt.meter.record(stamp, now));
                    true
                }
                (Load::Probes(_), _) => self.is_learning(frame) || self.answer_arp(frame, cx),
                (_, attempt) => attempt.as_mut().map(|attempt| attempt.received += 1).is_some(),
            };
            if is_ours { Verdict::Consume } else { Verdict::Drop("foreign") }
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        let now = cx.now();
        if let Some(rate) = self.next_rate {
            match self.preamble.step(self.plan.learning, now, cx)? {
                Step::Wait => {}
                Step::SendLearningFrames => self.send_learning_frames(now, cx)?,
                Step::Begin => self.begin(rate, now),
            }
        }
        let Some(attempt) = &self.attempt else { return Ok(()) };
        let Some(ended) = attempt.sending_ended else { return self.send_what_is_due(now, cx) };
        if attempt.received >= attempt.sent || now >= attempt.start + ended + self.plan.linger {
            self.conclude(now, false);
            if self.next_rate.is_none() {
                cx.stop();
            }
        }
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.conclude(cx.now(), true);
        Ok(())
    }
}

/// What the generator adds to the report.
#[derive(serde::Serialize)]
pub struct Findings {
    pub trials: Vec<Trial>,
    /// After a search, the highest rate that passed, or zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<f64>,
}

impl Findings {
    pub fn new(trials: impl Iterator<Item = Trial>, searched: bool) -> Self {
        let trials: Vec<_> = trials.collect();
        let passed = trials.iter().filter(|trial| trial.passed()).filter_map(|trial| trial.rate);
        Self { throughput: searched.then(|| passed.fold(0.0, f64::max)), trials }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trials.iter().try_for_each(|trial| writeln!(f, "{trial}"))?;
        let Some(rate) = self.throughput else { return Ok(()) };
        write!(f, "highest rate without loss: {rate:.0} pps")?;
        if !self.trials.iter().any(|trial| trial.lost > 0 && !trial.interrupted) {
            write!(f, "; no trial lost a frame, so the path may carry more")?;
        }
        Ok(())
    }
}
