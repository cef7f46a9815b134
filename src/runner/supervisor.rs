//! The thread that watches over a run: its end, its links, its failed ports and its hung workers.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::shared::{Phase, Seat, Shared};
use super::steer::Balancer;
use crate::port::{Simulation, Supply};
use crate::{Error, ErrorKind, PortControl};

/// How often the supervisor looks at the software NICs, if there are any.
const SUPPLY_INTERVAL: Duration = Duration::from_millis(10);
/// How often it looks at the links and the workers, and tries to reset a failed port.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// A worker hangs if it shows no sign of life for so many rounds. Rounds are counted and the clock
/// is not read, because time in which the whole process stood still is not a worker's fault.
const ROUNDS_TO_HANG: u32 = 10;

/// Returns when the run should end.
pub(super) fn supervise(shared: &Shared, duration: Option<Duration>) {
    thread::scope(|scope| {
        // A reset can take seconds, so it has a thread of its own.
        if shared.outlives_ports {
            let reviver = thread::Builder::new().name("ixy-revive".into());
            if let Err(error) = reviver.spawn_scoped(scope, || revive_ports(shared)) {
                shared.fail(Error::os("runner", "start a thread", error));
            }
        }
        if let Some(board) = &shared.board {
            let mut balancer = Balancer::new(board.clone());
            let balance = move || while !shared.wait_for(Phase::Stopping, balancer.step(shared)) {};
            let thread = thread::Builder::new().name("ixy-balance".into());
            if let Err(error) = thread.spawn_scoped(scope, balance) {
                shared.fail(Error::os("runner", "start a thread", error));
            }
        }
        watch(shared, duration.unwrap_or(Duration::MAX));
        shared.stop();
    });
}

fn watch(shared: &Shared, end: Duration) {
    let interval = shared.simulations().next().map_or(ROUND_INTERVAL, |_| SUPPLY_INTERVAL);
    let mut pulses = vec![Pulse::default(); shared.seats.len()];
    let mut round_due = Duration::ZERO;
    loop {
        let now = shared.clock.now();
        if now >= end || is_drained(shared) || shared.simulations().any(Simulation::has_failed) {
            return;
        }
        if now >= round_due {
            shared.ports.iter().for_each(|port| check_link(shared, port, round_due.is_zero()));
            round_due = now + ROUND_INTERVAL;
            for (index, (seat, pulse)) in shared.seats.iter().zip(&mut pulses).enumerate() {
                pulse.take(index, seat);
            }
        }
        if shared.wait_for(Phase::Stopping, interval.min(end - now)) {
            return;
        }
    }
}

/// Whether some source has ended and no port can expect more. A live port always can.
fn is_drained(shared: &Shared) -> bool {
    let supplies = shared.simulations.iter().map(|simulation| {
        simulation.as_ref().map_or(Supply::Endless, |simulation| simulation.supply())
    });
    let mut supplies = supplies.filter(|supply| *supply != Supply::Silent).peekable();
    supplies.peek().is_some() && supplies.all(|supply| supply == Supply::Drained)
}

/// Says how the link is at the start. The port itself logs each change.
fn check_link(shared: &Shared, port: &PortControl, is_first: bool) {
    match port.link() {
        Ok(link) if is_first && !link.up => tracing::warn!("{}: link {link}", port.name()),
        Ok(link) if is_first => tracing::debug!("{}: link {link}", port.name()),
        Ok(_) => {}
        Err(error) => shared.note_port_error(error),
    }
}

fn revive_ports(shared: &Shared) {
    let mut is_out = vec![false; shared.ports.len()];
    while !shared.wait_for(Phase::Stopping, ROUND_INTERVAL) {
        for (port, is_out) in shared.ports.iter().zip(&mut is_out) {
            let failure = port.link().err().filter(|error| error.kind() != ErrorKind::Stopped);
            let Some(failure) = failure else {
                *is_out = false;
                continue;
            };
            if !std::mem::replace(is_out, true) {
                tracing::warn!("{failure}; the run goes on without this port until it returns");
            }
            match port.reset() {
                Ok(()) => {
                    tracing::info!("{}: back in use", port.name());
                    *is_out = false;
                    // Sleeping workers do not watch the queues of a failed port.
                    shared.wake_workers();
                }
                Err(error) => tracing::debug!("{error}"),
            }
        }
    }
}

#[derive(Clone, Default)]
struct Pulse {
    last: u64,
    still_rounds: u32,
}

impl Pulse {
    fn take(&mut self, index: usize, seat: &Seat) {
        let now = seat.looks.load(Relaxed).wrapping_add(seat.books.batches.get());
        let is_still = std::mem::replace(&mut self.last, now) == now;
        self.still_rounds = if is_still { self.still_rounds.saturating_add(1) } else { 0 };
        let hangs = self.still_rounds >= ROUNDS_TO_HANG;
        match (seat.hangs.swap(hangs, Relaxed), hangs) {
            (false, true) => tracing::error!(
                "worker {index} hangs: its handler has not returned for {:?}",
                ROUND_INTERVAL * ROUNDS_TO_HANG
            ),
            (true, false) => tracing::info!("worker {index} is running again"),
            _ => {}
        }
    }
}
