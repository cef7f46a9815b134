//! Traffic at a rate that can change, and its latency from wire to wire.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ixy_nf::emu::wire::{Next, Sink, Source};

const HEADER: [u8; 14] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xB5];
const STAMP: std::ops::Range<usize> = 14..22;
/// One frame in this many carries the time. A prime does not fall in step with batches.
const STAMP_EVERY: u64 = 31;

/// Evenly spaced frames of 60 bytes, at each of `rates` in turn for `step`.
pub struct Traffic {
    epoch: Instant,
    /// The time of the last look at the clock, and of the next frame, in seconds since `epoch`.
    now: f64,
    due: f64,
    start: Option<f64>,
    rates: Vec<f64>,
    step: f64,
    sent: u64,
    frame: [u8; 60],
}

/// Collects the latencies of stamped frames, in microseconds.
#[derive(Clone)]
pub struct Latencies {
    epoch: Instant,
    samples: Arc<Mutex<Vec<f64>>>,
}

pub fn new(rates: &[f64], step: Duration) -> (Traffic, Latencies) {
    let (epoch, mut frame) = (Instant::now(), [0; 60]);
    frame[..HEADER.len()].copy_from_slice(&HEADER);
    let (rates, step) = (rates.to_vec(), step.as_secs_f64());
    let traffic = Traffic { epoch, now: 0.0, due: 0.0, start: None, rates, step, sent: 0, frame };
    (traffic, Latencies { epoch, samples: Arc::default() })
}

impl Source for Traffic {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        let is_stamped = self.sent.is_multiple_of(STAMP_EVERY);
        if is_stamped || self.due > self.now {
            self.now = self.epoch.elapsed().as_secs_f64();
        }
        let start = *self.start.get_or_insert(self.now);
        self.due = self.due.max(start);
        let Some(rate) = self.rates.get(((self.due - start) / self.step) as usize) else {
            return Ok(Next::Ended);
        };
        if self.due > self.now {
            return Ok(Next::Pending);
        }
        self.due += 1.0 / rate;
        self.sent += 1;
        self.frame[STAMP].copy_from_slice(&if is_stamped { self.now } else { 0.0 }.to_le_bytes());
        Ok(Next::Frame(&self.frame))
    }

    fn is_endless(&self) -> bool {
        false
    }
}

impl Sink for Latencies {
    fn send(&mut self, frame: &[u8], _now: Duration) -> io::Result<()> {
        let stamp = f64::from_le_bytes(frame[STAMP].try_into().map_err(io::Error::other)?);
        if stamp > 0.0 {
            let latency = (self.epoch.elapsed().as_secs_f64() - stamp) * 1e6;
            self.samples.lock().expect("nobody panics with it").push(latency);
        }
        Ok(())
    }
}

impl Latencies {
    pub fn take(&self) -> Vec<f64> {
        std::mem::take(&mut self.samples.lock().expect("nobody panics with it"))
    }
}
