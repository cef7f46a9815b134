//! The handler. Each worker counts in a table of its own, and hands it over several times a second.

use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use ixy_nf::emu::wire::CaptureWriter;
use ixy_nf::{Batch, Context, FrameRef, Handler, HandlerResult};

use super::flows::Census;

const HAND_OVER_INTERVAL: Duration = Duration::from_millis(100);
/// A table with this many flows is handed over at once, which bounds it.
const HAND_OVER_FLOWS: usize = 1 << 14;

#[derive(Clone)]
pub struct Watcher {
    census: Census,
    collector: SyncSender<Census>,
    capture: Option<Arc<Mutex<CaptureWriter>>>,
    forward: bool,
    /// One moment, also as the time since the Unix epoch.
    origin: (Instant, Duration),
}

impl Watcher {
    pub fn new(
        collector: SyncSender<Census>,
        capture: Option<Arc<Mutex<CaptureWriter>>>,
        forward: bool,
    ) -> Self {
        let origin = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { census: Census::new(2 * HAND_OVER_FLOWS), collector, capture, forward, origin }
    }

    fn hand_over(&mut self) -> HandlerResult {
        let census = std::mem::replace(&mut self.census, Census::new(2 * HAND_OVER_FLOWS));
        Ok(self.collector.send(census).map_err(|_| "the collector of flows has ended")?)
    }
}

impl Handler for Watcher {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let (start, date) = self.origin;
        let time = |frame: &FrameRef| {
            let arrival = frame.arrival().unwrap_or_else(Instant::now);
            arrival
                .checked_duration_since(start)
                .map_or_else(|| date - (start - arrival), |after| date + after)
        };
        batch.iter().for_each(|frame| self.census.count(&frame, frame.len(), time(&frame)));
        self.census.settle();
        if let Some(capture) = &self.capture {
            let mut capture = capture.lock().unwrap_or_else(PoisonError::into_inner);
            batch.iter().try_for_each(|frame| capture.write(&frame, time(&frame)))?;
        }
        if self.forward {
            cx.send(cx.paired_port(), batch);
        } else {
            cx.consume(batch);
        }
        if self.census.flow_count() >= HAND_OVER_FLOWS {
            self.hand_over()?;
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(HAND_OVER_INTERVAL)
    }

    fn tick(&mut self, _: &mut Context) -> HandlerResult {
        self.hand_over()
    }

    fn finish(&mut self, _: &mut Context) -> HandlerResult {
        self.hand_over()
    }
}
