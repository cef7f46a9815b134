//! One worker: the steps that a polling policy puts together.

mod steering;

use std::any::Any;
use std::hint::cold_path;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::time::{ClockId, clock_gettime};

use self::steering::Balanced;
use super::books::cause;
use super::context::Context;
use super::handler::{Handler, HandlerResult};
use super::input::Input;
use super::placement;
use super::shared::Shared;
use super::steer::Progress;
use crate::{Batch, Error, ErrorKind, Result};

/// The clock and the stop flag are read once in so many rounds, or sooner if at the recent pace
/// that would take `LONGEST_LOOK_AWAY` or pass a tick.
const LONGEST_STRIDE: u32 = 256;
const LONGEST_LOOK_AWAY: Duration = Duration::from_millis(5);
const CPU_TIME_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How soon a sleeping worker comes back for buffers that its transmit rings still hold.
const RECLAIM_INTERVAL: Duration = Duration::from_millis(10);
/// More slots than any ring has: the end of draining even if a port would not stop receiving.
const MOST_TO_DRAIN: usize = 1 << 17;

pub(super) struct Worker<H> {
    pub handler: H,
    cx: Context,
    shared: Arc<Shared>,
    inputs: Vec<Input>,
    batch: Batch,
    balanced: Option<Box<Balanced>>,
    /// The handler has failed, and is not called again.
    failed: bool,
    /// The handler has not failed, and batches need no ordering, copying or steering.
    is_plain: bool,
    /// The run has more workers than it wants at present, and this is one of them.
    is_resting: bool,
    /// Rounds until the next look at the clock, and between looks.
    countdown: u32,
    stride: u32,
    last_look: Duration,
    next_tick: Duration,
    cpu_time_due: Duration,
}

impl<H: Handler> Worker<H> {
    pub fn new(handler: H, cx: Context, inputs: Vec<Input>) -> Self {
        let shared = cx.output.ledger.shared.clone();
        Self {
            next_tick: handler.tick_interval().unwrap_or(Duration::MAX),
            is_plain: cx.output.is_plain() && !shared.steers_batches(),
            balanced: Balanced::new(&shared, cx.worker(), &inputs),
            is_resting: false,
            handler,
            cx,
            inputs,
            batch: shared.pool.batch(shared.burst),
            shared,
            failed: false,
            countdown: 1,
            stride: 1,
            last_look: Duration::ZERO,
            cpu_time_due: Duration::ZERO,
        }
    }

    pub fn index(&self) -> usize {
        self.cx.worker()
    }

    /// Receives from one of its `inputs`, and calls the handler. Returns the slots claimed.
    #[inline(always)]
    pub fn poll(&mut self, queue: usize) -> usize {
        // A worker has no inputs while steering has paused it.
        let Some(input) = self.inputs.get(queue) else { return 0 };
        let received = self.cx.output.ledger.note(input.rx.recv(&mut self.batch));
        let (Some(frames), Some(claim)) = (received, self.batch.claim()) else { return 0 };
        self.cx.origin = input.origin;
        let books = &*self.cx.output.ledger.books;
        books.received.add(frames as u64);
        books.batches.add(1);
        if self.is_plain {
            self.handle();
        } else {
            self.handle_with_care(queue);
        }
        claim.slots() as usize
    }

    #[inline(always)]
    fn handle(&mut self) {
        let result = self.handler.handle(&mut self.batch, &mut self.cx);
        self.settle(result);
        if !self.batch.is_empty() {
            cold_path();
            self.cx.discard(&mut self.batch, cause::UNHANDLED);
        }
    }

    #[cold]
    #[inline(never)]
    fn handle_with_care(&mut self, queue: usize) {
        self.cx.output.ledger.capture_arrival(self.cx.port(), &self.batch);
        let claim = self.batch.claim();
        self.steer(Progress::Before { queue, frames: self.batch.len() as u64 });
        self.cx.output.open_claim(queue, claim);
        if self.failed {
            self.cx.discard(&mut self.batch, cause::UNHANDLED);
        } else {
            self.handle();
        }
        self.cx.output.close_claim();
        claim.into_iter().for_each(|claim| self.report_drain(claim));
    }

