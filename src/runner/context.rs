//! What a handler can do.

use std::fmt;
use std::time::Duration;

use super::books::cause;
use super::input::Origin;
use super::measures::Counter;
use super::output::Output;
use super::shared::Shared;
use super::steer::Buckets;
use super::verdict::Verdict;
use crate::{Batch, Destination, ErrorKind, Frame, FrameMut, Pool, PortControl};

/// A handler's view of the run, through which it disposes of frames.
///
/// Ports go by their index. Sending never fails: frames that cannot leave within the
/// [`tx_timeout`](crate::RunnerBuilder::tx_timeout) are counted as dropped. A port that does not exist
/// ends the run with an error, and so does one that has failed, unless the run
/// [outlives its ports](crate::RunnerBuilder::outlive_failed_ports).
pub struct Context {
    pub(super) output: Output,
    pub(super) origin: Origin,
    pub(super) buckets: Buckets,
    worker: usize,
    /// For each port, what `dispatch` is sorting out.
    sorted: Vec<Batch>,
    /// The rows that `dispatch` must take out of its batch. It is a stack, for a judge may dispatch.
    exceptions: Vec<(usize, Verdict)>,
    /// For each port, single frames that wait to make up a batch.
    singles: Vec<Batch>,
    has_singles: bool,
}

impl Context {
    pub(super) fn new(worker: usize, output: Output) -> Self {
        let shared = &output.ledger.shared;
        let batches = || shared.ports.iter().map(|_| shared.pool.batch(shared.burst)).collect();
        let (sorted, singles) = (batches(), batches());
        let origin = Origin::new(0, 0, shared.ports.len());
        let (buckets, exceptions) = (shared.first_buckets(worker), Vec::new());
        Self { output, origin, buckets, worker, sorted, exceptions, singles, has_singles: false }
    }

    /// The port that the batch came from. Outside [`handle`](crate::Handler::handle), that of the
    /// last batch, or 0.
    #[inline]
    pub fn port(&self) -> usize {
        self.origin.port.into()
    }

    /// The batch's receive queue on that port.
    #[inline]
    pub fn queue(&self) -> usize {
        self.origin.queue.into()
    }

    /// The other end of the wire: ports 0 and 1 are a pair, and so are 2 and 3. A port that is left
    /// over is paired with itself.
    #[inline]
    pub fn paired_port(&self) -> usize {
        self.origin.paired_port.into()
    }

    /// This worker's index.
    #[inline]
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The ports' addresses, links and filters.
    #[inline]
    pub fn ports(&self) -> &[PortControl] {
        &self.shared().ports
    }

