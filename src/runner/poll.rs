//! Polling policies: when a worker looks at the queues, and what it does when they are empty.
//!
//! A policy calls [`Worker::poll`] as it sees fit, [`Worker::carry_on`] once a round, and
//! [`Worker::before_sleep`] or [`Worker::park`] before it gives up its core.

use std::sync::Arc;
use std::time::Duration;

use super::metronome::Metronome;
use super::shared::Shared;
use super::worker::Worker;
use super::{Handler, placement};
use crate::Result;

/// Empty rounds after which a spinning worker offers its buffers and its core to others.
const PATIENT_ROUNDS: u32 = 4096;

/// How workers wait for frames.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Poll {
    /// Spin: the lowest latency, at a whole core for each worker.
    #[default]
    Busy,
    /// Sleep until the port signals a frame. An idle link costs nothing.
    Interrupt,
    /// Sleep for as long as the load allows, and park on an idle link. Processor time follows the
    /// load, and frames wait for about the configured vacation.
    Metronome(ixy_metronome::Config),
}

/// A policy with what its workers share.
pub(super) enum Policy {
    Busy { crowded: bool },
    Interrupt,
    Metronome(Arc<Metronome>),
}

impl Policy {
    pub fn new(poll: &Poll, shared: &Shared) -> Result<Self> {
        Ok(match poll {
            Poll::Busy => Self::Busy { crowded: is_crowded(shared) },
            Poll::Interrupt => Self::Interrupt,
            Poll::Metronome(config) => {
                let metronome = Arc::new(Metronome::new(config, shared)?);
                Self::Metronome(shared.metronome.get_or_init(|| metronome).clone())
            }
        })
    }

    /// Runs on the worker's thread, until `carry_on` says no.
    pub fn drive<H: Handler>(&self, worker: &mut Worker<H>, shared: &Shared) {
        match *self {
            Self::Busy { crowded } => spin(worker, crowded),
            Self::Metronome(ref metronome) => shared.fail_on(metronome.drive(worker, shared)),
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
fn spin<H: Handler>(worker: &mut Worker<H>, crowded: bool) {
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
        if crowded || empty_rounds == 0 {
            std::thread::yield_now();
        }
    }
}

/// Whether threads must share cores, so that spinning keeps another from its work.
fn is_crowded(shared: &Shared) -> bool {
    let mut cores: Vec<_> = shared.seats.iter().filter_map(|seat| seat.core).collect();
    let pinned = cores.len();
    cores.sort_unstable();
    cores.dedup();
    if cores.len() < pinned {
        return true;
    }
    cores.extend(placement::allowed_cores());
    cores.sort_unstable();
    cores.dedup();
    shared.seats.len() + usize::from(shared.simulations().next().is_some()) > cores.len()
}
