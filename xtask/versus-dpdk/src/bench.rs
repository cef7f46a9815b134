//! The work that every driver does, and its timing.
//!
//! The software NIC queues frames, the driver's loop alone is timed, and the NIC then sends the
//! frames to a sink that checks every byte.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ixy_experiments::pin_to_core;
use ixy_nf::emu::wire::{Generator, Next, Sink, Source};
use ixy_nf::emu::{Chip, Nic, NicBuilder};

use crate::stopwatch::Stopwatch;

/// The byte that every driver increments: the last of the source address.
pub const TOUCHED: usize = 11;

#[derive(Clone, Copy)]
pub struct Case {
    pub chip: Chip,
    /// 1 is a trickle: one frame waits where 32 are asked for.
    pub burst: usize,
    pub frame_bytes: usize,
    pub ring_size: usize,
    /// The core that does the NIC's work, if not the driver's own.
    pub nic_core: Option<usize>,
}

impl Case {
    pub fn new(chip: Chip, burst: usize) -> Self {
        Self { chip, burst, frame_bytes: 60, ring_size: 512, nic_core: None }
    }

    pub fn asked(&self) -> usize {
        if self.burst == 1 { 32 } else { self.burst }
    }

    pub fn frames_per_round(&self) -> usize {
        if self.burst == 1 { 1 } else { 128 }
    }

    pub fn nic(&self) -> Result<NicBuilder> {
        let frames = || Generator::new(self.frame_bytes);
        Ok(Nic::builder(self.chip).source(Box::new(frames()?)).sink(Box::new(Verifier(frames()?))))
    }
}

/// Expects what its own generator makes, touched once.
struct Verifier(Generator);

impl Sink for Verifier {
    fn send(&mut self, frame: &[u8], _now: Duration) -> io::Result<()> {
        match self.0.next_frame()? {
            Next::Frame(sent)
                if frame[..TOUCHED] == sent[..TOUCHED]
                    && frame[TOUCHED] == sent[TOUCHED].wrapping_add(1)
                    && frame[TOUCHED + 1..] == sent[TOUCHED + 1..] =>
            {
                Ok(())
            }
            _ => {
                Err(io::Error::other("a frame was lost, reordered or not changed as it should be"))
            }
        }
    }
}

pub trait Driver {
    fn nic(&self) -> &Nic;

    /// Receives, touches and sends `frames`. Returns how many it got through.
    fn forward(&mut self, frames: usize) -> Result<usize>;

    /// Lets the link come up.
    fn settle(&self) {
        (0..10).for_each(|_| self.nic().skip(Duration::from_millis(100)));
    }
}

/// Nanoseconds for each frame over `rounds`, less the cost of reading the clock.
pub fn time(driver: &mut dyn Driver, case: &Case, rounds: usize) -> Result<f64> {
    let (nic, frames) = (driver.nic().clone(), case.frames_per_round());
    let before = nic.stats().tx_packets;
    let exchange = || {
        nic.transmit_now();
        nic.receive_now(frames);
    };
    // Odd while it is the other core's turn; `usize::MAX` ends it.
    let turn = AtomicUsize::new(0);
    let elapsed = std::thread::scope(|scope| {
        if let Some(core) = case.nic_core {
            let (turn, exchange) = (&turn, &exchange);
            scope.spawn(move || {
                let _ = pin_to_core(core);
                while let round @ ..usize::MAX = wait_for(turn, 1) {
                    exchange();
                    turn.store(round + 1, Release);
                }
            });
        }
        let elapsed = time_rounds(driver, frames, rounds, || {
            if case.nic_core.is_none() {
                return exchange();
            }
            turn.fetch_add(1, Release);
            wait_for(&turn, 0);
        });
        turn.store(usize::MAX, Release);
        elapsed
    })?;
    nic.transmit_now();
    if let Some(error) = nic.take_wire_error() {
        bail!(error);
    }
    ensure!(nic.violations().is_empty(), "the model objects: {:?}", nic.violations());
    let sent = nic.stats().tx_packets - before;
    ensure!(sent == (rounds * frames) as u64, "{sent} of {} frames left", rounds * frames);
    Ok(elapsed / sent as f64)
}

fn time_rounds(
    driver: &mut dyn Driver,
    frames: usize,
    rounds: usize,
    mut exchange: impl FnMut(),
) -> Result<f64> {
    let mut stopwatch = Stopwatch::new();
    for _ in 0..rounds {
        exchange();
        stopwatch.start();
        let forwarded = driver.forward(frames);
        stopwatch.stop();
        ensure!(forwarded? == frames, "the driver stalled: {:?}", driver.nic().violations());
    }
    Ok(stopwatch.nanoseconds())
}

fn wait_for(turn: &AtomicUsize, parity: usize) -> usize {
    loop {
        match turn.load(Acquire) {
            round if round % 2 == parity => return round,
            _ => std::hint::spin_loop(),
        }
    }
}