    /// Polls every queue once.
    #[inline(always)]
    pub fn poll_all(&mut self) -> usize {
        let mut slots = 0;
        for queue in 0..self.inputs.len() {
            slots += self.poll(queue);
        }
        slots
    }

    /// Ticks if it is time to. Returns false when the policy must return.
    #[inline]
    pub fn carry_on(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown > 0 || self.look_up()
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self) -> bool {
        let now = self.shared.clock.now();
        let round = (now - std::mem::replace(&mut self.last_look, now)) / self.stride;
        self.tend_buckets();
        self.tick_if_due(now);
        self.cx.output.expire();
        if now >= self.cpu_time_due {
            self.cpu_time_due = now + CPU_TIME_INTERVAL;
            self.publish_cpu_time();
        }
        let time = self.next_tick.saturating_sub(now).min(LONGEST_LOOK_AWAY);
        let rounds = (time.as_nanos() as u64 / 2 / (round.as_nanos() as u64 + 1)) as u32;
        self.stride = rounds.clamp(1, (self.stride * 2).min(LONGEST_STRIDE));
        self.countdown = self.stride;
        self.follow_operator();
        let is_running = !self.failed && !self.shared.is_draining();
        self.is_resting = is_running && self.index() >= self.shared.active_workers.load(Relaxed);
        is_running && !self.is_resting
    }

    /// Shows that the worker is alive, and notices captures.
    fn follow_operator(&mut self) {
        let seat = &self.shared.seats[self.cx.worker()];
        seat.looks.store(seat.looks.load(Relaxed) + 1, Relaxed);
        if self.cx.output.follow_captures() {
            self.is_plain =
                !self.failed && self.cx.output.is_plain() && !self.shared.steers_batches();
            seat.capture_edition.store(self.cx.output.ledger.camera.edition, Relaxed);
        }
    }

    /// Sleeps and ticks while the worker is not wanted. Returns whether it is wanted again.
    fn rest(&mut self) -> bool {
        let mut is_wanted = false;
        while self.is_resting {
            let timeout = self.before_sleep();
            self.shared.fail_on(self.wait_for_frames(&[], timeout));
            is_wanted = self.look_up();
        }
        is_wanted
    }

    /// When the next tick is due, on the run's clock.
    #[cfg(feature = "emu")]
    pub fn next_tick(&self) -> Duration {
        if self.failed { Duration::MAX } else { self.next_tick }
    }

    pub fn tick_if_due(&mut self, now: Duration) {
        if now < self.next_tick {
            return;
        }
        self.call(H::tick);
        let interval = self.handler.tick_interval().unwrap_or(Duration::MAX);
        let on_the_beat = self.next_tick.saturating_add(interval);
        self.next_tick = if on_the_beat > now { on_the_beat } else { now.saturating_add(interval) };
    }

    /// Gives the pool every buffer that the worker can. Returns whether frames are still on their
    /// way out.
    pub fn release_buffers(&mut self) -> bool {
        let on_their_way = self.cx.output.reclaim(&mut self.batch);
        self.batch.release_cache();
        self.cx.release_caches();
        on_their_way
    }

    /// Tells the handler, and gives back every buffer. Returns the longest that the sleep may last.
    pub fn before_sleep(&mut self) -> Duration {
        self.tend_buckets();
        self.call(H::before_sleep);
        let longest = if self.release_buffers() { RECLAIM_INTERVAL } else { LONGEST_SLEEP };
        self.cx.output.ledger.books.sleeps.add(1);
        self.countdown = 1;
        if self.failed {
            return Duration::ZERO;
        }
        self.next_tick.saturating_sub(self.shared.clock.now()).min(longest)
    }

