//! Where transmitted frames go. They wait in an outbox, since the sink is called without the lock.

use std::time::Duration;
use std::{io, mem};

use crate::ingress::FrameQueue;
use crate::wire::Sink;
use crate::{DropCause, Stats};

/// After this much silence the sink is flushed, so that a capture file is up to date.
const FLUSH_AFTER: Duration = Duration::from_millis(20);

/// Frames that have left the chip, and that the sink has yet to take.
#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    frames: Vec<Departure>,
}

struct Departure {
    len: usize,
    time: Duration,
    /// The firmware's own frames have no queue, and are not counted.
    queue: Option<u16>,
}

#[derive(Default)]
pub(crate) struct Egress {
    /// Frames that the chip's loopback is to receive.
    pub looped: FrameQueue,
    pub collected: Option<Vec<Vec<u8>>>,
    pub error: Option<io::Error>,
    /// All frames that the chip has sent, whatever became of them.
    pub sent: u64,
    has_sink: bool,
    /// Absent while a thread has it on loan, and once it has failed.
    sink: Option<Box<dyn Sink>>,
    failed: bool,
    outbox: Outbox,
    spare: Outbox,
    /// When the last frame left, unless a flush has been asked for since.
    unflushed_since: Option<Duration>,
    flushes_asked: u64,
    flushes_done: u64,
}

/// The sink with its work, on loan to a thread that has let go of the lock.
pub(crate) struct Delivery {
    sink: Option<Box<dyn Sink>>,
    outbox: Outbox,
    /// The number of the flush that follows the frames.
    flush: Option<u64>,
    taken: usize,
    /// Frames that the sink had taken, and lost when it failed.
    unwritten: u64,
}

impl Delivery {
    /// Calls the sink. One that fails or panics is dropped here, as that too runs its owner's code.
    pub fn run(&mut self) -> io::Result<()> {
        let Some(mut sink) = self.sink.take() else { return Ok(()) };
        self.hand_over(&mut *sink).inspect_err(|_| self.unwritten = sink.unwritten())?;
        self.sink = Some(sink);
        Ok(())
    }

    fn hand_over(&mut self, sink: &mut dyn Sink) -> io::Result<()> {
        let mut bytes = &self.outbox.bytes[..];
        for departure in &self.outbox.frames {
            let frame;
            (frame, bytes) = bytes.split_at(departure.len);
            sink.send(frame, departure.time)?;
            self.taken += 1;
        }
        if self.flush.is_some() { sink.flush() } else { Ok(()) }
    }
}

impl Egress {
    pub fn new(sink: Option<Box<dyn Sink>>, collect: bool) -> Self {
        Self {
            has_sink: sink.is_some(),
            sink,
            collected: collect.then(Vec::new),
            ..Self::default()
        }
    }

    /// A frame for the sink is counted when that has taken it.
    #[inline]
    pub fn send_or_loop(
        &mut self,
        frame: &[u8],
        queue: u16,
        now: Duration,
        loopback: bool,
        stats: &mut Stats,
    ) {
        self.sent += 1;
        if loopback {
            self.looped.push(frame);
        } else if !self.send(frame, Some(queue), now) {
            return stats.count_drop(DropCause::SinkFailed);
        }
        if loopback || !self.has_sink {
            stats.count_sent(queue, frame.len());
        }
    }

    /// Returns false if the sink has failed.
    #[inline]
    pub fn send(&mut self, frame: &[u8], queue: Option<u16>, now: Duration) -> bool {
        if self.failed {
            return false;
        }
        if self.has_sink {
            self.outbox.bytes.extend_from_slice(frame);
            self.outbox.frames.push(Departure { len: frame.len(), time: now, queue });
            self.unflushed_since = Some(now);
        }
        if let Some(collected) = &mut self.collected {
            collected.push(frame.to_vec());
        }
        true
    }

    /// The bytes that wait for the sink.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.outbox.bytes.len()
    }

    /// Returns the number to give to [`has_flushed`](Self::has_flushed).
    pub fn ask_for_flush(&mut self) -> u64 {
        self.unflushed_since = None;
        self.flushes_asked += 1;
        self.flushes_asked
    }

    pub fn has_flushed(&self, number: u64) -> bool {
        !self.has_sink || self.failed || self.flushes_done >= number
    }

    #[inline]
    pub fn flush_if_silent(&mut self, now: Duration) {
        if self.unflushed_since.is_some_and(|since| now - since > FLUSH_AFTER) {
            self.ask_for_flush();
        }
    }

    /// Whether the sink is at home and has work.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.sink.is_some() && (self.backlog() > 0 || self.flushes_done < self.flushes_asked)
    }

    #[inline]
    pub fn lend(&mut self) -> Option<Delivery> {
        self.is_due().then(|| Delivery {
            sink: self.sink.take(),
            outbox: mem::replace(&mut self.outbox, mem::take(&mut self.spare)),
            flush: (self.flushes_done < self.flushes_asked).then_some(self.flushes_asked),
            taken: 0,
            unwritten: 0,
        })
    }

    pub fn take_back(&mut self, delivery: Delivery, outcome: io::Result<()>, stats: &mut Stats) {
        let Delivery { sink, mut outbox, flush, taken, unwritten } = delivery;
        for departure in outbox.frames.drain(..taken) {
            departure.queue.into_iter().for_each(|queue| stats.count_sent(queue, departure.len));
        }
        if let Err(error) = outcome {
            (self.error, self.failed) = (Some(error), true);
            stats.count_unwritten(unwritten);
            let lost = outbox.frames.drain(..).chain(mem::take(&mut self.outbox).frames);
            (lost.filter(|departure| departure.queue.is_some()))
                .for_each(|_| stats.count_drop(DropCause::SinkFailed));
        }
        outbox.bytes.clear();
        (self.sink, self.spare) = (sink, outbox);
        self.flushes_done = flush.unwrap_or(self.flushes_done);
    }
}
