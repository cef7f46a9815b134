//! Our side: a handler under the real runner, on a worker thread that shares DPDK's core.
//!
//! The handler is wrapped in one that steps the NICs after each round's last frame, with the
//! stopwatch stopped. Between plays the worker waits there, and leaves the core to DPDK.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ixy_nf::emu::{Nic, SoftNic};
use ixy_nf::{Batch, Context, ControlServer, Handler, HandlerResult, Report, Runner, Running};

use super::play::{Outcome, Play, Rounds, Side};
use crate::instructions;

pub struct UnderRunner {
    /// Comes first so that it is dropped first, which lets the worker go.
    plays: Sender<Play>,
    outcomes: Receiver<Outcome>,
    running: Option<Running>,
    _control: Option<ControlServer>,
}

impl UnderRunner {
    /// `runner` has one worker, on `nics`.
    pub fn start(
        runner: Runner,
        nics: &[SoftNic],
        control: Option<&Path>,
        handler: impl Handler,
    ) -> Result<Self> {
        let ((plays, orders), (results, outcomes)) = (channel(), channel());
        let mut timed = Some(Timed {
            handler,
            left: 0,
            rounds: None,
            has_started: false,
            nics: nics.iter().map(|nic| nic.model().clone()).collect(),
            orders,
            results,
        });
        let running = runner.start(|_| timed.take().expect("there is one worker"))?;
        let _control =
            control.map(|path| ControlServer::start(path, running.handle())).transpose()?;
        Ok(Self { plays, outcomes, running: Some(running), _control })
    }

    /// Ends the run, in which no frame may have been dropped.
    pub fn finish(self) -> Result<Report> {
        let Self { plays, running, .. } = self;
        drop(plays);
        let report = running.ok_or(anyhow!("the run has failed"))?.join()?;
        ensure!(report.dropped.values().all(|&count| count == 0), "dropped {:?}", report.dropped);
        Ok(report)
    }
}

impl Side for UnderRunner {
    fn play(&mut self, play: Play) -> Result<Outcome> {
        let outcome = self.plays.send(play).ok().and_then(|()| self.outcomes.recv().ok());
        outcome.ok_or_else(|| match self.running.take().map(Running::join) {
            Some(Err(failure)) => failure.into(),
            _ => anyhow!("our worker has ended"),
        })
    }
}

struct Timed<H> {
    handler: H,
    /// The frames of this round that the handler has yet to see.
    left: usize,
    rounds: Option<Rounds>,
    has_started: bool,
    nics: Vec<Nic>,
    orders: Receiver<Play>,
    results: Sender<Outcome>,
}

impl<H> Timed<H> {
    #[inline(always)]
    fn next_round(&mut self, cx: &mut Context) -> HandlerResult {
        self.rounds.iter_mut().for_each(|rounds| rounds.stopwatch.stop());
        self.exchange(cx)?;
        self.rounds.iter_mut().for_each(|rounds| rounds.stopwatch.start());
        Ok(())
    }

    /// Queues the next round's frames, which may have to wait for the next play.
    #[inline(never)]
    fn exchange(&mut self, cx: &mut Context) -> HandlerResult {
        loop {
            if let Some(rounds) = &mut self.rounds {
                self.left = rounds.exchange(&self.nics)?;
                if self.left > 0 {
                    return Ok(());
                }
            }
            if let Some(rounds) = self.rounds.take() {
                self.results.send(rounds.finish(&self.nics)?)?;
            }
            let Ok(play) = self.orders.recv() else {
                cx.stop();
                return Ok(());
            };
            self.rounds = Some(Rounds::new(play));
        }
    }
}

impl<H: Handler> Handler for Timed<H> {
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.left -= batch.len();
        self.handler.handle(batch, cx)?;
        if self.left == 0 { self.next_round(cx) } else { Ok(()) }
    }

    /// The first tick begins the first play. Under callgrind the clock runs far ahead of the
    /// frames, so there the handler gets no ticks.
    fn tick_interval(&self) -> Option<Duration> {
        if self.has_started {
            self.handler.tick_interval().filter(|_| !instructions::is_counting())
        } else {
            Some(Duration::ZERO)
        }
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        if std::mem::replace(&mut self.has_started, true) {
            self.handler.tick(cx)
        } else {
            self.next_round(cx)
        }
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.handler.finish(cx)
    }
}
