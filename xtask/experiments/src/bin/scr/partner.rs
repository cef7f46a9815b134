//! The thread on the second core.
//!
//! It spins between jobs, as a polling worker does. A host may wake a virtual processor that has
//! slept on the core of the one that wakes it, and two workers then take turns for a whole round.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ixy_experiments::pin_to_core;

type Job = Box<dyn FnOnce() + Send>;

/// Dropping it ends the thread.
pub struct Partner(Sender<Job>);

impl Partner {
    pub fn on_core(core: usize) -> Result<Self> {
        let ((jobs, inbox), (pinned, outcome)) = (channel::<Job>(), channel());
        thread::spawn(move || {
            let _ = pinned.send(pin_to_core(core));
            while let Some(job) = spin_for(&inbox) {
                job();
            }
        });
        outcome.recv()?.map(|()| Self(jobs))
    }

    /// Runs `theirs` on the second core, and `ours` meanwhile on this one.
    pub fn beside<A: Send + 'static, B>(
        &self,
        theirs: impl FnOnce() -> A + Send + 'static,
        ours: impl FnOnce() -> B,
    ) -> Result<(A, B)> {
        let (answer, answered) = channel();
        let job = Box::new(move || drop(answer.send(theirs())));
        self.0.send(job).ok().context("the second thread has ended")?;
        let ours = ours();
        Ok((spin_for(&answered).context("the second thread has panicked")?, ours))
    }

    /// Lets both cores idle for a moment, after which a host may place them anew.
    pub fn nap(&self) -> Result<()> {
        let nap = || thread::sleep(Duration::from_micros(500));
        self.beside(nap, nap).map(drop)
    }

    /// The time that a cache line now takes to the second core and back.
    pub fn round_trip(&self) -> Result<Duration> {
        const TRIPS: u32 = 100;
        let play = |ball: Arc<AtomicU32>, side| {
            let hit = |trip| {
                while ball.load(Relaxed) != 2 * trip + side {
                    spin_loop();
                }
                ball.fetch_add(1, Relaxed);
            };
            // The second hit shows that both sides have begun.
            (0..2).for_each(hit);
            let start = Instant::now();
            (2..2 + TRIPS).for_each(hit);
            start.elapsed() / TRIPS
        };
        let ball = Arc::new(AtomicU32::new(0));
        let other = ball.clone();
        Ok(self.beside(move || play(other, 1), || play(ball, 0))?.1)
    }
}

/// `None` once the sender has gone.
fn spin_for<T>(channel: &Receiver<T>) -> Option<T> {
    loop {
        match channel.try_recv() {
            Err(TryRecvError::Empty) => spin_loop(),
            received => return received.ok(),
        }
    }
}
