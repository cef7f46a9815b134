//! The measurements of one trial.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::reordering::{Arrival, Reordering, ReorderingMeter};
use super::traffic::Stamp;

/// Counts the stamps that come back.
pub struct Meter {
    order: ReorderingMeter,
    /// The highest number seen in each flow.
    newest: Vec<u64>,
    reordered_in_flow: u64,
    latency: Histogram<u64>,
}

impl Meter {
    pub fn new(flows: u32) -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        Self {
            order: ReorderingMeter::default(),
            newest: vec![0; flows as usize],
            reordered_in_flow: 0,
            latency: Histogram::new_with_max(HOUR, 3).expect("the bounds are valid"),
        }
    }

    /// Returns whether this is the frame's first copy.
    pub fn record(&mut self, stamp: Stamp, now: Duration) -> bool {
        if let Arrival::Duplicate | Arrival::Forgotten = self.order.record(stamp.number, now) {
            return false;
        }
        let flow = stamp.number as usize % self.newest.len();
        self.reordered_in_flow += u64::from(stamp.number < self.newest[flow]);
        self.newest[flow] = self.newest[flow].max(stamp.number);
        self.latency.saturating_record(now.saturating_sub(stamp.sent).as_nanos() as u64);
        true
    }

    /// `None` if nothing has come back.
    pub fn quality(&self) -> Option<Quality> {
        let at = |quantile| self.latency.value_at_quantile(quantile) as f64 / 1e3;
        let reordering = self.order.totals();
        (reordering.received > 0).then(|| Quality {
            latency_us: Latency {
                min: self.latency.min() as f64 / 1e3,
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            },
            reordering,
            reordered_in_flow: self.reordered_in_flow,
        })
    }
}

#[derive(Debug, serde::Serialize)]
pub struct Latency {
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// What only stamped frames can tell.
#[derive(Debug, serde::Serialize)]
pub struct Quality {
    pub latency_us: Latency,
    /// Over all flows as one stream.
    pub reordering: Reordering,
    /// Frames that one of their own flow overtook.
    pub reordered_in_flow: u64,
}

/// The result of a trial.
#[derive(Debug, serde::Serialize)]
pub struct Trial {
    /// The rate asked for; none for a capture at its own timing.
    pub rate: Option<f64>,
    /// The time spent sending.
    pub seconds: f64,
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
    /// Whether the generator held the rate.
    pub kept_up: bool,
    /// The run was stopped early, so frames on their way count as lost.
    pub interrupted: bool,
    #[serde(flatten)]
    pub quality: Option<Quality>,
}

impl Trial {
    pub fn passed(&self) -> bool {
        self.sent > 0 && self.lost == 0 && self.kept_up && !self.interrupted
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, seconds, lost, .. } = self;
        match self.rate {
            Some(rate) => write!(f, "at {rate:.0} pps: ")?,
            None => write!(f, "at the capture's timing: ")?,
        }
        let percent = *lost as f64 * 100.0 / (*sent).max(1) as f64;
        write!(f, "sent {sent} in {seconds:.3} s, lost {lost} ({percent:.4}%)")?;
        if self.interrupted {
            write!(f, "; interrupted")?;
        } else if !self.kept_up {
            write!(f, "; the generator fell behind")?;
        }
        let Some(Quality { latency_us, reordering, reordered_in_flow }) = &self.quality else {
            return Ok(());
        };
        let Latency { min, p50, p90, p99, p999, max } = latency_us;
        write!(f, "\n  latency in us: min {min:.1}, median {p50:.1}, 90% {p90:.1}, ")?;
        write!(f, "99% {p99:.1}, 99.9% {p999:.1}, max {max:.1}")?;
        let Reordering { reordered, max_extent, duplicates, .. } = reordering;
        write!(f, "\n  reordered {reordered} ({:.4}%), ", reordering.ratio() * 100.0)?;
        write!(f, "{reordered_in_flow} in their flow, ")?;
        write!(f, "largest extent {max_extent}; duplicates {duplicates}")
    }
}
