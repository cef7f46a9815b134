//! The frames on their way to the chip: injected ones, and a source that waits or keeps a rate.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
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
        usize::try_from(total - u128::from(self.sent)).unwrap_or(usize::MAX)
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
    source: Option<Box<dyn Source>>,
    ended: bool,
    pace: Option<Pace>,
}

impl Ingress {
    pub fn new(source: Option<Box<dyn Source>>, rate: Option<u64>) -> Self {
        Self {
            waiting: FrameQueue::default(),
            paused: false,
            error: None,
            source,
            ended: false,
            pace: rate.map(|per_second| Pace { per_second, start: None, sent: 0 }),
        }
    }

    /// Offers up to `limit` frames to `take`, and returns how many it took. The source keeps its
    /// rate if there is a time.
    #[inline]
    pub fn offer(
        &mut self,
        limit: usize,
        now: Option<Duration>,
        mut take: impl FnMut(&[u8], WhenFull) -> bool,
    ) -> usize {
        let queued = self.waiting.offer(limit, |frame| take(frame, WhenFull::Wait));
        let source = self.source.as_mut().filter(|_| !self.ended && self.waiting.is_empty());
        let Some(source) = source else { return queued };
        let (limit, when_full) = match self.pace.as_mut().zip(now) {
            Some((pace, now)) => (pace.due(now).min(limit - queued), WhenFull::Drop),
            None => (limit - queued, WhenFull::Wait),
        };
        let mut taken = 0;
        let mut padded;
        while taken < limit {
            let frame = match source.next_frame() {
                Ok(Next::Frame(frame)) if frame.len() >= MIN_FRAME => frame,
                Ok(Next::Frame(frame)) => {
                    padded = [0; MIN_FRAME];
                    padded[..frame.len()].copy_from_slice(frame);
                    &padded
                }
                other => {
                    self.ended = !matches!(other, Ok(Next::Pending));
                    self.error = other.err();
                    self.rest();
                    return queued + taken;
                }
            };
            if !take(frame, when_full) {
                self.waiting.push(frame);
                break;
            }
            taken += 1;
        }
        if let (Some(pace), WhenFull::Drop) = (&mut self.pace, when_full) {
            pace.sent += taken as u64;
        }
        queued + taken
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
        self.source.is_some()
            && !self.ended
            && self.waiting.is_empty()
            && self.next_deadline().is_none()
    }

    /// A descriptor that is readable when the source has a frame.
    pub fn descriptor(&self) -> io::Result<Option<OwnedFd>> {
        let descriptor = self.source.as_ref().and_then(|source| source.poll_fd());
        descriptor.map(|descriptor| descriptor.try_clone_to_owned()).transpose()
    }

    pub fn status(&self) -> SourceStatus {
        match &self.source {
            None => SourceStatus::Absent,
            Some(_) if self.ended => SourceStatus::Drained,
            Some(source) if source.is_endless() => SourceStatus::Endless,
            Some(source) => SourceStatus::Playing { progress: source.progress() },
        }
    }
}
