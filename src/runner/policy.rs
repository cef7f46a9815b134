//! Polling policies: when a worker looks at the queues, and what it does when they are empty.
//!
//! A policy calls [`Worker::poll`] as it sees fit, [`Worker::carry_on`] once a round, and
//! [`Worker::before_sleep`] or [`Worker::park`] before it gives up its core.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ixy_metronome::{Sleeper, Source, Step};

use super::handler::Handler;
use super::metronome::{Metronome, failure};
use super::placement;
use super::poll::Poll;
use super::shared::Shared;
use super::worker::Worker;
use crate::{ErrorKind, Result};

/// Empty rounds after which a spinning worker offers its buffers and its core to others.
const PATIENT_ROUNDS: u32 = 4096;

/// A policy with what its workers share.
pub(super) enum Policy {
    /// With more active workers than `room`, threads share cores.
    Busy {
        room: usize,
    },
    Interrupt,
    Metronome(Arc<Metronome>),
}

impl Policy {
    pub fn new(poll: &Poll, shared: &Shared) -> Result<Self> {
        Ok(match poll {
            Poll::Busy => Self::Busy {
                room: (1..=shared.seats.len())
                    .take_while(|&workers| !is_crowded(shared, workers))
                    .count(),
            },
            Poll::Interrupt => Self::Interrupt,
            Poll::Metronome(config) => {
                let (inputs, workers) = (&shared.inputs, shared.active_workers.load(Relaxed));
                let metronome = Metronome::new(config, inputs, workers, shared.has_own_queues)?;
                let metronome = Arc::new(metronome);
                Self::Metronome(shared.metronome.get_or_init(|| metronome).clone())
            }
        })
    }

    /// Runs on the worker's thread, until `carry_on` says no.
    pub fn drive<H: Handler>(&self, worker: &mut Worker<H>, shared: &Shared) {
        match *self {
            Self::Busy { room } => spin(worker, || shared.active_workers.load(Relaxed) > room),
            Self::Metronome(ref metronome) => shared.fail_on(keep_time(metronome, worker, shared)),
            Self::Interrupt => {
                while worker.carry_on() {
                    if worker.poll_all() == 0 {
                        worker.park(Duration::MAX);
                    }
                }
            }
        }
    }
}

#[inline(never)]
fn spin<H: Handler>(worker: &mut Worker<H>, is_crowded: impl Fn() -> bool) {
    let mut empty_rounds = 0;
    while worker.carry_on() {
        if worker.poll_all() > 0 {
            empty_rounds = 0;
            continue;
        }
        empty_rounds += 1;
        if empty_rounds == PATIENT_ROUNDS {
            empty_rounds = 0;
            worker.release_buffers();
        }
        if empty_rounds == 0 || is_crowded() {
            std::thread::yield_now();
        }
    }
}

/// Whether threads must share cores, so that spinning keeps another from its work.
fn is_crowded(shared: &Shared, workers: usize) -> bool {
    let mut cores: Vec<_> = shared.seats[..workers].iter().filter_map(|seat| seat.core).collect();
    let pinned = cores.len();
    cores.sort_unstable();
    cores.dedup();
    if cores.len() < pinned {
        return true;
    }
    cores.extend(placement::allowed_cores());
    cores.sort_unstable();
    cores.dedup();
    workers + usize::from(shared.simulations().next().is_some()) > cores.len()
}

/// Follows Metronome's schedule, until the run ends or the sleeper fails.
fn keep_time<H: Handler>(
    metronome: &Metronome,
    worker: &mut Worker<H>,
    shared: &Shared,
) -> Result<()> {
    let (mut schedule, mut sleeper) = metronome.join(worker.index())?;
    while worker.carry_on() {
        let Ok(step) = schedule.step(&mut Queues { worker, shared });
        match step {
            Step::Continue => {}
            Step::Sleep(timeout) => {
                let timeout = timeout.min(worker.before_sleep());
                sleeper.sleep(timeout).map_err(failure(ErrorKind::Io))?;
            }
            Step::Park => worker.park(Duration::MAX),
        }
    }
    Ok(())
}

/// The receive queues that one worker serves.
struct Queues<'a, H> {
    worker: &'a mut Worker<H>,
    shared: &'a Shared,
}

impl<H: Handler> Source for Queues<'_, H> {
    /// The worker reports its own failures, by ending the run.
    type Error = Infallible;

    #[inline]
    fn poll(&mut self, queue: usize) -> Result<usize, Infallible> {
        Ok(self.worker.poll(queue))
    }

    fn backlog(&mut self, queue: usize) -> Option<usize> {
        let has_peers = self.shared.active_workers.load(Relaxed) > 1 && !self.shared.has_own_queues;
        has_peers.then(|| self.shared.inputs[queue].rx.backlog())
    }

    fn can_park(&self) -> bool {
        true
    }

    fn wake_peers(&mut self) {
        let seats = self.shared.seats.iter().enumerate();
        seats.filter(|&(index, _)| index != self.worker.index()).for_each(|(_, seat)| seat.wake());
    }
}
