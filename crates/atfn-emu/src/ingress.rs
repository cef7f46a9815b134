//! The frames on their way to the chip: injected ones, and a source that waits or keeps a rate.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use crate::frame::MIN_FRAME;
use crate::wire::{Next, Source};

const NANOS: u128 = 1_000_000_000;

/// How far a NIC's source has come.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum SourceStatus {
    /// The NIC has no source.
    Absent,
    /// The source never ends by itself.
    Endless,
    /// The source has more to give.
    Playing {
        /// The share that it has given, from 0 to 1, if that is known.
        progress: Option<f64>,
    },
    /// The source has ended, and its last frame has been delivered or dropped.
    Drained,
}

/// Padded frames in order of arrival. Their buffers are reused.
#[derive(Debug, Default)]
pub(crate) struct FrameQueue {
    frames: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl FrameQueue {
    pub fn push(&mut self, frame: &[u8]) {
        let mut buffer = self.spare.pop().unwrap_or_default();
        frame.clone_into(&mut buffer);
        buffer.resize(frame.len().max(MIN_FRAME), 0);
        self.frames.push_back(buffer);
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Offers up to `limit` frames until one is not taken, and returns how many were.
    #[inline]
    pub fn offer(&mut self, limit: usize, mut take: impl FnMut(&[u8]) -> bool) -> usize {
        let mut taken = 0;
        while taken < limit && self.frames.front().is_some_and(|frame| take(frame)) {
            self.spare.extend(self.frames.pop_front());
            taken += 1;
        }
        taken
    }
}

/// What a frame does if it finds no free descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Wait,
    Drop,
}

/// The schedule of a source that keeps a rate.
struct Pace {
    per_second: u64,
    /// When the current unbroken run of frames began.
    start: Option<Duration>,
    sent: u64,
}

impl Pace {
    fn due(&mut self, now: Duration) -> usize {
        let elapsed = now - *self.start.get_or_insert(now);
        let total = elapsed.as_nanos().saturating_mul(self.per_second.into()) / NANOS;
        usize::try_from(total.saturating_sub(self.sent.into())).unwrap_or(usize::MAX)
    }

    fn next(&self) -> Option<Duration> {
        let nanos = (u128::from(self.sent + 1) * NANOS).div_ceil(self.per_second.into());
        self.start?.checked_add(Duration::from_nanos(nanos.try_into().ok()?))
    }
}

pub(crate) struct Ingress {
    /// Injected frames, and the source's if it had to wait.
    pub waiting: FrameQueue,
    pub paused: bool,
    pub error: Option<io::Error>,
    /// Absent while a thread has it on loan, and once it has failed.
    pub source: Option<Box<dyn Source>>,
    /// What the source said when it was last asked.
    pub status: SourceStatus,
    /// How many packets the source had passed over by then.
    pub skipped: u64,
    pace: Option<Pace>,
}

/// The source, on loan to a thread that has let go of the lock.
pub(crate) struct Draw {
    source: Option<Box<dyn Source>>,
    limit: usize,
    when_full: WhenFull,
    pub taken: usize,
    has_run_dry: bool,
    status: SourceStatus,
    skipped: u64,
}

impl Draw {
    /// Offers the source's frames to `take`, until that keeps one waiting. A source that fails or
    /// panics is dropped here, as that too runs its owner's code.
    #[inline]
    pub fn run(&mut self, take: impl FnMut(&[u8], WhenFull) -> bool) -> io::Result<()> {
        let Some(mut source) = self.source.take() else { return Ok(()) };
        let outcome = self.draw(&mut *source, take);
        self.skipped = source.skipped();
        outcome.map(|()| self.source = Some(source))
    }

    #[inline]
    fn draw(
        &mut self,
        source: &mut dyn Source,
        mut take: impl FnMut(&[u8], WhenFull) -> bool,
    ) -> io::Result<()> {
        let mut has_ended = false;
        let mut padded;
        while self.taken < self.limit {
            let frame = match source.next_frame()? {
                Next::Frame(frame) if frame.len() >= MIN_FRAME => frame,
                Next::Frame(frame) => {
                    padded = [0; MIN_FRAME];
                    padded[..frame.len()].copy_from_slice(frame);
                    &padded
                }
                other => {
                    (self.has_run_dry, has_ended) = (true, other == Next::Ended);
                    break;
                }
            };
            if !take(frame, self.when_full) {
                break;
            }
            self.taken += 1;
        }
        if !has_ended {
            self.status = status_of(source);
        }
        Ok(())
    }
}

fn status_of(source: &dyn Source) -> SourceStatus {
    if source.is_endless() {
        SourceStatus::Endless
    } else {
        SourceStatus::Playing { progress: source.progress() }
    }
}

impl Ingress {
    pub fn new(source: Option<Box<dyn Source>>, rate: Option<u64>) -> Self {
        Self {
            waiting: FrameQueue::default(),
            paused: false,
            error: None,
            status: source.as_deref().map_or(SourceStatus::Absent, status_of),
            source,
            skipped: 0,
            pace: rate.map(|per_second| Pace { per_second, start: None, sent: 0 }),
        }
    }

    pub fn has_more(&self) -> bool {
        !matches!(self.status, SourceStatus::Absent | SourceStatus::Drained)
    }

    /// Lends the source for up to `limit` frames, if any are due. It keeps its rate if there is a
    /// time.
    #[inline]
    pub fn lend(&mut self, limit: usize, now: Option<Duration>) -> Option<Draw> {
        if self.source.is_none() || !self.has_more() || !self.waiting.is_empty() {
            return None;
        }
        let (limit, when_full) = match self.pace.as_mut().zip(now) {
            Some((pace, now)) => (pace.due(now).min(limit), WhenFull::Drop),
            None => (limit, WhenFull::Wait),
        };
        let (source, status) = (self.source.take_if(|_| limit > 0)?, SourceStatus::Drained);
        Some(Draw {
            source: Some(source),
            limit,
            when_full,
            taken: 0,
            has_run_dry: false,
            status,
            skipped: self.skipped,
        })
    }

    pub fn take_back(&mut self, draw: Draw, outcome: io::Result<()>) {
        (self.source, self.status, self.skipped) = (draw.source, draw.status, draw.skipped);
        if draw.has_run_dry || outcome.is_err() {
            self.error = outcome.err();
            self.rest();
        } else if let (Some(pace), WhenFull::Drop) = (&mut self.pace, draw.when_full) {
            // The schedule may have been ended meanwhile.
            pace.sent += pace.start.map_or(0, |_| draw.taken as u64);
        }
    }

    /// Notes that no frames flow, so that the source does not make up for the time later.
    pub fn rest(&mut self) {
        if let Some(pace) = &mut self.pace {
            (pace.start, pace.sent) = (None, 0);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.pace.as_ref()?.next()
    }

    /// Whether a frame that the source had now would be taken at once.
    pub fn wants_frames(&self) -> bool {
        self.has_more() && self.waiting.is_empty() && self.next_deadline().is_none()
    }
}