    /// The pool that the ports share.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.shared().pool
    }

    /// The time since the run started, which is virtual on a test bench. Each call reads the clock.
    pub fn now(&self) -> Duration {
        self.shared().clock.now()
    }

    /// Sends all frames of `batch`, and leaves it empty.
    #[inline]
    pub fn send(&mut self, port: usize, batch: &mut Batch) {
        self.send_singles();
        self.output.send(port, batch);
    }

    /// Asks `judge` about each frame in turn, and does as it says.
    ///
    /// The frames keep their order on each port. Those that `judge` creates go ahead of them.
    /// It costs little more than [`send`](Self::send) when most frames leave by one port.
    #[inline]
    pub fn dispatch(
        &mut self,
        batch: &mut Batch,
        mut judge: impl FnMut(&mut FrameMut<'_>, &mut Context) -> Verdict,
    ) {
        // The frames that go the same way as the first that is sent never leave the batch.
        let (mut way, earlier) = (self.paired_port(), self.exceptions.len());
        for (row, mut frame) in batch.iter_mut().enumerate() {
            match judge(&mut frame, self) {
                Verdict::Send(port) if port == way => {}
                Verdict::Send(port) if self.exceptions.len() - earlier == row => {
                    std::hint::cold_path();
                    way = port;
                }
                verdict => {
                    std::hint::cold_path();
                    self.exceptions.push((row, verdict));
                }
            }
        }
        if self.exceptions.len() == earlier {
            self.send_any(way, batch);
        } else {
            self.dispatch_with_exceptions(batch, way, earlier);
        }
    }

    /// Does what the exceptions from `earlier` on say, and sends the other frames by `way`.
    #[inline(never)]
    fn dispatch_with_exceptions(&mut self, batch: &mut Batch, way: usize, earlier: usize) {
        let Self { output, sorted, exceptions, .. } = self;
        output.ledger.count_created(batch);
        let (own, ports) = (&exceptions[earlier..], sorted.len());
        // Frames that the handler keeps need the batch for themselves.
        let keeps = own.iter().any(|&(_, verdict)| verdict == Verdict::Keep);
        let (mut own, mut rows) = (own.iter().peekable(), 0..);
        let result = batch.distribute(sorted, |frame| {
            let row = rows.next();
            let verdict = match own.next_if(|&&(at, _)| Some(at) == row) {
                Some(&(_, verdict)) => verdict,
                None if keeps => Verdict::Send(way),
                None => return Destination::Keep,
            };
            match verdict {
                Verdict::Keep => return Destination::Keep,
                Verdict::Send(port) if port < ports => return Destination::Batch(port),
                Verdict::Send(port) => {
                    output.refuse_port(port);
                    output.ledger.dropped.add(cause::TX_FAILED, 1);
                }
                Verdict::Drop(cause) => {
                    output.ledger.capture_drop(frame, cause);
                    output.ledger.dropped.add(cause, 1);
                }
                Verdict::Consume => output.ledger.books.consumed.add(1),
            }
            Destination::Discard
        });
        exceptions.truncate(earlier);
        if output.ledger.note(result).is_some() && !keeps {
            self.send_any(way, batch);
        }
        self.send_singles();
        for (port, batch) in self.sorted.iter_mut().enumerate() {
            if !batch.is_empty() {
                self.output.send(port, batch);
            }
        }
    }

    #[inline(always)]
    fn send_any(&mut self, port: usize, batch: &mut Batch) {
        if !batch.is_empty() {
            self.send(port, batch);
        }
    }

    /// Sends a frame that was taken out of a batch, by whichever worker, or a copy or a new one,
    /// which counts as created. It leaves with the next
    /// [`send`](Self::send), or when the handler returns.
    pub fn send_frame(&mut self, port: usize, frame: Frame) {
        let is_new = frame.is_new();
        match self.singles_for(port).map(|singles| singles.push(frame)) {
            // The batch counts a new frame when it is sent.
            Some(Ok(())) => return,
            Some(Err(_)) => self.drop_one(cause::POOL_EMPTY),
            None => {}
        }
        self.output.ledger.books.created.add(is_new.into());
    }

    /// Sends a new frame with a copy of `bytes`, as [`send_frame`](Self::send_frame) does, and
    /// counts it as created.
    pub fn create(&mut self, port: usize, bytes: &[u8]) {
        match self.singles_for(port).map(|singles| singles.push_bytes(bytes).map(drop)) {
            // The batch counts a new frame when it is sent.
            Some(Ok(())) => return,
            Some(Err(error)) if error.kind() == ErrorKind::Exhausted => {
                self.output.reclaim(&mut self.singles[port]);
                if self.singles[port].push_bytes(bytes).is_ok() {
                    return;
                }
                self.drop_one(cause::POOL_EMPTY);
            }
            Some(Err(_)) => self.drop_one(cause::TX_OVERSIZE),
            None => {}
        }
        self.output.ledger.books.created.add(1);
    }

    /// Drops all frames of `batch`, and counts them under `cause`.
    pub fn discard(&mut self, batch: &mut Batch, cause: &'static str) {
        self.output.ledger.discard(batch, cause);
    }

    /// Drops a frame that was taken out of a batch, and counts it under `cause`.
    pub fn discard_frame(&mut self, frame: Frame, cause: &'static str) {
        self.output.ledger.capture_drop(&frame, cause);
        self.output.ledger.books.created.add(frame.is_new().into());
        drop(frame);
        self.drop_one(cause);
    }

    /// Frees all frames of `batch`, and counts them as having reached their destination.
    #[inline]
    pub fn consume(&mut self, batch: &mut Batch) {
        self.output.ledger.count_created(batch);
        self.output.ledger.books.consumed.add(batch.len() as u64);
        batch.clear();
    }

    /// Adds to one of the program's own [`counters`](crate::Report::counters).
    #[inline]
    pub fn count(&mut self, counter: &'static str, amount: u64) {
        self.output.ledger.counters.add(counter, amount);
    }

    /// A counter with labels whose values are known only at run time, such as a back end's address.
    ///
    /// Finding it allocates, so keep it. It appears in the report's
    /// [`labelled_counters`](crate::Report::labelled_counters). After 10,000 on one worker, new
    /// labels share a counter whose only label is `overflow`.
    pub fn counter(&mut self, name: &'static str, labels: &[(&'static str, &str)]) -> Counter {
        let ledger = &mut self.output.ledger;
        ledger.measures.counter(&ledger.shared.measures, name, labels)
    }

    /// Sets this worker's share of one of the program's own [`gauges`](crate::Report::gauges), such
    /// as the size of its table. The report adds the shares up, so let worker 0 alone set a figure
    /// that all workers have in common.
    pub fn gauge(&mut self, name: &'static str, value: f64) {
        let ledger = &mut self.output.ledger;
        ledger.measures.set_gauge(&ledger.shared.measures, name, value);
    }

    /// Ends the run. The handlers still get the frames that have already arrived.
    pub fn stop(&mut self) {
        self.shared().stop();
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.output.ledger.shared
    }

    #[inline]
    fn drop_one(&mut self, cause: &'static str) {
        self.output.ledger.dropped.add(cause, 1);
    }

    /// A batch with room for a frame, or `None` after counting that frame as dropped.
    fn singles_for(&mut self, port: usize) -> Option<&mut Batch> {
        if port >= self.singles.len() {
            self.output.refuse_port(port);
            self.drop_one(cause::TX_FAILED);
            return None;
        }
        let singles = &mut self.singles[port];
        if singles.len() >= singles.burst() {
            self.output.send(port, singles);
        }
        self.has_singles = true;
        Some(singles)
    }

    #[inline]
    pub(super) fn send_singles(&mut self) {
        #[inline(never)]
        fn send(cx: &mut Context) {
            cx.has_singles = false;
            for (port, singles) in cx.singles.iter_mut().enumerate() {
                if !singles.is_empty() {
                    cx.output.send(port, singles);
                }
            }
        }
        if self.has_singles {
            std::hint::cold_path();
            send(self);
        }
    }

    pub(super) fn release_caches(&mut self) {
        self.sorted.iter_mut().chain(&mut self.singles).for_each(Batch::release_cache);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields.field("worker", &self.worker).field("origin", &self.origin).finish_non_exhaustive()
    }
}