    /// Sleeps until a frame, a tick, the worker's alarm or the end of the run, or for `timeout`.
    pub fn park(&mut self, timeout: Duration) {
        let timeout = self.before_sleep().min(timeout);
        if !timeout.is_zero()
            && let Err(error) = self.wait_for_frames(&self.inputs, timeout)
        {
            self.shared.fail(error);
        }
    }

    fn wait_for_frames(&self, inputs: &[Input], timeout: Duration) -> Result<()> {
        let alarm = &self.shared.seats[self.index()].alarm;
        let mut watched = vec![PollFd::new(alarm.as_fd(), PollFlags::POLLIN)];
        for input in inputs {
            match self.cx.output.ledger.note(input.rx.arm()) {
                Some(true) => watched.push(PollFd::new(input.rx.as_fd(), PollFlags::POLLIN)),
                Some(false) => return Ok(()),
                None => {}
            }
        }
        match ppoll(&mut watched, Some(timeout.into()), None) {
            Ok(_) if watched[0].any() == Some(true) => drop(alarm.read()),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(Error::os("runner", "wait for frames", error)),
        }
        Ok(())
    }

    /// A worker's whole life, on its own thread. `drive` is the polling policy.
    pub fn run(mut self, drive: impl Fn(&mut Self, &Shared)) {
        let shared = self.shared.clone();
        let name = self.name();
        let life = catch_unwind(AssertUnwindSafe(move || {
            let core = self.shared.seats[self.index()].core;
            self.shared.fail_on(core.map_or(Ok(()), placement::pin));
            let work = catch_unwind(AssertUnwindSafe(|| {
                let shared = self.shared.clone();
                drive(&mut self, &shared);
                while self.rest() {
                    drive(&mut self, &shared);
                }
                self.drain();
            }));
            if let Err(panic) = work {
                self.shared.fail(panic_error(&self.name(), &*panic));
            }
            self.publish_cpu_time();
            self.exit();
        }));
        // The handler's destructor can panic too.
        life.unwrap_or_else(|panic| shared.fail(panic_error(&name, &*panic)));
    }

    /// Handles what the rings still hold, and lets the handler finish.
    pub fn drain(&mut self) {
        self.empty_rings();
        if self.end_moves() {
            self.empty_rings();
        }
        self.call(H::finish);
    }

    fn empty_rings(&mut self) {
        let mut budget = MOST_TO_DRAIN * self.inputs.len();
        while !self.failed
            && let slots @ 1.. = self.poll_all()
            && slots < budget
        {
            budget -= slots;
        }
    }

    /// Drops the handler, and waits until the worker's last frames have left.
    pub fn exit(self) {
        let Self { handler, mut cx, mut batch, .. } = self;
        // A panic leaves its claim open.
        cx.send_singles();
        cx.output.close_claim();
        drop(handler);
        cx.output.flush(&mut batch);
    }

    fn call(&mut self, method: fn(&mut H, &mut Context) -> HandlerResult) {
        if !self.failed {
            let result = method(&mut self.handler, &mut self.cx);
            self.settle(result);
        }
    }

    #[inline]
    fn settle(&mut self, result: HandlerResult) {
        self.cx.send_singles();
        if let Err(error) = result {
            self.give_up(error);
        }
    }

    #[cold]
    fn give_up(&mut self, error: Box<dyn std::error::Error + Send + Sync>) {
        (self.failed, self.is_plain, self.countdown) = (true, false, 1);
        self.shared.fail(match error.downcast::<Error>() {
            Ok(error) => *error,
            Err(error) => Error::new(ErrorKind::Handler, self.name(), error),
        });
    }

    fn name(&self) -> String {
        format!("worker {}", self.index())
    }

    fn publish_cpu_time(&self) {
        if let Ok(time) = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID) {
            let books = &self.cx.output.ledger.books;
            books.cpu_nanoseconds.set(Duration::from(time).as_nanos() as u64);
        }
    }
}

fn panic_error(worker: &str, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    let cause = format!("the handler panicked: {}", text.unwrap_or("no message"));
    Error::new(ErrorKind::Handler, worker, cause)
}
