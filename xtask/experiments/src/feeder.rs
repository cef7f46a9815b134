//! Timing workers on a software NIC, with the NIC's own work left out.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, PortConfig, Runner, RunnerBuilder};

use crate::median;

/// Keeps a ring filled, and times how long each filling takes to drain.
#[derive(Debug)]
pub struct Feeder {
    nics: Vec<SoftNic>,
    /// Frames in each filling: a power of two, and half the ring.
    fill: u64,
    fillings: usize,
    refilling: AtomicBool,
    /// When the current filling began, and the nanoseconds a packet of the earlier ones.
    times: Mutex<(Instant, Vec<f64>)>,
    /// The refilling worker makes it 1, and a waiting one 0.
    ball: AtomicU32,
    round_trips: Mutex<Vec<Duration>>,
}

impl Feeder {
    /// The first of `nics` is fed from its source, and frames may leave by any.
    pub fn new(nics: Vec<SoftNic>, ring_size: usize, fillings: usize) -> Arc<Self> {
        let (fill, times) = (ring_size as u64 / 2, Mutex::new((Instant::now(), Vec::new())));
        let (refilling, ball, round_trips) = Default::default();
        Arc::new(Self { nics, fill, fillings, refilling, times, ball, round_trips })
    }

    /// The NIC that is fed.
    pub fn nic(&self) -> &SoftNic {
        &self.nics[0]
    }

    /// Returns how many frames have left so far.
    fn transmit(&self) -> u64 {
        let sent = self.nics.iter().map(|nic| {
            nic.model().transmit_now();
            nic.model().stats().tx_packets
        });
        sent.sum()
    }

    /// The ring sizes to open the NICs with.
    pub fn config(&self) -> PortConfig {
        let mut config = PortConfig::default();
        (config.rx_ring_size, config.tx_ring_size) =
            (2 * self.fill as usize, 2 * self.fill as usize);
        config
    }

    /// A runner on the NICs.
    pub fn settings(&self) -> RunnerBuilder {
        let settings = Runner::builder().port_config(self.config());
        self.nics.iter().cloned().fold(settings, RunnerBuilder::manual_nic)
    }

    /// Fills the ring for the first time, once the ports are open.
    pub fn start(&self) {
        // The link takes a moment to come up.
        self.nics.iter().for_each(|nic| nic.device().delay(Duration::from_secs(1)));
        self.nic().model().pause_source(false);
        self.refill();
    }

    fn refill(&self) {
        // A worker that the host has stopped inside its claim keeps slots back for a while.
        let (mut missing, start) = (self.fill as usize, Instant::now());
        while missing > 0 {
            if start.elapsed() > Duration::from_secs(10) {
                self.refilling.store(false, Ordering::Release);
                panic!("the ring has no room for {missing} frames");
            }
            self.transmit();
            missing -= self.nic().model().receive_now(missing);
        }
    }

    /// Call it after each batch. Returns false after the last.
    #[inline]
    pub fn after(&self, batch: &Batch) -> bool {
        batch.claim().is_none_or(|claim| claim.end() & (self.fill - 1) != 0) || self.next_filling()
    }

    #[inline(never)]
    fn next_filling(&self) -> bool {
        let (began, times) = &mut *self.times.lock().unwrap();
        times.push(began.elapsed().as_nanos() as f64 / self.fill as f64);
        if times.len() >= self.fillings {
            return false;
        }
        self.refilling.store(true, Ordering::SeqCst);
        self.refill();
        self.time_round_trip();
        *began = Instant::now();
        self.refilling.store(false, Ordering::Release);
        true
    }

    fn time_round_trip(&self) {
        const TRIPS: u32 = 50;
        const PATIENCE: u32 = 10_000;
        let start = Instant::now();
        for _ in 0..TRIPS {
            self.ball.store(1, Ordering::Relaxed);
            // A lone worker gets no answer.
            if !(0..PATIENCE).any(|_| self.ball.load(Ordering::Relaxed) == 0) {
                return;
            }
        }
        self.round_trips.lock().unwrap().push(start.elapsed() / TRIPS);
    }

    /// The median time that a cache line took between the workers and back, if there were several.
    pub fn round_trip(&self) -> Option<Duration> {
        let trips = &mut *self.round_trips.lock().unwrap();
        trips.sort_unstable();
        trips.get(trips.len() / 2).copied()
    }

    /// Keeps a second worker from working while the clock is stopped.
    #[inline]
    pub fn wait_for_refill(&self) {
        while self.refilling.load(Ordering::Acquire) {
            if self.ball.load(Ordering::Relaxed) == 1 {
                self.ball.store(0, Ordering::Relaxed);
            }
            std::hint::spin_loop();
        }
    }

    /// The median over the fillings.
    ///
    /// # Errors
    ///
    /// If a frame has not left, or a NIC has found fault with its driver.
    pub fn nanoseconds_per_packet(&self) -> Result<f64> {
        let sent = self.transmit();
        ensure!(sent == self.fill * self.fillings as u64, "only {sent} frames were forwarded");
        self.nics.iter().try_for_each(SoftNic::check)?;
        Ok(median(self.times.lock().unwrap().1.iter().copied()))
    }
}
