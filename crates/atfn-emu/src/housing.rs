//! The lock around a machine, and the calls to its wires, which are made without that lock.
//!
//! A source or a sink is somebody else's code. It may block, panic, or call this NIC or another. So
//! it is taken out of the machine for each call, and other threads go on without it meanwhile.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crate::engine::Machine;
use crate::wire::Source;

/// How long a thread sleeps while another has the wire that it needs.
const NAP: Duration = Duration::from_micros(100);

thread_local! {
    /// This thread is inside a wire, so it must wait for none: that could be its own.
    static IN_WIRE: Cell<bool> = const { Cell::new(false) };
}

pub(crate) type Locked<'a> = MutexGuard<'a, Box<dyn Machine>>;

pub(crate) struct Housing {
    machine: Mutex<Box<dyn Machine>>,
    /// Callers blocked on `machine`. A thread that steps in a loop would never let them in.
    blocked: AtomicUsize,
    /// The thread that alone calls a sink that may block.
    courier: OnceLock<Thread>,
    is_closing: AtomicBool,
}

impl Housing {
    pub fn new(machine: Box<dyn Machine>) -> Arc<Self> {
        Arc::new(Self {
            machine: machine.into(),
            blocked: 0.into(),
            courier: OnceLock::new(),
            is_closing: false.into(),
        })
    }

    /// Ignores poison, since a panic in the model must not keep memory from being unmapped.
    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        match self.machine.try_lock() {
            Ok(machine) => machine,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.blocked.fetch_add(1, Relaxed);
                let machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
                self.blocked.fetch_sub(1, Relaxed);
                machine
            }
        }
    }

    pub fn let_others_in(&self) {
        while self.blocked.load(Relaxed) > 0 {
            thread::yield_now();
        }
    }

    /// Sees to it that the sink gets what has been transmitted.
    #[inline]
    pub fn dispatch<'a>(&'a self, mut machine: Locked<'a>, panic: &mut WirePanic) -> Locked<'a> {
        match self.courier.get() {
            _ if !machine.function().core.egress.is_due() => machine,
            Some(courier) => {
                courier.unpark();
                machine
            }
            None => self.deliver(machine, panic),
        }
    }

    /// Goes on until the outbox is empty, since other threads leave their frames there meanwhile.
    fn deliver<'a>(&'a self, mut machine: Locked<'a>, panic: &mut WirePanic) -> Locked<'a> {
        while let Some(mut delivery) = machine.function().core.egress.lend() {
            drop(machine);
            let outcome = panic.catch("sink", || delivery.run());
            machine = self.lock();
            let core = &mut machine.function().core;
            core.egress.take_back(delivery, outcome, &mut core.stats);
        }
        machine
    }

    /// Waits until the sink has taken and flushed all that was transmitted.
    pub fn flush(&self, panic: &mut WirePanic) {
        let number = self.lock().function().core.egress.ask_for_flush();
        while !self.dispatch(self.lock(), panic).function().core.egress.has_flushed(number)
            && !IN_WIRE.get()
        {
            thread::sleep(NAP);
        }
    }

    /// Receives up to `limit` frames, and returns how many were delivered or dropped. The source
    /// keeps its rate if `paced`.
    #[inline]
    pub fn receive<'a>(
        &'a self,
        mut machine: Locked<'a>,
        limit: usize,
        paced: bool,
        panic: &mut WirePanic,
    ) -> (Locked<'a>, usize) {
        let (moved, draw) = machine.receive_waiting(limit, paced);
        let Some(mut draw) = draw else { return (machine, moved) };
        drop(machine);
        let outcome =
            panic.catch("source", || draw.run(|frame, full| self.lock().arrive(frame, full)));
        let (mut machine, taken) = (self.lock(), draw.taken);
        machine.function().ingress.take_back(draw, outcome);
        (machine, moved + taken)
    }

    /// Calls the source, unless there is none or it has ended.
    pub fn with_source<T>(&self, call: impl FnOnce(&mut dyn Source) -> T) -> Option<T> {
        let mut source = loop {
            let mut machine = self.lock();
            let ingress = &mut machine.function().ingress;
            if !ingress.has_more() || ingress.source.is_none() && IN_WIRE.get() {
                return None;
            }
            match ingress.source.take() {
                Some(source) => break source,
                None => drop(machine),
            }
            thread::sleep(NAP);
        };
        let mut panic = WirePanic::default();
        let answer = panic.catch("source", || Ok(call(&mut *source)));
        self.lock().function().ingress.source = Some(source);
        panic.resume();
        answer.ok()
    }
}

/// A panic of a wire, which is kept until the NIC is in order again.
#[derive(Default)]
pub(crate) struct WirePanic(Option<Box<dyn Any + Send>>);

impl WirePanic {
    /// Calls a wire, and makes an error of its panic.
    fn catch<T>(&mut self, wire: &str, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let was_in_wire = IN_WIRE.replace(true);
        let outcome = panic::catch_unwind(AssertUnwindSafe(call));
        IN_WIRE.set(was_in_wire);
        outcome.unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
            let error = io::Error::other(format!("the {wire} panicked: {text}"));
            self.0.get_or_insert(payload);
            Err(error)
        })
    }

    /// Passes the panic on, so that an assertion in a wire fails the test that stepped it.
    #[inline]
    pub fn resume(self) {
        if let Some(payload) = self.0.filter(|_| !thread::panicking()) {
            panic::resume_unwind(payload);
        }
    }
}

/// The thread of a sink that may block. Dropping it waits until the sink has taken everything.
pub(crate) struct Courier {
    housing: Arc<Housing>,
    thread: AssertUnwindSafe<Option<JoinHandle<()>>>,
}

impl Courier {
    pub fn start(housing: &Arc<Housing>) -> io::Result<Self> {
        let served = housing.clone();
        let thread = thread::Builder::new().name("ixy-emu-sink".into()).spawn(move || {
            loop {
                let mut panic = WirePanic::default();
                let machine = served.lock();
                // Read under the lock, so that no frame from before the closing is missed.
                let is_closing = served.is_closing.load(Relaxed);
                drop(served.deliver(machine, &mut panic));
                if is_closing {
                    return;
                }
                thread::park();
            }
        })?;
        housing.courier.get_or_init(|| thread.thread().clone());
        Ok(Self { housing: housing.clone(), thread: AssertUnwindSafe(Some(thread)) })
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.housing.is_closing.store(true, Relaxed);
        let Some(thread) = self.thread.take() else { return };
        thread.thread().unpark();
        if !IN_WIRE.get() {
            let _ = thread.join();
        }
    }
}
