//! All the receive rings of an AF_PACKET port, their drops, and the cure for one that has stuck.
//!
//! Some kernels, such as 6.1.170, never free the TPACKET_V2 slot that they chose for a frame whose
//! offloads they cannot describe. One UDP_SEGMENT datagram is enough, and every later frame is then
//! dropped although the ring is empty. TPACKET_V3 is not affected, so V3 rings take over.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use libc::sock_filter;
use nix::time::ClockId;

use super::mapped::{MappedRing, Unit};
use super::steering::{self, Steering};
use crate::drivers::linux::attachment::Attachment;
use crate::drivers::linux::cause;
use crate::drivers::linux::filter::IGNORE;
use crate::drivers::linux::sys::{clock_origin, lock};
use crate::{PortConfig, Result};

const REPLACEMENT: Unit = Unit::Block { size: 128 << 10, timeout_ms: 1 };
/// A smaller change in the distance between the clocks, in nanoseconds, is an error of measurement.
const CLOCK_STEP: u64 = 10_000;

pub(super) struct Rings {
    pub state: Arc<Attachment>,
    pub steering: Option<Steering>,
    /// One for each queue, or one for each rung of an adaptive port's only queue.
    originals: Vec<Arc<MappedRing>>,
    /// One for each queue.
    replacements: OnceLock<Vec<Arc<MappedRing>>>,
    ring_size: usize,
    filter: Vec<sock_filter>,
    /// The time of day, by which the kernel stamps frames, when arrival times were zero.
    clock_origin: AtomicU64,
    /// Only the control plane takes this.
    watch: Mutex<Watch>,
}

struct Watch {
    is_receiving: bool,
    /// For each original ring.
    intakes: Vec<Intake>,
}

/// What the kernel's statistics have shown of a ring.
#[derive(Clone, Copy, Default)]
struct Intake {
    accepted: u64,
    /// Some frames had yet to be given back at the last reading.
    was_in_use: bool,
    is_stuck: bool,
}

impl Intake {
    /// Takes in a reading, and returns the cause of its drops.
    fn note(&mut self, (accepted, dropped): (u64, u64), released: Option<u64>) -> &'static str {
        let had_room = released.is_some() && !self.was_in_use && accepted == 0;
        self.is_stuck |= had_room && dropped > 0;
        self.accepted += accepted;
        self.was_in_use = released != Some(self.accepted);
        if had_room { cause::RX_OFFLOAD } else { cause::RX_RING_FULL }
    }
}

impl Rings {
    /// There are more `units` than queues for an adaptive port.
    pub fn open(
        state: &Arc<Attachment>,
        units: &[Unit],
        config: &PortConfig,
        filter: Vec<sock_filter>,
    ) -> Result<Self> {
        let (interface, ring_size) = (&state.interface, config.rx_ring_size);
        let open = |&unit| MappedRing::open(interface, unit, ring_size).map(Arc::new);
        let originals = units.iter().map(open).collect::<Result<Vec<_>>>()?;
        let steering = if units.len() > config.rx_queues {
            Some(Steering::new(interface, &originals)?)
        } else {
            steering::spread_flows(interface, &originals).map(|()| None)?
        };
        let intakes = vec![Intake::default(); units.len()];
        Ok(Self {
            state: state.clone(),
            steering,
            originals,
            replacements: OnceLock::new(),
            ring_size,
            filter,
            clock_origin: clock_origin(ClockId::CLOCK_REALTIME).into(),
            watch: Mutex::new(Watch { is_receiving: false, intakes }),
        })
    }

    /// The rings that a queue has had from the start.
    pub fn originals_of(&self, queue: usize) -> &[Arc<MappedRing>] {
        if self.steering.is_some() { &self.originals } else { &self.originals[queue..=queue] }
    }

    #[inline]
    pub fn replacement_of(&self, queue: usize) -> Option<&Arc<MappedRing>> {
        Some(&self.replacements.get()?[queue])
    }

    pub fn are_replaced(&self) -> bool {
        self.replacements.get().is_some()
    }

    /// The arrival time for one of the kernel's stamps. A step of the clock cannot put it after `now`.
    #[inline]
    pub fn arrival_time(&self, stamp: u64, now: u64) -> u64 {
        stamp.saturating_sub(self.clock_origin.load(Relaxed)).min(now)
    }

    pub fn set_receiving(&self, on: bool) -> Result<()> {
        lock(&self.watch).is_receiving = on;
        self.set_filter(self.replacements.get().unwrap_or(&self.originals), on)
    }

    fn set_filter(&self, rings: &[Arc<MappedRing>], on: bool) -> Result<()> {
        let filter = if on { &self.filter[..] } else { &[IGNORE] };
        rings.iter().try_for_each(|ring| {
            let result = ring.socket.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, filter);
            result.map_err(|errno| self.state.interface.error("set the filter", errno))
        })
    }

    /// Counts the kernel's drops, and says whether a ring that is in use has stuck.
    pub fn count(&self) -> bool {
        let mut watch = lock(&self.watch);
        for (ring, intake) in self.originals.iter().zip(&mut watch.intakes) {
            let statistics = ring.take_statistics();
            self.state.drop_rx(intake.note(statistics, ring.frames_released()), statistics.1);
        }
        for ring in self.replacements.get().into_iter().flatten() {
            self.state.drop_rx(cause::RX_RING_FULL, ring.take_statistics().1);
        }
        watch.is_receiving && !self.are_replaced() && watch.intakes.iter().any(|it| it.is_stuck)
    }

    pub fn attend(&self) -> Result<()> {
        let all = self.originals.iter().chain(self.replacements.get().into_iter().flatten());
        all.for_each(|ring| ring.socket.clear_error());
        let origin = clock_origin(ClockId::CLOCK_REALTIME);
        if origin.abs_diff(self.clock_origin.load(Relaxed)) > CLOCK_STEP {
            self.clock_origin.store(origin, Relaxed);
        }
        if let Some(steering) = self.steering.as_ref().filter(|_| !self.are_replaced()) {
            steering.update();
        }
        if self.count() { self.replace() } else { Ok(()) }
    }

    fn replace(&self) -> Result<()> {
        let interface = &self.state.interface;
        tracing::warn!(
            "{}: the kernel is dropping frames although the ring is empty, as some versions do for \
             good after one UDP_SEGMENT datagram; changing to TPACKET_V3, which holds frames for \
             up to 1 ms. To avoid that, update the kernel",
            interface.label
        );
        let open = |_| MappedRing::open(interface, REPLACEMENT, self.ring_size).map(Arc::new);
        let rings = self.state.bells.iter().map(open).collect::<Result<Vec<_>>>()?;
        steering::spread_flows(interface, &rings)?;
        self.set_filter(&self.originals, false)?;
        self.set_filter(self.replacements.get_or_init(|| rings), true)?;
        // Sleeping workers have to add the new sockets to what they wait for.
        self.state.bells.iter().for_each(|bell| bell.ring());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_drops_into_an_empty_ring_mean_that_it_has_stuck() {
        let mut intake = Intake::default();
        // It overflows, stays full for a while, and is then emptied.
        for (statistics, released) in [((64, 9), 0), ((0, 5), 0), ((0, 5), 64), ((0, 0), 64)] {
            intake.note(statistics, Some(released));
            assert!(!intake.is_stuck);
        }
        assert_eq!(intake.note((0, 1), Some(64)), cause::RX_OFFLOAD);
        assert!(intake.is_stuck);

        let mut blocks = Intake::default();
        assert_eq!((blocks.note((0, 1), None), blocks.is_stuck), (cause::RX_RING_FULL, false));
    }
}
