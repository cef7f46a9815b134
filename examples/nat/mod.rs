//! The NAT without its command line.
//!
//! Each batch takes three passes. The worker turns its frames into events, its replica of the
//! [`Nat`] decides about those, and the worker rewrites and sends the frames.

mod connections;
mod leases;
mod network;
mod state;
mod worker;

use std::time::Duration;

use ixy_nf::scr::log::{Claim, Replica};
use ixy_nf::{Batch, Context, Handler, HandlerResult, scr};
pub use leases::Timeouts;
pub use network::Network;
pub use state::{Endpoint, Forward, Nat};
use worker::Worker;

/// The two sides, which are also the indices of their ports.
pub const INSIDE: usize = 0;
pub const OUTSIDE: usize = 1;

/// One worker's handler.
pub struct Translator {
    replica: Replica<Nat>,
    reported: scr::Counters,
    worker: Worker,
}

impl Translator {
    /// Makes a handler of each replica. They share their neighbours and their fragments.
    pub fn factory(network: Network) -> impl FnMut(Replica<Nat>) -> Self {
        let worker = Worker::new(network);
        move |replica| Self { replica, reported: scr::Counters::default(), worker: worker.clone() }
    }

    fn report(&mut self, cx: &mut Context) -> HandlerResult {
        let now = self.replica.counters();
        let before = std::mem::replace(&mut self.reported, now);
        let news = [
            ("scr_rejoins", now.rejoins - before.rejoins),
            ("scr_checkpoints", now.checkpoints - before.checkpoints),
            ("scr_timeouts", now.timeouts - before.timeouts),
        ];
        news.into_iter().filter(|&(_, amount)| amount > 0).for_each(|(it, n)| cx.count(it, n));
        self.replica.divergence().map_or(Ok(()), |divergence| Err(divergence.into()))
    }
}

impl Handler for Translator {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let Self { replica, worker, .. } = self;
        let ids = batch.claim().ok_or("the NAT takes only received batches")?;
        let claim = Claim::new(2 * cx.queue() + cx.port(), ids.start()..ids.end()).with_first_id(0);
        let now = cx.now();
        match replica.process_events(claim, now, worker.events(batch, cx)) {
            Ok(decisions) => worker.carry_out(decisions, batch, cx),
            Err(dropped) => cx.discard(batch, dropped.cause()),
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.replica.tick_interval())
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.tick(cx.now());
        self.worker.tick(cx);
        self.report(cx)
    }

    fn before_sleep(&mut self, _cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        self.worker.finish(cx);
        self.report(cx)
    }
}
